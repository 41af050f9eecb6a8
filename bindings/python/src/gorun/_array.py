"""Device memory that the backend has allocated."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, NoReturn

from gorun._library import RefusedError, library

if TYPE_CHECKING:
    from gorun._world import World


class Allocation:
    """What gorunAlloc returned. It is freed with the last array that refers to it."""

    def __init__(self, pointer: int, world: World, in_plugin: bool) -> None:
        self.pointer, self.world, self.in_plugin, self._free = pointer, world, in_plugin, library().gorunFree

    def __del__(self) -> None:
        # Closing a world frees its device memory, and another world may have got the same address since.
        if not self.world.closed or self.world.device is None:
            self._free(self.pointer)


class DeviceArray:
    """A contiguous array from `Comm.empty`. Operations take it, and `Comm.copy` fills and reads it.

    Indexing or slicing its first axis gives a view. It cannot be used once its world is closed.
    """

    shape: tuple[int, ...]
    dtype: str
    """The name of the elements' type, such as "float32"."""
    itemsize: int

    def __init__(self, allocation: Allocation, offset: int, shape: tuple[int, ...], dtype: str, itemsize: int) -> None:
        self._allocation, self._offset = allocation, offset
        self.shape, self.dtype, self.itemsize = shape, dtype, itemsize

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def address(self) -> int:
        """The device's address of the first element, for the program's own kernels."""
        if self._allocation.in_plugin:
            raise RefusedError("the array is in a plugin's process, and has no address here: link the backend in")
        return self._pointer()

    def _pointer(self) -> int:
        if self._allocation.world.closed:
            raise ValueError("the array's world is closed: copy it to the host before that")
        return self._allocation.pointer + self._offset

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("the array has no axis")
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> DeviceArray:
        rows = range(len(self))
        if not isinstance(index, slice):
            first, shape = rows[operator.index(index)], self.shape[1:]
        elif rows[index].step == 1:
            first, shape = rows[index].start, (len(rows[index]), *self.shape[1:])
        else:
            raise ValueError("a view must be contiguous: give the slice no step")
        offset = self._offset + first * math.prod(self.shape[1:]) * self.itemsize
        return DeviceArray(self._allocation, offset, shape, self.dtype, self.itemsize)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("NumPy cannot read device memory: fill an array with Comm.copy")

    def __reduce__(self) -> NoReturn:  # a second Allocation would free the memory twice
        raise TypeError("device memory cannot be pickled, or copied by the module copy: use Comm.copy")

    def __repr__(self) -> str:
        return f"<gorun.DeviceArray {self.shape} of {self.dtype}, backend {self._allocation.world.backend}>"
