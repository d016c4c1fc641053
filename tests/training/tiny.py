"""A tiny model with every awkward kind of parameter, and the ways to spread it over ranks."""

import contextlib
import functools
from typing import NamedTuple

import torch
import torch.distributed as dist
import truesum.torch as ts
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch_case import DEVICE
from torch_ranks import RANKS

MICRO_BATCHES = 12
VOCABULARY = 37
WIDTH = 22  # No number of ranks above 2 divides these.


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH + 1), nn.Linear(2 * WIDTH + 1, WIDTH)
        self.gain = nn.Parameter(torch.ones(1))  # Most ranks' shards of this are empty.

    def forward(self, x):
        return x + self.gain * self.down(self.up(self.norm(x)).tanh())


class Tiny(nn.Module):
    def __init__(self, reentrant=None):
        """`reentrant` chooses a kind of activation checkpointing."""
        super().__init__()
        torch.manual_seed(0)
        self.reentrant = reentrant
        self.embedding, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.head.weight = self.embedding.weight
        self.blocks = nn.ModuleList(Block() for _ in range(2))
        self.blocks[0].up.bias.requires_grad_(False)
        self.unused, self.rare = nn.Parameter(torch.ones(5)), nn.Parameter(torch.ones(WIDTH))
        self.register_buffer("shared", torch.ones(3), persistent=False)
        self.to(DEVICE)

    def forward(self, tokens, rare=False):
        x = self.embedding(tokens[:, :-1])
        for block in self.blocks:
            plain = self.reentrant is None
            x = block(x) if plain else checkpoint(block, x, use_reentrant=self.reentrant)
        logits = self.head(x * self.rare if rare else x)
        return nn.functional.cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten())


def micro_batch(step, index):
    generator = torch.Generator().manual_seed(step * MICRO_BATCHES + index)
    return torch.randint(VOCABULARY, (2, 9), generator=generator).to(DEVICE), index == 1


@functools.cache
def groups():
    """By size, this rank's group, or None if it is in none. Every rank must ask."""
    made = {size: dist.new_subgroups(size)[0] for size in (1, 2)}
    three = dist.new_group([0, 1, 2])
    return {**made, 3: three if dist.get_rank() < 3 else None, RANKS: dist.group.WORLD}


@functools.cache
def mesh(shape):
    if len(shape) == 1:
        return DeviceMesh.from_group(groups()[shape[0]], DEVICE)
    return DeviceMesh(DEVICE, torch.arange(RANKS).view(shape), mesh_dim_names=("copy", "shard"))


class SetUp(NamedTuple):
    wrapper: str  # "plain", "ddp" or "fsdp".
    shape: tuple  # The number of ranks, or for HSDP those of replicas and of shards.

    @property
    def group(self):
        return groups()[RANKS if len(self.shape) > 1 else self.shape[0]]


ALONE = SetUp("plain", (1,))
HSDP = SetUp("fsdp", (2, 2))


def set_ups(wrappers=("plain", "ddp", "fsdp"), sizes=(1, 2, 3, 4)):
    """Those that this rank has a part in."""
    chosen = [SetUp(wrapper, (size,)) for wrapper in wrappers for size in sizes]
    if "fsdp" in wrappers:
        chosen += [HSDP, SetUp("fsdp", (RANKS, 1))]
    return [set_up for set_up in chosen if set_up.group is not None]


def whole(x):
    return x.full_tensor() if hasattr(x, "full_tensor") else x


class Job:
    def __init__(self, set_up, model=None, dtype=None, **fsdp_options):
        """`dtype` is that of FSDP2's parameters. Other set-ups get autocast."""
        self.set_up, self.group = set_up, set_up.group
        self.module = self.model = model or Tiny()
        self.autocast = None if set_up.wrapper == "fsdp" else dtype
        if set_up.wrapper == "ddp":
            self.model = DistributedDataParallel(self.module, process_group=self.group)
        elif set_up.wrapper == "fsdp":
            policy = MixedPrecisionPolicy(dtype, torch.float32)
            for part in (*self.module.blocks, self.module):
                fully_shard(part, mesh=mesh(set_up.shape), mp_policy=policy, **fsdp_options)
        self.sum = ts.GradientSum(self.model, self.group)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.01)

    def share(self, count=MICRO_BATCHES):
        return range(self.group.rank(), count, self.group.size())

    def backward(self, step, indices=None, announce_last=True, scale=lambda loss: loss):
        indices = self.share() if indices is None else indices
        for index in indices:
            last = not announce_last or index == indices[-1]
            if self.set_up.wrapper == "fsdp":
                self.module.set_requires_all_reduce(last)
            quiet = self.set_up.wrapper == "ddp" and not last
            with self.model.no_sync() if quiet else contextlib.nullcontext():
                with torch.autocast(DEVICE, self.autocast, enabled=self.autocast is not None):
                    loss = self.model(*micro_batch(step, index))
                scale(loss).backward()

    def gradients(self):
        """By name, those that exist."""
        named = self.module.named_parameters()
        return {name: whole(p.grad).to(DEVICE) for name, p in named if p.grad is not None}

    def train(self, steps, **options):
        """Gives the weights."""
        for step in steps:
            self.backward(step, **options)
            self.sum.finish(MICRO_BATCHES)
            ts.clip_grad_norm_(self.model.parameters(), 0.5)
            self.optimizer.step()
            self.optimizer.zero_grad()
        return {name: whole(p.detach()).to(DEVICE) for name, p in self.module.named_parameters()}
