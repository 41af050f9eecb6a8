"""Trains a linear model with DDP on Gloo, from a checkpoint if there is one.

Usage: ddp.py CHECKPOINT [STEP]. On the first attempt, rank 1 raises at STEP.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record
from torch.nn.parallel import DistributedDataParallel

STEPS = 10


@record
def main(checkpoint: str, failing_step: int) -> None:
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    inputs = torch.randn(64, 4, dtype=torch.float64)
    targets = inputs.sum(dim=1, keepdim=True)
    model = torch.nn.Linear(4, 1, dtype=torch.float64)
    first = 0
    if os.path.exists(checkpoint):
        first, weights = torch.load(checkpoint)
        model.load_state_dict(weights)
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(parallel.parameters(), lr=0.1)
    for step in range(first, STEPS):
        if (rank, step, os.environ["TORCHELASTIC_RESTART_COUNT"]) == (1, failing_step, "0"):
            raise RuntimeError(f"planned failure at step {step}")
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(parallel(inputs[rank::size]), targets[rank::size]).backward()
        optimizer.step()
        if rank == 0:
            torch.save((step + 1, model.state_dict()), checkpoint)
        dist.barrier()
    loss = torch.nn.functional.mse_loss(model(inputs), targets).item()
    sys.stdout.write(f"rank {rank} from step {first}: loss {loss:.9f}\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else -1)
