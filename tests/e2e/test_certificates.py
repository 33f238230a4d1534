"""The operator keeps the webhook's certificates by itself."""

import base64
import ssl

import labelled
import pytest
from harness.cluster import SYSTEM
from harness.waiting import until

pytestmark = pytest.mark.disruptive

NAME = "lockstile-webhook"
CONFIGURATION = "MutatingWebhookConfiguration"


def bundle(cluster):
    return base64.b64decode(cluster.api.get(CONFIGURATION, NAME)["webhooks"][0]["clientConfig"].get("caBundle", ""))


def stored(cluster, key):
    return base64.b64decode(cluster.system.get("Secret", NAME).get("data", {}).get(key, ""))


def await_served(cluster, ns, journal, certificate):
    """Until every replica serves it, and every request in the meantime must be admitted."""

    def is_served():
        assert labelled.dry_run(ns, labelled.pod("trial", journal))["spec"]["schedulingGates"]
        served = {ssl.get_server_certificate((pod["status"]["podIP"], 9443)) for pod in cluster.operator_pods()}
        # The API server keeps its connections open, so it alone would not notice an untrusted certificate.
        assert all(each.encode() in bundle(cluster) for each in served)
        return served == {certificate.decode()}

    until(is_served, "every replica to serve the certificate")


def test_a_wiped_bundle_is_repaired(cluster, ns, journal):
    wipe = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    cluster.api.request("PATCH", cluster.api.path(CONFIGURATION, NAME), wipe, "application/json-patch+json")
    until(lambda: stored(cluster, "current.crt") in bundle(cluster), "the caBundle to come back")
    labelled.await_admission(ns, labelled.pod("trial", journal))
    cluster.await_operator()


def test_a_certificate_near_its_end_gives_way_to_the_next_with_no_request_failing(cluster, ns, journal, tmp_path):
    following = stored(cluster, "next.crt")
    certificate, key = labelled.self_signed(tmp_path, f"DNS:{NAME}.{SYSTEM}.svc", days=29)
    ageing = {"current.crt": labelled.encoded(certificate), "current.key": labelled.encoded(key)}
    cluster.system.patch("Secret", NAME, {"data": ageing})
    await_served(cluster, ns, journal, following)
    assert stored(cluster, "current.crt") == following != stored(cluster, "next.crt")


def test_a_wiped_secret_is_filled_again_with_no_request_failing(cluster, ns, journal):
    old = stored(cluster, "current.crt")
    cluster.system.patch("Secret", NAME, {"data": None})
    new = until(lambda: stored(cluster, "current.crt"), "a new certificate")
    assert new != old
    await_served(cluster, ns, journal, new)
