"""The Jobs in manifests/examples, judged by what their containers logged."""

from dataclasses import replace

import pytest
from examples import apply, example, logged
from harness.history import crowds, violations
from harness.kube import CLAIM
from harness.objects import ALGORITHMS
from harness.waiting import until, until_equal


def finished(ns, job):
    """The work of each of the job's pods."""
    until(lambda: ns.get("Job", job)["status"].get("completionTime"), f"job {job} to finish", 180)
    return [logged(ns, pod["metadata"]["name"], "work") for pod in ns.items("Pod", labelSelector=f"job-name={job}")]


@pytest.mark.parametrize(
    ("name", "job"),
    [(f"algorithms/{each}", each) for each in map(str.lower, ALGORITHMS)] + [("init-container", "seller")],
)
def test_three_pods_take_turns(ns, name, job):
    apply(ns, example(name))
    holds = finished(ns, job)
    assert len(holds) == 3 and not violations(holds)


def test_five_pods_share_two_seats(ns):
    apply(ns, example("licence-seats"))
    holds = finished(ns, "simulate")
    assert len(holds) == 5 and not violations(holds, permits=2)
    assert max(map(len, crowds(holds))) == 2


def test_backups_run_together_and_the_restore_alone(ns):
    apply(ns, example("backup-restore"))
    backups = [replace(hold, mode="Shared") for hold in finished(ns, "backup")]
    assert not violations(backups + finished(ns, "restore"))
    assert max(map(len, crowds(backups))) > 1


def test_two_namespaces_share_keys(new_namespace):
    sites = [new_namespace(), new_namespace()]
    for site in sites:
        apply(site, example("shared-key"))
    for job in ("invoices", "ledger"):
        holds = [hold for site in sites for hold in finished(site, job)]
        assert len(holds) == 4 and not violations(holds)


def test_maintenance_holds_the_job_back(ns):
    apply(ns, example("maintenance"))
    ns.await_holders("maintenance", lock="orders")
    until_equal(lambda: len(ns.queue("orders")), 1, "the queue's length")
    assert ns.log(ns.queue("orders")[0], "work") == ""
    ns.delete(CLAIM, "maintenance")
    assert all(finished(ns, "process-orders"))
