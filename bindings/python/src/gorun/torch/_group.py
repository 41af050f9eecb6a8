"""The process group. Its methods are those that torch.distributed calls, under torch's names."""

import atexit
import contextlib
import functools
import sys
import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gorun._comm import Comm
from gorun._library import Error, InvalidArgumentError
from gorun.torch._issuer import Issuer, later
from gorun.torch._staging import (
    BITWISE,
    apart,
    joined,
    joined_target,
    kind_of,
    lengths,
    reduction,
    source,
    split_counts,
    target,
    uneven,
)
from gorun.torch._work import TorchWork


def _started(work: TorchWork, options: Any) -> TorchWork:
    if work.afterwards and not later(options):
        work.wait()
    return work


def _batch_length() -> int:
    """Return how many transfers the calling batch_isend_irecv has, or 1 outside it.

    torch passes them to a Python group one by one, without a sign of the end, and NCCL must get them together.
    """
    frame: Any = sys._getframe(2)
    for _ in range(4):
        if frame is not None and frame.f_code.co_name == "batch_isend_irecv":
            return len(frame.f_locals.get("p2p_op_list", [None]))
        frame = frame and frame.f_back
    return 1


class ProcessGroup(dist.ProcessGroup):
    """A torch.distributed process group over `comm`."""

    # torch asks these of what _get_backend returns.
    supports_splitting = supports_coalescing = False

    def __init__(self, comm: Comm, timeout: timedelta = dist.default_pg_timeout) -> None:
        super().__init__(comm.rank, comm.size)  # type: ignore[call-arg, arg-type]
        self.comm = comm
        self._issuer = Issuer(comm, timeout.total_seconds())
        self._issue = self._issuer.collective
        atexit.register(self._issuer.close)
        self._name = self._description = ""
        # By thread: the transfers that its batch_isend_irecv has passed so far.
        self._batches: dict[int, list[tuple[TorchWork, Tensor, int, bool]]] = {}

    def getBackendName(self) -> str:
        return "gorun"

    def _get_backend(self, device: torch.device) -> Any:
        return self

    # torch keeps a group's name in its backends, and this group has none.
    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    @property
    def group_name(self) -> Any:
        return self._name

    @property
    def group_desc(self) -> str:
        return self._description

    def shutdown(self) -> None:
        atexit.unregister(self._issuer.close)
        self._issuer.close()

    def abort(self) -> None:
        with contextlib.suppress(Error):  # it is closed already
            self.comm.abort("the process group was aborted")
        self.shutdown()  # torch forgets an aborted group

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> TorchWork:
        work, kind = self._issuer.work(tensors), kind_of(opts)
        for x in tensors:
            if kind in BITWISE:
                shares = [torch.empty_like(x) for _ in range(self.comm.size)]
                self._issue(work, opts, x.is_cuda, self.comm.all_gather, joined_target(work, shares), source(x))
                work.afterwards.append(functools.partial(_fold, BITWISE[kind], x, shares))
            else:
                self._issue(work, opts, x.is_cuda, self.comm.all_reduce, target(work, x, True), reduction(kind, x))
        return _started(work, opts)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: list[Tensor], opts: Any) -> TorchWork:
        work, (x,) = self._issuer.work(tensors), tensors
        op = reduction(kind_of(opts), x)
        self._issue(work, opts, x.is_cuda, self.comm.reduce, target(work, x, True), opts.rootRank, op)
        return _started(work, opts)

    def broadcast(self, tensors: list[Tensor], opts: Any) -> TorchWork:
        work, (x,) = self._issuer.work(tensors), tensors
        usable = source(x) if opts.rootRank == self.comm.rank else target(work, x)
        self._issue(work, opts, x.is_cuda, self.comm.broadcast, usable, opts.rootRank)
        return _started(work, opts)

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> TorchWork:
        work = self._issuer.work([x for shares in outputs for x in shares])
        for shares, x in zip(outputs, inputs, strict=True):
            whole = joined_target(work, shares)
            self._issue(work, opts, x.is_cuda, self.comm.all_gather, whole, source(x), counts=uneven(shares))
        return _started(work, opts)

    def allgather_coalesced(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> TorchWork:
        return self.allgather([list(shares) for shares in zip(*outputs, strict=True)], inputs, opts)

    def allgather_into_tensor_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> TorchWork:
        work = self._issuer.work(outputs)
        for out, x in zip(outputs, inputs, strict=True):
            self._issue(work, opts, x.is_cuda, self.comm.all_gather, target(work, out), source(x))
        return _started(work, opts)

    def _allgather_base(self, out: Tensor, x: Tensor, opts: Any = None) -> TorchWork:
        return self.allgather_into_tensor_coalesced([out], [x], opts)

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> TorchWork:
        shares = outputs[0] if opts.rootRank == self.comm.rank else []
        work, x = self._issuer.work(shares), inputs[0]
        whole = joined_target(work, shares) if shares else None
        self._issue(work, opts, x.is_cuda, self.comm.gather, whole, source(x), opts.rootRank)
        return _started(work, opts)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> TorchWork:
        work, (x,) = self._issuer.work(outputs), outputs
        whole = joined(inputs[0]) if opts.rootRank == self.comm.rank else None
        self._issue(work, opts, x.is_cuda, self.comm.scatter, target(work, x), whole, opts.rootRank)
        return _started(work, opts)

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None) -> TorchWork:
        return self._reduce_scatter(outputs, [(joined(shares), uneven(shares)) for shares in inputs], opts)

    def reduce_scatter_tensor_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> TorchWork:
        return self._reduce_scatter(outputs, [(x, None) for x in inputs], opts)

    def _reduce_scatter_base(self, out: Tensor, x: Tensor, opts: Any = None) -> TorchWork:
        return self._reduce_scatter([out], [(x, None)], opts)

    def _reduce_scatter(
        self, outputs: list[Tensor], inputs: list[tuple[Tensor, list[int] | None]], opts: Any
    ) -> TorchWork:
        work = self._issuer.work(outputs)
        for out, (x, counts) in zip(outputs, inputs, strict=True):
            share, whole, op = target(work, out, True), source(x, True), reduction(kind_of(opts), x)
            self._issue(work, opts, x.is_cuda, self.comm.reduce_scatter, share, whole, op, counts=counts)
        return _started(work, opts)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> TorchWork:
        work = self._issuer.work(outputs)
        out, x = joined_target(work, outputs), joined(inputs)
        self._issue(
            work, opts, x.is_cuda, self.comm.all_to_all, out, x, out_counts=lengths(outputs), counts=lengths(inputs)
        )
        return _started(work, opts)

    def alltoall_base(
        self, out: Tensor, x: Tensor, out_rows: list[int], rows: list[int], opts: Any = None
    ) -> TorchWork:
        work = self._issuer.work([out])
        # Always the uneven form: one rank may give split sizes while another leaves them out.
        out_counts, counts = split_counts(out, out_rows, self.comm.size), split_counts(x, rows, self.comm.size)
        self._issue(
            work,
            opts,
            x.is_cuda,
            self.comm.all_to_all,
            target(work, out),
            source(x),
            out_counts=out_counts,
            counts=counts,
        )
        return _started(work, opts)

    # Newer versions of torch use these names.
    all_gather_single, all_gather_single_coalesced = _allgather_base, allgather_into_tensor_coalesced
    reduce_scatter_single, reduce_scatter_single_coalesced = _reduce_scatter_base, reduce_scatter_tensor_coalesced
    all_to_all_single = alltoall_base

    def barrier(self, opts: Any = None) -> TorchWork:
        work = self._issuer.work([])
        if self.comm.device is not None and torch.cuda.is_initialized():
            torch.cuda.current_stream(self.comm.device).synchronize()  # as torch's NCCL barrier does
        self._issue(work, opts, False, self.comm.barrier)
        return work

    def send(self, tensors: list[Tensor], peer: int, tag: int) -> TorchWork:
        return self._transfer(self._issuer.work(tensors, in_turn=False), source(tensors[0]), peer, tag, True)

    def recv(self, tensors: list[Tensor], peer: int, tag: int) -> TorchWork:
        work = self._issuer.work(tensors, in_turn=False)
        return self._transfer(work, target(work, tensors[0]), peer, tag, False)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> TorchWork:
        raise NotImplementedError("gorun, like NCCL, cannot receive from any source: give src")

    def _transfer(self, work: TorchWork, x: Tensor, peer: int, tag: int, send: bool) -> TorchWork:
        batch = [*self._batches.pop(threading.get_ident(), []), (work, x, peer, send)]
        if tag:
            raise NotImplementedError("gorun matches sends and receives by their order, not by tags: leave tag at 0")
        length = _batch_length()
        if length == 1:
            work.parts.append(self._issuer.send(x, peer) if send else self.comm.recv(x, peer, async_op=True))
        elif len(batch) < length:
            self._batches[threading.get_ident()] = batch
        else:
            self._start_batch(batch)
        return work

    def _start_batch(self, batch: list[tuple[TorchWork, Tensor, int, bool]]) -> None:
        sends = [(x, peer) for _, x, peer, send in batch if send]
        try:
            together = self._issuer.batch(sends, [(x, peer) for _, x, peer, send in batch if not send])
        except InvalidArgumentError:
            # gorun refuses a receive that overlaps another transfer, and torch's pipelines start with such a batch.
            together = self._issuer.batch(sends, [(apart(work, x), peer) for work, x, peer, send in batch if not send])
        for work, *_ in batch:
            work.parts.append(together)


def _fold(combine: Any, x: Tensor, shares: list[Tensor]) -> None:
    x.copy_(functools.reduce(combine, shares))
