"""Lets a fault act at the moment when a proxy carries a given step."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

BEFORE, AFTER = MOMENTS = ("before", "after")


@dataclass
class Trap:
    step: str
    moment: str  # before the server has the request, or after it has carried it out
    action: Callable[[], object] = lambda: None
    drops: bool = False  # the request or its reply is then lost, with its connection
    sprung: threading.Event = field(default_factory=threading.Event)


class Tripwire:
    def __init__(self) -> None:
        self._traps: list[Trap] = []
        self._mutex = threading.Lock()

    @contextmanager
    def armed(self, trap: Trap) -> Iterator[Trap]:
        with self._mutex:
            self._traps.append(trap)
        try:
            yield trap
        finally:
            with self._mutex:
                self._traps = [each for each in self._traps if each is not trap]

    def take(self, steps: set[str], moment: str) -> Trap | None:
        """A trap springs once."""
        with self._mutex:
            trap = next((each for each in self._traps if each.step in steps and each.moment == moment), None)
            self._traps = [each for each in self._traps if each is not trap]
            return trap


def spring(trap: Trap | None) -> None:
    """Raises ConnectionAbortedError if the message is to be lost."""
    if trap:
        trap.sprung.set()
        trap.action()
        if trap.drops:
            raise ConnectionAbortedError
