"""Three ZooKeeper servers."""

import mmap
import re
import socket
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from harness.processes import Process
from harness.waiting import until
from kazoo.client import KazooClient

from .children import Children
from .listener import Address

# Short, but no shorter than a backend entry's life, or leased holders would be pinned.
SESSION = 15
SERVERS: list[Address] = [(f"127.0.2.{number}", 2182) for number in (1, 2, 3)]
JAVA = [
    *("java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"),
    *("-Dzookeeper.jmx.log4j.disable=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"),
    *("-cp", "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar"),
    "org.apache.zookeeper.server.quorum.QuorumPeerMain",
]
# No digests and no periodic snapshots, so that an edit of the log is replayed.
SETTINGS = f"""tickTime=500
initLimit=60
syncLimit=20
maxSessionTimeout={SESSION * 1000}
maxClientCnxns=0
forceSync=no
preAllocSize=1024
snapCount=100000000
digest.enabled=false
admin.enableServer=false
4lw.commands.whitelist=*
"""
_ENTRY_HEADER = struct.Struct(">QI")  # checksum and length
_PATH_OFFSET = 36  # in a creation: after the transaction's header and the path's length


class Ensemble:
    def __init__(self, children: Children, directory: Path) -> None:
        self._children = children
        self._homes = {server: directory / f"zookeeper-{server[0]}" for server in SERVERS}
        self._processes: dict[Address, Process] = {}
        peers = "".join(f"server.{number}={host}:2888:3888\n" for number, (host, _) in enumerate(SERVERS, 1))
        for number, ((host, port), home) in enumerate(self._homes.items(), 1):
            home.mkdir()
            (home / "myid").write_text(str(number))
            own = f"dataDir={home}\nclientPortAddress={host}\nclientPort={port}\n"
            (home / "zoo.cfg").write_text(SETTINGS + own + peers)
            self.start((host, port))

    def start(self, server: Address) -> None:
        self._processes[server] = self._children.start("zookeeper", [*JAVA, str(self._homes[server] / "zoo.cfg")])

    def kill(self, server: Address) -> None:
        self._children.end(self._processes[server])

    def leader(self) -> Address | None:
        return next((server for server in SERVERS if "Mode: leader" in _ask(server, "srvr")), None)

    def await_all(self) -> None:
        until(lambda: all("Mode: " in _ask(server, "srvr") for server in SERVERS), "every ZooKeeper server to serve")

    @contextmanager
    def client(self, *servers: Address) -> Iterator[Any]:
        client = KazooClient(",".join(f"{host}:{port}" for host, port in servers or SERVERS))
        client.start(timeout=60)
        try:
            yield client
        finally:
            client.stop()
            client.close()

    def set_counters(self, created: list[str], counter: int) -> None:
        """Restarts with the sequence counters of these new nodes' parents at `counter`."""
        for server in SERVERS:
            with self.client(server) as client:
                client.sync("/")
        for server in SERVERS:
            self.kill(server)
        for server, home in self._homes.items():
            newest = max(home.glob("version-2/log.*"), key=lambda log: int(log.suffix[1:], 16))
            with newest.open("r+b") as file, mmap.mmap(file.fileno(), 0) as log:
                for path in created:
                    _edit_creation(log, path, counter)
            self.start(server)
        self.await_all()


def sessions(names: list[str]) -> set[str]:
    """The sessions that own these entries, which carry them in their names."""
    return {match[1] for name in names if (match := re.search(r"-(?:held|waiting)-[\d.]+-([0-9a-f]+)-", name))}


def _edit_creation(log: mmap.mmap, path: str, counter: int) -> None:
    """A creation's log entry ends with its parent's counter."""
    if (found := log.find(path.encode(), 0)) < 0:
        raise AssertionError(f"the creation of {path} is not in ZooKeeper's log")
    start = found - _PATH_OFFSET
    _, length = _ENTRY_HEADER.unpack_from(log, start - _ENTRY_HEADER.size)
    struct.pack_into(">i", log, start + length - 4, counter)
    _ENTRY_HEADER.pack_into(log, start - _ENTRY_HEADER.size, zlib.adler32(log[start : start + length]), length)


def _ask(server: Address, word: str) -> str:
    with suppress(OSError), socket.create_connection(server, timeout=2) as connection:
        connection.sendall(word.encode())
        return connection.makefile().read()
    return ""
