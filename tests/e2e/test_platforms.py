"""Conditions of managed platforms and common add-ons, simulated. docs/platforms.md describes them."""

import base64
import json
import socket
import ssl
import sys
from contextlib import contextmanager, suppress

import labelled
import pytest
import yaml
from harness import objects
from harness.cluster import CHART, HOST, IMAGE, SYSTEM, command
from harness.contenders import Contenders
from harness.kube import CLAIM, LOCK, ApiError
from harness.processes import free_port
from harness.waiting import until

CONFIGURATION = "MutatingWebhookConfiguration"
INJECT_CA = "cert-manager.io/inject-ca-from"
EXCLUDE_FROM_BACKUP = "velero.io/exclude-from-backup"
POD_NETWORK = "10.100.0.0/16"


def render_chart(values, kind, *flags):
    text = command("helm", "template", "x", CHART, "-n", SYSTEM, "-f-", *flags, stdin=json.dumps(values)).stdout
    return [each for each in yaml.safe_load_all(text) if each and each["kind"] == kind]


def find_refusal(ns, pod):
    try:
        labelled.dry_run(ns, pod)
    except ApiError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"hostNetwork": True, "ports": {"webhook": 10250}}, "the kubelet's port"),
        ({"ports": {"webhook": 9444}}, "ports.direct and ports.webhook are both 9444"),
        ({"webhook": {"certManager": {"enabled": True, "issuerRef": {"kind": "ClusterIssuer"}}}}, "name"),
    ],
)
def test_conflicting_values_are_refused(values, expected):
    result = command("helm", "template", "x", CHART, "-f-", stdin=json.dumps(values), check=False)
    assert result.returncode != 0 and expected in result.stderr


def test_the_webhook_opts_out_of_the_aks_admissions_enforcer():
    [configuration] = render_chart({}, CONFIGURATION)
    assert configuration["metadata"]["annotations"] == {"admissions.enforcer/disabled": "true"}


def enforce_on_pods(ns, cleanup, expression):
    """Refuses a pod in `ns` unless `expression` is true with each of its security contexts as `context`."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": ns.name}}
    owners = "[dyn(object.spec)] + object.spec.containers + object.spec.?initContainers.orValue([])"
    check = f"({owners}).map(owner, owner.?securityContext.orValue({{}})).all(context, {expression})"
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
            "validations": [{"expression": check, "message": "refused by the SCC"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": ns.name, "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        body = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": ns.name}}
        ns.kubectl("create", "-f-", stdin=json.dumps(body | {"spec": spec}))
        cleanup.callback(ns.kubectl, "delete", kind, ns.name)


def test_injected_containers_pass_the_anyuid_scc(ns, journal, cleanup):
    enforce_on_pods(ns, cleanup, "!has(context.seccompProfile)")
    confined = labelled.pod("confined", journal, securityContext={"seccompProfile": {"type": "RuntimeDefault"}})
    until(lambda: "refused by the SCC" in find_refusal(ns, confined), "the policy to take effect")
    for settings in ({"until": "Ready"}, {"container": "work"}):
        pod = labelled.dry_run(ns, labelled.pod("root", journal, settings=settings, securityContext={"runAsUser": 0}))
        assert pod["spec"]["initContainers"][0]["name"] == "lockstile-init"


def test_the_operator_and_injected_containers_pass_the_restricted_v2_scc(ns, cleanup):
    def build_operator_pod(*flags):
        [deployment] = render_chart({}, "Deployment", *flags)
        spec = deployment["spec"]["template"]["spec"] | {"serviceAccountName": "default"}
        return objects.resource("Pod", "operator", spec=spec)

    ns.patch("Namespace", ns.name, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}})
    enforce_on_pods(ns, cleanup, "!has(context.runAsUser) || context.runAsUser >= 1000660000")
    fixed_user = build_operator_pod()
    until(lambda: "refused by the SCC" in find_refusal(ns, fixed_user), "the policy to take effect")
    pod = build_operator_pod("--api-versions", "security.openshift.io/v1")
    assert find_refusal(ns, pod) == ""

    # The SCC plugin assigns each container's user before webhooks are called.
    pod["spec"]["containers"][0]["securityContext"]["runAsUser"] = 1000660000
    pod["metadata"] |= {"labels": {labelled.LABEL: "stock"}, "annotations": labelled.annotations(until="Ready")}
    assert labelled.dry_run(ns, pod)["spec"]["initContainers"][0]["name"] == "lockstile-init"


@pytest.mark.parametrize("issuer", [{}, {"kind": "ClusterIssuer", "name": "internal"}])
def test_the_cert_manager_resources_refer_to_each_other(issuer):
    values = {"webhook": {"certManager": {"enabled": True, "issuerRef": issuer}}}
    [configuration] = render_chart(values, CONFIGURATION)
    certificates, issuers = (
        {each["metadata"]["name"]: each["spec"] for each in render_chart(values, kind)}
        for kind in ("Certificate", "Issuer")
    )
    name = configuration["metadata"]["name"]
    served = certificates.pop(configuration["metadata"]["annotations"][INJECT_CA].removeprefix(f"{SYSTEM}/"))
    assert (served["secretName"], served["dnsNames"]) == (f"{name}-tls", [f"{name}.{SYSTEM}.svc"])
    if issuer:
        assert (served["issuerRef"], certificates, issuers) == (issuer, {}, {})
    else:
        [authority] = certificates.values()
        assert issuers[served["issuerRef"]["name"]] == {"ca": {"secretName": authority["secretName"]}}
        assert issuers[authority["issuerRef"]["name"]] == {"selfSigned": {}}


def issue_certificate(path, extension, issuer=None):
    """Writes `path`.crt and `path`.key. The key is RSA in PKCS #1, which is cert-manager's default."""
    certificate, key = path.with_suffix(".crt"), path.with_suffix(".key")
    command("openssl", "genrsa", "-traditional", "-out", key, "2048")
    flags = ["-CA", issuer, "-CAkey", issuer.with_suffix(".key")] if issuer else []
    flags += ["-subj", f"/CN={path.name}", "-addext", extension, "-key", key, "-out", certificate]
    command("openssl", "req", "-x509", "-config", "/dev/null", "-days", "90", *flags)
    return certificate


