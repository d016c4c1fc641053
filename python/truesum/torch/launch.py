"""Calls libtruesum_ops.so on PyTorch's current stream, with workspace from PyTorch's allocator."""

from __future__ import annotations

import ctypes
from collections.abc import Hashable
from typing import Any

import torch

from truesum import ops_library

_WHERE_BYTES = ctypes.sizeof(ops_library.Where)
_MOST_KNOWN_SHAPES = 4096
_workspace_bytes: dict[Hashable, int] = {}


def launch(name: str, device: int, arguments: tuple[Any, ...], shape: Hashable = None) -> None:
    """`device` is a CUDA ordinal, or -1 for the CPU.

    Calls with equal `shape` need equal workspace, so that only the first has to ask how much.
    """
    if device < 0:
        return ops_library.call(name, arguments, None)
    if device != torch._C._cuda_getDevice():
        with torch.cuda.device(device):
            return launch(name, device, arguments, shape)
    stream = torch._C._cuda_getCurrentRawStream(device)
    where = ops_library.Where(_WHERE_BYTES, stream)
    key = (name, device, shape)
    needed = _workspace_bytes.get(key)
    if needed is None:
        needed = ops_library.workspace_bytes(name, arguments, where)
        if len(_workspace_bytes) >= _MOST_KNOWN_SHAPES:
            _workspace_bytes.clear()
        if shape is not None:
            _workspace_bytes[key] = needed
    if needed == 0:
        return ops_library.call(name, arguments, where)
    # This is the allocation of a tensor, without the microseconds that making one takes.
    workspace = torch._C._cuda_cudaCachingAllocator_raw_alloc(needed, stream)
    try:
        where.workspace, where.workspace_bytes = workspace, needed
        ops_library.call(name, arguments, where)
    finally:
        torch._C._cuda_cudaCachingAllocator_raw_delete(workspace)
