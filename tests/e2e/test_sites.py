"""One key from several namespaces, and from two API servers that each have their own operator."""

import pytest
from harness import objects
from harness.contenders import Contenders
from harness.kube import CLAIM, LOCK
from harness.objects import EXTERNAL
from harness.waiting import stays, until

FAIR = ["Queue", "Sequential"]


@pytest.fixture
def key(ns):
    return f"shared/{ns.name}"


@pytest.fixture
def far_operator(far):
    return far.start_operator()


@pytest.fixture
def far_contenders(far, far_operator, journal):
    return Contenders(far, journal)


def other_holder(ns):
    (holder,) = until(lambda: ns.status().get("otherHolders"), "a holder at another site")
    return holder


@pytest.mark.parametrize("way, algorithm", [*zip(["init", "pod-run", "holder", "hand"], EXTERNAL)])
def test_a_key_is_one_lock_across_namespaces(ns, new_namespace, journal, contenders, key, way, algorithm):
    other = new_namespace()
    for site in (ns, other):
        site.lock(algorithm=algorithm, key=key)
    contenders.start(way, "here")
    journal.await_entry("here")
    Contenders(other, journal).start(way, "there")
    holder = other_holder(other)
    assert holder["holderName"] == "here" and holder["site"].endswith(f"/{ns.name}/stock")
    assert holder["site"] in other.cli("status", "stock").stdout
    journal.assert_kept_out("there", seconds=1)
    contenders.drain("here", "there")
    journal.check()


@pytest.mark.parametrize("algorithm", EXTERNAL)
def test_without_a_key_namesakes_are_different_locks(ns, new_namespace, algorithm):
    for site in (ns, new_namespace()):
        site.lock(algorithm=algorithm)
        site.claim("holder")
        site.await_grant("holder")


@pytest.mark.parametrize("algorithm, permits", [(name, 1) for name in EXTERNAL] + [(name, 2) for name in FAIR])
def test_two_clusters_under_contention(ns, far, journal, contenders, far_contenders, key, algorithm, permits):
    for site in (ns, far):
        site.lock(algorithm=algorithm, key=key, permits=permits)
    loops = [each.loop(f"{each.ns.name}-{n}", 6) for each in (contenders, far_contenders) for n in range(2)]
    assert [loop.wait(180) for loop in loops] == [0] * 4
    assert len(journal.holds()) == 24
    journal.check(permits)


@pytest.mark.parametrize("algorithm", FAIR)
def test_order_and_modes_hold_between_clusters(ns, far, journal, contenders, far_contenders, key, algorithm):
    for site in (ns, far):
        site.lock(algorithm=algorithm, key=key)
    contenders.start("run", "reader-1", mode="Shared")
    far_contenders.start("run", "reader-2", mode="Shared")
    journal.await_entry("reader-2")
    for site, name in [(far_contenders, "a"), (contenders, "b"), (far_contenders, "c")]:
        site.run(name)
        until(lambda: site.await_claim(name)["metadata"]["name"] in str(site.ns.status().get("queue")), "its place")
    contenders.drain("reader-1", "reader-2", "a", "b", "c")
    journal.check()


def test_opposite_names_for_two_keys_never_deadlock(ns, far, journal, contenders, far_contenders, key):
    for site, names in [(ns, "ab"), (far, "ba")]:
        for name, algorithm in zip(names, FAIR):
            site.lock(name, algorithm, key=f"{key}-{algorithm}")
    loops = [
        site.loop(name, 8, *order, work=journal.work(name, 0.03))
        for site, name, order in [(contenders, "here", "ab"), (far_contenders, "there", "ba")]
    ]
    assert [loop.wait(180) for loop in loops] == [0, 0]
    journal.check()


@pytest.mark.parametrize("algorithm", EXTERNAL)
def test_a_stopped_sites_leased_holder_stops_and_its_unleased_one_keeps_the_lock(
    ns, far, far_operator, journal, contenders, far_contenders, key, algorithm
):
    for site in (ns, far):
        for lock in ("pinned", "leased"):
            site.lock(lock, algorithm, key=f"{key}-{lock}")
    far_contenders.start("holder", "far-pinned", ["pinned"])
    work = journal.work("far-leased", locks=["leased"], stubborn=True)
    leased = far_contenders.run("far-leased", "leased", "--lease=8s", work=work)
    for name in ("far-pinned", "far-leased"):
        journal.await_entry(name)
    far.claim("far-waiter", "leased")
    for lock in ("pinned", "leased"):
        contenders.start("run", f"near-{lock}", [lock])

    far_operator.kill()
    journal.await_entry("near-leased", timeout=120)
    assert leased.wait() == 75
    # By now whatever the dead site had not pinned has expired.
    journal.assert_kept_out("near-pinned", seconds=3)
    journal.assert_working("far-pinned")

    journal.finish("far-pinned")
    journal.await_exit("far-pinned")
    site = until(lambda: ns.status("pinned").get("otherHolders"), "the other site to be named")[0]["site"]
    assert ns.cli("break", "pinned", "--site", site, check=False).returncode != 0
    ns.cli("break", "pinned", "--force", "--site", site)
    journal.await_entry("near-pinned")
    journal.check()


@pytest.mark.parametrize(
    "first, second, word",
    [
        ({"algorithm": "Queue", "permits": 2}, {"algorithm": "Queue", "permits": 3}, "permits"),
        ({"algorithm": "Sequential", "permits": 2}, {"algorithm": "Sequential"}, "permits"),
        ({"algorithm": "Queue"}, {"algorithm": "SetNX"}, "algorithm"),
        ({"algorithm": "Ephemeral"}, {"algorithm": "Sequential"}, "algorithm"),
    ],
    ids=["redis-permits", "zookeeper-permits", "redis-algorithm", "zookeeper-algorithm"],
)
def test_a_site_that_disagrees_grants_nothing_until_it_agrees(ns, far, far_operator, key, first, second, word):
    ns.lock(key=key, **first)
    ns.claim("holder")
    ns.await_grant("holder")
    far.create(objects.lock(key=key, **second))
    far.claim("waiter")
    assert word in far.await_condition(LOCK, "stock", "Ready", "False")
    ns.delete(CLAIM, "holder")
    ns.await_holders()
    stays(lambda: not far.granted("waiter"), "the site that disagrees grants nothing", 5)
    ns.cli("run", "stock", "--timeout=60", "--", "true")

    far.delete(LOCK, "stock")
    far.await_gone(LOCK, "stock")
    far.lock(key=key, **first)
    far.await_grant("waiter")


@pytest.mark.parametrize("algorithm", FAIR)
def test_permits_are_changed_by_editing_every_site(ns, new_namespace, key, algorithm):
    sites = [ns, new_namespace()]
    for site in sites:
        site.lock(algorithm=algorithm, key=key)
        site.claim("holder")
    for site in sites:
        site.patch(LOCK, "stock", {"spec": {"permits": 2}})
    for site in sites:
        site.await_grant("holder")
        site.await_condition(LOCK, "stock", "Ready", "True")


def test_cooldown_holds_back_another_site(ns, new_namespace, journal, contenders, key):
    other = new_namespace()
    for site in (ns, other):
        site.lock(algorithm="Queue", key=key, cooldownSeconds=4)
    contenders.run("first")
    journal.await_entry("first")
    Contenders(other, journal).run("next")
    contenders.drain("first")
    assert journal.await_entry("next").start - journal.await_exit("first").end >= 4
