"""Gives the tensor-parallel group's sums to a team. All other sums go to NCCL, and the preload."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from vllm.distributed import get_tp_group
from vllm.distributed.device_communicators import flashinfer_all_reduce
from vllm.distributed.device_communicators.cuda_communicator import CudaCommunicator
from vllm.platforms import current_platform

import truesum.torch as ts
from truesum.engines import common
from truesum.engines.vllm.hooks import replace


class Communicator(CudaCommunicator):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        job = common.job()
        assert job is not None
        self._takes = job.takes
        self.team: ts.Team | None = None
        # An elastic group has a store of its own, and is unknown to torch.distributed.
        if self.unique_name.startswith("tp:") and options.get("tcp_store_group") is None:
            self.team = job.make_team(self.cpu_group, self.device)

    def all_reduce(self, input_: Tensor) -> Tensor:
        if self.team is None or not self._takes(input_.dtype):
            return super().all_reduce(input_)
        return ts.all_reduce(input_, self.team)

    def reduce_scatter(self, input_: Tensor, dim: int = -1) -> Tensor:
        if self.team is None or not self._takes(input_.dtype):
            return super().reduce_scatter(input_, dim)
        return ts.reduce_scatter(input_.movedim(dim, 0), self.team).movedim(0, dim).contiguous()

    def destroy(self) -> None:
        if self.team is not None:
            self.team.abort()  # Otherwise closing could wait for a rank that has stopped.
            self.team.close()
        super().destroy()


def tensor_parallel_team() -> ts.Team | None:
    return getattr(get_tp_group().device_communicator, "team", None)


def install() -> None:
    # Without a workspace, models that call FlashInfer's all-reduce fall back on the group's.
    # Modules that are loaded already hold the public functions, which call the private one.
    for name in ("get_fi_ar_workspace", "get_fi_ar_quant_workspace", "_create_workspace"):
        replace(flashinfer_all_reduce, name, lambda *_, **__: None)
    replace(current_platform, "get_device_communicator_cls", lambda: f"{__name__}.Communicator")
