"""Tests the plugin against an installed SGLang's real classes, on the CPU. all_sglang.sh runs it.

Each rank is a fork, so that SGLang is imported once and the plugin is loaded anew.
"""

import multiprocessing
import os
import tempfile
import traceback
import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import sglang_on_cpu  # noqa: F401  # isort: skip
import torch
import torch.distributed as dist
from models import Model
from sglang.kernels.ops.attention import decode_attention, extend_attention
from sglang.srt import plugins
from sglang.srt.arg_groups.overrides import resolved_view
from sglang.srt.distributed import parallel_state
from sglang.srt.managers.scheduler_components.output_streamer import SchedulerOutputStreamer
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.server_args import prepare_server_args
from truesum.engines.sglang import failures, sums

MODEL = Model("Qwen3", hidden=64, intermediate=128, head_size=32, vocabulary=64)
INVARIANT = {"TRUESUM_INVARIANT": "on"}


def run(work, ranks=1, **variables):
    """Gives each rank's work(rank, folder), or else the text of its exception."""
    forks = multiprocessing.get_context("fork")
    results = forks.Queue()

    def main(rank, folder):
        os.environ.update(variables)
        try:
            plugins.load_plugins()
            results.put((rank, work(rank, folder)))
        except BaseException:
            results.put((rank, traceback.format_exc()))

    with tempfile.TemporaryDirectory() as name:
        for rank in range(ranks):
            forks.Process(target=main, args=(rank, Path(name)), daemon=True).start()
        return [result for _, result in sorted(results.get(timeout=300) for _ in range(ranks))]


def resolve(flags="", config=(), read=lambda _: True, **variables):
    def work(_, folder):
        model = MODEL.write(folder / "model", **dict(config))
        usual = f"--model-path {model} --device cpu --attention-backend torch_native"
        arguments = prepare_server_args([*usual.split(), *flags.split()])
        arguments.resolve_once()
        return read(resolved_view(arguments))

    return run(work, **variables)[0]


def make_group(rank, ranks, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=ranks, rank=rank)
    return parallel_state.init_model_parallel_group(
        [list(range(ranks))], 0, "gloo", use_custom_allreduce=True, group_name="tp"
    )


