"""A linear layer whose bits depend on neither the batch nor the number of ranks."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from truesum import library
from truesum.torch.checks import TYPES, check_16_bits, check_operand
from truesum.torch.custom_ops import Gradient, call, define
from truesum.torch.launch import launch
from truesum.torch.team import Team, call_collective, define_collective, run_sum


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    segments: int = 1,
    team: Team | None = None,
) -> Tensor:
    """The exact sum of the rounded products over equal `segments` of in_features, then the bias.

    With a `team`, x and weight are this rank's share of in_features, while the bias is whole and
    `segments` counts those of all ranks. The bits are then the same at any size of the team.
    """
    if team is None:
        return call(_LINEAR, x, weight, bias, segments)
    return call_collective(_ROW_PARALLEL_LINEAR, team, x, weight, bias, segments)


def segment_products(x: Tensor, weight: Tensor, segments: int) -> Tensor:
    """The rounded products that `linear` sums, along a new first dimension."""
    return call(_SEGMENT_PRODUCTS, x, weight, segments)


class Linear(nn.Linear):  # type: ignore[misc]
    """An nn.Linear that computes `linear`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        segments: int = 8,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        _check_segments(in_features, segments)
        super().__init__(in_features, out_features, bias, device, dtype)
        self.segments = segments
        self.team: Team | None = None

    @classmethod
    def from_linear(cls, layer: nn.Linear, segments: int = 8, team: Team | None = None) -> Linear:
        """Shares the parameters of `layer`, so that optimisers and tied weights still hold.

        With a `team`, the weight is instead a copy of this rank's share of in_features.
        """
        result = cls(layer.in_features, layer.out_features, False, segments, device="meta")
        result.weight, result.bias = layer.weight, layer.bias
        if team is not None:
            _segments_of_rank(segments, team)
            share = layer.weight.detach().chunk(team.size, 1)[team.rank]
            share = share.clone(memory_format=torch.contiguous_format)
            result.weight = nn.Parameter(share, layer.weight.requires_grad)
            result.in_features, result.team = share.size(1), team
        result.train(layer.training)
        return result

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, segments=self.segments, team=self.team)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, segments={self.segments}"


def _check_segments(in_features: int, segments: int) -> None:
    if segments < 1 or in_features % segments != 0:
        raise ValueError(f"{in_features} input features do not divide into {segments} segments")


def _segments_of_rank(segments: int, team: Team) -> int:
    if segments < 1 or segments % team.size != 0:
        raise ValueError(f"{segments} segments do not divide among {team.size} ranks")
    return segments // team.size


def _shape_of_output(
    x: Tensor, weight: Tensor, bias: Tensor | None, segments: int
) -> tuple[int, ...]:
    """Also checks the arguments."""
    check_16_bits(x)
    if x.dim() == 0 or weight.dim() != 2:
        raise ValueError("x needs at least one dimension, and weight exactly two")
    *rows, in_features = x.shape
    out_features = weight.shape[0]
    check_operand("weight", weight, x, (out_features, in_features))
    if bias is not None:
        check_operand("bias", bias, x, (out_features,))
    _check_segments(in_features, segments)
    return (*rows, out_features)


def _multiply(
    x: Tensor, weight: Tensor, bias: Tensor | None, segments: int, separate: bool, y: Tensor
) -> Tensor:
    x, weight = x.contiguous(), weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    out_features, in_features = weight.shape
    shape = (math.prod(x.shape[:-1]), in_features, out_features, segments, separate)
    arrays = (x.data_ptr(), weight.data_ptr(), None if bias is None else bias.data_ptr())
    arguments = (TYPES[x.dtype], *arrays, *shape, y.data_ptr())
    launch("truesum_linear", x.get_device(), arguments, shape)
    return y


def _empty_output(x: Tensor, weight: Tensor, bias: Tensor | None, segments: int) -> Tensor:
    return x.new_empty(_shape_of_output(x, weight, bias, segments))


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, segments: int) -> Tensor:
    return _multiply(x, weight, bias, segments, False, _empty_output(x, weight, bias, segments))


def _empty_products(x: Tensor, weight: Tensor, segments: int) -> Tensor:
    return x.new_empty((segments, *_shape_of_output(x, weight, None, segments)))


def _segment_products(x: Tensor, weight: Tensor, segments: int) -> Tensor:
    return _multiply(x, weight, None, segments, True, _empty_products(x, weight, segments))


def _row_parallel_linear(
    team: Team, x: Tensor, weight: Tensor, bias: Tensor | None, segments: int
) -> Tensor:
    """This is one op, because a compiler would fuse the bias into what follows without rounding."""
    own = _segments_of_rank(segments, team)
    if team.size == 1:
        return _linear(x, weight, bias, own)
    y = _empty_output(x, weight, bias, own)
    products = _multiply(x, weight, None, own, True, x.new_empty((own, *y.shape)))
    run_sum(team, library.ALL_REDUCE, products, y, own)
    return y if bias is None else y.add_(bias)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, *bias = (value for value in inputs if isinstance(value, Tensor))
    # Each operand serves only the other's gradient, and a frozen layer should not keep its input.
    ctx.save_for_backward(x if weight.requires_grad else None, weight if x.requires_grad else None)
    ctx.bias_needs_gradient = any(value.requires_grad for value in bias)


def _linear_gradient(ctx: Any, of_y: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    rows = _as_matrix(of_y)
    return (
        None if weight is None else of_y @ weight,
        None if x is None else rows.t() @ _as_matrix(x),
        rows.sum(0) if ctx.bias_needs_gradient else None,
        None,
    )


def _products_gradient(ctx: Any, of_products: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    of_x = of_weight = None
    if weight is not None:
        weight = weight.unflatten(1, (of_products.size(0), -1))
        of_x = torch.einsum("s...o,osi->...si", of_products, weight).flatten(-2)
    if x is not None:
        x = x.unflatten(-1, (of_products.size(0), -1))
        of_weight = torch.einsum("s...o,...si->osi", of_products, x).flatten(1)
    return of_x, of_weight, None


def _as_matrix(x: Tensor) -> Tensor:
    return x[None].flatten(0, -2)


_LINEAR = define(
    "linear",
    "(Tensor x, Tensor weight, Tensor? bias, int segments) -> Tensor",
    _linear,
    _empty_output,
    Gradient(_save, _linear_gradient),
    autocast=True,
)
_SEGMENT_PRODUCTS = define(
    "segment_products",
    "(Tensor x, Tensor weight, int segments) -> Tensor",
    _segment_products,
    _empty_products,
    Gradient(_save, _products_gradient),
    autocast=True,
)
_ROW_PARALLEL_LINEAR = define_collective(
    "row_parallel_linear",
    "(int team, Tensor x, Tensor weight, Tensor? bias, int segments) -> Tensor",
    _row_parallel_linear,
    lambda _, x, weight, bias, segments: _empty_output(x, weight, bias, 1),
    Gradient(_save, lambda ctx, of_y: (None, *_linear_gradient(ctx, of_y))),
    autocast=True,
)
