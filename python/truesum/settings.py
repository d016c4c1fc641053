"""Checks settings with the library's own parser."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping

from truesum import library_path
from truesum.errors import CommandError


def resolve(overrides: Mapping[str, str]) -> dict[str, str]:
    """The mode, types and summary that `overrides`, the environment and nccl.conf come to."""
    try:
        library = ctypes.CDLL(str(library_path()))
    except OSError as error:
        raise CommandError(f"{error}; install truesum again") from error
    entries = [os.fsencode(f"{name}={value}") for name, value in overrides.items()]
    resolved = ctypes.c_char_p()
    listed = (ctypes.c_char_p * (len(entries) + 1))(*entries)
    if library.truesum_check_settings(listed, ctypes.byref(resolved)) != 0:
        library.truesum_last_error.restype = ctypes.c_char_p
        raise CommandError(os.fsdecode(library.truesum_last_error()), 2)
    return dict(line.split("=") for line in os.fsdecode(resolved.value or b"").splitlines())
