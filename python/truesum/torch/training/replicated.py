"""Takes whole gradients from autograd, for a plain module or one under DDP."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parallel.distributed import _find_tensors

from truesum.torch.checks import GRADIENT_TYPES, check_gradient
from truesum.torch.training.section import Section, after_backward
from truesum.torch.training.slot import Slot

# Gradients wait until they have so many elements, so that one kernel adds many small ones.
_BATCH_ELEMENTS = 1 << 24


class WholeSlot(Slot):
    def __init__(self, name: str, parameter: Tensor) -> None:
        check_gradient(name, parameter)
        if hasattr(parameter, "placements"):
            raise TypeError(f"truesum: {name} is a DTensor, which only FSDP2 may manage")
        super().__init__(name, parameter.numel())
        self._parameter = parameter
        # Fused optimizers need a gradient in its parameter's order, such as channels-last.
        self.strides = torch.empty_like(parameter, device="meta").stride()

    @staticmethod
    def could_train(parameter: Tensor) -> bool:
        plain = type(parameter) is torch.nn.Parameter and not parameter.is_meta
        return plain and parameter.dtype in GRADIENT_TYPES

    @property
    def parameter(self) -> Tensor:
        return self._parameter

    def gradient_in(self, sums: Tensor) -> Tensor:
        return sums.as_strided(self._parameter.shape, self.strides, self.offset)


class ReplicatedSection(Section):
    def __init__(self, slots: Sequence[WholeSlot], group: dist.ProcessGroup | None) -> None:
        super().__init__(slots, slots[0].parameter.device, group)
        self._held: dict[Slot, Tensor] = {}
        self._held_elements = 0
        # A parameter does not keep its AccumulateGrad node alive, and the hook goes with that.
        self._nodes = [_accumulate_grad(slot.parameter) for slot in slots]
        self._hooks = [
            node.register_prehook(functools.partial(self._take, slot))
            for slot, node in zip(slots, self._nodes)
        ]

    def flush(self) -> None:
        held, self._held, self._held_elements = self._held, {}, 0
        for dtype in {gradient.dtype for gradient in held.values()}:
            addresses = {slot: x.data_ptr() for slot, x in held.items() if x.dtype == dtype}
            self.accumulators().add(dtype, addresses)

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._nodes.clear()
        self._held.clear()
        super().close()

    def begin_last_backward(self, _: Tensor) -> None:
        if not self.in_last_backward:
            self.in_last_backward = True
            after_backward(self._end_last_backward)

    def _end_last_backward(self) -> None:
        """Sends what unused parameters have held up, before the program's next collective."""
        self.in_last_backward = False
        if any(slot.given for slot in self.slots):
            self.on_backward_stream(lambda: self.settle(self.slots))

    def _take(self, slot: WholeSlot, gradients: tuple[Tensor | None]) -> tuple[None]:
        """Gives AccumulateGrad nothing in the gradient's place."""
        (gradient,) = gradients
        if gradient is None:
            return (None,)
        if gradient.layout != torch.strided or gradient.stride() != slot.strides:
            check_gradient(f"the gradient of {slot.name}", gradient)
            gradient = gradient.new_empty_strided(gradient.shape, slot.strides).copy_(gradient)
        if gradient.numel() != slot.elements or gradient.device != self.device:
            raise RuntimeError(f"truesum: {slot.name} has changed its size or device")
        self.arrive(slot)
        if slot in self._held or self._held_elements >= _BATCH_ELEMENTS:
            self.flush()
        self._held[slot] = gradient
        self._held_elements += slot.elements
        slot.given += 1
        if self.in_last_backward:
            self.settle((slot,))
        return (None,)


def _accumulate_grad(parameter: Tensor) -> Any:
    """A frozen parameter gets its node too, in case it is trained later."""
    trainable = parameter.requires_grad
    with torch.inference_mode(False):
        node = torch.autograd.graph.get_gradient_edge(parameter.requires_grad_()).node
    parameter.requires_grad_(trainable)
    return node


class SilencedDdp:
    """Keeps DDP from communicating. A backward pass outside no_sync() counts as a step's last."""

    def __init__(self, ddp: DistributedDataParallel, sections: Sequence[ReplicatedSection]) -> None:
        self._ddp, self._sections = ddp, sections
        self._ddp_forward = ddp.forward
        # Ranks may make different numbers of forward passes, so none may broadcast the buffers.
        ddp.require_forward_param_sync = False
        ddp.forward = torch.compiler.disable(self._forward, recursive=False)

    @staticmethod
    def check(ddp: DistributedDataParallel) -> None:
        for option, used in (
            ("static_graph", ddp.static_graph),
            ("mixed_precision", ddp.mixed_precision is not None),
            ("delay_all_reduce_named_params", ddp._delay_all_reduce_params),
            ("the Python reducer", ddp._use_python_reducer),
            ("a communication hook", ddp._comm_hooks),
        ):
            if used:
                raise ValueError(f"truesum: with {option}, DDP would reduce the gradients too")

    def share_buffers(self) -> None:
        if self._ddp.broadcast_buffers and self._ddp.modules_buffers:
            self._ddp._sync_buffers()

    def close(self) -> None:
        del self._ddp.forward
        if self._ddp.forward != self._ddp_forward:  # Another library had replaced it too.
            self._ddp.forward = self._ddp_forward

    def _forward(self, *arguments: Any, **options: Any) -> Any:
        last = self._ddp.require_backward_grad_sync
        with self._ddp.no_sync():
            output = self._ddp_forward(*arguments, **options)
        for tensor in _find_tensors(output) if last else ():
            for section in self._sections if tensor.grad_fn is not None else ():
                tensor.register_hook(section.begin_last_backward)
        return output
