"""Labelled pods, and the workloads that make them."""

import base64
import json

from harness import objects
from harness.cluster import command
from harness.kube import ApiError, condition
from harness.waiting import until

LABEL = "lockstile.io/lock"
HOLDING = "lockstile.io/holding"


def annotations(**settings):
    return {f"lockstile.io/{name.replace('_', '-')}": value for name, value in settings.items()}


def pod(name, journal, work=None, settings=None, lock="stock", init=(), **spec):
    """By default its one container, `work`, works under the pod's name until it is told to finish."""
    work = work or objects.container("work", journal.work(name))
    return objects.pod(name, journal, [work], init, {LABEL: lock}, annotations(**settings or {}), **spec)


def template(body):
    metadata = body["metadata"]
    labels = metadata["labels"] | {"app": metadata["name"]}
    return {"metadata": {"labels": labels, "annotations": metadata["annotations"]}, "spec": body["spec"]}


def replicated(kind, body, **spec):
    name = body["metadata"]["name"]
    body["spec"]["restartPolicy"] = "Always"
    spec |= {"selector": {"matchLabels": {"app": name}}, "template": template(body)}
    return objects.resource(kind, name, spec=spec)


def own_work(journal, **fields):
    """A container that works under the name of whichever pod it is in."""
    env = [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    return objects.container("work", journal.work("$(POD)"), env=env, **fields)


def is_ready(ns, name):
    return condition(ns.get("Pod", name), "Ready").get("status") == "True"


def restarts(ns, name):
    return sum(each["restartCount"] for each in ns.get("Pod", name)["status"].get("containerStatuses", []))


def live_pods(ns, selector):
    pods = ns.items("Pod", labelSelector=selector)
    return sorted(each["metadata"]["name"] for each in pods if "deletionTimestamp" not in each["metadata"])


def await_waiting(ns, count, lock="stock"):
    until(lambda: ns.status(lock).get("waiting") == count, f"{count} to wait for {lock}")


def await_rollout(ns, name):
    ns.kubectl("rollout", "status", f"deployment/{name}", "--timeout=120s")


def dry_run(ns, body):
    return json.loads(ns.request("POST", ns.path("Pod", dryRun="All"), body))


def await_admission(ns, body):
    def is_admitted():
        try:
            return dry_run(ns, body)
        except ApiError as error:
            assert "failed calling webhook" in str(error)

    until(is_admitted, "the webhook to answer")


def self_signed(directory, subject, days=1):
    """Returns the files of a certificate and of its key."""
    certificate, key = directory / "tls.crt", directory / "tls.key"
    command(
        *"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test".split(),
        *("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={subject}", "-days", str(days)),
        *("-out", certificate, "-keyout", key),
    )
    return certificate, key


def encoded(file):
    return base64.b64encode(file.read_bytes()).decode()
