"""A Llama and its training step, in stock PyTorch or with truesum, for benchmarks and tests."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
import truesum.torch as ts
from torch import Tensor, nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel


class Shape(NamedTuple):
    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    vocabulary: int


SHAPES = {
    "tiny": Shape(2, 32, 48, 4, 2, 101),
    "SmolLM2-135M": Shape(30, 576, 1536, 9, 3, 49152),
    "8B, 2 layers": Shape(2, 4096, 14336, 32, 8, 8192),
}


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, self.head_width = shape.width, shape.width // shape.heads
        kv_width = shape.kv_heads * self.head_width
        self.q, self.k, self.v, self.o, self.gate, self.up = (
            nn.Linear(width, out, bias=False)
            for out in (width, kv_width, kv_width, width, shape.mlp_width, shape.mlp_width)
        )
        self.down = nn.Linear(shape.mlp_width, width, bias=False)
        self.attention_norm, self.mlp_norm = (nn.RMSNorm(width, 1e-5) for _ in range(2))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        h = self.attention_norm(x)
        q, k, v = (part(h).unflatten(2, (-1, self.head_width)) for part in (self.q, self.k, self.v))
        q, k = (torch.addcmul(y * cos, y.roll(self.head_width // 2, -1), sin) for y in (q, k))
        h = functional.scaled_dot_product_attention(
            *(y.transpose(1, 2) for y in (q, k, v)), is_causal=True, enable_gqa=True
        )
        x = x + self.o(h.transpose(1, 2).flatten(2))
        h = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):  # type: ignore[misc]
    """Its embedding is also its head. It takes rows of tokens, and gives their mean loss."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.norm = nn.RMSNorm(shape.width, 1e-5)
        nn.init.normal_(self.embedding.weight, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        inputs, half = tokens[:, :-1], self.layers[0].head_width // 2
        rates = torch.logspace(0, -5, half + 1, device=tokens.device)[:-1]
        angles = torch.arange(inputs.shape[1], device=tokens.device).view(-1, 1, 1) * rates
        cos, sin = angles.cos().bfloat16(), angles.sin().bfloat16()
        rotation = torch.cat((cos, cos), -1), torch.cat((-sin, sin), -1)
        x = self.embedding(inputs)
        for layer in self.layers:
            x = layer(x, *rotation)
        logits = functional.linear(self.norm(x), self.embedding.weight)
        return functional.cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten())


class Trainer:
    """AdamW with clipping. It computes in bf16, and stock PyTorch reduces in fp32."""

    def __init__(self, model: Llama, wrapper: str, order_free: bool) -> None:
        self.ddp = wrapper == "DDP"
        if self.ddp:
            model = DistributedDataParallel(model, gradient_as_bucket_view=not order_free)
        else:
            for part in (*model.layers, model):
                fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
        self.model = model
        self.sum = ts.GradientSum(model) if order_free else None
        cuda = next(model.parameters()).is_cuda
        self.optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=cuda)

    def step(self, batches: Sequence[Tensor]) -> Tensor:
        """Takes this rank's micro-batches, and gives their losses."""
        losses = []
        for tokens in batches:
            quiet = self.ddp and tokens is not batches[-1]
            with self.model.no_sync() if quiet else contextlib.nullcontext():
                with torch.autocast(tokens.device.type, torch.bfloat16, enabled=self.ddp):
                    loss = self.model(tokens)
                (loss if self.sum else loss / len(batches)).backward()
            losses.append(loss.detach())
        if self.sum:
            self.sum.finish(len(batches) * dist.get_world_size())
        (ts if self.sum else nn.utils).clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return torch.stack(losses)
