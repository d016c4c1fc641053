"""`truesum check`: what this machine has, what truesum does with it, and proof that it works."""

from __future__ import annotations

import os
import sys
from typing import Any

from truesum import library_path, native, support
from truesum.job import Job, Request

# Sizes for each algorithm; the misaligned layout differs by rank.
_FLAGS = [
    *("--sizes", "1K,256K,8M", "--op", "all", "--layout", "staggered", "--compact"),
    *("--iters", "2", "--warmup_iters", "0", "--repeats", "1"),
]
_GENERAL_FLAGS = [
    *("--sizes", "1K,256K", "--datatype", "all", "--op", "all,scaled", "--layout", "staggered"),
    *("--collective", "all,reduce", "--iters", "1", "--warmup_iters", "0", "--repeats", "1"),
]


def _link(link: dict[str, bool]) -> str:
    if not link["peer_access"]:
        return "none"
    return "atomics" if link["atomics"] else "access"


def _gpu_lines(inventory: dict[str, Any]) -> list[str]:
    gpus = inventory["gpus"]
    if not gpus:
        return [f"GPUs: none ({inventory['why_no_gpu']})", "Peer links: none"]
    lines = [f"GPUs (driver for CUDA {inventory['cuda_driver']}):"]
    for ordinal, gpu in enumerate(gpus):
        lines.append(
            f"  {ordinal}: {gpu['name']}, sm_{gpu['capability']}, {gpu['multiprocessors']} SMs, "
            f"{gpu['memory_bytes'] / 2**30:.0f} GiB"
        )
    if len(gpus) == 1:
        return [*lines, "Peer links: none, with one GPU"]
    lines.append("Peer links (none, peer access, or access with atomics):")
    lines.append(" " * 4 + "".join(f"{peer:>9}" for peer in range(len(gpus))))
    for ordinal, gpu in enumerate(gpus):
        cells = ["-" if peer == ordinal else _link(link) for peer, link in enumerate(gpu["links"])]
        lines.append(f"{ordinal:>4}" + "".join(f"{cell:>9}" for cell in cells))
    return lines


def describe(inventory: dict[str, Any]) -> str:
    nccl = inventory["nccl"]
    found = f"{nccl['version']} at {nccl['path']}" if nccl else f"none: {inventory['why_no_nccl']}"
    return "\n".join(
        [
            f"truesum {inventory['truesum']} at {library_path()}",
            *_gpu_lines(inventory),
            f"NCCL: {found}",
            "",
            "Support table (route: reason), for the types that TRUESUM_TYPES names.",
            "A condition that is not named does not matter.",
            support.format_table(native.support_table()),
        ]
    )


def _passes(job: Job) -> dict[str, str]:
    """The benchmark's sides to verify, and what each stands for."""
    if not job.gpus:
        return {"truesum": "on the host"}
    passes = {}
    # Ranks that share a GPU may be separate nodes to NCCL, which would leave peer memory untried.
    on_one_machine = job.launch.local_ranks == job.launch.ranks
    if not job.inventory["nccl"] or (job.shares_gpus and on_one_machine):
        passes["api"] = "on the GPU, through the C API"
    if job.inventory["nccl"]:
        passes["truesum"] = "on the GPU, in front of NCCL"
    return passes


def check(request: Request) -> int:
    # Only exact results can be verified. These also take the place of what nccl.conf says.
    os.environ.update(TRUESUM_MODE="exact", TRUESUM_TYPES="all")
    with Job(request, least_ranks=3) as job:

        def say(text: str) -> None:
            if job.launch.rank == 0:
                print(text, flush=True)

        say(describe(job.inventory))
        for side, where in _passes(job).items():
            say(f"\nVerifying {job.launch.ranks} ranks {where}. These are not benchmark timings.")
            status = job.run("truesum check", ["--sides", side, *_FLAGS])
            if status == 0:
                say("\nVerifying every type, with scaled sums and reduce.")
                status = job.run("truesum check", ["--sides", side, *_GENERAL_FLAGS], quiet=True)
            if status != 0:
                print(f"truesum: check FAILED {where}", file=sys.stderr)
                return status
        say("\ncheck passed")
    return 0
