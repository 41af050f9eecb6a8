"""Sums the ranks with Gloo. With an argument, the last rank fails once after doing so."""

import os
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total: torch.Tensor = torch.tensor([dist.get_rank()])
dist.all_reduce(total)
restarts: str = os.environ["TORCHELASTIC_RESTART_COUNT"]
if len(sys.argv) > 1 and restarts == "0" and dist.get_rank() == dist.get_world_size() - 1:
    os._exit(1)
dist.barrier()
sys.stdout.write(f"{dist.get_rank()} sum {int(total)} restarts {restarts}\n")
dist.destroy_process_group()
