"""Operations that have been started."""

import threading
import time
from typing import Any

from gorun._library import IN_PROGRESS, check, library

_WAIT_SLICE_MS = 50


class Work:
    """An operation started with async_op=True. It keeps its arrays alive until it is done, even if it is dropped."""

    def __init__(self, handle: int, owners: object, event: Any = None) -> None:
        self._handle, self._owners = handle, owners
        self._event = event
        self._free = library().gorunWorkFree

    def __del__(self) -> None:
        self._free(self._handle)

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the operation, and raise its error.

        For CUDA tensors, and without a timeout, it is torch's current stream that waits, and not the host.
        After TimeoutError or Ctrl-C the operation runs on.
        """
        if self._event is not None:
            self._event.wait()
            if timeout is None:
                self.done()
                return
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self._finish(int(max(min((deadline - time.monotonic()) * 1000 + 1, _WAIT_SLICE_MS), 0))):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"the operation is not done after {timeout} s, and runs on")

    def done(self) -> bool:
        """Report whether the operation is done, and raise its error."""
        return self._finish(0)

    def _finish(self, milliseconds: int) -> bool:
        result = library().gorunWorkWait(self._handle, milliseconds)
        if result == IN_PROGRESS:
            return False
        if self._event is None:  # a captured operation is done at once, yet its tensors must last until wait
            self._owners = None
        check(result)
        return True

    def _running(self) -> bool:
        return bool(library().gorunWorkWait(self._handle, 0) == IN_PROGRESS)


class Pending:
    """Holds on to works, and so to their arrays, until they are done."""

    def __init__(self) -> None:
        self._works: list[Work] = []
        self._survivors = 0
        self._lock = threading.Lock()

    def add(self, work: Work) -> None:
        with self._lock:
            # Looking only once the list has doubled keeps the cost for each work constant.
            if len(self._works) >= 2 * self._survivors:
                self._works = [earlier for earlier in self._works if earlier._running()]
                self._survivors = len(self._works)
            self._works.append(work)
