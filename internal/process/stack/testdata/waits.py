"""Prints "ready", and then waits in the way that its argument names. A line's comment is how tests find it."""

import ctypes
import os
import re
import sys
import threading
import time
import warnings


def worker():
    threading.Event().wait()  # worker


def größe_数(how):
    if how == "family":
        threading.Thread(target=worker, daemon=True).start()
        warnings.simplefilter("ignore")  # that of forking with threads
        if os.fork() == 0:
            time.sleep(1000)  # child
    print("ready", os.getpid(), flush=True)
    if how == "gil":
        re.compile("(a*)*b").match("a" * 100)  # gil
    if how == "lock":
        lock = threading.Lock()
        lock.acquire()
        lock.acquire()  # lock
    if how == "read":
        os.read(os.pipe()[0], 1)  # read
    while how == "spin": pass  # spin  # noqa: E701  # fmt: skip
    time.sleep(1000)  # sleep
    yield


class Trainer:
    def __init__(self, how):
        if how:
            sorted(  # sorted
                [how],
                key=lambda item: next(größe_数(item)),  # lambda
            )


PR_SET_PTRACER = 0x59616D61  # for the oracles, which are not ancestors
ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1))
for argument in [""] * 100 + [sys.argv[1]]:  # so that the interpreter specialises the call
    Trainer(argument)  # module
