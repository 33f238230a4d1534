"""A TCP proxy in front of one Redis or ZooKeeper server."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from .listener import Address, Listener, dial, hang_up
from .tripwire import AFTER, BEFORE, Tripwire, spring

CHUNK = 1 << 16
# Calls share a connection, so a reply cannot be matched to its request. By then the server has answered.
REPLY_TIME = 0.3


class BackendProxy(Listener):
    def __init__(
        self, server: Address, classify: Callable[[bytes], set[str]] = lambda _: set(), tripwire: Tripwire | None = None
    ) -> None:
        self.server = server
        self._classify = classify
        self._tripwire = tripwire or Tripwire()
        super().__init__()

    def relay(self, client: socket.socket) -> None:
        self.passable.wait()
        replying = threading.Lock()
        with dial(self.server) as server:
            replies = threading.Thread(target=self._reply, args=[server, client, replying], daemon=True)
            replies.start()
            try:
                while data := client.recv(CHUNK):
                    self.passable.wait()
                    self._forward(data, server, client, replying)
                self.passable.wait()
            finally:
                hang_up(server)
                replies.join()

    def _forward(self, data: bytes, server: socket.socket, client: socket.socket, replying: threading.Lock) -> None:
        steps = self._classify(data)
        spring(self._tripwire.take(steps, BEFORE))
        if not (trap := self._tripwire.take(steps, AFTER)):
            return server.sendall(data)
        with replying:
            server.sendall(data)
            time.sleep(REPLY_TIME)
            try:
                spring(trap)
            except ConnectionAbortedError:
                hang_up(client)
                raise

    def _reply(self, server: socket.socket, client: socket.socket, replying: threading.Lock) -> None:
        with suppress(OSError):
            while data := server.recv(CHUNK):
                self.passable.wait()
                with replying:
                    client.sendall(data)
        self.passable.wait()
        hang_up(client)
