"""Device arrays and DLPack. They run on any backend; test/bindings also runs them on one from outside gorun."""

import copy
import ctypes
import gc
import warnings
import weakref

import numpy as np
import pytest
import torch

import gorun

EXT_DEV, OPENCL = 12, 4


@pytest.fixture(scope="module", params=["rank", "plugin"])
def comm(request):
    with gorun.init(placement=request.param) as world:
        world.empty(0)
        yield world
        world.barrier()


def put(comm, values):
    x = comm.empty(values.shape, values.dtype)
    comm.copy(x, values)
    return x


def get(comm, x):
    out = np.empty(x.shape, x.dtype)
    comm.copy(out, x)
    return out.tolist()


class Lent:
    """Offers an array through DLPack alone."""

    def __init__(self, x):
        self.x = x

    def __dlpack__(self, **keywords):
        return self.x.__dlpack__(**keywords)


class Foreign:
    """Stands for an array of a vendor's library that knows no DLPack versions. It redirects a capsule of NumPy's."""

    def __init__(self, like, address, kind, index):
        self.like, self.place = np.empty(like.shape, like.dtype), (address, kind | index << 32)

    def __dlpack__(self, stream=None):
        capsule = self.like.__dlpack__()
        find = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        start = find(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        (ctypes.c_uint64 * 2).from_address(start)[:] = self.place
        return capsule


def test_operations_take_device_arrays_and_their_views(comm):
    ranks = list(range(comm.size))
    x = put(comm, np.array([comm.rank, 10], np.int32))
    rows = comm.empty((comm.size + 1, 2), np.int32)
    comm.all_gather(rows[1:], x)
    comm.all_reduce(x, async_op=True).wait()
    comm.copy(rows[0], x, stream=3)
    assert get(comm, rows) == [[sum(ranks), 10 * comm.size], *([rank, 10] for rank in ranks)]
    assert get(comm, rows[-1][0]) == ranks[-1] and get(comm, rows[5:2]) == []
    last = rows[-1]
    del rows
    gc.collect()
    comm.batch(sends=[(last[:1], (comm.rank + 1) % comm.size)], recvs=[(x[1:], (comm.rank - 1) % comm.size)])
    assert get(comm, x) == [sum(ranks), ranks[-1]]


@pytest.mark.parametrize("dtype", [torch.bfloat16, "bfloat16"])
def test_a_type_that_numpy_lacks(comm, dtype):
    x, host = comm.empty(3, dtype), torch.full((3,), 1.5, dtype=torch.bfloat16)
    comm.copy(x, host)
    comm.all_reduce(x)
    comm.copy(Lent(host), x)
    assert host.tolist() == [1.5 * comm.size] * 3


def test_dlpack_on_the_host(comm):
    x = np.arange(6, dtype=np.float64)
    lent = Lent(x[2:].reshape(2, 1, 2))
    comm.all_reduce(lent)
    assert x.tolist() == [0, 1, *(value * comm.size for value in range(2, 6))]
    given_back = weakref.ref(lent.x)
    del lent
    assert given_back() is None


def test_dlpack_on_the_device(comm):
    x = put(comm, np.array([1, 2, 3], np.int64))
    if comm.backend == "shm":
        with pytest.raises(ValueError, match="backend shm uses no device"):
            comm.all_reduce(Foreign(x, x.address, EXT_DEV, 0))
    elif comm.placement == "rank":
        theirs = Foreign(x[1:], x[1:].address, EXT_DEV, comm.device)
        comm.all_reduce(theirs)
        assert get(comm, x) == [1, 2 * comm.size, 3 * comm.size]
        comm.copy(theirs, np.array([7, 8]), async_op=True).wait()
        comm.copy(read := np.zeros(2, np.int64), theirs)
        assert get(comm, x) == [1, 7, 8] and read.tolist() == [7, 8]
        with pytest.raises(ValueError, match=f"uses device {comm.device}"):
            comm.all_reduce(Foreign(x, x.address, EXT_DEV, comm.device + 1))
    else:
        with pytest.raises(gorun.RefusedError, match="plugin's process"):
            _ = x.address


def test_dropped_arrays_are_freed(comm):
    if comm.backend != "toy":
        pytest.skip("it needs a device that is easy to fill")
    with gorun.init(placement=comm.placement, backend_options={"toy.memory": "1"}) as small:
        for _ in range(3):
            assert small.empty(1 << 20, np.uint8).size == 1 << 20
        with pytest.raises(gorun.Error, match="bytes wanted"):
            small.empty(1 << 21, np.uint8)


def test_an_array_of_a_closed_world_is_refused_and_frees_no_other(comm):
    with gorun.init(placement=comm.placement) as earlier:
        stale = earlier.empty(1)
    with gorun.init(placement=comm.placement) as later:
        x = put(later, np.ones(1, np.float32))
        with pytest.raises(ValueError, match="world is closed"):
            later.copy(x, stale)
        del stale
        gc.collect()
        assert get(later, x) == [1]


def test_a_program_learns_that_its_arrays_pass_the_backend_by():
    with gorun.init() as fresh, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        fresh.barrier()
        for _ in range(2):
            fresh.all_reduce(np.ones(1))
        told = [(f"not through {fresh.backend}" in str(w.message), w.filename) for w in caught]
        assert fresh.host_backend == "shm"
        assert told == [(True, __file__)] * (fresh.backend != "shm" and fresh.rank == 0)
        assert ("shm for host memory" in repr(fresh)) == (fresh.backend != "shm")


def test_bad_arguments(comm):
    x, frozen = comm.empty(4), np.zeros(2)
    frozen.flags.writeable = False
    for error, message, call in [
        (ValueError, "no array has the shape", lambda: comm.empty((2, -1))),
        (TypeError, "Python objects", lambda: comm.empty(1, object)),
        (ValueError, "must have 4", lambda: comm.copy(np.zeros(3, np.float32), x)),
        (TypeError, "one type", lambda: comm.copy(np.zeros(4), x)),
        (ValueError, "no step", lambda: x[::2]),
        (IndexError, "out of range", lambda: x[4]),
        (TypeError, "Comm.copy", lambda: np.asarray(x)),
        (TypeError, "Comm.copy", lambda: copy.deepcopy(x)),
        (ValueError, "contiguous", lambda: comm.all_reduce(Lent(np.zeros(4)[::2]))),
        (ValueError, "read-only", lambda: comm.all_reduce(Lent(frozen))),
        (TypeError, "OpenCL", lambda: comm.all_reduce(Foreign(x, 4096, OPENCL, 0))),
        (TypeError, "on meta", lambda: comm.all_reduce(torch.zeros(2, device="meta"))),
    ]:
        with pytest.raises(error, match=message):
            call()
