"""Writes models with seeded random weights, and a tokenizer whose words are the tokens' numbers.

An engine's dummy weights would not do, since it fills each shard by itself.
"""

import json
from dataclasses import dataclass

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers


@dataclass(frozen=True)
class Model:
    family: str = "Llama"  # Qwen2 adds biases to q, k and v, and Qwen3 norms to q and k.
    layers: int = 2
    hidden: int = 2048
    intermediate: int = 6144
    heads: int = 16
    kv_heads: int = 8
    head_size: int = 128
    vocabulary: int = 32000
    tied: bool = False
    biases: bool = False  # In every layer of a Llama.

    def shapes(self):
        hidden, wide = self.hidden, self.intermediate
        q, kv = self.heads * self.head_size, self.kv_heads * self.head_size
        products = {
            "self_attn.q_proj": (q, hidden),
            "self_attn.k_proj": (kv, hidden),
            "self_attn.v_proj": (kv, hidden),
            "self_attn.o_proj": (hidden, q),
            "mlp.gate_proj": (wide, hidden),
            "mlp.up_proj": (wide, hidden),
            "mlp.down_proj": (hidden, wide),
        }
        weights = {**products, "input_layernorm": (hidden,), "post_attention_layernorm": (hidden,)}
        if self.family == "Qwen3":
            weights |= {f"self_attn.{name}_norm": (self.head_size,) for name in "qk"}
        biased = list(products)[: 3 if self.family == "Qwen2" else None if self.biases else 0]
        layer = {f"{name}.weight": shape for name, shape in weights.items()}
        layer |= {f"{name}.bias": products[name][:1] for name in biased}

        tables = ["model.embed_tokens"] + ([] if self.tied else ["lm_head"])
        shapes = {f"{name}.weight": (self.vocabulary, hidden) for name in tables}
        for index in range(self.layers):
            shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
        return shapes | {"model.norm.weight": (hidden,)}

    def config(self):
        return {
            "architectures": [f"{self.family}ForCausalLM"],
            "model_type": self.family.lower(),
            "num_hidden_layers": self.layers,
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_size,
            "vocab_size": self.vocabulary,
            "tie_word_embeddings": self.tied,
            "attention_bias": self.biases,
            "mlp_bias": self.biases,
            "max_position_embeddings": 4096,
            "rms_norm_eps": 1e-6,
            "hidden_act": "silu",
            "dtype": "bfloat16",
            "bos_token_id": 1,
            "eos_token_id": 2,
        }

    def write(self, folder, **config):
        """`config` adds to config.json. Returns the folder."""
        folder.mkdir(parents=True)
        generator = torch.Generator().manual_seed(0)
        # Each weight is a random stretch of one pool, which is far quicker than drawing them all.
        shapes = {name: torch.Size(shape) for name, shape in self.shapes().items()}
        longest = max(shape.numel() for shape in shapes.values())
        pool = (torch.randn(2 * longest, generator=generator) * 0.02).bfloat16()
        weights = {}
        for name, shape in shapes.items():
            start = int(torch.randint(longest, (), generator=generator))
            weight = pool[start : start + shape.numel()].view(shape)
            weights[name] = weight + 1 if name.endswith("norm.weight") else weight.clone()
        save_file(weights, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(self.config() | config))

        words = {str(token): token for token in range(self.vocabulary)}
        tokenizer = Tokenizer(models.WordLevel(words, unk_token="0"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.save(str(folder / "tokenizer.json"))
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "2"}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        return folder


# Throughput is measured on a Llama with the layers of Qwen3-1.7B.
BENCHMARK = Model(layers=28)
