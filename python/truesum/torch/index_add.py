"""An index_add of bfloat16 and float16 that rounds each output once."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from truesum.torch.checks import TYPES, check_16_bits
from truesum.torch.custom_ops import Gradient, call, define
from truesum.torch.launch import launch


def index_add_(
    target: Tensor, dim: int, index: Tensor, source: Tensor, *, atomic: bool = False
) -> Tensor:
    """Does what Tensor.index_add_ does, but rounds each output once. Returns `target`.

    With `atomic`, each addition rounds instead, in any order.
    """
    arguments = (torch.atleast_1d(target), dim, torch.atleast_1d(index), torch.atleast_1d(source))
    _check_index_add(*arguments)
    if torch.is_grad_enabled() and (target.requires_grad or source.requires_grad):
        # A custom op that changes its input can have no gradient.
        arguments[0].copy_(call(_ADD, *arguments, atomic))
    else:
        call(_ADD_IN_PLACE, *arguments, atomic)
    return target


def _check_index_add(target: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    check_16_bits(target)
    if source.dtype != target.dtype:
        raise TypeError(f"source is {source.dtype}, but target is {target.dtype}")
    if index.dtype not in (torch.int32, torch.int64) or index.dim() != 1:
        raise TypeError("index must be a vector of int32 or int64")
    if not target.device == index.device == source.device:
        raise ValueError("target, index and source must be on one device")
    shape = list(target.shape)
    target.size(dim)  # This raises PyTorch's own error for a bad dim.
    shape[dim] = index.size(0)
    if list(source.shape) != shape:
        raise ValueError(f"source has the shape {list(source.shape)}, but needs {shape}")


def _add_in_place(target: Tensor, dim: int, index: Tensor, source: Tensor, atomic: bool) -> None:
    _check_index_add(target, dim, index, source)
    view = target.movedim(dim, 0)
    dense, index = view.contiguous(), index.long().contiguous()
    source = source.movedim(dim, 0).contiguous()
    bad_index = index.new_empty(())
    rows = (TYPES[target.dtype], dense.data_ptr(), dense.size(0), math.prod(dense.shape[1:]))
    arguments = (*rows, index.data_ptr(), source.data_ptr(), index.numel(), atomic)
    launch("truesum_index_add", target.get_device(), arguments, bad_index=bad_index.data_ptr())
    # Autograd must notice if it has saved the old values.
    torch.autograd.graph.increment_version(target)
    if target.is_cuda:
        torch._assert_async(bad_index < 0, "truesum: an index of index_add_ is out of range")
    if not view.is_contiguous():
        view.copy_(dense)


def _add(target: Tensor, dim: int, index: Tensor, source: Tensor, atomic: bool) -> Tensor:
    result = target.clone(memory_format=torch.contiguous_format)
    _add_in_place(result, dim, index, source, atomic)
    return result


def _save_index(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.dim = inputs[1]
    ctx.save_for_backward(inputs[2])


def _add_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return gradient, None, None, gradient.index_select(ctx.dim, ctx.saved_tensors[0]), None


_ADD = define(
    "index_add",
    "(Tensor target, int dim, Tensor index, Tensor source, bool atomic) -> Tensor",
    _add,
    lambda target, *_: target.new_empty(target.shape),
    Gradient(_save_index, _add_gradient),
)
_ADD_IN_PLACE = define(
    "index_add_",
    "(Tensor(a!) target, int dim, Tensor index, Tensor source, bool atomic) -> ()",
    _add_in_place,
    lambda *_: None,
)
