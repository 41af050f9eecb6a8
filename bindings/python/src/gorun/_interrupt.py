"""Lets Ctrl-C end a blocking call.

Python runs its signal handlers only between calls. So for the length of a call the main thread has signals
written to a pipe, and a second thread that reads SIGINT there aborts the communicator, which ends the call.
"""

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable
from typing import Any

from gorun._library import library

_waiting_on: int | None = None
_displaced_pipe = -1


def _watch(pipe: int) -> None:
    while numbers := os.read(pipe, 64):
        comm, displaced = _waiting_on, _displaced_pipe
        if displaced >= 0:  # an event loop's, which must not miss them
            with contextlib.suppress(OSError):
                os.write(displaced, numbers)
        if comm and signal.SIGINT in numbers and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            library().gorunCommAbort(comm, b"interrupted")


@functools.cache
def _pipe(_process: int) -> int:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    threading.Thread(target=_watch, args=(reader,), name="gorun-interrupt", daemon=True).start()
    return writer


def interruptibly(comm: int, function: Callable[..., int], *arguments: Any) -> int:
    """Call a function of the library that waits on comm."""
    global _waiting_on, _displaced_pipe
    if threading.current_thread() is not threading.main_thread():
        return function(*arguments)
    pipe = _pipe(os.getpid())
    displaced = signal.set_wakeup_fd(pipe)
    try:
        _waiting_on = comm
        if displaced != pipe:  # as it is when a signal handler calls, and _watch would then feed itself
            _displaced_pipe = displaced
        return function(*arguments)
    finally:
        _waiting_on = None
        signal.set_wakeup_fd(displaced)


def in_background(function: Callable[[], None]) -> None:
    """Run a call that cannot be aborted on another thread, so that Ctrl-C at least ends the wait for it."""
    errors: list[BaseException] = []

    def run() -> None:
        try:
            function()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, name="gorun-init", daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(0.1)
    if errors:
        raise errors[0]
