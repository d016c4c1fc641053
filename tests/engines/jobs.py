"""What the jobs that run an engine whole share. A suite shows the lines that begin "report:"."""

import fnmatch
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import client

_START = time.monotonic()


def report(line):
    print(f"report: {time.monotonic() - _START:3.0f} s: {line}\n", end="", flush=True)


def each(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def assert_took_the_sums(server):
    summaries = server.summaries()
    assert len(summaries) == server.ranks, summaries
    for summary in summaries:
        assert summary["collectives"]["all_reduce"]["calls"] > 10, summary
        assert not any(reason["calls"] for reason in summary["forwarded"].values()), summary


def assert_equal_bits(observations):
    """`observations` maps each server's name to what client.observe gave."""
    expected, faults = next(iter(observations.values()))["alone"], 0
    for name, views in observations.items():
        counts = {view: client.differences(expected, replies) for view, replies in views.items()}
        words = ", ".join(f"{wrong} of {total} {view}" for view, (wrong, total) in counts.items())
        report(f"{name}: positions that differ: {words}")
        faults += sum(wrong for wrong, _ in counts.values())
    assert faults == 0


def run_cases(cases, patterns, at_once=None):
    """Runs the methods case_NAME that match, and gives the exit status.

    `cases.others` gets the futures of all but the benchmark, so that it can wait for them.
    """

    def run(name):
        try:
            getattr(cases, f"case_{name}")()
        except Exception:
            traceback.print_exc()
            report(f"FAILED: {name}")
            return False
        report(f"passed: {name}")
        return True

    names = [name.removeprefix("case_") for name in vars(type(cases)) if name.startswith("case_")]
    names = [name for name in names if any(fnmatch.fnmatch(name, p) for p in patterns.split(":"))]
    with ThreadPoolExecutor(at_once or len(names) + 1) as pool:
        futures = {name: pool.submit(run, name) for name in names}
        cases.others += [future for name, future in futures.items() if name != "benchmark"]
    return 0 if names and all(future.result() for future in futures.values()) else 1
