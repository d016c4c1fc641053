"""The command `sglang`, changed so that its ranks run on whatever this machine has.

SGLang spawns its processes, so each imports this file. If the file that FAIL_ON names exists, the
last rank gives up its team in the next step of decoding.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

import torch

if "cpu" in sys.argv:
    import sglang_on_cpu  # noqa: F401

from sglang.cli.main import main
from sglang.srt.plugins.hook_registry import HookType, plugin_hook


@plugin_hook("sglang.srt.entrypoints.engine.maybe_reindex_device_id", HookType.REPLACE)
def share_gpus(gpu_id):
    return contextlib.nullcontext(gpu_id % max(torch.cuda.device_count(), 1))


def fail_when_told(runner, forward_batch, *_, **__):
    teams = sys.modules["truesum.engines.sglang.sums"].teams
    is_last = teams[0].rank == teams[0].size - 1
    if is_last and forward_batch.forward_mode.is_decode() and Path(os.environ["FAIL_ON"]).exists():
        teams[0].abort()
        time.sleep(1)  # The other ranks then wait in a sum.


if "FAIL_ON" in os.environ:
    plugin_hook("sglang.srt.model_executor.model_runner.ModelRunner.forward", HookType.BEFORE)(
        fail_when_told
    )

if __name__ == "__main__":
    main()
