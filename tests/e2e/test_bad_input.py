"""Each mistake gets a message that names the cause, and mends by itself once it is fixed."""

import pytest
from harness import objects
from harness.cluster import HOST, REDIS_PORT, ZOOKEEPER_PORT
from harness.contenders import Contenders
from harness.kube import BACKEND, CLAIM, LOCK
from harness.processes import free_port
from remedies import follow_remedy

REDIS = {"url": f"redis://{HOST}:{REDIS_PORT}"}
ZOOKEEPER = {"servers": [f"{HOST}:{ZOOKEEPER_PORT}"]}


def refusal(ns, reason, **spec):
    """Makes a lock on the test's own backend, with a waiter, and returns why it is not Ready."""
    ns.create(objects.resource(LOCK, "stock", spec={"backendName": ns.name, **spec}))
    ns.claim("waiter")
    message = ns.await_condition(LOCK, "stock", "Ready", "False", reason)
    ns.await_condition(CLAIM, "waiter", "Granted", "False", "LockNotReady")
    return message


def test_a_missing_lock(ns, journal, contenders):
    contenders.init("early")
    claim = contenders.await_claim("early")["metadata"]["name"]
    assert "stock" in ns.await_condition(CLAIM, claim, "Granted", "False", "LockNotFound")
    ns.await_log("early", "lock", ns.await_condition(CLAIM, claim, "Granted", "False"))
    assert ns.items(LOCK) == []
    ns.lock()
    journal.await_entry("early")


def test_a_missing_backend(ns, own_backend):
    assert ns.name in refusal(ns, "BackendNotFound")
    ns.await_blocked("NotReady")
    own_backend(redis=REDIS)
    ns.await_grant("waiter")
    assert ns.status()["algorithm"] == "Queue"


def test_an_algorithm_that_does_not_fit_its_backend(ns, own_backend):
    own_backend(redis=REDIS)
    message = refusal(ns, "AlgorithmMismatch", algorithm="Sequential")
    assert "Sequential" in message and "Queue" in message
    own_backend(zookeeper=ZOOKEEPER)
    ns.await_grant("waiter")


def test_a_backend_that_the_namespace_may_not_use(ns, own_backend):
    own_backend(redis=REDIS, namespaceSelector={"matchLabels": {"team": "sales"}})
    assert "namespaceSelector" in refusal(ns, "BackendForbidden")
    ns.patch("Namespace", ns.name, {"metadata": {"labels": {"team": "sales"}}})
    ns.await_grant("waiter")


def test_a_forbidden_key(ns, own_backend, redis):
    key = f"{ns.name}/stock"
    own_backend(redis=REDIS, sharedKeys=[{"prefix": ns.name, "namespaceSelector": {"matchLabels": {"team": "x"}}}])
    message = refusal(ns, "KeyForbidden", key=key)
    assert key in message and "sharedKeys" in message
    assert redis.keys(f"*{key}*") == []
    own_backend(redis=REDIS, sharedKeys=[{"prefix": ns.name}])
    ns.await_grant("waiter")


@pytest.mark.parametrize(
    "algorithm, key",
    [("Sequential", "shared/../x"), ("Sequential", "shared//x"), ("Queue", "shared/x:lockstile")],
)
def test_a_key_that_cannot_be_used(ns, algorithm, key):
    ns.create(objects.lock(algorithm=algorithm, key=key))
    assert key in ns.await_condition(LOCK, "stock", "Ready", "False", "InvalidKey")


def test_an_unreachable_redis(ns, own_backend, private_redis):
    own_backend(redis={"url": private_redis.url})
    assert "refused" in refusal(ns, "BackendUnavailable").lower()
    assert "refused" in ns.await_condition(BACKEND, ns.name, "Ready", "False").lower()
    private_redis.start()
    ns.await_grant("waiter")
    ns.await_condition(BACKEND, ns.name, "Ready", "True")


def test_an_unreachable_zookeeper(ns, own_backend):
    address = f"{HOST}:{free_port()}"
    own_backend(zookeeper={"servers": [address]})
    assert address in refusal(ns, "BackendUnavailable")
    own_backend(zookeeper=ZOOKEEPER)
    ns.await_grant("waiter")


def test_a_malformed_url(ns, own_backend):
    own_backend(redis={"url": f"http://{HOST}:{REDIS_PORT}"})
    assert "redis://" in ns.await_condition(BACKEND, ns.name, "Ready", "False")
    own_backend(redis={"url": f" {REDIS['url']}\n"})
    ns.await_condition(BACKEND, ns.name, "Ready", "True")


@pytest.mark.parametrize("way", ["init", "pod-run"])
def test_a_missing_role_binding(new_namespace, journal, way):
    ns = new_namespace(claimant=False)
    ns.lock()
    contenders = Contenders(ns, journal)
    if way == "init":
        contenders.pod("worker", [objects.container("work", journal.work("lock"))], [objects.acquire()])
    else:
        contenders.pod("worker", [contenders.wrapper("lock")])
    log = ns.await_log("worker", "lock", "create rolebinding")
    assert journal.entered() == []
    follow_remedy(ns, log)
    journal.await_entry("lock")


def test_a_pod_without_a_token_fails_and_says_why(ns, journal, contenders):
    ns.lock()
    work = objects.container("work", journal.work("worker"))
    contenders.pod("worker", [work], [objects.acquire()], automountServiceAccountToken=False)
    ns.await_phase("worker", "Failed")
    assert "automountServiceAccountToken" in ns.log("worker", "lock")


@pytest.mark.parametrize("algorithm", ["SetNX", "Ephemeral"])
def test_what_a_line_of_one_cannot_offer_is_refused(ns, algorithm):
    ns.lock(algorithm=algorithm)
    for name, spec in {"reader": {"mode": "Shared"}, "urgent": {"priority": 5}}.items():
        ns.claim(name, **spec)
        assert algorithm in ns.await_condition(CLAIM, name, "Granted", "False", "Unsupported")
    result = ns.cli("run", "stock", "--shared", "--", "true", check=False)
    assert result.returncode == 69 and algorithm in result.stderr
    ns.claim("plain")
    ns.await_grant("plain")


def test_a_pod_with_a_broken_kubeconfig_does_not_fall_back_to_its_own_cluster(ns, journal, contenders):
    ns.lock()
    script = 'echo "clusters: [" >/scratch/config; KUBECONFIG=/scratch/config exec "$@"'
    run = ["lockstile", *contenders.run_args("work", work=journal.work("work", 0))]
    contenders.pod("work", [objects.container("work", ["sh", "-c", script, "sh", *run])])
    ns.await_log("work", "work", "cannot use the kubeconfig")
    ns.await_phase("work", "Failed")
    assert journal.entered() == []
