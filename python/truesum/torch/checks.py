"""The types that the libraries take, and the checks that several operators make."""

from __future__ import annotations

import torch
from torch import Tensor

from truesum import library

# Each has its value of truesum_type.
TYPES = {getattr(torch, name): number for number, name in enumerate(library.TYPE_NAMES)}
GRADIENT_TYPES = (torch.bfloat16, torch.float16, torch.float32)


def check_16_bits(x: Tensor) -> None:
    if x.dtype not in (torch.bfloat16, torch.float16):
        raise TypeError(f"truesum takes tensors of bfloat16 or float16, not {x.dtype}")


def check_floats(x: Tensor) -> None:
    if x.dtype not in GRADIENT_TYPES:
        raise TypeError(f"truesum takes tensors of bfloat16, float16 or float32, not {x.dtype}")


def check_gradient(name: str, gradient: Tensor) -> None:
    if gradient.dtype not in GRADIENT_TYPES:
        raise TypeError(
            f"truesum takes bfloat16, float16 and float32, but {name} is {gradient.dtype}"
        )
    if gradient.layout != torch.strided:
        raise TypeError(f"truesum takes dense tensors, but {name} is {gradient.layout}")
    if not (gradient.is_cuda or gradient.is_cpu):
        raise ValueError(f"truesum runs on CUDA and the CPU, but {name} is on {gradient.device}")


def check_operand(name: str, operand: Tensor, x: Tensor, shape: tuple[int, ...]) -> None:
    """`operand` must have this shape, and the type and device of x."""
    if operand.dtype != x.dtype:
        raise TypeError(f"{name} is {operand.dtype}, but x is {x.dtype}")
    if operand.device != x.device:
        raise ValueError(f"{name} is on {operand.device}, but x is on {x.device}")
    if operand.shape != shape:
        raise ValueError(f"{name} has the shape {list(operand.shape)}, but needs {list(shape)}")


def refuse_tangents(*arguments: object) -> None:
    """A custom op would drop them silently."""
    for x in arguments:
        if isinstance(x, Tensor) and torch.autograd.forward_ad.unpack_dual(x).tangent is not None:
            raise NotImplementedError("truesum has no forward-mode derivatives")
