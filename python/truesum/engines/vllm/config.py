"""Turns vLLM's own sums off, and refuses the configurations that --invariant does not cover."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import vllm
from vllm import envs
from vllm.platforms import current_platform
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm.v1.worker.worker_base import WorkerBase

from truesum.engines.common import Job, Refusal, obstacles_in_model, warn
from truesum.engines.vllm.hooks import around

_OWN_ALL_REDUCES = (
    "VLLM_ALLREDUCE_USE_FLASHINFER",
    "VLLM_ALLREDUCE_USE_FLASHINFER_PCIE_IPC",
    "VLLM_ALLREDUCE_USE_SYMM_MEM",
)
# The others choose their kernels by a rank's number of heads, or have not been checked.
_INVARIANT_ATTENTION = ("FLASH_ATTN", "TRITON_ATTN")


def install(job: Job) -> None:
    if not current_platform.is_cuda():
        if job.invariant:
            raise Refusal("vLLM has found no NVIDIA GPU")
        return

    def configure(apply_defaults: Any, config: Any) -> None:
        _turn_off_own_sums(config)
        if config.parallel_config.use_ray:
            warn("Ray's workers have truesum only if `truesum run` has started their Ray node")
        if job.invariant and config.model_config is not None:
            for reason in _obstacles(config):
                raise Refusal(reason)
            segments_of(job, config)
            _make_invariant(config)
        apply_defaults(config)

    def construct(initialise: Any, worker: Any, *arguments: Any, **options: Any) -> None:
        initialise(worker, *arguments, **options)
        try:
            from truesum.engines.vllm.worker import adopt

            adopt(job, worker)
        except (AttributeError, ImportError) as error:
            job.unknown_release("vLLM", vllm.__version__, error)

    around(current_platform, "apply_config_platform_defaults", configure)
    around(WorkerBase, "__init__", construct)
    os.environ.update({name: "0" for name in _OWN_ALL_REDUCES if name in dir(envs)})
    if job.invariant:
        os.environ["VLLM_BATCH_INVARIANT"] = "1"
        # vLLM would give up torch.compile for the sake of its own invariant products.
        os.environ.setdefault("VLLM_USE_BREAKABLE_CUDAGRAPH", "0")


def segments_of(job: Job, config: Any) -> int:
    model = config.model_config
    heads = model.hf_text_config.num_attention_heads
    widths = [heads * model.get_head_size(), getattr(model.hf_text_config, "intermediate_size", 0)]
    return job.segments_for(
        heads=heads,
        widths=[width for width in widths if isinstance(width, int)],
        ranks=config.parallel_config.tensor_parallel_size,
    )


def _turn_off_passes(config: Any, *names: str) -> None:
    passes = config.compilation_config.pass_config
    for name in names:
        if hasattr(passes, name):
            setattr(passes, name, False)


def _turn_off_own_sums(config: Any) -> None:
    config.parallel_config.disable_custom_all_reduce = True
    _turn_off_passes(config, "fuse_allreduce_rms", "fuse_gemm_comms")


def _make_invariant(config: Any) -> None:
    if config.attention_config.backend is None:
        config.attention_config.backend = AttentionBackendEnum.FLASH_ATTN
    compilation = config.compilation_config
    # Inductor's fusions depend on shapes, so they must not drop any rounding.
    compilation.inductor_compile_config["emulate_precision_casts"] = True
    # With the kernels of eager mode, a compiled model also has the same bits as an eager one.
    for op in ("rotary_embedding", "silu_and_mul"):
        if f"+{op}" not in compilation.custom_ops:
            compilation.custom_ops.append(f"+{op}")
        if f"-{op}" in compilation.custom_ops:
            compilation.custom_ops.remove(f"-{op}")
    _turn_off_passes(config, "enable_sp", "fuse_act_quant", "fuse_norm_quant")


def _obstacles(config: Any) -> Iterator[str]:
    model, parallel = config.model_config, config.parallel_config
    yield from obstacles_in_model(
        experts=model.is_moe, quantisation=model.quantization, dtype=model.dtype
    )
    if model.is_hybrid or model.is_attention_free:
        yield "the model has state-space layers"
    if model.is_multimodal_model:
        yield "the model is multimodal"
    if model.runner_type != "generate":
        yield f"the model is run for {model.runner_type}, not to generate text"
    if model.head_dtype != model.dtype:
        yield f"the output layer's type is {model.head_dtype}, not the model's"
    if config.cache_config.cache_dtype not in ("auto", str(model.dtype).removeprefix("torch.")):
        yield f"the KV cache is quantised ({config.cache_config.cache_dtype})"
    if config.lora_config is not None:
        yield "LoRA is enabled"
    if config.speculative_config is not None:
        yield "speculative decoding is enabled"
    if parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        yield "context parallelism divides attention by the number of ranks"
    if parallel.nnodes_within_dp > 1:
        yield "the model is spread across nodes"
    if parallel.use_ray or parallel.data_parallel_backend == "ray":
        yield "Ray may start workers outside `truesum run`; use --distributed-executor-backend mp"
    attention = config.attention_config
    for backend in (attention.backend, *attention.backend_per_kind.values()):
        if backend is not None and backend.name not in _INVARIANT_ATTENTION:
            yield f"the attention is {backend.name}; use {' or '.join(_INVARIANT_ATTENTION)}"
