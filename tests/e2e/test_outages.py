"""The operator or the API server goes away."""

import pytest
import yaml
from harness import objects
from harness.cluster import SYSTEM, binary, command
from harness.contenders import Contenders
from harness.kube import CLAIM
from harness.objects import ALGORITHMS, FAIR
from harness.processes import Operator
from harness.waiting import stays, until

LEASE = 8


@pytest.mark.disruptive
def test_the_operator_stops_for_three_leases(cluster, ns, journal, contenders):
    """One outage serves several locks, since each outage runs alone."""
    locks = {"leased": "SetNX", "unleased": "Sequential", "deleted": "Queue", "finished": "Ephemeral"}
    for lock, algorithm in locks.items():
        ns.lock(lock, algorithm)
    contenders.pod_run("leased", "leased", f"--lease={LEASE}s", work=journal.work("leased", locks=["leased"]))
    for way, lock in [("pod-run", "unleased"), ("init", "deleted"), ("pod-run", "finished")]:
        contenders.start(way, lock, [lock])
    for lock in locks:
        journal.await_entry(lock)
        contenders.start("pod-run", f"after-{lock}", [lock])

    with cluster.operator_down():
        ns.delete("Pod", "deleted", grace=0)
        journal.finish("finished")
        journal.assert_kept_out(*(f"after-{lock}" for lock in locks), seconds=3 * LEASE)
        assert journal.await_exit("leased").terminated
        journal.assert_working("unleased")

    for lock in ("leased", "deleted", "finished"):
        journal.await_entry(f"after-{lock}")
    ns.await_gone("Pod", "deleted")
    assert not journal.holds("unleased")[0].terminated
    contenders.drain("unleased", "after-unleased")
    journal.check()


@pytest.mark.disruptive
def test_status_says_that_the_operator_has_stopped(cluster, ns, tmp_path):
    def status_as(user):
        config = yaml.safe_load(ns.kubeconfig.read_text())
        config["users"][0]["user"]["as"] = user
        (tmp_path / user).write_text(yaml.safe_dump(config))
        return command(binary(), "--kubeconfig", tmp_path / user, "-n", ns.name, "status", "stock", check=False)

    ns.lock()
    ns.claim("deploy-1")
    ns.await_grant("deploy-1")
    ns.kubectl("create", "rolebinding", "tenant", "--clusterrole=lockstile-view", "--user=tenant")
    binding = ("clusterrolebinding", ns.name)
    ns.kubectl("create", *binding, "--clusterrole=lockstile-view", "--user=on-call")
    try:
        until(lambda: status_as("on-call").returncode == 0, "the bindings to take effect")
        assert status_as("on-call").stderr == ""
        watcher = ns.spawn("status", "--watch")
        with cluster.operator_down():
            result = until(lambda: (seen := status_as("on-call")).stderr and seen, "a warning")
            assert result.returncode == 0 and "deploy-1" in result.stdout
            assert "not running" in result.stderr and f"kubectl -n {SYSTEM} get pods" in result.stderr
            result = status_as("tenant")
            assert (result.returncode, result.stderr) == (0, "") and "deploy-1" in result.stdout
            watcher.await_output("not running")
        watcher.await_output("running again")
    finally:
        ns.kubectl("delete", *binding)


@pytest.mark.disruptive
def test_the_api_server_restarts(cluster, ns, journal, contenders):
    for lock in ("held", "ends"):
        ns.lock(lock, "Queue")
    contenders.start("pod-run", "holder", ["held"])
    # A second container keeps the pod, and a shell the container, so only the release can end this hold.
    ender = contenders.wrapper("ender", "ends", work=journal.work("ender", locks=["ends"]))
    contenders.pod("ender", [objects.container("shell", ["sh", "-c", '"$@"; sleep 600', "-", *ender["command"]])])
    for name in ("holder", "ender"):
        journal.await_entry(name)
    for way, name, lock in [("init", "zulu", "held"), ("pod-run", "alpha", "held"), ("pod-run", "next", "ends")]:
        contenders.start(way, name, [lock])

    with cluster.apiserver_down():
        contenders.drain("ender")
        journal.assert_kept_out("next", "zulu", "alpha", seconds=3)
        journal.assert_working("holder")

    journal.await_entry("next")
    journal.assert_working("holder")
    contenders.drain("holder", "zulu", "alpha")
    journal.check()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_restarted_operator_has_the_same_holder_and_order(far, algorithm):
    operator = far.start_operator()
    far.lock(algorithm=algorithm)
    # More than the status shows, within a second or two, and against the order of their names.
    names = [f"c{number}" for number in range(35, 10, -1)]
    for name in names:
        far.create(objects.claim(name))
    until(lambda: all(claim.get("status") for claim in far.items(CLAIM)), "every claim to be answered")
    token = far.await_grant(names[0])
    operator.kill()
    far.create(objects.claim("a-latecomer"))
    far.start_operator()
    until(lambda: far.get(CLAIM, "a-latecomer").get("status"), "the new operator to lead")
    assert (far.holders(), far.await_grant(names[0])) == (names[:1], token)
    far.delete(CLAIM, names[0])
    if algorithm in FAIR:
        for name in [*names[1:], "a-latecomer"]:
            assert far.await_grant(name) > token
            far.delete(CLAIM, name)
    else:
        until(lambda: set(far.holders()) - {names[0]}, "a new holder")


def test_a_paused_leader_that_resumes_undoes_nothing(far, journal):
    contenders = Contenders(far, journal)
    former = far.start_operator()
    far.lock(algorithm="Queue")
    for name in ("first", "second", "third"):
        contenders.start("hand", name)
    far.start_operator()
    former.freeze()
    contenders.drain("first")
    journal.await_entry("second")
    former.thaw()
    journal.assert_kept_out("third", seconds=3)
    contenders.drain("second", "third")
    journal.check()


def test_an_operator_limited_to_namespaces_touches_no_other(far, new_namespace):
    listed, unlisted = (new_namespace(far.kubeconfig, claimant=False) for _ in range(2))
    operator = Operator(far.kubeconfig, far.name, "--watch-namespaces", f"{far.name}, {listed.name}")
    far.processes.append(operator)
    for site in (unlisted, listed, far):
        site.create(objects.lock(algorithm="Queue"))
        site.create(objects.claim("claim"))
    for site in (listed, far):
        site.await_grant("claim")
    stays(lambda: not unlisted.status() and "status" not in unlisted.get(CLAIM, "claim"), "the third is untouched")
