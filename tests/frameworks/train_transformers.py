"""Usage: train_transformers.py ddp|fsdp. Hugging Face's Trainer, on a Llama with bf16=True."""

import sys

import rank
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
from verdict import STEPS

# Each set-up's arguments, and the type of its gradients' sums.
SET_UPS = {
    "ddp": ({"ddp_find_unused_parameters": False}, "fp32"),
    "fsdp": (
        {
            "fsdp": True,
            "fsdp_config": {"version": 2, "transformer_layer_cls_to_wrap": ["LlamaDecoderLayer"]},
        },
        "bf16",
    ),
}


def main(set_up):
    rank.start()
    parallelism, gradient_type = SET_UPS[set_up]
    arguments = TrainingArguments(
        output_dir="output",
        bf16=True,
        ddp_backend="nccl",
        max_steps=STEPS,
        per_device_train_batch_size=rank.BATCH,
        learning_rate=1e-3,
        logging_steps=1,
        logging_nan_inf_filter=False,  # The filter would log an earlier loss in place of a NaN.
        disable_tqdm=True,
        report_to=[],
        save_strategy="no",
        **parallelism,
    )
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=rank.VOCABULARY,
        hidden_size=rank.WIDTH,
        intermediate_size=4 * rank.WIDTH,
        num_hidden_layers=rank.LAYERS,
        num_attention_heads=rank.HEADS,
        use_cache=False,
    )
    sequences = map(rank.tokens, range(STEPS * rank.SIZE * rank.BATCH))
    data = [{"input_ids": sequence, "labels": sequence} for sequence in sequences]
    trainer = Trainer(model=LlamaForCausalLM(config), args=arguments, train_dataset=data)
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    rank.finish(losses, gradient_type)


if __name__ == "__main__":
    main(*sys.argv[1:])
