"""Usage: train_deepspeed.py zero1|zero2|zero3. DeepSpeed's engine, on a bf16 model."""

import sys

import deepspeed
import rank
import torch
from torch import nn
from verdict import STEPS

STAGES = {"zero1": 1, "zero2": 2, "zero3": 3}


def language_model():
    """Predicts each token from the one before it."""
    torch.manual_seed(0)
    layers = [nn.Embedding(rank.VOCABULARY, rank.WIDTH)]
    for _ in range(rank.LAYERS):
        layers += [nn.Linear(rank.WIDTH, 4 * rank.WIDTH), nn.GELU()]
        layers += [nn.Linear(4 * rank.WIDTH, rank.WIDTH), nn.LayerNorm(rank.WIDTH)]
    return nn.Sequential(*layers, nn.Linear(rank.WIDTH, rank.VOCABULARY))


def main(set_up):
    rank.start()
    deepspeed.init_distributed(auto_mpi_discovery=False)
    config = {
        "bf16": {"enabled": True},
        "gradient_clipping": 1.0,  # The norm is a sum too.
        # DeepSpeed's own Adam would have to be compiled first.
        "optimizer": {"type": "AdamW", "params": {"lr": 1e-3, "torch_adam": True}},
        "train_micro_batch_size_per_gpu": rank.BATCH,
        # The default bucket takes 1 GB on each rank.
        "zero_optimization": {"stage": STAGES[set_up], "reduce_bucket_size": 500_000},
    }
    model = language_model()
    engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[
        0
    ]

    losses = []
    for step in range(STEPS):
        first = (step * rank.SIZE + rank.RANK) * rank.BATCH
        text = torch.stack([rank.tokens(first + i) for i in range(rank.BATCH)]).to(engine.device)
        logits = engine(text[:, :-1])
        loss = nn.functional.cross_entropy(logits.float().flatten(0, 1), text[:, 1:].flatten())
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    engine.destroy()
    rank.finish(losses, "bf16")


if __name__ == "__main__":
    main(*sys.argv[1:])
