"""Stable sort, top-k and exact index_add for PyTorch's bfloat16 and float16, on a GPU or the CPU.

They are custom ops under torch.ops.truesum, so autograd, torch.compile and CUDA graphs work.
"""

from __future__ import annotations

import ctypes
import math
from typing import Any, Callable, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from truesum import ops_library

__all__ = ["Sorted", "index_add_", "sharded_topk", "sort", "topk"]

_TYPES = {torch.bfloat16: 0, torch.float16: 1}


class Sorted(NamedTuple):
    values: Tensor
    indices: Tensor


def sort(x: Tensor, dim: int = -1, descending: bool = False) -> Sorted:
    """The result of torch.sort with stable=True. NaNs are the largest values, and -0 equals 0."""
    if x.dim() == 0:
        return Sorted(*(part[0] for part in sort(x[None], dim, descending)))
    _check_input(x)
    return Sorted(*torch.ops.truesum.sort(x, dim, descending))


def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True) -> Sorted:
    """The first k elements of the sort. Of equal values, that with the lower index comes first."""
    if x.dim() == 0:
        return Sorted(*(part.squeeze(0) for part in topk(x[None], k, dim, largest)))
    _check_input(x)
    _check_k(k, x.size(dim))
    return Sorted(*torch.ops.truesum.topk(x, k, dim, largest))


def sharded_topk(
    x: Tensor, k: int, group: dist.ProcessGroup | None = None, dim: int = -1, largest: bool = True
) -> Sorted:
    """On every rank, the topk of the group's tensors joined along `dim` in rank order.

    Shards may have any lengths. The gradient assumes that all ranks compute the same loss.
    """
    _check_input(x)
    _check_k(k, k)
    group = dist.group.WORLD if group is None else group
    # A compiler must see the all-gather, or it may drop it on a rank that ignores the result.
    run = _sharded_topk if torch.compiler.is_compiling() else torch.ops.truesum.sharded_topk
    values, indices, _ = run(x, k, dim, largest, group.rank(), group.size(), group.group_name)
    return Sorted(values, indices)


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
        arguments[0].copy_(torch.ops.truesum.index_add(*arguments, atomic))
    else:
        torch.ops.truesum.index_add_(*arguments, atomic)
    return target


def _check_input(x: Tensor) -> None:
    if x.dtype not in _TYPES:
        raise TypeError(f"truesum takes tensors of bfloat16 or float16, not {x.dtype}")
    # A custom op would drop the tangent silently.
    if torch.autograd.forward_ad.unpack_dual(x).tangent is not None:
        raise NotImplementedError("truesum has no forward-mode derivatives")


def _check_k(k: int, length: int) -> None:
    if k < 0 or k > length:
        raise ValueError(f"k is {k}, which is not between 0 and the length of a row")


