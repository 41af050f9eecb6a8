"""CUDA tensors. These skip without a GPU."""

import pytest
import torch
import torch.distributed as dist

import gorun.torch  # noqa: F401

N = 1 << 18
# About 20 ms, so that an operation that ignored the stream would overtake it.
SLEEP_CYCLES = 40_000_000


def step(world, x, async_op):
    """Return the sum, the gathered inputs and this rank's share of their sums, all after a slow doubling."""
    torch.cuda._sleep(SLEEP_CYCLES)
    total = 2 * x
    gathered, share = x.new_empty(world.size, N), torch.empty_like(x)
    for start in (
        lambda: world.all_gather(gathered, total, async_op=async_op),
        lambda: world.all_reduce(total, async_op=async_op),
        lambda: world.reduce_scatter(share, gathered, async_op=async_op),
    ):
        if (work := start()) is not None:
            work.wait()
    return total + 0, gathered + 0, share + 0


def check(world, results, offset):
    total, gathered, share = (x.cpu() for x in results)
    inputs = [2 * (rank + offset) for rank in range(world.size)]
    assert total.eq(sum(inputs)).all() and share.eq(world.size * inputs[world.rank]).all()
    assert gathered.eq(torch.tensor(inputs)[:, None]).all()


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("side", [False, True])
def test_operations_follow_the_current_stream(world, gpu, side, async_op):
    with torch.cuda.stream(torch.cuda.Stream() if side else None):
        check(world, step(world, torch.full((N,), world.rank + 1.0, device=gpu), async_op), 1)


@pytest.mark.parametrize("async_op", [False, True])
def test_a_graph_replays_with_new_data(world, gpu, async_op):
    x, graph = torch.zeros(N, device=gpu), torch.cuda.CUDAGraph()
    step(world, x, async_op)
    with torch.cuda.graph(graph):
        results = step(world, x, async_op)
    for offset in (3, 5, 8):
        x.fill_(world.rank + offset)
        graph.replay()
        check(world, results, offset)


def test_the_process_group(world, gpu):
    dist.init_process_group("gorun", store=dist.HashStore(), rank=world.rank, world_size=world.size)
    x, got = torch.full((N,), world.rank + 1.0, device=gpu), torch.zeros(N, device=gpu)
    after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, x, after), dist.P2POp(dist.irecv, got, before)]):
        work.wait()
    assert got.eq(before + 1).all()
    dist.all_gather(everyones := [torch.empty_like(x) for _ in range(world.size)], x)
    (total,) = dist.all_reduce(x, async_op=True).get_future().wait()
    assert torch.equal(total, sum(everyones))
    dist.barrier()
    dist.destroy_process_group()


def test_host_and_device_do_not_mix(world, gpu):
    with pytest.raises(ValueError, match="different devices"):
        world.all_gather(torch.zeros(world.size), torch.zeros(1, device=gpu))
