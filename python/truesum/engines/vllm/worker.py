"""Sets the plugin's hooks in a process that runs the model."""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path
from typing import Any

from vllm import envs

from truesum.engines.common import Job
from truesum.engines.vllm import communicator, fusion, layers, steps
from truesum.engines.vllm.hooks import around


@functools.cache
def _install(job: Job) -> None:
    if job.invariant:
        layers.install(job)
    fusion.install(job)
    # This comes last, so that no team is made if one of the other hooks is missing.
    communicator.install()


def _separate_cache(job: Job, compilation: Any) -> None:
    """Keeps vLLM from loading a graph that was compiled without truesum, or with other settings."""
    team = communicator.tensor_parallel_team()
    sources = sorted(path.read_text() for path in Path(__file__).parent.glob("*.py"))
    factors = (job.cache_key, team and team.handle, sources)
    key = f"truesum-{hashlib.sha256(repr(factors).encode()).hexdigest()[:16]}"
    # vLLM names its cache after these variables' values, unless the user has chosen a folder.
    envs.environment_variables["TRUESUM_GRAPHS"] = lambda: key
    if compilation.cache_dir and key not in compilation.cache_dir:
        compilation.cache_dir = str(Path(compilation.cache_dir, key))


def adopt(job: Job, worker: Any) -> None:
    """Takes over a worker that has neither groups nor a model yet."""

    def load_model(load: Any, *arguments: Any, **options: Any) -> None:
        _separate_cache(job, worker.vllm_config.compilation_config)
        load(*arguments, **options)
        if job.invariant:
            layers.check_model(worker.get_model(), worker.model_config.dtype)
        steps.guard(worker.model_runner, worker.model_config.dtype)

    around(worker, "load_model", load_model)
    _install(job)
