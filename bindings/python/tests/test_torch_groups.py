"""Process groups that fail, time out, interleave and end."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

import gorun.torch

PATIENCE = timedelta(minutes=1)


def step(model):
    model(torch.ones(2, 16)).sum().backward()


def test_ddp_raises_when_its_group_fails(world, start):
    start(timeout=PATIENCE)
    model = nn.parallel.DistributedDataParallel(nn.Linear(16, 16))
    world.barrier()
    if world.rank == 1:
        dist.group.WORLD.abort()
    else:
        with pytest.raises(RuntimeError, match="rank 1 aborted"):
            step(model)


def test_a_hook_may_wait_for_a_future_in_a_callback(start):
    start(timeout=PATIENCE)
    model = nn.parallel.DistributedDataParallel(nn.Linear(16, 16))
    model.register_comm_hook(powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook)
    for _ in range(4):
        model.zero_grad()
        step(model)
    torch.testing.assert_close(model.module.weight.grad, torch.full((16, 16), 2.0), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: dist.all_reduce(x),
        lambda x: dist.all_reduce(x, async_op=True).wait(),
        lambda x: dist.all_reduce(x, async_op=True).get_future().wait(),
        lambda x: dist.recv(x, 1),
        lambda x: dist.recv(x, 1, tag=1),
        lambda x: dist.recv(x),
        lambda x: gorun.torch.direct_all_reduce()(x),
        lambda x: gorun.torch.direct_all_reduce()(nn.Parameter(x, requires_grad=False)),
        lambda _: dist.new_group(timeout=timedelta(seconds=0.1)),
    ],
    ids=["blocking", "work", "future", "recv", "tag", "any source", "direct", "operator", "new_group"],
)
def test_the_timeout_ends_a_wait(world, start, wait):
    start(timeout=timedelta(seconds=0.1))
    world.barrier()
    if world.rank == 0:
        with pytest.raises(RuntimeError, match=r"timeout of 0\.1 s"):
            wait(torch.ones(1))


def test_ranks_may_use_groups_in_different_orders(world, start):
    start(timeout=PATIENCE)
    groups, x = [dist.group.WORLD, dist.new_group(timeout=PATIENCE)], torch.ones(2)
    order = [0, 1] if world.rank else [1, 0]
    for future in [dist.all_reduce(x[i], group=groups[i], async_op=True).get_future() for i in order]:
        future.wait()
    assert x.tolist() == [world.size] * 2


def test_a_blocking_call_follows_its_groups_earlier_ones(world, start):
    start(timeout=PATIENCE)
    dist.all_reduce(x := torch.ones(1_000_000), async_op=True)
    dist.all_reduce(x)
    assert (x == world.size**2).all()


def test_a_waiting_receive_holds_up_no_future(world, start):
    start(timeout=PATIENCE)
    received = dist.irecv(x := torch.zeros(1), (world.rank - 1) % world.size).get_future()
    dist.barrier(async_op=True).get_future().wait()
    dist.send(torch.ones(1), (world.rank + 1) % world.size)
    received.wait()
    assert x == 1


def test_destroying_a_group_finishes_its_work_and_ends_its_thread(world, start):
    start(timeout=PATIENCE)
    if world.rank:
        world.barrier()
    future = dist.all_reduce(x := torch.ones(1), async_op=True).get_future()
    if world.rank == 0:
        world.barrier()
    dist.destroy_process_group()
    future.wait()
    assert x == world.size
    for thread in threading.enumerate():
        if thread.name == "gorun-futures":
            thread.join(PATIENCE.total_seconds())
            assert not thread.is_alive()


def test_device_id_is_accepted(start):
    device = torch.device("cuda", 0)
    with mock.patch.multiple(torch.accelerator, current_accelerator=lambda: device, device_count=lambda: 1):
        start(device_id=device)
    assert isinstance(dist.new_group(device_id=device), gorun.torch.ProcessGroup)


def test_another_threads_transfer_leaves_a_batch_whole(world, start):
    start(timeout=PATIENCE)
    after, before, got = (world.rank + 1) % world.size, (world.rank - 1) % world.size, torch.zeros(2)

    def exchange():
        for work in [dist.irecv(got[0], before), dist.isend(torch.tensor(1.0), after)]:
            work.wait()

    class Interrupted(list):
        def __iter__(self):
            yield self[0]
            with ThreadPoolExecutor() as other_thread:
                other_thread.submit(exchange).result()
            yield self[1]

    batch = Interrupted([dist.P2POp(dist.isend, torch.tensor(2.0), after), dist.P2POp(dist.irecv, got[1], before)])
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert got.tolist() == [1, 2]


def test_a_sparse_tensor_is_refused(start):
    start()
    with pytest.raises(TypeError, match="to_dense"):
        dist.all_reduce(torch.ones(2).to_sparse())


def test_a_batch_may_send_and_receive_one_tensor(world, start):
    start(timeout=PATIENCE)
    after, before, x = (world.rank + 1) % world.size, (world.rank - 1) % world.size, torch.tensor(world.rank)
    for work in dist.batch_isend_irecv([dist.P2POp(dist.irecv, x, before), dist.P2POp(dist.isend, x, after)]):
        work.wait()
    assert x == before


def test_a_batch_of_one_waits_for_no_earlier_batch(world, start):
    start(timeout=PATIENCE)
    after, before, got = (world.rank + 1) % world.size, (world.rank - 1) % world.size, torch.tensor(-1)
    works = dist.batch_isend_irecv([dist.P2POp(dist.irecv, got, before)])
    for work in works + dist.batch_isend_irecv([dist.P2POp(dist.isend, torch.tensor(world.rank), after)]):
        work.wait()
    assert got == before
