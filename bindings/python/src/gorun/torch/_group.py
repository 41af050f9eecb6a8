"""The process group. Its methods are those that torch.distributed calls, under torch's names."""

import atexit
import functools
import socket
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gorun._comm import Comm
from gorun._library import AbortedError, Error, check
from gorun._operand import accelerator
from gorun.torch._direct import DECLINED, reducer
from gorun.torch._issuer import Issuer, later
from gorun.torch._recorder import ENDED
from gorun.torch._staging import (
    BITWISE,
    PLAIN_REDUCTIONS,
    accumulator,
    joined,
    joined_target,
    kind_of,
    lengths,
    premultiplied,
    reduction,
    source,
    split_counts,
    target,
    uneven,
)
from gorun.torch._work import DONE, TorchWork, profiling

DEVICES = ["cpu", "cuda"]
# It lies outside the range of torch's tags.
_BARRIER_TAG = 1 << 40


def all_devices() -> list[str]:
    """Return DEVICES and torch's accelerator, which a vendor's package may add at any time."""
    kind = accelerator()
    return DEVICES if kind is None or kind in DEVICES else [*DEVICES, kind]


def device_in_use() -> Any:
    """Return the module of torch's accelerator, such as torch.cuda, if the program has used that."""
    module: Any = None if (kind := accelerator()) is None else torch.get_device_module(kind)
    return module if hasattr(module, "is_initialized") and module.is_initialized() else None


