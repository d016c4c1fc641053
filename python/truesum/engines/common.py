"""What the engines' plugins share: whether to act, the number of segments, and their messages.

An engine loads its plugins in every job, so this module does not import PyTorch.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from truesum import library, settings, witness
from truesum.errors import CommandError

if TYPE_CHECKING:
    import torch

    from truesum.torch import Team

_USUAL_SEGMENTS = 8


class Refusal(RuntimeError):
    """Why --invariant cannot keep its promise, as in Refusal("the model has experts")."""

    def __str__(self) -> str:
        return f"truesum: --invariant cannot give the same bits here: {super().__str__()}"


@functools.cache
def warn(message: str) -> None:
    """Writes each message once. The engines' logging would hide the records of other packages."""
    print(f"truesum: {message}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def keeping_variables(*prefixes: str) -> Iterator[None]:
    """Undoes the block's changes to the environment variables whose names start so.

    An engine's own invariant mode slows NCCL to fix the order of its sums, which is needless here.
    """

    def chosen() -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}

    before = chosen()
    try:
        yield
    finally:
        for name in chosen().keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def obstacles_in_model(*, experts: bool, quantisation: object, dtype: torch.dtype) -> Iterator[str]:
    """Why no engine can keep such a model invariant. `quantisation` names the method, if any."""
    if experts:
        yield "the model has experts"
    if quantisation:
        yield f"the weights are quantised ({quantisation})"
    if str(dtype) not in ("torch.bfloat16", "torch.float16"):
        yield f"the model's type is {dtype}; use --dtype bfloat16 or float16"


def _segments_of_model(heads: int, widths: list[int]) -> int:
    # Every tensor-parallel size at which the model runs divides this.
    sizes = math.gcd(heads, *widths)
    if sizes % 2 == 1:
        for odd in (7, 5, 3):
            if sizes % odd == 0:
                return odd
    return math.gcd(_USUAL_SEGMENTS, *widths)


@dataclass(frozen=True)
class Job:
    """What the user has asked of `truesum run`."""

    types: frozenset[str]  # As str() shows PyTorch's dtypes.
    invariant: bool
    segments: int | None  # None leaves the number to the model.
    mode: str = "exact"

    @property
    def cache_key(self) -> str:
        """Differs between any two jobs whose compiled graphs may differ."""
        version = library.version(library.installed())
        return f"truesum {version} {sorted(self.types)} {self.invariant} {self.segments}"

    def takes(self, dtype: torch.dtype) -> bool:
        """Whether the plugin should take the engine's sums of this type."""
        return str(dtype) in self.types

    def segments_for(self, *, heads: int, widths: Iterable[int], ranks: int) -> int:
        """The job's number of segments. `ranks` is only checked, and never changes the result.

        `heads` counts the whole model's attention heads, and `widths` are the whole in_features of
        its row-parallel layers.
        """
        widths = list(widths)
        own = _segments_of_model(heads, widths)
        segments = self.segments or own
        if uneven := [width for width in widths if width % segments != 0]:
            problem = f"a layer of {uneven[0]} inputs does not divide into {segments} segments"
        elif segments % ranks != 0:
            problem = f"{segments} segments do not divide among {ranks} ranks"
        else:
            return segments
        better = own * ranks // math.gcd(own, ranks)
        if any(width % better != 0 for width in widths):
            raise Refusal(f"{problem}; use a tensor-parallel size that divides {own}")
        flag = "--invariant" if better == own else f"--invariant={better}"
        raise Refusal(f"{problem}; use {flag} in all jobs that must agree")

    def make_team(
        self, group: torch.distributed.ProcessGroup, device: torch.device | str | int
    ) -> Team | None:
        """Collective. Gives None on all ranks if the engine must keep this group's sums."""
        from truesum.torch import Team, UnsupportedTeamError

        try:
            # An engine's ranks all compile one graph, and the engine must be able to cache it.
            # Under --invariant, the dependent launch after a sum is truesum's own, and waits.
            team = Team(group, device, ordered=False, late_next_kernel=not self.invariant)
        except UnsupportedTeamError as error:
            if self.invariant:
                raise Refusal(error.cause) from error
            warn(f"the plugin leaves a group's sums to the engine: {error.cause}")
            return None
        if team.rank == 0:
            how = "are exact" if self.mode == "exact" else f"run in {self.mode} mode"
            warn(f"the tensor-parallel sums of {team.size} ranks {how}")
        return team

    def unknown_release(self, engine: str, version: str, problem: object) -> None:
        """Says that the engine lacks a hook. Under --invariant, that is a refusal."""
        cause = f"the plugin does not know the hooks of {engine} {version} ({problem})"
        if self.invariant:
            raise Refusal(cause)
        warn(f"{cause}, so only the sums that {engine} gives to NCCL are exact")


@functools.cache
def job() -> Job | None:
    """The job's settings, or None where a plugin must do nothing."""
    if not library.is_preloaded():
        with contextlib.suppress(CommandError):
            if os.environ.get("TRUESUM_INVARIANT") and settings.is_invariant(settings.resolve({})):
                warn("TRUESUM_INVARIANT has no effect, since the job is not under `truesum run`")
        return None
    try:
        resolved = settings.resolve({})
    except CommandError as error:
        # An engine may log a plugin's exception, and then serve without it.
        raise SystemExit(f"truesum: {error}") from error
    if resolved["TRUESUM_MODE"] in ("off", "audit"):
        return None
    invariant = settings.is_invariant(resolved)
    if invariant:
        witness.tell(witness.PLUGIN)
    chosen = resolved["TRUESUM_TYPES"].split(",")
    types = (name for name, ours in library.TYPE_NAMES.items() if invariant or ours in chosen)
    number = resolved["TRUESUM_INVARIANT"]
    return Job(
        frozenset(f"torch.{name}" for name in types),
        invariant,
        int(number) if number.isdigit() else None,
        resolved["TRUESUM_MODE"],
    )
