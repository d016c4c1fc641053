"""Runs the main module's tests on four ranks together, in one process group."""

import datetime
import io
import os
import shutil
import sys
import tempfile
import unittest

import torch
import torch.distributed as dist
from torch_case import DEVICE

RANKS = 4


def run_rank(rank, folder, names, backend):
    if DEVICE == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
    if ranks_a_node := os.environ.get("TEST_RANKS_A_NODE"):
        os.environ["NCCL_HOSTID"] = f"node-{rank // int(ranks_a_node)}"
    store, timeout = dist.FileStore(f"{folder}/store", RANKS), datetime.timedelta(seconds=120)
    dist.init_process_group(backend, store=store, rank=rank, world_size=RANKS, timeout=timeout)
    suite = unittest.defaultTestLoader.loadTestsFromNames(names, sys.modules["__main__"])
    report = io.StringIO()
    passed = unittest.TextTestRunner(report, failfast=True).run(suite).wasSuccessful()
    if rank == 0 or not passed:
        print(f"rank {rank}: {report.getvalue()}", file=sys.stderr)
    dist.destroy_process_group()
    return passed


def run_ranks(names, backend="gloo"):
    """Gives the exit status, in the parent and in each rank."""
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    os.environ.setdefault("TRUESUM_TIMEOUT", "120")
    folder, children = tempfile.mkdtemp(), []
    # Forked ranks need not import PyTorch again.
    for rank in range(RANKS):
        if (child := os.fork()) == 0:
            return 0 if run_rank(rank, folder, names, backend) else 1
        children.append(child)
    statuses = [os.waitpid(child, 0)[1] for child in children]
    shutil.rmtree(folder)
    return 1 if any(statuses) else 0
