"""Rewrites a document's tables, plots and commands from the benchmark's JSON files.

Each lies between two markers, of which the first says what to show:

    <!-- benchmark table files=results/np*.json side=truesum,nccl size=1K,4M -->
    <!-- end -->

A cell of a `table` has the first side's time, and in brackets another side's time over that. Of
several results for one cell, it shows the least favourable to the first side. A `plot` writes
benchmarks.svg, and `commands` lists the files' hardware and flags.

    files      patterns, relative to the document
    collective, type, op, data, layout, side, size
               the values to keep; by default all
    rows       some of ranks, nodes, collective, case and against; by default those that vary
    measure    graph_us (the default; on the host eager_us), eager_us, host_us or misrounded
"""

from __future__ import annotations

import argparse
import json
import re
import shlex
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Options = dict[str, list[str]]

_BLOCK = re.compile(
    r"(<!-- benchmark (\w+)([^>]*)-->\n)(?:(?!<!-- benchmark ).)*?(<!-- end -->)", re.S
)
_USUAL = {"type": "bfloat16", "op": "sum", "data": "normal", "layout": "aligned"}
_FILTERS = ("collective", *_USUAL, "side", "size")
_KEYS = (*_FILTERS, "files", "rows", "measure")
_CHOICES = {
    "rows": ("ranks", "nodes", "collective", "case", "against"),
    "measure": ("graph_us", "eager_us", "host_us", "misrounded"),
}
_SHOWN_SETTING = re.compile(
    r"TRUESUM_(?!TIMEOUT).*|NCCL_(MAX_CTAS|ALGO|PROTO|CUMEM_ENABLE|P2P_.*|.*THREADS?)"
)
_HIDDEN_FLAG = re.compile(
    r" --compact| (-T|-J|--json|--output_file|--nccl|--sglang|--sizes) ('.*?'|\S+)"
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
    "sglang_push": "SGLang push",  # Sides of one name share a row.
    "sglang_push2": "SGLang push",
    "sglang_pull": "SGLang pull",
    "sglang_pull2": "SGLang pull",
    "sglang_fused": "SGLang",
    "sglang_norm": "SGLang",
    "mpi": "MPI",
    "empty": "floor: empty kernel",
    "copy": "floor: copy",
}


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


def _parse(arguments: str) -> Options:
    options = {}
    for word in shlex.split(arguments):
        key, _, value = word.partition("=")
        if key not in _KEYS or not value:
            raise ValueError(f"{word!r} is not KEY=VALUE with a key of {', '.join(_KEYS)}")
        options[key] = value.split(",")
        if not set(options[key]) <= set(_CHOICES.get(key, options[key])):
            raise ValueError(f"{key} takes {', '.join(_CHOICES[key])}, not {value!r}")
    return options


def _load(options: Options, directory: Path) -> list[Json]:
    """The chosen results, each with its run and its labels."""
    results = []
    for pattern in options.get("files", []):
        if not (paths := sorted(directory.glob(pattern))):
            raise ValueError(f"no file matches {directory / pattern}")
        for path in paths:
            run = {**json.loads(path.read_text()), "name": path.stem}
            for raw in run["results"]:
                result = {**_USUAL, **raw, "size": size_name(raw["bytes"]), "run": run}
                if all(result[key] in options.get(key, [result[key]]) for key in _FILTERS):
                    unusual = [result[key] for key in _USUAL if result[key] != _USUAL[key]]
                    if "--between_products" in run["command"]:
                        unusual.append("between products")
                    if run.get("addends", 1) > 1:
                        unusual.append(f"{run['addends']} addends")
                    if run.get("group", 1) > 1:
                        unusual.append(f"{run['group']} sums")
                    result["ranks"] = str(run["ranks"])
                    result["nodes"] = str(run["simulated_nodes"] or run["hardware"]["hosts"])
                    result["collective"] = raw["collective"].replace("_", "-")
                    result["case"] = ", ".join(unusual) or "baseline"
                    result["against"] = SIDE_NAMES.get(raw["side"], raw["side"])
                    results.append(result)
    if not results:
        raise ValueError("no result matches")
    return sorted(results, key=lambda result: int(result["ranks"]))


def _measure(result: Json, options: Options) -> float:
    name = options.get("measure", ["graph_us" if "graph_us" in result else "eager_us"])[0]
    return float(result[name]) * (100 / result["elements"] if name == "misrounded" else 1)


def _counterpart(result: Json, candidates: list[Json]) -> Json:
    """The first side's result for the same call, from the same run if that has one."""
    keys = ("ranks", "nodes", "collective", "case", "size")
    same = [other for other in candidates if all(other[key] == result[key] for key in keys)]
    if not same:
        raise ValueError(f"the first side lacks a result that {result['run']['name']} has")
    return min(same, key=lambda other: other["run"] is not result["run"])


def _cell(pairs: list[tuple[Json, Json]], options: Options) -> str:
    if not pairs:
        return ""
    if options.get("measure") == ["misrounded"]:
        return f"{max(_measure(theirs, options) for _, theirs in pairs):.3g}%"
    times = [(_measure(ours, options), _measure(theirs, options)) for ours, theirs in pairs]
    time, other = min(times, key=lambda pair: (pair[1] / pair[0], -pair[0]))
    text = f"{time:.1f}" if time < 100 else f"{time:.0f}"
    if pairs[0][0] is pairs[0][1]:
        return text
    ratio = round(other / time, 2)
    return f"{text} (**{ratio:.2f}x**)" if ratio < 1 else f"{text} ({ratio:.2f}x)"


