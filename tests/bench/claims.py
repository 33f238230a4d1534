"""Claims made by hand, which need no process or pod."""

import time
from collections.abc import Iterator

from harness.kube import CLAIM, Object, condition
from harness.namespace import Namespace, who
from harness.objects import STOCK
from harness.waiting import until_equal

from .sightings import Fact

FILLING_SECONDS = 240


def progress(claim: Object) -> Iterator[Fact]:
    """By the name of the pod or holder."""
    if answer := condition(claim, "Granted"):
        yield who(claim["spec"]), "answered"
        if answer["status"] == "True":
            yield who(claim["spec"]), "granted"


def release(ns: Namespace, name: str) -> float:
    """As `run` does it. Returns when the request was sent."""
    sent = time.time()
    patch = {"metadata": {"managedFields": [{}]}, "spec": {"released": True}}
    ns.request("PATCH", ns.path(CLAIM, name), patch, "application/merge-patch+json")
    return sent


def await_waiting(ns: Namespace, count: int, lock: str = STOCK) -> None:
    until_equal(lambda: int(ns.status(lock).get("waiting", 0)), count, f"the waiters of {lock}", FILLING_SECONDS)
