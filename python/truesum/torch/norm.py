"""The residual addition and RMSNorm, alone or in an all-reduce, with the same bits in both."""

from __future__ import annotations

import ctypes
from typing import Any, overload

import torch
from torch import Tensor

from truesum import library
from truesum.torch.checks import TYPES, check_16_bits, check_operand
from truesum.torch.collectives import empty_sum, for_each_addend
from truesum.torch.custom_ops import Gradient, call, define
from truesum.torch.launch import launch
from truesum.torch.team import Team, call_collective, define_collective, run_sum

_NORM_BYTES = ctypes.sizeof(library.Norm)


@overload
def rms_norm(x: Tensor, weight: Tensor, eps: float, residual: None = None) -> Tensor: ...
@overload
def rms_norm(x: Tensor, weight: Tensor, eps: float, residual: Tensor) -> tuple[Tensor, Tensor]: ...
def rms_norm(x: Tensor, weight: Tensor, eps: float, residual: Tensor | None = None) -> Any:
    """The RMSNorm of x along its last dimension. A row's bits depend on no other row.

    With a `residual`, gives the norm of x + residual, and then that sum.
    """
    if residual is None:
        return call(_RMS_NORM, x, weight, eps)
    return call(_ADD_RMS_NORM, x, weight, eps, residual)


def all_reduce_rms_norm(
    x: Tensor,
    team: Team,
    weight: Tensor,
    eps: float,
    residual: Tensor | None = None,
    *,
    addends: int = 1,
) -> tuple[Tensor, Tensor]:
    """Gives the norm of all_reduce(x) + residual, and then that sum."""
    result: tuple[Tensor, Tensor]
    result = call_collective(_ALL_REDUCE_RMS_NORM, team, x, weight, eps, residual, addends)
    return result


def _empty_norm(
    x: Tensor, weight: Tensor, eps: float, residual: Tensor | None = None, addends: int = 1
) -> Tensor:
    check_16_bits(x)
    y = empty_sum(x, addends)
    shape = y.shape
    if len(shape) == 0:
        raise ValueError("a norm needs rows, but its input is a scalar")
    if not eps >= 0:
        raise ValueError(f"eps is {eps}, but must be at least 0")
    check_operand("weight", weight, x, (shape[-1],))
    if residual is not None:
        check_operand("residual", residual, x, shape)
    return y


def _empty_pair(*arguments: Any) -> tuple[Tensor, Tensor]:
    y = _empty_norm(*arguments)
    return y, torch.empty_like(y)


def _describe(
    weight: Tensor, eps: float, residual: Tensor | None, h: Tensor | None
) -> library.Norm:
    weight = weight.contiguous()
    residual = None if residual is None else residual.contiguous()
    norm = library.Norm(
        _NORM_BYTES,
        weight.numel(),
        weight.data_ptr(),
        None if residual is None else residual.data_ptr(),
        None if h is None else h.data_ptr(),
        eps,
    )
    norm.tensors = weight, residual  # They may be copies, which must outlive the call.
    return norm


def _apply(x: Tensor, norm: library.Norm, y: Tensor) -> None:
    if elements := y.numel():
        x = x.contiguous()
        arguments = (TYPES[x.dtype], x.data_ptr(), elements // norm.columns, norm, y.data_ptr())
        launch("truesum_rms_norm", x.get_device(), arguments, shape=())


def _rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    y = _empty_norm(x, weight, eps)
    _apply(x, _describe(weight, eps, None, None), y)
    return y


def _add_rms_norm(x: Tensor, weight: Tensor, eps: float, residual: Tensor) -> tuple[Tensor, Tensor]:
    y, h = _empty_pair(x, weight, eps, residual)
    _apply(x, _describe(weight, eps, residual, h), y)
    return y, h


def _all_reduce_rms_norm(
    team: Team, x: Tensor, weight: Tensor, eps: float, residual: Tensor | None, addends: int
) -> tuple[Tensor, Tensor]:
    y, h = _empty_pair(x, weight, eps, residual, addends)
    norm = _describe(weight, eps, residual, h) if y.numel() else None
    run_sum(team, library.ALL_REDUCE, x, y, addends, norm)
    return y, h


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    x, weight, ctx.eps, *_ = inputs
    ctx.save_for_backward(output[1] if isinstance(output, tuple) else x, weight)


def _save_for_sum(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _save(ctx, inputs[1:], output)
    ctx.has_residual, ctx.addends = inputs[4] is not None, inputs[5]


def _gradients(ctx: Any, of_y: Tensor, of_h: Tensor | int = 0) -> tuple[Tensor, Tensor]:
    """Gives those of the norm's input h and of the weight, computed in fp32."""
    h, weight = (saved.float() for saved in ctx.saved_tensors)
    scale = (h.square().mean(-1, keepdim=True) + ctx.eps).rsqrt()
    normal, of_normal = h * scale, of_y * weight
    through_y = scale * (of_normal - normal * (of_normal * normal).mean(-1, keepdim=True))
    return (through_y + of_h).to(of_y.dtype), (of_y * normal).sum_to_size(weight.shape).to(
        of_y.dtype
    )


def _add_gradient(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    of_h, of_weight = _gradients(ctx, *gradients)
    return of_h, of_weight, None, of_h


def _sum_gradient(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    of_h, of_weight = _gradients(ctx, *gradients)
    of_residual = of_h if ctx.has_residual else None
    return None, for_each_addend(of_h, ctx.addends), of_weight, None, of_residual, None


_RMS_NORM = define(
    "rms_norm",
    "(Tensor x, Tensor weight, float eps) -> Tensor",
    _rms_norm,
    _empty_norm,
    Gradient(_save, lambda ctx, of_y: (*_gradients(ctx, of_y), None)),
)
_ADD_RMS_NORM = define(
    "add_rms_norm",
    "(Tensor x, Tensor weight, float eps, Tensor residual) -> (Tensor, Tensor)",
    _add_rms_norm,
    _empty_pair,
    Gradient(_save, _add_gradient),
)
_ALL_REDUCE_RMS_NORM = define_collective(
    "all_reduce_rms_norm",
    "(int team, Tensor x, Tensor weight, float eps, Tensor? residual, int addends)"
    " -> (Tensor, Tensor)",
    _all_reduce_rms_norm,
    lambda _, *arguments: _empty_pair(*arguments),
    Gradient(_save_for_sum, _sum_gradient),
)
