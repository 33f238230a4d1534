"""Fixtures for tests that run inside `hack/cluster exec`, against the installed chart.

pytest tests/e2e -m "not disruptive" -n 8
pytest tests/e2e -m disruptive
"""

import os
import secrets
import signal
from contextlib import ExitStack

import pytest
from harness import objects, servers
from harness.cluster import Cluster, binary, command
from harness.contenders import Contenders
from harness.journal import Journal
from harness.kube import BACKEND
from harness.namespace import Namespace
from harness.waiting import until

NAMESPACES = pytest.StashKey[list]()


def pytest_configure():
    # Each must run the teardowns. A background job or nohup ignores some, and children would inherit that.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("disruptive") is not None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("disruptive") and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.fail('disruptive tests must run alone: add -m "not disruptive", or drop -n')


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    namespaces = item.stash.get(NAMESPACES, [])
    if not report.failed or report.when == "teardown" or not namespaces:
        return
    if journal := item.funcargs.get("journal"):
        report.sections.append(("journal", "\n".join(map(str, journal.holds()[-40:]))))
    try:
        report.sections += [(f"namespace {each.name}", each.describe()) for each in namespaces]
        names = [each.name for each in namespaces]
        log = Cluster().operator_log().splitlines()
        ours = [line for line in log if "e2e-" not in line or any(name in line for name in names)]
        report.sections.append(("operator log", "\n".join(ours[-60:])))
    except Exception as error:  # the test's own failure matters more
        report.sections.append(("cluster state", f"unavailable: {error!r}"))


@pytest.fixture(scope="session")
def cluster():
    return Cluster()


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_namespace(request, cluster, cleanup):
    def create(kubeconfig=cluster.kubeconfig, **options):
        namespace = Namespace(kubeconfig, f"e2e-{secrets.token_hex(4)}", **options)
        request.node.stash.setdefault(NAMESPACES, []).append(namespace)
        cleanup.callback(namespace.close)
        return namespace

    return create


@pytest.fixture
def ns(new_namespace):
    return new_namespace()


@pytest.fixture
def journal(tmp_path, cleanup):
    journal = Journal(tmp_path / "journal")
    cleanup.callback(journal.close)
    return journal


@pytest.fixture(scope="session")
def second_kubeconfig(cluster):
    """The second API server, with the CRDs and the same two backends, but no operator."""
    kubectl = ["kubectl", "--kubeconfig", cluster.second_kubeconfig]
    crds = command(binary(), "crds").stdout
    until(lambda: command(*kubectl, "apply", "--server-side", "-f-", stdin=crds, check=False).returncode == 0, "CRDs")
    until(lambda: command(*kubectl, "get", "lockstile", check=False).returncode == 0, "the CRDs to be served")
    return cluster.second_kubeconfig


@pytest.fixture
def far(cluster, new_namespace, second_kubeconfig):
    """A namespace on the second API server. `far.start_operator()` gives it an operator that no other test uses."""
    namespace = new_namespace(second_kubeconfig, claimant=False)
    for name in ("redis", "zookeeper"):
        namespace.apply(objects.backend(name, **cluster.api.get(BACKEND, name)["spec"]))
    return namespace


@pytest.fixture
def contenders(ns, journal):
    return Contenders(ns, journal)


@pytest.fixture(scope="session")
def redis():
    return servers.redis_client()


@pytest.fixture(scope="session")
def zookeeper():
    client = servers.zookeeper_client()
    yield client
    client.stop()


@pytest.fixture
def private_redis(tmp_path, cleanup):
    """Not yet started."""
    server = servers.PrivateRedis(tmp_path)
    cleanup.callback(server.stop)
    return server


@pytest.fixture
def own_backend(ns, cleanup):
    """Applies a LockBackend named after the test's namespace."""
    cleanup.callback(ns.delete, BACKEND, ns.name)
    return lambda **spec: ns.apply(objects.backend(ns.name, **spec))
