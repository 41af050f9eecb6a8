"""Uses all that this torch's TCPStore offers, on torch's own server and then on the one at the given port."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch.distributed as dist

LONG, SHORT = timedelta(seconds=60), timedelta(milliseconds=50)


def fails(call, *args):
    try:
        call(*args)
    except RuntimeError:
        return True
    return False


def check(port, pool):
    def connect():
        return dist.TCPStore("127.0.0.1", port, is_master=False, timeout=LONG)

    store = connect()
    before = store.num_keys()
    store.set("a", "1")
    store.set("empty", "")
    store.set("big", bytes(range(256)) * 8192)
    assert [store.get(key) for key in ("a", "empty", "big")] == [b"1", b"", bytes(range(256)) * 8192]
    assert [store.add("a", 4), store.add("n", -2), store.get("a")] == [5, -2, b"5"]
    swaps = [("x", "y"), ("", "first"), ("x", "y"), ("first", "second")]
    assert [store.compare_set("c", *swap) for swap in swaps] == [b"x", b"first", b"first", b"second"]
    assert [store.delete_key("big"), store.delete_key("big"), store.num_keys() - before] == [True, False, 4]

    waiting = pool.submit(connect().wait, ["a", "late", "later"])
    store.set("late", "")
    time.sleep(0.1)
    assert not waiting.done()
    store.add("later", 1)
    waiting.result()

    if hasattr(store, "append"):
        assert fails(store.wait, ["never"], SHORT)
        store.append("a", "6")
        store.append("new", "7")
        store.multi_set(["m", "never"], ["8", "9"])
        assert store.multi_get(["a", "new", "m", "never"]) == [b"56", b"7", b"8", b"9"]
    if hasattr(store, "check"):
        assert [store.check(["a", "m"]), store.check(["a", "absent"])] == [True, False]
    if hasattr(store, "list_keys"):
        assert sorted(store.list_keys()) == ["a", "c", "empty", "late", "later", "m", "n", "never", "new"]
    if hasattr(store, "queue_push"):
        assert fails(store.queue_pop, "q", False)
        popping = pool.submit(connect().queue_pop, "q")
        time.sleep(0.1)
        store.queue_push("q", "1")
        assert popping.result() == b"1"
        store.queue_push("q", "2")
        store.queue_push("q", "3")
        assert [store.queue_len("q"), store.check(["q"])] == [2, True]
        assert [store.queue_pop("q"), store.queue_pop("q"), store.check(["q"])] == [b"2", b"3", False]
    if hasattr(store, "barrier"):
        arrived = [pool.submit(connect().barrier, "b", 3, LONG) for _ in range(2)]
        time.sleep(0.1)
        assert not any(other.done() for other in arrived)
        store.barrier("b", 3, LONG)
        for other in arrived:
            other.result()
        assert fails(store.barrier, "alone", 2, SHORT)
        assert store.get("b") == b"3"


own = dist.TCPStore("127.0.0.1", 0, is_master=True, timeout=LONG, wait_for_workers=False)
with ThreadPoolExecutor() as threads:
    check(own.port, threads)
    check(int(sys.argv[1]), threads)
