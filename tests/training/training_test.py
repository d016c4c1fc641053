"""GradientSum and clip_grad_norm_. Four ranks run every test together, in groups of 1 to 4."""

import copy
import itertools
import math
import os
import sys
import tempfile
import warnings
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import truesum.torch as ts
from tiny import ALONE, HSDP, MICRO_BATCHES, Job, SetUp, Tiny, mesh, micro_batch, set_ups, whole
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import CPUOffloadPolicy
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch_case import BACKEND, BOTH, DEVICE, Case, needs_gpu
from torch_ranks import RANKS, run_ranks
from truesum.torch.training import gradient_sum, reduction

STEPS = range(3)
DDP, FSDP = SetUp("ddp", (RANKS,)), SetUp("fsdp", (RANKS,))


class TrainingCase(Case):
    def assert_same_named(self, actual, expected):
        self.assertEqual(list(actual), list(expected))
        self.assert_same(list(actual.values()), list(expected.values()))

    def assert_one_result(self, chosen, run):
        expected = run(chosen[0])
        for set_up in chosen[1:]:
            with self.subTest(set_up):
                self.assert_same_named(run(set_up), expected)


def finished(job, divisor=MICRO_BATCHES, **options):
    job.backward(0, **options)
    job.sum.finish(divisor)
    return job.gradients()


