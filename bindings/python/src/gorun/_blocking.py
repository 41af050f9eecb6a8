"""Blocking calls of the library, which Ctrl-C or a timeout ends by aborting the communicator.

The folder native has the compiled part, and says how that works.
"""

import ctypes
import functools
import signal
import threading
import time
from collections.abc import Callable
from ctypes import c_void_p
from typing import Any

from gorun._files import bundled
from gorun._library import library

_WATCH_SECONDS = 0.1


@functools.cache
def native() -> ctypes.PyDLL:
    """Load the package's compiled part. Its functions run with the GIL."""
    return ctypes.PyDLL(str(bundled("lib/libgorun-python.so")))


@functools.cache
def caller() -> Callable[..., int]:
    """Return call(function, comm, timeout_ms, *arguments), which releases the GIL. It takes addresses as integers."""
    if threading.current_thread() is threading.main_thread():
        native().gorun_python_count_interrupts()
    threading.Thread(target=_watch, name="gorun-waits", daemon=True).start()
    make = native().gorun_python_call
    make.restype = ctypes.py_object
    call: Callable[..., int] = make()
    return call


@functools.cache
def function_address(name: str) -> int:
    """Return where a function of the library is, such as "AllReduce"."""
    return ctypes.cast(getattr(library(), "gorun" + name), c_void_p).value or 0


def invoke(name: str, comm: int, timeout_ms: int, *arguments: Any) -> int:
    """Call a function that may wait on comm. An argument is an integer, or a ctypes object to pass the address of."""
    integers = [x if type(x) is int else ctypes.addressof(x) for x in arguments]
    return caller()(function_address(name), comm, timeout_ms, *integers)


def _watch() -> None:
    abort = c_void_p(function_address("CommAbort"))
    while True:
        time.sleep(_WATCH_SECONDS)
        interruptible = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        native().gorun_python_watch(abort, c_void_p(threading.main_thread().ident if interruptible else 0))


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
