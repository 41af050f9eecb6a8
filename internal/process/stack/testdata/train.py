"""Rank 1 waits for a DataLoader worker that is stuck, while the others wait for rank 1."""

import os
import sys
import time

import torch
import torch.distributed as dist


class Stuck(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        time.sleep(1000)  # worker


rank, size = int(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo", init_method="file://" + sys.argv[1], rank=rank, world_size=size)
# Copies of a rank have its libraries and its stack, and start much sooner than ranks do.
for _ in range(int(sys.argv[4])):
    if os.fork() == 0:
        break
print("ready", os.getpid(), flush=True)
if rank == 1:
    next(iter(torch.utils.data.DataLoader(Stuck(), num_workers=1, multiprocessing_context="fork")))  # loader
dist.all_reduce(torch.ones(1))  # all_reduce
