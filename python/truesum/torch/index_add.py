"""An index_add of bfloat16, float16 and float32 that rounds each output once."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from truesum.ops_library import constant_words
from truesum.torch import inductor, sharding
from truesum.torch.checks import TYPES, check_floats, refuse_tangents
from truesum.torch.custom_ops import Gradient, call, define, is_plain
from truesum.torch.launch import launch

# On the CPU, rows of so many elements are worth transposing.
_LONG_ROW = 16


def index_add_(
    target: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    *,
    alpha: float = 1,
    atomic: bool = False,
) -> Tensor:
    """Does what Tensor.index_add_ does, but rounds each output once. Returns `target`.

    The addends are those of source * alpha. With `atomic`, each addition rounds, in any order.
    """
    if alpha != 1:
        source = source * alpha
    view = target if target.dim() else target[None]
    index = index if index.dim() else index[None]
    source = source if source.dim() else source[None]
    arguments = (view, dim, index, source)
    if is_plain(target, index, source):
        _add_in_place(*arguments, atomic)
        return target
    _check_index_add(*arguments)
    if any(sharding.is_dtensor(x) for x in (target, index, source)):

        def add(target: Tensor, index: Tensor, source: Tensor) -> Tensor:
            return index_add_(target, dim, index, source, atomic=atomic)

        sharding.index_add_(view, dim % view.dim(), index, source, add)
    elif not (torch.is_grad_enabled() and (target.requires_grad or source.requires_grad)):
        call(_ADD_IN_PLACE, *arguments, atomic)
    elif torch.compiler.is_compiling():
        # A custom op that changes its input can have no gradient.
        view.copy_(call(_ADD, *arguments, atomic))
    else:
        # Autograd hears of the change first, since it may refuse it.
        refuse_tangents(target, source)
        _Addition.apply(*arguments)  # type: ignore[no-untyped-call, unused-ignore]
        with torch.no_grad():
            call(_ADD_IN_PLACE, *arguments, atomic)
    return target


def _check_index_add(target: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    check_floats(target)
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
    index, sizes = index.long().contiguous(), source.shape
    dim %= len(sizes)
    if source.is_cpu and source.numel() >= _LONG_ROW * sizes[dim]:
        source = source.movedim(dim, 0).contiguous().movedim(0, dim)
    # The elements of a view may lie between those of another.
    is_dense = target.is_contiguous() and source.is_contiguous()
    if not is_dense and torch._C._is_alias_of(target, source):
        source = source.clone()
    code, rows = TYPES[target.dtype], target.size(dim)
    to = (target.data_ptr(), rows, constant_words(target.stride()))
    addends = (source.data_ptr(), constant_words(sizes), constant_words(source.stride()))
    arguments = (code, len(sizes), dim, *to, index.data_ptr(), *addends, atomic)
    shape = (code, dim, rows, sizes, atomic)
    launch("truesum_index_add_strided", target.get_device(), arguments, shape)
    # Autograd must notice if it has saved the old values.
    torch.autograd.graph.increment_version(target)


def _add(target: Tensor, dim: int, index: Tensor, source: Tensor, atomic: bool) -> Tensor:
    result = target.clone(memory_format=torch.contiguous_format)
    _add_in_place(result, dim, index, source, atomic)
    return result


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
_ADD_IN_PLACE: Any = define(
    "index_add_",
    "(Tensor(a!) target, int dim, Tensor index, Tensor source, bool atomic) -> ()",
    _add_in_place,
    lambda *_: inductor.guard_readers_after(_ADD_IN_PLACE),
)
