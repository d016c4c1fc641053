"""Tests the plugin against an installed vLLM's real classes, on the CPU. all_vllm.sh runs it.

Each job is a set of forks, so that vLLM is imported once and the plugin is loaded anew.
"""

import functools
import importlib
import inspect
import multiprocessing
import os
import pickle
import tempfile
import time
import traceback
import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import transformers
import truesum.torch as ts
import vllm_on_cpu
from models import Model
from torch.fx.experimental.proxy_tensor import make_fx
from truesum.engines import common
from vllm import distributed, envs, ir
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers import quantization
from vllm.model_executor.models import registry
from vllm.v1.outputs import AsyncModelRunnerOutput, ModelRunnerOutput

SCRATCH = vllm_on_cpu.SCRATCH
SMALL = {"hidden": 64, "intermediate": 96, "heads": 8, "kv_heads": 2, "head_size": 32}
MODELS = {
    "Llama": Model("Llama", biases=True, vocabulary=256, **SMALL),
    "Qwen2": Model("Qwen2", tied=True, vocabulary=256, **SMALL),
    "Qwen3": Model("Qwen3", tied=True, vocabulary=256, **SMALL),
}
TOKENS = torch.randint(256, (40,), generator=torch.Generator().manual_seed(0))
INVARIANT = {"TRUESUM_INVARIANT": "1"}


@functools.cache
def folder(family, **config):
    return str(MODELS[family].write(Path(tempfile.mkdtemp(dir=SCRATCH), family), **config))


def run(work, model="Qwen3", *, tp=1, pp=1, compiled=False, variables=(), **arguments):
    """Gives each rank's work(worker), or else its exception."""
    place = Path(tempfile.mkdtemp(dir=SCRATCH))
    arguments = {
        "model": folder(model) if model in MODELS else model,
        "max_model_len": 64,
        "tensor_parallel_size": tp,
        "pipeline_parallel_size": pp,
        "compilation_config": {"mode": 3 * compiled, "backend": "inductor", "cudagraph_mode": 0},
        **arguments,
    }

    def rank_main(rank):
        os.environ.update(variables)
        try:
            config = EngineArgs(**arguments).create_engine_config()
            worker = vllm_on_cpu.make_worker(config, rank, f"file://{place}/rendezvous")
            with torch.inference_mode(), set_forward_context(None, config):
                result = work(worker)
            distributed.get_world_group().barrier()
        except Exception:
            result = Exception(traceback.format_exc())
        (place / str(rank)).write_bytes(pickle.dumps(result))

    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=rank_main, args=(rank,)) for rank in range(tp * pp)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(600)
        process.kill()
    results = [pickle.loads((place / str(rank)).read_bytes()) for rank in range(tp * pp)]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def forward(worker):
    """Gives the logits of TOKENS, those of their first three alone, and the ops that ran."""
    model = worker.get_model()

    def logits(tokens):
        hidden = model(tokens, torch.arange(len(tokens)), None, None)
        return model.compute_logits(hidden).float().numpy()

    whole = logits(TOKENS)
    with torch.profiler.profile() as profile:
        start = logits(TOKENS[:3].clone())
    return whole, start, [event.name for event in profile.events()]


def relative_error(family, logits):
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder(family), dtype="float64")
    with torch.no_grad():
        expected = reference(TOKENS[None]).logits[0]
    return float((torch.from_numpy(logits) - expected).norm() / expected.norm())


