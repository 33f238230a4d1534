"""Deleting a lock or a namespace that is in use."""

import labelled
import pytest
from harness import objects
from harness.kube import CLAIM, LOCK
from harness.objects import ALGORITHMS
from harness.servers import pinned
from harness.waiting import until


@pytest.mark.parametrize("algorithm", ["Embedded", "SetNX", "Sequential"])
def test_a_held_lock_is_deleted_and_applied_again(ns, journal, contenders, algorithm):
    ns.lock(algorithm=algorithm)
    contenders.init("holder")
    journal.await_entry("holder")
    contenders.run("next")
    ns.delete(LOCK, "stock")
    ns.await_condition(LOCK, "stock", "Ready", "False", "Deleting")
    ns.apply(objects.lock(algorithm=algorithm))
    journal.assert_kept_out("next")
    journal.assert_working("holder")

    journal.finish("holder")
    ns.await_gone(LOCK, "stock")
    assert "next" not in journal.entered()
    ns.lock(algorithm=algorithm)
    journal.await_entry("next")
    journal.check()


def assert_holder_outlasts_its_lock(ns, journal, contenders, algorithm):
    holders = ns.holders()
    ns.delete(LOCK, "stock")
    ns.patch(LOCK, "stock", {"metadata": {"finalizers": None}})
    ns.await_gone(LOCK, "stock")
    ns.lock(algorithm=algorithm)
    ns.await_holders(*holders)
    journal.assert_kept_out("next")
    contenders.drain("holder", "next")
    journal.check()


@pytest.mark.parametrize("way, algorithm", [*zip(["init", "run", "holder", "pod-run", "hand"], ALGORITHMS)])
def test_a_lock_recreated_by_force_finds_its_holder(ns, journal, contenders, way, algorithm):
    ns.lock(algorithm=algorithm)
    contenders.start(way, "holder")
    journal.await_entry("holder")
    contenders.run("next")
    assert_holder_outlasts_its_lock(ns, journal, contenders, algorithm)


@pytest.mark.parametrize("way, algorithm", [("label", "Embedded"), ("init", "Sequential"), ("pod-run", "Queue")])
def test_a_lock_recreated_by_force_finds_a_holder_whose_claim_was_deleted(ns, journal, contenders, way, algorithm):
    ns.lock(algorithm=algorithm)
    if way == "label":
        ns.create(labelled.pod("holder", journal))
    else:
        contenders.start(way, "holder")
    token = journal.await_entry("holder").token
    [old] = (claim["metadata"] for claim in ns.items(CLAIM))
    ns.delete(CLAIM, old["name"])
    until(lambda: [claim for claim in ns.items(CLAIM) if claim["metadata"]["uid"] != old["uid"]], "a new claim")
    assert ns.await_grant(old["name"]) == token
    contenders.run("next")
    assert_holder_outlasts_its_lock(ns, journal, contenders, algorithm)


def test_a_namespace_with_holders_and_waiters_goes_and_leaves_no_pin(ns, journal, contenders, redis, zookeeper):
    keys = {name: ns.lock(name.lower(), name)["status"].get("key") for name in ALGORITHMS}
    for way, algorithm in zip(["init", "pod-run", "hand", "init", "holder"], ALGORITHMS):
        lock = algorithm.lower()
        contenders.start(way, f"holds-{lock}", [lock])
        journal.await_entry(f"holds-{lock}")
    for lock in ("embedded", "queue"):
        contenders.start("init", f"waits-{lock}", [lock])
    ns.delete("Namespace", ns.name)
    ns.await_gone("Namespace", ns.name, timeout=180)
    journal.check()
    for algorithm in objects.EXTERNAL:
        until(lambda: not pinned(algorithm, keys[algorithm], redis, zookeeper), f"the {algorithm} pin to go")
