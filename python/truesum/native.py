"""The native program behind `check` and `bench`, and the NCCL that it loads."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from truesum import library_path
from truesum.errors import CommandError

PROGRAM = library_path().parent.parent / "libexec" / "truesum_rank"
NCCL_NAME = "libnccl.so.2"


def environment() -> dict[str, str]:
    """This process's, with the NCCL that pip installed for PyTorch or JAX on the library path."""
    installed = [Path(entry, "nvidia/nccl/lib") for entry in sys.path if entry]
    directories = [
        os.environ.get("LD_LIBRARY_PATH", ""),
        *(str(directory) for directory in installed if (directory / NCCL_NAME).exists()),
    ]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, directories))}


def _output(arguments: list[str], variables: Mapping[str, str]) -> bytes:
    try:
        return subprocess.check_output([str(PROGRAM), *arguments], env=variables)
    except OSError as error:
        raise CommandError(f"{PROGRAM}: {error.strerror}; install truesum again") from error
    except subprocess.CalledProcessError as error:
        raise CommandError(f"{PROGRAM} ended with status {error.returncode}") from error


def inventory(nccl: str, variables: Mapping[str, str]) -> dict[str, Any]:
    """The GPUs, their links, and the NCCL found."""
    # With NCCL_DEBUG set, libraries log to standard output too; the report is the last line.
    return dict(json.loads(_output(["inventory", nccl], variables).splitlines()[-1]))


def support_table() -> list[list[str]]:
    """The rows of the library's truesum_support_table(). The first one names the columns."""
    return [line.split("\t") for line in _output(["support"], os.environ).decode().splitlines()]


def benchmark_help() -> str:
    return _output(["0", "1", "", "truesum bench", "--help"], os.environ).decode()
