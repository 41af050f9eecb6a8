"""Times a restart of a DDP job of 2 ranks, from a rank's death until both have finished the next step.

One job runs under each launcher. They are idle after a step, and a rank is killed in each of them in turn.
"""

import argparse
import os
import re
import signal
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

COLD, WARM = "gorun", "gorun --warm-restart"
VARIABLES = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "OMP_NUM_THREADS": "1"}


class Job:
    def __init__(self, name: str, launcher: list[str], options: argparse.Namespace) -> None:
        self.name, self.failed = name, False
        self.times: list[float] = []
        self.said: list[str] = []
        self.steps: dict[tuple[int, int], tuple[int, float]] = {}  # a pid and a time, by attempt and rank
        flags = ["--standalone", "--nproc-per-node", "2", "--max-restarts", str(options.rounds)]
        self.process = subprocess.Popen(
            [*launcher, *flags, Path(__file__).with_name("train.py"), options.device],
            env={**os.environ, **VARIABLES, "PYTHON_EXEC": sys.executable},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        threading.Thread(target=self.read, daemon=True).start()

    def read(self) -> None:
        with open(os.dup(self.process.stdout.fileno()), errors="replace") as lines:
            for line in lines:
                self.said.append(line)
                if step := re.search(r"step (\d+) (\d) (\d+) ([\d.]+)$", line):
                    self.steps[int(step[1]), int(step[2])] = int(step[3]), float(step[4])
                elif "--warm-restart" in line or "starts cold" in line:
                    print(line, end="", flush=True)

    def await_step(self, attempt: int, deadline: float) -> float:
        """Returns when both ranks finished that attempt's step. If they do not, the job has failed."""
        while not all((attempt, rank) in self.steps for rank in (0, 1)):
            if self.process.poll() is not None or time.monotonic() > deadline:
                print(f"{self.name} took no step in attempt {attempt}:\n{''.join(self.said[-40:])}", flush=True)
                self.failed = True
                self.process.terminate()
                return 0
            time.sleep(0.05)
        return max(self.steps[attempt, rank][1] for rank in (0, 1))

    def restart(self, attempt: int, deadline: float) -> None:
        died = time.monotonic()
        os.kill(self.steps[attempt, 1][0], signal.SIGKILL)
        if stepped := self.await_step(attempt + 1, deadline):
            self.times.append(stepped - died)
            print(f"{self.name}: {self.times[-1]:.3f} s", flush=True)


def measure(jobs: dict[str, Job], rounds: int, budget: float) -> None:
    began = time.monotonic()
    jobs[COLD].await_step(0, began + budget)
    start = time.monotonic() - began
    print(f"The first start took {start:.1f} s, with the jobs side by side.", flush=True)

    def deadline() -> float:
        """A job that hangs must not use up the others' time."""
        return min(began + budget, time.monotonic() + start + 10)

    for job in jobs.values():
        if not job.failed:
            job.await_step(0, deadline())
    for attempt in range(rounds):
        for job in jobs.values():
            if job.failed or time.monotonic() + 1.5 * max(job.times, default=0) > began + budget:
                continue
            if job.name == WARM and attempt >= len(jobs[COLD].times):
                continue  # only the cold restart gives its standbys the time to import
            job.restart(len(job.times), deadline())
            if job.name == WARM and len(os.sched_getaffinity(0)) < 8:  # its next imports would slow the next job
                time.sleep(1 + max(jobs[COLD].times))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gorun", default="bin/gorun")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="the ranks share the first GPU")
    parser.add_argument("--rounds", type=int, default=5, help="restarts under each launcher")
    parser.add_argument("--budget", type=float, default=600, help="seconds after which no more rounds run")
    options = parser.parse_args()

    gorun = [options.gorun, "--backoff", "0", *(["--share-devices"] if options.device == "cuda" else [])]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--local-addr", "127.0.0.1"]
    launchers = {COLD: gorun, WARM: [*gorun, "--warm-restart"], "torchrun": torchrun}
    jobs: dict[str, Job] = {}
    try:
        for name, launcher in launchers.items():
            jobs[name] = Job(name, launcher, options)
        measure(jobs, options.rounds, options.budget)
        print(f"From a rank's death to the next step, 2 ranks on {options.device}: median (least to most)")
        for job in (job for job in jobs.values() if job.times):
            median = statistics.median(job.times)
            ratio = f", {median / statistics.median(jobs[WARM].times):.1f}x warm" if jobs[WARM].times else ""
            print(f"  {job.name:21} {median:.3f} s ({min(job.times):.3f} to {max(job.times):.3f}){ratio}", flush=True)
    finally:
        for job in jobs.values():
            job.process.terminate()
        deadline = time.monotonic() + 5
        for job in jobs.values():
            try:
                job.process.wait(deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                job.process.kill()
    return int(any(job.failed for job in jobs.values()))


if __name__ == "__main__":
    sys.exit(main())
