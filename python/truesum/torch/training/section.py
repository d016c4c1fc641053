"""The parameters that are summed over the same ranks, from a step's first gradient to finish().

A subclass takes each gradient from autograd or FSDP2, and adds it to its accumulator. Replicas
merge their accumulators once a step. If in the step before every rank's wrapper said rightly which
backward pass was the last, and all have reached it, buckets leave during that one. If more
gradients come after all, finish() merges again. Either way every rank makes the same collectives.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, Callable

import torch
import torch.distributed as dist
from torch import Tensor

from truesum.torch.training.accumulators import Accumulators
from truesum.torch.training.census import Census
from truesum.torch.training.reduction import Reduction
from truesum.torch.training.roll_call import RollCall
from truesum.torch.training.slot import Slot


def after_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def unless_alone(group: dist.ProcessGroup | None) -> dist.ProcessGroup | None:
    return group if group is not None and group.size() > 1 else None


class Section:
    def __init__(
        self,
        slots: Sequence[Slot],
        device: torch.device,
        replicas: dist.ProcessGroup | None,
        shards: dist.ProcessGroup | None = None,
    ) -> None:
        self.slots = list(reversed(slots))  # Gradients tend to come in this order.
        self.device = device
        self._replicas, self._shards = unless_alone(replicas), unless_alone(shards)
        self._stream: Any = None  # That of the backward pass.
        self._side_stream = None
        if device.type == "cuda" and self._replicas is not None:
            self._side_stream = torch.cuda.Stream(device, priority=-1)
        self._accumulators: Accumulators | None = None
        self._first_step = True
        self._roll_call: RollCall | None = None  # In a step whose buckets may leave early.
        self._checked_divisor: float | None = None
        self._reduction: Reduction | None = None
        self._reset()

    def _reset(self) -> None:
        if self._reduction is not None:
            self._reduction.join()
            self._reduction = None
        for slot in self.slots:
            slot.reset()
        self._in_step = self._late = self.in_last_backward = False
        self._task: int | None = None
        self._arrivals: dict[Slot, int] = {}
        self._settled: set[Slot] = set()
        self._ready = 0  # So many of the accumulators' slots in a row are settled.

    def flush(self) -> None:
        """Adds the gradients that the subclass has held back."""
        raise NotImplementedError

    def close(self) -> None:
        """Leaves the parameters to PyTorch again."""
        self._reset()
        self._accumulators = None

    def finish(self, divisor: float | Tensor) -> bool:
        """Sets .grad. Returns whether any rank had a gradient."""
        try:
            return self._finish(divisor)
        finally:
            self._reset()

    def arrive(self, slot: Slot) -> None:
        """A subclass calls this before it takes anything for a slot."""
        task = torch._C._current_graph_task_id()
        if task != self._task:
            self._begin_backward(task)
        if slot.offset is None:
            raise RuntimeError(f"truesum: {slot.name} was unfrozen in the middle of a step")
        if not slot.is_open():
            self._inspect(slot)
            slot.open()
        self._arrivals.setdefault(slot, len(self._arrivals))
        self._late |= slot in self._settled

    def settle(self, slots: Iterable[Slot]) -> None:
        """Says that these expect no more gradients in this step, and sends what that completes."""
        self._settled.update(slots)
        if self._roll_call is not None and self._roll_call.all_are_present():
            self._send_settled()

    def accumulators(self) -> Accumulators:
        """A step's first call lays them out for the parameters that are not frozen."""
        if self._accumulators is None or not self._in_step:
            trainable = [slot for slot in self.slots if slot.parameter.requires_grad]
            if self._accumulators is None or trainable != self._accumulators.slots:
                self._accumulators = None  # This frees the memory first.
                for slot in self.slots:
                    slot.offset = None
                ranks = self._replicas.size() if self._replicas is not None else 1
                self._accumulators = Accumulators(trainable, self.device, ranks)
            self._in_step = True
        return self._accumulators

    def on_backward_stream(self, work: Callable[[], None]) -> None:
        """For the end of a backward pass, which runs on its caller's stream."""
        with self._stream or contextlib.nullcontext():
            work()
        if self._stream is not None:
            torch.cuda.current_stream(self.device).wait_stream(self._stream)

    def _begin_backward(self, task: int) -> None:
        if self.device.type == "cuda":
            if torch.cuda.is_current_stream_capturing():
                raise RuntimeError(
                    "truesum: a CUDA graph of backward() would hide its replays from GradientSum. "
                    "Use torch.cuda.make_graphed_callables or torch.compile."
                )
            self._stream = torch.cuda.current_stream(self.device)
        self.accumulators()
        self._task = task
        if task >= 0:
            after_backward(lambda: self.on_backward_stream(self.flush))

    def _inspect(self, slot: Slot) -> None:
        if slot.inspect():
            self.flush()
            slot.reset()
            self._late |= slot in self._settled

    def _send_settled(self) -> None:
        accumulators = self.accumulators()
        order = accumulators.slots
        while self._ready < len(order) and order[self._ready] in self._settled:
            self._ready += 1
        # The last bucket has nothing to overlap. Behind the census, it hides the wait for that.
        end = min(accumulators.offsets[self._ready], accumulators.elements - 1)
        if self._started_reduction().has_bucket(end):
            self.flush()
            if self._ready == len(order):
                accumulators.clear_unused()
            self._started_reduction().send(end)

    def _started_reduction(self) -> Reduction:
        if self._reduction is None:
            assert self._replicas is not None
            self._reduction = Reduction(self.accumulators(), self._replicas, self._side_stream)
        return self._reduction

    def _finish(self, divisor: float | Tensor) -> bool:
        self.flush()
        slots = self.accumulators().slots
        if not slots:
            return False
        for slot in slots:
            if not slot.is_open():
                self._inspect(slot)
        groups = [group for group in (self._shards, self._replicas) if group is not None]
        timing = (self._late, not self._settled)
        if self._roll_call is not None:
            self._roll_call.leave()
            self._settled.update(slots)
            self._send_settled()  # Other ranks may have sent these buckets already.
        if isinstance(divisor, Tensor):
            number, scalar = None, divisor.to(self.device, torch.float32).reshape(())
        else:
            number, scalar = (
                divisor,
                torch.full((), divisor, dtype=torch.float32, device=self.device),
            )
        census = Census(slots, self._arrivals, timing, scalar, groups)
        gradients = self._gradients(scalar)

        if not self._is_routine(slots, number):
            self._checked_divisor = None
            early, self._roll_call = self._roll_call, None
            census.read()
            if early is not None:
                early.close()
                if census.late:
                    self._reduction = None
                    gradients.clear()
                    gradients = self._gradients(scalar)
            gradients = {slot: gradients[slot] for slot in census.used}
            self._learn(census)
            self._checked_divisor = number
        for slot, gradient in gradients.items():
            slot.parameter.grad = gradient
        return bool(gradients)

    def _is_routine(self, slots: Sequence[Slot], divisor: float | None) -> bool:
        """Reading the census waits for the GPU. A rank with a misuse to find always reads it."""
        if self.device.type == "cpu" or self._replicas is not None:
            return False
        unchanged = divisor is not None and divisor == self._checked_divisor
        return unchanged and all(slot.given and slot.leftover is None for slot in slots)

    def _gradients(self, divisor: Tensor) -> dict[Slot, Tensor]:
        accumulators = self.accumulators()
        accumulators.clear_unused()
        alone = self._replicas is None
        sums = accumulators.round() if alone else self._started_reduction().finish()
        torch._foreach_div_([sums], divisor)
        typed = {dtype: sums.to(dtype) for dtype in {slot.dtype for slot in accumulators.slots}}
        return {slot: slot.gradient_in(typed[slot.dtype]) for slot in accumulators.slots}

    def _learn(self, census: Census) -> None:
        if self._replicas is None:
            return
        if not (census.late or census.unannounced):
            self._roll_call = RollCall(self._replicas, census.name)
        if self._first_step:
            self.slots = census.by_arrival + [slot for slot in self.slots if slot.offset is None]
        self._first_step = False
