"""A leased holder stops itself before the lock can pass on. An unleased one is never disturbed."""

import time

import pytest
from harness.contenders import Contenders
from harness.kube import CLAIM
from harness.objects import ALGORITHMS

LEASE = 10


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_heartbeat_keeps_the_lock_and_silence_passes_it_on(ns, journal, contenders, algorithm):
    ns.lock(algorithm=algorithm)
    holder = contenders.run("holder", "stock", f"--lease={LEASE}s")
    journal.await_entry("holder")
    contenders.run("next")
    journal.assert_kept_out("next", seconds=2 * LEASE)
    journal.assert_working("holder")
    holder.kill()
    journal.await_entry("next")
    journal.check()


def test_outside_a_pod_there_is_always_a_lease(ns, journal, contenders):
    ns.lock()
    contenders.run("holder")
    journal.await_entry("holder")
    assert ns.status()["holders"][0]["leaseDurationSeconds"] == 30


def test_a_frozen_wrapper_learns_that_it_lost_the_lock(ns, journal, contenders):
    ns.lock()
    holder = contenders.run("holder", "stock", f"--lease={LEASE}s")
    token = journal.await_entry("holder").token
    contenders.run("next")
    holder.freeze()
    assert journal.await_entry("next").token > token
    holder.thaw()
    assert holder.wait() == 75
    assert "lease" in holder.output()
    journal.assert_working("next")


def test_a_killed_waiter_leaves_the_queue(ns, journal, contenders):
    ns.lock()
    ns.claim("holder")
    waiter = contenders.run("waiter", "stock", f"--lease={LEASE}s")
    ns.claim("last")
    waiter.kill()
    ns.await_queue("last")


def test_a_killed_acquire_cannot_keep_a_lock_that_it_wins_later(ns, contenders):
    ns.lock()
    ns.claim("holder")
    waiter = ns.spawn("acquire", "stock", "--holder=doomed")
    ns.await_queue("doomed")
    ns.claim("last")
    waiter.kill()
    ns.delete(CLAIM, "holder")
    ns.await_grant("last")


def test_a_leased_holder_stops_when_its_backend_is_away(ns, journal, contenders, own_backend, private_redis):
    private_redis.start()
    own_backend(redis={"url": private_redis.url}, sharedKeys=[{"prefix": ""}])
    for lock in ("leased", "unleased"):
        ns.lock(lock, backendName=ns.name, key=lock)
    leased = contenders.run("leased", "leased", f"--lease={LEASE}s", work=journal.work("leased", locks=["leased"]))
    contenders.start("pod-run", "unleased", ["unleased"])
    for name in ("leased", "unleased"):
        journal.await_entry(name)
    private_redis.stop()
    assert leased.wait() == 75
    journal.assert_working("unleased")


def test_a_holder_that_ignores_sigterm_is_killed_within_its_lease(far, journal):
    operator = far.start_operator()
    far.lock()
    holder = Contenders(far, journal).run("h", "stock", f"--lease={LEASE}s", work=journal.work("h", stubborn=True))
    journal.await_entry("h")
    operator.kill()
    silent = time.time()
    assert holder.wait() == 75
    (hold,) = journal.holds()
    assert hold.terminated and hold.end < silent + LEASE
