"""Sets the server's arguments that the plugin needs, and refuses those that break --invariant."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from sglang.srt.arg_groups.overrides import resolved_view
from sglang.srt.configs.model_config import ModelConfig

from truesum.engines import common
from truesum.engines.common import Job, Refusal
from truesum.engines.sglang.hooks import Choice, Function, Hook

_WITHOUT_OWN_SUMS = {
    "disable_custom_all_reduce": True,
    "enable_mscclpp": False,
    "enable_torch_symm_mem": False,
    "enforce_disable_flashinfer_allreduce_fusion": True,
}

# All arithmetic of these models is elementwise, or in the layers that --invariant replaces.
ARCHITECTURES = ("LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM")
# Only these can give a decoded token the bits that it has in a prompt.
ATTENTION_BACKENDS = ("fa3", "triton")

# Not every release has all of these.
_REFUSED_FLAGS = {
    "enable_lora": "adds LoRA's own products",
    "lora_paths": "adds LoRA's own products",
    "torchao_config": "quantises the weights",
    "speculative_algorithm": "verifies drafts with other kernels",
    "use_ray": "starts workers outside `truesum run`",
    "is_embedding": "pools with other kernels",
    "enable_return_aux_hidden_states": "reads a layer's output before its sum",
    "dllm_algorithm": "does not decode causally",
    "enable_dp_attention": "divides attention among fewer ranks",
    "enable_attn_tp_input_scattered": "adds the residual before the sum",
    "enable_layernorm_sp": "has its own products and sums",
    "enable_two_batch_overlap": "splits the layers",
    "enable_quant_communications": "quantises the sums",
    "enable_nvidia_megakernel": "has its own products and sums",
    "enable_fp32_lm_head": "needs an fp32 product",
    "rl_on_policy_target": "computes norms in fp32, with other kernels",
    "enable_torch_compile": "gives small batches other kernels",
}
_REFUSED_SIZES = ("attn_dp_size", "attn_cp_size", "dcp_size", "lm_head_vp_size")
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")


def segments_for(job: Job, server_args: Any, model: ModelConfig) -> int:
    """Raises Refusal unless the job can be invariant."""
    arguments, config = resolved_view(server_args), model.hf_text_config
    for obstacle in (*_obstacles_in_model(model), *_obstacles_in_arguments(arguments)):
        raise Refusal(obstacle)
    heads = config.num_attention_heads
    widths = (heads * model.head_dim, config.intermediate_size)
    return job.segments_for(heads=heads, widths=widths, ranks=arguments.tp_size)


def _obstacles_in_model(model: ModelConfig) -> Iterator[str]:
    yield from common.obstacles_in_model(
        experts=any(getattr(model.hf_text_config, name, None) for name in _EXPERT_COUNTS),
        quantisation=model.quantization,
        dtype=model.dtype,
    )
    if (name := model.hf_config.architectures[0]) not in ARCHITECTURES:
        yield f"the plugin covers {', '.join(ARCHITECTURES)}, but not {name}"


def _obstacles_in_arguments(arguments: Any) -> Iterator[str]:
    if not arguments.enable_deterministic_inference:
        yield "ServerArgs was made before the plugin had loaded; set enable_deterministic_inference"
    if arguments.nnodes > 1:
        yield "the server spans nodes"
    for name, reason in _REFUSED_FLAGS.items():
        if getattr(arguments, name, None):
            yield f"{_flag(name)} {reason}"
    for name in _REFUSED_SIZES:
        if (getattr(arguments, name, None) or 1) > 1:
            yield f"{_flag(name)} divides a layer in another way than --tp-size"
    for name in ("attention_backend", "prefill_attention_backend", "decode_attention_backend"):
        backend = getattr(arguments, name) or arguments.attention_backend
        if backend not in ATTENTION_BACKENDS or backend != arguments.attention_backend:
            yield f"{_flag(name)} {backend} gives a token other bits in a prompt than in decoding"
    if arguments.kv_cache_dtype != "auto":
        yield "--kv-cache-dtype rounds the cached keys and values"
    if arguments.model_impl not in ("auto", "sglang"):
        yield f"--model-impl {arguments.model_impl} has other layers"
    if arguments.cuda_graph_config.prefill.backend == "tc_piecewise":
        yield "prefill graphs of the kind tc_piecewise give short prompts other kernels"


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _resolve(job: Job, original: Function, server_args: Any) -> None:
    if getattr(server_args, "_resolution_finished", False):
        return
    for name, value in _WITHOUT_OWN_SUMS.items():
        setattr(server_args, name, value)
    if not job.invariant:
        if server_args.use_ray:
            common.warn("sums are exact only if Ray's own processes run under `truesum run` too")
        original(server_args)
        return

    server_args.enable_deterministic_inference = True
    if server_args.attention_backend is None and torch.cuda.is_available():
        is_hopper = torch.cuda.get_device_capability()[0] == 9
        server_args.attention_backend = "fa3" if is_hopper else "triton"
    with common.keeping_variables("NCCL_ALGO", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS"):
        original(server_args)
    # With these paths SGLang only wants the defaults.
    if server_args.model_path.lower() not in ("none", "dummy"):
        segments_for(job, server_args, ModelConfig.from_server_args(server_args))


HOOKS: list[Choice] = [
    [
        [Hook("srt.server_args.ServerArgs.resolve_once", "self", _resolve)],
        [Hook("srt.server_args.ServerArgs.__post_init__", "self", _resolve)],
    ]
]
