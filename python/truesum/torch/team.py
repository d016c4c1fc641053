"""A team of the C API over a process group, and the definition of the ops that run on one."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from truesum import library
from truesum.torch import custom_ops
from truesum.torch.checks import TYPES

# Programs set these to change what NCCL does, as vLLM's invariant mode does to fix its order.
_WITHOUT_BLOCK_LIMITS = {"NCCL_MAX_CTAS": "", "NCCL_MAX_NCHANNELS": "", "NCCL_MAX_NRINGS": ""}
_CLOSED = "the team is closed"
_CALL_BYTES = ctypes.sizeof(library.Call)

# Compiled code holds only a team's handle, so a team stays here until it is closed. None is closed
# at exit, where that could wait for a rank that is gone.
_teams: dict[int, Team] = {}
_next_handle = 0


class TeamError(RuntimeError):
    """A team could not be made, or one of its sums has failed."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"truesum: {self.cause}"


class UnsupportedTeamError(TeamError):
    """The ranks are too many, or cannot share memory. All of them get this error."""


def _device_named(device: torch.device | str | int | None) -> torch.device:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    named = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if named.type == "cpu":
        return torch.device("cpu")
    if named.type != "cuda":
        raise ValueError(f"a team runs on the CPU or a CUDA device, not on {named}")
    index = torch.cuda.current_device() if named.index is None else named.index
    if index >= torch.cuda.device_count():
        raise ValueError(f"there is no device {named}")
    return torch.device("cuda", index)


class Team:
    """Up to 16 ranks of one node that sum together. All ranks of `group` make it at once.

    `group` is by default the world, and only serves for set-up. `device` is by default the current
    GPU, or else the CPU. For this team, `settings` take the place of the environment's values.

    Unless `ordered` is false, torch.compile keeps every sum and their order, but cannot cache such
    a graph. Without that guarantee, all ranks must compile the same graph.

    Unless `late_next_kernel` is false, a dependent launch after a sum starts only once the results
    are written, since some libraries' kernels do not wait for them.
    """

    def __init__(
        self,
        group: dist.ProcessGroup | None = None,
        device: torch.device | str | int | None = None,
        *,
        settings: Mapping[str, str] | None = None,
        ordered: bool = True,
        late_next_kernel: bool = True,
    ) -> None:
        self.rank: int = dist.get_rank(group)
        self.size: int = dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError("this process is not a rank of the group")
        self.ordered = ordered
        self.late_next_kernel = late_next_kernel
        self._pointer = ctypes.c_void_p()
        self._ordinal = -1
        problem = None
        try:
            self.device = _device_named(device)
            self._ordinal = -1 if self.device.index is None else self.device.index
            self._library = library.in_use()
            listed = library.settings_list({**_WITHOUT_BLOCK_LIMITS, **(settings or {})})
        except Exception as error:  # The other ranks must hear of it, or they would wait.
            problem = f"rank {self.rank}: {error}"
        self.handle = self._agree_on_handle(group, problem)
        options = library.Options(ctypes.sizeof(library.Options), listed)
        self._create(group, options)
        _teams[self.handle] = self

    def check(self) -> None:
        """Raises TeamError if a sum has failed, of those that the GPU has reached. Never waits."""
        if self._library.truesum_team_status(self._pointer) != 0:
            raise TeamError(library.last_error(self._library) if self._pointer else _CLOSED)

    def abort(self) -> None:
        """Makes this rank's waiting and later sums fail. Any thread may call it."""
        self._library.truesum_team_abort(self._pointer)

    def close(self) -> None:
        """Waits for this rank's sums, and frees the team. Its graphs must not be replayed later."""
        if _teams.pop(self.handle, None) is not None:
            pointer = ctypes.c_void_p(self._pointer.value)
            self._pointer.value = None
            self._library.truesum_team_destroy(pointer)

    def __enter__(self) -> Team:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self.abort()  # The other ranks may never make the calls that this one has enqueued.
        self.close()

    def __deepcopy__(self, _: object) -> Team:
        """A copy of a model sums on the same team."""
        return self

    def _gather(self, group: dist.ProcessGroup | None, mine: object) -> list[Any]:
        everyones: list[Any] = [None] * self.size
        if self._ordinal < 0:
            dist.all_gather_object(everyones, mine, group)
        else:
            with torch.cuda.device(self._ordinal):  # NCCL gathers on the current device.
                dist.all_gather_object(everyones, mine, group)
        return everyones

    def _agree_on_handle(self, group: dist.ProcessGroup | None, problem: str | None) -> int:
        """The handle depends only on the teams made before, so compiled code can be cached."""
        global _next_handle
        problems, handles = zip(*self._gather(group, (problem, _next_handle)))
        if any(problems):
            raise TeamError(next(filter(None, problems)))
        handle: int = max(handles)
        _next_handle = handle + 1
        return handle

    def _create(self, group: dist.ProcessGroup | None, options: library.Options) -> None:
        failures: list[BaseException] = []

        def allgather(_: int, mine: int, everyones: int, size: int) -> int:
            try:
                joined = b"".join(self._gather(group, ctypes.string_at(mine, size)))
                ctypes.memmove(everyones, joined, min(len(joined), size * self.size))
            except BaseException as error:  # ctypes would only print it.
                failures.append(error)
            return len(failures)

        status = self._library.truesum_team_create(
            self.rank,
            self.size,
            self._ordinal,
            library.Allgather(allgather),
            None,
            ctypes.byref(options),
            ctypes.byref(self._pointer),
        )
        if failures and not isinstance(failures[0], Exception):
            raise failures[0]
        if failures:
            raise TeamError(f"the group failed during set-up: {failures[0]}") from failures[0]
        if status != 0:
            kind = UnsupportedTeamError if status == library.UNSUPPORTED else TeamError
            raise kind(library.last_error(self._library))


