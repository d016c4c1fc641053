"""Fails a step in which any rank's sum has failed, before its output can become a reply.

A failed sum leaves NaN, a graph's replay reports nothing, and only one rank replies. So each
forward pass ends with a probe: a small sum of zeros. A rank that has failed takes part in no later
sum, so the probe succeeds only if all of the group's earlier sums have succeeded.
"""

from __future__ import annotations

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

import torch
import torch.distributed as dist
from vllm.distributed import get_pp_group, get_tp_group
from vllm.v1.outputs import AsyncModelRunnerOutput, ModelRunnerOutput

import truesum.torch as ts
from truesum.engines.vllm.communicator import tensor_parallel_team
from truesum.engines.vllm.hooks import around

# Waits until a step's sums have ended, and raises if one has failed.
Check = Callable[[], None]

_RELAY_TAG = 0x7473  # vLLM's own messages between stages have the tag 0.


def _probe(zeros: torch.Tensor) -> Check:
    team, done = tensor_parallel_team(), None
    result = None
    # vLLM would go on to sample after an exception, so the check must be what raises.
    with contextlib.suppress(RuntimeError):
        if team is not None:
            result = ts.all_reduce(zeros, team)
        else:
            result = (
                get_tp_group().device_communicator.all_reduce(zeros).to("cpu", non_blocking=True)
            )
    if zeros.is_cuda:
        done = torch.cuda.Event(blocking=True)
        done.record()

    def check() -> None:
        if done is not None:
            done.synchronize()
        if team is not None:
            team.check()
        if result is None or (team is None and any(result.tolist())):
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
        return self._output.get_output()

    def get_kv_connector_output(self) -> Any:
        return self._output.get_kv_connector_output()


def guard(runner: Any, dtype: torch.dtype) -> None:
    """Works on either model runner. Ray's executor calls it directly, and not its worker."""
    group, stages = get_tp_group(), get_pp_group()
    if group.world_size == 1 or vars(runner).get("truesum_guarded"):
        return
    runner.truesum_guarded = True
    zeros = torch.zeros(8, dtype=dtype, device=runner.device)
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
        check = _probe(zeros)
        if relay is not None:
            check = relay.submit(_relay, check).result
        return checked(output)

    def finish(method: Any, *arguments: Any, **options: Any) -> Any:
        return checked(method(*arguments, **options))

    around(runner, "execute_model", execute_model)
    around(runner, "sample_tokens", finish)
    if hasattr(runner, "pool"):
        around(runner, "pool", finish)
