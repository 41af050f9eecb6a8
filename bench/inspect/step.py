"""Times a DDP training step under --inspect on and off. Without --gorun, it is one rank of such a job.

The two jobs live side by side and take short turns, so that the machine's drift reaches both alike.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

RANKS = 2
WARM_UP_TURNS = 2
# The perceptron has so little arithmetic that it shows the cost of each collective.
STEPS_A_TURN = {"perceptron": 4, "transformer": 1}


def train(backend: str, kind: str) -> None:
    """Trains a model. Each byte of input starts a turn, whose step time it prints."""
    import torch
    import torch.distributed as dist

    device = torch.device("cuda", 0) if backend == "nccl" else torch.device("cpu")
    dist.init_process_group(backend)
    layers: list[torch.nn.Module]
    if kind == "perceptron":  # 4.2 million parameters
        layers = [layer for _ in range(4) for layer in (torch.nn.Linear(1024, 1024), torch.nn.ReLU())]
        batch = torch.randn(32, 1024, device=device)
    else:  # 6.3 million
        layers = [torch.nn.TransformerEncoderLayer(512, 8, batch_first=True) for _ in range(2)]
        batch = torch.randn(4, 32, 512, device=device)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step() -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        dist.all_reduce(loss.detach())
        loss.item()
        return time.perf_counter() - start

    while os.read(0, 1):
        step()  # brings the ranks together
        seconds = statistics.mean(step() for _ in range(STEPS_A_TURN[kind]))
        if dist.get_rank() == 0:
            print(seconds, flush=True)
    dist.destroy_process_group()


@contextlib.contextmanager
def job(options: argparse.Namespace, inspect: str) -> Iterator[Callable[[], float]]:
    """Starts a job, and gives a function that has it take a turn."""
    sharing = ["--share-devices"] if options.backend == "nccl" else []
    flags = ["--standalone", "--nproc-per-node", str(RANKS), "--inspect", inspect, *sharing]
    command = [options.gorun, *flags, sys.executable, __file__]
    command += ["--backend", options.backend, "--model", options.model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:

        def take_turn() -> float:
            assert process.stdin and process.stdout
            process.stdin.write(b"." * RANKS)
            while (line := process.stdout.readline()).startswith(b"NCCL version"):
                pass
            return float(line)

        yield take_turn


def compare(options: argparse.Namespace) -> None:
    turns, rounds = options.turns, options.rounds
    times: dict[str, list[float]] = {"on": [], "off": []}
    for number in range(rounds):
        settings = ["off", "on"] if number % 2 else ["on", "off"]  # in case it matters which job starts first
        with job(options, settings[0]) as first, job(options, settings[1]) as second:
            order = list(zip(settings, (first, second), strict=True))
            for turn in range(-WARM_UP_TURNS, turns):
                order.reverse()
                for setting, take_turn in order:
                    seconds = take_turn()
                    if turn >= 0:
                        times[setting].append(seconds)
    ratios = [on / off - 1 for on, off in zip(times["on"], times["off"], strict=True)]
    by_round = [statistics.median(ratios[at : at + turns]) for at in range(0, len(ratios), turns)]
    print(f"A DDP step of a {options.model} over {options.backend}, {RANKS} ranks")
    print(f"  medians of {turns} turns in each of {rounds} pairs of jobs")
    for setting, values in times.items():
        print(f"  --inspect {setting:3} {1000 * statistics.median(values):.3f} ms")
    error = statistics.stdev(by_round) / rounds**0.5 if rounds > 1 else float("nan")
    print(f"  cost {statistics.median(ratios):+.2%}, with a standard error of {error:.2%}")
    print(f"  each pair: {', '.join(f'{cost:+.2%}' for cost in by_round)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gorun")
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
    parser.add_argument("--model", choices=STEPS_A_TURN, default="perceptron")
    parser.add_argument("--turns", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=16)
    options = parser.parse_args()
    if options.gorun:
        compare(options)
    else:
        train(options.backend, options.model)
