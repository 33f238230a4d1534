"""Waiting for something to happen, and showing that something does not."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Generous, because it only bounds a failure: speed is the benchmark's business.
PATIENCE = 90.0
POLL = 0.1


def until(probe: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
    """Returns the probe's first true result."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what}")
        time.sleep(POLL)
    return result


def until_equal(probe: Callable[[], T], expected: T, what: str, timeout: float = PATIENCE) -> None:
    try:
        until(lambda: probe() == expected, f"{what} to be {expected!r}", timeout)
    except AssertionError as error:
        raise AssertionError(f"{error}; it is {probe()!r}") from None


def stays(probe: Callable[[], object], what: str, seconds: float = 2.0) -> None:
    start = time.monotonic()
    while True:
        elapsed = time.monotonic() - start
        if not probe():
            raise AssertionError(f"after {elapsed:.1f} s it is no longer so that {what}")
        if elapsed > seconds:
            return
        time.sleep(POLL)
