"""What the communicators of one init share: the device, its streams, and the unfinished works."""

import ctypes
import sys
import time
import warnings
from collections.abc import Sequence
from typing import Any

from gorun import _library
from gorun._blocking import invoke
from gorun._library import Call, check
from gorun._operand import Operand, finish_current_stream
from gorun._work import Pending, Work

_DRAIN_SECONDS = 5


class World:
    def __init__(self, backend: str, device: int | None, stream_policy: str) -> None:
        self.backend, self.device, self._stream_policy = backend, device, stream_policy
        self.closed = False
        self.notice: str | None = None
        """What to tell a program that communicates through host memory before it has used the device."""
        self._pending = Pending()
        self._side_streams: dict[int | None, Any] = {}
        self._last_stream: Any = None

    def perform(
        self,
        comm: int,
        timeout_ms: int,
        name: str,
        arguments: Sequence[Any],
        operands: Sequence[Operand],
        async_op: bool,
        stream: int | None,
    ) -> Work | None:
        """Call an operation of the library, adding its last two arguments."""
        if stream is not None and not 0 <= stream <= _library.MAX_STREAM:
            raise ValueError(f"stream {stream}: use 0 to {_library.MAX_STREAM}")
        devices = {x.device for x in operands}
        if len(devices) > 1 and name != "Copy":
            raise ValueError("the arrays are on different devices: move them to one")
        flags = 0
        if used := devices - {None}:
            self._use_device(used)
            if all(x.torch_device is not None and x.torch_device.type == "cuda" for x in operands):
                return self._perform_on_cuda(comm, timeout_ms, name, arguments, operands, async_op, stream)
            flags = _hand_over(operands)
        elif self.notice and operands:
            self._give_notice()
        if not async_op and stream is None:
            check(invoke(name, comm, timeout_ms, *arguments, comm, Call(flags) if flags else 0))
            return None
        handle = ctypes.c_void_p()
        kind = _library.POLICY_STREAM if stream is None else _library.NUMBERED_STREAM
        check(invoke(name, comm, 0, *arguments, comm, Call(flags, kind, stream or 0, ctypes.pointer(handle))))
        work = self._keep(Work(handle.value or 0, operands))
        if async_op:
            return work
        work.wait()
        return None

    def _keep(self, work: Work) -> Work:
        self._pending.add(work)
        return work

    def _use_device(self, indices: set[int | None]) -> None:
        self.notice = None
        for index in indices - {self.device}:
            raise ValueError(
                f"the array is on device {index}, and backend {self.backend} uses "
                + ("no device: see gorun doctor" if self.device is None else f"device {self.device}: move it there")
            )

    def _give_notice(self) -> None:
        notice, self.notice, level = self.notice, None, 1
        while sys._getframe(level - 1).f_globals.get("__package__") == __package__:
            level += 1
        warnings.warn(str(notice), stacklevel=level)

    def _perform_on_cuda(
        self,
        comm: int,
        timeout_ms: int,
        name: str,
        arguments: Sequence[Any],
        operands: Sequence[Operand],
        async_op: bool,
        stream: int | None,
    ) -> Work | None:
        current = self._last_stream = sys.modules["torch"].cuda.current_stream(self.device)
        if not async_op:
            call = Call(_library.ON_DEVICE, _library.DEVICE_STREAM, current.cuda_stream)
            check(invoke(name, comm, timeout_ms, *arguments, comm, call))
            return None
        # Forking and joining with torch's own events is what graph capture understands.
        side = current if stream is None and self._stream_policy == "default" else self._side_stream(stream)
        side.wait_stream(current)
        handle = ctypes.c_void_p()
        call = Call(_library.ON_DEVICE, _library.DEVICE_STREAM, side.cuda_stream, ctypes.pointer(handle))
        check(invoke(name, comm, timeout_ms, *arguments, comm, call))
        return self._keep(Work(handle.value or 0, operands, side.record_event()))

    def _side_stream(self, number: int | None) -> Any:
        if number not in self._side_streams:
            self._side_streams[number] = sys.modules["torch"].cuda.Stream(self.device, priority=-1)
        return self._side_streams[number]

    def drain(self) -> None:
        """Give enqueued device work, which peers may still need, a moment to finish."""
        if self._last_stream is not None:
            deadline = time.monotonic() + _DRAIN_SECONDS
            streams = [self._last_stream, *self._side_streams.values()]
            while not all(stream.query() for stream in streams) and time.monotonic() < deadline:
                time.sleep(0.001)


def _hand_over(operands: Sequence[Operand]) -> int:
    """Make the operands, of which the source is the first, ready for gorun's own streams. Return the call's flags.

    Vendors' streams share no way to reach their handle, so the host waits for them.
    """
    for device in {x.torch_device for x in operands} - {None}:
        finish_current_stream(device)
    send, receive = operands[0].device is not None, operands[-1].device is not None
    return send * _library.SEND_ON_DEVICE | receive * _library.RECV_ON_DEVICE
