"""Defines and calls the ops under torch.ops.truesum.

torch.library.custom_op would add several layers of Python to each call, and an engine makes
hundreds of calls in a step.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, NamedTuple

import torch
from torch._higher_order_ops import effects
from torch.autograd import forward_ad

from truesum.torch.checks import refuse_tangents

_LIBRARY = torch.library.Library("truesum", "FRAGMENT")
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


class Gradient(NamedTuple):
    """The two functions that torch.library.register_autograd takes."""

    save: Callable[..., None]
    backward: Callable[..., Any]


def define(
    name: str,
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    gradient: Gradient | None = None,
    *,
    autocast: bool = False,
) -> Any:
    """Gives the op. With `autocast`, its tensors are cast as those of PyTorch's products are."""
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.truesum, packet), overload or "default")
    for key in ("CPU", "CUDA"):
        _LIBRARY.impl(name, run, key)
        if autocast:
            _LIBRARY.impl(name, functools.partial(_call_cast, op, key.lower()), f"Autocast{key}")
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    if gradient is not None:
        torch.library.register_autograd(
            op, gradient.backward, setup_context=gradient.save, lib=_LIBRARY
        )
    return op


def keep_in_order(op: Any) -> None:
    """Forbids a compiler to drop, merge, repeat or reorder the op's calls."""
    effects._register_effectful_op(op, effects._EffectType.ORDERED)


def call(op: Any, *arguments: object) -> Any:
    """Calls the op, and skips its autograd kernel, which is Python, unless that has work to do."""
    if forward_ad._current_level >= 0:
        refuse_tangents(*arguments)
    if (
        torch.compiler.is_compiling()
        or torch.is_inference_mode_enabled()  # This mode skips that kernel by itself.
        or (torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments))
    ):
        return op(*arguments)
    with torch._C._AutoDispatchBelowAutograd():
        return op(*arguments)


def is_plain(*tensors: torch.Tensor) -> bool:
    """Whether the dispatcher would only call the op's own code, which is quicker without it."""
    if torch.compiler.is_compiling():
        return False
    for x in tensors:
        if type(x) not in _PLAIN_TYPES or not (x.is_cuda or x.is_cpu) or x.is_neg():
            return False
        if (x.requires_grad and torch.is_grad_enabled()) or x.layout is not torch.strided:
            return False
    return not (
        forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def _call_cast(op: Any, device_type: str, *arguments: object) -> Any:
    dtype = torch.get_autocast_dtype(device_type)

    def cast(x: object) -> object:
        if isinstance(x, torch.Tensor) and x.is_floating_point() and x.dtype != torch.float64:
            return x.to(dtype)
        return x

    with torch.autocast(device_type, enabled=False):
        return op(*map(cast, arguments))
