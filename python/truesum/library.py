"""libtruesum.so through ctypes. truesum.h describes its functions."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Mapping
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_void_p
from typing import Any

from truesum import library_path

INVALID_ARGUMENT, UNSUPPORTED = 1, 3
REFUSALS = (INVALID_ARGUMENT, UNSUPPORTED)  # After these, the call has done nothing.
SUM = 0
ALL_REDUCE, REDUCE_SCATTER = 0, 1
# PyTorch's names of the types, and those of TRUESUM_TYPES, in the order of truesum_type.
TYPE_NAMES = {
    "bfloat16": "bf16",
    "float16": "fp16",
    "float32": "fp32",
    "float8_e4m3fn": "fp8_e4m3",
    "float8_e5m2": "fp8_e5m2",
}

Allgather = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t)


class Options(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("settings", POINTER(c_char_p)))


class Norm(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("columns", c_size_t),
        ("weight", c_void_p),
        ("residual", c_void_p),
        ("new_residual", c_void_p),
        ("epsilon", c_float),
    )


class Call(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("collective", c_int),
        ("type", c_int),
        ("op", c_int),
        ("root", c_int),
        ("send", c_void_p),
        ("recv", c_void_p),
        ("count", c_size_t),
        ("scale", c_void_p),
        ("addends", c_size_t),
        ("norm", POINTER(Norm)),
        ("late_next_kernel", c_int),
    )


def is_preloaded() -> bool:
    return hasattr(ctypes.CDLL(None), "truesum_version")


def version(library: ctypes.CDLL) -> str:
    library.truesum_version.restype = c_char_p
    return os.fsdecode(library.truesum_version())


def _declared(library: ctypes.CDLL) -> ctypes.CDLL:
    library.truesum_last_error.restype = c_char_p
    library.truesum_run.argtypes = [c_void_p, POINTER(Call), c_void_p]
    # These keep the interpreter's lock, so that no other thread can destroy the team meanwhile.
    for name in ("truesum_team_status", "truesum_team_abort"):
        setattr(library, name, ctypes.PYFUNCTYPE(c_int, c_void_p)((name, library)))
    return library


@functools.cache
def installed() -> ctypes.CDLL:
    """This package's copy of the library."""
    return _declared(ctypes.CDLL(str(library_path())))


@functools.cache
def in_use() -> ctypes.CDLL:
    """The preloaded copy if there is one, since a second would keep a summary of its own."""
    if not is_preloaded():
        return installed()
    preloaded = ctypes.CDLL(None)
    theirs, ours = version(preloaded), version(installed())
    if theirs != ours:
        raise OSError(f"truesum {theirs} is preloaded, but Python has imported truesum {ours}")
    return _declared(preloaded)


def last_error(library: ctypes.CDLL) -> str:
    return os.fsdecode(library.truesum_last_error())


def settings_list(settings: Mapping[str, str]) -> Any:
    """The NULL-terminated list of NAME=value that the library takes."""
    entries = [os.fsencode(f"{name}={value}") for name, value in settings.items()]
    return (c_char_p * (len(entries) + 1))(*entries)