def create_webhook(ns, port, cleanup):
    """The chart's webhook for `ns` alone and under its name, routed to a local port."""
    [configuration] = render_chart({}, CONFIGURATION)
    configuration["metadata"]["name"] = ns.name
    [webhook] = configuration["webhooks"]
    webhook["clientConfig"]["service"] |= {"name": ns.name, "namespace": ns.name}
    webhook["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": ns.name}}
    endpoints = objects.resource("EndpointSlice", ns.name, addressType="IPv4", ports=[{"name": "https", "port": port}])
    endpoints["metadata"]["labels"] = {"kubernetes.io/service-name": ns.name}
    ns.create(endpoints | {"endpoints": [{"addresses": [HOST], "conditions": {"ready": True}}]})
    ns.create(objects.resource("Service", ns.name, spec={"ports": [{"name": "https", "port": 443}]}))
    ns.create(objects.resource("Secret", ns.name))
    ns.create(configuration)
    cleanup.callback(ns.delete, CONFIGURATION, ns.name)


def test_cert_manager_is_enabled_renews_and_is_disabled(far, journal, tmp_path, cleanup):
    name, port = far.name, free_port()
    host = f"{name}.{name}.svc"
    create_webhook(far, port, cleanup)
    flags = ["--webhook-name", name, "--webhook-address", f"{HOST}:{port}", "--image", IMAGE]
    far.start_operator(*flags, "--image-pull-secrets=registry")

    def get_bundle():
        return base64.b64decode(far.get(CONFIGURATION, name)["webhooks"][0]["clientConfig"]["caBundle"]).decode()

    def get_own_certificate():
        return base64.b64decode(far.get("Secret", name)["data"]["current.crt"]).decode()

    def is_served(certificate):
        """Raises unless the caBundle trusts what is served. The API server would reuse an old connection."""
        context = ssl.create_default_context(cadata=get_bundle())
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        with socket.create_connection((HOST, port), 30) as tcp, context.wrap_socket(tcp, server_hostname=host) as tls:
            return tls.getpeercert(binary_form=True) == ssl.PEM_cert_to_DER_cert(certificate)

    def is_served_and_trusted(certificate):
        with suppress(ssl.SSLCertVerificationError):
            return is_served(certificate)

    root = issue_certificate(tmp_path / "root", "basicConstraints=critical,CA:TRUE")
    intermediate = issue_certificate(tmp_path / "intermediate", "basicConstraints=critical,CA:TRUE", root)

    def write_secret(file_name):
        leaf = issue_certificate(tmp_path / file_name, f"subjectAltName=DNS:{host}", intermediate)
        data = {"tls.key": labelled.encoded(leaf.with_suffix(".key")), "ca.crt": labelled.encoded(root)}
        data["tls.crt"] = base64.b64encode(leaf.read_bytes() + intermediate.read_bytes()).decode()
        far.apply(objects.resource("Secret", f"{name}-tls", type="kubernetes.io/tls", data=data))
        return leaf.read_text()

    far.patch(CONFIGURATION, name, {"metadata": {"annotations": {INJECT_CA: f"{name}/{name}"}}})
    first = write_secret("first")
    until(lambda: "against the caBundle" in far.processes[0].output(), "the operator to wait for the CA injector")
    assert is_served(get_own_certificate())

    injected = {"name": "pods.lockstile.io", "clientConfig": {"caBundle": labelled.encoded(root)}}
    far.patch(CONFIGURATION, name, {"webhooks": [injected]}, strategic=True)
    until(lambda: is_served_and_trusted(first), "the issued certificate to be served")
    pod = labelled.pod("trial", journal, settings={"until": "Ready"})
    labelled.await_admission(far, pod)
    assert labelled.dry_run(far, pod)["spec"]["imagePullSecrets"] == [{"name": "registry"}]

    renewed = write_secret("renewed")
    until(lambda: is_served(renewed), "the renewed certificate to be served")
    assert get_bundle() == root.read_text()

    far.patch(CONFIGURATION, name, {"metadata": {"annotations": {INJECT_CA: None}}})
    until(lambda: is_served(get_own_certificate()), "the operator's own certificate to be served")


