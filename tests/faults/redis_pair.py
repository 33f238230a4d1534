"""A Redis primary and its replica, which replicates through a proxy."""

from pathlib import Path

from harness.cluster import command
from harness.processes import Process, free_port
from harness.waiting import until

from .backend_proxy import BackendProxy
from .children import Children
from .listener import Address


class RedisPair:
    def __init__(self, children: Children, directory: Path) -> None:
        self._children, self._directory = children, directory
        self.primary: Address = ("127.0.0.1", free_port())
        self._replica: Address = ("127.0.0.1", free_port())
        self._servers: dict[Address, Process] = {}
        self.replication = BackendProxy(self.primary)
        self._start(self.primary)
        self.add_replica()

    def ask(self, *words: str, server: Address | None = None) -> str:
        host, port = server or self.primary
        return command("redis-cli", "-h", host, "-p", str(port), *words, check=False).stdout.strip()

    def info(self, name: str, server: Address | None = None) -> str:
        fields = (line.partition(":") for line in self.ask("INFO", server=server).splitlines())
        return next((value for key, _, value in fields if key == name), "")

    def replica_lag(self) -> int:
        return int(self.info("master_repl_offset")) - int(self.info("master_repl_offset", self._replica))

    def restart_empty(self) -> None:
        self._children.end(self._servers[self.primary])
        self._start(self.primary)

    def promote_replica(self) -> None:
        """Kills the primary."""
        self._children.end(self._servers[self.primary])
        self.primary, self._replica = self._replica, self.primary
        self.ask("REPLICAOF", "NO", "ONE")
        self.replication.server = self.primary

    def add_replica(self) -> None:
        self._start(self._replica, "--replicaof", *map(str, self.replication.address))
        until(lambda: "state=online" in self.info("slave0"), "the Redis replica to catch up")

    def _start(self, server: Address, *flags: str) -> None:
        host, port = server
        # A replica that caught up leaves a dump behind.
        dump = self._directory / f"{port}.rdb"
        dump.unlink(missing_ok=True)
        argv = ["redis-server", "--bind", host, "--port", str(port), "--save", "", "--repl-diskless-sync-delay", "0"]
        argv += ["--dir", str(dump.parent), "--dbfilename", dump.name, *flags]
        self._servers[server] = self._children.start("redis", argv)
        until(lambda: self.ask("PING", server=server), "Redis to start")
