"""The backend "gorun" of torch.distributed. Once the wheel is installed, `import torch` imports this.

torch.distributed.init_process_group("gorun")
"""

from gorun.torch._direct import direct_all_reduce
from gorun.torch._group import ProcessGroup
from gorun.torch._register import register

__all__ = ["ProcessGroup", "direct_all_reduce"]

register()