def table(results: list[Json], options: Options) -> str:
    first = options.get("side", [results[0]["side"]])[0]
    ours = [result for result in results if result["side"] == first]
    pairs = [(_counterpart(r, ours), r) for r in results if r["side"] != first]
    pairs = pairs or [(result, result) for result in ours]
    varying = [key for key in _CHOICES["rows"] if len({theirs[key] for _, theirs in pairs}) > 1]
    keys = options.get("rows", varying or ["against"])
    sizes = list(dict.fromkeys(r["size"] for r in sorted(results, key=lambda r: int(r["bytes"]))))
    cells: dict[tuple[str, ...], dict[str, list[tuple[Json, Json]]]] = {}
    for pair in pairs:
        labels = tuple(pair[1][key] for key in keys)
        cells.setdefault(labels, defaultdict(list))[pair[1]["size"]].append(pair)

    def place(labels: tuple[str, ...]) -> list[int]:
        """Rows that begin alike stand together, and otherwise keep their order."""
        return [[row[:n] for row in cells].index(labels[:n]) for n in range(1, len(keys) + 1)]

    rows = [[*keys, *map(with_unit, sizes)], ["---"] * len(keys) + ["--:"] * len(sizes)]
    above: tuple[str, ...] = ()
    for labels in sorted(cells, key=place):
        shown = ["" if labels[: i + 1] == above[: i + 1] else x for i, x in enumerate(labels)]
        rows.append(shown + [_cell(cells[labels][size], options) for size in sizes])
        above = labels
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _describe(run: Json) -> str:
    hardware, versions = run["hardware"], run["versions"]
    if "gpu" in hardware:
        parts = [f"{hardware['gpus']} x {hardware['gpu']}", f"CUDA {versions['cuda_driver']}"]
    else:
        parts = [f"{hardware['cpu']}, {hardware['cpu_threads']} threads", versions.get("mpi")]
    parts += [versions.get("nccl") and f"NCCL {versions['nccl']}", f"truesum {versions['truesum']}"]
    return ", ".join(filter(None, parts))


def _flags(run: Json) -> str:
    """The settings and flags that bear on the figures, less the sizes and the usual block limit."""
    usual = ("NCCL_MAX_CTAS", str(128 // run["ranks"]))
    settings = [
        f"{name}={shlex.quote(value)}"
        for name, value in run["environment"].items()
        if _SHOWN_SETTING.fullmatch(name) and (name, value) != usual
    ]
    flags = _HIDDEN_FLAG.sub("", " " + shlex.join(run["command"][1:]))
    return " ".join(settings + flags.split())


def commands(results: list[Json]) -> str:
    machines: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, run in sorted({r["run"]["name"]: r["run"] for r in results}.items()):
        machines[_describe(run)][_flags(run)].append(name)
    return "\n".join(
        f"On {machine}:\n\n"
        + "".join(f"- {', '.join(names)}: `{flags}`\n" for flags, names in runs.items())
        for machine, runs in machines.items()
    )


def plot(results: list[Json], options: Options, directory: Path) -> str:
    """Time above error, with a column for each collective."""
    import matplotlib  # type: ignore[import-not-found]
    from matplotlib.figure import Figure  # type: ignore[import-not-found]

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "truesum"})
    keys = [key for key in ("ranks", "case") if len({result[key] for result in results}) > 1]
    columns: dict[str, dict[str, list[Json]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        name = ", ".join(result[key] for key in ("side", *keys))
        columns[result["collective"]][name].append(result)
    figure = Figure(figsize=(10, 7), layout="constrained")
    axes = figure.subplots(2, len(columns), sharex=True, sharey="row", squeeze=False)
    for (time, error), (collective, lines) in zip(axes.T, columns.items()):
        for name, line in lines.items():
            sizes = [result["bytes"] for result in line]
            time.plot(sizes, [_measure(result, options) for result in line], "o-", label=name)
            error.plot(sizes, [result.get("rms_relative_error") for result in line], "o-")
        time.set(title=collective, yscale="log")
        error.set_xscale("log", base=2)
        error.set(xlabel="bytes a rank", ylim=(0, 1.1 * error.get_ylim()[1]))
        error.xaxis.set_major_formatter(lambda size, _: size_name(int(size)))
    for panel in axes.flat:
        panel.grid(alpha=0.3)
    axes[0][0].set_ylabel("microseconds a call")
    axes[1][0].set_ylabel("RMS error over RMS result")
    axes[0][0].legend()
    ranks = ", ".join(dict.fromkeys(result["ranks"] for result in results))
    figure.suptitle(f"{ranks} ranks on {_describe(results[0]['run'])}", parse_math=False)
    figure.savefig(directory / "benchmarks.svg", metadata={"Date": None})
    return "![Time and error against size](benchmarks.svg)\n"


def render(text: str, directory: Path) -> str:
    def fill(block: re.Match[str]) -> str:
        start, kind, arguments, end = block.groups()
        try:
            options = _parse(arguments)
            results = _load(options, directory)
            if kind == "table":
                return f"{start}\n{table(results, options)}\n{end}"
            if kind == "plot":
                return f"{start}\n{plot(results, options, directory)}\n{end}"
            if kind == "commands":
                return f"{start}\n{commands(results)}\n{end}"
            raise ValueError(f"{kind!r} is not table, plot or commands")
        except (KeyError, TypeError) as error:
            raise ValueError(f"{start.strip()}: the JSON lacks what is needed: {error}") from error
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
