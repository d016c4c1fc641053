"""Runs vLLM whole. All cases start side by side, and the benchmark measures once they have ended.

The exit status is 77 if vLLM is not installed.
"""

import argparse
import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from importlib import metadata
from pathlib import Path
from pydoc_data.topics import topics

import client
from jobs import assert_equal_bits, assert_took_the_sums, each, report, run_cases
from server import ServerError

INVARIANT = ("--invariant",)
PAUSE_SECONDS = 15


def assert_a_paused_worker_fails_the_request(server):
    worker = server.last_worker()
    worker.suspend()
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(server.complete, [[5, 6, 7]], 1, None)
        # Once the worker is back, NCCL can gather the logits, so NaN could become a reply.
        wait([reply], PAUSE_SECONDS + 2)
        worker.resume()
        error = reply.exception()
    assert isinstance(error, ServerError), error or reply.result()
    assert "Worker failed with error 'truesum:" in server.log.read_text()
    report(f"{server.folder.name}: with a paused worker, {str(error)[:10]}")


class Cases:
    def __init__(self, options, scratch):
        self.options, self.scratch = options, scratch
        self.others = []  # The futures of the cases that the benchmark waits for.

    def server(self, name, model, ranks, mode, truesum, flags="", **variables):
        folder = self.options.logs / f"{name}-{ranks}-{mode}"
        one_gpu = self.options.one_gpu
        return Vllm(folder, model, ranks, mode, truesum, one_gpu, flags.split(), variables)

    def observe(self, server, vocabulary, pause=False):
        server.wait_until_ready()
        views = client.observe(server.complete, vocabulary)
        if server.ranks > 1:
            assert_took_the_sums(server)
        if pause:
            assert_a_paused_worker_fails_the_request(server)
        return server.folder.name, views

    def invariance(self, model, set_ups, **variables):
        """Each set-up is the ranks, a mode and more flags. Those in graphs end with a pause."""
        folder = model.write(self.scratch / model.family)

        def observe(set_up):
            ranks, mode, flags = set_up
            pause = mode == "graphs"
            more = {"TRUESUM_TIMEOUT": str(PAUSE_SECONDS)} if pause else {}
            flags += " --kv-cache-memory-bytes 64M"
            arguments = (model.family, folder, ranks, mode, INVARIANT, flags)
            with self.server(*arguments, **variables, **more) as server:
                return self.observe(server, model.vocabulary, pause)

        assert_equal_bits(dict(each(observe, set_ups)))

    def case_qwen3(self):
        set_ups = [
            (1, "eager", "--no-enable-prefix-caching"),
            (1, "Inductor", ""),
            (2, "graphs", "--max-num-batched-tokens 256"),
            (4, "Inductor", "--no-enable-prefix-caching"),
        ]
        self.invariance(models.Model("Qwen3", tied=True), set_ups)

    def case_qwen2(self):
        # Two ranks each hold a copy of the one KV head, and the vocabulary is padded.
        model = models.Model("Qwen2", kv_heads=1, vocabulary=32003)
        self.invariance(model, [(1, "eager", ""), (2, "Inductor", "")], VLLM_PLUGINS="one_gpu")

    def case_llama_on_the_old_runner(self):
        set_ups = [(1, "eager", ""), (2, "graphs", "--no-async-scheduling")]
        self.invariance(models.Model(biases=True), set_ups, VLLM_USE_V2_MODEL_RUNNER="0")

    def case_refusals(self):
        folder = models.Model(layers=1, vocabulary=256).write(self.scratch / "refused")
        refusals = {
            "2 segments do not divide among 4 ranks": (4, "eager", ["--invariant=2"]),
            "the weights are quantised": (1, "eager", INVARIANT, "--quantization fp8"),
        }
        for reason, set_up in refusals.items():
            with self.server("refused", folder, *set_up) as server:
                assert server.process.wait(300) != 0
                assert f"cannot give the same bits here: {reason}" in server.log.read_text()

    def case_real_weights(self):
        options = self.options
        folder, ranks, flags = options.model, options.model_ranks, options.model_flags
        vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]
        observations = {}

        def measure(set_up):
            name, ranks, truesum = set_up
            with self.server(name, folder, ranks, "Inductor", truesum, flags) as server:
                server.wait_until_ready()
                passage = server.tokens_of(topics["execmodel"][:8000])
                perplexity = client.perplexity(server.complete, passage)
                opening = "Once upon a time, there was a little"
                reply = server.complete([server.tokens_of(opening)], 32, None)[0]
                text = opening + server.text_of(reply.tokens)
                report(f"{server.folder.name}: perplexity {perplexity!r}; {text!r}")
                if truesum == INVARIANT:
                    observations.update([self.observe(server, vocabulary)])
                return perplexity

        set_ups = [("real-vllm", 1, None), ("real-truesum", ranks, ())]
        set_ups += [("real-invariant", size, INVARIANT) for size in (1, ranks)]
        usual, *ours = each(measure, set_ups)
        assert_equal_bits(observations)
        assert ours[-1] == ours[-2]
        assert all(abs(perplexity / usual - 1) < 0.01 for perplexity in ours)

    def case_benchmark(self):
        model = models.BENCHMARK
        folder = model.write(self.scratch / "benchmark")
        flags = "--no-enable-prefix-caching --max-num-batched-tokens 4096"
        start = functools.partial(self.server, model=folder, ranks=4, mode="Inductor", flags=flags)
        sides = {
            "vllm": start("vllm", truesum=None),
            "truesum": start("truesum", truesum=()),
            "vllm batch-invariant": start("batch", truesum=None, VLLM_BATCH_INVARIANT="1"),
            "truesum invariant": start("invariant", truesum=INVARIANT),
        }
        with contextlib.ExitStack() as running:
            for server in sides.values():
                running.enter_context(server)
            completers = {}
            for side, server in sides.items():
                try:
                    server.wait_until_ready()
                    completers[side] = server.complete
                except ServerError as error:
                    print(error)
            report("the benchmark's servers have started")
            wait(self.others)
            self.write_results(client.throughput(completers, model.vocabulary, rounds=4))
            assert len(completers) == len(sides)

            (text,) = client.random_prompts([500], model.vocabulary, seed=0)
            perplexities = [client.perplexity(complete, text) for complete in completers.values()]
            assert max(perplexities) / min(perplexities) < 1.02, perplexities
            assert_took_the_sums(sides["truesum"])
            assert all("fused_norm" in rank["algorithms"] for rank in sides["truesum"].summaries())
            assert_equal_bits(dict([self.observe(sides["truesum invariant"], model.vocabulary)]))

    def write_results(self, rates):
        gpus = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        results = {
            "gpus": subprocess.check_output(gpus, text=True).splitlines(),
            "versions": {name: metadata.version(name) for name in ("vllm", "torch")},
            "model": models.BENCHMARK.config(),
            "ranks": 4,
            "tokens_per_second": rates,
        }
        (self.options.logs / "vllm.json").write_text(json.dumps(results) + "\n")
        for side, workloads in rates.items():
            medians = (f"{name} {statistics.median(row):,.0f}" for name, row in workloads.items())
            report(f"{side}: tokens a second: {'; '.join(medians)}")


def main(options):
    if options.model is None:
        del Cases.case_real_weights
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("VLLM_CACHE_ROOT", scratch)
        return run_cases(Cases(options, Path(scratch)), options.filter)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, help="a new folder for the logs and vllm.json")
    parser.add_argument("--filter", default="*", help="patterns of cases, separated by colons")
    parser.add_argument("--one-gpu", action="store_true", help="put all ranks on the first GPU")
    parser.add_argument("--model", type=Path, help="a real model's folder, for real_weights")
    parser.add_argument("--model-ranks", type=int, default=2, help="its size besides 1")
    parser.add_argument("--model-flags", default="", help="more flags for its servers")
    arguments = parser.parse_args()
    try:
        report(f"vllm {metadata.version('vllm')}")
    except metadata.PackageNotFoundError:
        print("skipped: vllm is not installed")
        sys.exit(77)
    # These need packages that come with vLLM.
    import models
    from vllm_server import Vllm

    sys.exit(main(arguments))
