"""The allreduce of a CPU tensor, straight from the tensor to the library."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_char_p, c_void_p
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from gorun._blocking import caller, function_address, native
from gorun._comm import Comm, Op
from gorun._library import check, library
from gorun._operand import REDUCTIONS, TYPES

_CODES = {getattr(torch, name): code for name, code in TYPES.items()}


def is_plain(x: torch.Tensor) -> bool:
    """Report whether the library can reduce x where it lies in host memory."""
    return x.dtype in _CODES and x.is_cpu and x.layout is torch.strided and x.is_contiguous() and not x.is_neg()


def plain_all_reduce(comm: Comm) -> Callable[[torch.Tensor, int], None]:
    """Return a function of a plain tensor and a reduction's number."""
    call, function = caller(), function_address("AllReduce")

    def all_reduce(x: torch.Tensor, reduction: int) -> None:
        address, handle, code = x.data_ptr(), comm._handle, _CODES[x.dtype]
        if result := call(function, handle, comm._timeout_ms, address, address, x.numel(), code, reduction, handle, 0):
            check(result)

    return all_reduce


def direct_all_reduce(group: Any = None, op: Op = "sum") -> Callable[[torch.Tensor], torch.Tensor]:
    """Return a function that reduces a CPU tensor over the group, in place, and returns the tensor.

    The function blocks, and torch.compile can trace it. It leaves out torch.distributed, so it does not wait for the
    group's unfinished operations, and neither autograd nor the flight recorder sees it.
    """
    comm = getattr(dist.group.WORLD if group is None else group, "comm", None)
    if not isinstance(comm, Comm):
        raise ValueError('the group must have the backend "gorun": call init_process_group("gorun") first')
    if op not in REDUCTIONS:
        raise ValueError(f"unknown reduction {op!r}: use {', '.join(REDUCTIONS)}")
    plain, operator, reduction = plain_all_reduce(comm), _operator(), REDUCTIONS[op]

    def all_reduce(x: torch.Tensor) -> torch.Tensor:
        # torch's dispatcher takes longer than a small allreduce does.
        if not torch.compiler.is_compiling() and type(x) is torch.Tensor and is_plain(x):
            plain(x, reduction)
        else:
            operator(x, comm._handle, reduction, comm._timeout_ms)
        return x

    return all_reduce


@functools.cache
def _operator() -> Any:
    """Define torch.ops.gorun.all_reduce_, whose kernel is in native/operator.c."""
    torch.library.define("gorun::all_reduce_", "(Tensor(a!) x, int comm, int reduction, int timeout_ms) -> ()")
    torch.library.register_fake("gorun::all_reduce_", lambda x, comm, reduction, timeout_ms: None)
    libtorch = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))
    register = native().gorun_python_register_operator
    register.restype = c_char_p
    if missing := register(c_void_p(libtorch._handle), c_void_p(library()._handle)):
        raise RuntimeError(f"the direct operator needs {missing.decode()}: use PyTorch 2.10 or later")
    return torch.ops.gorun.all_reduce_.default
