import array
import gc
import os
import signal
import threading
import time
import weakref

import numpy as np
import pytest
import torch

import gorun


def values(rank, n=6, dtype=np.float32):
    return (np.arange(n) + 10 * rank).astype(dtype)


def finish(work):
    if work is not None:
        work.wait()
        assert work.done()


@pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]
)
@pytest.mark.parametrize(("op", "reference"), [("sum", np.sum), ("min", np.min), ("max", np.max), ("prod", np.prod)])
def test_all_reduce_in_place(world, dtype, op, reference):
    inputs = [(np.arange(5) % 3 + rank).astype(dtype) for rank in range(world.size)]
    x = inputs[world.rank].copy()
    world.all_reduce(x, op)
    np.testing.assert_array_equal(x, reference(inputs, axis=0).astype(dtype))


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_even_operations(world, async_op, dtype):
    rank, size, last = world.rank, world.size, world.size - 1
    every = np.stack([values(r, 2 * size, dtype) for r in range(size)])
    mine, share, whole = every[rank], np.zeros(2, dtype), np.zeros_like(every)

    finish(world.all_gather(whole, mine, async_op=async_op))
    np.testing.assert_array_equal(whole, every)
    finish(world.gather(whole if rank == last else None, 2 * mine, last, async_op=async_op))
    np.testing.assert_array_equal(whole, every * (2 if rank == last else 1))
    finish(world.scatter(share, mine if rank == last else None, last, async_op=async_op))
    np.testing.assert_array_equal(share, every[last, 2 * rank : 2 * rank + 2])
    finish(world.reduce_scatter(share, mine, "avg", async_op=async_op))
    np.testing.assert_array_equal(share, every.mean(0)[2 * rank : 2 * rank + 2])
    x = np.zeros_like(mine)
    finish(world.all_to_all(x, mine, async_op=async_op))
    np.testing.assert_array_equal(x, every[:, 2 * rank : 2 * rank + 2].ravel())
    x = mine.copy()
    finish(world.reduce(x, last, async_op=async_op))
    np.testing.assert_array_equal(x, every.sum(0) if rank == last else mine)
    finish(world.broadcast(x, last, async_op=async_op))
    np.testing.assert_array_equal(x, every.sum(0))
    finish(world.batch(sends=[(mine, (rank + 1) % size)], recvs=[(x, (rank - 1) % size)], async_op=async_op))
    np.testing.assert_array_equal(x, every[rank - 1])
    finish(world.barrier(async_op=async_op))


def test_uneven_operations(world):
    rank, counts = world.rank, list(range(world.size))
    ranks = np.repeat(counts, counts)
    whole, share = np.zeros_like(ranks), np.full(rank, rank)
    world.all_gather(whole, share, counts=counts)
    np.testing.assert_array_equal(whole, ranks)
    world.reduce_scatter(share, whole, counts=counts)
    np.testing.assert_array_equal(share, [rank * world.size] * rank)
    world.gather(whole, share, 0, counts=counts)
    world.scatter(share, whole + 1, 0, counts=counts)
    np.testing.assert_array_equal(share, [rank * world.size + 1] * rank)
    received = np.zeros(rank * world.size, ranks.dtype)
    world.all_to_all(received, np.full_like(ranks, rank), out_counts=[rank] * world.size, counts=counts)
    np.testing.assert_array_equal(received, np.repeat(counts, rank))


def test_anything_can_be_moved(world):
    for make in (
        lambda v: np.full(3, v, ">i2"),
        lambda v: np.full(3, v > 0),
        lambda v: np.full((), v, np.float64),
        lambda v: np.zeros(0),
        lambda v: bytearray([v] * 3),
        lambda v: array.array("d", [v] * 3),
        lambda v: torch.full((2, 2), v, dtype=torch.bfloat16),
    ):
        x = make(7 if world.rank == 0 else 0)
        world.broadcast(x)
        assert repr(x) == repr(make(7))


