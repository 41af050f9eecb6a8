"""Starts a process group's operations in that group's own order."""

import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor

from gorun._comm import Comm
from gorun._library import MAX_STREAM, Error
from gorun._work import Work
from gorun.torch._completer import Completer
from gorun.torch._timeout import Timeout
from gorun.torch._work import TorchWork

_DRAIN_SECONDS = 5
# Each group takes two streams for host tensors, from the half that sends and receives leave alone.
_first_streams = itertools.cycle(range(2, MAX_STREAM // 2, 2))


def later(options: Any) -> bool:
    """Report whether the caller goes on before the operation is done."""
    return options is None or bool(getattr(options, "asyncOp", True))


class Issuer:
    """Keeps one group's host operations from waiting for another's, so that ranks may use groups in any order."""

    def __init__(self, comm: Comm, timeout_seconds: float) -> None:
        self._comm, self._timeout, self._completer = comm, Timeout(comm, timeout_seconds), Completer()
        self._stream = next(_first_streams)
        # The latest host operation that peers may need, on each stream.
        self._latest: dict[Hashable, Work | None] = {}

    def work(self, outputs: list[Tensor], in_turn: bool = True) -> TorchWork:
        """Return an empty work. in_turn says that it ends before the group's later ones, as a collective does."""
        return TorchWork(outputs, self._timeout, self._completer if in_turn else None)

    def collective(
        self, work: TorchWork, options: Any, on_gpu: bool, call: Callable[..., Any], *arguments: Any, **keywords: Any
    ) -> None:
        """Call a method of the communicator as a part of work."""
        if not later(options):
            with self._timeout:
                if not on_gpu and (earlier := self._latest.pop("collective", None)):
                    earlier.wait()
                call(*arguments, **keywords)
        elif on_gpu:
            work.parts.append(call(*arguments, **keywords, async_op=True))
        else:
            part = self._latest["collective"] = call(*arguments, **keywords, async_op=True, stream=self._stream)
            work.parts.append(part)

    def send(self, x: Tensor, peer: int) -> Work | None:
        part = self._comm.send(x, peer, async_op=True)
        if not x.is_cuda:
            self._latest[peer] = part
        return part

    def batch(self, sends: list[tuple[Tensor, int]], recvs: list[tuple[Tensor, int]]) -> Work | None:
        on_gpu = any(x.is_cuda for x, _ in sends + recvs)
        part = self._comm.batch(sends=sends, recvs=recvs, async_op=True, stream=1 if on_gpu else self._stream + 1)
        if sends and not on_gpu:
            self._latest["batch"] = part
        return part

    def close(self) -> None:
        """Close the communicator. Unless the program is failing, operations that it never waited for get a moment."""
        latest, self._latest = self._latest, {}
        if sys.exc_info()[0] is None and not hasattr(sys, "last_value"):
            deadline = time.monotonic() + _DRAIN_SECONDS
            for part in filter(None, latest.values()):
                with contextlib.suppress(Error, TimeoutError):
                    part.wait(max(deadline - time.monotonic(), 0))
        self._completer.close()
        self._comm.close()
