"""Times gorun's torch backend and a rival in turns, in the same ranks, and prints Markdown tables.

The sums of both are checked before and after they are timed.
"""

import argparse
import functools
import os
import statistics
import time
from collections.abc import Callable

import deepspeed_shm
import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # noqa: F401
from torch import Tensor, nn

import gorun.torch

ROUNDS = 7
ROUND_SECONDS = 0.06
SIZES = {"8 B": 8, "1 KiB": 1 << 10, "4 KiB": 4 << 10, "64 KiB": 64 << 10}
SIZES |= {f"{count} MiB": count << 20 for count in (1, 4, 16, 64)}

Step = Callable[[], object]
AllReduce = Callable[[Tensor], object]


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def heading(work: str, rival: str, ratio: str) -> None:
    ranks = f"{dist.get_world_size()} ranks, each on {len(os.sched_getaffinity(0))} of {os.cpu_count()} CPUs"
    say(f"\n| {work}, {ranks} | gorun, µs | {rival}, µs | {ratio} |\n|---|--:|--:|--:|")


def seconds_each(step: Step, calls: int) -> float:
    """Return the slowest rank's time for one call."""
    dist.barrier()
    began = time.perf_counter()
    for _ in range(calls):
        step()
    took = torch.tensor((time.perf_counter() - began) / calls, dtype=torch.float64)
    dist.all_reduce(took, dist.ReduceOp.MAX)
    return took.item()


def compare(name: str, steps: list[Step], inverted: bool = False) -> float:
    """Print a row, and return its ratio: the rival's median time over gorun's, unless it is inverted."""
    calls = [max(int(ROUND_SECONDS / min(seconds_each(step, 3) for _ in range(2))), 3) for step in steps]
    rounds = [[seconds_each(step, n) * 1e6 for step, n in zip(steps, calls, strict=True)] for _ in range(ROUNDS)]
    ours, theirs = zip(*rounds, strict=True)
    cells = [f"{statistics.median(t):,.1f} ({min(t):,.1f} to {max(t):,.1f})" for t in (ours, theirs)]
    ratio = (statistics.median(theirs) / statistics.median(ours)) ** (-1 if inverted else 1)
    say(f"| {name} | {cells[0]} | {cells[1]} | {ratio:.2f} |")
    return ratio


def check(all_reduce: AllReduce, like: Tensor) -> None:
    """Sum small integers, which bfloat16 holds exactly on up to 64 ranks."""
    ranks, pattern = dist.get_world_size(), torch.arange(5, dtype=like.dtype).repeat(len(like) // 5 + 1)[: len(like)]
    all_reduce(x := pattern * (dist.get_rank() % 2 + 1))
    if not torch.equal(x, pattern * (ranks + ranks // 2)):
        raise SystemExit(f"{all_reduce} gave a wrong sum of {len(x)} {x.dtype}")


def compare_sums(name: str, x: Tensor, ours: AllReduce, theirs: AllReduce, idle: bool = False) -> float:
    """Time both on x, which holds zeros. idle says that theirs does nothing."""
    checked = [ours] if idle else [ours, theirs]
    for all_reduce in checked:
        check(all_reduce, x)
    ratio = compare(name, [functools.partial(all_reduce, x) for all_reduce in (ours, theirs)], inverted=idle)
    for all_reduce in checked:
        check(all_reduce, x)
    return ratio


def on(group: dist.ProcessGroup) -> AllReduce:
    return functools.partial(dist.all_reduce, group=group)


def against_nothing() -> None:
    heading("`dist.all_reduce`", "a group that does nothing", "gorun / it (target: at most 2)")
    idle = dist.new_group(backend="fake")
    for name, size in SIZES.items():
        if size <= 4 << 10:
            compare_sums(name, torch.zeros(size // 4), on(dist.group.WORLD), on(idle), idle=True)


def against_deepspeed(path: str) -> None:
    if obstacle := deepspeed_shm.obstacle(path):
        say(f"\nDeepSpeed's operator is not timed: {obstacle}.")
        rival, theirs, ratio = "gorun's `dist.all_reduce`", on(dist.group.WORLD), "it / the operator (no target)"
    else:
        rival, theirs, ratio = "DeepSpeed", deepspeed_shm.load(path), "DeepSpeed / gorun (target: at least 1, mean 2)"
    heading("the direct operator", rival, ratio)
    ours = gorun.torch.direct_all_reduce()
    for kind, dtype in {"float32": torch.float32, "bfloat16": torch.bfloat16}.items():
        ratios = [
            compare_sums(f"{kind}, {name}", torch.zeros(size // dtype.itemsize, dtype=dtype), ours, theirs)
            for name, size in SIZES.items()
        ]
        say(f"| {kind}, geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")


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


def against_gloo() -> None:
    heading("`torch.distributed`", "Gloo", "Gloo / gorun (target from 1 MiB: at least 4)")
    groups = [dist.group.WORLD, dist.new_group(backend="gloo")]
    for name, size in SIZES.items():
        compare_sums(f"`all_reduce`, {name}", torch.zeros(size // 4), *map(on, groups))
    for width in (512, 1024, 2048):
        steps = [ddp_step(width, group) for group in groups]
        torch.testing.assert_close(*([step() for _ in range(3)] for step in steps), rtol=1e-5, atol=0)
        compare(f"DDP step, {16 * width * width >> 20} MiB of gradients (no target)", list(steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rivals", nargs="+", choices=["nothing", "deepspeed", "gloo"])
    parser.add_argument("--deepspeed", default="", help="the path of its built operator")
    args = parser.parse_args()
    tables = {"nothing": against_nothing, "deepspeed": lambda: against_deepspeed(args.deepspeed), "gloo": against_gloo}
    dist.init_process_group("gorun")
    for rival in args.rivals:
        tables[rival]()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
