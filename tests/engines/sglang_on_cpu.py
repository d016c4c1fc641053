"""Lets SGLang serve on a CPU without its native library, and with an invariant attention."""

import multiprocessing
import os
import sys
from unittest import mock

import torch

os.environ |= {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "SGLANG_NCCL_SO_PATH": "none",
    # The default prefix cache is built for one version of PyTorch.
    "SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND": "python",
    "TRITON_INTERPRET": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
}


class _Missing(mock.MagicMock):
    """SGLang imports these kernels, but runs a dense model on PyTorch's operators."""

    def __call__(self, *_, **__):
        raise NotImplementedError(f"{self} is not installed")


for _name in ("sgl_kernel", "sgl_kernel.kvcacheio"):
    sys.modules[_name] = _Missing(name=_name, __spec__=None)

_attend = torch.nn.functional.scaled_dot_product_attention


def _attend_in_fp64(q, k, v, **options):
    """After the rounding, no order of the sums shows."""
    return _attend(q.double(), k.double(), v.double(), **options).to(q.dtype)


torch.nn.functional.scaled_dot_product_attention = _attend_in_fp64

from sglang.srt import batch_invariant_ops, server_args  # noqa: E402
from truesum.engines.sglang import arguments  # noqa: E402

arguments.ATTENTION_BACKENDS += ("torch_native",)
server_args.add_deterministic_attention_backend_choices(["torch_native"])
# It only replaces PyTorch's CUDA kernels.
batch_invariant_ops.enable_batch_invariant_mode = lambda: None

# Forks need not import SGLang again.
multiprocessing.set_start_method("fork")
multiprocessing.set_start_method = lambda *_, **__: None
