"""A holder's node is cut off, or dies."""

import pytest
from harness import objects
from harness.waiting import stays
from remedies import follow_remedy

LEASE = 10


def mark_unreachable(cluster, node):
    """What the node controller writes after 50 s of silence."""
    unknown = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}
    cluster.api.patch("Node", f"{node}/status", {"status": {"conditions": [unknown]}}, strategic=True)


@pytest.mark.disruptive
def test_a_node_is_cut_off(cluster, ns, journal, contenders):
    """A leased holder stops by itself. An unleased one is force-deleted, and works on."""
    number = cluster.node_without_leader()
    node = f"node-{number}"
    for lock in ("leased", "stock"):
        ns.lock(lock, "Queue")
    stubborn = journal.work("leased", locks=["leased"], stubborn=True)
    contenders.pod_run("leased", "leased", f"--lease={LEASE}s", work=stubborn, nodeName=node)
    contenders.init("unleased", work=journal.work("unleased", stubborn=True), nodeName=node)
    for name in ("leased", "unleased"):
        journal.await_entry(name)
    contenders.start("run", "standby", ["leased"])
    contenders.run("next")

    with cluster.node_cut(number):
        ns.delete("Pod", "unleased", grace=0)
        assert journal.await_entry("standby").start > journal.await_entry("leased").end
        mark_unreachable(cluster, node)
        message = ns.await_blocked("NodeLost")
        assert node in message and "--force" in message
        journal.assert_kept_out("next", seconds=3)
        journal.assert_working("unleased")

    journal.await_entry("next")
    ns.await_gone("Pod", "unleased")
    journal.check()


@pytest.mark.disruptive
def test_a_node_dies_and_comes_back(cluster, ns, journal, contenders):
    """One holder is declared dead by `break --force`. The other restarts with its node, and still holds."""
    number = cluster.node_without_leader()
    node = f"node-{number}"
    for lock in ("broken", "kept"):
        ns.lock(lock, "Sequential")
        policy = "Always" if lock == "kept" else "Never"
        contenders.init(lock, lock, work=journal.work(lock, locks=[lock]), nodeName=node, restartPolicy=policy)
        journal.await_entry(lock)
        contenders.start("run", f"after-{lock}", [lock])

    with cluster.node_dead(number):
        mark_unreachable(cluster, node)
        message = ns.await_blocked("NodeLost", "broken")
        assert journal.entered() == ["broken", "kept"]
        follow_remedy(ns, message, "lockstile break")
        journal.await_entry("after-broken")

    assert journal.await_entry("kept", 2).token == journal.await_entry("kept").token
    assert "after-kept" not in journal.entered()
    journal.check()


@pytest.fixture
def dead_node(ns, journal, cleanup):
    """A Node with no kubelet, whose pod last reported Running and holds the lock, with `next` waiting."""
    barred = {"key": "example.com/test", "effect": "NoSchedule"}
    ns.create(objects.resource("Node", ns.name, spec={"taints": [barred]}))
    cleanup.callback(ns.delete, "Node", ns.name)
    ns.patch("Node", f"{ns.name}/status", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    ns.lock()
    pod = ns.create(objects.pod("holder", journal, [objects.container("work", ["true"])], nodeName=ns.name))
    running = {"name": "work", "state": {"running": {}}, "image": "", "imageID": "", "ready": True, "restartCount": 0}
    ns.patch("Pod", "holder/status", {"status": {"phase": "Running", "containerStatuses": [running]}})
    ns.claim("holder", pod=objects.reference(pod))
    ns.await_grant("holder")
    ns.claim("next")
    return ns.name


def test_the_out_of_service_taint_releases(cluster, ns, dead_node):
    mark_unreachable(cluster, dead_node)
    assert "out-of-service" in ns.await_blocked("NodeLost")
    ns.kubectl("taint", "node", dead_node, "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute")
    ns.await_grant("next")
    ns.await_gone("Pod", "holder")


def test_deleting_the_node_releases_once_the_pod_has_gone(cluster, ns, dead_node):
    mark_unreachable(cluster, dead_node)
    ns.delete("Node", dead_node)
    stays(lambda: not ns.granted("next"), "the pod holds while it exists", 5)
    ns.await_grant("next", timeout=180)
    ns.await_gone("Pod", "holder")


def test_a_failed_phase_that_no_kubelet_wrote_releases_nothing(cluster, ns, dead_node):
    mark_unreachable(cluster, dead_node)
    by_gc = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}
    ns.patch("Pod", "holder/status", {"status": {"phase": "Failed", "conditions": [by_gc]}})
    ns.delete("Pod", "holder", grace=0)
    stays(lambda: not ns.granted("next"), "the pod holds", 6)
    ns.cli("break", "stock", "--force")
    ns.await_grant("next")
    ns.await_gone("Pod", "holder")


def test_a_pod_on_a_lost_node_gives_up_the_locks_it_has_not_started_under(cluster, ns, dead_node):
    ns.lock("first")
    ns.claim("both", "first", "stock", pod=objects.reference(ns.find("Pod", "holder")), leaseDurationSeconds=10)
    ns.await_holders("holder", lock="first")
    ns.claim("other", "first")
    mark_unreachable(cluster, dead_node)
    ns.await_grant("other")
    assert not ns.granted("both")
    assert not ns.granted("next")


def test_a_waiter_on_a_lost_node_is_passed_over_and_the_lock_says_so(cluster, ns, dead_node):
    ns.lock("free")
    ns.claim("first", "free")
    ns.claim("stranded", "free", pod=objects.reference(ns.find("Pod", "holder")))
    mark_unreachable(cluster, dead_node)
    ns.await_blocked("NodeLost")
    ns.delete("LockClaim", "first")
    assert dead_node in ns.await_blocked("WaiterOutOfReach", "free")
    ns.claim("later", "free")
    ns.await_grant("later")
