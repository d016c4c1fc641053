"""Exact sums over a team. Their gradients assume that the ranks compute one loss together."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from truesum import library
from truesum.torch.checks import TYPES
from truesum.torch.custom_ops import Gradient
from truesum.torch.team import Team, call_collective, define_collective, run_sum, team_of


def all_reduce(x: Tensor, team: Team, *, addends: int = 1) -> Tensor:
    """The sum of all ranks' x, rounded once, as a new tensor.

    With several `addends`, x holds that many inputs along its first dimension, which the sum lacks.
    """
    return call_collective(_ALL_REDUCE, team, x, addends)


def reduce_scatter(x: Tensor, team: Team, *, addends: int = 1) -> Tensor:
    """This rank's equal part, along the first dimension, of what all_reduce would give."""
    return call_collective(_REDUCE_SCATTER, team, x, addends, getattr(team, "size", None))


def shape_of_sum(x: Tensor, addends: int) -> tuple[int, ...]:
    """Also checks x."""
    if x.dtype not in TYPES:
        raise TypeError(f"truesum sums {', '.join(library.TYPE_NAMES)}, but not {x.dtype}")
    shape: tuple[int, ...] = x.shape
    if addends == 1:
        return shape
    if addends < 1:
        raise ValueError(f"addends is {addends}, but must be at least 1")
    if shape[:1] != (addends,):
        raise ValueError(
            f"x has the shape {list(shape)}, which does not start with {addends} addends"
        )
    return shape[1:]


def for_each_addend(gradient: Tensor, addends: int) -> Tensor:
    return gradient if addends == 1 else gradient.expand(addends, *gradient.shape)


def empty_sum(x: Tensor, addends: int) -> Tensor:
    shape = shape_of_sum(x, addends)
    # This takes less time than parsing a shape does.
    if addends == 1 and x.is_contiguous():
        return torch.empty_like(x, memory_format=torch.contiguous_format)
    return x.new_empty(shape)


def _all_reduce(team: Team, x: Tensor, addends: int) -> Tensor:
    result = empty_sum(x, addends)
    run_sum(team, library.ALL_REDUCE, x, result, addends)
    return result


def _empty_part(_: int, x: Tensor, addends: int, ranks: int) -> Tensor:
    shape = shape_of_sum(x, addends)
    if len(shape) == 0 or shape[0] % ranks != 0:
        raise ValueError(f"an input of the shape {list(shape)} does not divide among {ranks} ranks")
    return x.new_empty((shape[0] // ranks, *shape[1:]))


def _reduce_scatter(team: Team, x: Tensor, addends: int, ranks: int) -> Tensor:
    if ranks != team.size:
        raise ValueError(f"the call is for {ranks} ranks, but the team has {team.size}")
    result = _empty_part(team.handle, x, addends, ranks)
    run_sum(team, library.REDUCE_SCATTER, x, result, addends)
    return result


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.handle, _, ctx.addends, *_ = inputs


def _all_reduce_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return None, for_each_addend(gradient, ctx.addends), None


def _reduce_scatter_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    team = team_of(ctx.handle)
    # The library has no all-gather. Adding -0 changes no value, so a sum serves as one.
    parts = [torch.full_like(gradient, -0.0)] * team.size
    parts[team.rank] = gradient
    return None, for_each_addend(all_reduce(torch.cat(parts), team), ctx.addends), None, None


_ALL_REDUCE = define_collective(
    "all_reduce",
    "(int team, Tensor x, int addends) -> Tensor",
    _all_reduce,
    lambda _, x, addends: empty_sum(x, addends),
    Gradient(_save, _all_reduce_gradient),
)
# A compiler's cache must tell teams of different sizes apart, so the size is an argument.
_REDUCE_SCATTER = define_collective(
    "reduce_scatter",
    "(int team, Tensor x, int addends, int ranks) -> Tensor",
    _reduce_scatter,
    _empty_part,
    Gradient(_save, _reduce_scatter_gradient),
)
