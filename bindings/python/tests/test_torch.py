"""Each operation of torch.distributed gives on gorun what it gives on Gloo."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

Op = dist.ReduceOp


@pytest.fixture(scope="module")
def gloo():
    dist.init_process_group("gorun")
    yield dist.new_group(backend="gloo")
    dist.destroy_process_group()


def data(*shape, dtype=torch.float32, salt=0):
    generator = torch.Generator().manual_seed(100 * salt + dist.get_rank())
    return torch.randint(0, 2 if dtype is torch.bool else 5, shape, generator=generator).to(dtype)


def shares(*shape):
    return [data(*shape, salt=rank) for rank in range(dist.get_world_size())]


def same(gloo, run):
    """run(group) returns the results."""
    torch.testing.assert_close(run(dist.group.WORLD), run(gloo), rtol=0, atol=0)


def collectives():
    size, rank = dist.get_world_size(), dist.get_rank()
    rows = [(rank + peer) % 3 for peer in range(size)]
    return {
        "all_reduce": (dist.all_reduce, [data(3, 4)], {}),
        "all_reduce transposed": (dist.all_reduce, [data(3, 4).T], {}),
        "all_reduce empty": (dist.all_reduce, [data(0)], {}),
        "all_reduce_coalesced": (dist.all_reduce_coalesced, [[data(3), data(2, 2)]], {}),
        "broadcast": (dist.broadcast, [data(5, dtype=torch.bool)], {"src": 1}),
        "all_gather": (dist.all_gather, [shares(2, 3), data(2, 3)], {}),
        "all_gather_into_tensor": (dist.all_gather_into_tensor, [data(2 * size, 3), data(2, 3)], {}),
        "gather": (dist.gather, [data(4), shares(4) if rank == 1 else None], {"dst": 1}),
        "scatter": (dist.scatter, [data(4), shares(4) if rank == 1 else None], {"src": 1}),
        "reduce_scatter": (dist.reduce_scatter, [data(4), shares(4)], {}),
        "reduce_scatter_tensor": (dist.reduce_scatter_tensor, [data(2), data(2 * size)], {"op": Op.MAX}),
        "all_to_all_single": (dist.all_to_all_single, [data(2 * size, 3), data(2 * size, 3, salt=1)], {}),
        "all_to_all_single uneven": (
            dist.all_to_all_single,
            [data(sum(rows), 2), data(sum(rows), 2, salt=1), rows, rows],
            {},
        ),
    }


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("async_op", [False, True])
def test_collectives(gloo, async_op):
    for name in collectives():

        def run(group, name=name):
            function, arguments, keywords = collectives()[name]
            work = function(*arguments, group=group, async_op=async_op, **keywords)
            if async_op:
                work.wait()
            return {name: [x for x in arguments if x is not None]}

        same(gloo, run)


@pytest.mark.parametrize("op", [Op.SUM, Op.PRODUCT, Op.MIN, Op.MAX, Op.BAND, Op.BOR, Op.BXOR, Op.AVG])
def test_reductions(gloo, op):
    integers = [torch.bool, torch.int8, torch.uint8, torch.int32, torch.int64]
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    for dtype in integers if op in (Op.BAND, Op.BOR, Op.BXOR) else floats if op is Op.AVG else integers[1:] + floats:

        def run(group, dtype=dtype):
            x = data(7, dtype=dtype) * (dist.get_world_size() if op is Op.AVG else True)
            dist.all_reduce(x, op, group)
            return x

        same(gloo, run)


def test_reduce_and_all_to_all(gloo):
    def reduce(group):
        dist.reduce(x := data(5), 1, group=group)
        return x if dist.get_rank() == 1 else None

    same(gloo, reduce)
    # Gloo has all-to-all for single tensors only.
    dist.all_to_all(got := shares(3), sent := shares(3))
    dist.all_to_all_single(want := torch.cat(sent), torch.cat(sent), group=gloo)
    assert torch.equal(torch.cat(got), want)


def test_point_to_point(gloo):
    rank, size = dist.get_rank(), dist.get_world_size()
    after, before = (rank + 1) % size, (rank - 1) % size

    def run(group):
        x, got = data(100_000), [torch.zeros(100_000) for _ in range(3)]
        for work in [dist.irecv(got[0], before, group), dist.isend(x, after, group)]:
            work.wait()
        operations = [dist.P2POp(dist.isend, x, before, group), dist.P2POp(dist.irecv, got[1], after, group)]
        for work in dist.batch_isend_irecv(operations):
            work.wait()
        if rank == 0:
            dist.send(x, 1, group)
        elif rank == 1:
            dist.recv(got[2], 0, group)
        dist.barrier(group)
        return got

    same(gloo, run)


def test_tags_pick_the_message(gloo):
    rank, size = dist.get_rank(), dist.get_world_size()

    def run(group):
        lengths = {7: 100_000, 0: 3, 2: 5, 9: 0}
        sends = [dist.isend(data(n, salt=tag), (rank + 1) % size, group, tag) for tag, n in lengths.items()]
        got = {tag: torch.zeros(n) for tag, n in reversed(lengths.items())}
        for tag, x in got.items():
            dist.recv(x, (rank - 1) % size, group, tag)
        for work in sends:
            work.wait()
        return got

    same(gloo, run)


@pytest.mark.parametrize("tag", [0, 4])
def test_a_receive_from_any_source(gloo, tag):
    rank, size = dist.get_rank(), dist.get_world_size()
    if rank:
        for turn in range(2):
            dist.send(torch.full((50_000,), 10.0 * rank + turn), 0, tag=tag)
    else:
        got = {peer: [] for peer in range(1, size)}
        for _ in range(2 * (size - 1)):
            source = dist.recv(x := torch.zeros(50_000), tag=tag)
            got[source] += x.unique().tolist()
        assert got == {peer: [10 * peer, 10 * peer + 1] for peer in range(1, size)}
    dist.barrier()


def test_premul_sum(gloo):
    rank, size = dist.get_rank(), dist.get_world_size()
    total = sum((peer + 0.5) * (peer + 1) for peer in range(size))
    for factor in (rank + 0.5, torch.tensor([rank + 0.5])):
        op, (x, y, whole) = dist._make_nccl_premul_sum(factor), torch.full((3, size), rank + 1.0)
        dist.all_reduce(x, op)
        dist.reduce(y, 1, op)
        dist.reduce_scatter_tensor(share := torch.zeros(1), whole, op)
        assert x.eq(total).all() and share == total and whole.eq(rank + 1).all()
        assert y.eq(total if rank == 1 else rank + 1).all()


def test_objects(gloo):
    rank, size = dist.get_rank(), dist.get_world_size()

    def run(group):
        mine = {"rank": rank, "text": "é" * rank}
        everyones, at_root, sent, scattered = [None] * size, [None] * size, [mine], [None]
        dist.all_gather_object(everyones, mine, group)
        dist.gather_object(mine, at_root if rank == 1 else None, 1, group)
        dist.broadcast_object_list(sent, 1, group)
        dist.scatter_object_list(scattered, everyones[::-1], 0, group)
        return everyones, at_root, sent, scattered

    assert run(dist.group.WORLD) == run(gloo)


def test_futures_and_functional_collectives(gloo):
    same(gloo, lambda group: dist.all_reduce(data(4), group=group, async_op=True).get_future().wait())
    same(gloo, lambda group: functional.all_reduce(data(4), "sum", group) + 0)
    same(gloo, lambda group: functional.all_gather_tensor(data(4), 0, group) + 0)


def test_new_group(gloo):
    ranks = [0, dist.get_world_size() - 1]
    groups = [dist.new_group(ranks), dist.new_group(ranks, backend="gloo")]
    if dist.get_rank() in ranks:
        results = [data(3), data(3)]
        for x, group in zip(results, groups, strict=True):
            dist.all_reduce(x, group=group)
            dist.broadcast(x[:1], ranks[1], group)
        assert torch.equal(*results) and dist.get_backend(groups[0]) == "gorun"
        dist.destroy_process_group(groups[0])
    dist.barrier()


def losses(wrap):
    torch.manual_seed(0)
    model = wrap(nn.Sequential(nn.Linear(6, 30), nn.Tanh(), nn.Linear(30, 1)))
    optimizer, curve = torch.optim.SGD(model.parameters(), lr=0.01), []
    for step in range(10):
        x = data(8, 6, salt=step)
        loss = (model(x) - x[:, :1]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        curve.append(loss.item())
    return curve


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model, group: nn.parallel.DistributedDataParallel(
            model, process_group=group, find_unused_parameters=True
        ),
        lambda model, group: fully_shard(model, mesh=DeviceMesh.from_group(group, "cpu")),
    ],
    ids=["DDP", "FSDP"],
)
def test_training_follows_gloos_curve(gloo, wrap):
    got, want = (losses(lambda model, group=group: wrap(model, group)) for group in (dist.group.WORLD, gloo))
    assert got == pytest.approx(want, rel=1e-5) and got[-1] < got[0]
