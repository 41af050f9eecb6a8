"""Importing this adds the backend "gorun" to torch.distributed.

import gorun.torch
torch.distributed.init_process_group("gorun")
"""

from typing import Any

import torch.distributed as dist

from gorun._comm import init
from gorun.torch._group import ProcessGroup
from gorun.torch._timeout import Timeout

__all__ = ["ProcessGroup"]


def _create(options: Any, _backend_options: object) -> ProcessGroup:
    if options.global_ranks_in_group:
        world = dist.group.WORLD
        if not isinstance(world, ProcessGroup):
            raise RuntimeError('a "gorun" group needs the default group on gorun too: use init_process_group("gorun")')
        with Timeout(world.comm, options.timeout.total_seconds()):
            return ProcessGroup(world.comm.subgroup(options.global_ranks_in_group), options.timeout)
    comm = init()
    if (comm.rank, comm.size) != (options.group_rank, options.group_size):
        comm.close()
        raise RuntimeError(
            f"torch has rank {options.group_rank} of {options.group_size}, and gorun {comm.rank} of {comm.size}: "
            "start the job with gorun or python -m gorun, and let init_process_group read the rank from the environment"
        )
    return ProcessGroup(comm, options.timeout)


dist.Backend.register_backend("gorun", _create, extended_api=True, devices=["cpu", "cuda"])
