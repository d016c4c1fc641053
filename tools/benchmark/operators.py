"""Times truesum's operators on bf16 beside their peers, and prints a Markdown table.

It needs a GPU, PyTorch and the truesum package. Each time is the median of 9 replays of a graph of
10 calls on the same arrays, in microseconds a call.
"""

from __future__ import annotations

import argparse
import ctypes
import functools
import statistics
from typing import Callable

import torch
import truesum.torch as ts
from torch import Tensor
from truesum.torch.launch import launch

Sides = dict[str, Callable[[], object]]

CALLS = 10
SELECTIONS = (  # The operation, rows, columns, k and the peer.
    ("sort, keys only", 1, 2**24, None, "cub_sort_keys"),
    ("sort", 1, 2**20, None, "cub_sort_pairs"),
    ("sort", 1, 2**24, None, "cub_sort_pairs"),
    ("sort", 64, 2**17, None, None),
    ("sort", 2**14, 256, None, None),
    ("top-k", 64, 2**17, 50, "flashinfer_top_k"),
    ("top-k", 64, 2**17, 1310, "flashinfer_top_k"),
    ("top-k", 1, 2**17, 50, "flashinfer_top_k"),
    ("top-k", 1, 2**24, 50, "cub_top_k"),
)


class PeerCall(ctypes.Structure):
    _fields_ = (
        *(
            (name, ctypes.c_void_p)
            for name in ("keys", "columns", "values", "indices", "workspace")
        ),
        ("workspace_bytes", ctypes.c_size_t),
        ("stream", ctypes.c_void_p),
        *((name, ctypes.c_int) for name in ("rows", "length", "k")),
    )


def microseconds(call: Callable[[], object]) -> float:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(10)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    times = (start.elapsed_time(end) for start, end in zip(events, events[1:]))
    return float(statistics.median(times)) * 1000 / CALLS


def normal(rows: int, columns: int) -> Tensor:
    return torch.randn(rows, columns, dtype=torch.bfloat16)


def ours(operation: str, keys: Tensor, k: int | None) -> Tensor:
    if operation != "sort, keys only":
        return ts.sort(keys).values if k is None else ts.topk(keys, k).values
    values = torch.empty_like(keys)
    arguments = (0, keys.data_ptr(), *keys.shape, 1, keys.size(1), 0, values.data_ptr(), None)
    launch("truesum_top_k_along", keys.get_device(), arguments)
    return values


def peer_call(peers: ctypes.CDLL, name: str, keys: Tensor, k: int | None) -> Callable[[], Tensor]:
    rows, length = keys.shape
    values = keys.new_empty(rows, k or length)
    workspace = torch.zeros(2**28, dtype=torch.uint8)
    arrays = (keys, torch.arange(length), values, values.long(), workspace)

    def call() -> Tensor:
        stream = torch.cuda.current_stream().cuda_stream
        addresses = (array.data_ptr() for array in arrays)
        status = peers[name](PeerCall(*addresses, len(workspace), stream, rows, length, k or 0))
        if status != 0:
            raise RuntimeError(f"{name} returned the CUDA error {status}")
        return values

    return call


def report(label: str, sides: Sides) -> None:
    times = {side: f"{microseconds(call):.1f}" for side, call in sides.items()}
    cells = [times.pop(side) for side in ("truesum", "hard", "larger", "PyTorch")]
    others = ", ".join(f"{side} {time}" for side, time in times.items())
    print("|", " | ".join([label, *cells, others]), "|", flush=True)


def time_selections(peers: ctypes.CDLL | None) -> None:
    for operation, rows, columns, k, peer in SELECTIONS:
        keys = normal(rows, columns)
        larger = normal(10 * rows, columns) if rows > 1 else normal(1, 10 * columns)
        sides: Sides = {
            side: functools.partial(ours, operation, data, k)
            for side, data in (("truesum", keys), ("hard", keys * 0 + 1), ("larger", larger))
        }
        sides["PyTorch"] = (
            functools.partial(torch.sort, keys, stable=True)
            if k is None
            else functools.partial(torch.topk, keys, k)
        )
        if peers and peer:
            sides["CUB" if "cub" in peer else "FlashInfer"] = peer_call(peers, peer, keys, k)
        expected = ours(operation, keys, k).sort().values
        for side in sides.keys() - {"hard", "larger"}:
            result = sides[side]()
            values = result[0] if isinstance(result, tuple) else result
            if not torch.equal(torch.Tensor.sort(values).values, expected):
                raise RuntimeError(f"{side} and truesum disagree on the values of a {operation}")
        report(f"{operation}, {rows:,} x {columns:,}" + (f", k = {k:,}" if k else ""), sides)


def time_index_add(target_rows: int, source_rows: int = 2**16, columns: int = 1024) -> None:
    def arrays(scale: int, named_rows: int) -> tuple[Tensor, int, Tensor, Tensor]:
        index = torch.randint(named_rows, (scale * source_rows,))
        return normal(scale * target_rows, columns), 0, index, normal(len(index), columns)

    usual = arrays(1, target_rows)
    sides: Sides = {
        "truesum": functools.partial(ts.index_add_, *usual),
        "hard": functools.partial(ts.index_add_, *arrays(1, 1)),
        "larger": functools.partial(ts.index_add_, *arrays(10, 10 * target_rows)),
        "PyTorch": functools.partial(torch.Tensor.index_add_, *usual),
        "truesum's atomic mode": functools.partial(ts.index_add_, *usual, atomic=True),
    }
    report(f"index_add, {source_rows:,} x {columns:,} into {target_rows:,} rows", sides)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peers", type=ctypes.CDLL, help="liboperators.so, from third_party/peers/build"
    )
    peers = parser.parse_args().peers
    torch.set_default_device("cuda")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| operation | truesum | all equal | 10 times the size | PyTorch | others |")
    print("|---|--:|--:|--:|--:|---|")
    time_selections(peers)
    for target_rows in (50_000, 256):
        time_index_add(target_rows)


if __name__ == "__main__":
    main()
