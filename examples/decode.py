"""Greedy decoding of a small Llama model, split over the ranks by tensor parallelism.

Run it twice, to compare NCCL's sums with truesum's. It needs PyTorch and transformers.

    torchrun --nproc-per-node 3 decode.py
    truesum run -- torchrun --nproc-per-node 3 decode.py

The ranks must divide the model's key-value heads, of which the default model has 3.
"""

from __future__ import annotations

import argparse
import os
import time

import torch
import torch.distributed as dist
import transformers
from torch import Tensor
from torch.nn import functional

BATCH = 16
LENGTH = 128


class Shard:
    """This rank's part of each layer. Two all-reduces a layer add the parts up."""

    def __init__(self, name: str) -> None:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
        if model.config.num_key_value_heads % dist.get_world_size() != 0:
            raise SystemExit(f"the ranks must divide {model.config.num_key_value_heads} heads")
        self.model, self.head = model.model.cuda(), model.lm_head.cuda()
        for path, module in self.model.named_modules():
            if isinstance(module, torch.nn.Linear):
                dim = 1 if path.endswith(("o_proj", "down_proj")) else 0
                parts = module.weight.tensor_split(dist.get_world_size(), dim)
                module.weight = torch.nn.Parameter(parts[dist.get_rank()].contiguous())
        self.width = self.model.layers[0].self_attn.head_dim
        heads = model.config.num_key_value_heads // dist.get_world_size()
        shape = (len(self.model.layers), 2, BATCH, heads, LENGTH, self.width)
        self.cache = self.head.weight.new_zeros(shape)

    def attend(self, layer: int, x: Tensor, position: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        attention, (keys, values) = self.model.layers[layer].self_attn, self.cache[layer]
        q, k, v = (
            project(x).view(BATCH, -1, 1, self.width)
            for project in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        q, k = transformers.models.llama.modeling_llama.apply_rotary_pos_emb(q, k, cos, sin)
        keys.index_copy_(2, position, k)
        values.index_copy_(2, position, v)
        seen = torch.arange(LENGTH, device=x.device)[None] <= position
        mixed = functional.scaled_dot_product_attention(q, keys, values, seen, enable_gqa=True)
        return attention.o_proj(mixed.flatten(1))

    def step(self, tokens: Tensor, position: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each sequence's next token, and all of its reduced activations."""
        x, sums = self.model.embed_tokens(tokens), []
        cos, sin = self.model.rotary_emb(x, position[None])

        def summed(part: Tensor) -> Tensor:
            dist.all_reduce(part)
            sums.append(part)
            return part

        for index, layer in enumerate(self.model.layers):
            x = x + summed(self.attend(index, layer.input_layernorm(x), position, cos, sin))
            x = x + summed(layer.mlp(layer.post_attention_layernorm(x)))
        return self.head(self.model.norm(x)).argmax(-1), torch.cat(sums, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--prompt", default="The sum of many small numbers")
    arguments = parser.parse_args()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    dist.init_process_group("nccl")
    shard = Shard(arguments.model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    prompt = torch.tensor(tokenizer.encode(arguments.prompt)[:LENGTH]).cuda()

    tokens, position = prompt.new_zeros(BATCH), prompt.new_zeros(1)
    shard.step(tokens, position)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        following, sums = shard.step(tokens, position)

    def decode(slot: int) -> tuple[Tensor, Tensor]:
        """Puts the prompt at this place in the batch, among sequences of random tokens."""
        text = torch.randint(len(tokenizer), (LENGTH + 1, BATCH)).cuda()
        text[: len(prompt), slot] = prompt
        activations = []
        for at in range(LENGTH):
            tokens.copy_(text[at])
            position.fill_(at)
            graph.replay()
            activations.append(sums[slot].clone())
            if at + 1 >= len(prompt):
                text[at + 1] = following
        return text[:, slot].cpu(), torch.stack(activations[: len(prompt)]).view(torch.int16)

    first_text, first_bits = decode(0)
    start = time.perf_counter()
    others = [decode(slot) for slot in (5, 10, BATCH - 1)]
    speed = len(others) * LENGTH * BATCH / (time.perf_counter() - start)
    changed = max((bits != first_bits).float().mean().item() for _, bits in others)
    same = all(torch.equal(text, first_text) for text, _ in others)
    if dist.get_rank() == 0:
        print(repr(tokenizer.decode(first_text[:40])))
        print(f"{speed:,.0f} tokens a second, in a batch of {BATCH}")
        print(
            f"Elsewhere in another batch, {changed:.1%} of the prompt's reduced activations change,"
        )
        print("and the text", "stays the same." if same else "changes.")
    graph.reset()  # NCCL waits for the graphs that use a communicator before it destroys that.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
