"""Collectives on NumPy arrays and PyTorch tensors, for the ranks of a gorun job.

    world = gorun.init()
    world.all_reduce(x)

`import gorun.torch` adds the backend "gorun" to torch.distributed.
"""

from gorun._array import DeviceArray
from gorun._comm import Comm, init
from gorun._library import AbortedError, Error, InvalidArgumentError, RefusedError
from gorun._work import Work

__version__ = "0.1.0"

__all__ = ["AbortedError", "Comm", "DeviceArray", "Error", "InvalidArgumentError", "RefusedError", "Work", "init"]
