"""A leading import for the tests, by which a rank knows whether it started warm, and when its successor has begun."""

import os
import time
from pathlib import Path

attempt, rank = int(os.environ["GORUN_SOCKET"].split(".")[-2]), int(os.environ["GORUN_RANK"])
with open(f"imported.{attempt}", "a") as log:
    log.write(f"{os.getpid()}\n")


def until(holds):
    while not holds():
        time.sleep(0.02)


def read(name):
    return Path(name).read_text() if Path(name).exists() else ""


def await_standbys(each=1):
    """Waits until this module has been imported that often for each rank of the next attempt, and returns the pids."""
    name = f"imported.{attempt + 1}"
    until(lambda: read(name).count("\n") >= each * int(os.environ["GORUN_SIZE"]))
    Path(f"ahead.{attempt + 1}").write_text(read(name))
    return [int(pid) for pid in read(name).split()]


def fail(each=1, then=lambda: os._exit(3), last=1):
    """Says how the rank has started. Before the last attempt, rank 0 then fails once the standbys are there."""
    start = "warm" if str(os.getpid()) in read(f"ahead.{attempt}").split() else "cold"
    os.write(1, f"attempt {attempt} rank {rank} {start}\n".encode())
    Path(f"said.{attempt}.{rank}").touch()
    if attempt < last:
        if rank == 0:
            until(lambda: len(list(Path().glob(f"said.{attempt}.*"))) == int(os.environ["GORUN_SIZE"]))
            await_standbys(each)
            then()
        time.sleep(600)
