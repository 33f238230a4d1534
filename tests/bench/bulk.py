"""Many requests at once, on connections that stay open."""

import time
from collections.abc import Callable, Iterable
from functools import cache
from multiprocessing.pool import ThreadPool
from typing import TypeVar

from harness.kube import Api, Object

T = TypeVar("T")

WORKERS = 24


@cache
def _pool() -> ThreadPool:
    return ThreadPool(WORKERS)


def each(action: Callable[[T], object], items: Iterable[T]) -> None:
    def discard(item: T) -> None:
        action(item)

    _pool().map(discard, items, chunksize=1)


def create(api: Api, bodies: Iterable[Object]) -> None:
    each(lambda body: api.request("POST", api.path(body["kind"]), body), bodies)


def delete_all(api: Api, kind: str) -> None:
    """The newest first, so that waiters go before holders and are not granted on the way."""
    found = sorted((item["metadata"]["creationTimestamp"], item["metadata"]["name"]) for item in api.items(kind))
    each(lambda name: api.delete(kind, name), [name for _, name in reversed(found)])


def rate(step: Callable[[int, int], object], seconds: float) -> float:
    """Steps per second, with every worker calling `step(worker, count)` over and over."""
    began = time.monotonic()

    def repeat(worker: int) -> int:
        count = 0
        while time.monotonic() - began < seconds:
            step(worker, count)
            count += 1
        return count

    return sum(_pool().map(repeat, range(WORKERS), chunksize=1)) / (time.monotonic() - began)
