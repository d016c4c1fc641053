"""Rewrites a document's tables and plots from the benchmark's JSON files.

Each lies between two markers, of which the first says what to show:

    <!-- benchmark table files=results/np*.json collective=all_reduce side=truesum,nccl -->
    <!-- end -->
    <!-- benchmark plot files=results/np8.json output=benchmarks.svg -->
    <!-- end -->

    files      patterns, relative to the document
    collective, type, op, data, layout, side, size
               the values to keep, in the order to show them; by default all
    measure    graph_us (the default; on the host eager_us), eager_us, host_us, misrounded or
               rms_relative_error
    ratio      side (the default): each time over the first side's; series: over the same side's in
               the first type, op, data and layout; none
    source     no: leave out the hardware, versions and commands
    output     a plot's file, relative to the document
"""

from __future__ import annotations

import argparse
import json
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

_BLOCK = re.compile(
    r"(<!-- benchmark (\w+)([^>]*)-->\n)(?:(?!<!-- benchmark ).)*?(<!-- end -->)", re.S
)
_FIELDS = ("collective", "type", "op", "data", "layout", "side")
_KEYS = (*_FIELDS, "files", "size", "measure", "ratio", "source", "output")
_MEASURES = ("graph_us", "eager_us", "host_us", "misrounded", "rms_relative_error")
_LABELS = ("ranks", "nodes", *_FIELDS)
_SHOWN_NCCL_SETTINGS = (
    "NCCL_MAX_CTAS",
    "NCCL_ALGO",
    "NCCL_PROTO",
    "NCCL_CUMEM_ENABLE",
    "NCCL_P2P_DISABLE",
    "NCCL_P2P_NET_CHUNKSIZE",
    "NCCL_SOCKET_NTHREADS",
    "NCCL_NSOCKS_PERTHREAD",
)
SIDE_NAMES = {
    "nccl": "NCCL",
    "nccl_window": "NCCL, registered windows",
    "nccl_fp32": "NCCL in fp32",
    "truesum_window": "truesum, registered windows",
    "api": "truesum, C API",
    "api_buffers": "truesum, team buffers",
    "atomic_cas": "atomic, compare-and-swap",
    "atomic_buffers": "atomic, team buffers",
    "sglang_push": "SGLang, one-shot push",
    "sglang_push2": "SGLang, two-shot push",
    "sglang_pull": "SGLang, one-shot pull",
    "sglang_pull2": "SGLang, two-shot pull",
    "mpi": "MPI",
    "empty": "floor: empty kernel",
    "copy": "floor: copy",
}


@dataclass
class Line:
    """One side of one series in one run."""

    run: Json
    labels: dict[str, str]
    results: dict[str, Json]  # By size.


def size_name(size: int) -> str:
    """Odd counts and uneven slices share a name with the power of two that was asked for."""
    if size >= 0.9 * 2 ** size.bit_length():
        size = 2 ** size.bit_length()
    for power, unit in ((30, "G"), (20, "M"), (10, "K")):
        if size >= 2**power:
            return f"{size / 2**power:.4g}{unit}"
    return str(size)


def with_unit(size: str) -> str:
    return f"{size[:-1]} {size[-1]}iB" if size[-1] in "KMG" else f"{size} B"


