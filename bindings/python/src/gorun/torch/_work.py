"""torch's Work over gorun's."""

import functools
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from gorun._work import Work
from gorun.torch._completer import Completer
from gorun.torch._mailbox import Receive
from gorun.torch._recorder import ENDED

if TYPE_CHECKING:
    from gorun.torch._issuer import Issuer

profiling = torch._C._autograd._profiler_enabled


class TorchWork(dist.Work):
    """Some operations, and the copies that bring their results into the program's tensors.

    in_turn says that it ends before the group's later ones, as a collective does.
    """

    event: Any = None
    """The profiler's event for the call, if it is running."""
    _future: "torch.futures.Future[Any] | None" = None

    def __init__(self, issuer: "Issuer", outputs: list[torch.Tensor], entry: list[Any], in_turn: bool) -> None:
        super().__init__()
        self._issuer, self.outputs, self._entry, self._in_turn = issuer, outputs, entry, in_turn
        self.parts: list[Work | Receive | None] = []
        self.afterwards: list[Callable[[], object]] = []
        self._lock = threading.Lock()

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        if self.parts:
            with torch._C._profiler._RecordFunctionFast("gorun:wait"):
                for part in self.parts:
                    if part is None:
                        continue
                    if timeout:
                        part.wait(timeout.total_seconds())
                    else:
                        self._issuer.wait(part)
        if self._entry[ENDED] is None:
            self.finish()
        return True

    def finish(self) -> None:
        """Make the copies, once the operations are done."""
        if self.afterwards:
            with self._lock, torch.no_grad():
                for step in self.afterwards:
                    step()
                self.afterwards = []
        self._entry[ENDED] = time.time_ns()

    def _source_rank(self) -> int:
        for part in self.parts:
            if isinstance(part, Receive) and part.source is not None:
                return part.source
        raise RuntimeError("only a receive from any source has a source rank, once it is done")

    source_rank = _source_rank

    def is_completed(self) -> bool:
        return all(part is None or part.done() for part in self.parts) and self.wait()

    def is_success(self) -> bool:
        return self.is_completed()

    def result(self) -> list[torch.Tensor]:
        return self.outputs

    def get_future(self) -> "torch.futures.Future[Any]":
        if self._future is None:
            devices = list({x.device for x in self.outputs if x.is_cuda})
            self._future = self._device_future(devices) if devices else self._host_future()
        return self._future

    def _device_future(self, devices: list[torch.device]) -> "torch.futures.Future[Any]":
        future: torch.futures.Future[Any] = torch.futures.Future(devices=devices)  # type: ignore[arg-type]
        # The future passes on the order of the stream that completes it, and must not hold up the current one.
        stream = _completing_stream(devices[0])
        stream.wait_stream(torch.cuda.current_stream(devices[0]))
        with torch.cuda.stream(stream):
            self.wait()
            future.set_result(self.outputs)
        return future

    def _host_future(self) -> "torch.futures.Future[Any]":
        # torch's C++ takes set_exception's argument for a result, and DDP crashes on it. A callback's failure is real.
        turn: torch.futures.Future[Any] = torch.futures.Future()
        future = turn.then(lambda _: self.wait() and self.outputs)
        completer = self._issuer.completer if self._in_turn else Completer()
        completer.run(lambda: turn.set_result(None))
        if not self._in_turn:
            completer.close()
        return future


class _Done(dist.Work):
    """What a blocking call may return. torch.distributed only waits for it."""

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


DONE = _Done()


@functools.cache
def _completing_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
