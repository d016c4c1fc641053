"""Trains one Llama at many world sizes, side by side, and compares the weights' hashes.

It also resumes checkpoints on fewer ranks, and compares the losses with stock PyTorch's and the
sums' error with fp32's. The suite shows the lines that begin "report:".
"""

import argparse
import datetime
import functools
import hashlib
import json
import multiprocessing
import multiprocessing.connection
import os
import tempfile
import time
import zlib
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import truesum.torch as ts
from llama import SHAPES, Llama, Trainer
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch_case import DEVICE

MICRO_BATCHES = 12
SAVING_RANKS = 4
MOST_RANKS = 13  # At one time. So many of SmolLM2-135M fit in 80 GB.
START = time.monotonic()


class Run(NamedTuple):
    wrapper: str
    ranks: int
    kind: str = "whole"  # Or "resumed", "stock" or "error".

    def __str__(self):
        return "{} on {}, {}".format(*self)


def report(line):
    print(f"report: {time.monotonic() - START:3.0f} s: {line}", flush=True)


def micro_batches(shape, context):
    """Python's manual, with a token for each word. Gives a function of a micro-batch's number."""
    words = " ".join(topics.values()).encode().split()
    text = torch.tensor([zlib.crc32(word) % shape.vocabulary for word in words], device=DEVICE)
    return lambda number: text[None, number * 7919 % (len(text) - context) :][:, : context + 1]


def weights_hash(model):
    digest = hashlib.sha256()
    for x in model.parameters():
        whole = x.full_tensor() if hasattr(x, "full_tensor") else x
        digest.update(whole.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def train(run, model, batch, steps, folder):
    trainer = Trainer(model, run.wrapper, order_free=run.kind != "stock")
    parts = (trainer.model, trainer.optimizer)
    first, middle, losses = 0, steps * 9 // 10, []

    def state():
        return dict(zip(("model_state_dict", "optim_state_dict"), get_state_dict(*parts)))

    if run.kind == "resumed":
        first, loaded = middle, state()
        dcp.load(loaded, checkpoint_id=folder / run.wrapper)
        set_state_dict(*parts, **loaded)
    for step in range(first, steps):
        if step == middle and run == Run(run.wrapper, SAVING_RANKS):
            dcp.save(state(), checkpoint_id=folder / run.wrapper)
        own = range(step * MICRO_BATCHES, (step + 1) * MICRO_BATCHES)[dist.get_rank() :: run.ranks]
        losses.append(trainer.step([batch(number) for number in own]).mean())
    return {"hash": weights_hash(trainer.model), "losses": torch.stack(losses).tolist()}


def errors(model, batch, count=64):
    """The RMS error, relative to the exact sum, of GradientSum and of PyTorch's fp32 .grad."""

    def backward_all(after_each=lambda: None):
        for number in range(count):
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = model(batch(number))
            loss.backward()
            after_each()

    def take():
        gradients = torch.cat([x.grad.flatten() for x in model.parameters()])
        model.zero_grad()
        return gradients

    exact = torch.zeros(sum(x.numel() for x in model.parameters()), device=DEVICE).double()
    backward_all(lambda: exact.add_(take()))
    backward_all()
    sums = {"fp32": take(), "one rounding": exact.float()}
    gradients = ts.GradientSum(model)
    backward_all()
    gradients.finish()
    sums["truesum"] = take()
    return {name: float((x - exact).norm() / exact.norm()) for name, x in sums.items()}


def run_rank(options, model, folder, run, rank):
    if DEVICE == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if DEVICE == "cuda" else "gloo",
        store=dist.FileStore(str(folder / f"{run}.store"), run.ranks),
        rank=rank,
        world_size=run.ranks,
        timeout=datetime.timedelta(seconds=120),
    )
    model, batch = model.to(DEVICE), micro_batches(SHAPES[options.model], options.context)
    if run.kind == "error":
        result = errors(model, batch)
    else:
        result = train(run, model, batch, options.steps, folder)
    if rank == 0:
        (folder / f"{run}.json").write_text(json.dumps(result))
        report(f"{run}: {result.get('hash', result)}")
    dist.destroy_process_group()


def run_all(runs, work):
    """Starts each as soon as there is room, and any checkpoint that it needs."""
    waiting, running = list(runs), {}
    while waiting or running:
        for run in waiting[:]:
            saved = Run(run.wrapper, SAVING_RANKS) not in (*waiting, *running.values())
            if len(running) + run.ranks <= MOST_RANKS and (saved or run.kind != "resumed"):
                waiting.remove(run)
                for rank in range(run.ranks):
                    process = multiprocessing.get_context("fork").Process(
                        target=work, args=(run, rank)
                    )
                    process.start()
                    running[process] = run
        multiprocessing.connection.wait([process.sentinel for process in running])
        running = {process: run for process, run in running.items() if process.is_alive()}


def main(options):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.manual_seed(0)
    model, wrappers = Llama(SHAPES[options.model]), ("FSDP2", "DDP")
    # The longest start first.
    runs = [Run("DDP", 1, "stock")]
    runs += [Run(wrapper, ranks) for ranks in (1, 4, 2, 3, 6) for wrapper in wrappers]
    runs += [Run(wrapper, ranks, "resumed") for ranks in (3, 1) for wrapper in wrappers]
    runs += [Run("DDP", 1, "error")]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run_all(runs, functools.partial(run_rank, options, model, folder))
        results = {run: json.loads((folder / f"{run}.json").read_text()) for run in runs}

    stock, error = results.pop(runs[0]), results.pop(runs[-1])
    curves = {"stock": stock["losses"], **{w: results[Run(w, 1)]["losses"] for w in wrappers}}
    gaps = {}
    for name, curve in curves.items():
        gaps[name] = max(abs(a / b - 1) for a, b in zip(curve, curves["stock"]))
        report(f"{name}: loss {curve[0]:.4f} to {curve[-1]:.4f}, within {gaps[name]:.2%} of stock")
    for wrapper in wrappers:
        hashes = {result["hash"] for run, result in results.items() if run.wrapper == wrapper}
        assert len(hashes) == 1, (wrapper, hashes)
    assert curves["DDP"][-1] < curves["DDP"][0] and max(gaps.values()) < 0.02
    assert error["truesum"] <= error["fp32"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=SHAPES, default="SmolLM2-135M")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--context", type=int, default=256, help="the tokens of a micro-batch")
    main(parser.parse_args())
