"""The label's examples in manifests/examples, judged by what their containers logged."""

from examples import apply, example, logged
from harness.history import violations
from harness.waiting import stays, until, until_equal
from labelled import HOLDING, await_rollout, live_pods, restarts


def test_cronjobs_take_turns_and_one_skips(ns):
    documents = example("cronjobs")
    for each in documents:
        if each["kind"] == "CronJob":
            each["spec"]["suspend"] = True  # the test starts the jobs, rather than wait for the minute
    apply(ns, documents)

    def start(cronjob, job):
        ns.kubectl("create", "job", job, "--from", f"cronjob/{cronjob}")
        return until(lambda: live_pods(ns, f"job-name={job}"), f"the pod of {job}")[0]

    ns.claim("blocker", "warehouse")
    pods = [start(name, name) for name in ("import", "report")]
    skipped = start("tidy", "busy")
    ns.await_phase(skipped, "Succeeded")
    assert not logged(ns, skipped, "work")

    ns.delete("LockClaim", "blocker")
    for pod in pods:
        ns.await_phase(pod, "Succeeded")
    ns.await_holders(lock="warehouse")
    pods.append(start("tidy", "free"))
    ns.await_phase(pods[-1], "Succeeded")
    assert not violations([logged(ns, pod, "work") for pod in pods])


def test_replicas_migrate_one_at_a_time(ns):
    apply(ns, example("migration"))
    await_rollout(ns, "shop")
    holds = [logged(ns, pod, "migrate") for pod in live_pods(ns, "app=shop")]
    assert len(holds) == 3 and not violations(holds)
    ns.await_holders(lock="schema")


def test_two_pods_warm_up_at_a_time(ns):
    apply(ns, example("startup-throttle"))
    await_rollout(ns, "search")
    holds = [logged(ns, pod, "serve") for pod in live_pods(ns, "app=search")]
    assert len(holds) == 5 and not violations(holds, permits=2)
    ns.await_holders(lock="warm-up")


def test_the_singletons_service_follows_the_holder(ns):
    def endpoints():
        slices = ns.items("EndpointSlice", labelSelector="kubernetes.io/service-name=billing")
        return [each["targetRef"]["name"] for piece in slices for each in piece["endpoints"] or []]

    def ask(pod):
        fetch = ["timeout", "5", "wget", "-qO-", "http://billing"]
        return ns.kubectl("exec", pod, "--", *fetch, check=False).stdout.strip()

    apply(ns, example("singleton"))
    await_rollout(ns, "billing")
    (holder,) = until(lambda: live_pods(ns, f"{HOLDING}=true"), "a holder")
    (standby,) = set(live_pods(ns, "app=billing")) - {holder}
    until_equal(lambda: ask(standby), holder, "the Service's answer")
    stays(lambda: endpoints() == [holder] and restarts(ns, standby) == 0, "the standby lives, out of the Service", 12)

    ns.delete("Pod", holder)
    until_equal(lambda: ask(standby), standby, "the Service's answer")
    until_equal(endpoints, [standby], "the Service's endpoints")
