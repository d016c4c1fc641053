"""Under --invariant, computes the model's products and norms with truesum's kernels."""

from __future__ import annotations

from typing import Any

import torch
from sglang.srt.layers.linear import LinearBase, RowParallelLinear
from sglang.srt.layers.quantization.unquant import UnquantizedLinearMethod
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.runtime_context import get_parallel
from torch import Tensor

import truesum.torch as ts
from truesum.engines.common import Job, Refusal
from truesum.engines.sglang import arguments, sums
from truesum.engines.sglang.hooks import Choice, Function, Hook


def _load_model(job: Job, original: Function, runner: Any) -> None:
    segments = arguments.segments_for(job, runner.server_args, runner.model_config)
    parallel = get_parallel()
    if parallel.tp_size > 1 and sums.team_of(parallel.tp_group) is None:
        raise Refusal("the tensor-parallel group has no team")
    original(runner)
    for name, layer in runner.model.named_modules():
        if (
            isinstance(layer, LinearBase)
            and type(layer.quant_method) is not UnquantizedLinearMethod
        ):
            raise Refusal(f"the weights of {name} are quantised")
        if isinstance(layer, RowParallelLinear):
            layer.truesum_segments = segments
        if isinstance(layer, RadixAttention) and layer.sliding_window_size > 0:
            raise Refusal("a sliding window gives a token other bits in a prompt than in decoding")


def _product(
    _job: Job, _original: Function, _method: Any, layer: Any, x: Tensor, bias: Tensor | None = None
) -> Tensor:
    sums.handover.check_empty()
    if not isinstance(layer, RowParallelLinear):
        return ts.linear(x, layer.weight, bias)
    # SGLang gives the bias to one rank, but it belongs after the sum.
    bias = None if layer.skip_bias_add else layer.bias
    segments, team = layer.truesum_segments, sums.team_of(get_parallel().tp_group)
    if team is None:
        return ts.linear(x, layer.weight, bias, segments=segments)
    if bias is not None:
        finished = ts.linear(x, layer.weight, bias, segments=segments, team=team)
        return sums.handover.give(finished, None)
    if segments == team.size:
        return ts.linear(x, layer.weight)
    addends = ts.segment_products(x, layer.weight, segments // team.size)
    return sums.handover.give(addends[0], addends)


def _logits(
    _job: Job,
    _original: Function,
    _processor: Any,
    hidden_states: Tensor,
    lm_head: Any,
    *_given: Any,
    **_named: Any,
) -> Tensor:
    sums.handover.check_empty()
    return ts.linear(hidden_states, lm_head.weight)


def _norm(
    _job: Job,
    _original: Function,
    norm: Any,
    x: Tensor,
    residual: Tensor | None = None,
    post_residual_addition: Tensor | None = None,
) -> Any:
    sums.handover.check_empty()
    if not sums.is_plain(norm, x):
        raise Refusal("the model has another kind of RMSNorm")
    if residual is None:
        return ts.rms_norm(x, norm.weight, norm.variance_epsilon)
    if post_residual_addition is not None:
        residual = residual + post_residual_addition
    return ts.rms_norm(x, norm.weight, norm.variance_epsilon, residual)


def _decode_as_prompt(
    _job: Job,
    _original: Function,
    q: Tensor,
    keys: Tensor,
    values: Tensor,
    output: Tensor,
    kv_indptr: Tensor,
    kv_indices: Tensor,
    *rest: Any,
    logit_cap: float = 0.0,
    page_size: int = 1,
    **_named: Any,
) -> None:
    """The Triton backend's kernel for decoding rounds differently from its kernel for prompts."""
    from sglang.kernels.ops.attention.extend_attention import extend_attention_fwd_unified

    *_splits, scale, key_scale, value_scale = rest
    bounds = kv_indptr[: len(q) + 1]
    extend_attention_fwd_unified(
        q,
        output,
        keys,
        values,
        key_scale,
        value_scale,
        qo_indptr=torch.arange(len(q) + 1, device=q.device),
        kv_indptr=bounds,
        kv_indices=kv_indices,
        prefix_lens=bounds.diff() - 1,
        max_len_extend=1,
        sm_scale=scale,
        logit_cap=logit_cap,
        page_size=page_size,
    )


HOOKS: list[Choice] = [
    [
        [
            Hook("srt.model_executor.model_runner.ModelRunner.load_model", "self", _load_model),
            Hook(
                "srt.layers.quantization.unquant.UnquantizedLinearMethod.apply",
                "self layer x bias",
                _product,
            ),
            Hook(
                "srt.layers.logits_processor.LogitsProcessor._compute_lm_head",
                "self hidden_states lm_head",
                _logits,
            ),
            Hook("srt.layers.layernorm.RMSNorm.forward", "self", _norm),
            Hook(
                "kernels.ops.attention.decode_attention.decode_attention_fwd",
                "q k_buffer v_buffer o kv_indptr kv_indices attn_logits attn_lse num_kv_splits "
                "max_kv_splits sm_scale k_scale v_scale logit_cap",
                _decode_as_prompt,
            ),
        ]
    ]
]
