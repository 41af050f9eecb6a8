"""What the communicators of one init share: the device, its streams, and the unfinished works."""

import ctypes
import sys
import time
from collections.abc import Sequence
from typing import Any

from gorun import _library
from gorun._blocking import invoke
from gorun._library import Call, check
from gorun._operand import Operand
from gorun._work import Pending, Work

_DRAIN_SECONDS = 5


class World:
    def __init__(self, backend: str, device: int | None, stream_policy: str) -> None:
        self.backend, self.device, self._stream_policy = backend, device, stream_policy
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
        if len(devices) > 1:
            raise ValueError("the arrays are on different devices: move them to one")
        if devices - {None}:
            return self._perform_on_device(comm, timeout_ms, name, arguments, operands, async_op, stream)
        if not async_op and stream is None:
            check(invoke(name, comm, timeout_ms, *arguments, comm, 0))
            return None
        handle = ctypes.c_void_p()
        kind = _library.POLICY_STREAM if stream is None else _library.NUMBERED_STREAM
        check(invoke(name, comm, 0, *arguments, comm, Call(0, kind, stream or 0, ctypes.pointer(handle))))
        work = self._keep(Work(handle.value or 0, operands))
        if async_op:
            return work
        work.wait()
        return None

    def _keep(self, work: Work) -> Work:
        self._pending.add(work)
        return work

    def _perform_on_device(
        self,
        comm: int,
        timeout_ms: int,
        name: str,
        arguments: Sequence[Any],
        operands: Sequence[Operand],
        async_op: bool,
        stream: int | None,
    ) -> Work | None:
        if operands[0].device != self.device:
            raise ValueError(
                f"the tensor is on cuda:{operands[0].device}, and backend {self.backend} uses "
                + ("no device: see gorun doctor" if self.device is None else f"cuda:{self.device}: move it there")
            )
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
