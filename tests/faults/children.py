"""Every process that a run starts, so that none outlives it and no log is lost."""

import threading
from collections.abc import Sequence
from pathlib import Path

from harness.processes import Process


class Children:
    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._running: dict[Process, str] = {}
        self._is_closed = False
        self._mutex = threading.Lock()

    def start(self, log: str, argv: Sequence[str], env: dict[str, str] | None = None) -> Process:
        with self._mutex:
            if self._is_closed:
                raise SystemExit  # ends the calling thread, quietly
            process = Process(argv, env)
            self._running[process] = log
            return process

    def end(self, process: Process) -> None:
        process.kill()
        with self._mutex:
            if log := self._running.pop(process, None):
                with (self._logs / f"{log}.log").open("a") as file:
                    file.write(f"== {' '.join(process.argv)}: status {process.popen.returncode}\n{process.output()}")

    def close(self) -> None:
        with self._mutex:
            self._is_closed = True
        for process in list(self._running):
            self.end(process)
