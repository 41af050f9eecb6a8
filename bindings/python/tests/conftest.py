"""Run these on every rank of a job: gorun -np 3 python -m pytest bindings/python/tests"""

import pytest
import torch

import gorun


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


@pytest.fixture(scope="session")
def gpu(world):
    if world.device is None or not torch.cuda.is_available():
        pytest.skip("this needs a GPU, and a PyTorch that can use it")
    torch.cuda.set_device(world.device)
    return torch.device("cuda", world.device)
