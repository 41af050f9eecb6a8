"""An ordinary torch program for three ranks, with the faults that its arguments name after the backend.

In each fault a rank stays away until the file go-FAULT exists. The results are checked.
"""

import ctypes
import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

backend, faults = sys.argv[1], sys.argv[2:]
device = torch.device("cuda", 0) if backend == "nccl" else torch.device("cpu")
dist.init_process_group(backend, device_id=device if backend == "nccl" else None)
rank = dist.get_rank()


def stay_away(absent, fault, sleep=time.sleep):
    while rank == absent and not os.path.exists(f"go-{fault}"):
        sleep(0.05)


def ones(count):
    return torch.ones(count, device=device)


def total(count, size=3, **options):
    x = ones(count)
    work = dist.all_reduce(x, **options)
    if work:
        work.wait()
    assert x[0].item() == size


def skipped():
    total(4)
    stay_away(2, "skipped")
    total(5)


def gil():
    total(4, async_op=True)
    if rank == 1:  # a C call that keeps the GIL
        ctypes.PyDLL(None).system(b"until [ -e go-gil ]; do sleep 0.1; done")
    total(6, async_op=True)


def subgroup():
    group = dist.new_group([1, 2])
    if rank > 0:
        total(1, size=2, group=group)
    stay_away(2, "subgroup")
    if rank > 0:
        x = ones(7) * rank
        dist.broadcast(x, 2, group=group)
        assert x[0].item() == 2


def side():
    """A Gloo group beside another backend's."""
    if backend == "gloo":
        from torch.testing._internal.distributed import fake_pg  # noqa: F401

        dist.new_group(backend="fake")
    group = dist.new_group(backend="gloo")
    stay_away(1, "side")
    objects = [None] * 3
    dist.all_gather_object(objects, rank, group=group)
    assert objects == [0, 1, 2]


def ddp():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1, bias=False).to(device))
    for step in range(3):
        model.zero_grad()
        loss = model(ones(8) * rank).sum()
        if step == 2:
            stay_away(0, "ddp")
        loss.backward()
        assert model.module.weight.grad.allclose(ones(8))


def transfer():
    x = ones(1 << 24 if backend == "nccl" else 9) * rank  # NCCL completes a small send without its receiver
    if rank == 0:
        dist.send(x, 1)
    if rank == 1:
        dist.recv(x, None if backend == "gloo" else 0)
    stay_away(1, "transfer")
    if rank == 0:
        dist.send(x, 1)
    if rank == 1:
        dist.recv(x, 0)
    assert x[0].item() == (2 if rank == 2 else 0)


def stopped():
    """The rank has issued the operation, which its threads cannot finish."""
    x = ones(1 << 20)
    if rank == 2:
        work = dist.all_reduce(x, async_op=True)
        os.system(f"(until [ -e go-stopped ]; do sleep 0.1; done; kill -CONT {os.getpid()}) &")
        open("stopping", "w").close()
        os.kill(os.getpid(), signal.SIGSTOP)
        work.wait()
    else:
        while not os.path.exists("stopping"):
            time.sleep(0.05)
        time.sleep(0.5)
        dist.all_reduce(x)
    assert x[0].item() == 3


def straggler():
    done = ones(1) * 0
    while not done.item():
        time.sleep(0.2 if rank == 1 else 0)
        done += os.path.exists("go-straggler")
        dist.all_reduce(done)


def timeout():
    group = dist.new_group(timeout=timedelta(minutes=5))
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1), group)
    stay_away(2, "timeout")
    total(10, group=group)


def cycle():
    x = ones(1 << 24)  # more than NCCL buffers
    if backend == "nccl":  # which names a transfer's peer only once they are connected
        ring = [dist.P2POp(dist.isend, ones(1), (rank + 1) % 3), dist.P2POp(dist.irecv, ones(1), (rank - 1) % 3)]
        dist.batch_isend_irecv(ring)[0].wait()
    dist.send(x, (rank + 1) % 3)
    dist.recv(x, (rank - 1) % 3)
    x[0].item()


for fault in faults:
    globals()[fault]()
    total(1)
dist.destroy_process_group()