def addends(ranks, shape, dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(1)
    return torch.randn(ranks, *shape, generator=generator).to(dtype)


class Sums(unittest.TestCase):
    def test_a_groups_sums_are_exact(self):
        def work(_):
            group = distributed.get_tp_group()
            for dtype in (torch.bfloat16, torch.float16, torch.int32):
                x = addends(4, (8, 12), dtype)
                exact, mine = x.double().sum(0).to(dtype), x[group.rank]
                assert torch.equal(group.all_reduce(mine), exact)
                for dim in (0, -1) if dtype.is_floating_point else ():
                    part = exact.chunk(4, dim)[group.rank]
                    assert torch.equal(group.reduce_scatter(mine, dim), part)
            return True

        self.assertEqual(run(work, tp=4), [True] * 4)

    def test_without_a_team_vllms_own_kernels_stay_off(self):
        def work(worker):
            from vllm.distributed.device_communicators import flashinfer_all_reduce

            sums = distributed.get_tp_group().device_communicator
            passes = worker.vllm_config.compilation_config.pass_config
            workspace = flashinfer_all_reduce.get_fi_ar_workspace(2, 0, 8, 64, torch.half, None)
            own = (sums.team, sums.ca_comm, sums.symm_mem_comm, sums.fi_ar_comm, workspace)
            return own, passes.fuse_allreduce_rms, forward(worker)[0]

        apart = mock.Mock(side_effect=ts.UnsupportedTeamError("the ranks are on two nodes"))
        with mock.patch.object(ts, "Team", apart):
            variables = {"VLLM_ALLREDUCE_USE_FLASHINFER": "1"}
            own, fuses, logits = run(work, tp=2, compiled=True, variables=variables)[0]
            with self.assertRaisesRegex(Exception, "--invariant .* on two nodes"):
                run(work, tp=2, variables=INVARIANT)
        self.assertEqual((own, fuses), ((None,) * 5, False))
        self.assertLess(relative_error("Qwen3", logits), 0.02)

    def test_the_flags_of_release_0_2_still_work(self):
        compilation = {"mode": 0, "pass_config": {"fuse_allreduce_rms": False}}
        logits, _, ops = run(
            forward,
            tp=2,
            variables={"VLLM_ALLREDUCE_USE_SYMM_MEM": "0", "VLLM_ALLREDUCE_USE_FLASHINFER": "0"},
            disable_custom_all_reduce=True,
            compilation_config=compilation,
        )[0]
        self.assertEqual(ops.count("truesum::all_reduce"), 5)
        self.assertLess(relative_error("Qwen3", logits), 0.02)

    def test_jobs_with_other_graphs_have_other_caches(self):
        def work(worker):
            return str(envs.compile_factors()), worker.vllm_config.compilation_config.cache_dir

        # The three invariant jobs set vLLM's own variables alike.
        jobs = [{"TRUESUM_MODE": "off"}, {}, *({"TRUESUM_INVARIANT": n} for n in "124")]
        compilation = {"mode": 0, "cache_dir": str(SCRATCH)}
        keys = [run(work, variables=job, compilation_config=compilation)[0] for job in [*jobs, {}]]
        self.assertEqual(keys[-1], keys[1])
        for part in zip(*keys):
            self.assertEqual(len(set(part)), len(jobs))


class Fusion(unittest.TestCase):
    def test_a_compiled_model_fuses_every_sum(self):
        # The second Llama comes from vLLM's cache.
        for family in ("Llama", "Qwen3", "Llama"):
            with self.subTest(family):
                logits, _, ops = run(forward, family, tp=2, compiled=True)[0]
                self.assertEqual(ops.count("truesum::all_reduce_rms_norm"), 5)
                self.assertNotIn("truesum::all_reduce", ops)
                self.assertLess(relative_error(family, logits), 0.02)

    def test_only_fuses_where_no_other_code_needs_the_sum(self):
        def norm(x, weight):
            return ir.ops.rms_norm(x, weight, 1e-6)

        def add_norm(x, residual, weight):
            return ir.ops.fused_add_rms_norm(x, residual, weight, 1e-6)

        # Each case gets the sum s, a residual r and a weight w.
        fused = [
            lambda s, r, w: add_norm(s, r, w),
            lambda s, r, w: add_norm(r, s, w),
            lambda s, r, w: (s * 2, norm(s, w)),
            lambda s, r, w: ((h := r + s) * 2, norm(h, w), norm(h, -w)),
        ]
        kept = [
            lambda s, r, w: (s * 2, *add_norm(s, r, w)),
            lambda s, r, w: (s, norm(s + r, w)),
            lambda s, r, w: add_norm(s, s, w),
            lambda s, r, w: add_norm(s, r, w.float()),
            lambda s, r, w: add_norm(s, r, None),
            lambda s, r, w: (norm(s + r[0], w),),
            lambda s, r, w: (norm(s + 1, w),),
            lambda s, r, w: (norm(torch.add(s, r, alpha=2), w),),
            lambda s, r, w: (norm(s, w * s[0]),),
            lambda s, r, w: (ir.ops.rms_norm(s, w, 1e-6, 8),),
        ]

        def after_a_sum(case):
            return lambda x, r, w: case(distributed.get_tp_group().all_reduce(x), r, w)

        def work(_):
            from truesum.engines.vllm.fusion import NormFusion

            ir.set_default_torch_wrap(True)
            group = distributed.get_tp_group()
            fuse = NormFusion(common.job(), group.device_communicator.team, group.unique_name)
            *mine, residual, weights = addends(4, (5, 16))
            inputs, verdicts = (mine[group.rank], residual, weights[0]), []
            for case in fused + kept:
                whole = after_a_sum(case)
                module = make_fx(whole, tracing_mode="fake")(*inputs)
                fuse(module.graph)
                module.graph.lint()
                module.recompile()
                torch.testing.assert_close(module(*inputs), whole(*inputs), rtol=0.03, atol=0.01)
                verdicts.append("all_reduce_rms_norm" in module.code)
            return verdicts

        self.assertEqual(run(work, tp=2)[0], [True] * len(fused) + [False] * len(kept))


class Later(AsyncModelRunnerOutput):
    def __init__(self, meanwhile=lambda: None):
        self._meanwhile = meanwhile

    def get_output(self):
        self._meanwhile()
        return "reply"

    def get_kv_connector_output(self):
        return None


class Failures(unittest.TestCase):
    def outcomes(self, output_after, **sizes):
        """Runs a good step, and then one after whose own sums the team of rank 1 fails.

        output_after(work) gives a step's output, which is ready only once work() has been called.
        """

        def step(runner, work):
            scheduled = SimpleNamespace(total_num_scheduled_tokens=1, work=work)
            try:
                runner.execute_model(scheduled)
                result = runner.sample_tokens(None)
                if isinstance(result, AsyncModelRunnerOutput):
                    result.get_output()
            except RuntimeError as error:
                return str(error)
            return "reply"

        def work(worker):
            def fail():
                distributed.get_world_group().barrier()
                if worker.rank == 1:
                    distributed.get_tp_group().device_communicator.team.abort()
                distributed.get_world_group().barrier()  # This stands for gathering the logits.

            good = step(worker.model_runner, lambda: output_after(lambda: None))
            time.sleep(0.5)  # An earlier stage checks its steps in the background.
            return good, step(worker.model_runner, lambda: output_after(fail))

        return run(work, **sizes)

    def test_another_ranks_failure_stops_the_reply(self):
        for output_after in (
            lambda work: work() or mock.Mock(spec=ModelRunnerOutput),
            lambda work: work() or Later(),
            Later,
        ):
            good, bad = self.outcomes(output_after, tp=2)[0]
            self.assertEqual(good, "reply")
            self.assertRegex(bad, "truesum: .*rank 1")

    def test_a_step_with_a_team_adds_no_sum(self):
        def work(worker):
            step = SimpleNamespace(total_num_scheduled_tokens=1, work=Later)
            with torch.profiler.profile() as profile:
                worker.model_runner.execute_model(step)
                reply = worker.model_runner.sample_tokens(None).get_output()
            return reply, [event.name for event in profile.events()]

        self.assertEqual(run(work, tp=2)[0], ("reply", []))

    def test_the_real_worker_passes_the_failure_on(self):
        def work(worker):
            from vllm.v1.worker.gpu.model_runner import GPUModelRunner
            from vllm.v1.worker.gpu_worker import Worker

            # The double of the runner must have the real one's methods.
            assert "dummy_run" in inspect.signature(GPUModelRunner.execute_model).parameters
            assert callable(GPUModelRunner.sample_tokens) and callable(GPUModelRunner.pool)
            worker.iteration_timer = None
            distributed.get_tp_group().device_communicator.team.abort()
            # Waiting for this output could take for ever.
            step = SimpleNamespace(total_num_scheduled_tokens=1, work=lambda: Later(self.fail))
            worker.model_runner.execute_model(step)
            Worker.sample_tokens(worker, None).get_output()

        with self.assertRaisesRegex(Exception, "TeamError: truesum: .*aborted"):
            run(work, tp=2)

    def test_an_earlier_stages_failure_stops_the_reply(self):
        good, bad = self.outcomes(lambda work: work() or Later(), tp=2, pp=2)[2]
        self.assertEqual(good, "reply")
        self.assertRegex(bad, "earlier stage")

    def test_a_failure_behind_nccl_stops_the_reply(self):
        def work(worker):
            sums = distributed.get_tp_group().device_communicator
            sums.team, sums.all_reduce = None, lambda x: torch.full_like(x, torch.nan)
            worker.model_runner.execute_model(
                SimpleNamespace(total_num_scheduled_tokens=1, work=Later)
            )
            worker.model_runner.sample_tokens(None).get_output()

        with self.assertRaisesRegex(Exception, "a tensor-parallel sum has failed"):
            run(work, tp=2)


class Invariance(unittest.TestCase):
    def test_logits_have_the_same_bits_at_any_size_and_length(self):
        for family in MODELS:
            expected = run(forward, family, variables=INVARIANT)[0][0]
            self.assertLess(relative_error(family, expected), 0.02)
            for tp, compiled in ((4, False), (2, True)):
                with self.subTest(family, tp=tp, compiled=compiled):
                    results = run(forward, family, tp=tp, compiled=compiled, variables=INVARIANT)
                    whole, start, ops = results[0]
                    self.assertEqual(whole.tobytes(), expected.tobytes())
                    self.assertEqual(start.tobytes(), expected[:3].tobytes())
                    self.assertFalse({"aten::mm", "aten::addmm"} & set(ops))
                    if compiled and not MODELS[family].biases:
                        self.assertEqual(ops.count("truesum::all_reduce_rms_norm"), 5)

    def test_one_segment_a_rank(self):
        two = {"TRUESUM_INVARIANT": "2"}
        expected = run(forward, variables=two)[0][0]
        actual = run(forward, tp=2, compiled=True, variables=two)[0][0]
        self.assertEqual(actual.tobytes(), expected.tobytes())
        self.assertNotEqual(run(forward, variables=INVARIANT)[0][0].tobytes(), expected.tobytes())

    def test_nccl_keeps_the_users_settings(self):
        def work(_):
            return {name: value for name, value in os.environ.items() if name.startswith("NCCL_")}

        variables = {**INVARIANT, "NCCL_PROTO": "LL"}
        self.assertEqual(run(work, variables=variables), [{**work(None), "NCCL_PROTO": "LL"}])

    def test_refuses_what_it_cannot_keep_invariant(self):
        def other(architecture, model_type, **more):
            overrides = {"architectures": (architecture,), "model_type": model_type, **more}
            return {"model": folder("Qwen3", **overrides), "load_format": "dummy"}

        ngram = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 2}
        cases = {
            "has experts": other("Qwen3MoeForCausalLM", "qwen3_moe", num_experts=4),
            "state-space": other("Lfm2ForCausalLM", "lfm2", layer_types=("conv", "full_attention")),
            "GemmaRMSNorm.* does not know": other("GemmaForCausalLM", "gemma"),
            "sliding window": other("MistralForCausalLM", "mistral", sliding_window=16),
            "weights are quantised": {"quantization": "fp8"},
            "KV cache is quantised": {"kv_cache_dtype": "fp8"},
            "LoRA": {"enable_lora": True},
            "float32": {"dtype": "float32"},
            "output layer": {"hf_overrides": {"head_dtype": "float32"}},
            "pooling": {"runner": "pooling"},
            "speculative": {"speculative_config": ngram},
            "context parallelism": {"tp": 4, "decode_context_parallel_size": 2},
            "across nodes": {"tp": 2, "nnodes": 2},
            "Ray": {"data_parallel_backend": "ray"},
            "FLEX_ATTENTION": {"attention_backend": "FLEX_ATTENTION"},
            "2 segments do not divide among 4": {"tp": 4, "variables": {"TRUESUM_INVARIANT": "2"}},
            "does not divide into 5 segments": {"variables": {"TRUESUM_INVARIANT": "5"}},
        }
        for reason, arguments in cases.items():
            with self.subTest(reason), self.assertRaisesRegex(Exception, f"Refusal: .*{reason}"):
                run(forward, **{"variables": INVARIANT, **arguments})


if __name__ == "__main__":
    # Otherwise every fork would import these, and inspect its model in a new interpreter.
    for module in ("compilation.backends", "model_executor.model_loader", "v1.worker.worker_base"):
        importlib.import_module(f"vllm.{module}")
    quantization.get_quantization_config("fp8")
    registry._run_in_subprocess = lambda function: function()
    for family in MODELS:
        registry.ModelRegistry.models[f"{family}ForCausalLM"].load_model_cls()
    unittest.main()
