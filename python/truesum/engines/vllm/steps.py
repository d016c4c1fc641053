"""Fails a step in which any rank's sum has failed, before its output can become a reply.

A failed sum leaves NaN, a graph's replay reports nothing, and only one rank replies. A rank that
gives up tells its team before it leaves NaN. So once an output is on the host, the team knows of
any failure that has reached it.

NCCL's sums have no team, and a pipeline's stage passes its results on without an output. There each
forward pass ends with a probe: a small sum of zeros. A rank that has failed takes part in no later
sum, so the probe succeeds only if all of the group's earlier sums have succeeded.

On a slow host, every microsecond that a step spends here delays a token.
"""

from __future__ import annotations

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

import torch
import torch.distributed as dist
from vllm.distributed import get_pp_group, get_tp_group
from vllm.v1.outputs import AsyncModelRunnerOutput, ModelRunnerOutput

from truesum.engines.vllm.communicator import tensor_parallel_team
from truesum.engines.vllm.hooks import around

# Waits until a step's sums have ended, and raises if one has failed.
Check = Callable[[], None]

_RELAY_TAG = 0x7473  # vLLM's own messages between stages have the tag 0.
_EVENTS = 64  # This is far more than the steps that vLLM has in flight.


def _probe(zeros: torch.Tensor) -> Callable[[], bool]:
    """Starts the probe, and gives a function that says whether it succeeded, once it has ended."""
    try:
        result = get_tp_group().device_communicator.all_reduce(zeros).to("cpu", non_blocking=True)
    except RuntimeError:  # vLLM would go on to sample, so the check must be what raises.
        return lambda: False
    return lambda: not any(result.tolist())


def _end_step(zeros: torch.Tensor, done: torch.cuda.Event | None, pipeline: bool) -> Check:
    team = tensor_parallel_team()
    succeeded = _probe(zeros) if team is None or pipeline else None
    if done is not None:
        done.record()

    def check() -> None:
        # Unlike waiting, asking does not hand the GIL to another thread.
        if done is not None and not done.query():
            done.synchronize()
        if team is not None:
            team.check()
        if succeeded is not None and not succeeded():
            raise RuntimeError("truesum: a tensor-parallel sum has failed; the log says why")

    return check


def _relay(check: Check) -> None:
    """Passes word of a failure down the pipeline, whose later stages would only see NaN."""
    stages = get_pp_group()
    failed = torch.zeros(1, dtype=torch.int32)
    if not stages.is_first_rank:
        dist.recv(failed, stages.prev_rank, stages.cpu_group, _RELAY_TAG)
    try:
        if failed.item():
            raise RuntimeError("truesum: a sum has failed in an earlier stage of the pipeline")
        check()
    except RuntimeError:
        failed.fill_(1)
        raise
    finally:
        if not stages.is_last_rank:
            dist.send(failed, stages.next_rank, stages.cpu_group, _RELAY_TAG)


class _CheckedOutput(AsyncModelRunnerOutput):  # type: ignore[misc]
    def __init__(self, output: Any, check: Check) -> None:
        self._output, self._check = output, check

    def get_output(self) -> Any:
        # This comes first, since the output may wait for a rank that the sums have given up on.
        self._check()
        output = self._output.get_output()
        # Another rank may have failed in the last sum since then, and given NaN to the logits.
        if (team := tensor_parallel_team()) is not None:
            team.check()
        return output

    def get_kv_connector_output(self) -> Any:
        return self._output.get_kv_connector_output()


def guard(runner: Any, dtype: torch.dtype) -> None:
    """Works on either model runner. Ray's executor calls it directly, and not its worker."""
    group, stages = get_tp_group(), get_pp_group()
    if group.world_size == 1 or vars(runner).get("truesum_guarded"):
        return
    runner.truesum_guarded = True
    zeros = torch.zeros(8, dtype=dtype, device=runner.device)
    events = itertools.cycle(
        torch.cuda.Event(blocking=True) if zeros.is_cuda else None for _ in range(_EVENTS)
    )
    # One thread keeps the steps in order, and no stage waits for its GPU before the next step.
    relay = ThreadPoolExecutor(1) if stages.world_size > 1 and group.rank_in_group == 0 else None
    check: Check | None = None

    def checked(output: Any) -> Any:
        if check is not None and stages.is_last_rank:
            if isinstance(output, AsyncModelRunnerOutput):
                return _CheckedOutput(output, check)
            if isinstance(output, ModelRunnerOutput):
                check()
        return output

    def execute_model(execute: Any, scheduled: Any, *arguments: Any, **options: Any) -> Any:
        nonlocal check
        output = execute(scheduled, *arguments, **options)
        if options.get("dummy_run") or scheduled.total_num_scheduled_tokens == 0:
            return output
        check = _end_step(zeros, next(events), stages.world_size > 1)
        if relay is not None:
            check = relay.submit(_relay, check).result
        return checked(output)

    def finish(method: Any, *arguments: Any, **options: Any) -> Any:
        return checked(method(*arguments, **options))

    around(runner, "execute_model", execute_model)
    around(runner, "sample_tokens", finish)
    if hasattr(runner, "pool"):
        around(runner, "pool", finish)
