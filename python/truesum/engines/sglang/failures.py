"""Keeps the NaN that a failed sum leaves from becoming a reply.

Either check raises in the scheduler, and SGLang then ends the server.
"""

from __future__ import annotations

from typing import Any

import torch
from sglang.srt.runtime_context import get_parallel

from truesum.engines.common import Job
from truesum.engines.sglang import sums
from truesum.engines.sglang.hooks import Choice, Function, Hook


def _stream_output(_job: Job, original: Function, *given: Any, **named: Any) -> Any:
    # Every reply passes here once it is on the host, so its sums have ended. That also holds
    # while the overlap scheduler runs the next step.
    for team in sums.teams:
        team.check()
    return original(*given, **named)


def _teams_see_every_failure(server_args: Any) -> bool:
    """They miss NCCL's sums and another stage's, and a prefill server replies by another way."""
    parallel = get_parallel()
    if parallel.tp_size == 1:
        return True
    has_team = sums.team_of(parallel.tp_group) is not None
    return has_team and parallel.pp_size == 1 and server_args.disaggregation_mode != "prefill"


def _sample(
    _job: Job, original: Function, runner: Any, logits_output: Any, *given: Any, **named: Any
) -> Any:
    logits = logits_output.next_token_logits
    if logits is not None and not _teams_see_every_failure(runner.server_args):
        # Waiting for the GPU here would stall a pipeline, so the GPU itself stops the step.
        torch._assert_async(
            ~logits.isnan().any(), "truesum: NaN in the logits; a sum may have failed"
        )
    return original(runner, logits_output, *given, **named)


_STREAMER = "srt.managers.scheduler_components.output_streamer.SchedulerOutputStreamer"
HOOKS: list[Choice] = [
    [
        [
            Hook(f"{_STREAMER}.stream_output", "self", _stream_output),
            Hook(
                "srt.model_executor.model_runner.ModelRunner.sample", "self logits_output", _sample
            ),
        ]
    ]
]
