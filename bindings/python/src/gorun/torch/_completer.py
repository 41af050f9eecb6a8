"""Completes the futures of host operations."""

import atexit
import queue
import threading
import time
from collections.abc import Callable

_THREAD_NAME = "gorun-futures"
_EXIT_SECONDS = 5


class Completer:
    """Runs functions in turn, on a thread that starts with the first."""

    def __init__(self) -> None:
        self._functions: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._closed = False
        self._lock = threading.Lock()

    def run(self, function: Callable[[], None]) -> None:
        with self._lock:
            # A future's callback may wait for a later future, as PowerSGD's does, so that one cannot queue behind it.
            if not self._closed and threading.current_thread() is not self._thread:
                if self._thread is None:
                    self._thread = threading.Thread(target=self._serve, name=_THREAD_NAME, daemon=True)
                    self._thread.start()
                self._functions.put(function)
                return
        function()

    def close(self) -> None:
        """Let the thread end after what it has been given."""
        with self._lock:
            self._closed = True
            self._functions.put(None)

    def _serve(self) -> None:
        while function := self._functions.get():
            function()
            del function  # it holds tensors


@atexit.register
def _join_threads() -> None:
    """Wait for the threads, after the groups have closed: one inside torch would crash the interpreter's exit."""
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME:
            thread.join(max(deadline - time.monotonic(), 0))