class Gradients(TrainingCase):
    def test_are_the_rounded_sum_of_pytorchs(self):
        model, sums = Tiny(), {}
        for index in range(MICRO_BATCHES):
            model(*micro_batch(0, index)).backward()
            for name, parameter in model.named_parameters():
                if parameter.grad is not None:
                    sums.setdefault(name, []).append(parameter.grad.double())
            model.zero_grad()
        gradients = finished(Job(DDP), divisor=4)
        self.assertEqual(set(gradients), set(sums))
        self.assertEqual({"rare", "unused", "blocks.0.up.bias"} & set(sums), {"rare"})
        for name, gradient in gradients.items():
            addends = torch.stack(sums[name]) / 4
            bound = len(addends) * 2**-28 * addends.abs().amax(0) + 2**-24 * gradient.abs()
            self.assertTrue(((gradient - addends.sum(0)).abs() <= bound).all(), name)

    def test_do_not_depend_on_who_had_which_micro_batch(self):
        expected = finished(Job(ALONE))
        for wrapper, announce_last in (("plain", False), ("ddp", False), ("ddp", True)):
            job = Job(SetUp(wrapper, (RANKS,)))
            # Ranks go idle both after steps in which they all had work and after others.
            for seed, busy in enumerate((4, 4, 2, 1, 4, 4, 3)):
                generator = torch.Generator().manual_seed(seed)
                order = torch.randperm(MICRO_BATCHES, generator=generator).tolist()
                owners = torch.randint(busy, (MICRO_BATCHES,), generator=generator)
                mine = [index for index in order if owners[index] == dist.get_rank()]
                gradients = finished(job, indices=mine, announce_last=announce_last)
                self.assert_same_named(gradients, expected)
                job.optimizer.zero_grad()

    def test_include_those_that_come_after_the_last_pass(self):
        expected = finished(Job(ALONE))
        for set_up in (DDP, HSDP):
            job = Job(set_up)
            for step in range(4):
                on_time = step != 2 or dist.get_rank() < 2
                self.assert_same_named(finished(job, announce_last=on_time), expected)
                job.optimizer.zero_grad()

    def test_let_the_program_count_its_micro_batches_before_finish(self):
        job, expected = Job(DDP), finished(Job(ALONE))
        for busy in (4, 4, 3, 3, 4):
            mine = range(MICRO_BATCHES)[dist.get_rank() :: busy] if dist.get_rank() < busy else []
            job.backward(0, mine)
            dist.all_reduce(count := torch.tensor(len(mine), device=DEVICE))
            job.sum.finish(count)
            self.assert_same_named(job.gradients(), expected)
            job.optimizer.zero_grad()

    def test_take_a_tensor_as_the_divisor(self):
        count = torch.tensor([MICRO_BATCHES], device=DEVICE)
        self.assert_same_named(finished(Job(FSDP), count), finished(Job(ALONE)))

    def test_keep_a_parameters_layout_and_type(self):
        def run(set_up):
            torch.manual_seed(0)
            model = nn.Sequential(nn.Conv2d(3, 5, 2).bfloat16(), nn.Flatten())
            model.to(DEVICE, memory_format=torch.channels_last)
            gradients = ts.GradientSum(model, set_up.group)
            for x in torch.randn(4, 1, 3, 4, 4).chunk(set_up.group.size())[set_up.group.rank()]:
                model(x.to(DEVICE, torch.bfloat16)).square().sum().backward()
            gradients.finish()
            weight = model[0].weight
            self.assertEqual(
                (weight.grad.stride(), weight.grad.dtype), (weight.stride(), weight.dtype)
            )
            return {"weight": weight.grad}

        self.assert_one_result(set_ups(["plain"], (1, 4)), run)

    def test_are_thrown_away_by_zero_grad(self):
        expected = finished(Job(ALONE))
        for set_up in set_ups(sizes=(1, 4)):
            job = Job(set_up)
            job.backward(5)
            job.optimizer.zero_grad()
            self.assert_same_named(finished(job), expected)

    def test_leave_autograd_grad_alone(self):
        job = Job(DDP)
        torch.autograd.grad(job.module(*micro_batch(0, 0)), job.module.head.bias)
        self.assert_same_named(finished(job), finished(Job(ALONE)))

    def test_leave_during_the_last_backward_pass(self):
        for set_up in (DDP, HSDP):
            job, sent = Job(set_up), []
            job.train([0])
            spy = mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce)
            with spy as all_reduce:

                def watch(module, inputs, output, sent=sent, all_reduce=all_reduce):
                    output.register_hook(lambda _: sent.append(all_reduce.call_count))

                job.module.embedding.register_forward_hook(watch)
                job.backward(1)
            job.sum.finish()
            self.assertEqual(sent[:-1], [0] * (len(job.share()) - 1))
            # HSDP waits for an exchange until the next has started, and this model has only three.
            self.assertGreater(sent[-1] if set_up == DDP else all_reduce.call_count, 0)

    def test_leave_no_keys_in_the_store(self):
        job, counts = Job(DDP), []
        for step in STEPS:
            job.train([step])
            dist.barrier()
            counts.append(job.group.get_group_store().num_keys())
            dist.barrier()
        self.assertEqual(counts[-1], counts[-2])

    def test_are_pytorchs_again_after_close(self):
        for set_up in (DDP, FSDP):
            job = Job(set_up)
            job.module.unused.requires_grad_(False)
            job.module.rare.requires_grad_(False)
            if set_up == DDP:
                job.sum.close()
                job.model = DistributedDataParallel(job.module)
                job.sum = ts.GradientSum(job.model)
            expected = finished(job, RANKS, indices=[2 + dist.get_rank()])
            job.optimizer.zero_grad()
            job.sum.close()
            job.backward(0, [2 + dist.get_rank()])
            torch.testing.assert_close(job.gradients(), expected)


