"""libtruesum_ops.so through ctypes. truesum_ops.h describes its functions."""

from __future__ import annotations

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p

from truesum import library_path

_ERRORS = {1: ValueError, 3: ValueError}  # TRUESUM_INVALID_ARGUMENT and TRUESUM_UNSUPPORTED.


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
    library = ctypes.CDLL(str(library_path().with_name("libtruesum_ops.so")))
    rows = (c_int, c_void_p, c_size_t, c_size_t)
    library.truesum_top_k.argtypes = [*rows, c_size_t, c_int, c_void_p, c_void_p, POINTER(Where)]
    library.truesum_index_add.argtypes = [
        *rows,
        c_void_p,
        c_void_p,
        c_size_t,
        c_int,
        POINTER(Where),
    ]
    library.truesum_ops_last_error.restype = c_char_p
    return library


def call(name: str, arguments: tuple[int | None, ...], where: Where | None) -> None:
    status = getattr(_library(), name)(*arguments, where)
    if status != 0:
        cause = _library().truesum_ops_last_error().decode()
        raise _ERRORS.get(status, RuntimeError)(f"truesum: {cause}")


def workspace_bytes(name: str, arguments: tuple[int | None, ...], where: Where) -> int:
    needed = c_size_t()
    query = Where.from_buffer_copy(where)
    query.workspace_needed = ctypes.pointer(needed)
    call(name, arguments, query)
    return needed.value
