"""Runs PyTorch's own distributed_test.py against the backend, on three ranks. The arguments are unittest's.

The suite starts its ranks itself. Here they are forked, since importing torch for each test would take far longer.
Only the tests that docs/c-python.md lists may fail.
"""

import multiprocessing
import os
import re
import sys
import types
import unittest
from collections.abc import Callable
from typing import Any
from unittest import mock

import gorun.torch  # noqa: F401

KNOWN_FAILURES = {
    "test_monitored_barrier_failure_order",
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_rank_0_timeout",
    "test_sparse_all_reduce_sum",
}

os.environ.update(BACKEND="gorun", WORLD_SIZE="3")
# conda-forge lacks this package, and these tests take only their base class from it.
sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)

from torch.testing._internal import common_distributed, common_utils  # noqa: E402


def skip_if(condition: bool, reason: str) -> Callable[[Any], Any]:
    """Skip as the suite asks, but run the tests on CPUs that it keeps for Gloo or MPI."""
    kept_for_others = re.search("gloo|mpi", reason, re.IGNORECASE) and "CUDA" not in reason
    return unittest.skipIf(condition and not kept_for_others, reason)


common_utils.skip_but_pass_in_sandcastle_if = skip_if
common_utils.skip_but_pass_in_sandcastle = lambda reason: skip_if(True, reason)
common_distributed.skip_if_small_worldsize = lambda test: test  # three ranks are enough for its subgroups
for backends in common_distributed.DistTestCases.backend_feature.values():
    backends.add("gorun")

from torch.testing._internal.distributed import distributed_test  # noqa: E402


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self) -> None:
        super().setUp()
        self._start_processes(multiprocessing.get_context("fork").Process)

    def _test_accumulate_gradients_no_sync(self, *arguments: Any, **keywords: Any) -> None:
        # It makes a model only for the backends that it knows. The group exists already, and stays gorun's.
        with mock.patch.object(distributed_test, "BACKEND", "gloo"):
            super()._test_accumulate_gradients_no_sync(*arguments, **keywords)


if __name__ == "__main__":
    result = unittest.main(verbosity=2, exit=False).result
    failed = {test.id().rpartition(".")[2] for test, _ in result.errors + result.failures}
    if unexpected := sorted(failed - KNOWN_FAILURES):
        sys.exit("unexpected failures: " + ", ".join(unexpected))