class Weights(TrainingCase):
    def test_are_the_same_in_every_set_up(self):
        self.assert_one_result(set_ups(), lambda set_up: Job(set_up).train(STEPS))

    def test_are_the_same_if_no_pass_is_announced_as_the_last(self):
        expected = Job(ALONE).train(STEPS)
        for set_up in (DDP, HSDP):
            self.assert_same_named(Job(set_up).train(STEPS, announce_last=False), expected)

    def test_follow_ordinary_training(self):
        model = Tiny()
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        for step in STEPS:
            for index in range(MICRO_BATCHES):
                (model(*micro_batch(step, index)) / MICRO_BATCHES).backward()
            self.assertGreater(nn.utils.clip_grad_norm_(model.parameters(), 0.5), 0.5)
            optimizer.step()
            optimizer.zero_grad()
        weights = dict(model.named_parameters())
        torch.testing.assert_close(Job(FSDP).train(STEPS), weights, rtol=0, atol=1e-4)

    def test_are_the_same_in_mixed_precision(self):
        for wrappers in (("plain", "ddp"), ("fsdp",)):
            self.assert_one_result(
                set_ups(wrappers, (1, 3)), lambda s: Job(s, dtype=torch.bfloat16).train(STEPS)
            )

    def test_are_the_same_with_activation_checkpointing(self):
        expected = Job(ALONE).train(STEPS)
        for reentrant, set_up in itertools.product(BOTH, (DDP, FSDP, HSDP)):
            self.assert_same_named(Job(set_up, Tiny(reentrant)).train(STEPS), expected)

    def test_are_the_same_with_fsdp2s_options(self):
        expected = Job(ALONE).train(STEPS)
        for options in (
            {"reshard_after_forward": False},
            {"reshard_after_forward": 2},
            {"shard_placement_fn": lambda p: Shard(1) if p.shape[1:] == (22,) else None},
        ):
            set_up = SetUp("fsdp", (2,)) if "shard_placement_fn" in options else FSDP
            self.assert_same_named(Job(set_up, **options).train(STEPS), expected)
        job = Job(FSDP)
        job.module.set_requires_gradient_sync(False)
        self.assert_same_named(job.train(STEPS), expected)

    @needs_gpu
    def test_are_the_same_with_offloading(self):
        self.assert_one_result(
            set_ups(["fsdp"], (1, 4)),
            lambda set_up: Job(set_up, offload_policy=CPUOffloadPolicy()).train(STEPS),
        )

    def test_are_the_same_if_parameters_freeze_and_thaw(self):
        def run(set_up):
            job = Job(set_up)
            job.train([0])
            job.module.head.bias.requires_grad_(False)
            job.module.blocks[0].up.bias.requires_grad_()
            return job.train([1, 2])

        self.assert_one_result(set_ups(("plain", "ddp"), (1, 4)), run)

    def test_are_the_same_with_a_loss_scaler(self):
        def run(set_up):
            job = Job(set_up, dtype=torch.float16)
            scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**21, backoff_factor=2**-10)
            for step in STEPS:
                job.backward(step, scale=scaler.scale)
                job.sum.finish(MICRO_BATCHES)
                scaler.unscale_(job.optimizer)
                ts.clip_grad_norm_(job.model.parameters(), 0.5)
                scaler.step(job.optimizer)
                scaler.update()
                job.optimizer.zero_grad()
            self.assertEqual(scaler.get_scale(), 2**11)
            weights = job.train([])
            self.assertTrue(all(weight.isfinite().all() for weight in weights.values()))
            return weights

        self.assert_one_result(set_ups(["ddp"], (1, 4)), run)

    def test_are_the_same_after_resuming_on_fewer_ranks(self):
        def state(job):
            return dict(zip(("model", "optimizer"), get_state_dict(job.model, job.optimizer)))

        def used(set_up):
            """A checkpoint would give an unused parameter a state that it does not have."""
            model = Tiny()
            model.unused.requires_grad_(False)
            return Job(set_up, model)

        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        folder = [scratch.name]
        dist.broadcast_object_list(folder)
        first = used(FSDP)
        first.train([0, 1])
        dcp.save(state(first), checkpoint_id=folder[0])
        expected = first.train([2, 3])
        for set_up in set_ups(sizes=(3, 1)):
            job = used(set_up)
            loaded = state(job)
            dcp.load(loaded, checkpoint_id=folder[0], no_dist=True)
            parts = {"model_state_dict": loaded["model"], "optim_state_dict": loaded["optimizer"]}
            set_state_dict(job.model, job.optimizer, **parts)
            self.assert_same_named(job.train([2, 3]), expected)
        dist.barrier()


class Compiled(TrainingCase):
    def test_gives_the_same_weights(self):
        def run(set_up):
            torch.compiler.reset()
            model = Tiny()
            for block in model.blocks:
                block.compile(backend=BACKEND, fullgraph=True)
            return Job(set_up, model).train(STEPS)

        self.assert_one_result([ALONE, DDP, FSDP], run)

    def test_may_wrap_ddp_and_compile_again_in_a_step(self):
        def run(set_up):
            torch.compiler.reset()
            job = Job(set_up)
            job.model = torch.compile(job.model, backend="aot_eager")
            return job.train(STEPS)  # Only the second micro-batch uses `rare`.

        self.assert_one_result([ALONE, DDP], run)


