"""Loads DeepSpeed's shared-memory allreduce from its built operator, deepspeed_shm_comm."""

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist


def obstacle(path: str) -> str:
    """Return why the operator cannot be timed, or nothing."""
    if not path:
        return "set DEEPSPEED to the path of its built deepspeed_shm_comm.so"
    if os.uname().machine == "x86_64" and "avx512bw" not in Path("/proc/cpuinfo").read_text():
        return "it needs AVX-512, which this processor lacks"
    return ""


def load(path: str) -> Callable[[torch.Tensor], object]:
    """Return the operator, which sums in place over the default group. All ranks call it, on one node."""
    library = Path(path).resolve()
    spec = importlib.util.spec_from_file_location(library.name.split(".")[0], library)
    if spec is None or spec.loader is None or not library.is_file():
        raise SystemExit(f"{library} is no built operator: set DEEPSPEED to the path of deepspeed_shm_comm.so")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    os.environ["LOCAL_SIZE"] = str(dist.get_world_size())
    module.initialize(dist.get_world_size(), dist.get_rank())
    dist.barrier()
    job = f"{os.getuid()}_{os.environ['MASTER_ADDR']}_{os.environ['MASTER_PORT']}"
    Path(f"/dev/shm/deepspeed_allreduce_buffer_{job}_{dist.get_rank()}").unlink(missing_ok=True)  # it would stay
    return torch.ops.deepspeed.inference_all_reduce_.default
