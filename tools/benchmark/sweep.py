"""Looks for sums inside a node that are slower than NCCL's, and prints the ten worst.

It draws a rank count, a block limit and a route for each run of the benchmark, which draws the
rest. Flags that it does not know go to the benchmark.
"""

from __future__ import annotations

import argparse
import os
import random
import re
import shlex
import subprocess

CASES = (
    *("-b", "2", "-e", "64M", "--group", "256", "--collective", "all,reduce", "-o", "all,scaled"),
    *("-d", "all", "--layout", "all", "--repeats", "3"),
)
DRAWS_OF_A_RUN = 25


def draw_team(choices: random.Random, gpus: int) -> tuple[int, dict[str, str]]:
    ranks = choices.randint(2, gpus if gpus > 1 else 8)
    blocks = choices.choice((1, 2, 4, 8, 16, 32, 32, 32))
    # Ranks on one GPU share its multiprocessors, and there NCCL ignores NCCL_P2P_DISABLE.
    settings = {"NCCL_MAX_CTAS": str(blocks if gpus > 1 else min(blocks, 128 // ranks))}
    if gpus > 1 and choices.random() < 0.25:
        settings["NCCL_P2P_DISABLE"] = "1"
    return ranks, settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gpus", type=int, default=1, help="how many GPUs the ranks have")
    parser.add_argument(
        "--command", default="truesum bench --ranks {ranks}", help="default: %(default)s"
    )
    options, flags = parser.parse_known_args()
    choices = random.Random(options.seed)
    rows: list[tuple[float, str]] = []
    slower = 0
    for done in range(0, options.draws, DRAWS_OF_A_RUN):
        ranks, settings = draw_team(choices, options.gpus)
        draws, seed = min(DRAWS_OF_A_RUN, options.draws - done), choices.getrandbits(31)
        command = [word.format(ranks=ranks, seed=seed) for word in shlex.split(options.command)]
        command += [*CASES, "--draws", str(draws), "--seed", str(seed), *flags]
        run = subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True)
        team = " ".join([f"{ranks} ranks", *map("=".join, settings.items()), f"--seed {seed}"])
        count = re.search(r"^# Slower in (\d+)", run.stdout, re.MULTILINE)
        if run.returncode != 0 or count is None:
            raise SystemExit(f"{run.stdout}The benchmark failed with {team}")
        slower += int(count[1])
        for row in re.finditer(r"^ +([\d.]+)x .*", run.stdout, re.MULTILINE):
            rows.append((float(row[1]), f"{' '.join(row[0].split())}; {team}"))
    print(*(text for _, text in sorted(rows)[:10]), sep="\n")
    print(f"Slower in {slower} of {options.draws} cases")


if __name__ == "__main__":
    main()
