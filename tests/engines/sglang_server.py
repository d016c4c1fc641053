"""An SGLang server for the tests, and requests in its own API."""

import importlib.util
import sys
from pathlib import Path

import torch
from client import Completion
from server import Server

_MODELS = Path(importlib.util.find_spec("sglang").origin).with_name("srt") / "models"
_UNUSED_MODELS = {path.stem for path in _MODELS.glob("*.py")} - {"llama", "qwen2", "qwen3"}
_VARIABLES = {
    "SGLANG_HOST_IP": "127.0.0.1",
    # The servers allocate at the same time.
    "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK": "0",
    # Importing all models, and compiling a few small helpers, would take longer than the tests.
    "SGLANG_DISABLED_MODEL_ARCHS": ",".join(_UNUSED_MODELS),
    "TORCHDYNAMO_DISABLE": "1",
}
# Waiting ranks must leave room for a late rank's products.
_SHARED_GPU = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_MAX_CTAS": "16", "TRUESUM_MAX_BLOCKS": "16"}
_FLAGS = """--model-type llm --grammar-backend none --sampling-backend pytorch --skip-server-warmup
--max-total-tokens 12000 --max-running-requests 32 --mem-fraction-static 0.95
--cuda-graph-bs-decode 1 8 32 --cuda-graph-bs-prefill 16 64"""
_CPU_FLAGS = """--device cpu --attention-backend torch_native --disable-decode-cuda-graph
--disable-prefill-cuda-graph"""


class Sglang(Server):
    """`prefix` comes before the command, as `truesum run --` does."""

    def __init__(self, folder, prefix, model, ranks, flags, variables, *, cpu, mps):
        self.ranks = ranks * (2 if "--pp-size 2" in flags else 1)
        launch = Path(__file__).resolve().with_name("sglang_launch.py")
        command = [*prefix, sys.executable, str(launch), "serve", "--model-path", str(model)]
        command += f"--tp-size {ranks} {_FLAGS} {flags} {_CPU_FLAGS if cpu else ''}".split()
        variables = {"SGLANG_CPU_OMP_THREADS_BIND": "|".join("0" * self.ranks), **variables}
        shared = not cpu and self.ranks > torch.cuda.device_count()
        variables = _VARIABLES | (_SHARED_GPU if shared else {}) | variables
        super().__init__(folder, command, variables, own_mps=mps and shared)

    def complete(self, prompts, new_tokens, logprobs):
        body = {
            "input_ids": prompts,
            "sampling_params": {"temperature": 0, "max_new_tokens": new_tokens, "ignore_eos": True},
            "return_logprob": logprobs is not None,
            "logprob_start_len": 0 if logprobs == "all" else -1,
        }
        completions = []
        for reply in self.request("/generate", body):
            facts = reply["meta_info"]
            scores = facts["input_token_logprobs"][1:] if logprobs == "all" else []
            scores += facts["output_token_logprobs"] if logprobs else []
            completions.append(Completion(reply["output_ids"], [score[0] for score in scores]))
        return completions
