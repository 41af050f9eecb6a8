"""The flight recorder. That of torch takes entries only from C++, so this one adds gorun's to its dumps."""

import collections
import itertools
import json
import os
import pickle
import warnings
from collections.abc import Callable
from time import time_ns
from typing import Any

import torch
from torch import Tensor

_DEFAULT_CAPACITY = 2000
# An entry is a list of these. Every operation makes one, so it is kept cheap and worded only in a dump.
_TRAIL, _NAME, _COLLECTIVES, _TRANSFERS, _CREATED, _INPUTS, _OUTPUTS, _ON_HOST, ENDED = range(9)
# torch's C++ names for the types. The rest are Python's with a capital.
_TYPE_NAMES = {
    "float32": "Float", "float64": "Double", "float16": "Half", "bfloat16": "BFloat16", "uint8": "Byte",
    "int8": "Char", "int16": "Short", "int32": "Int", "int64": "Long", "uint16": "UInt16", "uint32": "UInt32",
    "uint64": "UInt64", "complex64": "ComplexFloat", "complex128": "ComplexDouble",
}  # fmt: skip


def _setting(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


_capacity = _setting("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_entries: collections.deque[list[Any]] = collections.deque(
    maxlen=int(_capacity) if _capacity.isdecimal() else _DEFAULT_CAPACITY
)
# Far from the numbers that torch gives its own groups.
_group_ids = itertools.count(1 << 20)


class Trail:
    """One group's part in the recorder, and its sequence numbers."""

    def __init__(self, rank: int, size: int) -> None:
        self.id, self.rank, self.ranks = next(_group_ids), rank, list(range(size))
        self.name = self.description = ""
        self.collectives = self.transfers = self.timeout_ms = 0

    def record(self, name: str, inputs: list[Tensor], outputs: list[Tensor], transfer: bool) -> list[Any]:
        """Add an entry. The caller sets entry[ENDED] to the time at which it sees the operation's end."""
        if transfer:
            self.transfers += 1
        else:
            self.collectives += 1
        read = [(x.shape, x.dtype) for x in inputs]
        written = read if outputs is inputs else [(x.shape, x.dtype) for x in outputs]
        on_host = not inputs or inputs[0].is_cpu
        _entries.append(
            entry := [self, name, self.collectives, self.transfers, time_ns(), read, written, on_host, None]
        )
        return entry

    def record_in_place(self, name: str, x: Tensor) -> list[Any]:
        """Do as record does, for a collective on one CPU tensor."""
        self.collectives += 1
        both = ((x.shape, x.dtype),)
        _entries.append(entry := [self, name, self.collectives, self.transfers, time_ns(), both, both, True, None])
        return entry

    def failed(self) -> None:
        """Write a dump, if the user has named a file for it."""
        if prefix := _setting("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE"):
            try:
                with open(f"{prefix}{self.ranks[self.rank]}", "wb") as file:
                    file.write(torch._C._distributed_c10d._dump_fr_trace())  # type: ignore[attr-defined]
            except OSError as error:  # the operation's own failure matters more
                warnings.warn(f"the flight recorder's dump cannot be written: {error}", stacklevel=1)


def _worded(number: int, entry: list[Any], never: int | None) -> dict[str, Any]:
    trail, name, ended = entry[_TRAIL], entry[_NAME], entry[ENDED]
    worded = {
        "record_id": number, "pg_id": trail.id, "process_group": (trail.name, trail.description),
        "collective_seq_id": entry[_COLLECTIVES], "p2p_seq_id": entry[_TRANSFERS],
        "op_id": entry[_COLLECTIVES] + entry[_TRANSFERS], "is_p2p": name.startswith(("send", "recv")),
        # torchfrtrace refuses an entry from a library that it does not know.
        "profiling_name": ("gloo:" if entry[_ON_HOST] else "nccl:") + name,
        "state": "completed" if ended and entry[_ON_HOST] else "scheduled", "retired": bool(ended),
        "time_created_ns": entry[_CREATED], "time_discovered_started_ns": never,
        "time_discovered_completed_ns": ended or never, "timeout_ms": trail.timeout_ms,
        "thread_id": "", "thread_name": "", "frames": [],
    }  # fmt: skip
    for side, tensors in (("input", entry[_INPUTS]), ("output", entry[_OUTPUTS])):
        types = [str(dtype).removeprefix("torch.") for _, dtype in tensors]
        worded[f"{side}_sizes"] = [list(shape) for shape, _ in tensors]
        worded[f"{side}_dtypes"] = [_TYPE_NAMES.get(name, name.capitalize()) for name in types]
    return worded


def _extend(dump: dict[str, Any], with_entries: bool, only_active: bool, for_json: bool) -> dict[str, Any]:
    entries, number, never = _entries.copy(), str if for_json else int, 0 if for_json else None
    for trail in {entry[_TRAIL] for entry in entries}:
        done = [entry[_COLLECTIVES] for entry in entries if entry[_TRAIL] is trail and entry[ENDED]]
        dump["pg_config"][trail.name] = {"name": trail.name, "desc": trail.description, "ranks": str(trail.ranks)}
        dump["pg_status"][str(trail.id)] = {
            "last_enqueued_collective": number(trail.collectives),
            "last_started_collective": number(-1),
            "last_completed_collective": number(max(done, default=-1)),
        }
    if with_entries:
        ours = [_worded(i, entry, never) for i, entry in enumerate(entries) if not (only_active and entry[ENDED])]
        dump["entries"] = sorted([*dump.get("entries", []), *ours], key=lambda entry: entry["time_created_ns"])
    return dump


def dump_pickle(
    original: Callable[..., bytes],
    includeCollectives: bool | None = None,
    includeStackTraces: bool | None = None,
    onlyActive: bool | None = None,
) -> bytes:
    dump = original(includeCollectives, includeStackTraces, onlyActive)
    if not _entries:
        return dump
    return pickle.dumps(_extend(pickle.loads(dump), includeCollectives is not False, bool(onlyActive), False))


def dump_json(
    original: Callable[..., bytes], includeCollectives: bool | None = None, onlyActive: bool | None = None
) -> bytes:
    dump = original(includeCollectives, onlyActive)
    if not _entries:
        return dump
    return json.dumps(_extend(json.loads(dump), includeCollectives is not False, bool(onlyActive), True)).encode()
