"""Communicators."""

from __future__ import annotations

import atexit
import ctypes
import math
import operator
import os
import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from gorun._array import Allocation, DeviceArray
from gorun._blocking import caller, in_background, invoke
from gorun._library import MAX_STREAM, Transfer, check, library
from gorun._operand import SIZES, Operand, element, operand, reduction
from gorun._work import Work
from gorun._world import World

Array: TypeAlias = Any
"""A contiguous NumPy array or tensor, a DeviceArray, or an object with the buffer protocol or DLPack."""
Op: TypeAlias = Literal["sum", "prod", "min", "max", "avg"]


def init(
    *,
    backend: str | None = None,
    placement: str | None = None,
    stream_policy: str | None = None,
    device: int | None = None,
    backend_options: Mapping[str, str] | None = None,
) -> Comm:
    """Join the job's next world. Outside a launcher it has one rank. Each argument overrides gorun's flag."""
    settings = {"backend": backend, "placement": placement, "stream-policy": stream_policy, "device": device}
    texts = [f"{key}={value}" for key, value in settings.items() if value is not None]
    texts += [f"backend-opt={key}={value}" for key, value in (backend_options or {}).items()]
    world = join(texts)
    if world.rank == 0 and world.host_backend != world.backend:
        world._world.notice = (
            f"arrays in host memory go through {world.host_backend}, and not through {world.backend}: for its device, "
            f"pass arrays from Comm.empty or device tensors; to do without it, choose the backend {world.host_backend}"
        )
    return world


def join(texts: Sequence[str]) -> Comm:
    """Call gorunInit with these options."""
    options = (ctypes.c_char_p * (len(texts) + 1))(*(text.encode() for text in texts))
    handle = ctypes.c_void_p()
    in_background(lambda: check(library().gorunInit(ctypes.byref(handle), options)))
    caller()  # so that Ctrl-C is counted before any call waits
    world = Comm(handle.value or 0, None)
    atexit.register(world.close)
    return world


