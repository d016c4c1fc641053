"""GradientSum: divides a model's parameters into sections, and finishes them."""

from __future__ import annotations

import functools
import sys
import warnings
import weakref
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook

from truesum.torch.training.census import check_divisor
from truesum.torch.training.replicated import ReplicatedSection, SilencedDdp, WholeSlot
from truesum.torch.training.section import Section
from truesum.torch.training.slot import Slot, Unfinished

_OPEN: weakref.WeakSet[GradientSum] = weakref.WeakSet()


class GradientSum:
    """Sums every rank's micro-batch gradients, with bits that depend only on those gradients.

    The model may be plain, or wrapped by DDP or FSDP2. Parameters that no wrapper covers are summed
    over `group`, by default all ranks. Make this last, once the model has its device and type.
    """

    def __init__(self, model: nn.Module, group: dist.ProcessGroup | None = None) -> None:
        if not hasattr(Tensor, "grad_dtype"):
            raise RuntimeError(f"truesum: GradientSum needs PyTorch 2.10, not {torch.__version__}")
        self._model = model
        self._sections: list[Section] = []
        self._wrappers: list[SilencedDdp] = []
        if group is None and dist.is_available() and dist.is_initialized():
            group = dist.group.WORLD
        _check_is_free(model)
        guard = register_optimizer_step_pre_hook(_check_is_finished)
        self._close = weakref.finalize(self, _close_all, guard, self._sections, self._wrappers)
        self._close.atexit = False  # type: ignore[misc]
        try:
            self._take(group)
        except BaseException:
            self._close()
            raise
        _OPEN.add(self)

    def finish(self, divisor: float | Tensor = 1) -> None:
        """Sets each .grad to the sum of all gradients since the last call, over `divisor`.

        Every rank calls this once a step, with the same divisor.
        """
        if not self._close.alive:
            raise RuntimeError("truesum: this GradientSum is closed")
        if not isinstance(divisor, Tensor):
            check_divisor(divisor)
        elif divisor.numel() != 1:
            raise ValueError(f"truesum: the divisor has {divisor.numel()} elements, and needs one")
        if not torch.are_deterministic_algorithms_enabled():
            _warn_of_nondeterminism()
        known = {id(slot.parameter) for slot in self._slots()}
        for parameter in self._model.parameters():
            if id(parameter) not in known and parameter.grad is not None:
                raise RuntimeError("truesum: the model has a parameter newer than its GradientSum")
        with torch.no_grad():
            found = [section.finish(divisor) for section in self._sections]
            # Only now have all ranks sent the same buckets.
            for wrapper in self._wrappers:
                wrapper.share_buffers()
        if not any(found):
            raise RuntimeError(
                "truesum: no rank has a gradient for finish(). Either it has reduced them already, "
                "or the model was converted or moved after its GradientSum was made."
            )

    def close(self) -> None:
        """Gives the model back to PyTorch, and frees the accumulators. So does deleting this."""
        self._close()
        _OPEN.discard(self)

    def _slots(self) -> list[Slot]:
        return [slot for section in self._sections for slot in section.slots]

    def _take(self, group: dist.ProcessGroup | None) -> None:
        left = {id(p): (name, p) for name, p in self._model.named_parameters()}
        if "torch.distributed.fsdp" in sys.modules:  # Importing it takes a second.
            from truesum.torch.training import sharded

            self._sections += map(sharded.ShardedSection, sharded.slots_by_home(self._model))
            for slot in self._slots():
                left.pop(id(slot.parameter), None)
        for ddp in self._model.modules():
            if isinstance(ddp, DistributedDataParallel):
                SilencedDdp.check(ddp)
                ignored = ddp.parameters_to_ignore
                own = [p for name, p in ddp.module.named_parameters() if name in ignored]
                self._replicate([left.pop(id(p)) for p in own if id(p) in left], None)
                shared = [left.pop(id(p)) for p in ddp.parameters() if id(p) in left]
                self._wrappers.append(SilencedDdp(ddp, self._replicate(shared, ddp.process_group)))
        self._replicate(left.values(), group)

    def _replicate(
        self, parameters: Iterable[tuple[str, Tensor]], group: dist.ProcessGroup | None
    ) -> list[ReplicatedSection]:
        by_device: dict[torch.device, list[WholeSlot]] = {}
        for name, parameter in parameters:
            # A frozen one may be of any kind, such as quantised.
            if parameter.requires_grad or WholeSlot.could_train(parameter):
                by_device.setdefault(parameter.device, []).append(WholeSlot(name, parameter))
        sections = [ReplicatedSection(slots, group) for slots in by_device.values()]
        self._sections += sections
        return sections


def _check_is_free(model: nn.Module) -> None:
    taken = {id(slot.parameter) for other in _OPEN for slot in other._slots()}
    for name, parameter in model.named_parameters():
        if id(parameter) in taken:
            raise ValueError(
                f"truesum: another GradientSum has {name}, and it would be reduced a second time. "
                "Call that one's close() first."
            )
    if any(type(module).__name__ == "FullyShardedDataParallel" for module in model.modules()):
        raise TypeError("truesum: GradientSum takes FSDP2's fully_shard, but not the older FSDP")


def _check_is_finished(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """An optimizer would count the step and decay the weights before it met a gradient."""
    for group in optimizer.param_groups:
        if any(isinstance(parameter.grad, Unfinished) for parameter in group["params"]):
            Unfinished.refuse()


def _close_all(guard: Any, *lists: list[Any]) -> None:
    guard.remove()
    for parts in lists:
        while parts:
            parts.pop().close()


@functools.cache
def _warn_of_nondeterminism() -> None:
    warnings.warn(
        "truesum: without torch.use_deterministic_algorithms(True), a micro-batch's gradient may "
        "differ from run to run, and then so do the weights",
        stacklevel=3,
    )
