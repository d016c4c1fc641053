"""What the clients share: their place under mpirun, truesum's counters, and exact results.

TEST_TMPDIR is an empty folder in which the ranks meet. TEST_NODES simulates nodes, with a letter
for each rank. The exit status is 77 where there is no GPU.
"""

import contextlib
import ctypes
import functools
import os
import random
import struct
import sys
import time
import unittest
from array import array
from fractions import Fraction
from pathlib import Path

RANK = int(os.environ["OMPI_COMM_WORLD_RANK"])
SIZE = int(os.environ["OMPI_COMM_WORLD_SIZE"])
ALL_RANKS = range(SIZE)
FOLDER = Path(os.environ["TEST_TMPDIR"])
NODES = os.environ.get("TEST_NODES", "a" * SIZE)
if "TEST_NODES" in os.environ:
    os.environ["NCCL_HOSTID"] = NODES[RANK]

PERIOD = 1009  # Inputs repeat, so that the oracle is quick. A prime lines up with no tile.
COUNTS = (1, 1001, 700_001)
NETWORK_ROUTE = ("exchange", "chunked", "node_sums", "compact")


def skip():
    print("skipped: needs a GPU")
    sys.exit(77)


def gpu_or_skip():
    """This rank's GPU ordinal."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        skip()
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status in (34, 100):  # A stub for a driver; no device.
        skip()
    if status != 0:
        raise RuntimeError(f"the CUDA driver returned {status}")
    return RANK % count.value


def from_rank_zero(name, make):
    """The bytes that make() gives on rank 0."""
    path = FOLDER / name
    if RANK == 0:
        path.with_suffix(".new").write_bytes(make())
        path.with_suffix(".new").rename(path)
    deadline = time.monotonic() + 60
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return path.read_bytes()


def counter(name):
    value = ctypes.c_uint64()
    if ctypes.CDLL(None).truesum_counter(name.encode(), ctypes.byref(value)) != 0:
        raise KeyError(name)
    return value.value


def calls(*kinds):
    return sum(counter(f"calls.{kind}") for kind in kinds)


def _bits(value):
    return struct.unpack("<I", struct.pack("<f", value))[0] >> 16


def _value(bits):
    return Fraction(struct.unpack("<f", struct.pack("<I", bits << 16))[0])


def _nearest(exact):
    """Neighbouring bit patterns are neighbouring values, and the even one wins a tie."""
    below = _bits(float(exact))
    return min((below, below + 1), key=lambda bits: (abs(_value(bits) - exact), bits % 2))


@functools.cache
def _inputs(rank, seed):
    draw = random.Random(seed * 1000 + rank)
    return [_bits(draw.gauss(0, 1)) for _ in range(PERIOD)]


@functools.cache
def _results(ranks, mean, seed):
    columns = zip(*(_inputs(rank, seed) for rank in ranks))
    return [_nearest(sum(map(_value, column)) / (len(ranks) if mean else 1)) for column in columns]


def _stretch(bits, first, count):
    start = first % PERIOD
    return bytearray((array("H", bits) * (count // PERIOD + 2))[start : start + count])


def inputs(count, seed=0):
    """This rank's bf16 elements, as bytes."""
    return _stretch(_inputs(RANK, seed), 0, count)


def expected(count, mean=False, scatter=False, seed=0, ranks=ALL_RANKS):
    """This rank's correctly rounded results, as bytes."""
    first = ranks.index(RANK) * count if scatter else 0
    return _stretch(_results(tuple(ranks), mean, seed), first, count)


class Case(unittest.TestCase):
    def assert_bits(self, actual, wanted):
        actual, wanted = array("H", bytes(actual)), array("H", bytes(wanted))
        self.assertEqual(len(actual), len(wanted))
        if actual != wanted:
            wrong = [i for i in range(len(wanted)) if actual[i] != wanted[i]]
            self.fail(f"rank {RANK}: {len(wrong)} of {len(wanted)} differ, from index {wrong[0]}")

    @contextlib.contextmanager
    def taken(self, count=None):
        """truesum computes the block's reductions, `count` or else some, on the expected route."""
        kinds = [("taken",), NETWORK_ROUTE, ("forwarded",)]
        before = [calls(*kind) for kind in kinds]
        yield
        taken, networked, forwarded = (calls(*k) - b for k, b in zip(kinds, before))
        self.assertGreater(taken, 0, "truesum took no reduction")
        self.assertEqual(taken, count or taken)
        self.assertEqual(networked, taken if len(set(NODES)) > 1 else 0)
        self.assertEqual(forwarded, 0)


def main():
    # A rank that went on after a failure would be out of step with the others.
    result = unittest.main(exit=False, failfast=True, verbosity=2 if RANK == 0 else 0).result
    if RANK == 0:
        mapped = Path("/proc/self/maps").read_text().split()
        print("NCCL:", *sorted({word for word in mapped if "/libnccl" in word}))
    sys.exit(0 if result.wasSuccessful() and result.testsRun > 0 else 1)
