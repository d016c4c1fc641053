"""Times training steps with GradientSum beside stock PyTorch's, and the kernel beside a copy.

Start it with torchrun. It needs a GPU, PyTorch and the truesum package. A step's time is the median
of 3, after 3 to warm up. The kernel is timed only when there is one rank.
"""

from __future__ import annotations

import argparse
import functools
import gc
import itertools
import json
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable

import torch
import torch.distributed as dist
from llama import SHAPES, Llama, Shape, Trainer
from truesum.ops_library import ACCUMULATOR_BYTES
from truesum.torch.training.accumulators import Accumulators
from truesum.torch.training.slot import Slot

CONTEXT = 2048
# Whether each has GradientSum, and PyTorch's deterministic algorithms.
SIDES = {"stock": (False, False), "deterministic": (False, True), "truesum": (True, True)}


def milliseconds(work: Callable[[], object], calls: int) -> float:
    """Those of one call, in a run of `calls`."""
    times = []
    for _ in range(3 + 3):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:]) * 1000 / calls


def time_kernel() -> Iterator[dict[str, Any]]:
    """Bandwidth counts the bytes read and written, and the copy moves as many."""
    for dtype, addends, (tensors, elements) in itertools.product(
        (torch.bfloat16, torch.float32), (1, 8), ((1, 1 << 27), (1, 10_000_019), (100, 331_777))
    ):
        slots = [Slot("", elements) for _ in range(tensors)]
        accumulators = Accumulators(slots, torch.device("cuda"), 1)
        inputs = [torch.randn(addends, elements, dtype=dtype) for _ in slots]
        addresses = {slot: x.data_ptr() for slot, x in zip(slots, inputs)}
        moved = tensors * elements * (addends * dtype.itemsize + 2 * ACCUMULATOR_BYTES)
        source, target = torch.randn(2, moved // 64, 8)
        ours = milliseconds(functools.partial(accumulators.add, dtype, addresses, addends), 10)
        copy = milliseconds(functools.partial(target.copy_, source), 10)
        case = {"type": str(dtype), "addends": addends, "tensors": tensors, "elements": elements}
        yield {**case, "GB/s": round(moved / ours / 1e6), "of a copy": round(copy / ours, 3)}


def time_step(shape: Shape, wrapper: str, side: str, count: int, tokens: int) -> dict[str, float]:
    order_free, deterministic = SIDES[side]
    torch.use_deterministic_algorithms(deterministic)
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = Llama(shape)
    trainer = Trainer(model, wrapper, order_free)
    size = (count, max(tokens // CONTEXT, 1), min(tokens, CONTEXT) + 1)
    batches = torch.randint(shape.vocabulary, size, device="cuda").unbind()
    torch.cuda.reset_peak_memory_stats()
    taken = milliseconds(functools.partial(trainer.step, batches), 1)
    return {"ms": round(taken, 2), "peak GiB": round(torch.cuda.max_memory_allocated() / 2**30, 2)}


def time_steps(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    cases = (options.models, options.tokens, options.micro_batches, ("DDP", "FSDP2"))
    for model, tokens, count, wrapper in itertools.product(*cases):
        case = {"model": model, "wrapper": wrapper, "ranks": dist.get_world_size()}
        case |= {"tokens": tokens, "micro-batches a rank": count}
        for side in SIDES:
            case[side] = time_step(SHAPES[model], wrapper, side, count, tokens)
            gc.collect()
            torch.cuda.empty_cache()
        yield case


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="a file to append the results to")
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES)[1:])
    parser.add_argument("--tokens", nargs="+", type=int, default=[8192], help="in a micro-batch")
    parser.add_argument("--micro-batches", nargs="+", type=int, default=[4, 1], help="a rank")
    options = parser.parse_args()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.utils.deterministic.fill_uninitialized_memory = False
    dist.init_process_group("nccl")
    with torch.device("cuda"):
        kernels = list(time_kernel()) if dist.get_world_size() == 1 else []
    setup = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    for result in itertools.chain(kernels, time_steps(options)):
        if dist.get_rank() == 0:
            print(line := json.dumps({**result, "setup": setup}), flush=True)
            if options.json:
                with options.json.open("a") as file:
                    print(line, file=file)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
