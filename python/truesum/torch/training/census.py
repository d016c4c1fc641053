"""What the ranks of a section must know of each other at the end of a step, from one small sum."""

from __future__ import annotations

import math
import secrets
import struct
from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from truesum.ops_library import ACCUMULATOR_ADDENDS
from truesum.torch.training.slot import Slot


class Census:
    def __init__(
        self,
        slots: Sequence[Slot],
        arrivals: dict[Slot, int],
        timing: tuple[bool, bool],
        divisor: Tensor,
        groups: Sequence[dist.ProcessGroup],
    ) -> None:
        """Starts the sum. On a GPU, only read() waits for it.

        `timing` is this rank's part in the attributes `late` and `unannounced`.
        """
        self._slots = slots
        self._ranks = math.prod(group.size() for group in groups)
        places = (arrivals.get(slot, len(slots)) for slot in slots)
        counts = [*(slot.given for slot in slots), *places, *[0] * len(slots), *timing]
        counts.append(secrets.randbits(40))
        known = torch.tensor(counts, dtype=torch.int64, device="cpu", pin_memory=divisor.is_cuda)
        bits = divisor.view(1).view(torch.int32)
        values = torch.cat((known.to(divisor.device, non_blocking=True), bits, bits))
        if any(slot.leftover is not None for slot in slots):
            no = torch.zeros_like(divisor, dtype=torch.bool)
            flags = [no if slot.leftover is None else slot.leftover.to(no) for slot in slots]
            values[2 * len(slots) : 3 * len(slots)] = torch.stack(flags)
        for group in groups:
            dist.all_reduce(values[:-1], group=group)  # The last stays this rank's own divisor.
        self._values = values.to("cpu", non_blocking=True)
        self._ready = None
        if divisor.is_cuda:
            self._ready = torch.cuda.current_stream(divisor.device).record_event()

        self.used: list[Slot] = []  # Those for which some rank had a gradient.
        self.by_arrival: list[Slot] = []
        self.late = False  # On some rank a gradient came after the last backward pass.
        self.unannounced = False  # Some rank had no backward pass that was said to be the last.
        self.name = 0  # Random, and the same on all ranks.

    def read(self) -> None:
        """Fills in the attributes, or raises for a misuse on any rank."""
        if self._ready is not None:
            self._ready.synchronize()
        *columns, late, unannounced, self.name, divisors, own_divisor = self._values.tolist()
        count = len(self._slots)
        given, places, leftover = (
            dict(zip(self._slots, columns[i * count : (i + 1) * count])) for i in range(3)
        )
        self.used = [slot for slot in self._slots if given[slot]]
        self.by_arrival = sorted(self._slots, key=places.__getitem__)
        self.late, self.unannounced = late > 0, unannounced > 0
        if not self.used:
            return
        (divisor,) = struct.unpack("f", struct.pack("i", own_divisor))
        check_divisor(divisor)
        if divisors != own_divisor * self._ranks:
            raise ValueError(
                f"truesum: the divisor is {divisor:g} here, and differs on another rank. "
                "It must count all ranks' micro-batches or tokens."
            )
        for slot in self._slots:
            if leftover[slot]:
                raise RuntimeError(
                    f"truesum: the .grad of {slot.name} already held values, which would be "
                    "reduced a second time. Call the model's zero_grad() after each step."
                )
            if given[slot] > ACCUMULATOR_ADDENDS:
                raise ValueError(
                    f"truesum: {slot.name} got {given[slot]} gradients in one step, "
                    f"and the limit is {ACCUMULATOR_ADDENDS}"
                )


def check_divisor(divisor: float) -> None:
    if not 0 < divisor < math.inf:
        raise ValueError(f"truesum: the divisor is {divisor}, but must be positive and finite")
