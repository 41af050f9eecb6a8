"""Reads what an array offers through DLPack."""

import ctypes
import math
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object
from typing import Any, NamedTuple

_READ_ONLY, _COPIED = 1, 2
_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6
# Plain host memory, and that which CUDA or ROCm has pinned.
_ON_HOST = {1, 3, 11}
# These give a handle in place of an address.
_OPAQUE = {4: "OpenCL", 7: "Vulkan", 8: "Metal", 15: "WebGPU"}


class _Tensor(ctypes.Structure):
    """DLTensor, with which a DLManagedTensor starts."""

    _fields_ = (
        ("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32),
        ("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16),
        ("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64),
    )  # fmt: skip


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned"""

    _fields_ = (
        ("major", c_uint32), ("minor", c_uint32), ("context", c_void_p), ("deleter", c_void_p),
        ("flags", c_uint64), ("tensor", _Tensor),
    )  # fmt: skip


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class Loan(NamedTuple):
    address: int
    length: int
    dtype: str
    itemsize: int
    device: int | None
    capsule: object
    """The memory lasts as long as this. It is never marked as used, so its own destructor gives the memory back."""


def borrow(x: Any, written: bool) -> Loan:
    """Describe x's own memory. Since no stream is named, x puts its unfinished work before the default stream's."""
    try:
        capsule = x.__dlpack__(max_version=(1, 0), copy=False)
    except TypeError:  # the protocol's way of saying that x knows no versions
        capsule = x.__dlpack__()
    tensor = _open(capsule, written)
    if tensor.device_type in _OPAQUE:
        raise TypeError(f"an array in {_OPAQUE[tensor.device_type]} memory has no address: copy it to the host")
    if tensor.bits % 8 or tensor.lanes != 1:
        raise TypeError(f"the array's elements are {tensor.lanes} x {tensor.bits} bits: view them as bytes")
    shape = tensor.shape[: tensor.ndim]
    if tensor.strides and 0 not in shape:
        for axis, extent in enumerate(shape):
            if extent > 1 and tensor.strides[axis] != math.prod(shape[axis + 1 :]):
                raise ValueError("the array is not C-contiguous: pass a contiguous copy, and copy the result back")
    family = _TYPE_NAMES.get(tensor.code, f"dlpack{tensor.code}_")
    dtype = "bool" if tensor.code == _BOOL else f"{family}{tensor.bits}"
    device = None if tensor.device_type in _ON_HOST else tensor.device_id
    return Loan((tensor.data or 0) + tensor.byte_offset, math.prod(shape), dtype, tensor.bits // 8, device, capsule)


def _open(capsule: object, written: bool) -> Any:
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, name))
    managed = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise TypeError(f"the array speaks DLPack {managed.major}, and gorun 1: convert it to another library's array")
    if written and managed.flags & (_READ_ONLY | _COPIED):
        raise ValueError("the array is read-only, and the operation writes to it: pass one from Comm.empty")
    return managed.tensor
