"""Run these on every rank of a job: gorun -np 3 python -m pytest bindings/python/tests"""

import itertools

import pytest
import torch
import torch.distributed as dist

import gorun
import gorun.torch


@pytest.fixture(scope="session")
def world():
    with gorun.init() as comm:
        yield comm


@pytest.fixture
def twin(world):
    """A communicator that a test may abort."""
    with world.split(0) as comm:
        world.barrier()
        yield comm
    world.barrier()


numbers = itertools.count()


@pytest.fixture(scope="session")
def shared_store():
    return next(dist.rendezvous("env://"))[0]


@pytest.fixture
def start(world, shared_store):
    """Returns init_process_group for the backend, and destroys what that made."""

    def init(backend="gorun", **keywords):
        store = dist.PrefixStore(str(next(numbers)), shared_store)
        dist.init_process_group(backend, store=store, rank=world.rank, world_size=world.size, **keywords)

    yield init
    world.barrier()
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.fixture(scope="session")
def gpu(world):
    if world.device is None or not torch.cuda.is_available():
        pytest.skip("this needs a GPU, and a PyTorch that can use it")
    torch.cuda.set_device(world.device)
    return torch.device("cuda", world.device)
