"""`lockstile acquire` as an init container."""

import pytest
from harness.kube import CLAIM
from harness.objects import ALGORITHMS, FAIR, acquire, container, pod, resource
from harness.waiting import until

POD_NAME = {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_pods_take_turns_with_rising_tokens(ns, journal, contenders, algorithm):
    ns.lock(algorithm=algorithm)
    first = contenders.init("first")
    token = journal.await_entry("first").token
    (holder,) = ns.status()["holders"]
    assert holder["pod"] == {"name": "first", "uid": first["metadata"]["uid"]}
    assert holder["node"] == ns.get("Pod", "first")["spec"]["nodeName"]
    assert (holder["fencingToken"], holder["mode"]) == (token, "Exclusive")
    assert "lockstile.io/held" in ns.get("Pod", "first")["metadata"]["finalizers"]

    for name in ("zulu", "alpha"):
        contenders.init(name, work=journal.work(name, 0.3))
    ns.await_queue("zulu", "alpha")
    assert ns.status()["waiting"] == 2
    journal.assert_kept_out("zulu", "alpha", seconds=1)

    journal.finish("first")
    for name in ("zulu", "alpha"):
        assert journal.await_exit(name).token > token
    journal.check()
    if algorithm in FAIR:
        assert journal.entered() == ["first", "zulu", "alpha"]
    ns.await_holders()
    until(lambda: not ns.items(CLAIM), "finished claims to go")
    until(lambda: not any(pod["metadata"].get("finalizers") for pod in ns.items("Pod")), "pods' finalizers to go")


def test_events_tell_the_story_on_the_lock_and_the_pod(ns, journal, contenders):
    ns.lock()
    ns.claim("earlier")
    contenders.init("worker")
    assert "stock" in ns.await_event("worker", "Waiting")["message"]
    ns.await_log("worker", "lock", "earlier")
    ns.delete(CLAIM, "earlier")
    contenders.drain("worker")
    for reason in ("Granted", "Released"):
        assert "stock" in ns.await_event("worker", reason)["message"]
        until(lambda: any("worker" in e["message"] for e in ns.events("stock", reason)), f"{reason} on the lock")


def test_until_initialized_covers_later_init_containers_only(ns, journal, contenders):
    ns.lock()
    init = [acquire("stock", "--until", "initialized"), container("migrate", journal.work("migrate"))]
    contenders.pod("web", [container("serve", journal.work("serve", locks=["none"]))], init)
    journal.await_entry("migrate")
    contenders.run("next")
    journal.assert_kept_out("next")
    contenders.drain("migrate", "next")
    journal.assert_working("serve")
    journal.check()


def test_until_ready_holds_through_start_up(ns, journal, contenders):
    ns.lock()
    script = '"$@"; touch /scratch/ready; sleep 600'
    probe = {"exec": {"command": ["test", "-e", "/scratch/ready"]}, "periodSeconds": 1, "timeoutSeconds": 10}
    main = container("serve", ["sh", "-c", script, "-", *journal.work("start-up")], readinessProbe=probe)
    contenders.pod("web", [main], [acquire("stock", "--until", "Ready")])
    journal.await_entry("start-up")
    contenders.run("next")
    journal.assert_kept_out("next")
    contenders.drain("start-up", "next")
    assert ns.get("Pod", "web")["status"]["phase"] == "Running"
    journal.check()


def test_a_pod_can_release_early(ns, journal, contenders):
    ns.lock()
    script = '"$@"; lockstile release stock && lockstile release stock && echo released twice; sleep 600'
    contenders.init("early", work=["sh", "-c", script, "-", *journal.work("early")])
    contenders.run("next")
    contenders.drain("early", "next")
    ns.await_log("early", "work", "released twice")
    journal.check()


def init_exit_code(ns, pod):
    def ended():
        statuses = ns.get("Pod", pod)["status"].get("initContainerStatuses", [{}])
        return statuses[0].get("state", {}).get("terminated")

    return until(ended, f"the init container of {pod} to end")["exitCode"]


def test_a_waiter_that_is_pid_1_fails_on_sigterm_and_leaves_the_queue(ns, journal, contenders):
    ns.lock()
    ns.claim("holder")
    contenders.init("waiter", terminationGracePeriodSeconds=600)
    ns.await_queue("waiter")
    ns.patch("Pod", "waiter", {"metadata": {"finalizers": ["example.com/keep"]}}, strategic=True)
    ns.delete("Pod", "waiter")
    try:
        assert init_exit_code(ns, "waiter") not in (0, 137)
    finally:
        ns.patch("Pod", "waiter", {"metadata": {"$deleteFromPrimitiveList/finalizers": ["example.com/keep"]}}, True)
    ns.await_queue()
    ns.await_gone("Pod", "waiter")
    assert journal.entered() == []


@pytest.mark.parametrize("flag", ["--timeout=2s", "--nonblock"])
def test_giving_up_fails_the_pod_and_leaves_no_claim(ns, journal, contenders, flag):
    ns.lock()
    ns.claim("holder")
    contenders.pod("late", [container("work", journal.work("late"))], [acquire("stock", flag)])
    assert init_exit_code(ns, "late") == 1
    ns.await_phase("late", "Failed")
    until(lambda: [claim["metadata"]["name"] for claim in ns.items(CLAIM)] == ["holder"], "its claim to go")
    assert journal.entered() == []


def test_a_waiter_whose_claim_is_deleted_asks_again(ns, journal, contenders):
    ns.lock()
    ns.claim("holder")
    contenders.init("waiter")
    old = contenders.await_claim("waiter")["metadata"]
    ns.delete(CLAIM, old["name"])
    until(lambda: contenders.await_claim("waiter")["metadata"]["uid"] != old["uid"], "a new claim")
    journal.assert_kept_out("waiter", seconds=1)
    ns.delete(CLAIM, "holder")
    journal.await_entry("waiter")


def test_a_job_runs_its_pods_one_at_a_time(ns, journal):
    ns.lock(algorithm="Queue")
    work = container("work", journal.work("$(POD)", 0.5), env=[POD_NAME])
    template = {"spec": pod("", journal, [work], [acquire()])["spec"]}
    ns.create(resource("Job", "sell", spec={"completions": 4, "parallelism": 4, "template": template}))
    until(lambda: ns.get("Job", "sell")["status"].get("succeeded") == 4, "the job to complete", 180)
    assert len(journal.entered()) == 4
    journal.check()
