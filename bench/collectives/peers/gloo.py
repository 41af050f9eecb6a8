"""Times Gloo's allreduce. ../worker/main.go gives the arguments and the output."""

import statistics
import sys
import time

import torch
import torch.distributed as dist

BATCHES = 5


def loop(data: torch.Tensor, calls: int) -> float:
    """Returns the seconds that so many calls in a row take on the slowest rank."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(data)
    seconds = torch.tensor([time.perf_counter() - start], dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def measure(name: str, budget: float) -> float:
    operation, size = name.split(":")
    if operation != "allreduce":
        sys.exit(f"{name}: no such case")
    # Gloo reduces in place, so the timed calls add zeros and one more call is checked.
    data = torch.zeros(int(size) // 4)
    calls = 2
    while loop(data, calls) < budget / BATCHES / 2:
        calls *= 2
    seconds = statistics.median(loop(data, calls) for _ in range(BATCHES))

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
    for name in sys.argv[2:]:
        seconds = measure(name, float(sys.argv[1]) / 1e3)
        if dist.get_rank() == 0:
            print(f"result {name} {seconds * 1e6:.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
