"""Stable sort and top-k of bfloat16, float16 and float32, also across ranks."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from truesum.torch import sharding
from truesum.torch.checks import TYPES, check_floats, refuse_tangents
from truesum.torch.custom_ops import Gradient, call, define, is_plain
from truesum.torch.launch import launch


class Sorted(NamedTuple):
    values: Tensor
    indices: Tensor


def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Sorted:
    """The result of torch.sort, always stable. NaNs are the largest values, and -0 equals 0."""
    if x.dim() == 0:
        return Sorted(*(part[0] for part in sort(x[None], dim, descending)))
    if is_plain(x):
        return _topk(x, x.size(dim), dim, descending)
    check_floats(x)
    if sharding.is_dtensor(x):
        run = functools.partial(sort, dim=dim, descending=descending)
        return Sorted(*sharding.select(x, dim, x.size(dim), run))
    return Sorted(*call(_SORT, x, dim, descending))


def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Sorted:
    """The first k elements of the sort, always in its order. Ties go to the lower index."""
    if x.dim() == 0:
        return Sorted(*(part.squeeze(0) for part in topk(x[None], k, dim, largest)))
    _check_k(k, x.size(dim))
    if is_plain(x):
        return _topk(x, k, dim, largest)
    check_floats(x)
    if sharding.is_dtensor(x):
        run = functools.partial(topk, k=k, dim=dim, largest=largest)
        return Sorted(*sharding.select(x, dim, k, run))
    return Sorted(*call(_TOPK, x, k, dim, largest))


def sharded_topk(
    x: Tensor, k: int, group: dist.ProcessGroup | None = None, dim: int = -1, largest: bool = True
) -> Sorted:
    """On every rank, the topk of the group's tensors joined along `dim` in rank order.

    Shards may have any lengths. The gradient assumes that all ranks compute the same loss.
    """
    check_floats(x)
    refuse_tangents(x)
    _check_k(k, k)
    group = dist.group.WORLD if group is None else group
    # A compiler must see the all-gather, or it may drop it on a rank that ignores the result.
    run = _sharded_topk if torch.compiler.is_compiling() else torch.ops.truesum.sharded_topk
    values, indices, _ = run(x, k, dim, largest, group.rank(), group.size(), group.group_name)
    return Sorted(values, indices)


def _check_k(k: int, length: int) -> None:
    if torch.compiler.is_compiling():
        # The length may depend on the data, as that of x[x > 0] does.
        torch._check(k >= 0)
        torch._check(k <= length)
    elif k < 0 or k > length:
        raise ValueError(f"k is {k}, which is not between 0 and the length of a row")


def _empty_result(x: Tensor, k: int, dim: int, *_: object) -> tuple[Tensor, Tensor]:
    shape = list(x.shape)
    shape[dim] = k
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


def _moved_back(x: Tensor, dim: int) -> Tensor:
    # Autograd would not let the caller change a view in place.
    return x.movedim(-1, dim).contiguous().detach()


def _topk(x: Tensor, k: int, dim: int, largest: bool) -> Sorted:
    check_floats(x)
    keys, shape = x.contiguous(), x.shape
    values, indices = _empty_result(x, k, dim)
    dim %= len(shape)
    code, sizes = (
        TYPES[x.dtype],
        (math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]), k),
    )
    arguments = (code, keys.data_ptr(), *sizes, largest, values.data_ptr(), indices.data_ptr())
    launch("truesum_top_k_along", x.get_device(), arguments, (code, sizes))
    return Sorted(values, indices)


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


def _bits_of(x: Tensor) -> tuple[int, torch.dtype]:
    """How many an element has, and the integers that have as many."""
    return (32, torch.int32) if x.dtype == torch.float32 else (16, torch.int16)


def _nominate(x: Tensor, k: int, dim: int, largest: bool) -> Tensor:
    """Gives a rank's message: its shard's length, then each candidate's index above its bits."""
    length, (bits, integers) = x.size(dim), _bits_of(x)
    values, indices = _topk(x.movedim(dim, -1), min(k, length), -1, largest)
    # A short shard is padded with the value that comes last.
    last = torch.tensor(-math.inf if largest else math.nan, dtype=x.dtype, device="cpu")
    mine = _empty_message(x, k, dim).fill_(last.view(integers).item() % 2**bits)
    mine[:1].fill_(length)
    candidates = mine[1:].view(*values.shape[:-1], k)
    candidates[..., :length] = indices << bits | values.view(integers).long() & 2**bits - 1
    return mine


def _elect(
    x: Tensor, k: int, dim: int, largest: bool, rank: int, messages: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Also returns the indices in this shard, with its length for those that lie in others."""
    *rows, length = x.movedim(dim, -1).shape
    lengths, (bits, integers) = messages[:, :1], _bits_of(x)
    torch._assert_async(lengths.sum() >= k, "truesum: k is larger than all shards together")
    if bits == 32:
        torch._assert_async(lengths.sum() < 2**32, "truesum: a row of float32 is too long")
    starts = lengths.cumsum(0) - lengths
    candidates = (messages[:, 1:] + (starts << bits)).view(messages.size(0), *rows, k)
    # In rank order, ties fall as in the whole row. The padding must lose even those.
    is_padding = torch.arange(k, device=x.device) >= lengths
    order = is_padding.flatten().byte().argsort(stable=True)
    candidates = candidates.movedim(0, -2).flatten(-2)[..., order]
    values, chosen = _topk(candidates.to(integers).view(x.dtype), k, -1, largest)
    indices = _moved_back(candidates.gather(-1, chosen) >> bits & 2 ** (64 - bits) - 1, dim)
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


_GRADIENT = Gradient(_save_selection, _selection_gradient)
_SORT = define(
    "sort",
    "(Tensor x, int dim, bool descending) -> (Tensor, Tensor)",
    lambda x, dim, descending: tuple(_topk(x, x.size(dim), dim, descending)),
    lambda x, dim, descending: _empty_result(x, x.size(dim), dim),
    _GRADIENT,
)
_TOPK = define(
    "topk",
    "(Tensor x, SymInt k, int dim, bool largest) -> (Tensor, Tensor)",
    lambda *arguments: tuple(_topk(*arguments)),
    _empty_result,
    _GRADIENT,
)
define(
    "_nominate", "(Tensor x, SymInt k, int dim, bool largest) -> Tensor", _nominate, _empty_message
)
for _name, _tail, _run in (
    ("_elect", "Tensor messages", _elect),
    ("sharded_topk", "int ranks, str group_name", _sharded_topk),
):
    define(
        _name,
        f"(Tensor x, SymInt k, int dim, bool largest, int rank, {_tail})"
        " -> (Tensor, Tensor, Tensor)",
        _run,
        lambda *arguments: (*_empty_result(*arguments), _empty_result(*arguments)[1]),
        _GRADIENT,
    )
# This keeps the all-gather for those who compile the op itself, except under older Inductors.
torch.fx.node.has_side_effect(torch.ops.truesum.sharded_topk.default)
