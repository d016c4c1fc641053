"""Clips gradients by a norm whose bits do not depend on how they are sharded."""

from __future__ import annotations

import math
import types
import warnings
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from truesum.ops_library import POWER_SUM_WORDS, words
from truesum.torch.checks import TYPES, check_gradient
from truesum.torch.launch import launch
from truesum.torch.training.slot import Unfinished


@torch.no_grad()  # type: ignore[misc]
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Does what torch.nn.utils.clip_grad_norm_ does. `foreach` changes nothing.

    `norm_type` is positive, or inf. A gradient that is no DTensor counts as the same on all ranks.
    """
    power = float(norm_type)
    if not power > 0:
        raise ValueError(f"truesum: norm_type is {norm_type}, but must be positive")
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if not listed and isinstance(parameters, types.GeneratorType):
        warnings.warn(
            "truesum: `parameters` is an empty generator; nothing is clipped", stacklevel=3
        )
    gradients = [x for parameter in listed if (x := parameter.grad) is not None]
    if not gradients:
        return torch.tensor(0.0)

    batches = _batches(gradients)
    norm = _norm(batches, power, gradients[0].device)
    dtypes = {dtype for _, _, dtype in batches}
    norm = norm.to(dtypes.pop() if len(dtypes) == 1 else torch.float32)
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError(f"truesum: the gradients' norm of order {power} is non-finite")
    factor = (float(max_norm) / (norm + 1e-6)).clamp(max=1.0)
    for (_, device, dtype), shards in batches.items():
        # In another type, PyTorch's kernels would round the factor for some shapes and not others.
        torch._foreach_mul_(shards, factor.to(device, dtype))

    mesh = next((layout[0] for layout, _, _ in batches if layout is not None), None)
    if mesh is None:
        return norm
    from torch.distributed.tensor import DTensor

    return DTensor.from_local(norm, mesh)


# This rank's tensors, by their mesh and placements or None, their device and their type.
_Batches = dict[tuple[Any, torch.device, torch.dtype], list[Tensor]]


def _batches(gradients: list[Tensor]) -> _Batches:
    batches: _Batches = {}
    for gradient in gradients:
        if isinstance(gradient, Unfinished):
            Unfinished.refuse()
        layout, shard = None, gradient
        if hasattr(gradient, "placements"):
            layout, shard = (gradient.device_mesh, gradient.placements), gradient.to_local()
        check_gradient("a gradient", shard)
        batches.setdefault((layout, shard.device, shard.dtype), []).append(shard)
    for layout, _, _ in batches:
        if layout is not None and any(placement.is_partial() for placement in layout[1]):
            raise ValueError("truesum: a gradient is a Partial DTensor; redistribute it first")
    return batches


def _norm(batches: _Batches, power: float, device: torch.device) -> Tensor:
    largest = power == math.inf
    parts = []
    for (layout, _, _), shards in batches.items():
        part = _largest_bits(shards) if largest else _power_sum(shards, power)
        if layout is not None:
            mesh, placements = layout
            part = part.to(mesh.device_type)  # FSDP2 may have offloaded the gradients.
            for dim, placement in enumerate(placements):
                if not placement.is_replicate() and mesh.size(dim) > 1:
                    op = dist.ReduceOp.MAX if largest else dist.ReduceOp.SUM
                    dist.all_reduce(part, op, mesh.get_group(dim))
        parts.append(part.to(device))
    if largest:
        return torch.stack(parts).max().view(torch.float32)
    total = sum(parts[1:], parts[0])
    root = total.new_empty((), dtype=torch.float64)
    launch(
        "truesum_power_sum_root", root.get_device(), (total.data_ptr(), power, root.data_ptr()), ()
    )
    return root


def _power_sum(shards: list[Tensor], power: float) -> Tensor:
    dense = [shard.contiguous() for shard in shards]
    total = dense[0].new_zeros(POWER_SUM_WORDS, dtype=torch.int64)
    lists = (words([x.data_ptr() for x in dense]), words([x.numel() for x in dense]), len(dense))
    arguments = (TYPES[dense[0].dtype], *lists, power, total.data_ptr())
    launch("truesum_power_sum", total.get_device(), arguments, ())
    return total


def _largest_bits(shards: list[Tensor]) -> Tensor:
    """As an integer, a NaN is larger than any number. A collective's maximum might drop it."""
    filled = [shards[0].new_zeros(1), *(shard for shard in shards if shard.numel() > 0)]
    largest = torch.stack(torch._foreach_norm(filled, math.inf)).float()
    return (largest.view(torch.int32) & 0x7FFFFFFF).max()
