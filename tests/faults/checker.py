"""Judges a history for overlap, token order, fairness and progress. No I/O."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from harness.history import Hold, crowds, overlaps, token_disorder

from .history import BY_HAND, LIBRARY_LOOP, History, Lock, Request, Round

# Covers the pause after data loss, a ZooKeeper session and a kubelet's back-off, one after another.
RECOVERY_LIMIT = 180.0
# No workload sees when its site enters it in the backend, which is what orders two sites.
SITE_MARGIN = 3.0


@dataclass(frozen=True)
class Finding:
    kind: str
    lock: str
    moment: float
    text: str
    allowed: bool = False  # outside the promises: between sites, and the backend lost acknowledged writes


Rule = Callable[[Lock, list[Hold]], Iterator[tuple[Hold, str]]]


def judge(history: History) -> list[Finding]:
    by_lock: dict[str, list[Hold]] = defaultdict(list)
    merged_holds, findings = _merge_joined_holds(history)
    for hold in merged_holds:
        for name in hold.locks:
            by_lock[name].append(hold)
    findings += [finding for each in history.rounds for finding in _stalls(history, each)]
    findings += [
        Finding("fault", lock_name, fault.start, f"{fault.kind}: {message}")
        for fault in history.faults
        for lock_name, message in fault.violations
    ]
    for lock in history.locks:
        holds = by_lock[lock.name]
        findings += _exclusion(history, lock, holds, "overlap", partial(_overlaps, history))
        # Work is given only the token of its first lock.
        with_token = [hold for hold in holds if hold.locks[0] == lock.name]
        findings += _exclusion(history, lock, with_token, "token", _tokens)
        if lock.is_fair:
            # A claim on several locks joins each queue only once it holds the locks before it.
            findings += _overtakings(history, lock, [hold for hold in holds if len(hold.locks) == 1])
    return sorted(findings, key=lambda finding: finding.moment)


def _merge_joined_holds(history: History) -> tuple[list[Hold], list[Finding]]:
    """A named hold lasts until the last work that joined it has ended, and that work must have its token."""
    holds = [hold for hold in history.holds if not history.requests[hold.name].joins]
    indexes = {hold.name: index for index, hold in enumerate(holds)}
    findings = []
    for hold in history.holds:
        if name := history.requests[hold.name].joins:
            named = holds[indexes[name]]
            holds[indexes[name]] = replace(named, end=max(named.end, hold.end))
            if hold.token != named.token:
                text = f"{hold.name} has token {hold.token}, but joined {name} with token {named.token}"
                findings.append(Finding("token", hold.locks[0], hold.start, text))
    return holds, findings


def unrecovered(history: History, round_: Round) -> list[tuple[str, str]]:
    """The locks that have yet to show progress since the healing, each with what is missing."""
    fresh = (history.requests[hold.name] for hold in history.holds if hold.start > round_.healed)
    served = {(name, each.site) for each in fresh if each.asked > round_.healed for name in each.lock_names}
    idle = [
        (lock.name, f"no new request was granted at {site}")
        for lock in history.locks
        for site in lock.sites
        if lock.has_steady_load and (lock.name, site) not in served
    ]
    left_behind = (each for each in history.requests.values() if each.asked < round_.began and each.done == math.inf)
    return idle + [(each.lock.name, f"{each.name} ({each.way}) has not finished") for each in left_behind]


def _stalls(history: History, round_: Round) -> Iterator[Finding]:
    waited = min(round_.recovered, history.now) - round_.healed
    if waited > RECOVERY_LIMIT:
        for lock, missing in unrecovered(history, round_):
            yield Finding("progress", lock, history.now, f"{waited:.0f} s after healing, {missing}")


def _overlaps(history: History, lock: Lock, holds: list[Hold]) -> Iterator[tuple[Hold, str]]:
    for crowd in crowds(holds):
        if len(crowd) == 1:
            continue
        extra_permits = sum(history.requests[hold.name].permit_count - 1 for hold in crowd)
        if overlaps(crowd, lock.permits - extra_permits):
            yield crowd[-1], f"at work together: {', '.join(hold.name for hold in crowd)}"


def _tokens(lock: Lock, holds: list[Hold]) -> Iterator[tuple[Hold, str]]:
    yield from ((hold, f"{hold.name} was given no token") for hold in holds if hold.token is None)
    if problems := token_disorder(holds, lock.permits):
        # Each problem ends with the hold that it is about.
        by_text = {str(hold): hold for hold in holds}
        yield from ((by_text[problem[problem.rindex("Hold(") :]], problem) for problem in problems)


def _exclusion(history: History, lock: Lock, holds: list[Hold], kind: str, rule: Rule) -> Iterator[Finding]:
    """A breach is allowed only after a loss, and if it takes two sites and a hold whose entry may have been lost."""
    breaches = list(rule(lock, holds))
    if not breaches:
        return
    losses = [fault for fault in history.faults if fault.loses and fault.loses == lock.backend]

    def is_exposed(hold: Hold) -> bool:
        return any(history.requests[hold.name].asked < loss.end and hold.end > loss.start for loss in losses)

    promised = [[hold for hold in holds if history.requests[hold.name].site == site] for site in lock.sites]
    promised.append([hold for hold in holds if not is_exposed(hold)])
    culprits = {id(hold) for group in promised for hold, _ in rule(lock, group)}
    aftermath = {
        id(hold)
        for loss in losses
        for hold, _ in rule(lock, [each for each in holds if each.end > loss.start])
        if hold.start > loss.start
    }
    excused = aftermath - culprits
    for hold, text in breaches:
        yield Finding(kind, lock.name, hold.start, text, allowed=id(hold) in excused)


def _overtakings(history: History, lock: Lock, holds: list[Hold]) -> Iterator[Finding]:
    """Work starts some time after its grant, so the order of grants is read from the tokens."""
    first = {hold.name: hold for hold in sorted(holds, key=lambda hold: -hold.start)}
    granted = sorted(first.values(), key=lambda hold: hold.token or 0)
    for place, hold in enumerate(granted):
        waiter = history.requests[hold.name]
        for earlier in range(place - 1, -1, -1):
            winner = granted[earlier]
            if winner.start < waiter.queued:
                break
            # A free lock goes to whoever is there, and an only permit is not free before its holder has left.
            freed = granted[earlier - 1].end if earlier and lock.permits == 1 and not lock.readers else 0
            overtook = _had_to_wait(history, history.requests[winner.name], winner, waiter, freed)
            if overtook and not _is_concurrent_grant(history, lock, granted, winner, waiter):
                yield Finding("fairness", lock.name, winner.start, f"{winner.name} went before {waiter.name}")
                break


def _is_concurrent_grant(history: History, lock: Lock, holds: list[Hold], winner: Hold, waiter: Request) -> bool:
    """Two sites whose waiters become eligible together take their tokens in either order, and neither is delayed."""
    request = history.requests[winner.name]
    active = [history.requests[hold.name] for hold in holds if hold.start <= winner.start < hold.end]
    permit_count = sum(each.permit_count for each in active if each.name not in (request.name, waiter.name))
    return (
        request.site != waiter.site
        and request.mode == waiter.mode
        and permit_count + request.permit_count + waiter.permit_count <= lock.permits
    )


def _had_to_wait(history: History, winner: Request, hold: Hold, waiter: Request, freed: float) -> bool:
    if winner.mode == waiter.mode == "Shared" or winner.priority > waiter.priority:
        return False
    # Faults may rightly cost a place: a lease runs out, a node falls silent, a site's entries expire.
    is_quiet = any(each.recovered <= waiter.asked and hold.start <= each.ended for each in history.rounds)
    # A repeated direct request ranks behind the claims that the leader has seen, and its watch can lag.
    if winner.site != waiter.site or winner.way == LIBRARY_LOOP:
        return is_quiet and waiter.queued + SITE_MARGIN < winner.asked
    if waiter.way != BY_HAND and not is_quiet:
        return False
    return waiter.queued < (max(winner.asked, freed) if waiter.priority > winner.priority else winner.asked)
