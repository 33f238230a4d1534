"""Background work whose failure ends the run, and requests that outlast an outage."""

import http.client
import threading
import time
import traceback
from collections.abc import Callable
from typing import TypeVar

from harness.kube import ApiError

T = TypeVar("T")
OUTAGE = (OSError, http.client.HTTPException, ApiError)


class Threads:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.errors: list[str] = []

    def start(self, job: Callable[[], object]) -> threading.Thread:
        def guarded() -> None:
            try:
                job()
            except Exception:
                if not self.stopping.is_set():
                    self.errors.append(traceback.format_exc())
                    self.stopping.set()

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread


def insist(request: Callable[[], T], limit: float = 300) -> T | None:
    """Repeats a request through an outage. Gives None on a conflict, which means that an earlier try landed."""
    deadline = time.monotonic() + limit
    while True:
        try:
            return request()
        except OUTAGE as error:
            code = error.code if isinstance(error, ApiError) else None
            if code == 409:
                return None
            if code in (400, 422) or time.monotonic() > deadline:
                raise
            time.sleep(0.3)
