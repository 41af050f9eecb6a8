"""`python -m gorun.launch` stands in for `python -m torch.distributed.launch`."""

import sys

from gorun._launch import torchrun

if __name__ == "__main__":
    sys.argv.insert(1, "--local-rank-arg")  # a later --use-env takes it back
    torchrun()
