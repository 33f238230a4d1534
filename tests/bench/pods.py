"""A line of pods that each work once."""

import random
from collections.abc import Callable

from harness import objects
from harness.journal import Journal
from harness.kube import Object
from harness.namespace import Namespace
from harness.objects import STOCK

from . import claims
from .contest import Handoff, handoffs
from .stage import Stage

LABELLED = {"lockstile.io/lock": STOCK}
# The kubelet looks at its containers once a second. Holds that span a second meet every phase of that.
KUBELET_HOLDS = (0.1, 1.1)

Shape = Callable[[str, Journal, list[Object]], Object]


def build(journal: Journal, shape: Shape, count: int, holds: tuple[float, float]) -> dict[str, Object]:
    """By name. Their holds are evenly spread, in a fixed random order."""
    seconds = [holds[0] + (holds[1] - holds[0]) * number / count for number in range(count)]
    random.Random(0).shuffle(seconds)
    work = {f"pod-{number}": journal.work(f"pod-{number}", each) for number, each in enumerate(seconds)}
    return {name: shape(name, journal, [objects.container("work", command)]) for name, command in work.items()}


def take_turns(
    stage: Stage, ns: Namespace, shape: Shape, count: int, holds: tuple[float, float] = KUBELET_HOLDS
) -> list[Handoff]:
    """`count` handoffs. All the pods are waiting before the first starts."""
    journal = stage.journal()
    pods = build(journal, shape, count + 1, holds)
    ns.lock(STOCK, stage.algorithm)
    ns.claim("starter")
    for pod in pods.values():
        ns.create(pod)
    claims.await_waiting(ns, len(pods))
    claims.release(ns, "starter")
    for name in pods:
        journal.await_exit(name)
    return handoffs(journal)
