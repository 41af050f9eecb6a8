"""An ordinary PyTorch script that uses its own NCCL, and fails on a wrong sum."""

import os

import torch
import torch.distributed as dist


def main() -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    size = dist.get_world_size()
    x = torch.full((1024,), dist.get_rank() + 1.0, device=device)
    dist.all_reduce(x)
    if not bool((x == size * (size + 1) / 2).all()):
        raise SystemExit(f"wrong sum: {x}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
