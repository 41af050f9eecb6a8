"""`python -m gorun` stands in for `python -m torch.distributed.run`."""

from gorun._launch import torchrun

torchrun()
