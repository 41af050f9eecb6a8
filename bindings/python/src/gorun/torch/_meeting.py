"""Gives a process group its communicator, also where gorun has not started the ranks.

Such ranks meet through torch's store, and the first on each node starts `gorun node-guest`, which does the part of
gorun's agent that collectives need. Anybody may read the store, so it holds no secret and grants nothing.
"""

import contextlib
import json
import os
import secrets
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch.distributed as dist

from gorun._comm import Comm, join
from gorun._files import bundled
from gorun._library import Error
from gorun.torch._group import ProcessGroup, device_in_use

# What the user may set, in place of gorun's flags.
_SETTINGS = [
    "BACKEND",
    "BACKEND_FALLBACKS",
    "BACKEND_OPTIONS",
    "PLACEMENT",
    "STREAM_POLICY",
    "STREAMS",
    "SHARE_DEVICES",
]
_POLL_SECONDS = 0.02
_UNMET = "a rank has left, or the timeout has passed, before all nodes had met"


def join_group(options: Any, devices: list[str]) -> tuple[Comm, socket.socket | None]:
    """Return the group's communicator, and a connection to close after it, if it has one."""
    ranks, rank, size = options.global_ranks_in_group, options.group_rank, options.group_size
    world = dist.group.WORLD
    if ranks and isinstance(world, ProcessGroup) and set(devices) <= set(world._devices):
        return world.comm._subgroup(ranks, int(options.timeout.total_seconds() * 1000)), None
    settings = ["backend=shm"] if devices == ["cpu"] else []
    if os.environ.get("GORUN_SOCKET") and os.environ.get("GORUN_SIZE") == str(size) and ranks == sorted(ranks):
        comm = join(settings)
        if comm.rank != rank:
            comm.close()
            raise RuntimeError(
                f"torch has rank {rank}, and gorun {comm.rank}: let init_process_group read it from the environment"
            )
        return comm, None
    settings += [f"env=GORUN_{name}={os.environ.get('GORUN_' + name, '')}" for name in _SETTINGS]
    if (device := _own_device()) is not None:
        settings.append(f"device={device}")
    if size == 1:
        return join(settings), None
    return _meet(options.store, rank, size, options.timeout.total_seconds(), settings)


def _own_device() -> int | None:
    if module := device_in_use():
        return int(module.current_device())
    local_rank = os.environ.get("LOCAL_RANK", "")
    return int(local_rank) if local_rank.isdecimal() else None


def _meet(store: Any, rank: int, size: int, seconds: float, settings: list[str]) -> tuple[Comm, socket.socket]:
    deadline = time.monotonic() + (seconds or threading.TIMEOUT_MAX)
    job, machines = _muster(store, rank, size, deadline)
    nodes = list(dict.fromkeys(machines))
    node = nodes.index(machines[rank])
    with contextlib.ExitStack() as meeting:
        if machines.index(machines[rank]) == rank:
            first = _read(store, f"{job}/node/0", deadline) if node else {}
            request = {
                "ID": job,
                "Nodes": [nodes.index(machine) for machine in machines],
                "Hosts": [machine.split()[0] for machine in nodes],
                "Node": node,
                "First": first.get("Addresses"),
            }
            report = first if "Failure" in first else meeting.enter_context(_guest(request))
            store.set(f"{job}/node/{node}", json.dumps(report))
        lifeline = _connect(_checked(_read(store, f"{job}/node/{node}", deadline))["Socket"])
        # Without its lifeline a rank counts as gone, which fails the join on all of them.
        overdue = threading.Timer(deadline - time.monotonic(), lifeline.shutdown, [socket.SHUT_RDWR])
        overdue.start()
        meeting.callback(overdue.cancel)
        try:
            lifeline.sendall(json.dumps({"Rank": rank, "PID": os.getpid()}).encode())
            with lifeline.makefile("rb") as stream:
                welcome = _checked(json.loads(stream.readline() or json.dumps({"Failure": _UNMET})))
            return join([f"env={pair}" for pair in welcome["Variables"]] + settings), lifeline
        except BaseException:
            lifeline.close()
            raise


def _checked(message: Any) -> Any:
    if "Failure" in message:
        raise Error(message["Failure"])
    return message


def _muster(store: Any, rank: int, size: int, deadline: float) -> tuple[str, list[str]]:
    """Return a new name for the job, and each rank's machine.

    The store may hold what an earlier group of the same name has left, so each rank trusts only an answer to a random
    word of its own.
    """
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    spaces = [os.stat(f"/proc/self/ns/{kind}").st_ino for kind in ("net", "ipc")]
    machine, word = f"{socket.gethostname()} {boot} {spaces} {os.geteuid()}", secrets.token_hex(8)
    if rank == 0:
        job = f"torch-{word}"
        store.set("job", job)
        greetings = [_read(store, f"{job}/rank/{peer}", deadline) for peer in range(1, size)]
        machines = [machine] + [greeting["machine"] for greeting in greetings]
        store.set(f"{job}/machines", json.dumps(machines))
        for greeting in greetings:
            store.set(f"answer/{greeting['word']}", json.dumps(job))
        return job, machines

    def greet() -> None:
        if store.check(["job"]):
            store.set(f"{store.get('job').decode()}/rank/{rank}", json.dumps({"machine": machine, "word": word}))

    job = _read(store, f"answer/{word}", deadline, greet)
    return job, _read(store, f"{job}/machines", deadline)


def _read(store: Any, key: str, deadline: float, meanwhile: Callable[[], None] = lambda: None) -> Any:
    while not store.check([key]):
        if time.monotonic() > deadline:
            raise dist.DistStoreError(f"not all ranks have joined the gorun group within its timeout: {key} is missing")
        meanwhile()
        time.sleep(_POLL_SECONDS)
    return json.loads(store.get(key))


@contextlib.contextmanager
def _guest(request: object) -> Iterator[Any]:
    """Start the node's guest, and give its report. It runs for as long as this context or a lifeline lasts."""
    # In a session of its own it serves the other ranks after this one's process group is killed.
    guest = subprocess.Popen(
        [bundled("bin/gorun"), "node-guest"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    )
    threading.Thread(target=guest.wait, name="gorun-guest", daemon=True).start()
    assert guest.stdin is not None and guest.stdout is not None
    with guest.stdin, guest.stdout:
        guest.stdin.write(json.dumps(request).encode())
        guest.stdin.flush()
        yield json.loads(guest.stdout.readline() or '{"Failure": "gorun node-guest has ended without an answer"}')


def _connect(name: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect("\0" + name.removeprefix("@"))
        _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if user != os.geteuid():
            raise Error(f"the socket {name}, which torch's store names, is another user's")
    except BaseException:
        connection.close()
        raise
    return connection
