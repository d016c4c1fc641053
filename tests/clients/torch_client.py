"""PyTorch's collectives, DDP and FSDP2."""

import os

import client
import torch
import torch.distributed as dist
from client import ALL_RANKS, RANK, SIZE
from torch.distributed.fsdp import fully_shard
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel
from torch_common import DEVICE, as_bytes, backward, batch, descend, start, transformer
from truesum.torch import sharded_topk

STEPS = 6


def setUpModule():
    start()


def tearDownModule():
    dist.destroy_process_group()


def inputs(count, seed=0):
    return torch.frombuffer(client.inputs(count, seed), dtype=torch.bfloat16).to(DEVICE)


def of_all_ranks(tensor):
    gathered = [torch.empty_like(tensor) for _ in range(SIZE)]
    dist.all_gather(gathered, tensor.contiguous())
    return torch.stack(gathered)


def nearest_mean(addends):
    """Rounds the fp64 mean by hand, since converting it to bf16 rounds twice."""
    total = addends.double().sum(0)
    bits = (total / torch.full_like(total, SIZE)).view(torch.int64)
    bits = (bits + (2**44 - 1) + ((bits >> 45) & 1)) & -(2**45)
    return bits.view(torch.float64).to(torch.bfloat16)


class Reduction:
    def __init__(self, count, mean, scatter, ranks=ALL_RANKS):
        self.count, self.mean, self.scatter, self.ranks = count, mean, scatter, ranks
        self.input = inputs(count * len(ranks) if scatter else count)
        self.output = self.input.new_full((count,), torch.nan) if scatter else self.input

    def issue(self, **options):
        op = dist.ReduceOp.AVG if self.mean else dist.ReduceOp.SUM
        if self.scatter:
            return dist.reduce_scatter_tensor(self.output, self.input, op, **options)
        return dist.all_reduce(self.input, op, **options)

    def check(self, case, seed=0):
        wanted = client.expected(self.count, self.mean, self.scatter, seed, self.ranks)
        case.assert_bits(as_bytes(self.output), wanted)


def every_reduction(ranks=ALL_RANKS):
    both = (False, True)
    return [
        Reduction(n, mean, part, ranks) for n in client.COUNTS for mean in both for part in both
    ]


class Collectives(client.Case):
    def test_blocking(self):
        for reduction in every_reduction():
            with self.taken(1):
                reduction.issue()
            reduction.check(self)

    def test_async(self):
        reductions = every_reduction()
        with self.taken(len(reductions)):
            works = [reduction.issue(async_op=True) for reduction in reductions]
        for work, reduction in zip(works, reductions):
            work.wait()
            reduction.check(self)

    def test_coalesced(self):
        for mean in (False, True):
            for scatter in (False, True):
                reductions = [Reduction(count, mean, scatter) for count in client.COUNTS]
                with self.taken(len(reductions)), dist._coalescing_manager():
                    for reduction in reductions:
                        reduction.issue()
                for reduction in reductions:
                    reduction.check(self)

    def test_fp32_and_fp16_need_no_setting(self):
        # The large addends cancel, and an addition to either of them would lose a 1.
        for dtype, large in ((torch.float32, 2**30), (torch.float16, 2**14)):
            addend = {0: large, SIZE - 1: -large}.get(RANK, 1)
            total = torch.full((1001,), addend, dtype=dtype, device=DEVICE)
            with self.taken(1):
                dist.all_reduce(total)
            self.assertEqual(total.unique().tolist(), [SIZE - 2])

    def test_other_reductions_reach_nccl(self):
        before = client.calls("taken")
        total = torch.ones(5, dtype=torch.float64, device=DEVICE)
        largest = torch.full((5,), RANK, dtype=torch.bfloat16, device=DEVICE)
        dist.all_reduce(total)
        dist.all_reduce(largest, dist.ReduceOp.MAX)
        self.assertEqual((total.tolist(), largest.tolist()), ([SIZE] * 5, [SIZE - 1] * 5))
        self.assertEqual(client.calls("taken"), before)

    def test_subgroup(self):
        ranks = range(1, SIZE)
        group = dist.new_group(list(ranks))
        for reduction in every_reduction(ranks) if RANK in ranks else ():
            with self.taken(1):
                reduction.issue(group=group)
            reduction.check(self)

    def test_graph(self):
        reductions = every_reduction()
        graph = torch.cuda.CUDAGraph()
        # PyTorch's watchdog thread queries earlier calls' events meanwhile.
        capture = torch.cuda.graph(graph, capture_error_mode="thread_local")
        with self.taken(len(reductions)), capture:
            for reduction in reductions:
                reduction.issue()
        for seed in range(3):
            for reduction in reductions:
                reduction.input.copy_(inputs(len(reduction.input), seed))
            graph.replay()
            for reduction in reductions:
                reduction.check(self, seed)
        graph.reset()

    def test_sharded_topk_in_a_graph(self):
        def logits(seed):
            generator = torch.Generator().manual_seed(seed)
            return torch.randn(3, 500 * SIZE, generator=generator).to(DEVICE, torch.bfloat16)

        shard = logits(0).chunk(SIZE, 1)[RANK].contiguous()
        sharded_topk(shard, 9)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            ours = sharded_topk(shard, 9)
        for seed in range(1, 4):
            shard.copy_(logits(seed).chunk(SIZE, 1)[RANK])
            graph.replay()
            values, indices = logits(seed).sort(stable=True, descending=True)
            self.assertTrue(torch.equal(ours.values, values[:, :9]))
            self.assertTrue(torch.equal(ours.indices, indices[:, :9]))
        graph.reset()


