"""Usage: train_megatron.py data_parallel|tensor_parallel. Megatron's own pretrain(), on a GPT."""

import sys

import rank
import torch
from megatron.core.datasets import utils as dataset_utils
from megatron.core.enums import ModelType
from megatron.training import argument_utils, arguments, global_vars, pretrain
from verdict import STEPS

# Each set-up's tensor-parallel size, and its flags. The first all-reduces its gradients, and the
# second reduce-scatters them.
SET_UPS = {"data_parallel": (1, ""), "tensor_parallel": (2, "--use-distributed-optimizer")}

# These do without Transformer Engine, Apex and kernels that would have to be compiled.
PLAIN_PYTORCH = """
    --transformer-impl local --no-persist-layer-norm --no-gradient-accumulation-fusion
    --no-masked-softmax-fusion --no-bias-gelu-fusion --no-bias-swiglu-fusion
    --no-bias-dropout-fusion --no-rope-fusion
"""


def flags(set_up):
    tensor_ranks, own = SET_UPS[set_up]
    return f"""
        --bf16 --tensor-model-parallel-size {tensor_ranks} {own} {PLAIN_PYTORCH}
        --num-layers {rank.LAYERS} --hidden-size {rank.WIDTH} --num-attention-heads {rank.HEADS}
        --seq-length {rank.CONTEXT} --max-position-embeddings {rank.CONTEXT}
        --micro-batch-size {rank.BATCH} --global-batch-size {rank.BATCH * rank.SIZE // tensor_ranks}
        --mock-data --tokenizer-type NullTokenizer --vocab-size {rank.VOCABULARY} --num-workers 0
        --train-iters {STEPS} --lr 1e-3 --eval-iters 0 --eval-interval {10 * STEPS}
        --log-interval 1 --no-one-logger
    """.split()


def datasets(sample_counts, vp_stage=None):
    """For training, validation and testing."""
    return [rank.tokens(i, rank.CONTEXT + 1) for i in range(sample_counts[0])], None, None


# Otherwise only the first of the tensor-parallel ranks would get data.
datasets.is_distributed = True


def main(set_up):
    rank.start()
    # This runs make, but the wheel has the built helpers and no Makefile.
    dataset_utils.compile_helpers = lambda: None
    losses = []

    def total_loss(token_losses):
        total = token_losses.float().sum()
        count = torch.tensor(token_losses.numel(), dtype=torch.int, device=total.device)
        losses.append(total.detach() / count)
        return total, count, {"lm loss": torch.stack([total.detach(), count.float()])}

    def forward_step(batches, model):
        text = next(batches).cuda()
        inputs, labels = text[:, :-1].contiguous(), text[:, 1:].contiguous()
        places = torch.arange(rank.CONTEXT, device=text.device)
        later = places > places.view(1, 1, -1, 1)
        return model(inputs, places.expand_as(inputs), later, labels=labels), total_loss

    sys.argv[1:] = flags(set_up)
    parsed = arguments.parse_and_validate_args()
    model_config = argument_utils.gpt_config_from_args(parsed)
    config = argument_utils.pretrain_cfg_container_from_args(parsed, model_config)
    global_vars.set_run_config(config)
    pretrain(config, datasets, ModelType.encoder_or_decoder, forward_step)
    rank.finish(losses, "fp32")


if __name__ == "__main__":
    main(*sys.argv[1:])
