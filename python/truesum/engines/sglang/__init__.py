"""The plugin for SGLang, which calls `register` in each of its processes."""

from __future__ import annotations

from truesum.engines import common


def register() -> None:
    job = common.job()
    if job is None:
        return
    try:
        _install(job)
    except common.Refusal as refusal:
        # SGLang logs a plugin's exception and then serves without it.
        raise SystemExit(str(refusal)) from refusal


def _install(job: common.Job) -> None:
    import sglang

    try:
        from truesum.engines.sglang import arguments, failures, hooks, invariant, sums

        parts = [arguments, failures, sums, *([invariant] if job.invariant else [])]
        hooks.install(job, [choice for part in parts for choice in part.HOOKS])
    except Exception as error:
        job.unknown_release("SGLang", getattr(sglang, "__version__", "?"), error)
