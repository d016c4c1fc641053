"""Times truesum's operators on the CPU beside PyTorch's on one thread, and prints a table.

It needs PyTorch and the truesum package. Each time is the least of 5 eager calls. --draws times
cases of seeded shapes, dims, types and data instead, and prints the ten worst.
"""

from __future__ import annotations

import argparse
import functools
import math
import random
import timeit
from typing import Callable, NamedTuple

import torch
import truesum.torch as ts
from torch import Tensor

DATA: dict[str, Callable[[Tensor], Tensor]] = {
    "normal": lambda x: x,
    "heavy tails": lambda x: x * torch.exp(2 * torch.randn_like(x)),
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


CASES = (
    Case("sort", (1, 2**22)),
    Case("sort", (2**14, 256)),
    Case("top-k", (64, 2**17), 1),
    Case("top-k", (64, 2**17), 50),
    Case("top-k", (64, 2**17), 2049),
    Case("index_add", (2**16, 1024), 50_000, 0),
    Case("index_add", (2**16, 1024), 256, 0),
    Case("index_add", (2**24, 1), 2**22, 0),
    Case("index_add", (2**23, 1), 1, 0, data="heavy tails"),
    Case("index_add", (4096, 64), 151_936),
)


def draw(choices: random.Random) -> Case:
    def up_to(most: float) -> int:
        return round(math.pow(most, choices.random()))

    operation, dim = choices.choice(("sort", "top-k", "index_add")), choices.randrange(2)
    length = up_to(2**20)
    others = up_to(2**22 / length)
    count = {"sort": 0, "top-k": up_to(length), "index_add": up_to(2**24 / others)}[operation]
    shape = (others, length) if dim == 1 else (length, others)
    dtype = choices.choice((torch.bfloat16, torch.float16))
    return Case(operation, shape, count, dim, dtype, choices.choice(list(DATA)))


def measure(case: Case) -> tuple[float, str]:
    """Gives truesum's time over PyTorch's, and the table's row."""
    x = DATA[case.data](torch.randn(case.shape)).to(case.dtype)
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
    ours, theirs = (min(timeit.repeat(side, number=1, repeat=5)) * 1e3 for side in sides)
    cells = (*case, f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs:.2f}")
    return ours / theirs, f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(options.seed)
    print(f"PyTorch {torch.__version__}\n")
    print("| operation | input | k or target | dim | type | data | ms | PyTorch's ms | ratio |")
    print("|---|---|--:|--:|---|---|--:|--:|--:|")
    choices = random.Random(options.seed)
    drawn = [draw(choices) for _ in range(options.draws)]
    # Under this size the time is Python's.
    drawn = [case for case in drawn if math.prod(case.shape) >= 2**14]
    results = sorted(map(measure, drawn), reverse=True)[:10] if drawn else map(measure, CASES)
    for _, row in results:
        print(row, flush=True)


if __name__ == "__main__":
    main()
