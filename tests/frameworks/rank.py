"""What the training scripts share: their GPU, their data, and the result that job.py reads."""

import faulthandler
import json
import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])
SIZE = int(os.environ["WORLD_SIZE"])

VOCABULARY = 256
WIDTH = 256
LAYERS = 2
HEADS = 4
CONTEXT = 128
BATCH = 2  # Sequences for each rank and step.


def start():
    # The frameworks take LOCAL_RANK for their GPU's ordinal, and ranks may outnumber the GPUs.
    os.environ["LOCAL_RANK"] = str(RANK % max(torch.cuda.device_count(), 1))
    # A rank that is ended at the time limit then shows where it was.
    faulthandler.register(signal.SIGTERM, chain=True)


def tokens(index, length=CONTEXT):
    """A sequence that can be learnt: it counts up from a place, in steps of 1, 2 or 3."""
    return (37 * index + (1 + index % 3) * torch.arange(length)) % VOCABULARY


def finish(losses, gradient_type):
    """`gradient_type` is the type in which the framework should have summed the gradients."""
    result = {
        "rank": RANK,
        "pid": os.getpid(),
        "losses": [float(loss) for loss in losses],
        "gradient_type": gradient_type,
    }
    if dist.is_initialized():
        dist.destroy_process_group()
    Path(f"result-{RANK}.json").write_text(json.dumps(result))