def _check_index_add(target: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    _check_input(target)
    if source.dtype != target.dtype:
        raise TypeError(f"source is {source.dtype}, but target is {target.dtype}")
    _check_input(source)
    if index.dtype not in (torch.int32, torch.int64) or index.dim() != 1:
        raise TypeError("index must be a vector of int32 or int64")
    if not target.device == index.device == source.device:
        raise ValueError("target, index and source must be on one device")
    shape = list(target.shape)
    target.size(dim)  # This raises PyTorch's own error for a bad dim.
    shape[dim] = index.size(0)
    if list(source.shape) != shape:
        raise ValueError(f"source has the shape {list(source.shape)}, but needs {shape}")


def _call(
    name: str, device: torch.device, arguments: tuple[int | None, ...], bad_index: int | None = None
) -> None:
    if device.type == "cpu":
        return ops_library.call(name, arguments, None)
    with torch.cuda.device(device):
        where = ops_library.Where(
            size=ctypes.sizeof(ops_library.Where),
            stream=torch.cuda.current_stream().cuda_stream,
            bad_index=bad_index,
        )
        where.workspace_bytes = ops_library.workspace_bytes(name, arguments, where)
        workspace = torch.empty(where.workspace_bytes, dtype=torch.uint8, device=device)
        where.workspace = workspace.data_ptr()
        ops_library.call(name, arguments, where)


def _empty_result(x: Tensor, k: int, dim: int, *_: object) -> tuple[Tensor, Tensor]:
    shape = list(x.shape)
    shape[dim] = k
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


def _moved_back(x: Tensor, dim: int) -> Tensor:
    # Autograd would not let the caller change a view in place.
    return x.movedim(-1, dim).contiguous().detach()


def _topk(x: Tensor, k: int, dim: int, largest: bool) -> tuple[Tensor, Tensor]:
    _check_input(x)
    keys = x.movedim(dim, -1).contiguous()
    values, indices = _empty_result(keys, k, -1)
    rows = (_TYPES[x.dtype], keys.data_ptr(), math.prod(keys.shape[:-1]), keys.size(-1))
    _call("truesum_top_k", x.device, (*rows, k, largest, values.data_ptr(), indices.data_ptr()))
    return _moved_back(values, dim), _moved_back(indices, dim)


def _sharded_topk(
    x: Tensor, k: int, dim: int, largest: bool, rank: int, ranks: int, group_name: str
) -> Any:
    mine = torch.ops.truesum._nominate(x.detach(), k, dim, largest)
    gathered = torch.ops._c10d_functional.all_gather_into_tensor(mine, ranks, group_name)
    messages = torch.ops._c10d_functional.wait_tensor(gathered).view(ranks, -1)
    return torch.ops.truesum._elect(x, k, dim, largest, rank, messages)


def _empty_message(x: Tensor, k: int, dim: int, *_: object) -> Tensor:
    rows = math.prod(x.movedim(dim, -1).shape[:-1])
    return x.new_empty(1 + rows * k, dtype=torch.int64)


def _nominate(x: Tensor, k: int, dim: int, largest: bool) -> Tensor:
    """Gives a rank's message: its shard's length, then each candidate's index above its bits."""
    length = x.size(dim)
    values, indices = _topk(x.movedim(dim, -1), min(k, length), -1, largest)
    # A short shard is padded with the value that comes last.
    last = torch.tensor(-math.inf if largest else math.nan, dtype=x.dtype, device="cpu")
    mine = _empty_message(x, k, dim).fill_(last.view(torch.int16).item() & 0xFFFF)
    mine[:1].fill_(length)
    candidates = mine[1:].view(*values.shape[:-1], k)
    candidates[..., :length] = indices << 16 | values.view(torch.int16).long() & 0xFFFF
    return mine


def _elect(
    x: Tensor, k: int, dim: int, largest: bool, rank: int, messages: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Also returns the indices in this shard, with its length for those that lie in others."""
    *rows, length = x.movedim(dim, -1).shape
    lengths = messages[:, :1]
    torch._assert_async(lengths.sum() >= k, "truesum: k is larger than all shards together")
    starts = lengths.cumsum(0) - lengths
    candidates = (messages[:, 1:] + (starts << 16)).view(messages.size(0), *rows, k)
    # In rank order, ties fall as in the whole row. The padding must lose even those.
    is_padding = torch.arange(k, device=x.device) >= lengths
    order = is_padding.flatten().byte().argsort(stable=True)
    candidates = candidates.movedim(0, -2).flatten(-2)[..., order]
    values, chosen = _topk(candidates.short().view(x.dtype), k, -1, largest)
    indices = _moved_back(candidates.gather(-1, chosen) >> 16, dim)
    local = indices - starts[rank, 0]
    local.masked_fill_((local < 0) | (local > length), length)
    return _moved_back(values, dim), indices, local


def _save_selection(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.shape = inputs[0].shape
    ctx.dim = inputs[1 if len(inputs) == 3 else 2]  # Only a sort has no k.
    ctx.others = (None,) * (len(inputs) - 1)
    ctx.save_for_backward(output[-1])


def _selection_gradient(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    shape = list(ctx.shape)
    shape[ctx.dim] += 1  # The gradients of other shards land here.
    scattered = gradient.new_zeros(shape).scatter(ctx.dim, ctx.saved_tensors[0], gradient)
    return (scattered.narrow(ctx.dim, 0, ctx.shape[ctx.dim]), *ctx.others)


def _add_in_place(target: Tensor, dim: int, index: Tensor, source: Tensor, atomic: bool) -> None:
    _check_index_add(target, dim, index, source)
    view = target.movedim(dim, 0)
    dense, index = view.contiguous(), index.long().contiguous()
    source = source.movedim(dim, 0).contiguous()
    bad_index = index.new_empty(())
    rows = (_TYPES[target.dtype], dense.data_ptr(), dense.size(0), math.prod(dense.shape[1:]))
    arguments = (*rows, index.data_ptr(), source.data_ptr(), index.numel(), atomic)
    _call("truesum_index_add", target.device, arguments, bad_index.data_ptr())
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


def _define(name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    op = torch.library.custom_op(
        f"truesum::{name}",
        run,
        mutates_args=("target",) if name.endswith("_") else (),
        device_types=("cpu", "cuda"),
        schema=schema,
    )
    op.register_fake(fake)
    return op


_define(
    "sort",
    "(Tensor x, int dim, bool descending) -> (Tensor, Tensor)",
    lambda x, dim, descending: _topk(x, x.size(dim), dim, descending),
    lambda x, dim, descending: _empty_result(x, x.size(dim), dim),
).register_autograd(_selection_gradient, setup_context=_save_selection)
_define(
    "topk", "(Tensor x, SymInt k, int dim, bool largest) -> (Tensor, Tensor)", _topk, _empty_result
).register_autograd(_selection_gradient, setup_context=_save_selection)
_define(
    "_nominate", "(Tensor x, SymInt k, int dim, bool largest) -> Tensor", _nominate, _empty_message
)
for _name, _tail, _run in (
    ("_elect", "Tensor messages", _elect),
    ("sharded_topk", "int ranks, str group_name", _sharded_topk),
):
    _define(
        _name,
        f"(Tensor x, SymInt k, int dim, bool largest, int rank, {_tail})"
        " -> (Tensor, Tensor, Tensor)",
        _run,
        lambda *arguments: (*_empty_result(*arguments), _empty_result(*arguments)[1]),
    ).register_autograd(_selection_gradient, setup_context=_save_selection)
# This keeps the all-gather for those who compile the op itself, except under older Inductors.
torch.fx.node.has_side_effect(torch.ops.truesum.sharded_topk.default)
_define(
    "index_add",
    "(Tensor target, int dim, Tensor index, Tensor source, bool atomic) -> Tensor",
    _add,
    lambda target, *_: target.new_empty(target.shape),
).register_autograd(_add_gradient, setup_context=_save_index)
_define(
    "index_add_",
    "(Tensor(a!) target, int dim, Tensor index, Tensor source, bool atomic) -> ()",
    _add_in_place,
    lambda *_: None,
)
