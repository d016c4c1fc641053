"""The `truesum` command line."""

from __future__ import annotations

import argparse
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import truesum
from truesum.errors import CommandError


class _ShowVersion(argparse.Action):
    def __call__(self, *_: object, **__: object) -> None:
        from importlib import metadata

        print("truesum", metadata.version("truesum"))
        sys.exit(0)


class _Modes:
    """Choices for argparse that ask the library only if a mode is given or help is shown."""

    def __iter__(self) -> Iterator[str]:
        return iter(truesum.MODES)


def _rank_count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= 64):
        raise argparse.ArgumentTypeError(f"takes a number from 1 to 64, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    units = {"ms": 1e-3, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) *([a-z]*)", text.strip().lower())
    if match is None or match[2] not in units or float(match[1]) == 0:
        raise argparse.ArgumentTypeError(f"takes a time such as 60s, 5min or 1h, not {text!r}")
    return float(match[1]) * units[match[2]]


def _add_job_flags(parser: argparse.ArgumentParser, default_ranks: str) -> None:
    parser.add_argument(
        "--ranks", type=_rank_count, help=f"ranks to start (default: one a GPU, {default_ranks})"
    )
    parser.add_argument("--host", action="store_true", help="use host memory even with a GPU")
    parser.add_argument("--nccl", metavar="LIBRARY", help="the NCCL library to load")
    parser.add_argument(
        "--rendezvous",
        metavar="HOST:PORT",
        help="under a launcher, across machines: rank 0's address and a free port",
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="truesum",
        description="Correctly rounded floating-point sums, in front of NCCL.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)

    def add(name: str, purpose: str, add_help: bool = True) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=purpose, description=purpose, add_help=add_help, allow_abbrev=False
        )

    run = add("run", "run a program with truesum in front of its NCCL")
    run.usage = (
        "truesum run [--invariant[=N]] [--mode MODE] [--types LIST] [--summary FORMAT]"
        " -- COMMAND [ARG]..."
    )
    run.add_argument(
        "--invariant",
        nargs="?",
        type=lambda text: text.strip() or "on",
        metavar="N",
        help="sets TRUESUM_INVARIANT: vLLM and SGLang give the same bits at any tensor-parallel "
        "size that divides N, which is usually 8",
    )
    run.add_argument(
        "--mode",
        type=str.lower,
        choices=_Modes(),
        metavar="MODE",
        help="sets TRUESUM_MODE: %(choices)s",
    )
    run.add_argument(
        "--types", metavar="LIST", help="sets TRUESUM_TYPES: take only these, such as bf16,fp32"
    )
    run.add_argument("--summary", metavar="FORMAT", help="sets TRUESUM_SUMMARY: text, json or off")
    run.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments")

    check = add("check", "describe this machine, then run and verify real reductions")
    _add_job_flags(check, "or 3 on one GPU or the host")
    check.add_argument(
        "--stress",
        type=_seconds,
        default=0,
        metavar="TIME",
        help="also verify random sums with uneven load for so long, such as 60s",
    )
    check.add_argument(
        "--json",
        type=Path,
        nargs="?",
        const="truesum-check.json",
        metavar="FILE",
        help="also write a report, with a short timing (default: %(const)s)",
    )

    bench = add("bench", "time truesum beside NCCL, and count misrounded elements", add_help=False)
    _add_job_flags(bench, "or 2 on one GPU or the host")
    bench.add_argument("-h", "--help", action="store_true", help="show this help")
    bench.set_defaults(job_help=bench.format_help())

    add("path", "print the library's path")
    return parser


def _with_value_of_invariant(words: list[str]) -> list[str]:
    """argparse would take the program's name for the value of a bare --invariant."""
    words, place = list(words), 1
    while place < len(words) and words[place].startswith("--") and words[place] != "--":
        if words[place] == "--invariant" and not "".join(words[place + 1 : place + 2]).isdigit():
            words[place] += "=on"
        place += 1 if "=" in words[place] else 2
    return words


def _dispatch(words: list[str]) -> int:
    parser = _parser()
    if words[:1] == ["run"]:
        words = _with_value_of_invariant(words)
    # argparse would drop or interpret some of a program's words, so it never sees those after "--".
    split = words.index("--") if words[:1] == ["run"] and "--" in words else len(words)
    arguments, flags = parser.parse_known_args(words[:split])
    if flags and arguments.name != "bench":
        parser.error(f"unrecognized arguments: {' '.join(flags)}")

    if arguments.name == "path":
        print(truesum.library_path())
        return 0
    # Each command imports only what it needs: `run` starts once for every rank of a job.
    if arguments.name == "run":
        from truesum.run import run

        command = arguments.command + words[split:] if arguments.command else words[split + 1 :]
        names = ("invariant", "mode", "types", "summary")
        run(command, {f"TRUESUM_{name.upper()}": getattr(arguments, name) for name in names})

    from truesum import check, job, native, settings

    if arguments.name == "bench" and arguments.help:
        print(arguments.job_help, native.benchmark_help(), sep="\n", end="")
        return 0
    settings.resolve({})
    request = job.Request(arguments.ranks, arguments.host, arguments.nccl, arguments.rendezvous)
    if arguments.name == "check":
        return check.check(request, arguments.stress, arguments.json)
    with job.Job(request, ranks_on_one_device=2) as ranks:
        return ranks.run("truesum bench", ["--progress", *flags])


def main() -> int:
    try:
        return _dispatch(sys.argv[1:])
    except CommandError as error:
        print(f"truesum: {error}", file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)
        raise
