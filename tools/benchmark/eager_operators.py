"""Times eager calls of truesum's operators beside PyTorch's, and prints a table.

It needs PyTorch and the truesum package. The CPU uses one thread. Each time is the least of 5, in
microseconds a call. The last column divides truesum's by its target. --draws times cases of seeded
shapes, dims, strides, types and data instead, and prints the ten worst.
"""

from __future__ import annotations

import argparse
import functools
import math
import random
import time
from typing import Callable, NamedTuple

import torch
import truesum.torch as ts
from torch import Tensor

DATA: dict[str, Callable[[Tensor], Tensor]] = {
    "normal": lambda x: x,
    "heavy tails": lambda x: x * torch.exp(2 * torch.randn_like(x)),
    "cancelling": lambda x: torch.cat([s := DATA["heavy tails"](x)[::2], -s])[: len(x)],
    "rising": lambda x: x.sort().values,
    "equal": torch.ones_like,
}


class Case(NamedTuple):
    operation: str
    shape: tuple[int, int]
    length: int = 0  # That of top-k's result or of index_add's target, along `dim`.
    dim: int = 1
    dtype: torch.dtype = torch.bfloat16
    data: str = "normal"
    strided: bool = False


CASES = (
    Case("sort", (1, 8)),
    Case("sort", (1, 2**22)),
    Case("sort", (2**14, 256)),
    Case("top-k", (64, 2**17), 1),
    Case("top-k", (64, 2**17), 50),
    Case("top-k", (256, 151_936), 2048),
    Case("top-k", (256, 151_936), 2049),
    Case("index_add", (8, 1024), 1000, 0),
    Case("index_add", (2**16, 1024), 50_000, 0),
    Case("index_add", (2**16, 1024), 256, 0),
    Case("index_add", (2**24, 1), 2**22, 0),
    Case("index_add", (2**23, 1), 1, 0, data="cancelling"),
    Case("index_add", (4096, 64), 151_936),
)


def draw(choices: random.Random, most: int) -> Case:
    def up_to(most: float) -> int:
        return round(math.pow(most, choices.random()))

    operation, dim = choices.choice(("sort", "top-k", "index_add")), choices.randrange(2)
    length = up_to(most / 4)
    others = up_to(most / length)
    count = {"sort": 0, "top-k": up_to(length), "index_add": up_to(4 * most / others)}[operation]
    shape = (others, length) if dim == 1 else (length, others)
    dtype = choices.choice((torch.bfloat16, torch.float16, torch.float32))
    data = choices.choice(list(DATA))
    return Case(operation, shape, count, dim, dtype, data, choices.random() < 0.25)


def microseconds(call: Callable[[], object], on_gpu: bool) -> float:
    def timing(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        if on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e6 / calls

    timing(1)
    calls = max(1, min(30, round(1000 / timing(1))))
    return min(timing(calls) for _ in range(5))


def measure(case: Case) -> tuple[float, str]:
    """Gives truesum's time over its target, and the table's row."""
    x = DATA[case.data](torch.randn(case.shape)).to(case.dtype)
    x = torch.stack((x, x), -1)[..., 0] if case.strided else x
    if case.operation == "sort":
        sides = [functools.partial(sort, x, dim=case.dim) for sort in (ts.sort, torch.sort)]
    elif case.operation == "top-k":
        sides = [
            functools.partial(topk, x, case.length, case.dim) for topk in (ts.topk, torch.topk)
        ]
    else:
        shape = [case.length if dim == case.dim else size for dim, size in enumerate(case.shape)]
        index = torch.randint(case.length, (case.shape[case.dim],))
        # PyTorch has a quicker path for vectors.
        target, source = (both.squeeze(1 - case.dim) for both in (x.new_zeros(shape), x))
        arguments = (target, case.dim % target.dim(), index, source)
        sides = [functools.partial(add, *arguments) for add in (ts.index_add_, Tensor.index_add_)]
    # The default device is a mode that slows every call.
    with torch._C.DisableTorchFunction():
        ours, theirs = (microseconds(side, x.is_cuda) for side in sides)
    factor = 5 if x.is_cpu else 3 if case.operation == "index_add" else 1
    share = ours / (factor * theirs + 20)
    cells = (*case, f"{ours:.1f}", f"{theirs:.1f}", f"{share:.2f}")
    return share, f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--draws", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--worst", type=int, default=10, help="how many draws to print")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_default_device(options.device)
    torch.manual_seed(options.seed)
    print(f"PyTorch {torch.__version__} on {options.device}\n")
    print(
        "| operation | input | k or target | dim | type | data | strided | us | PyTorch | share |"
    )
    print("|---|---|--:|--:|---|---|---|--:|--:|--:|")
    if options.draws == 0:
        for case in CASES:
            print(measure(case)[1], flush=True)
        return
    choices, most = random.Random(options.seed), 2**22 if options.device == "cpu" else 2**25
    results = sorted((measure(draw(choices, most)) for _ in range(options.draws)), reverse=True)
    print(*(row for _, row in results[: options.worst]), sep="\n")
    print(f"\nOver the target in {sum(share > 1 for share, _ in results)} of {len(results)} cases")


if __name__ == "__main__":
    main()
