"""Puts the plugin's functions around SGLang's: all of them, or none."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Iterable, Sequence
from typing import Any, Callable, NamedTuple

from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from truesum.engines.common import Job

Function = Callable[..., Any]


class Hook(NamedTuple):
    target: str  # Within the package sglang.
    parameters: str  # The names of the target's first parameters, on which `around` relies.
    around: Function  # It gets the job, the target, and the target's arguments.


# Where releases differ, this lists the hooks for each, the newest first.
Choice = Sequence[Sequence[Hook]]


def install(job: Job, choices: Iterable[Choice]) -> None:
    """Raises LookupError for a missing target, where SGLang's registry would only log it."""
    for hook in [hook for choice in choices for hook in _choose(choice)]:
        HookRegistry.register(f"sglang.{hook.target}", _bind(job, hook.around), HookType.AROUND)


def _bind(job: Job, around: Function) -> Function:
    def bound(original: Function, /, *arguments: object, **keywords: object) -> Any:
        return around(job, original, *arguments, **keywords)

    return bound


def _choose(choice: Choice) -> Sequence[Hook]:
    problems = []
    for hooks in choice:
        problem = next(filter(None, map(_problem_with, hooks)), None)
        if problem is None:
            return hooks
        problems.append(problem)
    raise LookupError(problems[0])


def _problem_with(hook: Hook) -> str | None:
    try:
        target = pkgutil.resolve_name(f"sglang.{hook.target}")
    except (ImportError, AttributeError) as error:
        return f"{hook.target}: {error}"
    expected = hook.parameters.split()
    if list(inspect.signature(target).parameters)[: len(expected)] != expected:
        return f"{hook.target} has other parameters"
    return None