class Selection:
    def __init__(self, arguments: str, directory: Path) -> None:
        self.options: dict[str, list[str]] = {}
        for word in shlex.split(arguments):
            key, _, value = word.partition("=")
            if key not in _KEYS or not value:
                raise ValueError(f"{word!r} is not KEY=VALUE with a key of {', '.join(_KEYS)}")
            self.options[key] = value.split(",")
        runs = [json.loads(path.read_text()) for path in self._paths(directory)]
        for result in (result for run in runs for result in run["results"]):
            result.setdefault("type", "bfloat16")  # Files from before there were others lack it.
        self.runs = sorted(runs, key=lambda run: run["ranks"])
        self.lines = [line for run in self.runs for line in self._lines(run)]
        if not self.lines:
            raise ValueError("no result matches")
        # Sides that were timed in separate runs still stand together.
        groups = [[line.labels[key] for key in _LABELS[:-1]] for line in self.lines]
        self.lines.sort(key=lambda line: groups.index([line.labels[key] for key in _LABELS[:-1]]))
        results = [result for line in self.lines for result in line.results.values()]
        results.sort(key=lambda result: result["bytes"])
        self.sizes = list(dict.fromkeys(size_name(result["bytes"]) for result in results))
        default = "graph_us" if "graph_us" in results[0] else "eager_us"
        self.measure = self.choice("measure", _MEASURES, default)
        if not any(self.measure in result for result in results):
            raise ValueError(f"no result has {self.measure}")

    def choice(self, key: str, allowed: tuple[str, ...], default: str) -> str:
        value = ",".join(self.options.get(key, [default]))
        if value not in allowed:
            raise ValueError(f"{key} takes {', '.join(allowed)}, not {value!r}")
        return value

    def varying_labels(self) -> list[str]:
        return [key for key in _LABELS if len({line.labels[key] for line in self.lines}) > 1]

    def _paths(self, directory: Path) -> list[Path]:
        paths = []
        for pattern in self.options.get("files", []):
            if not (matches := sorted(directory.glob(pattern))):
                raise ValueError(f"no file matches {directory / pattern}")
            paths += matches
        return paths

    def _lines(self, run: Json) -> list[Line]:
        lines: dict[tuple[str, ...], Line] = {}
        for result in run["results"]:
            size = size_name(result["bytes"])
            fields = {key: result[key] for key in _FIELDS}
            if all(v in self.options.get(k, [v]) for k, v in {**fields, "size": size}.items()):
                nodes = run["simulated_nodes"] or run["hardware"]["hosts"]
                labels = {"ranks": str(run["ranks"]), "nodes": str(nodes), **fields}
                lines.setdefault(tuple(fields.values()), Line(run, labels, {})).results[size] = (
                    result
                )

        def place(line: Line) -> list[int]:
            orders = [self.options.get(key) or [r[key] for r in run["results"]] for key in _FIELDS]
            return [order.index(line.labels[key]) for key, order in zip(_FIELDS, orders)]

        return sorted(lines.values(), key=place)


def _label(line: Line, key: str) -> str:
    value = line.labels[key]
    if key == "side":
        return SIDE_NAMES.get(value, value)
    return value.replace("_", "-" if key == "collective" else " ")


def _value(result: Json | None, measure: str) -> float | None:
    if result is None or result.get(measure) is None:
        return None
    return float(result[measure]) * (100 / result["elements"] if measure == "misrounded" else 1)


def _cell(measure: str, value: float | None, base: float | None) -> str:
    if value is None:
        return ""
    if measure == "misrounded":
        return f"{value:.3g}%" if value else "0"
    if measure == "rms_relative_error":
        return f"{value:.2e}"
    text = f"{value:.1f}" if value < 100 else f"{value:.0f}"
    return f"{text} ({value / base:.2f}x)" if base else text


def _base(selection: Selection, line: Line) -> Line | None:
    ratio = selection.choice("ratio", ("side", "series", "none"), "side")
    if ratio == "none":
        return None
    same = ("ranks", "nodes", *(_FIELDS[:-1] if ratio == "side" else ("collective", "side")))
    first = next(
        other
        for other in selection.lines
        if all(other.labels[key] == line.labels[key] for key in same)
    )
    return None if first is line else first


def _describe(run: Json) -> str:
    hardware, versions = run["hardware"], run["versions"]
    if "gpu" in hardware:
        parts = [f"{hardware['gpus']} x {hardware['gpu']}", f"CUDA {versions['cuda_driver']}"]
    else:
        parts = [f"{hardware['cpu']}, {hardware['cpu_threads']} threads", versions.get("mpi")]
    parts += [versions.get("nccl") and f"NCCL {versions['nccl']}", f"truesum {versions['truesum']}"]
    return ", ".join(filter(None, parts))


def _command(run: Json) -> str:
    program, *flags = run["command"]
    for index, flag in enumerate(flags[:-1]):
        if flag in ("-J", "--json", "--output_file", "--nccl", "--sglang"):
            flags[index + 1] = Path(flags[index + 1]).name
    start = f"{program} --ranks {run['ranks']}"
    if "mpi" in run["versions"]:
        start = f"mpirun -np {run['ranks']} {shlex.quote(Path(program).name)}"
    settings = [
        f"{name}={shlex.quote(value)}"
        for name, value in run["environment"].items()
        if name in _SHOWN_NCCL_SETTINGS or (name.startswith("TRUESUM_") and "TIMEOUT" not in name)
    ]
    return " ".join([*settings, start, shlex.join(flags)]).rstrip()


def _sources(selection: Selection) -> str:
    if selection.choice("source", ("yes", "no"), "yes") == "no":
        return ""
    machines = "; ".join(dict.fromkeys(map(_describe, selection.runs)))
    commands = "".join(f"    {' '.join(_command(run).splitlines())}\n" for run in selection.runs)
    return f"\nMeasured on {machines}:\n\n{commands}"


