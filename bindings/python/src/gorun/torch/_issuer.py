"""Starts a process group's operations in that group's own order."""

import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from gorun._comm import Comm
from gorun._library import MAX_STREAM, AbortedError, Error, InvalidArgumentError
from gorun._work import Work
from gorun.torch._completer import Completer
from gorun.torch._mailbox import Mailbox, Receive
from gorun.torch._recorder import Trail
from gorun.torch._staging import apart
from gorun.torch._work import TorchWork, profiling

_DRAIN_SECONDS = 5
# Each group takes two streams for host tensors, from the half that sends and receives leave alone.
_first_streams = itertools.cycle(range(2, MAX_STREAM // 2, 2))


def later(options: Any) -> bool:
    """Report whether the caller goes on before the operation is done."""
    return options is None or bool(getattr(options, "asyncOp", True))


class Issuer:
    """Keeps one group's host operations from waiting for another's, so that ranks may use groups in any order."""

    def __init__(self, comm: Comm) -> None:
        self._comm, self._mailbox, self.completer = comm, Mailbox(comm), Completer()
        self.trail = Trail(comm.rank, comm.size)
        self._stream = next(_first_streams)
        self.unfinished: Work | None = None
        """The latest collective on the host that no blocking one has followed."""
        # The latest send from the host, on each stream.
        self._sends: dict[Hashable, Work | None] = {}
        # By thread: the transfers of its open batch.
        self._batches: dict[int, list[tuple[TorchWork, Tensor, int, bool]]] = {}

    def set_timeout(self, milliseconds: int) -> None:
        self._comm._timeout_ms = self._mailbox.tagged._timeout_ms = self.trail.timeout_ms = max(milliseconds, 0)

    def begin(
        self, name: str, inputs: list[Tensor], outputs: list[Tensor], transfer: bool = False, entry: Any = None
    ) -> TorchWork:
        """Return an operation's empty work, to be passed to end. name and any entry are the flight recorder's."""
        work = TorchWork(self, outputs, entry or self.trail.record(name, inputs, outputs, transfer), not transfer)
        if profiling():
            work.event = torch._C._profiler._RecordFunctionFast(f"gorun:{name.split()[0]}", inputs)
            work.event.__enter__()
        return work

    def end(self, work: TorchWork, blocking: bool) -> TorchWork:
        if blocking:
            work.finish()
        if work.event is not None:
            work.event.__exit__(None, None, None)
        return work

    def collective(
        self, work: TorchWork, options: Any, on_gpu: bool, call: Callable[..., Any], *arguments: Any, **keywords: Any
    ) -> None:
        """Call a method of the communicator as a part of work."""
        if not later(options):
            if not on_gpu and self.unfinished:
                earlier, self.unfinished = self.unfinished, None
                self.wait(earlier)
            try:
                call(*arguments, **keywords)
            except AbortedError:
                self.trail.failed()
                raise
        elif on_gpu:
            work.parts.append(call(*arguments, **keywords, async_op=True))
        else:
            part = self.unfinished = call(*arguments, **keywords, async_op=True, stream=self._stream)
            work.parts.append(part)

    def wait(self, part: Work | Receive) -> None:
        """Wait for a part of a work. If that outlasts the group's timeout, abort the group, which ends the wait."""
        seconds = self.trail.timeout_ms / 1000
        try:
            try:
                # A limit would make the host wait for a device's work, where only the stream should.
                part.wait(seconds if seconds and getattr(part, "_event", None) is None else None)
            except TimeoutError:
                self.abort(f"it waited for the other ranks longer than the process group's timeout of {seconds:g} s")
                part.wait()
        except AbortedError:
            self.trail.failed()
            raise

    def abort(self, reason: str) -> None:
        for comm in (self._comm, self._mailbox.tagged):
            with contextlib.suppress(Error):  # it is closed already
                comm.abort(reason)

    def send(self, work: TorchWork, x: Tensor, peer: int, tag: int) -> None:
        if tag:
            part = self._sends["tagged", peer] = self._mailbox.send(_on_host(x), peer, tag)
        elif (batch := self._batches.get(threading.get_ident())) is not None:
            return batch.append((work, x, peer, True))
        else:
            part = self._comm.send(x, peer, async_op=True)
            if x.is_cpu:
                self._sends[peer] = part
        work.parts.append(part)

    def receive(self, work: TorchWork, x: Tensor, peer: int | None, tag: int) -> None:
        if tag or peer is None:
            work.parts.append(self._mailbox.receive(_on_host(x), peer, tag))
        elif (batch := self._batches.get(threading.get_ident())) is not None:
            batch.append((work, x, peer, False))
        else:
            with self._mailbox.lock:
                work.parts.append(self._comm.recv(x, peer, async_op=True))

    def batched(self, issue: Callable[[], list[Any]]) -> list[Any]:
        """Call issue, and start together the transfers that it has passed to send and receive."""
        batch = self._batches[threading.get_ident()] = []
        try:
            works = issue()
        finally:
            del self._batches[threading.get_ident()]
        if len(batch) == 1:  # on a stream of its own it waits for no earlier batch
            work, x, peer, send = batch[0]
            (self.send if send else self.receive)(work, x, peer, 0)
            return works
        sends = [(x, peer) for _, x, peer, send in batch if send]
        try:
            together = self._batch(sends, [(x, peer) for _, x, peer, send in batch if not send])
        except InvalidArgumentError:
            # gorun refuses a receive that overlaps another transfer, and torch's pipelines start with such a batch.
            together = self._batch(sends, [(apart(work, x), peer) for work, x, peer, send in batch if not send])
        for work, *_ in batch:
            work.parts.append(together)
        return works

    def _batch(self, sends: list[tuple[Tensor, int]], recvs: list[tuple[Tensor, int]]) -> Work | None:
        if not sends and not recvs:
            return None
        on_gpu = any(not x.is_cpu for x, _ in sends + recvs)
        with self._mailbox.lock:
            part = self._comm.batch(sends=sends, recvs=recvs, async_op=True, stream=1 if on_gpu else self._stream + 1)
        if sends and not on_gpu:
            self._sends["batch"] = part
        return part

    def close(self) -> None:
        """Close the communicator. Unless the program is failing, operations that it never waited for get a moment."""
        latest, self._sends, self.unfinished = [self.unfinished, *self._sends.values()], {}, None
        if sys.exc_info()[0] is None and not hasattr(sys, "last_value"):
            deadline = time.monotonic() + _DRAIN_SECONDS
            for part in filter(None, latest):
                with contextlib.suppress(Error, TimeoutError):
                    part.wait(max(deadline - time.monotonic(), 0))
        self.completer.close()
        with contextlib.suppress(Error):  # closing the default group has closed it
            self._mailbox.close()
        self._comm.close()


def _on_host(x: Tensor) -> Tensor:
    if not x.is_cpu:
        raise NotImplementedError("on a device, as with NCCL, a receive must name its source and the tag must be 0")
    return x
