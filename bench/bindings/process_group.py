"""Times torch.distributed on gorun and on Gloo, alternating in the same ranks, and prints a Markdown table."""

import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import nn

import gorun.torch  # noqa: F401

ROUNDS = 7
ROUND_SECONDS = 0.15
SIZES = {
    "8 B": 8,
    "1 KiB": 1 << 10,
    "64 KiB": 64 << 10,
    "1 MiB": 1 << 20,
    "4 MiB": 4 << 20,
    "16 MiB": 16 << 20,
    "64 MiB": 64 << 20,
}


def seconds_each(step: Callable[[], object], calls: int) -> float:
    """Return the slowest rank's time for one call."""
    dist.barrier()
    began = time.perf_counter()
    for _ in range(calls):
        step()
    took = torch.tensor((time.perf_counter() - began) / calls, dtype=torch.float64)
    dist.all_reduce(took, dist.ReduceOp.MAX)
    return took.item()


def compare(name: str, steps: list[Callable[[], object]]) -> None:
    calls = [max(int(ROUND_SECONDS / min(seconds_each(step, 3) for _ in range(2))), 3) for step in steps]
    rounds = [[seconds_each(step, n) * 1e6 for step, n in zip(steps, calls, strict=True)] for _ in range(ROUNDS)]
    ours, theirs = zip(*rounds, strict=True)
    cells = [f"{statistics.median(t):,.1f} ({min(t):,.1f} to {max(t):,.1f})" for t in (ours, theirs)]
    if dist.get_rank() == 0:
        print(
            f"| {name} | {cells[0]} | {cells[1]} | {statistics.median(theirs) / statistics.median(ours):.1f}x |",
            flush=True,
        )


def all_reduce(size: int, group: dist.ProcessGroup) -> Callable[[], object]:
    x, ranks = torch.full((size // 4,), dist.get_rank() + 1.0), dist.get_world_size()
    dist.all_reduce(x, group=group)
    if not x.eq(ranks * (ranks + 1) // 2).all():
        raise SystemExit(f"{dist.get_backend(group)} gave a wrong sum")
    x.zero_()
    return lambda: dist.all_reduce(x, group=group)


def ddp_step(width: int, group: dist.ProcessGroup) -> Callable[[], float]:
    """Return a training step of four square layers on a batch of 4, so with little arithmetic for each gradient."""
    torch.manual_seed(0)
    layers = nn.Sequential(*(nn.Linear(width, width) for _ in range(4)))
    model = nn.parallel.DistributedDataParallel(layers, process_group=group, gradient_as_bucket_view=True)
    optimizer, x = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(4, width) + dist.get_rank()

    def step() -> float:
        optimizer.zero_grad(set_to_none=False)
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def main() -> None:
    dist.init_process_group("gorun")
    groups = [dist.group.WORLD, dist.new_group(backend="gloo")]
    if dist.get_rank() == 0:
        print(f"| {dist.get_world_size()} ranks, PyTorch {torch.__version__} | gorun, µs | Gloo, µs | ratio |")
        print("|---|---|---|---|")
    for name, size in SIZES.items():
        compare(f"`all_reduce`, {name}", [all_reduce(size, group) for group in groups])
    for width in (512, 1024, 2048):
        steps = [ddp_step(width, group) for group in groups]
        torch.testing.assert_close(*([step() for _ in range(3)] for step in steps), rtol=1e-5, atol=0)
        compare(f"DDP step, {16 * width * width >> 20} MiB of gradients", list(steps))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
