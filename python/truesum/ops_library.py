"""libtruesum_ops.so through ctypes. truesum_ops.h describes its functions."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_void_p
from typing import Any

from truesum import library, library_path

# A truesum_where follows these.
_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "truesum_top_k_along": (c_int, c_void_p, *[c_size_t] * 4, c_int, c_void_p, c_void_p),
    "truesum_index_add_strided": (
        *(c_int, c_size_t, c_size_t, c_void_p, c_size_t),
        *(*[c_void_p] * 5, c_int),
    ),
    "truesum_linear": (c_int, *[c_void_p] * 3, *[c_size_t] * 4, c_int, c_void_p),
    "truesum_rms_norm": (c_int, c_void_p, c_size_t, POINTER(library.Norm), c_void_p),
    "truesum_accumulate": (c_int, c_void_p, c_void_p, *[c_size_t] * 3),
    "truesum_accumulator_round": (c_int, c_void_p, c_void_p),
    "truesum_accumulator_scales": (c_void_p, c_void_p),
    "truesum_accumulator_integers": (c_void_p, c_void_p, c_void_p),
    "truesum_round_integers": (c_int, c_void_p, c_void_p, c_size_t, c_void_p),
    "truesum_power_sum": (c_int, c_void_p, c_void_p, c_size_t, c_float, c_void_p),
    "truesum_power_sum_root": (c_void_p, c_float, c_void_p),
}

ACCUMULATOR_BYTES = 12
ACCUMULATOR_ADDENDS = 32768
POWER_SUM_WORDS = 37


class Where(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("workspace_needed", POINTER(c_size_t)),
        ("bad_index", c_void_p),
    )


def words(values: list[int]) -> ctypes.Array[c_size_t]:
    """A C array of sizes and addresses, or of structs of them."""
    return (c_size_t * len(values))(*values)


def constant_words(values: Sequence[int]) -> bytes:
    """This is quicker to make, but only for reading."""
    return struct.pack(f"{len(values)}N", *values)


@functools.cache
def _library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(library_path().with_name("libtruesum_ops.so")))
    loaded.truesum_ops_last_error.restype = c_char_p
    return loaded


@functools.cache
def _function(name: str) -> Any:
    function = _library()[name]
    function.argtypes = [*_PARAMETERS[name], POINTER(Where)]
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
