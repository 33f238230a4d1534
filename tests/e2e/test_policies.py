"""The chart's admission policies: a pod's token reaches only its own claims, and no edit unlocks a pod."""

import pytest
from harness import objects
from harness.kube import CLAIM, Api, ApiError
from harness.waiting import until

LABEL = GATE = "lockstile.io/lock"
RELEASE = {"spec": {"released": True}}


@pytest.fixture
def new_pod(ns, journal):
    """Makes a pod that never runs."""

    def create(name, **fields):
        work = objects.container("work", ["true"])
        return ns.create(objects.pod(name, journal, [work], schedulerName="nobody", **fields))

    return create


def token_of(ns, pod=None):
    binding = ["--bound-object-kind", "Pod", "--bound-object-name", pod["metadata"]["name"]] if pod else []
    token = ns.kubectl("create", "token", "default", *binding).stdout.strip()
    return Api(ns.kubeconfig, ns.name, token)


def test_a_pod_changes_only_its_own_claims(ns, new_pod):
    one, other = new_pod("one"), new_pod("other")
    api = token_of(ns, one)
    ns.create(objects.claim("others", pod=objects.reference(other)))

    for attempt in (
        lambda: api.create(objects.claim("forged", pod=objects.reference(other))),
        lambda: api.patch(CLAIM, "others", RELEASE),
        lambda: api.delete(CLAIM, "others"),
    ):
        with pytest.raises(ApiError, match="another pod's"):
            attempt()

    api.create(objects.claim("own", pod=objects.reference(one)))
    assert api.patch(CLAIM, "own", RELEASE)["spec"]["released"]
    api.delete(CLAIM, "own")
    assert [each["metadata"]["name"] for each in ns.items(CLAIM)] == ["others"]


def test_a_pod_changes_a_named_claim_only_if_it_made_it_or_has_the_role(ns, new_pod):
    pod = new_pod("step")
    api = token_of(ns, pod)
    mark = {"annotations": {"lockstile.io/created-by-pod": pod["metadata"]["uid"]}}
    own = objects.claim("own")
    own["metadata"] |= mark
    api.create(own)
    api.delete(CLAIM, "own")

    ns.create(objects.claim("deploy"))
    with pytest.raises(ApiError, match="only if it made it"):
        api.patch(CLAIM, "deploy", {"metadata": mark})
    with pytest.raises(ApiError) as refusal:
        api.delete(CLAIM, "deploy")

    ns.kubectl(*str(refusal.value).split("run: kubectl ")[1].split())
    asked = ["auth", "can-i", "hold-by-name", "lockclaims", "--as", f"system:serviceaccount:{ns.name}:default"]
    until(lambda: ns.kubectl(*asked, check=False).returncode == 0, "the suggested binding to apply")
    api.delete(CLAIM, "deploy")
    assert ns.items(CLAIM) == []


def test_other_tokens_do_what_rbac_allows(ns, new_pod):
    ns.create(objects.claim("pods", pod=objects.reference(new_pod("one"))))
    token_of(ns).delete(CLAIM, "pods")
    assert ns.items(CLAIM) == []


def test_the_label_cannot_be_added_to_a_pod(ns, new_pod):
    new_pod("plain")
    with pytest.raises(ApiError, match="set it in the pod template"):
        ns.patch("Pod", "plain", {"metadata": {"labels": {LABEL: "stock"}}})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"metadata": {"labels": {LABEL: "other"}}}, "cannot be added to or changed"),
        ({"metadata": {"labels": {LABEL: None}}}, "cannot be removed from a waiting pod"),
        ({"metadata": {"annotations": {"lockstile.io/mode": "Shared"}}}, "annotations cannot change"),
        ({"metadata": {"annotations": {"lockstile.io/priority": None}}}, "annotations cannot change"),
        ({"spec": {"schedulingGates": None}}, "removed when the lock is granted"),
    ],
)
def test_a_waiting_pod_keeps_its_request(ns, new_pod, edit, message):
    new_pod("waiter", labels={LABEL: "stock"}, annotations={"lockstile.io/priority": "1"})
    with pytest.raises(ApiError, match=message):
        ns.patch("Pod", "waiter", edit)


def test_other_edits_to_a_labelled_pod_pass(ns, new_pod):
    new_pod("pod", labels={LABEL: "stock"}, schedulingGates=[{"name": "example.com/quota"}])
    metadata = {"labels": {"a": "b"}, "annotations": {"a": "b"}}
    ns.patch("Pod", "pod", {"metadata": metadata, "spec": {"schedulingGates": [{"name": GATE}]}})

    ns.lock()
    until(lambda: not ns.get("Pod", "pod")["spec"].get("schedulingGates"), "the grant")
    assert ns.patch("Pod", "pod", {"metadata": {"labels": {LABEL: None}}})["metadata"]["labels"] == {"a": "b"}
    assert ns.holders() == ["pod"]
