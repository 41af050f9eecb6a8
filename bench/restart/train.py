"""A DDP job for restart.py. Each rank says when it has finished its first step, and then waits to be killed."""

import os
import sys
import time

import torch
import torch._dynamo  # DDP and the optimiser would import it later
import torch.distributed as dist

kind = sys.argv[1]
rank, attempt = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
if kind == "cuda":
    os.environ["NCCL_HOSTID"] = f"rank-{rank}"  # NCCL refuses two ranks of one host on one GPU
    torch.cuda.set_device(0)
device = torch.device("cuda", 0) if kind == "cuda" else torch.device("cpu")

# torchrun keeps its store across attempts, and the keys of an earlier one would mislead this one.
store, _, size = next(dist.rendezvous("env://"))
dist.init_process_group(
    "nccl" if kind == "cuda" else "gloo", store=dist.PrefixStore(str(attempt), store), rank=rank, world_size=size
)
layers = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 256))
model = torch.nn.parallel.DistributedDataParallel(layers.to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loss = model(torch.randn(32, 256, device=device)).square().mean()
loss.backward()
optimizer.step()
loss.item()
os.write(1, f"step {attempt} {rank} {os.getpid()} {time.monotonic()}\n".encode())
time.sleep(3600)