class Training(client.Case):
    def run(self, result=None):
        with sdpa_kernel(SDPBackend.MATH):  # The fused backward passes are not repeatable.
            return super().run(result)

    def train(self, model, width=64):
        losses = []
        for _ in range(STEPS):
            losses.append(backward(model, batch(4, 16, width)).item())
            descend(model)
        self.assertLess(losses[-1], losses[0])

    def test_ddp_weights_do_not_depend_on_the_bucket_size(self):
        weights, reductions = [], []
        for megabytes in (0.02, 25):
            model = DistributedDataParallel(transformer(64, 2), bucket_cap_mb=megabytes)
            before = client.calls("all_reduce")
            with self.taken():
                self.train(model)
            reductions.append(client.calls("all_reduce") - before)
            weights.append(torch.cat([weight.detach().flatten() for weight in model.parameters()]))
        self.assertGreater(reductions[0], reductions[1])
        self.assert_bits(as_bytes(weights[0]), as_bytes(weights[1]))
        for theirs in of_all_ranks(weights[0]):
            self.assert_bits(as_bytes(theirs), as_bytes(weights[0]))

    def test_fsdp2_gradients_are_the_nearest_means(self):
        width = 256
        whole, sharded = transformer(width, 2), transformer(width, 2)
        for module in (*sharded, sharded):
            fully_shard(module)
        before = client.calls("reduce_scatter")
        backward(whole, batch(4, 16, width))
        with self.taken():
            backward(sharded, batch(4, 16, width))
        self.assertEqual(client.calls("reduce_scatter") - before, len(sharded))
        for own, shard in zip(whole.parameters(), sharded.parameters()):
            addends = of_all_ranks(own.grad).chunk(SIZE, dim=1)[RANK]
            slack = 0
            wanted = nearest_mean(addends).double()
            if os.environ.get("TRUESUM_MODE") == "fp32":
                slack = wanted.abs() * 2**-7 + addends.double().abs().mean(0) * 2**-23
            wrong = ~((shard.grad.to_local().double() - wanted).abs() <= slack)
            self.assertEqual(wrong.sum().item(), 0, f"of {wrong.numel()} on rank {RANK}")
        with self.taken(STEPS * len(sharded)):
            self.train(sharded, width)


if __name__ == "__main__":
    client.main()
