"""Starts `vllm serve`, with or without truesum, and speaks its API."""

import os
import sys

import psutil
from client import Completion
from server import Server, under_truesum

MODES = {
    "eager": ["--enforce-eager"],
    "graphs": ["--compilation-config", '{"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}'],
    "Inductor": [],
}
_SMALL = "--max-model-len 4096 --max-num-seqs 32 --gpu-memory-utilization 0.02"
VARIABLES = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",
    "TOKENIZERS_PARALLELISM": "false",
}
# Every kind of sum gets the same number of blocks. PyTorch's symmetric memory needs several GPUs.
_ON_ONE_GPU = {
    "NCCL_MAX_CTAS": "16",
    "TRUESUM_MAX_BLOCKS": "16",
    "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",
}


def write_entry_points(folder, **groups):
    """Makes `folder`, on PYTHONPATH, offer vLLM truesum's plugin and those in `groups`."""
    groups["general"] = {"truesum": "truesum.engines.vllm:register", **groups.get("general", {})}
    package = folder / "truesum_tests-0.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: truesum-tests\nVersion: 0\n")
    with (package / "entry_points.txt").open("w") as file:
        for group, entries in groups.items():
            print(f"[vllm.{group}_plugins]", *map(" = ".join, entries.items()), sep="\n", file=file)
    return folder


class Vllm(Server):
    """`truesum` holds the flags of `truesum run`, or is None for vLLM alone."""

    def __init__(self, folder, model, ranks, mode, truesum, one_gpu, flags=(), variables=()):
        self.ranks = ranks
        command = [
            *([] if truesum is None else under_truesum(*truesum)),
            *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", str(model)),
            *(f"--tensor-parallel-size={ranks}", f"--kv-cache-memory-bytes={(720 << 20) // ranks}"),
            *_SMALL.split(),
            *MODES[mode],
            *flags,
        ]
        hooks = {"one_gpu": "vllm_one_gpu:register"} if one_gpu else {}
        paths = [folder / "plugins", sys.path[0], os.environ.get("PYTHONPATH", "")]
        variables = {
            **VARIABLES,
            **(_ON_ONE_GPU if one_gpu else {}),
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))),
            **dict(variables),
        }
        super().__init__(folder, command, variables, own_mps=one_gpu and ranks > 1)
        write_entry_points(folder / "plugins", general=hooks)

    def complete(self, prompts, new_tokens, logprobs):
        body = {
            "prompt": prompts,
            "max_tokens": new_tokens,
            "temperature": 0,
            "ignore_eos": True,
            "return_token_ids": True,
            "logprobs": 1 if logprobs else None,
            "prompt_logprobs": 1 if logprobs == "all" else None,
        }
        choices = sorted(self.request("/v1/completions", body)["choices"], key=lambda c: c["index"])
        completions = []
        for prompt, choice in zip(prompts, choices):
            scored = list(zip(prompt, choice.get("prompt_logprobs") or ()))[1:]
            values = [scores[str(token)]["logprob"] for token, scores in scored]
            values += choice["logprobs"]["token_logprobs"] if logprobs else []
            completions.append(Completion(choice["token_ids"], values))
        return completions

    def tokens_of(self, text):
        return self.request("/tokenize", {"prompt": text})["tokens"]

    def text_of(self, tokens):
        return self.request("/detokenize", {"tokens": tokens})["prompt"]

    def last_worker(self):
        """The one with the highest rank, which does not reply."""
        children = psutil.Process(self.process.pid).children(recursive=True)
        title = f"Worker_TP{self.ranks - 1}"
        return next(child for child in children if title in " ".join(child.cmdline()))