def test_the_operator_serves_on_an_ipv6_pod_address(far, journal, monkeypatch, cleanup):
    http_port, webhook_port, direct_port = free_port(), free_port(), free_port()
    create_webhook(far, webhook_port, cleanup)
    monkeypatch.setenv("POD_IP", "::1")
    # The addresses that the chart passes.
    flags = [f"--http-address=0.0.0.0:{http_port}", f"--webhook-address=0.0.0.0:{webhook_port}"]
    flags += [f"--direct-port={direct_port}", "--webhook-name", far.name, "--image", IMAGE]
    far.spawn("operator", "--watch-namespaces", far.name, *flags)
    far.lock()

    def is_listening(port):
        with suppress(ConnectionRefusedError), socket.create_connection(("::1", port), 30):
            return True

    until(lambda: is_listening(http_port) and is_listening(webhook_port), "the listeners on ::1")
    far.claim("blocker")
    contenders = Contenders(far, journal)
    contenders.run("command")
    until(lambda: far.status().get("admitted"), "an admission, which needs a direct connection")
    assert far.status()["directEndpoint"]["address"] == f"[::1]:{direct_port}"
    far.delete(CLAIM, "blocker")
    contenders.drain("command")
    journal.check()


def test_the_chart_passes_pull_secrets_to_the_webhook():
    [deployment] = render_chart({"webhook": {"imagePullSecrets": [{"name": "a"}, {"name": "b"}]}}, "Deployment")
    arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    assert {"--image-pull-secrets=a", "--image-pull-secrets=b"} <= set(arguments)


def restore_namespace(source, target):
    """As Velero does: pods first, without excluded objects, status, owners or node names."""
    for kind in ("Pod", LOCK, CLAIM):
        for stored in source.items(kind, labelSelector=f"{EXCLUDE_FROM_BACKUP}!=true"):
            body = objects.resource(kind, stored["metadata"]["name"], spec=stored["spec"])
            body["metadata"] |= {key: stored["metadata"].get(key) for key in ("labels", "annotations", "finalizers")}
            body["spec"].pop("nodeName", None)
            target.create(body)


def test_a_restored_namespace_has_no_stale_holds(ns, new_namespace, journal):
    ns.lock()
    ns.lock("deploy")
    ns.cli("acquire", "deploy", "--holder", "pipeline")
    ns.cli("acquire", "deploy", "--holder", "pipeline", "--partition", "eu")
    ns.spawn("run", "other", "--create", "--", sys.executable, "-c", "import signal; signal.pause()")
    ns.create(labelled.pod("holder", journal))
    old_token = journal.await_entry("holder").token
    until(lambda: len(ns.items(CLAIM)) == 4, "a claim of each origin")

    # The restored lock is suspended too, so that the restored pod can be inspected while it waits.
    ns.patch(LOCK, "stock", {"spec": {"suspend": True}})
    restored = new_namespace()
    restore_namespace(ns, restored)
    restored.await_queue("holder")
    pod = restored.get("Pod", "holder")
    assert pod["spec"]["schedulingGates"] and "lockstile.io/token" not in pod["metadata"].get("annotations", {})
    assert len(restored.items(CLAIM)) == 1
    for arguments in (["deploy"], ["deploy", "--partition", "eu"], ["other", "--create"]):
        assert int(restored.cli("run", *arguments, "--", "printenv", "LOCKSTILE_TOKEN").stdout) > old_token


@contextmanager
def reject_connections_to_pods():
    """In the control plane's network namespace, which the tests run in. Open connections are reset too."""
    # An ephemeral source port excludes the API server's and the backends' replies to pods.
    rule = f"ip daddr {POD_NETWORK} tcp sport >= 32768 reject with tcp reset"
    command("nft", f"table ip platform {{ chain output {{ type filter hook output priority 0; {rule}; }}; }}")
    try:
        yield
    finally:
        command("nft", "delete table ip platform")


@pytest.mark.disruptive
def test_host_network_serves_a_control_plane_that_cannot_reach_pods(cluster, ns, journal, cleanup):
    pod = labelled.pod("trial", journal)
    cleanup.callback(cluster.deploy)
    with reject_connections_to_pods():
        assert "failed calling webhook" in find_refusal(ns, pod)
        cluster.deploy("--set", "hostNetwork=true,ports.webhook=9553,ports.http=9554,ports.direct=9555")
        labelled.await_admission(ns, pod)

    ns.lock()
    ns.cli("run", "stock", "--", "true")
    address = f"{cluster.leader()['status']['hostIP']}:9555"
    until(lambda: ns.status().get("directEndpoint", {}).get("address") == address, "the direct endpoint")
    socket.create_connection(address.split(":"), 30).close()
