"""Permits, modes, priority, several locks, and limits on holding."""

import time

import pytest
from harness import objects
from harness.history import crowds
from harness.kube import CLAIM, LOCK
from harness.objects import ALGORITHMS, FAIR
from harness.waiting import stays, until
from remedies import follow_remedy

# The rules are written once, so every algorithm and every way is covered, but not every pair.
each_way_and_algorithm = pytest.mark.parametrize(
    "way, algorithm",
    [("init", "Queue"), ("pod-run", "Sequential"), ("run", "Embedded"), ("holder", "Sequential"), ("hand", "Queue")],
)


@each_way_and_algorithm
def test_permits_admit_that_many(ns, journal, contenders, way, algorithm):
    ns.lock(algorithm=algorithm, permits=2)
    for name in "abc":
        contenders.start(way, name)
    for name in "ab":
        journal.await_entry(name)
    journal.assert_kept_out("c", seconds=1)
    contenders.drain("b", "c", "a")
    journal.check(permits=2)


@pytest.mark.parametrize("algorithm", FAIR)
def test_freeing_many_slots_grants_as_many(ns, algorithm):
    ns.lock(algorithm=algorithm, permits=30)
    names = [f"c{number:02}" for number in range(65)]
    for name in names:
        ns.create(objects.claim(name))
    ns.await_holders(*names[:30])
    for name in names[:30]:
        ns.delete(CLAIM, name)
    ns.await_holders(*names[30:60])
    ns.await_queue(*names[60:])
    assert len({holder["fencingToken"] for holder in ns.status()["holders"]}) == 30


@pytest.mark.parametrize("algorithm", FAIR)
def test_lowering_permits_drains_and_raising_them_admits(ns, journal, contenders, algorithm):
    ns.lock(algorithm=algorithm, permits=2)
    for name in "abcd":
        contenders.run(name)
    ns.patch(LOCK, "stock", {"spec": {"permits": 1}})
    until(lambda: ns.status()["observedGeneration"] == 2, "the edit to be observed")
    contenders.drain("a")
    journal.assert_kept_out("c", "d")
    journal.assert_working("b")
    contenders.drain("b")
    journal.await_entry("c")
    journal.assert_kept_out("d", seconds=1)
    ns.patch(LOCK, "stock", {"spec": {"permits": 2}})
    journal.await_entry("d")
    assert not any(hold.terminated for hold in journal.holds())
    journal.check(permits=2)


@each_way_and_algorithm
def test_readers_wait_behind_a_writer_and_then_enter_together(ns, journal, contenders, way, algorithm):
    ns.lock(algorithm=algorithm)
    for name in ("early", "writer", "late-1", "late-2"):
        contenders.start(way, name, mode="Exclusive" if name == "writer" else "Shared")
    journal.assert_kept_out("writer", "late-1", "late-2", seconds=1)
    contenders.drain("early", "writer")
    for name in ("late-1", "late-2"):
        journal.await_entry(name)
    assert journal.entered()[:2] == ["early", "writer"]
    journal.check()


@pytest.mark.parametrize("algorithm", FAIR)
def test_readers_and_writers_under_contention(ns, journal, contenders, algorithm):
    ns.lock(algorithm=algorithm)
    loops = [
        contenders.loop(name, 6, "stock", "--shared", work=journal.work(name, 0.3, mode="Shared")) for name in "abc"
    ]
    loops += [contenders.loop(name, 6) for name in "vw"]
    assert [loop.wait(180) for loop in loops] == [0] * 5
    assert max(map(len, crowds(journal.holds()))) > 1
    journal.check()


@each_way_and_algorithm
def test_priority_goes_first_and_then_arrival(ns, journal, contenders, way, algorithm):
    ns.lock(algorithm=algorithm)
    ns.claim("holder")
    for name, priority in {"low": -1, "high-z": 5, "high-a": 5}.items():
        contenders.start(way, name, priority=priority)
    ns.await_holders("holder")
    ns.delete(CLAIM, "holder")
    contenders.drain("high-z", "high-a", "low")
    assert journal.entered() == ["high-z", "high-a", "low"]
    journal.check()