def test_unusable_arguments_raise_and_change_nothing(world):
    frozen = np.zeros(4)
    frozen.flags.writeable = False
    for error, text, call in [
        (ValueError, "not C-contiguous", lambda: world.all_reduce(np.zeros(8)[::2])),
        (ValueError, "not contiguous", lambda: world.all_reduce(torch.zeros(2, 3).T)),
        (ValueError, "read-only", lambda: world.all_reduce(frozen)),
        (TypeError, "not list", lambda: world.all_reduce([1.0])),
        (TypeError, "Python objects", lambda: world.broadcast(np.array([None]))),
        (TypeError, "sum of int16", lambda: world.all_reduce(np.zeros(2, np.int16))),
        (TypeError, "sum of >f4", lambda: world.all_reduce(np.zeros(2, ">f4"))),
        (TypeError, "max of complex64", lambda: world.all_reduce(np.zeros(2, np.complex64), "max")),
        (TypeError, "dense", lambda: world.all_reduce(torch.zeros(2).to_sparse())),
        (TypeError, "one type", lambda: world.all_gather(np.zeros(world.size), np.zeros(1, np.int64))),
        (ValueError, "must have", lambda: world.all_gather(np.zeros(world.size + 1), np.zeros(1))),
        (ValueError, "unknown reduction", lambda: world.all_reduce(np.zeros(1), "mean")),
        (ValueError, "not one of", lambda: world.broadcast(np.zeros(1), 2**32)),
        (ValueError, "for each of the", lambda: world.all_gather(np.zeros(1), np.zeros(1), counts=[-1] * world.size)),
        (ValueError, "stream -1", lambda: world.barrier(stream=-1)),
        (gorun.InvalidArgumentError, "same Batch", lambda: world.send(np.zeros(1), world.rank)),
    ]:
        with pytest.raises(error, match=text):
            call()
    out = np.ones(4 * world.size)
    world.all_gather(out, frozen)
    assert not out.any()


@pytest.mark.parametrize("dtype", [np.float32, torch.float32])
def test_a_view_keeps_heap_memory_alive(world, dtype):
    view = world.zeros((3, 100_000), dtype)[1]
    gc.collect()
    other = world.zeros((3, 100_000), dtype)
    view += 1
    world.all_reduce(view)
    assert (view == world.size).all() and not other.any()
    assert tuple(world.zeros((0, 2), dtype).shape) == (0, 2)


def test_pending_work_keeps_its_array_alive(world):
    x = np.zeros(100_000)
    alive = weakref.ref(x)
    world.recv(x, (world.rank - 1) % world.size, async_op=True)
    del x
    gc.collect()
    x = alive()
    assert x is not None
    world.barrier()
    world.send(np.ones(100_000), (world.rank + 1) % world.size)
    world.barrier()


def test_wait_can_time_out_and_go_on(world):
    x = np.zeros(1)
    work = world.recv(x, (world.rank - 1) % world.size, async_op=True)
    with pytest.raises(TimeoutError):
        work.wait(0.01)
    world.barrier()
    world.send(np.ones(1), (world.rank + 1) % world.size)
    work.wait()
    assert x[0] == 1


def test_other_threads_run_during_a_wait(world):
    x = np.zeros(1)
    sender = threading.Timer(0.1, world.send, (np.ones(1), (world.rank + 1) % world.size))
    sender.start()
    world.recv(x, (world.rank - 1) % world.size)
    sender.join()
    assert x[0] == 1


def test_ctrl_c_ends_a_blocking_call_and_the_others_hear_of_it(twin):
    if twin.rank == 0:
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt if twin.rank == 0 else gorun.AbortedError) as caught:
        twin.recv(np.zeros(1), (twin.rank + 1) % twin.size)
    assert twin.rank == 0 or caught.value.culprit == 0


def test_a_signal_handler_may_call_while_a_call_returns(world):
    x, handled = np.zeros(1), []

    def handler(*_):
        world.barrier()
        handled.append(True)

    def release():
        os.kill(os.getpid(), signal.SIGUSR1)
        world.send(np.ones(1), (world.rank + 1) % world.size)

    signal.signal(signal.SIGUSR1, handler)
    threading.Timer(0.1, release).start()
    world.recv(x, (world.rank - 1) % world.size)
    while not handled:
        time.sleep(0.01)
    assert x[0] == 1


class Refusals(torch.utils.data.Dataset):
    def __init__(self, world):
        self.world, self.shared = world, world.zeros(4) + 1

    def __len__(self):
        return 4

    def __getitem__(self, index):
        with pytest.raises(gorun.RefusedError, match="forked child"):
            self.world.barrier()
        return self.shared[index]


@pytest.mark.filterwarnings("ignore")
def test_forked_workers_do_no_harm(world):
    for batch in torch.utils.data.DataLoader(Refusals(world), 2, num_workers=2, multiprocessing_context="fork"):
        world.all_reduce(batch)
        assert batch.tolist() == [world.size] * 2


def test_split_and_subgroup(world):
    part = world.split(None if world.rank == 1 else 0, -world.rank)
    if world.rank == 1:
        assert part is None
        return
    ranks = [rank for rank in reversed(range(world.size)) if rank != 1]
    for comm in (part, world.subgroup(ranks)):
        with comm:
            out = np.zeros(comm.size, np.int64)
            comm.all_gather(out, np.array([world.rank]))
            assert out.tolist() == ranks
