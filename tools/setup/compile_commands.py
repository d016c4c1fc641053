"""Turns the JSON of `bazel aquery` into a compilation database for clang.

Usage: compile_commands.py EXECUTION_ROOT CLANG [OPTION]...
"""

import json
import re
import sys
from pathlib import Path

OPTIONS_WITH_VALUE = {"-c", "-o", "-MF"}
DROPPED_PREFIXES = ("-MD", "-frandom-seed", "-fno-canonical-system-headers", "-Wunused-but-set")


def main(directory: str, *clang: str) -> None:
    entries = {}
    for action in json.load(sys.stdin).get("actions", []):
        words = action["arguments"]
        source = words[words.index("-c") + 1]
        arguments = [*clang, "-Wno-unknown-warning-option", "-Qunused-arguments"]
        arguments += [
            word
            for before, word in zip(words, words[1:])
            if OPTIONS_WITH_VALUE.isdisjoint({before, word})
            and not word.startswith(DROPPED_PREFIXES)
        ]
        if source.endswith(".cu"):
            arguments.append("--cuda-device-only")  # This pass parses the host code too.
        # The sources that a folder's one unit includes get its command. "output" names that unit.
        path = Path(directory, source)
        text = path.read_text() if path.exists() else ""
        for file in [source, *re.findall(r'^#include "(.*\.cc)"', text, re.MULTILINE)]:
            entries[source, file] = {
                "directory": directory,
                "file": str(Path(directory, file).resolve()),
                "output": source,
                "arguments": [*arguments, file],
            }
    json.dump(list(entries.values()), sys.stdout, indent=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
