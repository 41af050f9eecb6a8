"""A group such as "cpu:gorun,cuda:nccl", in which other backends serve some kinds of device."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from gorun._comm import Comm
from gorun._operand import accelerator
from gorun.torch._group import ProcessGroup, device_in_use

# The methods whose first arguments are tensors, or lists of them.
_OPERATIONS = """
    allreduce allreduce_coalesced reduce broadcast gather scatter send recv recv_anysource
    allgather allgather_coalesced allgather_into_tensor_coalesced _allgather_base
    all_gather_single all_gather_single_coalesced
    reduce_scatter reduce_scatter_tensor_coalesced _reduce_scatter_base
    reduce_scatter_single reduce_scatter_single_coalesced
    alltoall alltoall_base all_to_all_single
""".split()


class MixedGroup(ProcessGroup):
    """Passes the operations on those devices to `rest`, an ordinary group of the same ranks."""

    def __init__(self, comm: Comm, timeout: timedelta, rest: Any) -> None:
        super().__init__(comm, timeout)
        self._rest, self._their_devices = rest, {device.type for device in rest._device_types}
        for device in rest._device_types:  # for torch's C++, which does not ask _get_backend
            backend = rest._get_backend(device)
            kind = dist.Backend.backend_type_map.get(backend.name(), dist.ProcessGroup.BackendType.CUSTOM)
            self._register_backend(device, kind, backend)

    @property
    def _device_types(self) -> list[torch.device]:
        return [*super()._device_types, *self._rest._device_types]

    def _get_backend(self, device: torch.device) -> Any:
        return self._rest._get_backend(device) if device.type in self._their_devices else self

    def set_timeout(self, timeout: timedelta) -> None:
        super().set_timeout(timeout)
        self._rest.set_timeout(timeout)

    def shutdown(self) -> None:
        super().shutdown()
        self._rest.shutdown()

    def abort(self) -> None:
        self._rest.abort()
        super().abort()

    def barrier(self, opts: Any = None) -> Any:
        if opts is not None and opts.device is not None and opts.device.type in self._their_devices:
            return self._rest.barrier(opts)
        if accelerator() in self._their_devices and (module := device_in_use()):
            module.current_stream().synchronize()  # as torch's NCCL barrier does
        return super().barrier(opts)

    def _batched(self, device: torch.device, issue: Callable[[], list[Any]]) -> list[Any]:
        if device.type not in self._their_devices or not self._get_backend(device).supports_coalescing:
            return super()._batched(device, issue)
        self._rest._start_coalescing(device)
        try:
            issue()
        finally:
            together = self._rest._end_coalescing(device)
        return [together]


def _first_tensor(x: Any) -> torch.Tensor | None:
    if isinstance(x, list | tuple):
        return next((found for item in x if (found := _first_tensor(item)) is not None), None)
    return x if isinstance(x, torch.Tensor) else None


def _routed(name: str) -> Callable[..., Any]:
    ours = getattr(ProcessGroup, name)

    def operation(self: MixedGroup, *arguments: Any, **keywords: Any) -> Any:
        x = _first_tensor(arguments)
        if x is not None and x.device.type in self._their_devices:
            return getattr(self._rest, name)(*arguments, **keywords)
        return ours(self, *arguments, **keywords)

    return operation


for _name in _OPERATIONS:
    setattr(MixedGroup, _name, _routed(_name))
