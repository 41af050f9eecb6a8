"""Brings torch's arguments into the form that gorun takes, copying only where it must."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from gorun._comm import Op
from gorun._operand import REDUCTIONS
from gorun.torch._work import TorchWork

_RedOpType: Any = dist.ReduceOp.RedOpType
_OPS: dict[Any, Op] = {
    _RedOpType.SUM: "sum", _RedOpType.PRODUCT: "prod", _RedOpType.MIN: "min", _RedOpType.MAX: "max",
    _RedOpType.AVG: "avg", _RedOpType.PREMUL_SUM: "sum",
}  # fmt: skip
# By a ReduceOp's hash, the quickest way to its kind: the library's number for a reduction that needs no staging.
PLAIN_REDUCTIONS = {
    hash(dist.ReduceOp(kind)): REDUCTIONS[op] for kind, op in _OPS.items() if kind != _RedOpType.PREMUL_SUM
}
# On truth values, each reduction is "or" or "and".
_LOGICAL_OPS: dict[Any, Op] = {
    _RedOpType.SUM: "max", _RedOpType.MAX: "max", _RedOpType.BOR: "max",
    _RedOpType.PRODUCT: "min", _RedOpType.MIN: "min", _RedOpType.BAND: "min",
}  # fmt: skip
BITWISE = {_RedOpType.BAND: torch.bitwise_and, _RedOpType.BOR: torch.bitwise_or, _RedOpType.BXOR: torch.bitwise_xor}
# What gorun reduces in place of a type that it lacks.
_STAND_INS = {torch.bool: torch.uint8, torch.int16: torch.int32}


def kind_of(options: Any) -> Any:
    """Return the RedOpType in an operation's options."""
    return _RedOpType.SUM if options is None else options.reduceOp.op


def premultiplied(x: torch.Tensor, options: Any) -> torch.Tensor:
    """Return x, or for PREMUL_SUM its product with the factor."""
    if kind_of(options) != _RedOpType.PREMUL_SUM:
        return x
    if not x.is_floating_point():
        raise TypeError(f"PREMUL_SUM takes floating-point tensors, not {x.dtype}")
    _, factor = options.reduceOp.__getstate__()
    return x.detach() * (factor.reshape(()) if isinstance(factor, torch.Tensor) else factor)


def accumulator(work: TorchWork, x: torch.Tensor, options: Any) -> torch.Tensor:
    """Return what gorun reduces in place so that x gets the result."""
    usable = target(work, x, True)
    if (product := premultiplied(usable, options)) is not usable:
        usable.detach().copy_(product)
    return usable


def reduction(kind: Any, x: torch.Tensor) -> Op:
    op = (_LOGICAL_OPS if x.dtype is torch.bool else _OPS).get(kind)
    if op is None:
        raise NotImplementedError(f"gorun has no {kind.name} of {x.dtype} here: use SUM, PRODUCT, MIN, MAX or AVG")
    return op


def source(x: torch.Tensor, reduced: bool = False) -> torch.Tensor:
    """Return x, or a copy of it that gorun can read."""
    if x.layout is not torch.strided:
        raise TypeError(f"gorun takes dense tensors, not {x.layout}: call to_dense, or give embeddings sparse=False")
    if reduced and x.dtype in _STAND_INS:
        x = x.to(_STAND_INS[x.dtype])
    return x if x.is_contiguous() and not x.is_conj() else x.detach().resolve_conj().contiguous()


def target(work: TorchWork, x: torch.Tensor, reduced: bool = False) -> torch.Tensor:
    """Return x, or a copy of it that gorun can write and that work copies back."""
    usable = source(x, reduced)
    if usable is not x:
        work.afterwards.append(lambda: x.copy_(usable))
    return usable


def apart(work: TorchWork, x: torch.Tensor) -> torch.Tensor:
    """Return new room in place of x, which is from target. work copies it to x first."""
    room = torch.empty_like(x)
    work.afterwards.insert(0, lambda: x.copy_(room))
    return room


def joined(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return the tensors' elements end to end."""
    if any(x.dtype != tensors[0].dtype for x in tensors):
        raise TypeError("the tensors of a list must have one dtype")
    return torch.cat([x.detach().reshape(-1) for x in tensors])


def joined_target(work: TorchWork, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return room for the tensors' elements end to end, which work copies into them."""
    whole = tensors[0].new_empty(sum(lengths(tensors)))

    def unpack() -> None:
        for x, share in zip(tensors, whole.split(lengths(tensors)), strict=True):
            x.copy_(share.view(x.shape))

    work.afterwards.append(unpack)
    return whole


def lengths(tensors: Sequence[torch.Tensor]) -> list[int]:
    return [x.numel() for x in tensors]


def uneven(tensors: Sequence[torch.Tensor]) -> list[int] | None:
    """Return the tensors' lengths, or None if they are all the same."""
    return counts if len(set(counts := lengths(tensors))) > 1 else None


def split_counts(x: torch.Tensor, rows: Sequence[int], ranks: int) -> list[int]:
    """Turn all_to_all_single's split sizes, which are empty for an even split, into numbers of elements."""
    if not rows and x.shape[0] % ranks:
        raise ValueError(f"{x.shape[0]} rows do not divide among {ranks} ranks: give the split sizes")
    return [count * x.shape[1:].numel() for count in rows or [x.shape[0] // ranks] * ranks]
