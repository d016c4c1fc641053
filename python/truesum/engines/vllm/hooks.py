"""Replaces a function of vLLM's where it has no interface for plugins."""

from __future__ import annotations

import functools
from typing import Any, Callable


def around(owner: object, name: str, hook: Callable[..., Any]) -> None:
    """Makes owner.name(...) call hook(original, ...)."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def hooked(*arguments: Any, **options: Any) -> Any:
        return hook(original, *arguments, **options)

    setattr(owner, name, hooked)


def replace(owner: object, name: str, replacement: object) -> None:
    """Unlike setattr, fails if vLLM has renamed what it should replace."""
    getattr(owner, name)
    setattr(owner, name, replacement)
