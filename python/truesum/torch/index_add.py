"""An index_add of bfloat16 and float16 that rounds each output once."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from truesum.torch.checks import TYPES, check_16_bits, refuse_tangents
from truesum.torch.custom_ops import Gradient, call, define
from truesum.torch.launch import launch

# A target with over so many rows for each index is not copied whole.
_SPARSE_ROWS_PER_INDEX = 8
# On the CPU, adding to so many slices in turn is quicker than transposing them.
_MOST_SLICES = 8


def index_add_(
    target: Tensor, dim: int, index: Tensor, source: Tensor, *, atomic: bool = False
) -> Tensor:
    """Does what Tensor.index_add_ does, but rounds each output once. Returns `target`.

    With `atomic`, each addition rounds instead, in any order.
    """
    arguments = (torch.atleast_1d(target), dim, torch.atleast_1d(index), torch.atleast_1d(source))
    _check_index_add(*arguments)
    if not (torch.is_grad_enabled() and (target.requires_grad or source.requires_grad)):
        call(_ADD_IN_PLACE, *arguments, atomic)
    elif torch.compiler.is_compiling():
        # A custom op that changes its input can have no gradient.
        arguments[0].copy_(call(_ADD, *arguments, atomic))
    else:
        # Autograd hears of the change first, since it may refuse it.
        refuse_tangents(target, source)
        _Addition.apply(*arguments)  # type: ignore[no-untyped-call, unused-ignore]
        with torch.no_grad():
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


def _add_rows(rows: Tensor, dim: int, index: Tensor, source: Tensor, atomic: bool) -> None:
    """`rows` is a contiguous target whose `dim` has moved to the front."""
    index, source = index.long().contiguous(), source.movedim(dim, 0).contiguous()
    bad_index = index.new_empty(())
    target = (TYPES[rows.dtype], rows.data_ptr(), rows.size(0), math.prod(rows.shape[1:]))
    arguments = (*target, index.data_ptr(), source.data_ptr(), index.numel(), atomic)
    launch("truesum_index_add", rows.get_device(), arguments, bad_index=bad_index.data_ptr())
    if rows.is_cuda:
        torch._assert_async(bad_index < 0, "truesum: an index of index_add_ is out of range")


def _add_to_copy(target: Tensor, dim: int, index: Tensor, source: Tensor, atomic: bool) -> Tensor:
    rows = target.movedim(dim, 0).clone(memory_format=torch.contiguous_format)
    _add_rows(rows, dim, index, source, atomic)
    return rows


def _add_through_copy(
    target: Tensor, dim: int, index: Tensor, source: Tensor, atomic: bool
) -> None:
    """Only the named rows go back from the copy, in which they lie at `slots`."""
    index = slots = index.long().contiguous()
    if _SPARSE_ROWS_PER_INDEX * len(index) < target.size(dim):
        named = index.sort().values
        slots = torch.searchsorted(named, index)
        rows = _add_to_copy(target.index_select(dim, named), dim, slots, source, atomic)
    else:
        rows = _add_to_copy(target, dim, index, source, atomic)
        # A GPU writes a row each time that it is named, or the host would wait for their number.
        if target.is_cpu:
            index = slots = index.bincount().nonzero().flatten()
    target.index_copy_(dim, index, rows.index_select(0, slots).movedim(0, dim))


def _add_in_place(target: Tensor, dim: int, index: Tensor, source: Tensor, atomic: bool) -> None:
    _check_index_add(target, dim, index, source)
    view = target.movedim(dim, 0)
    if view.is_contiguous():
        _add_rows(view, dim, index, source, atomic)
    elif target.is_cpu and target.is_contiguous() and len(target) <= _MOST_SLICES:
        # The clone keeps the source's values, should it overlap the target.
        for part, addends in zip(target, source.clone()):
            _add_in_place(part, dim % target.dim() - 1, index, addends, atomic)
    else:
        _add_through_copy(target, dim, index, source, atomic)
    # Autograd must notice if it has saved the old values.
    torch.autograd.graph.increment_version(target)


def _add(target: Tensor, dim: int, index: Tensor, source: Tensor, atomic: bool) -> Tensor:
    _check_index_add(target, dim, index, source)
    return _add_to_copy(target, dim, index, source, atomic).movedim(0, dim).contiguous().detach()


def _save_index(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.dim = inputs[1]
    ctx.save_for_backward(inputs[2])


def _add_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return gradient, None, None, gradient.index_select(ctx.dim, ctx.saved_tensors[0]), None


class _Addition(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Gives the target the history of an index_add_, and leaves its values alone."""

    @staticmethod
    def forward(ctx: Any, target: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        _save_index(ctx, (target, dim, index), target)
        ctx.mark_dirty(target)
        return target

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return _add_gradient(ctx, *gradients)[:-1]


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
