"""Trains a small model with DistributedDataParallel on the gorun backend.

python -m gorun --nproc-per-node 2 examples/python/ddp.py
"""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import gorun.torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="gorun", help="torch.distributed's backend")
    parser.add_argument("--steps", type=int, default=50)
    args = parser.parse_args()

    dist.init_process_group(args.backend)
    world, rank = dist.group.WORLD, dist.get_rank()
    gpu = world.comm.device if isinstance(world, gorun.torch.ProcessGroup) else None
    device = torch.device("cpu" if gpu is None else f"cuda:{gpu}")

    torch.manual_seed(rank)  # DDP gives every rank the weights of rank 0
    layers = nn.Linear(16, 256), nn.BatchNorm1d(256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 1)
    model = DistributedDataParallel(nn.Sequential(*layers).to(device), bucket_cap_mb=0.1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    for step in range(1, args.steps + 1):
        x = torch.randn(64, 16).to(device)
        loss = nn.functional.mse_loss(model(x), x[:, :4].sum(1, keepdim=True).sin())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total)
        if rank == 0 and (step == 1 or step % 10 == 0):
            print(f"step {step} loss {total.item() / dist.get_world_size():.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
