"""The order-free accumulators of many parameters, in one array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from truesum.ops_library import ACCUMULATOR_BYTES, words
from truesum.torch.checks import TYPES
from truesum.torch.launch import launch
from truesum.torch.training.slot import Slot

# Optimizers and collectives are fastest on tensors that start at a multiple of so many elements.
ALIGNMENT = 32


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Accumulators:
    def __init__(self, slots: Sequence[Slot], device: torch.device, ranks: int) -> None:
        """Gives each slot its offset. The whole divides evenly among `ranks`."""
        self.slots, self.device = slots, device
        self.offsets = [0]
        for slot in slots:
            slot.offset = self.offsets[-1]
            self.offsets.append(slot.offset + _round_up(slot.elements, ALIGNMENT))
        self.elements = _round_up(self.offsets[-1], ALIGNMENT * ranks)
        self._memory = torch.zeros(
            (self.elements, ACCUMULATOR_BYTES), dtype=torch.uint8, device=device
        )

    def add(
        self,
        dtype: torch.dtype,
        addresses: dict[Slot, int],
        addends: int = 1,
        stride: int = 0,
    ) -> None:
        """Each address has `addends` gradients for its slot, `stride` elements apart."""
        base = self._memory.data_ptr()
        table: list[int] = []
        for slot in addresses:
            assert slot.offset is not None
            table += (base + slot.offset * ACCUMULATOR_BYTES, slot.elements, slot.addends)
        lists = (words(table), words(list(addresses.values())), len(addresses))
        self._run("truesum_accumulate", TYPES[dtype], *lists, addends, stride)
        for slot in addresses:
            slot.addends += addends

    def clear_unused(self) -> None:
        """An accumulator keeps the last step's sum until its first addend. Reading needs zeros."""
        for slot, offset in zip(self.slots, self.offsets):
            if slot.addends == 0:
                self._memory[offset : offset + slot.elements].zero_()

    def round(self) -> Tensor:
        sums = torch.empty(self.elements, dtype=torch.float32, device=self.device)
        whole = self._range(0, self.elements)
        self._run("truesum_accumulator_round", TYPES[sums.dtype], whole, sums.data_ptr())
        return sums

    def scales(self, first: int, count: int) -> Tensor:
        scales = torch.empty(count, dtype=torch.uint8, device=self.device)
        self._run("truesum_accumulator_scales", self._range(first, count), scales.data_ptr())
        return scales

    def integers(self, first: int, scales: Tensor) -> Tensor:
        integers = torch.empty_like(scales, dtype=torch.int64)
        arrays = (self._range(first, len(scales)), scales.data_ptr(), integers.data_ptr())
        self._run("truesum_accumulator_integers", *arrays)
        return integers

    def round_integers(self, integers: Tensor, scales: Tensor, sums: Tensor) -> None:
        arrays = (integers.data_ptr(), scales.data_ptr(), len(sums), sums.data_ptr())
        self._run("truesum_round_integers", TYPES[sums.dtype], *arrays)

    def _range(self, first: int, count: int) -> Any:
        return words([self._memory.data_ptr() + first * ACCUMULATOR_BYTES, count, 1])

    def _run(self, name: str, *arguments: Any) -> None:
        launch(name, self._memory.get_device(), arguments, shape=())