def team_of(handle: int) -> Team:
    if handle not in _teams:
        raise TeamError(_CLOSED)
    return _teams[handle]


def run_sum(
    team: Team,
    collective: int,
    x: Tensor,
    result: Tensor,
    addends: int,
    norm: library.Norm | None = None,
) -> None:
    """Sums x into the contiguous `result`, on the current stream."""
    ordinal = team._ordinal
    if x.get_device() != ordinal:
        raise ValueError(f"x is on {x.device}, but the team is on {team.device}")
    x = x.contiguous()
    call = library.Call(
        _CALL_BYTES,
        collective,
        TYPES[x.dtype],
        library.SUM,
        0,
        x.data_ptr(),
        result.data_ptr(),
        result.numel(),
        None,
        addends,
        None,
        team.late_next_kernel,
    )
    if norm is not None:
        call.norm = ctypes.pointer(norm)
    stream = None if ordinal < 0 else torch._C._cuda_getCurrentRawStream(ordinal)
    if status := team._library.truesum_run(team._pointer, call, stream):
        cause = library.last_error(team._library)
        team.check()
        raise ValueError(f"truesum: {cause}") if status in library.REFUSALS else TeamError(cause)


class Collective(NamedTuple):
    """The two overloads of an op whose first argument is a team's handle."""

    default: Any
    unordered: Any


def define_collective(
    name: str,
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    gradient: custom_ops.Gradient,
    *,
    autocast: bool = False,
) -> Collective:
    """`run` gets the team in place of its handle."""

    def run_on_team(handle: int, *arguments: object) -> Any:
        team = team_of(handle)
        try:
            return run(team, *arguments)
        except BaseException:
            # The library counts a refused call, so that if the other ranks have made this one,
            # they cannot take this rank's next call for it.
            team._library.truesum_run(team._pointer, None, None)
            raise

    default, unordered = (
        custom_ops.define(overload, schema, run_on_team, fake, gradient, autocast=autocast)
        for overload in (name, f"{name}.unordered")
    )
    custom_ops.keep_in_order(default)
    return Collective(default, unordered)


def call_collective(op: Collective, team: Team, *arguments: object) -> Any:
    if not isinstance(team, Team):
        raise TypeError(f"team must be a truesum.torch.Team, not {type(team).__name__}")
    return custom_ops.call(op.default if team.ordered else op.unordered, team.handle, *arguments)