class ProcessGroup(dist.ProcessGroup):
    """A torch.distributed process group over `comm`. Every member of `comm` makes one."""

    # torch asks these of what _get_backend returns.
    supports_splitting = supports_coalescing = False

    def __init__(self, comm: Comm, timeout: timedelta = dist.default_pg_timeout) -> None:
        super().__init__(comm.rank, comm.size)  # type: ignore[call-arg, arg-type]
        self.comm, self._devices = comm, all_devices()
        self._lifeline: socket.socket | None = None
        self._issuer = issuer = Issuer(comm)
        self._trail, self._begin, self._issue = issuer.trail, issuer.begin, issuer.collective
        self._reduce = reducer()
        issuer.set_timeout(_milliseconds(timeout))
        atexit.register(self._close)

    def _adopt(self, devices: list[str], ranks: list[int], lifeline: socket.socket | None) -> None:
        """Take the kinds of device to serve, the members' global ranks if they differ, and a connection to close."""
        self._devices, self._lifeline, self._trail.ranks = devices, lifeline, ranks or self._trail.ranks

    def getBackendName(self) -> str:
        return "gorun"

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(name) for name in self._devices]

    def _get_backend(self, device: torch.device) -> Any:
        return self

    # torch keeps a group's name in its backends, and this group has none.
    def _set_group_name(self, name: str) -> None:
        self._trail.name = name

    def _set_group_desc(self, description: str) -> None:
        self._trail.description = description

    @property
    def group_name(self) -> Any:
        return self._trail.name

    @property
    def group_desc(self) -> str:
        return self._trail.description

    def set_timeout(self, timeout: timedelta) -> None:
        self._issuer.set_timeout(_milliseconds(timeout))

    def _set_sequence_number_for_group(self) -> None:
        """Do nothing, since every rank counts from 0."""

    def _get_sequence_number_for_group(self) -> int:
        return self._trail.collectives

    def shutdown(self) -> None:
        self._close()

    def abort(self) -> None:
        self._issuer.abort("the process group was aborted")
        self._close()  # torch forgets an aborted group

    def _close(self) -> None:
        atexit.unregister(self._close)
        self._issuer.close()
        if self._lifeline is not None:
            self._lifeline.close()

    def _end(self, work: TorchWork, options: Any) -> TorchWork:
        return self._issuer.end(work, not later(options))

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        # The commonest call takes less time than a work does: it blocks, follows nothing and needs no staging.
        entry = None
        if opts is not None and not opts.asyncOp and not self._issuer.unfinished and len(tensors) == 1:
            x, number = tensors[0], PLAIN_REDUCTIONS.get(hash(opts.reduceOp))
            if number and x.is_cpu and not profiling():
                entry = self._trail.record_in_place("all_reduce", x)
                if not (result := self._reduce(self.comm._handle, self.comm._timeout_ms, number, x)):
                    entry[ENDED] = time.time_ns()
                    return DONE
                if result != DECLINED:
                    try:
                        check(result)
                    except AbortedError:
                        self._trail.failed()
                        raise
        work, kind = self._begin("all_reduce", tensors, tensors, entry=entry), kind_of(opts)
        for x in tensors:
            if kind in BITWISE:
                shares = [torch.empty_like(x) for _ in range(self.comm.size)]
                self._issue(work, opts, not x.is_cpu, self.comm.all_gather, joined_target(work, shares), source(x))
                work.afterwards.append(functools.partial(_fold, BITWISE[kind], x, shares))
            else:
                op = reduction(kind, x)
                self._issue(work, opts, not x.is_cpu, self.comm.all_reduce, accumulator(work, x, opts), op)
        return self._end(work, opts)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: list[Tensor], opts: Any) -> TorchWork:
        work, (x,) = self._begin("reduce", tensors, tensors), tensors
        op, at_root = reduction(kind_of(opts), x), opts.rootRank == self.comm.rank
        usable = accumulator(work, x, opts) if at_root else premultiplied(source(x, True), opts)
        self._issue(work, opts, not x.is_cpu, self.comm.reduce, usable, opts.rootRank, op)
        return self._end(work, opts)

    def broadcast(self, tensors: list[Tensor], opts: Any) -> TorchWork:
        work, (x,) = self._begin("broadcast", tensors, tensors), tensors
        usable = source(x) if opts.rootRank == self.comm.rank else target(work, x)
        self._issue(work, opts, not x.is_cpu, self.comm.broadcast, usable, opts.rootRank)
        return self._end(work, opts)

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> TorchWork:
        work = self._begin("all_gather_v", inputs, [x for shares in outputs for x in shares])
        for shares, x in zip(outputs, inputs, strict=True):
            whole = joined_target(work, shares)
            self._issue(work, opts, not x.is_cpu, self.comm.all_gather, whole, source(x), counts=uneven(shares))
        return self._end(work, opts)

    def allgather_coalesced(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> TorchWork:
        return self.allgather([list(shares) for shares in zip(*outputs, strict=True)], inputs, opts)

    def allgather_into_tensor_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> TorchWork:
        work = self._begin("all_gather", inputs, outputs)
        for out, x in zip(outputs, inputs, strict=True):
            self._issue(work, opts, not x.is_cpu, self.comm.all_gather, target(work, out), source(x))
        return self._end(work, opts)

    def _allgather_base(self, out: Tensor, x: Tensor, opts: Any = None) -> TorchWork:
        return self.allgather_into_tensor_coalesced([out], [x], opts)

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> TorchWork:
        shares = outputs[0] if opts.rootRank == self.comm.rank else []
        work, x = self._begin("gather", inputs, shares), inputs[0]
        whole = joined_target(work, shares) if shares else None
        self._issue(work, opts, not x.is_cpu, self.comm.gather, whole, source(x), opts.rootRank)
        return self._end(work, opts)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> TorchWork:
        shares = inputs[0] if opts.rootRank == self.comm.rank else []
        work, (x,) = self._begin("scatter", shares, outputs), outputs
        whole = joined(shares) if shares else None
        self._issue(work, opts, not x.is_cpu, self.comm.scatter, target(work, x), whole, opts.rootRank)
        return self._end(work, opts)

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None) -> TorchWork:
        return self._reduce_scatter(outputs, [joined(shares) for shares in inputs], list(map(uneven, inputs)), opts)

    def reduce_scatter_tensor_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> TorchWork:
        return self._reduce_scatter(outputs, inputs, [None] * len(inputs), opts)

    def _reduce_scatter_base(self, out: Tensor, x: Tensor, opts: Any = None) -> TorchWork:
        return self._reduce_scatter([out], [x], [None], opts)

    def _reduce_scatter(
        self, outputs: list[Tensor], inputs: list[Tensor], splits: list[list[int] | None], opts: Any
    ) -> TorchWork:
        work = self._begin("reduce_scatter_v" if any(splits) else "reduce_scatter", inputs, outputs)
        for out, x, counts in zip(outputs, inputs, splits, strict=True):
            share, whole, op = (
                target(work, out, True),
                premultiplied(source(x, True), opts),
                reduction(kind_of(opts), x),
            )
            self._issue(work, opts, not x.is_cpu, self.comm.reduce_scatter, share, whole, op, counts=counts)
        return self._end(work, opts)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> TorchWork:
        work = self._begin("all_to_all", inputs, outputs)
        out, x = joined_target(work, outputs), joined(inputs)
        self._issue(
            work, opts, not x.is_cpu, self.comm.all_to_all, out, x, out_counts=lengths(outputs), counts=lengths(inputs)
        )
        return self._end(work, opts)

    def alltoall_base(
        self, out: Tensor, x: Tensor, out_rows: list[int], rows: list[int], opts: Any = None
    ) -> TorchWork:
        work = self._begin("all_to_all", [x], [out])
        # Always the uneven form: one rank may give split sizes while another leaves them out.
        out_counts, counts = split_counts(out, out_rows, self.comm.size), split_counts(x, rows, self.comm.size)
        whole, shares = target(work, out), source(x)
        self._issue(work, opts, not x.is_cpu, self.comm.all_to_all, whole, shares, out_counts=out_counts, counts=counts)
        return self._end(work, opts)

    # Newer versions of torch use these names.
    all_gather_single, all_gather_single_coalesced = _allgather_base, allgather_into_tensor_coalesced
    reduce_scatter_single, reduce_scatter_single_coalesced = _reduce_scatter_base, reduce_scatter_tensor_coalesced
    all_to_all_single = alltoall_base

    def barrier(self, opts: Any = None) -> TorchWork:
        work = self._begin("barrier", [], [])
        if self.comm.device is not None and (module := device_in_use()):
            module.current_stream(self.comm.device).synchronize()  # as torch's NCCL barrier does
        self._issue(work, opts, False, self.comm.barrier)
        return self._end(work, opts)

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        """Wait for all ranks. If some have not come to rank 0 in time, it aborts the group with their numbers."""
        if self.comm.rank:
            for transfer in (ProcessGroup.send, ProcessGroup.recv):
                transfer(self, [torch.zeros(1, device="cpu")], 0, _BARRIER_TAG).wait()
            return
        limit = self._trail.timeout_ms if timeout is None else _milliseconds(timeout)
        deadline, absent, peers = time.monotonic() + limit / 1000, [], range(1, self.comm.size)
        arrivals = [ProcessGroup.recv(self, [torch.zeros(1, device="cpu")], peer, _BARRIER_TAG) for peer in peers]
        for peer, arrival in zip(peers, arrivals, strict=True):
            try:
                arrival.wait(timedelta(seconds=max(deadline - time.monotonic(), 1e-3) if limit or timeout else 0))
            except AbortedError:
                raise
            except (TimeoutError, Error):
                absent.append(str(peer))
                if not wait_all_ranks:
                    break
        if absent:  # in Gloo's words, which programs look for
            who = ("Ranks " if wait_all_ranks else "Rank ") + ", ".join(absent)
            self._issuer.abort(message := f"{who} failed to pass monitoredBarrier in {limit} ms")
            raise AbortedError(message)
        for release in [ProcessGroup.send(self, [torch.zeros(1, device="cpu")], peer, _BARRIER_TAG) for peer in peers]:
            release.wait()

    def send(self, tensors: list[Tensor], peer: int, tag: int) -> TorchWork:
        work = self._begin(f"send {self.comm.rank}->{peer}", tensors, tensors, True)
        self._issuer.send(work, source(tensors[0]), peer, tag)
        return self._issuer.end(work, False)

    def recv(self, tensors: list[Tensor], peer: int | None, tag: int) -> TorchWork:
        work = self._begin(f"recv {self.comm.rank}<-{-1 if peer is None else peer}", tensors, tensors, True)
        self._issuer.receive(work, target(work, tensors[0]), peer, tag)
        return self._issuer.end(work, False)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> TorchWork:
        return self.recv(tensors, None, tag)

    def _batched(self, device: torch.device, issue: Callable[[], list[Any]]) -> list[Any]:
        """Call issue, which sends and receives tensors on device, so that the transfers start together."""
        return self._issuer.batched(issue)


def _milliseconds(time: timedelta) -> int:
    return -(-time // timedelta(milliseconds=1))


def _fold(combine: Any, x: Tensor, shares: list[Tensor]) -> None:
    x.copy_(functools.reduce(combine, shares))
