"""torch's Work over gorun's."""

import functools
import queue
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from gorun._work import Work


class TorchWork(dist.Work):
    """Some operations, and the copies that bring their results into the program's tensors."""

    def __init__(self, outputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.outputs = outputs
        self.parts: list[Work | None] = []
        self.afterwards: list[Callable[[], object]] = []
        self._lock = threading.Lock()
        self._future: torch.futures.Future[Any] | None = None

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        for part in self.parts:
            if part is not None:
                part.wait(timeout.total_seconds() or None)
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
            self._future = torch.futures.Future(devices=devices)  # type: ignore[arg-type]
            if devices:
                # The future passes on the order of the stream that completes it, and must not hold up the current one.
                stream = _completing_stream(devices[0])
                stream.wait_stream(torch.cuda.current_stream(devices[0]))
                with torch.cuda.stream(stream):
                    self._complete()
            else:
                _completer().put(self)
        return self._future

    def _complete(self) -> None:
        assert self._future is not None
        try:
            self.wait()
        except Exception as error:
            self._future.set_exception(error)
        else:
            self._future.set_result(self.outputs)


@functools.cache
def _completing_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@functools.cache
def _completer() -> "queue.SimpleQueue[TorchWork]":
    """Start the thread that completes the futures of host operations, in turn."""
    works: queue.SimpleQueue[TorchWork] = queue.SimpleQueue()

    def run() -> None:
        while True:
            works.get()._complete()

    threading.Thread(target=run, name="gorun-futures", daemon=True).start()
    return works