def table(selection: Selection) -> str:
    keys = selection.varying_labels() or ["side"]
    sizes = [with_unit(size) for size in selection.sizes]
    rows = [["" if key == "side" else key for key in keys] + sizes]
    rows.append(["---"] * len(keys) + ["--:"] * len(sizes))
    above: list[str] = []
    for line in selection.lines:
        base = _base(selection, line)
        cells = [
            _cell(
                selection.measure,
                _value(line.results.get(size), selection.measure),
                _value(base.results.get(size), selection.measure) if base else None,
            )
            for size in selection.sizes
        ]
        if any(cells):
            labels = [_label(line, key) for key in keys]
            shown = ["" if labels[: i + 1] == above[: i + 1] else x for i, x in enumerate(labels)]
            rows.append(shown + cells)
            above = labels
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot(selection: Selection, directory: Path) -> str:
    """Time above error, with a column for each collective."""
    import matplotlib  # type: ignore[import-not-found]
    from matplotlib.figure import Figure  # type: ignore[import-not-found]

    output = ",".join(selection.options.get("output", ["benchmarks.svg"]))
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "truesum"})
    collectives = list(dict.fromkeys(_label(line, "collective") for line in selection.lines))
    keys = [key for key in selection.varying_labels() if key != "collective"] or ["side"]
    figure = Figure(figsize=(10, 7), layout="constrained")
    axes = figure.subplots(2, len(collectives), sharex=True, sharey="row", squeeze=False)
    colours: dict[str, str] = {}
    for line in selection.lines:
        column = collectives.index(_label(line, "collective"))
        name = ", ".join(_label(line, k) + f" {k}" * (k in ("ranks", "nodes")) for k in keys)
        colour = colours.setdefault(name, f"C{len(colours)}")
        style = ":" if line.labels["side"] in ("empty", "copy") else "o-"
        results = list(line.results.values())
        sizes = [result["bytes"] for result in results]
        for row, measure in enumerate((selection.measure, "rms_relative_error")):
            values = [_value(result, measure) for result in results]
            axes[row][column].plot(sizes, values, style, color=colour, label=name, markersize=4)
    for (time, error), collective in zip(axes.T, collectives):
        time.set(title=collective, yscale="log")
        error.set_xscale("log", base=2)
        error.set(xlabel="bytes a rank", ylim=(0, 1.1 * error.get_ylim()[1]))
        error.xaxis.set_major_formatter(lambda size, _: size_name(int(size)))
    for panel in axes.flat:
        panel.grid(alpha=0.3)
    axes[0][0].set_ylabel("microseconds a call")
    axes[1][0].set_ylabel("RMS error over RMS result")
    axes[0][0].legend()
    ranks = ", ".join(dict.fromkeys(line.labels["ranks"] for line in selection.lines))
    figure.suptitle(f"{ranks} ranks on {_describe(selection.runs[0])}", parse_math=False)
    figure.savefig(directory / output, metadata={"Date": None})
    return f"![Time and error against size]({output})\n"


def render(text: str, directory: Path) -> str:
    def fill(block: re.Match[str]) -> str:
        start, kind, arguments, end = block.groups()
        try:
            if kind not in ("table", "plot"):
                raise ValueError(f"{kind!r} is neither table nor plot")
            selection = Selection(arguments, directory)
            body = table(selection) if kind == "table" else plot(selection, directory)
            return f"{start}\n{body}{_sources(selection)}\n{end}"
        except (KeyError, TypeError) as error:
            raise ValueError(f"{start.strip()}: not the benchmark's JSON: {error}") from error
        except ValueError as error:
            raise ValueError(f"{start.strip()}: {error}") from error

    rendered, blocks = _BLOCK.subn(fill, text)
    if blocks == 0 or blocks != text.count("<!-- benchmark "):
        raise ValueError("needs markers <!-- benchmark ... -->, each followed by <!-- end -->")
    return rendered


def main() -> None:
    parser = argparse.ArgumentParser(
        "tools/benchmark/report",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    default = Path(__file__).resolve().parents[2] / "docs" / "benchmarks.md"
    parser.add_argument("documents", nargs="*", type=Path, default=[default], metavar="DOCUMENT")
    for document in parser.parse_args().documents:
        try:
            document.write_text(render(document.read_text(), document.parent))
        except (OSError, ValueError) as error:
            sys.exit(f"{document}: {error}")


if __name__ == "__main__":
    main()
