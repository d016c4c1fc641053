"""Merges the accumulators of ranks that hold the same parameters, a bucket at a time.

Ranks take the maximum of each element's scale, reduce-scatter its integers at that scale, round
their part, and gather the parts. These are ordinary collectives, so the back end chooses their
routes. An element costs 14 bytes in a ring, and the accumulators stay as they are.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from truesum.torch.training.accumulators import ALIGNMENT, Accumulators

BUCKET_ELEMENTS = 1 << 24

# Later releases of PyTorch have new names for these, and warn of the old.
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor


class Reduction:
    def __init__(self, accumulators: Accumulators, group: dist.ProcessGroup, stream: Any) -> None:
        """On a GPU, `stream` is one that the backward pass does not use. On the CPU it is None."""
        self._accumulators, self._group, self._stream = accumulators, group, stream
        unit = ALIGNMENT * group.size()
        self._bucket_elements: int = max(BUCKET_ELEMENTS // unit, 1) * unit
        self._sent = 0
        self._running: list[Iterator[bool]] = []
        self._sums = torch.empty(
            accumulators.elements, dtype=torch.float32, device=accumulators.device
        )

    def has_bucket(self, end: int) -> bool:
        """Whether one that has not been sent lies wholly in front of element `end`."""
        return self._sent < self._next_end() <= end

    def send(self, end: int) -> None:
        """Starts all such buckets."""
        while self.has_bucket(end):
            bucket = self._reduce(self._sent, self._next_end())
            self._sent = self._next_end()
            if self._stream is None:
                # Waiting blocks this thread, so each collective may run until the next bucket.
                self._running.append(bucket)
                self._advance()
            else:
                self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
                with self._stream:
                    all(bucket)

    def finish(self) -> torch.Tensor:
        self.send(self._accumulators.elements)
        while self._running:
            self._advance()
        self.join()
        return self._sums

    def join(self) -> None:
        """After this, the current stream may use or free the sums."""
        if self._stream is not None:
            torch.cuda.current_stream(self._stream.device).wait_stream(self._stream)

    def _next_end(self) -> int:
        return min(self._sent + self._bucket_elements, self._accumulators.elements)

    def _advance(self) -> None:
        self._running = [bucket for bucket in self._running if next(bucket, False)]

    def _reduce(self, first: int, end: int) -> Iterator[bool]:
        """Yields while each of its collectives runs."""
        accumulators, group = self._accumulators, self._group
        scales = accumulators.scales(first, end - first)
        yield from _during(dist.all_reduce(scales, dist.ReduceOp.MAX, group, async_op=True))

        integers = accumulators.integers(first, scales)
        sums = self._sums[first:end]
        own_scales, own_integers, own_sums = (
            x.view(group.size(), -1)[group.rank()] for x in (scales, integers, sums)
        )
        yield from _during(_reduce_scatter(own_integers, integers, group=group, async_op=True))

        accumulators.round_integers(own_integers, own_scales, own_sums)
        yield from _during(_all_gather(sums, own_sums, group, async_op=True))


def _during(work: Any) -> Iterator[bool]:
    yield True
    work.wait()