class Comm:
    """A group of ranks, from `init`, `split` or `subgroup`.

    Operations write in place or to `out`, and take two keywords. With `async_op=True` they return a `Work` at once.
    `stream` numbers the stream to run on; those on different streams may overlap. An operation on CUDA tensors
    follows torch's current stream, and returns when it is enqueued. `counts` gives each rank's number of elements,
    where they differ.
    """

    rank: int
    size: int
    backend: str
    """The backend for device memory."""
    host_backend: str
    """The backend for host memory."""
    placement: str
    device: int | None
    """The index of this rank's device, or None."""
    local_rank: int

    def __init__(self, handle: int, world: World | None) -> None:
        self._handle, self._process, self._is_world = handle, os.getpid(), world is None
        self._library = library()
        # How long a blocking call may wait before it aborts the communicator. 0 has no limit.
        self._timeout_ms = 0
        rank, size = ctypes.c_int(), ctypes.c_int()
        check(self._library.gorunCommRank(handle, ctypes.byref(rank)))
        check(self._library.gorunCommSize(handle, ctypes.byref(size)))
        self.rank, self.size, self.local_rank = rank.value, size.value, int(self._get("local-rank"))
        self.backend, self.placement = self._get("backend"), self._get("placement")
        self.host_backend = self._get("host-backend")
        self.device = None if (device := int(self._get("device"))) < 0 else device
        self._world = world or World(self.backend, self.device, self._get("stream-policy"))

    def _get(self, key: str) -> str:
        value = ctypes.create_string_buffer(256)
        check(self._library.gorunCommGet(self._handle, key.encode(), value, len(value)))
        return value.value.decode()

    def __repr__(self) -> str:
        apart = "" if self.host_backend == self.backend else f", {self.host_backend} for host memory"
        return f"<gorun.Comm rank {self.rank} of {self.size}, backend {self.backend}{apart}>"

    def __enter__(self) -> Comm:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the communicator. Closing the one from `init`, as exiting does, closes all that came from it."""
        handle, self._handle = self._handle, 0
        if handle and self._process == os.getpid():
            if self._is_world:
                atexit.unregister(self.close)
                self._world.drain()
                self._world.closed = True
            check(self._library.gorunCommClose(handle))

    def abort(self, reason: str) -> None:
        """Fail the communicator on every member."""
        check(self._library.gorunCommAbort(self._handle, reason.encode()))

    def split(self, color: int | None, key: int = 0) -> Comm | None:
        """Return the communicator of the ranks with this color, ordered by key. Every rank calls it."""
        if color is not None and not 0 <= color < 2**31 or not -(2**31) <= key < 2**31:
            raise ValueError("color must be None or 0 to 2**31 - 1, and key must fit in 32 bits")
        return self._divide("CommSplit", 0, -1 if color is None else operator.index(color), operator.index(key))

    def subgroup(self, ranks: Sequence[int]) -> Comm:
        """Return the communicator of these ranks, in this order. Only they call it."""
        return self._subgroup(ranks, 0)

    def _subgroup(self, ranks: Sequence[int], timeout_ms: int) -> Comm:
        listed = (ctypes.c_int * len(ranks))(*map(self._member, ranks))
        part = self._divide("CommSubgroup", timeout_ms, listed, len(ranks))
        assert part is not None
        return part

    def _divide(self, name: str, timeout_ms: int, *arguments: Any) -> Comm | None:
        part = ctypes.c_void_p()
        check(invoke(name, self._handle, timeout_ms, self._handle, *arguments, part))
        return Comm(part.value, self._world) if part.value else None

    def zeros(self, shape: int | Sequence[int], dtype: Any = np.float32) -> Array:
        """Return zeros on the shared heap, which collectives use without staging: a tensor if dtype is torch's."""
        torch = sys.modules.get("torch")
        for_torch = torch is not None and isinstance(dtype, torch.dtype)
        dimensions, size = _extent(shape, (dtype if for_torch else np.dtype(dtype)).itemsize)
        pointer = ctypes.c_void_p()
        check(self._library.gorunAllocHost(self._handle, size, ctypes.byref(pointer)))
        memory = np.ctypeslib.as_array(ctypes.cast(pointer, ctypes.POINTER(ctypes.c_uint8)), (max(size, 1),))
        # NumPy makes every view refer to the array that wraps the memory.
        weakref.finalize(memory, self._library.gorunFree, pointer).atexit = False  # type: ignore[misc]
        if torch is None or not for_torch:
            return memory[:size].view(dtype).reshape(dimensions)
        return torch.from_numpy(memory)[:size].view(dtype).reshape(dimensions)

    def empty(self, shape: int | Sequence[int], dtype: Any = np.float32) -> DeviceArray:
        """Return an unfilled array on this rank's device, or on the shared heap if the backend has none.

        dtype is NumPy's or torch's, or a name such as "bfloat16". The call is not collective.
        """
        if isinstance(dtype, str) and dtype == "bfloat16":
            name, itemsize = dtype, 2
        else:
            name, itemsize = element(dtype if str(dtype).startswith("torch.") else np.dtype(dtype))
        dimensions, size = _extent(shape, itemsize)
        pointer, self._world.notice = ctypes.c_void_p(), None
        check(self._library.gorunAlloc(self._handle, size, ctypes.byref(pointer)))
        in_plugin = self.placement == "plugin" and self.device is not None
        return DeviceArray(Allocation(pointer.value or 0, self._world, in_plugin), 0, dimensions, name, itemsize)

    def copy(self, out: Array, x: Array, *, async_op: bool = False, stream: int | None = None) -> Work | None:
        """Copy x to out, in or between host and device memory. It is not collective."""
        to, source = operand(out, True), operand(x, False)
        _expect(to, source.length, source)
        arguments = source.address, to.address, source.length * source.width * SIZES[source.code]
        return self._world.perform(self._handle, self._timeout_ms, "Copy", arguments, (source, to), async_op, stream)

    def all_reduce(self, x: Array, op: Op = "sum", *, async_op: bool = False, stream: int | None = None) -> Work | None:
        """Combine every rank's x into every rank's x."""
        a = operand(x, True)
        arguments = a.address, a.address, a.length * a.width, a.code, reduction(op, a)
        return self._world.perform(self._handle, self._timeout_ms, "AllReduce", arguments, (a,), async_op, stream)

    def reduce(
        self, x: Array, root: int = 0, op: Op = "sum", *, async_op: bool = False, stream: int | None = None
    ) -> Work | None:
        """Combine every rank's x into root's x."""
        a = operand(x, root == self.rank)
        arguments = a.address, a.address, a.length * a.width, a.code, reduction(op, a), self._member(root)
        return self._world.perform(self._handle, self._timeout_ms, "Reduce", arguments, (a,), async_op, stream)

    def broadcast(self, x: Array, root: int = 0, *, async_op: bool = False, stream: int | None = None) -> Work | None:
        """Copy root's x to every other rank's."""
        a = operand(x, root != self.rank)
        arguments = a.address, a.length * a.width, a.code, self._member(root)
        return self._world.perform(self._handle, self._timeout_ms, "Broadcast", arguments, (a,), async_op, stream)

    def all_gather(
        self,
        out: Array,
        x: Array,
        *,
        counts: Sequence[int] | None = None,
        async_op: bool = False,
        stream: int | None = None,
    ) -> Work | None:
        """Lay every rank's x end to end in out."""
        return self._shared("AllGather", operand(out, True), operand(x, False), counts, (), async_op, stream)

    def gather(
        self,
        out: Array | None,
        x: Array,
        root: int = 0,
        *,
        counts: Sequence[int] | None = None,
        async_op: bool = False,
        stream: int | None = None,
    ) -> Work | None:
        """Lay every rank's x end to end in root's out. Other ranks' out is ignored."""
        whole = operand(out, True) if self._member(root) == self.rank else None
        return self._shared("Gather", whole, operand(x, False), counts, (self._member(root),), async_op, stream)

    def scatter(
        self,
        out: Array,
        x: Array | None,
        root: int = 0,
        *,
        counts: Sequence[int] | None = None,
        async_op: bool = False,
        stream: int | None = None,
    ) -> Work | None:
        """Give each rank its share of root's x. Other ranks' x is ignored."""
        whole = operand(x, False) if self._member(root) == self.rank else None
        return self._shared("Scatter", whole, operand(out, True), counts, (self._member(root),), async_op, stream)

    def reduce_scatter(
        self,
        out: Array,
        x: Array,
        op: Op = "sum",
        *,
        counts: Sequence[int] | None = None,
        async_op: bool = False,
        stream: int | None = None,
    ) -> Work | None:
        """Combine every rank's x, and give each rank its share."""
        share = operand(out, True)
        return self._shared(
            "ReduceScatter", operand(x, False), share, counts, (reduction(op, share),), async_op, stream
        )

    def _shared(
        self,
        name: str,
        whole: Operand | None,
        share: Operand,
        counts: Sequence[int] | None,
        extra: tuple[int, ...],
        async_op: bool,
        stream: int | None,
    ) -> Work | None:
        """Run an operation between an array with a share for each rank and one with this rank's."""
        sizes: Any = share.length * share.width
        if counts is not None:
            name, sizes = name + "V", self._counts(counts, share)
            _expect(share, counts[self.rank], share)
        if whole is not None:
            _expect(whole, share.length * self.size if counts is None else sum(counts), share)
        buffers = (share.address, whole.address if whole else 0)
        arguments = *(buffers if "Gather" in name else reversed(buffers)), sizes, share.code, *extra
        operands = (share,) if whole is None else (share, whole)
        return self._world.perform(self._handle, self._timeout_ms, name, arguments, operands, async_op, stream)

    def all_to_all(
        self,
        out: Array,
        x: Array,
        *,
        out_counts: Sequence[int] | None = None,
        counts: Sequence[int] | None = None,
        async_op: bool = False,
        stream: int | None = None,
    ) -> Work | None:
        """Send share p of x to rank p, and put what rank p sends in share p of out."""
        to, source = operand(out, True), operand(x, False)
        sizes: tuple[Any, ...]
        if counts is None and out_counts is None:
            if source.length % self.size:
                raise ValueError(f"{source.length} elements do not divide among {self.size} ranks: give counts")
            _expect(to, source.length, source)
            name, sizes = "AllToAll", (source.length // self.size * source.width,)
        elif counts is None or out_counts is None:
            raise ValueError("give both counts and out_counts, or neither")
        else:
            name, sizes = "AllToAllV", (self._counts(counts, to), self._counts(out_counts, to))
            _expect(source, sum(counts), source)
            _expect(to, sum(out_counts), source)
        arguments = source.address, to.address, *sizes, source.code
        return self._world.perform(self._handle, self._timeout_ms, name, arguments, (source, to), async_op, stream)

    def barrier(self, *, async_op: bool = False, stream: int | None = None) -> Work | None:
        """Wait until every rank has called it."""
        return self._world.perform(self._handle, self._timeout_ms, "Barrier", (), (), async_op, stream)

    def send(self, x: Array, peer: int, *, async_op: bool = False, stream: int | None = None) -> Work | None:
        """Send x to peer's next recv from this rank. With async_op, each peer's sends have a stream of their own."""
        return self.batch(sends=[(x, peer)], async_op=async_op, stream=self._lane(stream, async_op, 2 * peer))

    def recv(self, x: Array, peer: int, *, async_op: bool = False, stream: int | None = None) -> Work | None:
        """Fill x from peer's next send to this rank. With async_op, each peer's receives have a stream of their own."""
        return self.batch(recvs=[(x, peer)], async_op=async_op, stream=self._lane(stream, async_op, 2 * peer + 1))

    def _lane(self, stream: int | None, async_op: bool, index: int) -> int | None:
        """Pick from the upper half of the streams, apart for each communicator as far as they go."""
        if stream is not None or not async_op:
            return stream
        return MAX_STREAM - (index + 2 * self.size * self._handle) % ((MAX_STREAM + 1) // 2)

    def batch(
        self,
        *,
        sends: Iterable[tuple[Array, int]] = (),
        recvs: Iterable[tuple[Array, int]] = (),
        async_op: bool = False,
        stream: int | None = None,
    ) -> Work | None:
        """Run (array, peer) sends and receives together, so that none waits for another."""
        listed = [(operand(x, False), peer, 1) for x, peer in sends] + [
            (operand(x, True), peer, 0) for x, peer in recvs
        ]
        transfers = (Transfer * len(listed))(
            *(Transfer(a.address, a.length * a.width, a.code, self._member(peer), send) for a, peer, send in listed)
        )
        operands = [a for a, _, _ in listed]
        return self._world.perform(
            self._handle, self._timeout_ms, "Batch", (transfers, len(listed)), operands, async_op, stream
        )

    def _probe(self, peer: int) -> bool:
        """Report whether peer has started a send from host memory for which no receive has been started."""
        found = ctypes.c_int()
        check(self._library.gorunProbe(ctypes.c_int(peer), ctypes.c_void_p(self._handle), ctypes.byref(found)))
        return bool(found.value)

    def _member(self, rank: int) -> int:
        if not 0 <= rank < self.size:
            raise ValueError(f"rank {rank} is not one of the {self.size} ranks")
        return operator.index(rank)

    def _counts(self, counts: Sequence[int], like: Operand) -> Any:
        if len(counts) != self.size or not all(0 <= count < 2**48 for count in counts):
            raise ValueError(f"counts {list(counts)}: give a number of elements for each of the {self.size} ranks")
        return (ctypes.c_size_t * self.size)(*(count * like.width for count in counts))


def _extent(shape: int | Sequence[int], itemsize: int) -> tuple[tuple[int, ...], int]:
    """Return an array's dimensions, and its size in bytes."""
    dimensions = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    size = math.prod(dimensions) * itemsize
    if min(dimensions, default=0) < 0 or size >= 2**62:
        raise ValueError(f"no array has the shape {dimensions}")
    return dimensions, size


def _expect(x: Operand, length: int, like: Operand) -> None:
    if x.dtype != like.dtype:
        raise TypeError(f"one array holds {x.dtype} and the other {like.dtype}: give both one type")
    if x.length != length:
        raise ValueError(f"an array has {x.length} elements, and must have {length}")
