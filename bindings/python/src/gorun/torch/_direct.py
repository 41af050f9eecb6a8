"""The allreduce of a CPU tensor, straight from the tensor to the library."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_char_p, c_void_p, py_object
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from gorun._blocking import caller, function_address, native
from gorun._comm import Comm, Op
from gorun._library import check, library
from gorun._operand import REDUCTIONS

DECLINED = -1


@functools.cache
def reducer() -> Callable[[int, int, int, torch.Tensor], int]:
    """Return reduce(comm, timeout_ms, reduction, x) of native/tensor.c, whose result is the library's.

    It is DECLINED unless x can be reduced where it lies in host memory, and torch has DLPack's table of C functions.
    """
    caller()  # starts the thread that watches the calls
    make, table = native().gorun_python_reduce, getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    make.restype, make.argtypes = py_object, [py_object, py_object, py_object, c_void_p]
    reduce: Callable[..., int] = make(torch.Tensor, torch.Tensor.is_neg, table, function_address("AllReduce"))
    return reduce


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
    reduce, operator, reduction, compiling = reducer(), _operator(), REDUCTIONS[op], torch.compiler.is_dynamo_compiling

    def all_reduce(x: torch.Tensor) -> torch.Tensor:
        # torch's dispatcher takes longer than a small allreduce does. Other tracers pass subclasses.
        if compiling() or (result := reduce(comm._handle, comm._timeout_ms, reduction, x)) == DECLINED:
            operator(x, comm._handle, reduction, comm._timeout_ms)
        elif result:
            check(result)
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
