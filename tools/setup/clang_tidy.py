"""Runs clang-tidy with compile_commands.json, skipping sources that passed as they now are.

A header is checked through the sources that include it.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

SOURCE_SUFFIXES = {".c", ".cc", ".cu"}


@dataclass(frozen=True)
class Unit:
    source: str
    clang: Path
    options: tuple[str, ...]


@cache
def digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def check(unit: Unit, wanted: set[str], passed: Path) -> str:
    """Returns the findings in one source, if it is wanted or includes a file that is."""
    rule = run(unit.clang, *unit.options, "-M", "-MT", "_", unit.source)
    if rule.returncode != 0:
        return rule.stderr
    inputs = [os.path.normpath(word) for word in rule.stdout.split()[1:] if word != "\\"]
    if not any(os.path.realpath(path) in wanted for path in inputs):
        return ""
    program = unit.clang.with_name("clang-tidy")
    key = hashlib.sha256(repr(unit).encode())
    for path in [str(program), ".clang-tidy", *inputs]:
        key.update(digest(path))
    stamp = passed / key.hexdigest()
    if stamp.exists():
        return ""
    tidy = run(program, "--quiet", unit.source, "--", *unit.options)
    if tidy.returncode != 0:
        return (tidy.stdout or tidy.stderr).replace(f"{Path.cwd()}/", "")
    stamp.touch()
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passed", type=Path, required=True, help="where passes are recorded")
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()
    wanted = {str(file.resolve()) for file in arguments.files}
    sources = {str(file.resolve()) for file in arguments.files if file.suffix in SOURCE_SUFFIXES}

    entries = json.loads(Path("compile_commands.json").read_text())
    units = {
        Unit(entry["output"], Path(entry["arguments"][0]), tuple(entry["arguments"][1:-1]))
        for entry in entries
        if sources != wanted or entry["file"] in sources
    }
    unbuilt = sorted(sources - {entry["file"] for entry in entries})
    for source in unbuilt:
        print(f"{source}: no Bazel target compiles this file, so clang-tidy cannot check it")

    arguments.passed.mkdir(parents=True, exist_ok=True)
    os.chdir(entries[0]["directory"])
    failed = bool(unbuilt)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for findings in pool.map(lambda unit: check(unit, wanted, arguments.passed), units):
            print(findings, end="", flush=True)
            failed |= bool(findings)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
