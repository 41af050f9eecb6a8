"""torch.distributed on an accelerator other than CUDA. A double of a vendor's PyTorch puts tensors in toy's memory."""

import types

import numpy as np
import pytest
import torch
import torch.distributed as dist
from test_devices import EXT_DEV, Foreign, get, put
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

import gorun.torch

# The stream runs late: its kernels run only when the host waits for it.
kernels = []


class Module(_DummyBackendModule):
    def current_stream(self, device=None):
        return types.SimpleNamespace(synchronize=self.synchronize)

    def synchronize(self):
        while kernels:
            kernels.pop(0)()


_setup_privateuseone_for_python_backend("toy", Module())


@pytest.fixture(scope="module")
def comm():
    dist.init_process_group("gorun")
    yield dist.group.WORLD.comm
    dist.barrier()
    dist.destroy_process_group()


def tensor(comm, values):
    """Return a tensor that a kernel has yet to fill, and its memory."""
    memory = put(comm, np.full(len(values), -1, np.float32))
    kernels.append(lambda: comm.copy(memory, np.array(values, np.float32)))
    return torch.from_dlpack(Foreign(memory, memory.address, EXT_DEV, comm.device).__dlpack__()), memory


def test_collectives_follow_the_current_stream(comm):
    assert comm.backend == "toy" and "toy:gorun" in dist.get_backend_config()
    x, memory = tensor(comm, [comm.rank + 1, 5])
    assert x.device == torch.device("toy", comm.device)
    dist.all_reduce(x)
    assert get(comm, memory) == [3, 10]
    out, gathered = tensor(comm, [0] * 4)
    dist.all_gather_into_tensor(out, x, async_op=True).wait()
    assert get(comm, gathered) == [3, 10, 3, 10]


def test_a_future_in_a_subgroup(comm):
    x, memory = tensor(comm, [comm.rank + 1])
    (result,) = dist.all_reduce(x, dist.ReduceOp.MAX, dist.new_group([0, 1]), async_op=True).get_future().wait()
    assert result.data_ptr() == x.data_ptr() and get(comm, memory) == [2]


def test_transfers(comm):
    (x, _), (y, memory), peer = tensor(comm, [comm.rank + 7]), tensor(comm, [0]), 1 - comm.rank
    for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, x, peer), dist.P2POp(dist.irecv, y, peer)]):
        work.wait()
    assert get(comm, memory) == [peer + 7]


def test_a_barrier_waits_for_the_stream(comm):
    _, memory = tensor(comm, [4])
    dist.barrier()
    assert get(comm, memory) == [4]


@pytest.mark.parametrize(
    ("placement", "error", "message"),
    [
        ("rank", gorun.Error, "toy: 4 bytes at 0x1000 are not device memory"),
        ("plugin", gorun.RefusedError, "link the backend into the program"),
    ],
)
def test_memory_that_gorun_has_not_allocated_is_left_to_the_backend(comm, placement, error, message):
    with gorun.init(placement=placement) as world:
        host = np.zeros(1, np.float32)
        theirs = torch.from_dlpack(Foreign(host, 0x1000, EXT_DEV, world.device).__dlpack__())
        comm.barrier()  # the failure may abort the new world
        if world.rank == 0:
            with pytest.raises(error, match=message):
                world.copy(host, theirs)
        comm.barrier()
