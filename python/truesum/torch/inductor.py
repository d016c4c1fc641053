"""Keeps Inductor from miscompiling the code that follows an op which changes its input.

Inductor fuses a tensor's readers with a later write to it, unless they read other elements than it
writes. But it looks for them under the tensor's first name, and each change gives it a new one. So
after such an op, x.add_(x.flip(0)) would read elements that it has already written.
"""

from __future__ import annotations

import functools
from typing import Any


@functools.cache
def guard_readers_after(op: Any) -> None:
    """Forbids those fusions in the graphs that call `op`. Other graphs compile as before."""
    from torch._inductor.scheduler import Scheduler
    from torch._inductor.virtualized import V

    inductors_own = getattr(Scheduler, "fusable_weak_dep", None)
    if inductors_own is None:
        return

    def fusable_weak_dep(self: Any, dependency: Any, reader: Any, writer: Any, *more: Any) -> bool:
        if not inductors_own(self, dependency, reader, writer, *more):
            return False
        names = self.mutation_real_name
        write = next(w for w in writer.read_writes.writes if w.name == dependency.mutating_buf)
        return all(
            type(read) is type(write) and (read.index, read.size) == (write.index, write.size)
            for read in reader.read_writes.reads
            if names.get(read.name) == names[write.name]
        ) or all(node.target is not op for node in V.graph.graph.nodes)

    Scheduler.fusable_weak_dep = fusable_weak_dep  # type: ignore[method-assign, assignment, unused-ignore]
