"""When a watcher first saw each thing happen, on the clock that the journal uses."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future

from harness.kube import Api, Object
from harness.waiting import PATIENCE

from .stage import Stage

Fact = tuple[Hashable, str]  # a subject, and what became of it
Facts = Callable[[Object], Iterable[Fact]]


class Sightings:
    """Watches from now until the stage is cleared."""

    def __init__(self, stage: Stage, api: Api, kind: str, facts: Facts, **query: str) -> None:
        self._seen: dict[Fact, Future[float]] = defaultdict(Future)
        self._guard = threading.Lock()
        self._open = True
        stage.cleanup.callback(self.close)
        now = json.loads(api.request("GET", api.path(kind, limit="1")))["metadata"]["resourceVersion"]
        self._watch: Callable[[str], Iterator[tuple[str, Object]]]
        self._watch = lambda version: api.watch(kind, 600, resourceVersion=version, **query)
        threading.Thread(target=self._follow, args=(self._watch(now), now, facts), daemon=True).start()

    def when(self, subject: Hashable, what: str) -> float:
        """Waits for it."""
        try:
            return self._slot((subject, what)).result(PATIENCE)
        except TimeoutError:
            raise AssertionError(f"waited {PATIENCE:g} s to see {subject} {what}") from None

    def so_far(self, what: str) -> dict[Hashable, float]:
        with self._guard:
            return {fact[0]: slot.result() for fact, slot in self._seen.items() if fact[1] == what and slot.done()}

    def close(self) -> None:
        self._open = False

    def _slot(self, fact: Fact) -> Future[float]:
        with self._guard:
            return self._seen[fact]

    def _follow(self, events: Iterator[tuple[str, Object]], version: str, facts: Facts) -> None:
        for body in self._resumed(events, version):
            now = time.time()
            for slot in map(self._slot, facts(body)):
                if not slot.done():
                    slot.set_result(now)

    def _resumed(self, events: Iterator[tuple[str, Object]], version: str) -> Iterator[Object]:
        """The API server ends the watch of a client that falls behind."""
        while True:
            for change, body in events:
                if not self._open:
                    return
                if change == "ERROR":
                    raise AssertionError(f"the watch failed: {body.get('message')}")
                version = body["metadata"]["resourceVersion"]
                yield body
            if not self._open:
                return
            events = self._watch(version)
