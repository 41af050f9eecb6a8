"""Times Gloo's allreduce. ../worker/main.go gives the input and the output."""

import statistics
import sys
import time

import torch
import torch.distributed as dist

BATCHES = 5
BATCH_SECONDS = 0.001
LONG_SECONDS = 0.004
WARM_SECONDS = 0.015


def loop(data: torch.Tensor, calls: int) -> float:
    """Returns the seconds that so many calls in a row take on the slowest rank."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(data)
    seconds = torch.tensor([time.perf_counter() - start], dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def measure(name: str) -> float:
    operation, size = name.split(":")
    if operation != "allreduce":
        sys.exit(f"{name}: no such case")
    # Gloo reduces in place, so the timed calls add zeros and one more call is checked.
    data = torch.zeros(int(size) // 4)
    calls = 8 if int(size) < 1 << 20 else 2
    warm = seconds = 0.0
    while warm < WARM_SECONDS:
        seconds = loop(data, calls)
        warm += seconds
        if seconds < BATCH_SECONDS:
            calls *= 2
    batches = 1 if calls == 2 and seconds >= LONG_SECONDS else BATCHES
    seconds = statistics.median(loop(data, calls) for _ in range(batches))

    ranks = dist.get_world_size()
    pattern = (torch.arange(len(data), dtype=torch.int32) % 1021).float()
    data += pattern + dist.get_rank()
    dist.all_reduce(data)
    if not torch.equal(data, ranks * pattern + ranks * (ranks - 1) // 2):
        sys.exit(f"{name}: wrong result on rank {dist.get_rank()}")
    return seconds / calls


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    while True:
        line = [sys.stdin.readline().strip() if dist.get_rank() == 0 else ""]
        dist.broadcast_object_list(line)
        if not line[0]:
            break
        seconds = measure(line[0])
        dist.barrier()
        if dist.get_rank() == 0:
            print(f"result {seconds * 1e6:.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
