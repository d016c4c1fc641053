"""A small language model, trained on the bytes of a text.

Training has the set-ups whose gradients are not plain bf16 sums. Run it on an even number of ranks.
Nodes is for any nodes.
"""

import argparse
import hashlib
import inspect
import os
from pathlib import Path

import client
import torch
import torch.distributed as dist
from client import RANK, SIZE
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel
from torch_common import DEVICE, as_bytes, start

WIDTH = 256
CONTEXT = 64
TEXT = torch.tensor(list(inspect.getsource(argparse).encode()))  # Every Python has this text.


def setUpModule():
    start()


def tearDownModule():
    dist.destroy_process_group()


class LanguageModel(nn.Module):
    """Predicts the next byte. Its 13 MB of fp32 weights are the same on every call and rank."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        # Unlike an embedding's, a matrix product's backward pass is repeatable.
        self.bytes = nn.Linear(256, WIDTH, bias=False)
        self.positions = nn.Parameter(torch.randn(CONTEXT, WIDTH) / 50)
        options = {"dropout": 0, "batch_first": True, "norm_first": True}
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, **options) for _ in range(4)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))
        self.to(DEVICE)

    def forward(self, tokens):
        one_hot = nn.functional.one_hot(tokens, 256).to(self.positions.dtype)
        state = self.bytes(one_hot) + self.positions
        later = torch.ones(CONTEXT, CONTEXT, dtype=torch.bool, device=DEVICE).triu(1)
        for layer in self.layers:
            state = layer(state, later)
        return self.head(state)


def passages(step):
    """Differs by rank."""
    generator = torch.Generator().manual_seed(step * SIZE + RANK)
    starts = torch.randint(len(TEXT) - CONTEXT, (4, 1), generator=generator)
    return TEXT[starts + torch.arange(CONTEXT + 1)].to(DEVICE)


class Trainer(client.Case):
    def train(self, model, reduced_in, autocast=False, steps=12):
        """Returns how many reductions it took, all of which truesum must compute in one type."""
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        before = client.calls("taken"), client.calls(reduced_in)
        losses = []
        # The fused backward passes of attention are not repeatable.
        with self.taken(), sdpa_kernel(SDPBackend.MATH):
            for step in range(steps):
                text = passages(step)
                with torch.autocast(DEVICE.type, torch.bfloat16, enabled=autocast):
                    logits = model(text[:, :-1])
                loss = nn.functional.cross_entropy(
                    logits.float().flatten(0, 1), text[:, 1:].flatten()
                )
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
        reductions = client.calls("taken") - before[0]
        self.assertEqual(client.calls(reduced_in) - before[1], reductions)
        self.assertLess(losses[-1], 0.8 * losses[0])
        return reductions


class Nodes(Trainer):
    def test_the_weights_do_not_depend_on_the_nodes(self):
        model = LanguageModel()
        policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
        mesh = init_device_mesh(DEVICE.type, (SIZE,))
        for module in (*model.layers, model):
            fully_shard(module, mesh=mesh, mp_policy=policy)
        self.train(model, "fp32", steps=50)
        self.assertEqual(client.counter("calls.overflow"), 0)
        nodes = sorted(set(client.NODES))
        self.assertEqual(client.calls("compact") > 0, len(nodes) > 1)
        counts = [client.counter(f"bytes.{name}") for name in ("sent_between_nodes", "fp32")]
        everyones = [None] * SIZE
        dist.all_gather_object(everyones, counts)
        for node in nodes if RANK == 0 else ():
            sent = sum(own[0] for own, where in zip(everyones, client.NODES) if where == node)
            ring = counts[1] * (SIZE - 1) / SIZE
            print(f"report: node {node} sent {sent:,} bytes, {sent / ring:.2f} times a ring's")
        weights = (as_bytes(part.full_tensor()) for part in model.parameters())
        digest = hashlib.sha256(b"".join(weights)).hexdigest()
        first = Path(os.environ["TEST_WEIGHTS"])
        if RANK == 0 and not first.exists():
            first.write_text(digest)
        dist.barrier()
        self.assertEqual(digest, first.read_text())


class Training(Trainer):
    def assert_same_weights(self, small_calls, large_calls):
        """Each argument holds a run's number of reductions, and its final weights."""
        self.assertGreater(small_calls[0], large_calls[0])
        self.assert_bits(*(b"".join(map(as_bytes, run[1])) for run in (small_calls, large_calls)))

    def check_ddp(self, dtype, reduced_in, autocast=False):
        def run(megabytes):
            model = DistributedDataParallel(LanguageModel().to(dtype), bucket_cap_mb=megabytes)
            return self.train(model, reduced_in, autocast), list(model.parameters())

        self.assert_same_weights(run(1), run(25))

    def check_fsdp2(self, dtype, reduced_in, replicas=1, divide_factor=None):
        """FSDP2 has no buckets, but makes one reduction for each module that is wrapped."""
        if replicas == 1:
            mesh = init_device_mesh(DEVICE.type, (SIZE,))
        else:
            shape = (replicas, SIZE // replicas)
            mesh = init_device_mesh(DEVICE.type, shape, mesh_dim_names=("replicas", "shards"))
        policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=dtype)

        def run(by_layer):
            model = LanguageModel()
            for module in (*model.layers, model) if by_layer else (model,):
                fully_shard(module, mesh=mesh, mp_policy=policy)
                if divide_factor is not None:
                    module.set_gradient_divide_factor(divide_factor)
            return self.train(model, reduced_in), [part.to_local() for part in model.parameters()]

        self.assert_same_weights(run(by_layer=True), run(by_layer=False))

    def test_ddp_under_autocast(self):
        self.check_ddp(torch.float32, "fp32", autocast=True)

    def test_ddp_in_fp16(self):
        self.check_ddp(torch.float16, "fp16")

    def test_fsdp2_reducing_in_fp32(self):
        self.check_fsdp2(torch.float32, "fp32")

    def test_hsdp_reducing_in_fp32(self):
        self.check_fsdp2(torch.float32, "fp32", replicas=2)

    def test_fsdp2_with_a_divide_factor_in_fp32(self):
        self.check_fsdp2(torch.float32, "fp32", divide_factor=SIZE + 1)

    def test_fsdp2_with_a_divide_factor_in_bf16(self):
        if torch.__version__ < "2.14":
            self.skipTest("this PyTorch passes a float where NCCL reads a bf16")
        self.check_fsdp2(torch.bfloat16, "bf16", divide_factor=SIZE + 1)


if __name__ == "__main__":
    client.main()
