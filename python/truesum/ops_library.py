"""libtruesum_ops.so through ctypes. truesum_ops.h describes its functions."""

from __future__ import annotations

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from truesum import library, library_path

# These lie between the type, which comes first, and the truesum_where, which comes last.
_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "truesum_top_k": (c_void_p, c_size_t, c_size_t, c_size_t, c_int, c_void_p, c_void_p),
    "truesum_index_add": (c_void_p, c_size_t, c_size_t, c_void_p, c_void_p, c_size_t, c_int),
    "truesum_linear": (*[c_void_p] * 3, *[c_size_t] * 4, c_int, c_void_p),
    "truesum_rms_norm": (c_void_p, c_size_t, POINTER(library.Norm), c_void_p),
}


class Where(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("workspace_needed", POINTER(c_size_t)),
        ("bad_index", c_void_p),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(library_path().with_name("libtruesum_ops.so")))
    loaded.truesum_ops_last_error.restype = c_char_p
    return loaded


@functools.cache
def _function(name: str) -> Any:
    function = _library()[name]
    function.argtypes = [c_int, *_PARAMETERS[name], POINTER(Where)]
    return function


def call(name: str, arguments: tuple[Any, ...], where: Where | None) -> None:
    status = _function(name)(*arguments, where)
    if status != 0:
        cause = _library().truesum_ops_last_error().decode()
        raise (ValueError if status in library.REFUSALS else RuntimeError)(f"truesum: {cause}")


def workspace_bytes(name: str, arguments: tuple[Any, ...], where: Where) -> int:
    needed = c_size_t()
    query = Where.from_buffer_copy(where)
    query.workspace_needed = ctypes.pointer(needed)
    call(name, arguments, query)
    return needed.value
