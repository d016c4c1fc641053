"""Prints how many test cases of one `bazel test` passed, failed and were skipped.

The counts come from the XML files that the command's build events name.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def outcome(case: ElementTree.Element, skips: TextIO) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    skip = case.find("skipped")
    if skip is not None or case.get("status") == "notrun":
        # The message's first line is the place in the source.
        lines = ["", "disabled"] if skip is None else skip.get("message", "").strip().splitlines()
        print(lines[1] if len(lines) > 1 else "no reason given", file=skips)
        return "skipped"
    return "passed"


def count_cases(result: dict[str, Any], skips: TextIO) -> Counter[str]:
    counts: Counter[str] = Counter()
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            report = ElementTree.parse(unquote(urlparse(output["uri"]).path))
            counts.update(outcome(case, skips) for case in report.iter("testcase"))
    # A test can fail outside its cases: on a rank that writes no report, or as it exits. One that
    # ran no case has checked nothing.
    if not counts["failed"] and (result["status"] != "PASSED" or not any(counts.values())):
        counts["failed"] = 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path, help="the file of --build_event_json_file")
    parser.add_argument("skips", type=argparse.FileType("a"), help="gets each skip's reason")
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    for line in arguments.events.read_text().splitlines():
        event = json.loads(line)
        if "testResult" in event:
            counts += count_cases(event["testResult"], arguments.skips)
    print(counts["passed"], counts["failed"], counts["skipped"])


if __name__ == "__main__":
    main()