class ArgumentsTest(unittest.TestCase):
    def test_turns_off_the_engines_own_sums(self):
        def read(arguments):
            return (
                arguments.disable_custom_all_reduce,
                arguments.enable_torch_symm_mem,
                arguments.flashinfer_allreduce_fusion_backend,
                arguments.enable_deterministic_inference,
            )

        for flags in (
            "--enable-torch-symm-mem --flashinfer-allreduce-fusion-backend trtllm",
            "--disable-custom-all-reduce --enforce-disable-flashinfer-allreduce-fusion",
        ):
            self.assertEqual(resolve(f"--tp-size 2 {flags}", read=read), (True, False, None, False))

    def test_invariant_turns_on_deterministic_inference_but_leaves_nccl_alone(self):
        def read(arguments):
            nccl = (os.environ.get(f"NCCL_{name}") for name in ("ALGO", "MAX_NCHANNELS"))
            return arguments.enable_deterministic_inference, *nccl

        result = resolve("--tp-size 2", read=read, NCCL_MAX_NCHANNELS="12", **INVARIANT)
        self.assertEqual(result, (True, None, "12"))

    def test_invariant_refuses_with_the_reason(self):
        moe = {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe"}
        for flags, config, reason in (
            ("", moe, "the model has experts"),
            ("--quantization fp8", {}, "quantised"),
            ("", {"architectures": ["GemmaForCausalLM"]}, "but not GemmaForCausalLM"),
            ("--dtype float32", {}, "--dtype bfloat16"),
            ("--enable-lora --max-lora-rank 8 --lora-target-modules all", {}, "--enable-lora"),
            ("--tp-size 2 --nnodes 2 --dist-init-addr 127.0.0.1:1", {}, "spans nodes"),
            ("--tp-size 16", {}, "8 segments do not divide among 16 ranks"),
            ("--enable-torch-compile", {}, "--enable-torch-compile"),
            ("--enable-fp32-lm-head", {}, "--enable-fp32-lm-head"),
            ("--decode-attention-backend triton", {}, "--decode-attention-backend triton"),
        ):
            with self.subTest(reason):
                last = str(resolve(flags, config, **INVARIANT)).splitlines()[-1]
                self.assertIn("--invariant cannot give the same bits here", last)
                self.assertIn(reason, last)

    def test_one_changed_hook_stops_an_invariant_start(self):
        with mock.patch.object(ModelRunner, "sample", lambda runner: None):
            result = run(lambda *_: "started", **INVARIANT)[0]
        self.assertRegex(result, "SystemExit: .* does not know the hooks .*ModelRunner.sample")


class SumsTest(unittest.TestCase):
    def test_sums_are_exact_eagerly_and_compiled(self):
        def work(rank, folder):
            group = make_group(rank, 4, folder)
            x = torch.randn(4, 8, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
            exact, part = x.double().sum(0).bfloat16(), torch.empty_like(x[0, :2])
            group.reduce_scatter_tensor(part, x[rank])
            compiled = torch.compile(
                lambda y: group.all_reduce(y), backend="aot_eager", fullgraph=True
            )
            checks = [
                torch.equal(group.all_reduce(x[rank]), exact),
                torch.equal(compiled(x[rank]), exact),
                torch.equal(part, exact.chunk(4)[rank]),
                group.all_reduce(torch.tensor([rank])).item() == 6,
                group.ca_comm is None,
            ]
            dist.barrier()
            group.destroy()
            return [*checks, sums.teams == []]

        self.assertEqual(run(work, 4), [[True] * 6] * 4)

    def test_a_changed_output_of_a_layer_is_not_summed(self):
        def work(rank, folder):
            addends = torch.ones(2, 1, 8, dtype=torch.bfloat16)
            make_group(rank, 2, folder).all_reduce(sums.handover.give(addends[0], addends) * 2)

        for result in run(work, 2, **INVARIANT):
            self.assertIn("used a row-parallel layer's output before its sum", result)

    def test_no_reply_leaves_after_a_failure(self):
        def work(rank, folder):
            make_group(rank, 2, folder).truesum_team.abort()
            SchedulerOutputStreamer.stream_output(None, [], False)

        for result in run(work, 2):
            self.assertIn("TeamError: truesum", result)

    def test_nan_stops_a_step_whose_sums_went_to_nccl(self):
        def work(*_):
            logits = SimpleNamespace(next_token_logits=torch.tensor([[0, torch.nan]]))
            ModelRunner.sample(SimpleNamespace(server_args=None), logits, None)

        without_team = SimpleNamespace(tp_size=2, tp_group=None)
        with mock.patch.object(failures, "get_parallel", lambda: without_team):
            self.assertIn("NaN in the logits", run(work)[0])


class AttentionTest(unittest.TestCase):
    def test_triton_decodes_with_the_bits_of_a_prompt(self):
        def work(*_):
            torch.manual_seed(0)
            q, k, v = (torch.randn(100, heads, 32) for heads in (4, 2, 2))
            slots, bounds = torch.randperm(100), torch.tensor([0, 70, 100])
            prompt, decoded, last = torch.empty_like(q), torch.empty(2, 4, 32), bounds[1:] - 1
            extend_attention.extend_attention_fwd_unified(
                q, prompt, k, v, 1.0, 1.0, bounds, bounds, slots, bounds[1:] * 0, 70, sm_scale=0.2
            )
            decode_attention.decode_attention_fwd(
                q[last], k, v, decoded, bounds, slots, None, None, None, 8, 0.2, 1.0, 1.0
            )
            return torch.equal(decoded, prompt[last])

        self.assertEqual(run(work, **INVARIANT), [True])


if __name__ == "__main__":
    unittest.main()
