"""libgorun.so through ctypes. Operations take the quicker way of _blocking.py."""

import ctypes
import functools
import os
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p

from gorun._files import bundled

IN_PROGRESS = 5
BLOCKING, POLICY_STREAM, NUMBERED_STREAM, DEVICE_STREAM = range(4)
SEND_ON_DEVICE, RECV_ON_DEVICE, ON_DEVICE = 1, 2, 3
MAX_STREAM = 1023


class Error(RuntimeError):
    """A call failed. `culprit` is the world rank to blame, or None."""

    culprit: int | None = None


class InvalidArgumentError(Error, ValueError):
    """The arguments are wrong. Nothing was started."""


class RefusedError(Error):
    """This backend, placement or process cannot do it. Nothing was started."""


class AbortedError(Error):
    """The communicator has failed, on every member."""


class Call(ctypes.Structure):
    """gorunCall_t"""

    _fields_ = (("flags", c_uint), ("on", c_int), ("stream", c_size_t), ("work", ctypes.POINTER(c_void_p)))


class Transfer(ctypes.Structure):
    """gorunTransfer_t"""

    _fields_ = (("buffer", c_void_p), ("count", c_size_t), ("type", c_int), ("peer", c_int), ("send", c_int))


# Each letter is a parameter: pointer, size_t, int or text.
_SIGNATURES = {
    "Init": "pp", "CommClose": "p", "CommAbort": "pt", "CommRank": "pp", "CommSize": "pp", "CommGet": "ptps",
    "Alloc": "psp", "AllocHost": "psp", "Free": "p", "WorkWait": "pi", "WorkFree": "p",
}  # fmt: skip


@functools.cache
def library() -> ctypes.CDLL:
    """Load the library on first use, so that importing gorun starts no threads."""
    loaded = ctypes.CDLL(os.environ.get("GORUN_LIBRARY") or str(bundled("lib/libgorun.so")))
    types = {"p": c_void_p, "s": c_size_t, "i": c_int, "t": c_char_p}
    for name, letters in _SIGNATURES.items():
        getattr(loaded, "gorun" + name).argtypes = [types[letter] for letter in letters]
    loaded.gorunGetLastError.restype = c_char_p
    return loaded


def check(result: int) -> None:
    """Raise this thread's latest failure, unless result is gorunSuccess."""
    if result:
        kind = {1: InvalidArgumentError, 2: RefusedError, 3: AbortedError}.get(result, Error)
        error = kind(library().gorunGetLastError().decode(errors="replace"))
        if (culprit := library().gorunGetLastCulprit()) >= 0:
            error.culprit = culprit
        raise error
