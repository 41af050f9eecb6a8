"""Describes arrays and tensors to the library, without copying them."""

import sys
from typing import Any, NamedTuple

import numpy as np

from gorun._array import DeviceArray
from gorun._dlpack import borrow

_UINT8 = 2
TYPES = {
    "int8": 1, "uint8": _UINT8, "int32": 3, "uint32": 4, "int64": 5, "uint64": 6,
    "float16": 7, "bfloat16": 8, "float32": 9, "float64": 10,
}  # fmt: skip
SIZES = {1: 1, 2: 1, 3: 4, 4: 4, 5: 8, 6: 8, 7: 2, 8: 2, 9: 4, 10: 8}
"""The bytes in an element of each of the library's types."""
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
    """The device's index, or None for host memory."""
    owner: object
    torch_device: Any = None
    """The torch.device of a tensor that is not on the CPU."""


def element(dtype: Any) -> tuple[str, int]:
    """Return the name and the size of NumPy's or torch's dtype."""
    if getattr(dtype, "hasobject", False):
        raise TypeError("an array of Python objects cannot be sent: pickle them into an array of bytes")
    return str(dtype).removeprefix("torch."), dtype.itemsize


def _layout(name: str, itemsize: int) -> tuple[str, int, int]:
    if name in TYPES:
        return name, TYPES[name], 1
    return (name, TYPES[_COMPLEX[name]], 2) if name in _COMPLEX else (name, _UINT8, itemsize)


def operand(x: Any, written: bool) -> Operand:
    """Describe a tensor, an array, or anything else that offers the buffer protocol or DLPack."""
    torch, place = sys.modules.get("torch"), None
    if torch is not None and isinstance(x, torch.Tensor):
        reachable = x.is_cpu or x.is_cuda or x.device.type == accelerator()
        if x.layout is not torch.strided or not reachable or x.is_quantized:
            raise TypeError(
                f"gorun takes dense tensors on the CPU or the accelerator, not a {x.layout} {x.dtype} one on {x.device}"
            )
        if not x.is_contiguous() or x.is_conj() or x.is_neg():
            raise ValueError("the tensor is not contiguous, or is a lazy view: pass a .contiguous() or .clone() of it")
        address, length, place = x.data_ptr(), x.numel(), None if x.is_cpu else x.device
    else:
        if not isinstance(x, np.ndarray):
            try:
                x = np.asarray(memoryview(x))
            except (TypeError, BufferError):  # some libraries offer the protocol for their host arrays alone
                return _without_buffer(x, written)
        if not x.flags.c_contiguous:
            raise ValueError("the array is not C-contiguous: pass numpy.ascontiguousarray(x), and copy the result back")
        if written and not x.flags.writeable:
            raise ValueError("the array is read-only, and the operation writes to it: pass a copy")
        address, length = x.__array_interface__["data"][0], x.size
    layout = _layouts.get(x.dtype) or _layouts.setdefault(x.dtype, _layout(*element(x.dtype)))
    return Operand(address, length, *layout, None if place is None else place.index, x, place)


def _without_buffer(x: Any, written: bool) -> Operand:
    if isinstance(x, DeviceArray):
        return Operand(x._pointer(), x.size, *_layout(x.dtype, x.itemsize), x._allocation.world.device, x)
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"gorun takes NumPy arrays, PyTorch tensors and DLPack, not {type(x).__name__}") from None
    loan = borrow(x, written)
    return Operand(loan.address, loan.length, *_layout(loan.dtype, loan.itemsize), loan.device, loan.capsule)


def accelerator() -> str | None:
    """Return the type of device that torch, which must be imported, has beside the CPU, such as "cuda" or "npu"."""
    torch = sys.modules["torch"]
    device = torch.accelerator.current_accelerator() if hasattr(torch, "accelerator") else torch.device("cuda")
    return None if device is None else str(device.type)


def finish_current_stream(device: Any) -> None:
    """Wait on the host for torch's current stream on a device."""
    sys.modules["torch"].get_device_module(device).current_stream(device).synchronize()


def reduction(op: str, x: Operand) -> int:
    """Return the library's number for op, if that can combine x's elements."""
    if op not in REDUCTIONS:
        raise ValueError(f"unknown reduction {op!r}: use {', '.join(REDUCTIONS)}")
    if x.dtype not in TYPES and not (x.dtype in _COMPLEX and op in ("sum", "avg")):
        raise TypeError(f"cannot take the {op} of {x.dtype}: convert it to one of {', '.join(TYPES)}")
    return REDUCTIONS[op]
