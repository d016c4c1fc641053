"""Usage: train_torchtitan.py SET_UP [FLAG]... torchtitan's own main(), on its debugging Llama 3."""

import json
import runpy
import sys
from pathlib import Path

import rank
from tokenizers import Tokenizer, models, pre_tokenizers
from verdict import STEPS

SET_UPS = {
    "fsdp": [],
    "same_weights": ["--debug.deterministic", f"--training.global_batch_size={12 * rank.BATCH}"],
}


def write_tokenizer(folder):
    """Its words are the numbers that rank.tokens() gives."""
    marks = {"bos_token": "<begin>", "eos_token": "<end>"}
    words = [*map(str, range(rank.VOCABULARY)), *marks.values()]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(marks))
    return folder


def write_data(folder):
    sequences = map(rank.tokens, range(24 * STEPS * rank.BATCH))
    lines = [json.dumps({"text": " ".join(map(str, tokens.tolist()))}) for tokens in sequences]
    folder.mkdir()
    (folder / "train.jsonl").write_text("\n".join(lines))
    return folder


def main(set_up, *flags):
    rank.start()
    # Each rank writes its own copy of the files, so that none has to wait for another.
    options = {
        "model.name": "llama3",
        "model.flavor": "debugmodel",
        "model.hf_assets_path": write_tokenizer(Path(f"tokenizer-{rank.RANK}")),
        "training.dataset": "c4_test",  # The loader that reads a local folder.
        "training.dataset_path": write_data(Path(f"data-{rank.RANK}")),
        "training.local_batch_size": rank.BATCH,
        "training.seq_len": rank.CONTEXT,
        "training.steps": STEPS,
        "lr_scheduler.warmup_steps": 1,
        "metrics.log_freq": 1,  # Logging sums the loss over the ranks.
        "parallelism.data_parallel_shard_degree": rank.SIZE,
    }
    sys.argv[1:] = [f"--{name}={value}" for name, value in options.items()]
    sys.argv += [*SET_UPS[set_up], *flags]
    # torchtitan takes its copy of the arguments when it is imported.
    from torchtitan import train

    losses, base = [], train.Trainer
    if set_up == "same_weights":
        example = Path(__file__).parents[2] / "examples/torchtitan_same_weights.py"
        base = runpy.run_path(str(example))["Trainer"]

    class Trainer(base):
        def forward_backward_step(self, **batch):
            loss = super().forward_backward_step(**batch)
            losses.append(loss.detach())
            return loss

    train.main(Trainer)
    rank.finish(losses, "fp32")


if __name__ == "__main__":
    main(*sys.argv[1:])
