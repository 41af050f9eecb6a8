"""Sends and receives of CPU tensors that have a tag, or that come from any source.

gorun matches transfers by their order, and so does tag 0 on the group's communicator. A message with another tag
takes a second communicator, behind a header with its tag and size. While receives wait, a thread probes for messages.
"""

import collections
import threading
import time

import numpy as np
import torch
from torch import Tensor

from gorun._comm import Comm
from gorun._library import AbortedError, Error, RefusedError
from gorun._work import Work
from gorun.torch._completer import Completer

_SHORTEST_PAUSE, _LONGEST_PAUSE = 20e-6, 2e-3


def _bytes_of(x: Tensor) -> Tensor:
    return x.detach().reshape(-1).view(torch.uint8)


class Receive:
    """A receive that waits for its message, with the methods of a Work. source is None until one matches."""

    def __init__(self, x: Tensor, source: int | None, tag: int) -> None:
        self.x, self.source, self.tag = x, source, tag
        self._outcome: Work | Exception | None = None
        self._settled = threading.Event()

    def takes(self, source: int, tag: int) -> bool:
        return self.tag == tag and self.source in (source, None)

    def settle(self, outcome: Work | Exception | None) -> None:
        """End it with the transfer that fills x, with a failure, or with None if x is filled."""
        self._outcome = outcome
        self._settled.set()

    def wait(self, timeout: float | None = None) -> None:
        if not self._settled.wait(timeout):
            raise TimeoutError(f"the operation is not done after {timeout} s, and runs on")
        if isinstance(self._outcome, Exception):
            raise self._outcome
        if self._outcome is not None:
            self._outcome.wait(timeout)

    def done(self) -> bool:
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._settled.is_set() and (self._outcome is None or self._outcome.done())


class Mailbox:
    def __init__(self, comm: Comm) -> None:
        self._comm, self.tagged = comm, comm.subgroup(range(comm.size))
        self.lock = threading.Lock()
        """Whoever starts a receive with tag 0 holds it, so as not to take a message that has just been probed."""
        self._sending = threading.Lock()
        self._waiting: list[Receive] = []
        # The messages that came before their receives: source, tag and bytes.
        self._early: list[tuple[int, int, Tensor]] = []
        # Sources are probed in turn, so that none is starved.
        self._turns = collections.deque(range(comm.size))
        self._thread, self._serving = Completer(), False

    def send(self, x: Tensor, peer: int, tag: int) -> Work | None:
        with self._sending:
            self.tagged.send(np.array([tag, x.nbytes], np.int64), peer, async_op=True)
            return self.tagged.send(_bytes_of(x), peer, async_op=True)

    def receive(self, x: Tensor, source: int | None, tag: int) -> Receive:
        receive = Receive(x, None if source is None else self._comm._member(source), tag)
        with self.lock:
            for index, (sender, its_tag, data) in enumerate(self._early):
                if receive.takes(sender, its_tag):
                    del self._early[index]
                    self._deliver(receive, sender, data)
                    return receive
            self._waiting.append(receive)
            serving, self._serving = self._serving, True
        if not serving:
            self._thread.run(self._serve)
        return receive

    def close(self) -> None:
        self._thread.close()
        self.tagged.close()

    def _serve(self) -> None:
        pause = _SHORTEST_PAUSE
        while True:
            with self.lock:
                waiting = self._waiting.copy()
                self._serving = bool(waiting)
            if not waiting:
                return
            try:
                self._comm._probe(self._comm.rank)  # raises if the group has failed
                moved = any(self._serve_one(receive) for receive in waiting)
            except Exception as error:
                moved = True
                for receive in waiting:
                    self._fail(receive, error)
            pause = _SHORTEST_PAUSE if moved else min(pause * 1.25, _LONGEST_PAUSE)
            if not moved:
                time.sleep(pause)

    def _serve_one(self, receive: Receive) -> bool:
        """Take one message that may be for receive, and report whether anything has changed."""
        sources = [receive.source] if receive.source is not None else [p for p in self._turns if p != self._comm.rank]
        departures: list[Error] = []
        for source in sources:
            try:
                if self._take_tagged(source) if receive.tag else self._take_untagged(receive, source):
                    self._turns.rotate(-1 - self._turns.index(source))
                    return True
            except (AbortedError, RefusedError):
                raise
            except Error as error:
                departures.append(error)
        if len(departures) < len(sources):
            return False
        self._fail(receive, departures[0] if departures else Error("the group has no other rank to receive from"))
        return True

    def _take_untagged(self, receive: Receive, source: int) -> bool:
        with self.lock:
            if not self._comm._probe(source):
                return False
            transfer = self._comm.recv(receive.x, source, async_op=True)
            self._waiting.remove(receive)
        receive.source = source
        receive.settle(transfer)
        return True

    def _take_tagged(self, source: int) -> bool:
        if not self.tagged._probe(source):
            return False
        self.tagged.recv(header := np.zeros(2, np.int64), source)
        tag, size = header.tolist()
        receive = self._match(source, tag)  # only this thread removes one, and new ones come after it
        in_place = receive is not None and receive.x.nbytes == size
        data = _bytes_of(receive.x) if receive and in_place else torch.empty(size, dtype=torch.uint8, device="cpu")
        self.tagged.recv(data, source)
        with self.lock:
            if receive := self._match(source, tag):
                self._waiting.remove(receive)
                self._deliver(receive, source, None if in_place else data)
            else:
                self._early.append((source, tag, data))
        return True

    def _match(self, source: int, tag: int) -> Receive | None:
        return next((receive for receive in self._waiting if receive.takes(source, tag)), None)

    def _deliver(self, receive: Receive, source: int, data: Tensor | None) -> None:
        receive.source = source
        if data is not None and data.nbytes != receive.x.nbytes:
            sizes = f"rank {source} sends {data.nbytes} bytes, but this rank receives {receive.x.nbytes}"
            return receive.settle(Error(f"ranks disagree on a transfer with tag {receive.tag}: {sizes}"))
        if data is not None:
            _bytes_of(receive.x).numpy()[:] = data.numpy()
        receive.settle(None)

    def _fail(self, receive: Receive, error: Exception) -> None:
        with self.lock:
            self._waiting.remove(receive)
        receive.settle(error)
