"""Two ranks pass through waits that look like hangs. Each lasts until a file with its name appears."""

import os
import time

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
x = torch.ones(8)


def announce():
    os.write(1, f"\nready {os.environ['GORUN_JOB_ID']} {os.getpid()}\n".encode())


def delay(name, slow_rank, work=lambda: time.sleep(0.01)):
    announce()
    while rank == slow_rank and not os.path.exists(name):
        work()


delay("compile", 1, lambda: compile("1+" * 500 + "1", "kernel", "eval"))
dist.all_reduce(x)

delay("checkpoint", 0, lambda: torch.save(x, "model.pt"))
dist.all_reduce(x)

delay("download", 0)
dist.barrier()

delay("suspend", 1)
dist.all_reduce(x)

delay("bubble", 0)
dist.send(x, 1) if rank == 0 else dist.recv(x, 0)

early = dist.irecv(torch.empty(8), 0) if rank == 1 else None
delay("early", 0)
dist.all_reduce(x)
early.wait() if rank == 1 else dist.send(x, 1)

announce()
if rank == 0:
    breakpoint()
dist.all_reduce(x)
dist.destroy_process_group()
os.write(1, f"\nsum {x.sum():.0f}\n".encode())
