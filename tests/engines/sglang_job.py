"""Runs SGLang whole. All cases start side by side, and the benchmark measures once they have ended.

The exit status is 77 if SGLang is not installed.
"""

import argparse
import contextlib
import dataclasses
import http.client
import statistics
import sys
import tempfile
import threading
from concurrent.futures import wait
from importlib import metadata
from pathlib import Path

import client
from jobs import assert_equal_bits, assert_took_the_sums, each, report, run_cases
from server import ServerError, under_truesum

_LOADING = threading.Lock()  # transformers changes global state while it loads.
# On a CPU, SGLang would pad a narrower MLP or fewer KV heads, and so move the segments.
_TINY = {"hidden": 128, "intermediate": 128, "kv_heads": 4, "head_size": 8, "vocabulary": 500}


def assert_computes_the_model(server, folder, vocabulary):
    """Equal bits would prove nothing if all were wrong."""
    (prompt,) = client.random_prompts([200], vocabulary, seed=3)
    (reply,) = server.complete([prompt], 32, "all")
    tokens = torch.tensor(prompt + reply.tokens)
    with _LOADING, torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        expected = model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])
    errors = (torch.tensor(reply.logprobs) - expected[:, 0]).abs() / expected[:-32].std()
    error = float(max(errors[:-32].mean(), errors[-32:].mean()))
    report(f"{server.folder.name}: logprobs are {error:.1%} of their spread from fp32's")
    assert error < 0.03


def assert_a_failed_sum_gives_no_reply(server, trigger):
    trigger.touch()
    with contextlib.suppress(ServerError, OSError, http.client.HTTPException):
        raise AssertionError(f"a failed sum gave {server.complete([[5, 6, 7]], 2, None)}")
    server.process.wait(60)
    causes = [line for line in server.log.read_text().splitlines() if "TeamError: truesum" in line]
    report(f"{server.folder.name}: a failed sum gave no reply, and the server ended: {causes[0]}")


class Cases:
    def __init__(self, options, scratch):
        self.options, self.scratch = options, scratch
        self.others = []

    def write(self, name, model):
        model = dataclasses.replace(model, **_TINY) if self.options.cpu else model
        # SGLang's Llama has biases only in its attention.
        return model.write(self.scratch / name, mlp_bias=False), model.vocabulary

    def server(self, name, prefix, model, ranks, flags="", mps=True, **variables):
        folder = self.options.logs / f"{name}-{ranks}"
        return Sglang(folder, prefix, model, ranks, flags, variables, cpu=self.options.cpu, mps=mps)

    def invariance(self, name, model, sizes, flags=""):
        folder, vocabulary = self.write(name, model)

        def observe(ranks):
            with self.server(name, under_truesum("--invariant"), folder, ranks, flags) as server:
                server.wait_until_ready()
                views = client.observe(server.complete, vocabulary)
                if ranks == sizes[-1]:
                    assert_computes_the_model(server, folder, vocabulary)
                    assert_took_the_sums(server)
                return server.folder.name, views

        assert_equal_bits(dict(each(observe, sizes)))

    def case_qwen3(self):
        self.invariance("qwen3", Model("Qwen3", tied=True), (1, 2, 4))

    def case_llama(self):
        self.invariance("llama", Model(biases=True), (1, 2), "--attention-backend triton")

    def case_qwen2(self):
        """Each KV head is on two ranks, and long prompts come in chunks."""
        self.invariance("qwen2", Model("Qwen2", kv_heads=2), (1, 4), "--chunked-prefill-size 256")

    def case_pipeline(self):
        self.invariance("pipeline", Model("Qwen3"), (1, 2), "--pp-size 2")

    def case_compiled(self):
        folder, vocabulary = self.write("compiled", Model("Qwen3", layers=1))
        flags = "--enable-torch-compile --torch-compile-max-bs 1"
        variables = {"TORCHDYNAMO_DISABLE": "0", "SGLANG_TORCH_COMPILE_MODE": "default"}
        with self.server("compiled", under_truesum(), folder, 2, flags, **variables) as server:
            server.wait_until_ready()
            assert_computes_the_model(server, folder, vocabulary)
            assert_took_the_sums(server)

    def case_sums(self):
        folder, vocabulary = self.write("sums", Model("Qwen3"))
        trigger = self.scratch / "fail"
        # SGLang kills its ranks after the failure, which MPS might not survive.
        server = self.server("sums", under_truesum(), folder, 2, mps=False, FAIL_ON=str(trigger))
        with server:
            server.wait_until_ready()
            assert_computes_the_model(server, folder, vocabulary)
            assert_took_the_sums(server)
            assert self.options.cpu or "fused_norm" in server.summaries()[0]["algorithms"]
            assert_a_failed_sum_gives_no_reply(server, trigger)

    def case_benchmark(self):
        """SGLang's own all-reduce needs a GPU for each rank, so the peer is SGLang on NCCL."""
        folder, vocabulary = self.write("benchmark", dataclasses.replace(BENCHMARK, family="Qwen3"))
        flags = "--disable-radix-cache --disable-custom-all-reduce"
        sides = {"nccl": [], "truesum": under_truesum(), "invariant": under_truesum("--invariant")}
        with contextlib.ExitStack() as stack:
            servers = {
                side: stack.enter_context(self.server(side, prefix, folder, 4, flags))
                for side, prefix in sides.items()
            }
            each(Sglang.wait_until_ready, servers.values())
            report("the benchmark's servers have started")
            wait(self.others)
            completers = {side: server.complete for side, server in servers.items()}
            for side, rates in client.throughput(completers, vocabulary, rounds=4).items():
                medians = (f"{name} {statistics.median(row):,.0f}" for name, row in rates.items())
                report(f"{side}: tokens a second: {'; '.join(medians)}; all: {rates}")
            assert_took_the_sums(servers["truesum"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, help="a new folder for the servers' logs")
    parser.add_argument("--filter", default="*", help="patterns of cases, separated by colons")
    parser.add_argument("--cpu", action="store_true", help="tiny models, and one case at a time")
    options = parser.parse_args()
    try:
        report(f"sglang {metadata.version('sglang')}")
    except metadata.PackageNotFoundError:
        print("skipped: sglang is not installed")
        sys.exit(77)
    # These come with SGLang.
    import torch
    import transformers
    from models import BENCHMARK, Model
    from sglang_server import Sglang

    with tempfile.TemporaryDirectory() as scratch:
        cases = Cases(options, Path(scratch))
        sys.exit(run_cases(cases, options.filter, at_once=1 if options.cpu else None))
