"""Rewrites toolchain.lock with the newest packages that meet the wishes below."""

import asyncio
import hashlib
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import rattler

LOCK = Path(__file__).with_name("toolchain.lock")
BAZEL_VERSION = (LOCK.parents[2] / ".bazelversion").read_text().strip()

CONDA = {
    "arm_toolchain": "gxx_impl_linux-aarch64=14.3 sysroot_linux-aarch64=2.28",
    "bazel": f"bazel=={BAZEL_VERSION}",
    "clang": "clang=22 clang-tools=22 libclang13=22",
    "cuobjdump": "cuda-cuobjdump=12.8",
    "linters": "buildifier=8 shellcheck=0.9",
    # clang's CUDA headers include one of cuRAND's, and NCCL includes NVTX.
    "toolchain": "cuda-version=12.8 cuda-nvcc-impl=12.8 cuda-cudart-dev cuda-cudart-static"
    " cuda-nvtx-dev libcurand-dev gxx_impl_linux-64=12.4 sysroot_linux-64=2.28",
}
PYPI = {
    "arm_runtime": "nvidia-cuda-runtime-cu12==12.9.*",
    "auditwheel": "auditwheel<7",
    "hatchling": "hatchling",
    "python_linters": "mypy ruff py-rattler<1",
    "rattler": "py-rattler<1",
}


def solve_conda(wishes: str) -> list[str]:
    machine = rattler.VirtualPackage.detect()
    records = asyncio.run(rattler.solve(["conda-forge"], wishes.split(), virtual_packages=machine))
    return sorted(f"{each.name.normalized} =={each.version} {each.build}" for each in records)


def solve_pypi(wishes: str) -> list[str]:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--ignore-installed"]
    report = json.loads(subprocess.check_output([*pip, "--report=-", *wishes.split()]))
    return sorted("{name}=={version}".format(**each["metadata"]) for each in report["install"])


def main() -> None:
    locked = defaultdict(list)
    for line in LOCK.read_text().splitlines()[1:]:
        directory, package = line.split(maxsplit=1)
        locked[directory].append(package)
    lines = ["# Written by tools/renew_lock. Each line is a cache directory and a package."]
    for name, wishes in sorted((CONDA | PYPI).items()):
        packages = solve_conda(wishes) if name in CONDA else solve_pypi(wishes)
        # A directory is installed only once, so other packages need another name.
        renamed = f"{name}-{hashlib.sha256(repr(packages).encode()).hexdigest()[:12]}"
        directory = next((old for old in locked if locked[old] == packages), renamed)
        lines += [f"{directory} {package}" for package in packages]
    LOCK.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
    os._exit(0)  # As in conda_install.py.
