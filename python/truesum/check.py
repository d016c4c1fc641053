"""`truesum check`: what this machine has, what truesum does with it, and proof that it works."""

from __future__ import annotations

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from truesum import machine
from truesum.errors import CommandError
from truesum.job import Job, Request

_ONCE = "--warmup_iters 0 --repeats 1"
# Each size has its algorithm. Aligned buffers take the specialised kernels, and the others the
# generic ones.
_ALGORITHMS = f"--sizes 1K,256K,8M --op all --layout aligned,staggered --compact --iters 2 {_ONCE}"
_EVERYTHING = "--datatype all --op all,scaled --collective all,reduce"
_TYPES = f"--sizes 1K,256K {_EVERYTHING} --layout aligned,staggered --iters 1 {_ONCE}"
_DIRECT = f"--sizes 256K,8M --datatype bf16,fp32 --layout aligned,in_place --iters 2 {_ONCE}"
_STRESS = f"--sizes 16M {_EVERYTHING} --layout all --data normal,gradient,cancellation --progress"
_TIMING = "--sizes 8K,1M,32M --collective all_reduce --compact --repeats 3"


class _Step(NamedTuple):
    title: str
    sides: str
    flags: str
    quiet: bool = True
    route: str = ""


def _interfaces(job: Job) -> Iterator[tuple[str, str, str]]:
    """Where sums run, and the benchmark's sides for that, on ordinary and on registered buffers."""
    if not job.gpus:
        yield "on the host", "truesum", "api_buffers"
        return
    # Ranks that share a GPU may be separate nodes to NCCL, which would leave peer memory untried.
    if not job.inventory["nccl"] or (job.shares_gpus and job.on_one_machine):
        yield "on the GPU, through the C API", "api", "api_buffers"
    if job.inventory["nccl"]:
        yield "on the GPU, in front of NCCL", "truesum", "" if job.shares_gpus else "truesum_window"


def _steps(job: Job, stress_seconds: float, timed: bool) -> Iterator[_Step]:
    interfaces = list(_interfaces(job))
    for where, side, registered in interfaces:
        title = f"Verifying {job.launch.ranks} ranks {where}. These are not benchmark timings."
        yield _Step(title, side, _ALGORITHMS, quiet=False)
        yield _Step("Verifying every type, with scaled sums and reduce.", side, _TYPES)
        if registered:
            yield _Step("Verifying sums on registered buffers.", registered, _DIRECT)
        # A job moves to these routes if its first choice fails to open. Only NCCL has a network.
        for route in ("host", "network") if job.gpus and side == "truesum" else ("host",):
            yield _Step(f"Verifying with TRUESUM_ROUTE={route}.", side, _ALGORITHMS, route=route)
    # The last is NCCL's, if there is one, and so what jobs call.
    where, side, registered = interfaces[-1]
    if stress_seconds > 0:
        title = f"Verifying random sums with uneven load {where}, for {stress_seconds:g} s."
        sides = ",".join(filter(None, (side, registered)))
        yield _Step(title, sides, f"{_STRESS} --stress {stress_seconds}", quiet=False)
    if timed:
        peer = "nccl" if job.gpus and job.inventory["nccl"] else "copy"
        yield _Step(f"Timing beside {peer}.", f"{side},{peer}", _TIMING, quiet=False)


def _take(job: Job, step: _Step) -> dict[str, Any]:
    """Runs the step, and returns its part of the report."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        flags = ["--sides", step.sides, *shlex.split(step.flags), "--json", str(results)]
        settings = {"TRUESUM_ROUTE": step.route} if step.route else {}
        status = job.run("truesum check", flags, step.quiet, settings)
        try:
            return {"step": step.title, "status": status, **json.loads(results.read_bytes())}
        except (OSError, ValueError):  # Only rank 0 writes it, and may have died meanwhile.
            return {"step": step.title, "status": status}


def _save(report: dict[str, Any], path: Path) -> None:
    try:
        path.write_text(json.dumps(report, indent=1) + "\n")
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}", 2) from error


def check(request: Request, stress_seconds: float = 0, report_path: Path | None = None) -> int:
    # Only exact results can be verified, and a sum that went to NCCL would prove nothing. These
    # also take the place of what nccl.conf says.
    os.environ.update(TRUESUM_MODE="exact", TRUESUM_TYPES="all", TRUESUM_STRICT="1")
    with Job(request, ranks_on_one_device=3) as job:
        report: dict[str, Any] = {"passed": False, "machine": job.inventory, "steps": []}

        # The report is saved at each step, so that a check that is cut short keeps what it has.
        def announce(text: str) -> None:
            if job.launch.rank != 0:
                return
            if report_path is not None:
                _save(report, report_path)
            print(text, flush=True)

        announce(machine.describe(job.inventory))
        for step in _steps(job, stress_seconds, timed=report_path is not None):
            announce(f"\n{step.title}")
            report["steps"].append(_take(job, step))
            if status := int(report["steps"][-1]["status"]):
                announce("")
                print(f"truesum: check FAILED at: {step.title}", file=sys.stderr)
                return status
        report["passed"] = True
        announce("\ncheck passed")
    return 0
