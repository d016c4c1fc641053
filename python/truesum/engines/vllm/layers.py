"""The products and norms of --invariant, and the check that a model computes with nothing else."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

import torch
from torch import Tensor, nn
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import (
    UnquantizedEmbeddingMethod,
    VocabParallelEmbedding,
)

import truesum.torch as ts
from truesum.engines.common import Job, Refusal, keeping_variables
from truesum.engines.vllm.communicator import tensor_parallel_team
from truesum.engines.vllm.config import segments_of
from truesum.engines.vllm.hooks import around, replace

# The layers of these packages work on each element, or each pair of elements, by itself.
_ELEMENTWISE = (
    "transformers.activations",
    "vllm.model_executor.layers.activation",
    "vllm.model_executor.layers.rotary_embedding",
)


def _product(_method: object, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return ts.linear(x, layer.weight, bias)


def _row_parallel(layer: Any, input_: Tensor) -> Any:
    if not layer.input_is_parallel:
        input_ = input_.chunk(layer.tp_size, -1)[layer.tp_rank]
    added, returned = (None, layer.bias) if layer.skip_bias_add else (layer.bias, None)
    team = tensor_parallel_team() if layer.tp_size > 1 else None
    y = ts.linear(input_, layer.weight, added, segments=layer.truesum_segments, team=team)
    return (y, returned) if layer.return_bias else y


def _norm(layer: Any, x: Tensor, residual: Tensor | None = None) -> Any:
    return ts.rms_norm(x, layer.weight, layer.variance_epsilon, residual)


def _without_limiting_nccl(set_variables: Any) -> None:
    with keeping_variables("NCCL_"):
        set_variables()


def install(job: Job) -> None:
    def construct(initialise: Any, layer: Any, *arguments: Any, **options: Any) -> None:
        initialise(layer, *arguments, **options)
        layer.truesum_segments = segments_of(job, get_current_vllm_config())

    around(linear.RowParallelLinear, "__init__", construct)
    replace(linear.RowParallelLinear, "forward", _row_parallel)
    replace(linear.UnquantizedLinearMethod, "apply", _product)
    replace(UnquantizedEmbeddingMethod, "apply", _product)
    replace(RMSNorm, "forward_cuda", _norm)
    replace(RMSNorm, "forward_native", _norm)

    moved = importlib.util.find_spec("vllm.model_executor.determinism") is not None
    package = "determinism" if moved else "layers"
    mode = importlib.import_module(f"vllm.model_executor.{package}.batch_invariant")
    around(mode, "override_envs_for_invariance", _without_limiting_nccl)


def _obstacle_in_product(layer: Any) -> str | None:
    if type(layer.quant_method).apply is not _product:
        return f"is computed by {type(layer.quant_method).__name__}"
    if isinstance(layer, linear.RowParallelLinear):
        if not layer.reduce_results:
            return "leaves its sum to the model"
        if layer.tp_size > 1 and tensor_parallel_team() is None:
            return "is divided among ranks that have no team"
        if layer.input_size % layer.truesum_segments != 0:
            return f"has {layer.input_size} inputs, for {layer.truesum_segments} segments"
    return None


def _obstacle(layer: Any, dtype: torch.dtype) -> str | None:
    kind, parameters = type(layer), list(layer.parameters(recurse=False))
    if kind is Attention:
        if layer.sliding_window is not None:
            # A kernel's tiles may then start at other keys in a prompt than in decoding.
            return "has a sliding window; use --disable-sliding-window"
        plain = layer.kv_cache_dtype in ("auto", "bfloat16", "float16")
        return None if plain else f"has a quantised KV cache ({layer.kv_cache_dtype})"
    if any(parameter.dtype != dtype for parameter in parameters):
        return f"has weights that are not {dtype}"
    forwards = (_row_parallel, linear.ColumnParallelLinear.forward, linear.ReplicatedLinear.forward)
    if kind.forward in forwards or isinstance(layer, VocabParallelEmbedding):
        return _obstacle_in_product(layer)
    if isinstance(layer, RMSNorm) and kind.forward_cuda is kind.forward_native is _norm:
        plain = layer.has_weight and layer.variance_size_override is None
        return None if plain else "is a norm without a weight, or over part of a row"
    if kind.__name__.endswith("RotaryEmbedding") and kind.__module__.startswith("transformers."):
        # Such frequencies follow the longest sequence so far.
        return "has dynamic frequencies" if "dynamic" in str(layer.rope_type) else None
    known = (
        kind is LogitsProcessor
        or isinstance(layer, (nn.Dropout, nn.Identity, nn.ModuleList, nn.GELU, nn.ReLU, nn.SiLU))
        or kind.__module__.startswith(_ELEMENTWISE)
        or any(True for _ in layer.children())
    )
    return None if known and not parameters else "is of a kind that truesum does not know"


def check_model(model: nn.Module, dtype: torch.dtype) -> None:
    """Refuses a model with a layer whose bits may depend on the batch or the shard."""
    for name, part in model.named_modules():
        if obstacle := _obstacle(part, dtype):
            raise Refusal(f"the layer {name} ({type(part).__name__}) {obstacle}")
