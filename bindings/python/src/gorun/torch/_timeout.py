"""Ends the waits that outlast a process group's timeout."""

import contextlib
import functools
import threading
import time

from gorun._comm import Comm
from gorun._library import Error

_CHECK_SECONDS = 0.25

# By thread: when its wait must end, and whose limit that is.
_waits: dict[int, tuple[float, "Timeout"]] = {}


class Timeout:
    """A context for a wait on comm. If it lasts too long, the communicator is aborted, which ends the wait."""

    def __init__(self, comm: Comm, seconds: float) -> None:
        self._comm, self._seconds = comm, seconds if seconds > 0 else float("inf")
        _start_watching()

    def __enter__(self) -> None:
        _waits[threading.get_ident()] = time.monotonic() + self._seconds, self

    def __exit__(self, *_: object) -> None:
        _waits.pop(threading.get_ident(), None)

    def expire(self) -> None:
        with contextlib.suppress(Error):  # it has been closed
            self._comm.abort(
                f"it waited for the other ranks longer than the process group's timeout of {self._seconds:g} s"
            )


@functools.cache
def _start_watching() -> None:
    def watch() -> None:
        while True:
            time.sleep(_CHECK_SECONDS)
            for deadline, timeout in _waits.copy().values():
                if deadline < time.monotonic():
                    timeout.expire()

    threading.Thread(target=watch, name="gorun-timeouts", daemon=True).start()
