"""`truesum run`: becomes the program, so that its signals and exit status are its own."""

from __future__ import annotations

import os
import re
import shutil
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from truesum import library_path, settings
from truesum.errors import CommandError


def _original_environment() -> dict[str, str]:
    """Unlike os.environ, lacks the LC_CTYPE that Python adds in the C locale."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def with_preload(environment: Mapping[str, str], library: Path) -> dict[str, str]:
    """Puts `library` in LD_PRELOAD, ahead of any NCCL that is there."""
    result = dict(environment)
    entry = str(library)
    if ":" in entry or (" " in entry and ";" in entry):
        raise CommandError(f"the loader would split the path {entry}; install truesum elsewhere")
    if " " in entry:
        # The loader splits LD_PRELOAD at spaces, but not LD_LIBRARY_PATH.
        entry = library.name
        directories = [str(library.parent), environment.get("LD_LIBRARY_PATH", "")]
        result["LD_LIBRARY_PATH"] = ":".join(filter(None, directories))

    existing = re.findall(r"[^ :]+", environment.get("LD_PRELOAD", ""))
    entries = [entry, *(other for other in existing if Path(other).name != library.name)]
    # AddressSanitizer's runtime refuses any place but the first.
    entries.sort(key=lambda path: not Path(path).name.startswith(("libasan", "libclang_rt.asan")))
    result["LD_PRELOAD"] = ":".join(entries)
    return result


def _with_plugins(environment: Mapping[str, str]) -> dict[str, str]:
    """An engine loads only the plugins on such a list. An empty one stays, as a wish for none."""
    result = dict(environment)
    for name in ("VLLM_PLUGINS", "SGLANG_PLUGINS"):
        if result.get(name) and "truesum" not in result[name].split(","):
            result[name] += ",truesum"
    return result


def run(command: list[str], flags: Mapping[str, str | None]) -> NoReturn:
    if not command or not command[0]:
        raise CommandError("run needs a command, as in: truesum run -- torchrun train.py", 2)
    overrides = {name: value for name, value in flags.items() if value}
    resolved = settings.resolve(overrides)
    summary, invariant = resolved["TRUESUM_SUMMARY"] != "off", settings.is_invariant(resolved)
    environment = _with_plugins(with_preload(_original_environment(), library_path()))
    environment.update(overrides)
    if (summary or invariant) and shutil.which(command[0]):
        from truesum import witness

        environment.update(witness.start(summary=summary, invariant=invariant))
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        raise CommandError(f"cannot run {command[0]}: {error.strerror}", status) from error
