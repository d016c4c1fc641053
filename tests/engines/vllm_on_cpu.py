"""Doubles that let vLLM's real configuration, groups, layers and compiler run without a GPU.

The platform claims to be CUDA, but keeps its tensors on the CPU. vLLM's native library is missing,
and attention is PyTorch's, over one sequence. Import this before vLLM.
"""

import os
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import torch
import torch._inductor.config
from vllm_server import VARIABLES, write_entry_points

SCRATCH = Path(tempfile.mkdtemp())
sys.path.append(str(write_entry_points(SCRATCH, platform={"cpu": f"{__name__}:platform"})))
os.environ.update(VARIABLES, VLLM_CACHE_ROOT=str(SCRATCH), VLLM_DISABLE_PYNCCL="1")
os.environ.update(GLOO_SOCKET_IFNAME="lo", HF_HUB_OFFLINE="1")
torch.set_num_threads(1)  # A fork cannot use its parent's threads.
# Inductor would spend most of the tests' time on compiling its vector library.
os.environ["ATEN_CPU_CAPABILITY"] = "default"
torch._inductor.config.cpp.vec_isa_ok = False
torch._inductor.config.cpp_cache_precompile_headers = False

# vLLM names these ops at import, but the tests call none.
_UNUSED_OPS = """dynamic_per_token_scaled_fp8_quant dynamic_scaled_fp8_quant fused_add_rms_norm
fused_add_rms_norm_static_fp8_quant fused_qk_norm_rope gelu_tanh_and_mul per_token_group_fp8_quant
rms_norm rms_norm_dynamic_per_token_quant rms_norm_per_block_quant rms_norm_static_fp8_quant
silu_and_mul_per_block_quant silu_and_mul_quant static_scaled_fp8_quant"""
_native = torch.library.Library("_C", "FRAGMENT")
for _name in _UNUSED_OPS.split():
    _native.define(f"{_name}() -> ()")
for _name in ("scaled_mm_supports_fp8", "scaled_mm_supports_block_fp8", "group_gemm_supported"):
    _native.define(f"cutlass_{_name}(int capability) -> bool")
    _native.impl(f"cutlass_{_name}", lambda _: False, "CompositeExplicitAutograd")
sys.modules["vllm._C_stable_libtorch"] = types.ModuleType("vllm._C_stable_libtorch")
for _name in ("_vllm_fa2_C", "_vllm_fa3_C"):
    sys.modules[f"vllm.vllm_flash_attn.{_name}"] = types.ModuleType(_name)


@torch.library.custom_op("_C::silu_and_mul", mutates_args=["result"])
def _silu_and_mul(result: torch.Tensor, input: torch.Tensor) -> None:
    gate, up = input.chunk(2, -1)
    result.copy_(torch.nn.functional.silu(gate.double()).to(up.dtype) * up)


@torch.library.custom_op("_C::rotary_embedding", mutates_args=["query", "key"])
def _rotary_embedding(
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    head_size: int,
    cos_sin_cache: torch.Tensor,
    is_neox: bool,
) -> None:
    cos, sin = cos_sin_cache[positions, None].float().chunk(2, -1)
    for x in (query, key):
        a, b = x.reshape(len(x), -1, head_size).float().chunk(2, -1)
        x.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], -1).view(x.shape))


@torch.library.custom_op("_C::rotary_embedding_out", mutates_args=["query_out", "key_out"])
def _rotary_embedding_out(
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    query_out: torch.Tensor,
    key_out: torch.Tensor,
    head_size: int,
    cos_sin_cache: torch.Tensor,
    is_neox: bool,
) -> None:
    copies = query_out.copy_(query), key_out.copy_(key)
    _rotary_embedding(positions, *copies, head_size, cos_sin_cache, is_neox)


@torch.library.custom_op("_C::vocab_parallel_embedding", mutates_args=["out"])
def _embedding(
    out: torch.Tensor,
    ids: torch.Tensor,
    weight: torch.Tensor,
    start: int,
    end: int,
    padding: int,
    added_start: int,
    added_end: int,
) -> None:
    mine = (start <= ids) & (ids < end)
    out.zero_()[mine] = weight[ids[mine] - start]


@torch.library.custom_op("truesum_tests::attend", mutates_args=[])
def _attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, head_size: int) -> torch.Tensor:
    """In fp64, so that after rounding no order of the sums shows."""
    heads = [x.reshape(len(x), -1, head_size).transpose(0, 1).double() for x in (q, k, v)]
    y = torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
    return y.transpose(0, 1).reshape(q.shape).to(q.dtype).contiguous()


_attend.register_fake(lambda q, *_: q.new_empty(q.shape))


def platform():
    """The entry point of vllm.platform_plugins."""
    return f"{__name__}.Platform"


def __getattr__(name):
    """vLLM asks for the platform while it is still being imported."""
    if name != "Platform":
        raise AttributeError(name)
    from vllm.platforms.cuda import NonNvmlCudaPlatform
    from vllm.platforms.interface import DeviceCapability

    def constant(value):
        return classmethod(lambda *_, **__: value)

    class Platform(NonNvmlCudaPlatform):
        device_name = device_type = "cpu"
        dispatch_key, dist_backend, simple_compile_backend = "CPU", "gloo", "eager"
        get_device_capability = constant(DeviceCapability(9, 0))
        get_device_name = constant("no GPU")
        get_device_total_memory = constant(80 << 30)
        device_count = constant(8)
        is_pin_memory_available = constant(False)
        get_attn_backend_cls = constant(
            "vllm.v1.attention.backends.triton_attn.TritonAttentionBackend"
        )

        @classmethod
        def get_default_ir_op_priority(cls, config):
            priority = super().get_default_ir_op_priority(config)
            priority.rms_norm = priority.fused_add_rms_norm = ["native"]
            return priority

    return Platform


def make_worker(config, rank, rendezvous):
    """Gives a worker with its groups and its model."""
    from vllm import distributed, envs
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.layers.attention import Attention
    from vllm.model_executor.model_loader import get_model
    from vllm.platforms import current_platform
    from vllm.v1.worker.worker_base import WorkerBase

    class Worker(WorkerBase):
        def load_model(self):
            self.model = get_model(vllm_config=config)
            self.model_runner = Runner()

        def get_model(self):
            return self.model

    Attention.forward = lambda self, q, k, v: _attend(q, k, v, self.head_size)
    torch.accelerator.empty_cache = lambda: None
    torch.accelerator.max_memory_allocated = lambda *_: 0
    parallel = config.parallel_config
    with set_current_vllm_config(config):
        worker = Worker(config, rank, rank, rendezvous)
        if envs.VLLM_BATCH_INVARIANT:
            try:
                from vllm.model_executor.determinism import batch_invariant
            except ImportError:
                from vllm.model_executor.layers import batch_invariant
            batch_invariant.override_envs_for_invariance()
        distributed.parallel_state.set_custom_all_reduce(not parallel.disable_custom_all_reduce)
        with mock.patch.object(current_platform, "is_cuda_alike", lambda: False):
            distributed.init_distributed_environment(
                parallel.world_size, rank, rendezvous, rank, "gloo"
            )
            distributed.initialize_model_parallel(
                parallel.tensor_parallel_size, parallel.pipeline_parallel_size
            )
        worker.load_model()
    return worker


class Runner:
    """As vLLM's model runners do, it gives a step's output from a second call."""

    device = torch.device("cpu")

    def execute_model(self, scheduled):
        self.output = scheduled.work()

    def sample_tokens(self, _grammar):
        return self.output
