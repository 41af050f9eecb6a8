"""Runs allgather and reduce-scatter beside a GEMM, and prints how much of their time is hidden.

gorun -np 2 --backend sdma --backend-opt route=staged --share-devices examples/python/overlap.py

Without a GPU it does the same, smaller, on the host.
"""

import time
from collections.abc import Callable

import torch

import gorun

ROUNDS = 10


def main() -> None:
    world = gorun.init()
    on_gpu = world.device is not None
    device = torch.device(f"cuda:{world.device}" if on_gpu else "cpu")
    side, share = (8192, 32 << 20) if on_gpu else (256, 1 << 16)
    matrix = torch.randn(side, side, device=device, dtype=torch.bfloat16 if on_gpu else torch.float32)
    gathered = torch.zeros(world.size, share, device=device)
    gathered[world.rank] = world.rank + 1
    summed = torch.empty(share, device=device)

    def milliseconds(start: Callable[[], gorun.Work | None], multiply: bool) -> float:
        began = 0.0
        for repeat in range(1 + ROUNDS):
            if repeat == 1:  # the first has warmed up
                world.barrier()
                began = time.perf_counter()
            work = start()
            if multiply:
                matrix @ matrix
            if work is not None:
                work.wait()
            if on_gpu:
                torch.cuda.synchronize(device)
        return (time.perf_counter() - began) / ROUNDS * 1000

    gemm = milliseconds(lambda: None, True)
    for name, start in {
        "allgather": lambda: world.all_gather(gathered, gathered[world.rank], async_op=True),
        "reduce-scatter": lambda: world.reduce_scatter(summed, gathered, async_op=True),
    }.items():
        alone, joint = milliseconds(start, False), milliseconds(start, True)
        if world.rank == 0:
            print(f"{name}: {alone:.2f} ms, GEMM {gemm:.2f} ms, both {joint:.2f} ms, {(alone + gemm) / joint:.2f}x")
    if not summed.eq(world.size * (world.rank + 1)).all():
        raise SystemExit(f"rank {world.rank}: the result is wrong")


if __name__ == "__main__":
    main()
