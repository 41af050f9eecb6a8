"""Publishes the operations of torch's Gloo process groups to gorun's agent. docs/dev/probes.md has the design.

It runs just before torch.distributed.distributed_c10d does. Whatever fails here leaves the program unobserved.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import mmap
import os
import socket
import struct
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch

c10d: Any = torch._C._distributed_c10d
Key: Any = torch._C.DispatchKey

# The layout of a segment, as in segment.go. A record's body follows its number.
RECORD_SIZE = 80
BODY = struct.Struct("qqqii24s16s")
ISSUED, RUNNING, DONE = range(3)
ANY_PEER_SLOT, FIRST_PEER_SLOT = 1, 2
# A blocking allreduce of fewer elements is polled. Most training steps end with one, which a callback would prolong.
CALLBACK_FROM = 1 << 14

# torch's operators, each with gorun's name for it and the position of the argument that holds this rank's share.
OPERATORS = {
    "allreduce_": ("allreduce", 0),
    "allreduce_coalesced_": ("allreduce", 0),
    "reduce_": ("reduce", 0),
    "broadcast_": ("broadcast", 0),
    "allgather_": ("allgather", 1),
    "_allgather_base_": ("allgather", 1),
    "allgather_coalesced_": ("allgather", 1),
    "allgather_into_tensor_coalesced_": ("allgather", 1),
    "gather_": ("gather", 1),
    "scatter_": ("scatter", 0),
    "reduce_scatter_": ("reducescatter", 0),
    "_reduce_scatter_base_": ("reducescatter", 0),
    "reduce_scatter_tensor_coalesced_": ("reducescatter", 0),
    "alltoall_": ("alltoall", 1),
    "alltoall_base_": ("alltoall", 1),
    "barrier": ("barrier", 0),
    "send": ("send", 0),
    "recv_": ("recv", 0),
    "recv_any_source_": ("recv", 0),
}

# An operation's count, root, name and type.
Call = tuple[int, int, bytes, bytes]


@functools.cache
def type_name(dtype: torch.dtype) -> bytes:
    return str(dtype).removeprefix("torch.").encode()


class Group:
    """This rank's segment for one process group. The agent takes the end of the connection for the group's."""

    def __init__(self, name: str, member: int, size: int, devices: set[str]) -> None:
        self.devices, self.pid = devices, os.getpid()
        self.agent = socket.socket(socket.AF_UNIX)
        self.agent.settimeout(10)
        self.agent.connect("\0" + os.environ["GORUN_SOCKET"][1:])
        _, user, _ = struct.unpack("iII", self.agent.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if user != os.geteuid():
            raise PermissionError("the socket is another user's")
        rank = int(os.environ["GORUN_RANK"])
        body = json.dumps({"Rank": rank, "Library": "Gloo", "Group": name, "Member": member, "Size": size}).encode()
        request = struct.pack("<BBHIII", len("probe"), 0, 0x6772, 1, len(body), 0) + b"probe" + body
        self.agent.sendall(request, socket.MSG_NOSIGNAL)
        _, (file,), _, _ = socket.recv_fds(self.agent, 1024, 1)
        try:
            self.memory = mmap.mmap(file, 0)
        finally:
            os.close(file)
        self.numbers = memoryview(self.memory).cast("Q")
        self.ring_length, self.traced = struct.unpack_from("II", self.memory)
        self.ring = FIRST_PEER_SLOT + 2 * size
        self.collectives, self.open = 0, True

    def number(self, slot: int) -> int:
        return self.numbers[slot * RECORD_SIZE // 8]

    def write(self, slot: int, number: int, body: bytes) -> None:
        index = slot * RECORD_SIZE // 8
        if self.numbers[index] <= number:  # else a later operation has the slot; with no call here, the GIL guards it
            self.memory[slot * RECORD_SIZE + 8 : (slot + 1) * RECORD_SIZE] = body
            self.numbers[index] = number

    def close(self) -> None:
        self.open = False
        with contextlib.suppress(OSError), self.agent:
            if os.getpid() == self.pid:
                self.agent.shutdown(socket.SHUT_RDWR)  # a forked child may have the socket too


class Record:
    """One operation in a group's segment."""

    __slots__ = ("call", "group", "issued", "number", "slot")

    def __init__(self, group: Group, slot: int, number: int, call: Call) -> None:
        self.group, self.slot, self.number, self.call = group, slot, number, call
        self.issued = time.monotonic_ns()

    def write(self, state: int, seen: int) -> None:
        count, root, name, dtype = self.call
        self.group.write(self.slot, self.number, BODY.pack(self.issued, seen, count, root, state, name, dtype))

    def finish(self, _future: object = None) -> None:
        self.write(DONE, time.monotonic_ns())


class Poller:
    """Follows asynchronous work. A callback would not do: one that ran during Python's exit would crash it."""

    def __init__(self, interval: float) -> None:
        # Each record has the state to keep, and a test for its end.
        self.pending: dict[Record, tuple[int, Callable[[], bool]]] = {}
        self.exiting = threading.Event()
        self.thread = threading.Thread(target=self.run, args=(interval,), name="gorun-probe", daemon=True)
        self.thread.start()
        atexit.register(self.stop)

    def add(self, record: Record, state: int, finished: Callable[[], bool]) -> None:
        record.write(state, record.issued)
        self.pending[record] = state, finished

    def run(self, interval: float) -> None:
        with contextlib.suppress(Exception):
            while not self.exiting.wait(interval):
                self.poll()

    def poll(self) -> None:
        for record, (state, finished) in self.pending.copy().items():
            if finished():
                record.finish()
            elif record.group.open and (state == RUNNING or record.group.number(record.slot) == record.number):
                record.write(state, time.monotonic_ns())
                continue
            del self.pending[record]  # and with it the work's tensors

    def stop(self) -> None:
        if self.thread.is_alive():  # which it is not in a forked child
            self.exiting.set()
            self.thread.join()
            with contextlib.suppress(Exception):
                self.poll()
            self.pending.clear()


