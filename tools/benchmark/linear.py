"""Times truesum's linear layer beside cuBLAS on one rank's layers of Llama, and prints a table.

It needs a GPU, PyTorch and the truesum package. Each time is the median of 3 replays of a graph, in
microseconds a call. The calls take turns through more weights than L2 holds. They run back to back,
where a kernel can start before the last has ended, and also apart, with a tiny kernel between them
whose time counts on both sides.
"""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable, NamedTuple

import torch
import truesum.torch as ts
from torch import Tensor
from torch.cuda import CUDAGraph

Product = Callable[[Tensor, Tensor], Tensor]

MODELS = {"8B": (4096, 6144, 14336), "70B": (8192, 10240, 28672)}  # Hidden, QKV and MLP widths.
VOCABULARY = 128256
SEGMENTS = 8
TOKEN_GROUPS = ((1, 16), (32, 64), (128, 256), (512, 1024), (2048, 8192))
MOST_LOGIT_ROWS = 256
WEIGHT_BYTES = 2**27  # A graph reads at least so many.
REPLAYS = 3


class Layer(NamedTuple):
    model: str
    name: str
    ranks: int
    in_features: int
    out_features: int
    segments: int


def layers() -> Iterator[Layer]:
    for (model, (hidden, qkv, mlp)), ranks in itertools.product(MODELS.items(), (8, 4, 2, 1)):
        for name, width in (("qkv", qkv), ("gate_up", 2 * mlp), ("lm_head", VOCABULARY)):
            yield Layer(model, name, ranks, hidden, width // ranks, 1)
        for name, width in (("o", hidden), ("down", mlp)):
            yield Layer(model, name, ranks, width // ranks, hidden, SEGMENTS // ranks)


def ours(layer: Layer) -> Product:
    """One rank sums its segments. Several leave that to their all-reduce, which is not timed."""
    if layer.ranks == 1 or layer.name not in ("o", "down"):
        return lambda x, weight: ts.linear(x, weight, segments=layer.segments)
    return lambda x, weight: ts.segment_products(x, weight, layer.segments)


def capture(product: Product, x: Tensor, weights: Tensor, counter: Tensor | None) -> CUDAGraph:
    graph = CUDAGraph()
    graph.capture_begin()
    for weight in weights:
        product(x, weight)
        if counter is not None:
            counter += 1
    graph.capture_end()
    return graph


def microseconds(graphs: dict[str, CUDAGraph], calls: int) -> dict[str, float]:
    """The graphs take turns, so that all see the same clock rate."""
    events: dict[str, list[Any]] = {side: [] for side in graphs}
    for _, (side, graph) in itertools.product(range(1 + REPLAYS), graphs.items()):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        events[side].append((start, end))
    torch.cuda.synchronize()
    return {
        side: round(statistics.median(a.elapsed_time(b) for a, b in pairs[1:]) * 1000 / calls, 2)
        for side, pairs in events.items()
    }


def measure(layer: Layer, x: Tensor, weights: Tensor) -> dict[str, Any]:
    products = {"truesum": ours(layer), "cublas": torch.nn.functional.linear}
    ours_y, cublas_y = (product(x, weights[0]) for product in products.values())
    last = ours_y.reshape(-1, *cublas_y.shape)[:, -1].float().sum(0)
    if not (last - cublas_y[-1]).norm() < 0.01 * last.norm():
        raise RuntimeError(f"truesum and cuBLAS disagree on {layer} with {len(x)} tokens")
    counters = {"": None, "_apart": torch.zeros(1)}
    graphs = {
        side + suffix: capture(product, x, weights, counter)
        for suffix, counter in counters.items()
        for side, product in products.items()
    }
    return {**layer._asdict(), "tokens": len(x), **microseconds(graphs, len(weights))}


def measure_all(dtype: torch.dtype) -> Iterator[dict[str, Any]]:
    for layer in layers():
        shape = (layer.out_features, layer.in_features)
        copies = max(2, WEIGHT_BYTES // (2 * shape[0] * shape[1]))
        weights = torch.randn(copies, *shape, dtype=dtype)
        for tokens in itertools.chain(*TOKEN_GROUPS):
            if layer.name != "lm_head" or tokens <= MOST_LOGIT_ROWS:
                yield measure(layer, torch.randn(tokens, shape[1], dtype=dtype), weights)
        torch.cuda.empty_cache()


def table(results: list[dict[str, Any]]) -> str:
    """Each cell has the median and the worst ratio of times, over its layers and both methods."""
    rows: dict[str, Callable[[dict[str, Any]], bool]] = {
        "1 segment, 8 ranks": lambda result: result["ranks"] == 8,
        "1 segment, fewer": lambda result: result["ranks"] < 8 and result["segments"] == 1,
        "2 or 4 separate": lambda result: result["segments"] in (2, 4),
        "8 summed, 1 rank": lambda result: result["segments"] == 8,
    }
    lines = [["tokens", *(f"{a:,}, {b:,}" for a, b in TOKEN_GROUPS)]]
    lines.append(["---"] + ["--:"] * len(TOKEN_GROUPS))
    for label, belongs in rows.items():
        lines.append([label])
        for group in TOKEN_GROUPS:
            ratios = [
                result["truesum" + suffix] / result["cublas" + suffix]
                for result, suffix in itertools.product(results, ("", "_apart"))
                if belongs(result) and result["tokens"] in group
            ]
            lines[-1].append(f"{statistics.median(ratios):.2f} ({max(ratios):.2f})")
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="where to write all the times")
    parser.add_argument("--type", choices=("bfloat16", "float16"), default="bfloat16")
    arguments = parser.parse_args()
    torch.set_default_device("cuda")
    torch.manual_seed(0)
    with torch.cuda.stream(torch.cuda.Stream()), torch.inference_mode():
        results = list(measure_all(getattr(torch, arguments.type)))
    setup = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {arguments.type}"
    if arguments.json:
        lines = ",\n".join(map(json.dumps, results))
        arguments.json.write_text(f'{{"setup": {json.dumps(setup)}, "results": [\n{lines}\n]}}\n')
    print(f"{setup}\n\n{table(results)}")


if __name__ == "__main__":
    main()
