"""Makes "gorun" a backend of torch.distributed.

Only a group written in Python can serve several versions of torch from one wheel, and torch takes such a group for a
stranger in a few functions. Those are wrapped here. Each wrapper passes other backends' calls on unchanged.
"""

import functools
import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from gorun.torch import _recorder
from gorun.torch._group import DEVICES, ProcessGroup, all_devices
from gorun.torch._meeting import join_group
from gorun.torch._mixed import MixedGroup

c10d: Any = dist.distributed_c10d


def register() -> None:
    dist.Backend.register_backend("gorun", None, extended_api=True, devices=DEVICES)
    # While any plugin is listed, torch gives "cpu:gloo" no default backend. _new_group lists this one briefly.
    del dist.Backend._plugins["GORUN"]
    _wrap("_new_process_group_helper", _new_group, c10d)
    _wrap("batch_isend_irecv", _batch_isend_irecv, c10d, dist)
    _wrap("monitored_barrier", _monitored_barrier, c10d, dist)
    _wrap("_set_pg_timeout", _set_pg_timeout, c10d)
    _wrap("_dump_fr_trace", _recorder.dump_pickle, torch._C._distributed_c10d)
    _wrap("_dump_fr_trace_json", _recorder.dump_json, torch._C._distributed_c10d)


def _wrap(name: str, replacement: Callable[..., Any], *modules: Any) -> None:
    """Replace a function of the modules with one that gets the original as its first argument."""
    original = getattr(modules[0], name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return replacement(original, *arguments, **keywords)

    for module in modules:
        setattr(module, name, wrapper)


def _new_group(original: Callable[..., Any], *positional: Any, **keywords: Any) -> Any:
    """Make the group. Left alone, torch would drop the other backends of "cpu:gorun,cuda:nccl" once it has gorun's."""
    arguments = inspect.signature(original).bind(*positional, **keywords).arguments
    if "gorun" not in str(arguments["backend"]).lower():
        return original(*positional, **keywords)
    # register_backend would make gorun the accelerator's default, in place of the vendor's own backend.
    dist.Backend.backend_capability["gorun"] = all_devices()
    backends = c10d.BackendConfig(arguments["backend"]).get_device_backend_map()
    devices = [device for device, backend in backends.items() if backend == "gorun"]
    others = [f"{device}:{backend}" for device, backend in backends.items() if backend != "gorun"]
    if not devices:
        return original(*positional, **keywords)
    rest = None
    if others:
        rest, store = original(**{**arguments, "backend": dist.Backend(",".join(others))})
        if rest is dist.GroupMember.NON_GROUP_MEMBER or isinstance(rest, ProcessGroup):  # one may be found by its tag
            return rest, store
        _unregister(rest)
        arguments["backend"] = dist.Backend(",".join([f"{device}:gorun" for device in devices] + others))
        arguments["device_id"] = None

    def create(options: Any, _backend_options: object) -> ProcessGroup:
        comm, lifeline = join_group(options, devices)
        group = ProcessGroup(comm, options.timeout) if rest is None else MixedGroup(comm, options.timeout, rest)
        group._adopt(devices, options.global_ranks_in_group, lifeline)
        return group

    dist.Backend._plugins["GORUN"] = dist.Backend._BackendPlugin(create, True)
    try:
        return original(**arguments)
    finally:
        del dist.Backend._plugins["GORUN"]


def _unregister(group: dist.ProcessGroup) -> None:
    """Take a new group off torch's books, and leave it running."""
    world = c10d._world
    c10d._unregister_process_group(group.group_name)
    for table in (world.pg_map, world.pg_names, world.pg_backend_config, world.pg_to_tag):
        del table[group]
    for tagged in world.tags_to_pg.values():
        if group in tagged:
            tagged.remove(group)


def _batch_isend_irecv(original: Callable[..., Any], p2p_op_list: Any) -> Any:
    """torch passes the transfers to a Python group one by one, and NCCL must get them together."""
    first = p2p_op_list[0] if isinstance(p2p_op_list, list) and p2p_op_list else None
    if isinstance(first, dist.P2POp) and isinstance(first.group, ProcessGroup):
        return first.group._batched(first.tensor.device, lambda: original(p2p_op_list))
    return original(p2p_op_list)


def _monitored_barrier(
    original: Callable[..., Any], group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
) -> Any:
    """torch refuses every backend but Gloo."""
    chosen = dist.group.WORLD if group is None else group
    if not isinstance(chosen, ProcessGroup):
        return original(group, timeout, wait_all_ranks)
    return chosen.monitored_barrier(
        timedelta(seconds=timeout) if isinstance(timeout, float) else timeout, wait_all_ranks
    )


def _set_pg_timeout(original: Callable[..., Any], timeout: timedelta, group: Any = None) -> Any:
    """torch passes over every backend but Gloo and NCCL."""
    chosen = dist.group.WORLD if group is None else group
    return chosen.set_timeout(timeout) if isinstance(chosen, ProcessGroup) else original(timeout, group)
