"""Control of the throwaway cluster that hack/cluster runs, and of the chart installed in it."""

import os
import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from .kube import Api, ApiError, Object, condition
from .waiting import until

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "charts/lockstile"
HOST = "10.90.0.1"  # pods and this process both reach it
REDIS_PORT, ZOOKEEPER_PORT = 6379, 2181
IMAGE = "lockstile:dev"
RELEASE = "lockstile"
SYSTEM = "lockstile-system"


def binary() -> str:
    return os.path.abspath(os.environ["LOCKSTILE_BINARY"])


def command(*argv: str | Path, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=300)
    if check and result.returncode:
        raise AssertionError(f"{argv} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


class Cluster:
    def __init__(self) -> None:
        self.kubeconfig = Path(os.environ.get("KUBECONFIG", ""))
        if not self.kubeconfig.is_file() or f"//{HOST}:" not in self.kubeconfig.read_text():
            raise RuntimeError("this disturbs the cluster it runs against; run it inside `hack/cluster exec`")
        self.second_kubeconfig = self.kubeconfig.with_name("kubeconfig-second")
        self.api = Api(self.kubeconfig)
        self.system = Api(self.kubeconfig, SYSTEM)

    def control(self, *args: str) -> None:
        command(ROOT / "hack/cluster", *args)

    def deploy(self, *helm_args: str) -> None:
        """Installs or upgrades the chart. Without arguments, as the tests expect to find it."""
        self.control("deploy", binary(), *helm_args)
        self.await_operator()

    def operator_pods(self) -> list[Object]:
        selector = self.system.get("Deployment", RELEASE)["spec"]["selector"]["matchLabels"]
        return self.system.items("Pod", labelSelector=",".join(f"{key}={value}" for key, value in selector.items()))

    def leader(self) -> Object | None:
        """The live pod that the Lease names."""
        identity = (self.system.find("Lease", RELEASE) or {}).get("spec", {}).get("holderIdentity") or ""
        live = (pod for pod in self.operator_pods() if "deletionTimestamp" not in pod["metadata"])
        return next((pod for pod in live if pod["metadata"]["name"] in identity), None)

    def operator_log(self) -> str:
        lines = []
        for name in (pod["metadata"]["name"] for pod in self.operator_pods()):
            try:
                log = self.system.request("GET", self.system.path("Pod", f"{name}/log")).decode()
            except ApiError as error:
                log = f"no log: {error}"
            lines += [f"{name[-5:]} {line}" for line in log.splitlines()]
        return "\n".join(lines)

    def await_operator(self) -> None:
        def ready() -> bool:
            pods = self.operator_pods()
            wanted = self.system.get("Deployment", RELEASE)["spec"]["replicas"]
            return [condition(pod, "Ready").get("status") for pod in pods] == ["True"] * wanted and bool(self.leader())

        until(ready, "every operator replica to be ready, and one to lead", 180)

    def crash(self, pod: Object) -> None:
        """Sends SIGKILL to PID 1 of a running pod's first container."""
        container = pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
        pids = []
        for groups in Path("/proc").glob("[0-9]*/cgroup"):
            with suppress(OSError):
                is_pid_1 = re.search(r"NSpid:.*\t1\n", groups.with_name("status").read_text())
                if is_pid_1 and f"/{container}" in groups.read_text():
                    pids.append(int(groups.parent.name))
        (first,) = pids
        os.kill(first, signal.SIGKILL)

    def await_node(self, number: int) -> None:
        def usable() -> bool:
            node = self.api.find("Node", f"node-{number}") or {}
            return condition(node, "Ready").get("status") == "True" and not node["spec"].get("taints")

        until(usable, f"node-{number} to be ready", 180)

    def node_without_leader(self) -> int:
        """A node whose loss leaves the leader running."""
        return 2 if until(self.leader, "a leader")["spec"]["nodeName"] == "node-1" else 1

    @contextmanager
    def operator_down(self) -> Iterator[None]:
        replicas = self.system.get("Deployment", RELEASE)["spec"]["replicas"]
        try:
            self._scale(0)
            until(lambda: not self.operator_pods(), "the operator's pods to go")
            yield
        finally:
            self._scale(replicas)
            self.await_operator()

    @contextmanager
    def apiserver_down(self) -> Iterator[None]:
        try:
            self.control("apiserver", "stop")
            yield
        finally:
            self.control("apiserver", "start")
            self.await_operator()

    def node_cut(self, number: int) -> AbstractContextManager[None]:
        return self._node_fault(number, "cut", "heal")

    def node_dead(self, number: int) -> AbstractContextManager[None]:
        return self._node_fault(number, "kill", "start")

    @contextmanager
    def _node_fault(self, number: int, harm: str, mend: str) -> Iterator[None]:
        try:
            self.control("node", harm, str(number))
            yield
        finally:
            self.control("node", mend, str(number))
            self.await_node(number)
            self.await_operator()

    def _scale(self, replicas: int) -> None:
        # Under Helm's name, or its next server-side apply would conflict.
        path = self.system.path("Deployment", RELEASE, fieldManager="helm")
        self.system.request("PATCH", path, {"spec": {"replicas": replicas}}, "application/merge-patch+json")
