"""The plugin for vLLM, which loads it in each of its processes. docs/serving.md is the manual.

Every process adjusts vLLM's configuration. Only workers import the rest, and with it vLLM's layers.
"""

from __future__ import annotations

import re

from truesum.engines import common

# The oldest and the newest release whose hooks have been read and tested.
_OLDEST, _NEWEST = (0, 26), (0, 36)


def register() -> None:
    if (job := common.job()) is None:
        return
    from vllm import __version__ as version

    if not _OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= _NEWEST:
        known = "it knows {}.{} to {}.{}".format(*_OLDEST, *_NEWEST)
        return job.unknown_release("vLLM", version, known)
    try:
        from truesum.engines.vllm import config

        config.install(job)
    except (AttributeError, ImportError) as error:
        job.unknown_release("vLLM", version, error)
