"""Checks settings with the library's own parser."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping

from truesum import library
from truesum.errors import CommandError


def resolve(overrides: Mapping[str, str]) -> dict[str, str]:
    """What truesum_check_settings makes of `overrides`, the environment and nccl.conf."""
    try:
        parser = library.installed()
    except OSError as error:
        raise CommandError(f"{error}; install truesum again") from error
    text = ctypes.c_char_p()
    if parser.truesum_check_settings(library.settings_list(overrides), ctypes.byref(text)) != 0:
        raise CommandError(library.last_error(parser), 2)
    resolved = dict(line.split("=") for line in os.fsdecode(text.value or b"").splitlines())
    # The library allows this, because a program may make teams in other modes beside an engine.
    if is_invariant(resolved) and (mode := resolved["TRUESUM_MODE"]) != "exact":
        raise CommandError(f"--invariant (TRUESUM_INVARIANT) needs the mode exact, not {mode}", 2)
    return resolved


def is_invariant(resolved: Mapping[str, str]) -> bool:
    return resolved["TRUESUM_INVARIANT"] != "off"
