"""Describes arrays and tensors to the library, without copying them."""

import sys
from typing import Any, NamedTuple

import numpy as np

_UINT8 = 2
TYPES = {
    "int8": 1, "uint8": _UINT8, "int32": 3, "uint32": 4, "int64": 5, "uint64": 6,
    "float16": 7, "bfloat16": 8, "float32": 9, "float64": 10,
}  # fmt: skip
_COMPLEX = {"complex64": "float32", "complex128": "float64"}
REDUCTIONS = {"sum": 1, "prod": 2, "min": 3, "max": 4, "avg": 5}

# By NumPy's or torch's dtype: its name, the library's type, and how many of those make one element.
_layouts: dict[object, tuple[str, int, int]] = {}


class Operand(NamedTuple):
    address: int
    length: int
    """The number of elements, as the program counts them."""
    dtype: str
    code: int
    width: int
    """How many of the library's elements make one of the program's."""
    device: int | None
    """The GPU's index, or None for host memory."""
    owner: object


def _layout(dtype: Any) -> tuple[str, int, int]:
    name = str(dtype).removeprefix("torch.")
    if getattr(dtype, "hasobject", False):
        raise TypeError("an array of Python objects cannot be sent: pickle them into an array of bytes")
    if name in TYPES:
        layout = name, TYPES[name], 1
    elif name in _COMPLEX:
        layout = name, TYPES[_COMPLEX[name]], 2
    else:
        layout = name, _UINT8, dtype.itemsize
    _layouts[dtype] = layout
    return layout


def operand(x: Any, written: bool) -> Operand:
    """Describe a tensor, an array, or anything else that offers the buffer protocol."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(x, torch.Tensor):
        if x.layout is not torch.strided or not (x.is_cpu or x.is_cuda) or x.is_quantized:
            raise TypeError(f"gorun takes dense CPU and CUDA tensors, not a {x.layout} {x.dtype} tensor on {x.device}")
        if not x.is_contiguous() or x.is_conj() or x.is_neg():
            raise ValueError("the tensor is not contiguous, or is a lazy view: pass a .contiguous() or .clone() of it")
        address, length, device = x.data_ptr(), x.numel(), x.get_device() if x.is_cuda else None
    else:
        if not isinstance(x, np.ndarray):
            try:
                x = np.asarray(memoryview(x))
            except TypeError:
                raise TypeError(f"gorun takes NumPy arrays and PyTorch tensors, not {type(x).__name__}") from None
        if not x.flags.c_contiguous:
            raise ValueError("the array is not C-contiguous: pass numpy.ascontiguousarray(x), and copy the result back")
        if written and not x.flags.writeable:
            raise ValueError("the array is read-only, and the operation writes to it: pass a copy")
        address, length, device = x.__array_interface__["data"][0], x.size, None
    return Operand(address, length, *(_layouts.get(x.dtype) or _layout(x.dtype)), device, x)


def reduction(op: str, x: Operand) -> int:
    """Return the library's number for op, if that can combine x's elements."""
    if op not in REDUCTIONS:
        raise ValueError(f"unknown reduction {op!r}: use {', '.join(REDUCTIONS)}")
    if x.dtype not in TYPES and not (x.dtype in _COMPLEX and op in ("sum", "avg")):
        raise TypeError(f"cannot take the {op} of {x.dtype}: convert it to one of {', '.join(TYPES)}")
    return REDUCTIONS[op]
