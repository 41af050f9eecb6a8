"""Trains with DDP over Gloo, from a checkpoint if there is one, and prints the loss.

The file step shows the progress, and training waits at the step that the file limit names.
"""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEPS = 200

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
inputs = torch.randn(STEPS, size, 4, dtype=torch.float64)
targets = inputs.sum(dim=2, keepdim=True).tanh()
model = torch.nn.Linear(4, 1, dtype=torch.float64)
first = 0
if os.path.exists("checkpoint"):
    first, weights = torch.load("checkpoint")
    model.load_state_dict(weights)
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(parallel.parameters(), lr=0.005)
for step in range(first, STEPS):
    while step >= int(Path("limit").read_text() or 0):
        time.sleep(0.1)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(parallel(inputs[step, rank]), targets[step, rank]).backward()
    optimizer.step()
    if rank == 0:
        torch.save((step + 1, model.state_dict()), "draft")
        os.replace("draft", "checkpoint")
        Path("step").write_text(str(step + 1))
    time.sleep(0.02)
if rank == 0:
    loss = torch.nn.functional.mse_loss(model(inputs), targets).item()
    print(f"loss {loss:.12f} after {os.environ['TORCHELASTIC_RESTART_COUNT']} restarts")
dist.destroy_process_group()
