"""torch's Work over gorun's."""

import functools
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from gorun._work import Work
from gorun.torch._completer import Completer
from gorun.torch._timeout import Timeout


class TorchWork(dist.Work):
    """Some operations, and the copies that bring their results into the program's tensors."""

    def __init__(self, outputs: list[torch.Tensor], timeout: Timeout, completer: Completer | None) -> None:
        super().__init__()
        self.outputs, self._timeout, self._completer = outputs, timeout, completer
        self.parts: list[Work | None] = []
        self.afterwards: list[Callable[[], object]] = []
        self._lock = threading.Lock()
        self._future: torch.futures.Future[Any] | None = None

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        for part in self.parts:
            if part is not None and timeout:
                part.wait(timeout.total_seconds())
            elif part is not None:
                with self._timeout:
                    part.wait()
        if self.afterwards:
            with self._lock, torch.no_grad():
                for step in self.afterwards:
                    step()
                self.afterwards = []
        return True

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
        completer = self._completer or Completer()
        completer.run(lambda: turn.set_result(None))
        if completer is not self._completer:
            completer.close()
        return future


@functools.cache
def _completing_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
