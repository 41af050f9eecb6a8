"""Compares a blocking 8-byte allreduce from C with the same from Go, alternating. usage: call.py GORUN C-PROGRAM"""

import json
import statistics
import subprocess
import sys

ROUNDS = 9


def main(gorun: str, program: str) -> None:
    flags = ["-np", "2", "--backend", "shm", "--bind-to", "core"]
    from_go = [gorun, "bench", *flags, *"-b 8 -e 8 --memory slice --iters 300000 --json".split()]
    times: dict[str, list[float]] = {"Go": [], "C": []}
    for _ in range(ROUNDS):
        times["Go"].append(json.loads(subprocess.check_output(from_go))["results"][0]["time_us"])
        times["C"].append(float(subprocess.check_output([gorun, *flags, program])))
    print("| 8-byte allreduce, 2 ranks | median, µs | least | most |\n|---|---|---|---|")
    for name, each in times.items():
        print(f"| from {name} | {statistics.median(each):.3f} | {min(each):.3f} | {max(each):.3f} |")
    print(f"\nThe C call adds {statistics.median(times['C']) - statistics.median(times['Go']):.3f} µs.")


if __name__ == "__main__":
    main(*sys.argv[1:])
