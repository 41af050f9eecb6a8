"""The backend among torch's others, and with torch's tools."""

import json
import os
import pickle
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn

import gorun.torch

long = pytest.mark.skipif(not os.environ.get("GORUN_TEST_LONG"), reason="it is slow: set GORUN_TEST_LONG=1")
c10d = torch._C._distributed_c10d


def total(size):
    return size * (size + 1) // 2


@pytest.mark.parametrize(
    ("backend", "serves_cpu"),
    [("cpu:gorun,cuda:gloo", "gorun"), ("cuda:gloo,cpu:gorun", "gorun"), ("cpu:gloo,cuda:gorun", "gloo")],
)
def test_each_device_keeps_its_backend(world, start, backend, serves_cpu):
    start(backend)
    for group in (dist.group.WORLD, dist.new_group()):
        names = {device.type: group._get_backend(device).name() for device in group._device_types}
        assert names == dict(pair.split(":") for pair in backend.split(","))
        with torch.profiler.profile() as profile:
            dist.all_reduce(x := torch.tensor(world.rank + 1), group=group)
        assert x == total(world.size)
        assert {event.name for event in profile.events()} & {"gorun:all_reduce", "gloo:all_reduce"} == {
            f"{serves_cpu}:all_reduce"
        }
        model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1), process_group=group)
        model(torch.tensor([2.0 * world.rank])).backward()
        assert model.module.weight.grad.item() == pytest.approx(world.size - 1)
        dist.barrier(group)


def test_a_group_beside_another_default_group(world, start):
    start("cpu:gloo")
    for ranks in (range(world.size), [0, world.size - 1], [1]):
        group = dist.new_group(list(ranks), backend="gorun")
        if world.rank in ranks:
            dist.all_reduce(x := torch.tensor(world.rank + 1), group=group)
            assert x == sum(ranks) + len(ranks) and isinstance(group, gorun.torch.ProcessGroup)


def test_ranks_on_two_nodes_meet_through_the_store(world, start, monkeypatch):
    monkeypatch.delenv("GORUN_SOCKET")
    monkeypatch.setenv("GORUN_TOKEN", "of-the-tests")
    monkeypatch.setenv("GORUN_INTERFACE", "lo")
    monkeypatch.setattr("socket.gethostname", lambda: f"node{world.rank % 2}")
    start()
    dist.all_reduce(x := torch.full((100_000,), world.rank + 1))
    assert x.eq(total(world.size)).all() and dist.group.WORLD.comm.local_rank == world.rank // 2
    if world.rank:
        dist.send(torch.tensor(world.rank), 0, tag=3)
    else:
        senders = {dist.recv(got := torch.tensor(0), tag=3): got.item() for _ in range(1, world.size)}
        assert senders == {rank: rank for rank in range(1, world.size)}


@pytest.mark.parametrize("wait_all_ranks", [False, True])
def test_monitored_barrier_names_the_absent(world, start, wait_all_ranks):
    start()
    dist.monitored_barrier()
    world.barrier()
    if world.rank == 0:
        absent = ", ".join(map(str, range(1, world.size))) if wait_all_ranks else "1"
        with pytest.raises(RuntimeError, match=f"Ranks? {absent} failed to pass monitoredBarrier in 100 ms"):
            dist.monitored_barrier(timeout=timedelta(seconds=0.1), wait_all_ranks=wait_all_ranks)
    elif world.rank == 2 and not wait_all_ranks:
        with pytest.raises(RuntimeError, match="Rank 1 failed to pass"):
            dist.monitored_barrier()


def test_a_new_timeout_ends_a_wait_and_leaves_a_dump(world, start, tmp_path, monkeypatch):
    start()
    monkeypatch.setenv("TORCH_FR_DUMP_TEMP_FILE", str(tmp_path / "trace"))
    world.barrier()
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.2))
    if world.rank == 0:
        with pytest.raises(gorun.AbortedError, match=r"timeout of 0\.2 s"):
            dist.all_reduce(torch.ones(11))
        last = pickle.loads((tmp_path / "trace0").read_bytes())["entries"][-1]
        assert (last["input_sizes"], last["state"], last["timeout_ms"]) == ([[11]], "scheduled", 200)


