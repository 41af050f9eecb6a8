"""Trains for 200 steps with DDP over Gloo. Prints the rank, the step and the averaged gradient, which is 3."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
layer = torch.nn.Linear(1, 1, bias=False)
model = torch.nn.parallel.DistributedDataParallel(layer)
for step in range(1, 201):
    model.zero_grad()
    model(torch.tensor([2.0 * (dist.get_rank() + 1)])).sum().backward()
    assert layer.weight.grad is not None
    print(dist.get_rank(), step, int(layer.weight.grad), flush=True)
    time.sleep(0.02)
dist.destroy_process_group()