@each_way_and_algorithm
def test_a_claim_on_several_locks_waits_for_all_and_frees_all(ns, journal, contenders, way, algorithm):
    ns.lock("a", algorithm)
    ns.lock("b", "SetNX")
    ns.claim("holder", "b")
    contenders.start(way, "ab", ["a", "b"])
    contenders.start(way, "ba", ["b", "a"])
    journal.assert_kept_out("ab", "ba", seconds=1)
    ns.delete(CLAIM, "holder")
    (first,) = until(journal.entered, "one of them to start")
    contenders.drain(first, first[::-1])
    journal.check()
    for lock in "ab":
        ns.await_holders(lock=lock)


def test_opposite_orders_never_deadlock(ns, journal, contenders):
    for lock, algorithm in zip("abc", FAIR):
        ns.lock(lock, algorithm)
    orders = ["ab", "ba", "bc", "ca", "cba"]
    loops = [contenders.loop(order, 6, *order, work=journal.work(order, 0.03, locks=order)) for order in orders]
    assert [loop.wait(180) for loop in loops] == [0] * 5
    journal.check()
    until(lambda: not ns.items(CLAIM) and not any(map(ns.holders, "abc")), "every lock to be free")


def test_giving_up_on_several_locks_frees_those_already_won(ns):
    for lock in "abc":
        ns.lock(lock)
    ns.claim("holder", "b")
    for flag in ("--nonblock", "--timeout=5"):
        assert ns.cli("run", "a", "b", "c", flag, "--", "true", check=False).returncode == 1
        ns.cli("run", "a", "c", "--timeout=20", "--", "true")


@pytest.mark.parametrize("way, algorithm", [("init", "Queue"), ("pod_run", "Sequential"), ("run", "Embedded")])
def test_max_hold_stops_the_holder_and_only_then_hands_on(ns, journal, contenders, way, algorithm):
    ns.lock(algorithm=algorithm)
    getattr(contenders, way)("holder", work=journal.work("holder", stubborn=True))
    journal.await_entry("holder")
    contenders.run("next", work=journal.work("next", 0.5))
    ns.patch(LOCK, "stock", {"spec": {"maxHoldSeconds": 3}})
    journal.await_entry("next")
    journal.check()
    assert journal.holds("holder")[0].terminated
    assert "maxHoldSeconds" in ns.await_event("stock", "Stopping")["message"]


def test_max_hold_cannot_stop_a_named_holder_and_says_so(ns):
    ns.lock(maxHoldSeconds=1)
    for name in ("alice", "next"):
        ns.claim(name)
    message = ns.await_blocked("HolderOverdue")
    stays(lambda: ns.holders() == ["alice"], "alice holds")
    ns.patch(LOCK, "stock", {"spec": {"maxHoldSeconds": None}})
    follow_remedy(ns, message)
    ns.await_grant("next")


@pytest.mark.parametrize("way, algorithm", [*zip(["run", "init", "hand", "pod-run", "holder"], ALGORITHMS)])
def test_cooldown_separates_holders(ns, journal, contenders, way, algorithm):
    ns.lock(algorithm=algorithm, cooldownSeconds=4)
    contenders.start(way, "first")
    contenders.run("next")
    contenders.drain("first")
    assert journal.await_entry("next").start - journal.await_exit("first").end >= 4


def test_cooldown_is_kept_when_the_holder_is_killed(ns, journal, contenders):
    ns.lock(cooldownSeconds=6)
    contenders.init("first", work=journal.work("first", stubborn=True))
    journal.await_entry("first")
    contenders.run("next")
    ns.delete("Pod", "first", grace=0)
    assert journal.await_entry("next").start - journal.await_entry("first").end >= 6


def test_cooldown_is_kept_when_the_operator_restarts(far):
    operator = far.start_operator()
    far.lock(cooldownSeconds=10)
    for name in ("first", "next"):
        far.claim(name)
    far.await_grant("first")
    released = time.monotonic()
    far.delete(CLAIM, "first")
    far.await_condition(LOCK, "stock", "Blocked", "False", "CoolingDown")
    operator.stop()
    far.start_operator()
    far.await_grant("next")
    assert time.monotonic() - released >= 10
