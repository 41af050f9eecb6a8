"""Starts three ranks that know the backend only by its name. Rank 0, which has started the node's guest, dies."""

import ctypes
import os
import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

PR_SET_CHILD_SUBREAPER = 36


def rank_main(rank: int) -> None:
    dist.init_process_group("gorun", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=3)
    dist.all_reduce(x := torch.tensor(rank + 1))
    os.write(1, f"rank {rank} has {x.item()}\n".encode())
    # Each of the others has a group of its own with rank 0, so neither can hear of its death from the other.
    pairs = [dist.new_group([0, peer]) for peer in (1, 2)]
    dist.barrier()
    if rank == 0:
        os._exit(0)
    try:
        dist.all_reduce(x, group=pairs[rank - 1])
    except RuntimeError as error:
        os.write(1, f"rank {rank} blames {getattr(error, 'culprit', error)}\n".encode())


if __name__ == "__main__":
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    mp.start_processes(rank_main, nprocs=3, start_method=sys.argv[1])
    _, status = os.wait()  # the guest, which is an orphan
    if status == 0:
        print("nothing is left")