def test_a_receive_fails_when_its_senders_have_left(world, start):
    start()
    world.barrier()
    if world.rank:
        dist.send(torch.ones(2), 0, tag=5)
        dist.destroy_process_group()
        return
    with pytest.raises(RuntimeError, match="rank 1 sends 8 bytes, but this rank receives 4"):
        dist.recv(torch.zeros(1), 1, tag=5)
    for source, tag in [(None, 0), (1, 6)]:
        with pytest.raises(RuntimeError, match="has (left|closed)"):
            dist.recv(torch.zeros(1), source, tag=tag)


def test_the_profiler_the_sequence_number_and_the_flight_recorder(world, start):
    start()
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(2, 3))
        dist.broadcast(torch.ones(5, dtype=torch.int64), 0, async_op=True).wait()
    events = [(event.name, event.input_shapes) for event in profile.events() if event.name.startswith("gorun:")]
    assert events == [("gorun:all_reduce", [[2, 3]]), ("gorun:broadcast", [[5]]), ("gorun:wait", [])]
    assert dist.group.WORLD._get_sequence_number_for_group() == 2
    for dump in (pickle.loads(c10d._dump_fr_trace()), json.loads(c10d._dump_fr_trace_json())):
        fields = "collective_seq_id", "profiling_name", "input_sizes", "input_dtypes", "state"
        assert [[entry[field] for field in fields] for entry in dump["entries"][-2:]] == [
            [1, "gloo:all_reduce", [[2, 3]], ["Float"], "completed"],
            [2, "gloo:broadcast", [[5]], ["Long"], "completed"],
        ]
        assert dump["pg_config"]["0"]["ranks"] == str(list(range(world.size)))


def test_async_save(world, start, tmp_path):
    start()
    dist.broadcast_object_list(folder := [tmp_path], 0)
    dcp.async_save({f"x{world.rank}": torch.full((3,), world.rank)}, checkpoint_id=folder[0]).result()
    dcp.load(state := {f"x{rank}": torch.full((3,), -1) for rank in range(world.size)}, checkpoint_id=folder[0])
    assert [x.tolist() for x in state.values()] == [[rank] * 3 for rank in range(world.size)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int64])
def test_the_direct_operator(world, start, dtype):
    start()
    all_reduce, pattern = gorun.torch.direct_all_reduce(), torch.arange(12).reshape(3, 4).to(dtype)
    # The ranks' strides may differ.
    transposed = pattern.T.contiguous().T if world.rank else pattern
    inner = pattern.repeat(2, 1)[3:]
    for x in (pattern.clone(), transposed.clone(), inner, nn.Parameter(pattern.clone(), requires_grad=False)):
        assert all_reduce(x.mul_(world.rank + 1)) is x and torch.equal(x, total(world.size) * pattern)
    assert gorun.torch.direct_all_reduce(op="max")(torch.tensor(world.rank)) == world.size - 1
    with pytest.raises(RuntimeError, match="cannot reduce this dtype"):
        all_reduce(torch.ones(1, dtype=torch.bool))
    with pytest.raises(ValueError, match="lazy view"):
        dist.all_reduce(torch.ones(1, dtype=torch.complex64).conj().imag)


@pytest.mark.parametrize("compiler", ["aot_eager", pytest.param("inductor", marks=long)])
def test_torch_compile_traces_the_direct_operator(world, start, compiler):
    start()
    all_reduce = gorun.torch.direct_all_reduce()
    layer = torch.compile(lambda x: all_reduce(all_reduce(x @ x) + 1) * 2, fullgraph=True, backend=compiler)
    for scale in (1, 2):
        sums = 2 * scale**2 * sum(rank**2 for rank in range(world.size))
        assert layer(torch.full((2, 2), float(scale * world.rank))).eq((sums + 1) * world.size * 2).all()
