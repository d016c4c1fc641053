"""Usage: job.py FRAMEWORK SET_UP RANKS

Runs train_FRAMEWORK.py under a bare `truesum run -- torchrun`, and judges what truesum did. The
exit status is 77 if the framework is not installed. The suite shows the lines that begin "report:".
"""

import json
import os
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import verdict

PACKAGES = {
    "deepspeed": ("deepspeed",),
    "megatron": ("megatron-core",),
    "torchtitan": ("torchtitan",),
    "transformers": ("transformers", "accelerate"),
}


def report(line):
    print("report:", line, flush=True)


def environment(folder):
    """The caller's, without its choices for truesum. The runner's TRUESUM_TIMEOUT only bounds."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("TRUESUM_") or name == "TRUESUM_TIMEOUT"
    }
    return {
        **inherited,
        "TRUESUM_SUMMARY": "json",
        "TRUESUM_SUMMARY_FILE": str(folder / "summary-%p.json"),
        # Nothing leaves this machine, and no cache outlasts the job.
        "DO_NOT_TRACK": "1",
        "HF_DATASETS_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
        "OTEL_SDK_DISABLED": "true",
        "WANDB_MODE": "disabled",
        "HF_HOME": str(folder / "huggingface"),
        "TRITON_CACHE_DIR": str(folder / "triton"),
        # Compiling would take longer than the training.
        "TORCHDYNAMO_DISABLE": "1",
        "OMP_NUM_THREADS": "1",
        "PYTHONUNBUFFERED": "1",
    }


def command(framework, set_up, ranks):
    truesum = [sys.executable, "-m", "truesum", "run", "--"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    # Port 0 is any free one, so that jobs can run side by side.
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    script = Path(__file__).resolve().with_name(f"train_{framework}.py")
    return [*truesum, *torchrun, *rendezvous, str(script), set_up]


def read_entries(folder, pattern):
    paths = sorted(folder.glob(pattern))
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def main(framework, set_up, ranks):
    try:
        versions = [f"{name} {metadata.version(name)}" for name in (*PACKAGES[framework], "torch")]
    except metadata.PackageNotFoundError as error:
        print(f"skipped: {error.name} is not installed")
        return 77
    report(", ".join(versions))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        status = subprocess.call(
            command(framework, set_up, ranks), cwd=folder, env=environment(folder)
        )
        results = read_entries(folder, "result-*.json")
        summaries = read_entries(folder, "summary-*.json")

    for line in verdict.describe(results, summaries):
        report(line)
    faults = [f"the job ended with status {status}"] if status != 0 else []
    faults += verdict.faults(int(ranks), results, summaries)
    for fault in faults:
        report(f"FAILED: {fault}")
    return 1 if faults else 0


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in PACKAGES:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
