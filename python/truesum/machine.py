"""Describes the GPUs, their links and the NCCL found, for `truesum check`."""

from __future__ import annotations

from typing import Any

from truesum import library_path, native, support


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
