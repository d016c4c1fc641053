"""Decides, alike on all replicas, whether a step's buckets may leave before finish().

A rank without a last backward pass cannot send its buckets then. Its next collective may be the
program's, which would pair with the others' first bucket. So this asks through the group's store.
"""

from __future__ import annotations

import contextlib
import datetime

import torch.distributed as dist

# A longer wait than this costs a step only its overlap.
_PATIENCE = datetime.timedelta(seconds=2)


class RollCall:
    def __init__(self, group: dist.ProcessGroup, name: int) -> None:
        """All ranks give the same name, which is new for each step."""
        self._group, self._store = group, group.get_group_store()
        prefix = f"truesum/{dist.get_global_rank(group, 0)}/{name}"
        self._count_key, self._result_key = f"{prefix}/count", f"{prefix}/result"
        self._result: bytes | None = None

    def all_are_present(self) -> bool:
        """A rank asks this in its last backward pass."""
        if self._result is None:
            complete = self._store.add(self._count_key, 1) == self._group.size()
            if not complete:
                with contextlib.suppress(RuntimeError):
                    self._store.wait([self._result_key], _PATIENCE)
            self._propose("all" if complete else "some")
        return self._result == b"all"

    def leave(self) -> None:
        """A rank that gets to finish() without asking is absent, and none need wait for it."""
        if self._result is None:
            self._propose("some")

    def close(self) -> None:
        """For when every rank has reached finish()."""
        if self._group.rank() == 0:
            self._store.delete_key(self._count_key)
            self._store.delete_key(self._result_key)

    def _propose(self, result: str) -> None:
        """The first proposal of any rank stands."""
        self._result = self._store.compare_set(self._result_key, "", result)