class Misuse(TrainingCase):
    def test_gradients_cannot_be_used_before_finish(self):
        expected = Job(ALONE).train([0])
        for set_up in (ALONE, DDP, FSDP):
            job = Job(set_up)
            job.backward(0)
            parameters = [p for p in job.model.parameters() if p.requires_grad]
            for use in (
                job.optimizer.step,
                torch.optim.SGD(parameters, foreach=True).step,
                torch.optim.AdamW(parameters, fused=True).step,
                lambda p=parameters: ts.clip_grad_norm_(p, 1),
                lambda p=parameters: nn.utils.clip_grad_norm_(p, 1),
                lambda job=job: dist.all_reduce(job.module.head.bias.grad),
            ):
                self.assertRaisesRegex(RuntimeError, r"before GradientSum.finish\(\)", use)
            self.assert_same_named(job.train([0], indices=[]), expected)

    def test_gradients_cannot_be_reduced_twice(self):
        for set_up in (ALONE, DDP, FSDP):
            job = Job(set_up)
            expected = finished(job)
            self.assertRaisesRegex(RuntimeError, "reduced them already", job.sum.finish)
            self.assert_same_named(job.gradients(), expected)
            self.assertRaisesRegex(ValueError, "another GradientSum", ts.GradientSum, job.model)
            self.assertRaisesRegex(RuntimeError, "already held values", finished, job)
            job.optimizer.zero_grad()
            finished(job)
            job.optimizer.zero_grad(set_to_none=False)
            self.assert_same_named(finished(job), expected)

    def test_ddp_cannot_reduce_behind_its_back(self):
        model = Tiny()
        gradients = ts.GradientSum(model)
        ddp = DistributedDataParallel(model)
        with self.assertRaisesRegex(RuntimeError, "give GradientSum the wrapped model"):
            ddp(*micro_batch(0, 0)).backward()
        gradients.close()
        with self.assertRaisesRegex(ValueError, "static_graph"):
            ts.GradientSum(DistributedDataParallel(Tiny(), static_graph=True))

    def test_all_ranks_learn_of_a_bad_divisor(self):
        job = Job(DDP)
        for divisor, message in (
            (1 + dist.get_rank() // 3, "differs on another rank"),
            (0, "positive"),
            (torch.tensor(math.nan), "positive"),
            (torch.ones(2), "2 elements"),
        ):
            self.assertRaisesRegex(ValueError, message, finished, job, divisor)
            job.optimizer.zero_grad()

    def test_a_bad_divisor_is_caught_in_its_own_step(self):
        def step(divisor):
            model.zero_grad()
            model(torch.ones(2, device=DEVICE)).sum().backward()
            gradients.finish(divisor)

        model = nn.Linear(2, 3, device=DEVICE)
        gradients = ts.GradientSum(model, ALONE.group)
        with torch.device(DEVICE):
            for _ in STEPS:
                step(2)
                self.assertEqual(model.bias.grad.tolist(), [0.5] * 3)
            self.assertRaisesRegex(ValueError, "positive", step, torch.tensor(0))

    def test_parameters_that_it_cannot_sum_are_named(self):
        self.assertRaisesRegex(
            TypeError, "unused is torch.float64", ts.GradientSum, Tiny().double()
        )
        embedding = nn.Embedding(3, 2, sparse=True)
        gradients = ts.GradientSum(embedding)
        with self.assertRaisesRegex(TypeError, "dense tensors"):
            embedding(torch.tensor([1])).sum().backward()
        gradients.close()
        self.assertRaisesRegex(RuntimeError, "closed", gradients.finish)
        job = Job(ALONE)
        job.module.head.bias = nn.Parameter(job.module.head.bias.detach())
        self.assertRaisesRegex(RuntimeError, "newer than", finished, job)

    def test_an_older_pytorch_is_refused(self):
        with mock.patch.object(gradient_sum, "Tensor", object):
            self.assertRaisesRegex(RuntimeError, "needs PyTorch 2.10", ts.GradientSum, Tiny())

    def test_warns_once_of_nondeterminism(self):
        gradient_sum._warn_of_nondeterminism.cache_clear()
        self.addCleanup(torch.use_deterministic_algorithms, True)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for deterministic in (True, False, False):
                torch.use_deterministic_algorithms(deterministic)
                finished(Job(ALONE))
                ours = [w for w in caught if "use_deterministic_algorithms" in str(w.message)]
                self.assertEqual([w.filename for w in ours], [] if deterministic else [__file__])

    def test_the_model_can_be_copied_in_a_step(self):
        job = Job(DDP)
        job.backward(0)
        average = copy.deepcopy(job.module)
        job.sum.finish()
        average(*micro_batch(0, 0)).backward()
        self.assertTrue(average.head.bias.grad.isfinite().all())


def with_gradients(gradients):
    parameters = [nn.Parameter(torch.zeros_like(gradient)) for gradient in gradients]
    for parameter, gradient in zip(parameters, gradients):
        parameter.grad = gradient.clone()
    return parameters


class Clipping(TrainingCase):
    def gradients(self, dtype=torch.float32):
        shapes = ((301, 7), (1, 3), (0, 2), (70, 1000))
        return [(torch.randn(s) * torch.randn(s).mul(2).exp()).to(DEVICE, dtype) for s in shapes]

    def test_agrees_with_pytorch(self):
        for power, limit in itertools.product((2, 1, 0.5, 3, math.inf, "inf"), (1, 1e30)):
            gradients = [x for x in self.gradients() if x.numel() > 0]
            ours, theirs = (
                with_gradients(gradients),
                with_gradients([x.double() for x in gradients]),
            )
            norms = (
                ts.clip_grad_norm_(iter(ours), limit, power),
                nn.utils.clip_grad_norm_(theirs, limit, power),
            )
            torch.testing.assert_close(norms[0], norms[1].float(), rtol=1e-6, atol=0)
            for a, b in zip(ours, theirs):
                torch.testing.assert_close(a.grad, b.grad.float(), rtol=1e-6, atol=0)

    def test_has_the_same_bits_in_any_sharding(self):
        layouts = [((size,), [Shard(dim)]) for size in (2, 4) for dim in (0, 1)]
        layouts += [((2, 2), [Replicate(), Shard(0)]), ((2, 2), [Shard(1), Shard(0)])]
        for dtype, power in itertools.product((torch.float32, torch.bfloat16), (2, 1.5, math.inf)):
            gradients = self.gradients(dtype)
            plain = with_gradients(gradients)
            norm = ts.clip_grad_norm_(plain, 1, power)
            for shape, placements in layouts:
                shards = [
                    distribute_tensor(x, mesh(shape), placements, src_data_rank=None)
                    for x in gradients
                ]
                sharded = with_gradients([gradients[0], *shards[:0:-1]])
                self.assert_same([whole(ts.clip_grad_norm_(sharded, 1, power))], [norm])
                self.assert_same([whole(sharded[1].grad)], [plain[-1].grad])

    def test_reports_what_is_not_finite(self):
        for value, power in itertools.product((math.inf, math.nan), (2, math.inf)):
            x = torch.tensor([1, 2, 3, value], device=DEVICE)
            parameters = with_gradients([distribute_tensor(x, mesh((RANKS,)), [Shard(0)])])
            with self.assertRaisesRegex(RuntimeError, "non-finite"):
                ts.clip_grad_norm_(parameters, 1, power, error_if_nonfinite=True)
            self.assertEqual(str(ts.clip_grad_norm_(parameters, 1, power).item()), str(value))

    def test_takes_one_tensor_or_none_and_names_what_is_wrong(self):
        (parameter,) = with_gradients([torch.tensor([3e30, -4e30], device=DEVICE)])
        self.assertAlmostEqual(ts.clip_grad_norm_(parameter, 5).item() / 5e30, 1, 6)
        self.assertEqual(ts.clip_grad_norm_([nn.Parameter(torch.ones(1))], 1).item(), 0)
        self.assertRaisesRegex(ValueError, "positive", ts.clip_grad_norm_, parameter, 1, -1)
        parameter.grad = DTensor.from_local(parameter.grad, mesh((RANKS,)), [Partial()])
        self.assertRaisesRegex(ValueError, "Partial", ts.clip_grad_norm_, parameter, 1)


if __name__ == "__main__":
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    reduction.BUCKET_ELEMENTS = 1500  # The tiny model then has several.
    names = sys.argv[1:] or ["Gradients", "Weights", "Compiled", "Misuse", "Clipping"]
    sys.exit(run_ranks(names, "cpu:gloo,cuda:nccl" if DEVICE == "cuda" else "gloo"))
