"""Times a DDP training step under --inspect on and off, in turns. Without --gorun, it is one rank of such a job."""

import argparse
import statistics
import subprocess
import sys
import time


def train(backend: str, steps: int) -> None:
    """Prints the median time of a step of a perceptron with 4.2 million parameters, in seconds."""
    import torch
    import torch.distributed as dist

    device = torch.device("cuda", 0) if backend == "nccl" else torch.device("cpu")
    dist.init_process_group(backend)
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(1024, 1024), torch.nn.ReLU())]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.randn(32, 1024, device=device)
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        dist.all_reduce(loss.detach())
        loss.item()
        times.append(time.perf_counter() - start)
    if dist.get_rank() == 0:
        print(statistics.median(times[steps // 10 :]))
    dist.destroy_process_group()


def compare(gorun: str, backend: str, steps: int, rounds: int) -> None:
    times: dict[str, list[float]] = {"on": [], "off": []}
    sharing = ["--share-devices"] if backend == "nccl" else []
    for turn in range(rounds):
        for setting in sorted(times, reverse=turn % 2 == 1):
            command = [gorun, "--nproc-per-node", "2", "--inspect", setting, *sharing, sys.executable, __file__]
            output = subprocess.check_output([*command, "--backend", backend, "--steps", str(steps)], text=True)
            times[setting].append(1000 * float(output.split()[-1]))
    print(f"A DDP step over {backend}, 2 ranks: median (least to most) of {rounds} jobs of {steps} steps")
    for setting, values in times.items():
        print(f"  --inspect {setting:3} {statistics.median(values):.3f} ms ({min(values):.3f} to {max(values):.3f})")
    print(f"  cost {statistics.median(times['on']) / statistics.median(times['off']) - 1:+.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gorun")
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.gorun:
        compare(options.gorun, options.backend, options.steps, options.rounds)
    else:
        train(options.backend, options.steps)
