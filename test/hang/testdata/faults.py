"""faults.py BACKEND FAULT...: three ranks hang, each time because of rank 1, in the line that bears the fault's name.

All faults but the last run in forked copies, which saves importing torch. Killing those moves on to the next.
"""

import ctypes
import datetime
import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist

backend, *faults = sys.argv[1:]
rank = int(os.environ["RANK"])
# NCCL's calls return before their work is done.
finish = torch.cuda.synchronize if backend == "nccl" else lambda _: None


class Stuck(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        time.sleep(1000)  # child


def misbehave(fault, x, other):
    if fault in ("sleep", "subgroup", "timeout"):
        time.sleep(1000)  # sleep subgroup timeout
    elif fault == "spin":
        sum(range(1 << 60))  # spin
    elif fault == "lock":
        lock = threading.Lock()
        lock.acquire()
        lock.acquire()  # lock
    elif fault == "read":
        os.read(os.pipe()[0], 1)  # read
    elif fault == "stop":
        os.kill(os.getpid(), signal.SIGSTOP)  # stop
    elif fault == "worker":
        next(iter(torch.utils.data.DataLoader(Stuck(), num_workers=1, multiprocessing_context="fork")))  # worker
    elif fault == "order":
        finish(dist.broadcast(x, 0, other))  # order
    elif fault == "raise":
        raise ValueError("rank 1 is at fault")
    elif fault == "crash":
        ctypes.string_at(0)  # crash


def run(fault):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if backend == "nccl" else None
    if device:
        torch.cuda.set_device(device)
    dist.init_process_group(backend, f"file://{os.getcwd()}/{fault}.store", rank=rank, world_size=3)
    x = torch.ones(1 << 22 if fault == "cycle" else 8, device=device)
    finish(dist.all_reduce(x))
    pair, other = dist.new_group([0, 1]), dist.new_group()
    group = dist.new_group(timeout=datetime.timedelta(seconds=6)) if fault == "timeout" else None
    for warmed in [other, group] + [pair] * (rank < 2):
        finish(dist.all_reduce(x, group=warmed))
    os.write(1, f"ready {os.environ['GORUN_JOB_ID']} {os.getpid()}\n".encode())

    if rank == 1:
        misbehave(fault, x, other)
    if fault == "cycle":
        finish(dist.send(x, (rank + 1) % 3))  # cycle
        finish(dist.recv(x, (rank - 1) % 3))
    if fault == "subgroup" and rank < 2:
        finish(dist.all_reduce(x, group=pair))
    if fault != "skip" or rank != 1:
        finish(dist.all_reduce(x, group=group))
    finish(dist.broadcast(x, 0, other))  # skip


for fault in faults[:-1]:
    if os.fork() == 0:
        try:
            run(fault)
        finally:
            time.sleep(1000)
    os.wait()
run(faults[-1])
