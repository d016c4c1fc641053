"""Gives SGLang's tensor-parallel groups a team each, and their sums to it.

Any other sum goes to NCCL, where the preloaded library takes it.
"""

from __future__ import annotations

import inspect
from typing import Any

import torch
from sglang.srt.layers.layernorm import RMSNorm
from sglang.srt.runtime_context import get_parallel
from torch import Tensor

import truesum.torch as ts
from truesum.engines.common import Job
from truesum.engines.sglang.hooks import Choice, Function, Hook

# SGLang's own kernels may serve these groups, so no caller counts on a sum in place.
_TENSOR_PARALLEL = ("tp", "pdmux_prefill_tp", "attention_tp", "moe_tp", "moe_ep")
_OWN_KERNELS = (
    "use_custom_allreduce",
    "use_mscclpp",
    "use_pymscclpp",
    "use_torch_symm_mem_all_reduce",
)

teams: list[ts.Team] = []


class Handover:
    """Carries a row-parallel layer's addends to the all-reduce that SGLang makes of its output.

    That call may be far from the layer, and the code between expects a matrix. So the output only
    stands for the addends, and must be the very tensor that the next all-reduce gets.
    """

    def __init__(self) -> None:
        self._output: Tensor | None = None
        self._addends: Tensor | None = None

    def give(self, output: Tensor, addends: Tensor | None) -> Tensor:
        """Without `addends`, the output is already the sum over all ranks."""
        self.check_empty()
        self._output, self._addends = output, addends
        return output

    def take(self, x: Tensor) -> tuple[Tensor, int]:
        """What to sum in place of x, and its number of addends, which is 0 for a finished sum."""
        if x is not self._output:
            self.check_empty()
            return x, 1
        addends, self._output, self._addends = self._addends, None, None
        return (x, 0) if addends is None else (addends, len(addends))

    def check_empty(self) -> None:
        if self._output is not None:
            raise RuntimeError("truesum: SGLang used a row-parallel layer's output before its sum")


handover = Handover()


def team_of(group: Any) -> ts.Team | None:
    team: ts.Team | None = getattr(group, "truesum_team", None)
    return team


def is_plain(norm: Any, x: Tensor) -> bool:
    """Whether truesum's norm computes what this one does."""
    return (
        type(norm) is RMSNorm
        and x.dtype in (torch.bfloat16, torch.float16)
        and norm.has_weight
        and norm.weight.dtype == x.dtype
        and norm.variance_size_override is None
        and norm.override_orig_dtype is None
        and not norm.cast_x_before_out_mul
        and not norm.fp32_residual
    )


def _make_group(job: Job, original: Function, group: Any, *given: Any, **named: Any) -> None:
    call = inspect.signature(original).bind(group, *given, **named)
    call.apply_defaults()
    # A program may have made the server's arguments before the plugin could change them.
    call.arguments.update({name: False for name in _OWN_KERNELS if name in call.arguments})
    original(*call.args, **call.kwargs)
    if group.world_size > 1 and call.arguments.get("group_name") in _TENSOR_PARALLEL:
        group.truesum_team = job.make_team(group.cpu_group, group.device)
        if group.truesum_team is not None:
            teams.append(group.truesum_team)


def _destroy_group(_job: Job, original: Function, group: Any) -> None:
    if (team := team_of(group)) is not None:
        group.truesum_team = None
        teams.remove(team)
        team.abort()  # Closing would otherwise wait for a rank that is stuck.
        team.close()
    original(group)


def _team_for(job: Job, group: Any, x: Tensor) -> ts.Team | None:
    team = team_of(group)
    return team if team is not None and x.device == team.device and job.takes(x.dtype) else None


def _all_reduce(job: Job, original: Function, group: Any, input_: Tensor) -> Tensor:
    team = _team_for(job, group, input_)
    if team is None:
        return original(group, input_)
    x, addends = handover.take(input_) if job.invariant else (input_, 1)
    return ts.all_reduce(x, team, addends=addends) if addends else x


def _reduce_scatter(
    job: Job, original: Function, group: Any, output: Tensor, input: Tensor
) -> Tensor:
    team = _team_for(job, group, input)
    if team is None:
        return original(group, output, input)
    return output.copy_(ts.reduce_scatter(input.flatten(), team).view(output.shape))


def _fusing_team() -> ts.Team | None:
    """A fused norm does not name its group, so all the groups that it may mean must be alike."""
    parallel = get_parallel()
    size = parallel.tp_size
    alike = parallel.attn_tp_size == size and size in (parallel.moe_tp_size, parallel.moe_ep_size)
    return team_of(parallel.tp_group) if alike else None


def _can_fuse(_job: Job, _original: Function, batch_size: int) -> bool:
    """If so, SGLang leaves a sum to _sum_and_norm, where it would otherwise call FlashInfer."""
    return _fusing_team() is not None and batch_size > 0


def _sum_and_norm(
    job: Job,
    original: Function,
    norm_module: Any,
    x: Tensor,
    residual: Tensor | None,
    post_residual_addition: Tensor | None,
    weight: Tensor,
    use_attn_tp_group: bool = True,
) -> Any:
    norm, group, team = norm_module, get_parallel().tp_group, _fusing_team()
    if team is None:
        return original(norm, x, residual, post_residual_addition, weight, use_attn_tp_group)
    if residual is None:
        return norm(group.all_reduce(x))
    if post_residual_addition is not None:
        residual = residual + post_residual_addition
    if not (is_plain(norm, x) and job.takes(x.dtype) and residual.dtype == x.dtype):
        # The caller may keep the old residual, which SGLang's norms overwrite.
        return norm(group.all_reduce(x), residual.clone())
    x, addends = handover.take(x) if job.invariant else (x, 1)
    if addends == 0:
        return ts.rms_norm(x, weight, norm.variance_epsilon, residual)
    return ts.all_reduce_rms_norm(x, team, weight, norm.variance_epsilon, residual, addends=addends)


def _never(*_: object, **__: object) -> bool:
    return False


_GROUP = "srt.distributed.parallel_state.GroupCoordinator"
HOOKS: list[Choice] = [
    [
        [
            Hook(f"{_GROUP}.__init__", "self", _make_group),
            Hook(f"{_GROUP}.destroy", "self", _destroy_group),
            Hook(f"{_GROUP}.all_reduce", "self input_", _all_reduce),
            Hook(f"{_GROUP}._reduce_scatter_tensor", "self output input", _reduce_scatter),
            Hook(
                "srt.layers.layernorm._forward_with_allreduce_fusion",
                "norm_module x residual post_residual_addition weight use_attn_tp_group",
                _sum_and_norm,
            ),
        ]
    ],
    [
        [
            Hook(
                "srt.layers.layer_boundary.residual.add_norm.flashinfer_ar_fusion_applies",
                "batch_size",
                _can_fuse,
            )
        ],
        [
            Hook(
                "srt.layers.communicator.apply_flashinfer_allreduce_fusion", "batch_size", _can_fuse
            ),
            # These releases pass an unsummed output between layers as a plain tensor, which a
            # model's own code may read.
            Hook(
                "srt.layers.communicator.LayerCommunicator.should_fuse_mlp_allreduce_with_next_layer",
                "self",
                _never,
            ),
        ],
    ],
]
