"""Trains examples/torchtitan_same_weights.py on 2, 3 and 4 ranks, and compares the checkpoints.

It also resumes the run of 4 on 3. The exit status is 77 if torchtitan is not installed.
"""

import hashlib
import importlib.util
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from job import command, environment, report
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from verdict import STEPS


def train(folder, ranks, *flags):
    """Gives the folder of its checkpoints."""
    folder.mkdir()
    job = [*command("torchtitan", "same_weights", ranks), "--checkpoint.enable", *flags]
    subprocess.check_call(job, cwd=folder, env=environment(folder))
    return folder / "outputs/checkpoint"


def weights_hash(checkpoint):
    dcp_to_torch_save(checkpoint, whole := checkpoint / "whole.pt")
    weights = sorted(torch.load(whole).items())
    assert weights and all(x.isfinite().all() for _, x in weights)
    return hashlib.sha256(b"".join(x.numpy().tobytes() for _, x in weights)).hexdigest()[:16]


def main(scratch):
    seed = train(scratch / "seed", 1, "--checkpoint.create_seed_checkpoint") / "step-0"

    def whole(ranks):
        flags = (f"--checkpoint.initial_load_path={seed}", "--checkpoint.interval=2")
        return train(scratch / f"{ranks}", ranks, *flags)

    def resumed(saved):
        flags = (
            f"--checkpoint.initial_load_path={saved}",
            "--checkpoint.no_initial_load_model_only",
        )
        return train(scratch / "resumed", 3, *flags)

    with ThreadPoolExecutor() as pool:
        runs = {f"{ranks} ranks": pool.submit(whole, ranks) for ranks in (2, 3, 4)}
        runs["4 ranks, resumed on 3"] = pool.submit(resumed, runs["4 ranks"].result() / "step-2")
    hashes = {name: weights_hash(run.result() / f"step-{STEPS}") for name, run in runs.items()}
    for name, value in hashes.items():
        report(f"{name}: {value}")
    assert len(set(hashes.values()) - {weights_hash(seed)}) == len(set(hashes.values())) == 1


if __name__ == "__main__":
    if importlib.util.find_spec("torchtitan") is None:
        print("skipped: torchtitan is not installed")
        sys.exit(77)
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