class Probe:
    """Learns of each process group, and from the first that uses Gloo on, sees every operator's call."""

    def __init__(self) -> None:
        self.groups: dict[str, Group] = {}
        # Every call passes BackendSelect. But NCCL's must not pay for Python, and only CPU tensors pass AutogradCPU.
        self.key = "BackendSelect"
        self.library: Any = None
        self.register = c10d._register_process_group
        c10d._register_process_group = self.add_group

    def add_group(self, name: str, process_group: Any) -> None:
        self.register(name, process_group)
        with contextlib.suppress(Exception):
            self.groups.pop(name, None)
            backends = {device.type: process_group._get_backend(device) for device in process_group._device_types}
            devices = {device for device, backend in backends.items() if backend.name() == "gloo"}
            if len(devices) < len(backends) and self.key != "AutogradCPU":
                self.key = "AutogradCPU"
                if self.library is not None:
                    self.library._destroy()
                    self.intercept()
            if process_group.size() == 1 or "cpu" not in devices:
                return
            # Groups that are split off together share a name.
            first_rank = getattr(backends["cpu"].options, "global_ranks_in_group", [])[:1]
            group = Group(f"{name} {first_rank}", process_group.rank(), process_group.size(), devices)
            self.groups[name] = group
            weakref.finalize(process_group, self.drop_group, name, group).atexit = False
            if self.library is None:
                self.poller = Poller(0.001 if group.traced else 0.1)
                self.intercept()

    def drop_group(self, name: str, group: Group) -> None:
        group.close()
        if self.groups.get(name) is group:
            del self.groups[name]

    def intercept(self) -> None:
        self.library = torch.library.Library("c10d", "IMPL")
        for operator, (name, share) in OPERATORS.items():
            if hasattr(torch.ops.c10d, operator):
                kernel = self.kernel(getattr(torch.ops.c10d, operator).default, getattr(Key, self.key), name, share)
                self.library.impl(operator, kernel, self.key, with_keyset=True)

    def kernel(self, operator: Any, key: Any, name: str, share: int) -> Callable[..., Any]:
        positions = {argument.name: i for i, argument in enumerate(operator._schema.arguments)}
        autograd, tracing = key == Key.AutogradCPU, Key.Python

        def observe(keys: Any, *args: Any) -> Any:
            keys = keys.remove(key)
            if autograd:
                keys = keys.add(Key.AutogradOther)  # which has the fallback that this kernel displaced
            # redispatch releases the GIL. Gloo's threads take it while they hold the lock on their queue.
            result = operator.redispatch(keys, *args)
            try:
                if not keys.has(tracing):
                    self.publish(name, args[share], positions, args, result[-1] if type(result) is tuple else result)
            except Exception:
                pass
            return result

        return observe

    def publish(self, name: str, share: Any, positions: dict[str, int], args: tuple[Any, ...], work: Any) -> None:
        group = self.groups[c10d.ProcessGroup.unbox(args[positions["process_group"]]).group_name]
        tensors = share if type(share) is list else [share]
        if not tensors[0].is_cpu and tensors[0].device.type not in group.devices:
            return
        work = c10d.Work.unbox(work)
        root = args[positions["root_rank"]] if "root_rank" in positions else -1
        dtype = b"" if name == "barrier" else type_name(tensors[0].dtype)
        call = sum(map(torch.Tensor.numel, tensors)), root, name.encode(), dtype

        if name in ("send", "recv"):
            peer = positions.get("dst", positions.get("src"))
            return self.publish_transfer(group, work, call, None if peer is None else args[peer])
        record = Record(group, group.ring + group.collectives % group.ring_length, group.collectives + 1, call)
        group.collectives += 1
        try:
            future = work.get_future()
        except RuntimeError:  # some kinds of work have none
            return record.write(ISSUED, 0)
        blocking = positions.get("async_op", len(args)) < len(args) and not args[positions["async_op"]]
        if blocking and (name != "allreduce" or call[0] >= CALLBACK_FROM or group.traced):
            record.write(RUNNING, 0)
            future.add_done_callback(record.finish)
        else:
            self.poller.add(record, RUNNING, future.done)

    def publish_transfer(self, group: Group, work: Any, call: Call, peer: int | None) -> None:
        def record_in(slot: int) -> Record:
            return Record(group, slot, group.number(slot) + 1, call)

        def received() -> bool:
            if not work.is_completed():
                return False
            if work._source_rank() >= 0:
                record_in(FIRST_PEER_SLOT + 2 * work._source_rank() + 1).finish()
            return True

        if peer is None:
            self.poller.add(record_in(ANY_PEER_SLOT), RUNNING, received)
        else:  # it completes only in wait(), so one that is not complete need not be running
            self.poller.add(record_in(FIRST_PEER_SLOT + 2 * peer + (call[2] == b"recv")), ISSUED, work.is_completed)


Probe()
