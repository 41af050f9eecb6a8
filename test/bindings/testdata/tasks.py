"""Sums the ranks of tasks that srun has started."""

import os

import torch
import torch.distributed as dist

dist.init_process_group("gorun", rank=int(os.environ["SLURM_PROCID"]), world_size=int(os.environ["SLURM_NTASKS"]))
dist.all_reduce(x := torch.full((100_000,), dist.get_rank() + 1))
os.write(1, f"{os.uname().nodename} has {x.unique().tolist()}\n".encode())
dist.destroy_process_group()
