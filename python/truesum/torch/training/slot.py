"""What a GradientSum keeps for one parameter, and what it leaves in its .grad."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from torch import Tensor


class Unfinished(Tensor):  # type: ignore[misc]
    """Stands in .grad until finish(), so that no optimizer, clipping or reduction can run early."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> NoReturn:
        cls.refuse()

    @staticmethod
    def refuse() -> NoReturn:
        raise RuntimeError(
            "truesum: a gradient was used before GradientSum.finish(). Call that after the last "
            "backward pass, and before clipping or stepping. Nothing else may reduce the "
            "gradients, so under DDP or FSDP2, give GradientSum the wrapped model."
        )

    def __repr__(self, **_: Any) -> str:
        return "<a gradient that awaits GradientSum.finish()>"


class Slot:
    """A subclass says which parameter it is, and how its gradient lies in memory."""

    def __init__(self, name: str, elements: int) -> None:
        self.name = name
        self.elements = elements  # Of this rank's accumulator.
        self.offset: int | None = None  # Among its section's accumulators, unless it is frozen.
        self.addends = 0  # In that accumulator. Under FSDP2, some are other ranks'.
        self.given = 0  # The gradients that this rank has computed in this step.
        self.leftover: Tensor | None = None  # Whether .grad held values when the step began.
        self._unfinished: Tensor | None = None

    @property
    def parameter(self) -> Tensor:
        raise NotImplementedError

    @property
    def dtype(self) -> torch.dtype:
        return self.parameter.grad_dtype or self.parameter.dtype

    def gradient_in(self, sums: Tensor) -> Tensor:
        """This parameter's part of its section's sums."""
        raise NotImplementedError

    def inspect(self) -> bool:
        """Notes any values in .grad. Returns whether zero_grad() has thrown this step's away."""
        gradient = self.parameter.grad
        if gradient is None:
            return self.addends + self.given > 0
        if gradient is not self._unfinished:
            self.leftover = getattr(gradient, "_local_tensor", gradient).any()
        return False

    def is_open(self) -> bool:
        return self._unfinished is not None and self.parameter.grad is self._unfinished

    def open(self) -> None:
        parameter = self.parameter
        if self._unfinished is None:
            self._unfinished = Tensor._make_wrapper_subclass(
                Unfinished, parameter.shape, dtype=self.dtype, device=parameter.device
            )
        parameter.grad = self._unfinished

    def reset(self) -> None:
        self.addends = self.given = 0
        self.leftover = None
        if self.is_open():
            self.parameter.grad = None
