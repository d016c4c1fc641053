"""Takes gradients from FSDP2, before it would reduce them.

After each micro-batch, an all-to-all gives every rank the gradients for its shard, unrounded and in
the type that they were computed in. It runs while the backward pass does the next group.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule
from torch.distributed.fsdp._fully_shard._fsdp_common import TrainingState
from torch.distributed.fsdp._fully_shard._fsdp_param_group import FSDPParamGroup

from truesum.torch.checks import check_gradient
from truesum.torch.training.section import Section
from truesum.torch.training.slot import Slot


class ShardSlot(Slot):
    def __init__(self, name: str, fsdp_param: Any) -> None:
        super().__init__(name, fsdp_param.padded_sharded_param_size.numel())
        self.fsdp_param = fsdp_param

    @property
    def parameter(self) -> Tensor:
        return self.fsdp_param.sharded_param  # FSDP2 replaces this after to_empty().

    def gradient_in(self, sums: Tensor) -> Tensor:
        fsdp = self.fsdp_param
        shard = sums.as_strided(fsdp.sharded_size, fsdp.contiguous_sharded_stride, self.offset)
        return fsdp.to_sharded_dtensor(shard.cpu() if fsdp.offload_to_cpu else shard)

    def has_gradient(self) -> bool:
        unsharded = getattr(self.fsdp_param, "_unsharded_param", None)
        return unsharded is not None and unsharded.grad is not None

    def take_gradient(self, ranks: int) -> Tensor:
        """Gives it with the ranks' shards along dimension 0, or zeros if this rank has none."""
        fsdp = self.fsdp_param
        dtype = fsdp.param_dtype or fsdp.orig_dtype
        if self.has_gradient():
            gradient = fsdp.unsharded_grad_data.to(dtype)
            fsdp.unsharded_param.grad = None
            self.given += 1
        else:
            gradient = torch.zeros(fsdp._orig_size, dtype=dtype, device=fsdp.device)
        check_gradient(f"the gradient of {self.name}", gradient)
        dim = fsdp.fsdp_placement.dim
        return gradient.contiguous() if dim == 0 else torch.cat(gradient.chunk(ranks, dim))


class _Exchange(NamedTuple):
    slots: Sequence[ShardSlot]
    received: Tensor  # It has a row from each rank.
    work: Any
    last: bool


class ShardedSection(Section):
    def __init__(self, groups: dict[Any, list[ShardSlot]]) -> None:
        slots = [slot for group_slots in groups.values() for slot in group_slots]
        super().__init__(slots, *_home_of(next(iter(groups))))
        self._groups = groups
        self._exchange: _Exchange | None = None
        for group in groups:
            group.__class__, group.truesum_section = _TakenGroup, self

    def take(self, group: Any) -> None:
        slots = [slot for slot in self._groups[group] if slot.parameter.requires_grad]
        # FSDP2 also calls groups that had no part in this backward pass.
        took_part = group._training_state == TrainingState.PRE_BACKWARD
        if not slots or not (took_part or any(slot.has_gradient() for slot in slots)):
            return
        self.flush()
        for slot in slots:
            self.arrive(slot)
        ranks = self._shards.size() if self._shards is not None else 1
        gradients = [slot.take_gradient(ranks) for slot in slots]
        if self._shards is None:
            addresses: dict[Slot, int] = {s: x.data_ptr() for s, x in zip(slots, gradients)}
            self.accumulators().add(gradients[0].dtype, addresses)
            if group.all_reduce_grads:
                self.settle(slots)
            return
        sent = torch._chunk_cat(gradients, 0, ranks)
        gradients.clear()
        received = torch.empty_like(sent)
        work = dist.all_to_all_single(
            received, sent, group=group._reduce_scatter_process_group, async_op=True
        )
        self._exchange = _Exchange(slots, received, work, group.all_reduce_grads)

    def flush(self) -> None:
        exchange, self._exchange = self._exchange, None
        if exchange is None:
            return
        slots, received, work, last = exchange
        work.wait()
        sizes = (slot.elements * received.itemsize for slot in slots)
        addresses = itertools.accumulate(sizes, initial=received.data_ptr())
        self.accumulators().add(received.dtype, dict(zip(slots, addresses)), *received.shape)
        if last:
            self.settle(slots)

    def close(self) -> None:
        for group in self._groups:
            group.__class__ = FSDPParamGroup
            del group.truesum_section
        self._exchange = None
        super().close()


class _TakenGroup(FSDPParamGroup):  # type: ignore[misc]
    """FSDP2's own post_backward() then finds no gradients, and only reshards."""

    truesum_section: ShardedSection

    # Otherwise FSDP2 would reduce zeros, or have autograd add a tied weight's uses in another type.
    reduce_scatter_unused_params = property(lambda _: False, lambda *_: None)
    reduce_grads = property(lambda _: True, lambda *_: None)

    def post_backward(self, *unused: Any) -> None:
        with torch.no_grad():
            self.truesum_section.take(self)
        super().post_backward(*unused)


def _home_of(group: Any) -> tuple[torch.device, Any, Any]:
    """Its device, and the process groups of its replicas and of its shards."""
    mesh = group.mesh_info
    return (
        group.device,
        getattr(mesh, "replicate_process_group", None),
        getattr(mesh, "shard_process_group", None),
    )


def slots_by_home(model: nn.Module) -> list[dict[Any, list[ShardSlot]]]:
    """Gives the argument of each ShardedSection that the model needs."""
    names = {module: name for name, module in model.named_modules()}
    homes: dict[Any, dict[Any, list[ShardSlot]]] = {}
    for module in names:
        if not isinstance(module, FSDPModule):
            continue
        state = module._get_fsdp_state()
        # PyTorch 2.11 has one group for a module, or None.
        several = getattr(state, "_fsdp_param_groups", None)
        for group in filter(None, [state._fsdp_param_group] if several is None else several):
            slots = homes.setdefault(_home_of(group), {})[group] = []
            for fsdp_param in group.fsdp_params:
                info = fsdp_param._module_info
                name = f"{names.get(info.module, '')}.{info.param_name}".lstrip(".")
                slots.append(ShardSlot(name, fsdp_param))
    return list(homes.values())
