"""torchtitan's training script, changed to give the same weights on any number of GPUs under FSDP2.

It takes torchtitan's own flags. docs/training.md says which of them it needs.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import truesum.torch as ts
from torch import Tensor
from torchtitan import train


class Trainer(train.Trainer):  # type: ignore[misc]
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        if self.parallel_dims.non_data_parallel_size > 1 or self.parallel_dims.ep_enabled:
            raise ValueError("this script covers only data parallelism")
        self.gradients = ts.GradientSum(self.model_parts[0])
        train.dist_utils.clip_grad_norm_ = self.finish_and_clip
        # All ranks read the same micro-batches, and take turns.
        self.dataloader = self.train_spec.build_dataloader_fn(1, 0, self.tokenizer, config)
        self.checkpointer.states["dataloader"] = self.dataloader

    def finish_and_clip(self, parameters: list[Tensor], max_norm: float, **_: Any) -> Tensor:
        self.gradients.finish()  # torchtitan has divided each loss by all ranks' tokens.
        return ts.clip_grad_norm_(parameters, max_norm)

    def batch_generator(self, loader: Iterable[Any]) -> Iterator[Any]:
        world = self.parallel_dims.world_mesh
        turns = zip(*[iter(loader)] * world.size())
        yield from super().batch_generator(batches[world.get_rank()] for batches in turns)


if __name__ == "__main__":
    train.main(Trainer)
