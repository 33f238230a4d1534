"""Judges what workloads did. No I/O."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass
class Hold:
    """One stretch of work. Without an exit, `end` is its last sign of life."""

    name: str
    locks: tuple[str, ...]
    mode: str
    token: int | None  # of the first lock
    start: float
    end: float
    exited: bool = False
    terminated: bool = False  # it received SIGTERM


def crowds(holds: Iterable[Hold]) -> list[list[Hold]]:
    """Who was at work as each hold began, that hold last."""
    result: list[list[Hold]] = [[]]
    for hold in sorted(holds, key=lambda each: each.start):
        result.append([each for each in result[-1] if each.end > hold.start] + [hold])
    return result[1:]


def overlaps(holds: Iterable[Hold], permits: int = 1) -> list[str]:
    """Where one lock's holds exceeded its permits, or mixed modes."""
    found = []
    for crowd in crowds(holds):
        exclusive = sum(hold.mode == "Exclusive" for hold in crowd)
        if exclusive > permits or 0 < exclusive < len(crowd):
            found.append(f"at work together: {crowd}")
    return found


def token_disorder(holds: Iterable[Hold], permits: int = 1) -> list[str]:
    """Where one lock's tokens fell or repeated.

    Holds that may run together can start in any order, so only those that exclude each other are compared.
    A restarted container goes on under its pod's grant, so one name may repeat its token.
    """
    found = []
    owners: dict[int, str] = {}
    highest = {"Exclusive": 0, "Shared": 0}
    for hold in sorted(holds, key=lambda each: each.start):
        if hold.token is None:
            continue
        rivals = [mode for mode in highest if mode != hold.mode or (mode == "Exclusive" and permits == 1)]
        if owners.setdefault(hold.token, hold.name) != hold.name:
            found.append(f"{owners[hold.token]} had the same token as {hold}")
        elif any(hold.token < highest[mode] for mode in rivals):
            found.append(f"the token fell, from {highest}: {hold}")
        highest[hold.mode] = max(highest[hold.mode], hold.token)
    return found


def violations(holds: Iterable[Hold], permits: int = 1) -> list[str]:
    by_lock: dict[str, list[Hold]] = defaultdict(list)
    for hold in holds:
        for lock in hold.locks:
            by_lock[lock].append(hold)
    return [
        f"{lock}: {problem}"
        for lock, own in by_lock.items()
        for problem in overlaps(own, permits) + token_disorder((h for h in own if h.locks[0] == lock), permits)
    ]
