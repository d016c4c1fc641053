"""Runs sort, top-k and index_add on DTensors, through their local parts."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any, Callable

import torch
from torch import Tensor


def is_dtensor(x: object) -> bool:
    """The module is slow to import, and a program that has a DTensor has imported it."""
    if type(x) is Tensor:
        return False
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(x, module.DTensor)


def _whole_along(x: Any, dim: int) -> list[Any]:
    """The placements of x that keep its other dims sharded."""
    from torch.distributed.tensor import Replicate

    return [p if getattr(p, "dim", dim) % x.dim() != dim else Replicate() for p in x.placements]


def _along_first(shard: Any) -> Any:
    """FSDP over tensor parallelism makes strided shards, which own other rows than plain ones."""
    factor = {"split_factor": shard.split_factor} if hasattr(shard, "split_factor") else {}
    return type(shard)(0, **factor)


def _join(local: Tensor, mesh: Any, placements: Sequence[Any], shape: Sequence[int]) -> Tensor:
    from torch.distributed.tensor import DTensor

    stride = tuple(math.prod(shape[d + 1 :]) for d in range(len(shape)))
    return DTensor.from_local(local, mesh, placements, shape=torch.Size(shape), stride=stride)


def select(x: Any, dim: int, k: int, run: Callable[[Tensor], Sequence[Tensor]]) -> list[Tensor]:
    """`run` gives the values and indices of k elements along `dim`."""
    dim %= x.dim()
    placements, shape = _whole_along(x, dim), list(x.shape)
    shape[dim] = k
    results = run(x.redistribute(placements=placements).to_local())
    return [_join(part, x.device_mesh, placements, shape) for part in results]


def index_add_(
    target: Any, dim: int, index: Any, source: Any, run: Callable[[Tensor, Tensor, Tensor], object]
) -> None:
    """`run` adds to a local target in place. An ordinary index or source counts as replicated."""
    from torch.distributed.tensor import DTensor, Partial, Replicate

    if not is_dtensor(target):
        raise TypeError("index or source is a DTensor, but target is not")
    if any(p.is_partial() for p in target.placements):
        raise ValueError("target is a partial sum, which cannot be rounded once; redistribute it")
    mesh, placements = target.device_mesh, _whole_along(target, dim)
    splits_rows = [kept != own for kept, own in zip(placements, target.placements)]
    index = index.full_tensor() if is_dtensor(index) else index
    source = source if is_dtensor(source) else DTensor.from_local(source, mesh)
    gradients = [Partial() if splits else p for splits, p in zip(splits_rows, placements)]
    source = source.redistribute(mesh, placements).to_local(grad_placements=gradients)
    if any(splits_rows):
        rows = DTensor.from_local(torch.arange(target.size(dim), device=index.device), mesh)
        by_row = [
            _along_first(p) if splits else Replicate()
            for splits, p in zip(splits_rows, target.placements)
        ]
        own = rows.redistribute(placements=by_row).to_local()
        places = own.new_full((target.size(dim),), -1)
        places[own] = torch.arange(own.size(0), device=own.device)
        index = places.index_select(0, index)
        here = (index >= 0).nonzero().flatten()
        index, source = index[here], source.index_select(dim, here)
    if torch.is_grad_enabled() and (target.requires_grad or source.requires_grad):
        # Autograd forbids a change in place to the local part.
        local = target.to_local().clone()
        run(local, index, source)
        target.copy_(_join(local, mesh, target.placements, target.shape))
    else:
        with torch.no_grad():
            run(target.to_local(), index, source)
        if not torch.compiler.is_compiling():
            torch.autograd.graph.increment_version(target)
