#!/usr/bin/env python3
"""The MPI benchmark on the host, from its command line to its JSON."""

import json
import os
import subprocess
import unittest
from pathlib import Path

JSON = Path(os.environ["TEST_TMPDIR"], "a run's results.json")


def bench(ranks, *flags):
    command = ["tests/mpi_launch.sh", str(ranks), "tools/benchmark/truesum_bench", "--host"]
    command += ["-n", "1", "-w", "0", "--repeats", "1", *flags]
    return subprocess.run(command, capture_output=True, text=True)


class Program(unittest.TestCase):
    def results(self, ranks, *flags):
        process = bench(ranks, "--json", JSON, *flags)
        self.assertEqual(process.returncode, 0, process.stderr)
        return process.stdout, json.loads(JSON.read_text())

    def test_truesum_is_exact_and_mpi_is_not(self):
        text, run = self.results(4, "-b", "4K", "-e", "256K", "--op", "all", "--layout", "all")
        for column in ("size", "count", "redop", "algbw", "busbw", "#wrong"):
            self.assertIn(column, text)
        self.assertEqual(run["ranks"], 4)
        self.assertIn("Open MPI", run["versions"]["mpi"])
        self.assertIn(str(JSON), run["command"])
        self.assertEqual(len(run["results"]), 3 * 2 * 5 * 2 * 2)
        for result in run["results"]:
            self.assertEqual(result["elements"], 4 * result["count"], result)
            self.assertGreater(result["eager_us"], 0)
            if result["side"] == "truesum":
                self.assertEqual(result["misrounded"], 0, result)
                # Rounding to 8 bits: between 2^-9 and 2^-8, over the root of 3.
                self.assertTrue(1.1e-3 < result["rms_relative_error"] < 2.3e-3, result)
            else:
                self.assertTrue(0.2 < result["misrounded"] / result["elements"] < 0.5, result)
                self.assertLess(result["rms_relative_error"], 4e-3, result)

    def test_scaled_sums_of_every_type_and_collective_are_exact(self):
        _, run = self.results(
            3,
            *("--sizes", "100K", "-d", "all", "--op", "scaled", "--collective", "all,reduce"),
            *("--layout", "staggered,in_place", "--data", "gradient", "--sides", "truesum"),
        )
        self.assertEqual(len(run["results"]), 5 * 3 * 2)
        self.assertEqual(len({result["type"] for result in run["results"]}), 5)
        for result in run["results"]:
            receivers = 1 if result["collective"] == "reduce" else 3
            self.assertEqual(result["elements"], receivers * result["count"], result)
            self.assertEqual(result["misrounded"], 0, result)

    def test_one_hop_is_correctly_rounded(self):
        _, run = self.results(2, "--sizes", "2,1K,200K", "--layout", "all", "--sides", "mpi")
        self.assertEqual({result["misrounded"] for result in run["results"]}, {0})

    def test_each_side_runs_its_own_algorithm(self):
        _, run = self.results(
            3,
            *("--sizes", "8K", "--collective", "all_reduce", "--data", "all", "--compact"),
            *("--sides", "atomic_cas,copy", "--tuning", "TRUESUM_ONE_SHOT_BYTES=1M"),
            *("--tuning", "TRUESUM_ONE_SHOT_BYTES=0,TRUESUM_TWO_SHOT_BYTES=0"),
            *("--buffer_tuning", "TRUESUM_ONE_SHOT_BYTES=0"),
        )
        self.assertEqual(
            [result.get("algorithm") for result in run["results"]],
            ["atomic_cas", None, "one_shot", "pipeline", "direct"] * 4,
        )

    def test_draws_follow_their_seed_and_the_worst_come_first(self):
        def draw(seed):
            flags = ("--draws", "12", "--seed", seed, "-b", "2", "-e", "8K", "--layout", "all")
            text, run = self.results(2, *flags, "--sides", "api,mpi")
            return text, [(r["collective"], r["layout"], r["count"]) for r in run["results"]]

        text, cases = draw("1")
        ratios = [float(line.split("x")[0]) for line in text.splitlines() if line[:1] == " "]
        self.assertEqual((len(ratios), len(cases)), (10, 24))
        self.assertEqual(ratios, sorted(ratios))
        self.assertRegex(text, r"Slower in \d+ of 12 cases")
        self.assertEqual(draw("1")[1], cases)
        self.assertNotEqual(draw("2")[1], cases)

    def test_thresholds_come_out_as_settings(self):
        text, _ = self.results(2, "--thresholds", "-e", "64K")
        self.assertRegex(text, r"\nTRUESUM_ONE_SHOT_BYTES=\d+K?\nTRUESUM_TWO_SHOT_BYTES=\d+K?\n$")

    def test_mistakes_are_named_once(self):
        for flags, cause in (
            (["--sides", "nccl"], "no side 'nccl' on the host"),
            (["--json", JSON / "below"], "cannot write"),
            (["--sides", "mpi", "-d", "half"], "only bfloat16"),
            (["--tuning", "ONE_SHOT_BYTES=0"], "did you mean TRUESUM_ONE_SHOT_BYTES?"),
            (["--buffer_tuning", "TRUESUM_MODE=best"], 'TRUESUM_MODE="best"'),
            (["--nodes", "2x1"], "--nodes needs a GPU"),
        ):
            process = bench(2, *flags)
            self.assertEqual(process.returncode, 2)
            self.assertEqual(process.stderr.count(cause), 1, process.stderr)


if __name__ == "__main__":
    unittest.main()
