"""Puts the native files in the wheel, building them first unless tools/package already has."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin import interface  # type: ignore[import-not-found]


class NativeFiles(interface.BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("truesum has no editable install; run `pip install .` without -e")
        staged = os.environ.get("STAGED_TRUESUM") or self._stage()
        build_data["force_include"][staged] = "truesum"
        build_data["pure_python"] = False
        # On x86-64 the glibc is that of tools/setup/toolchain.sh. Elsewhere it is the machine's.
        system = "manylinux_2_28" if platform.machine() == "x86_64" else "linux"
        build_data["tag"] = f"py3-none-{system}_{os.environ.get('STAGED_CPU', platform.machine())}"

    def _stage(self) -> str:
        self._directory = tempfile.TemporaryDirectory()
        # pip isolates builds through PYTHONPATH, which would hide the set-up scripts' own packages.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment["WHEEL_PYTHON"] = sys.executable
        script = Path(self.root, "tools/packaging/stage.sh")
        subprocess.run([script, self._directory.name], env=environment, check=True)
        return self._directory.name
