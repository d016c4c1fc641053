#!/usr/bin/env python3
"""The frameworks' suites must fail a job whose sums truesum missed."""

import math
import unittest

import verdict


def total(calls, size=4):
    return {"calls": calls, "bytes": size}


class Verdict(unittest.TestCase):
    def setUp(self):
        losses = [2.0] * verdict.STEPS
        self.results = [
            {"rank": rank, "pid": 10 + rank, "losses": list(losses), "gradient_type": "fp32"}
            for rank in range(2)
        ]
        self.summaries = [
            {"rank": 0, "pid": pid, "types": {"fp32": {"taken": total(5, 2**21)}}}
            for pid in (10, 11)
        ]

    def faults(self):
        return verdict.faults(2, self.results, self.summaries)

    def test_allows_fp64_maxima_and_a_launchers_entry(self):
        self.summaries[0]["types"]["fp64"] = {"other_type": total(2)}
        self.summaries[1]["types"]["fp32"]["max_or_min"] = total(3)
        self.summaries.append({"rank": -1, "pid": 9, "types": {}})
        self.assertEqual(self.faults(), [])
        self.assertEqual(
            verdict.describe(self.results, self.summaries)[1:],
            [
                "fp32: taken 10 (4194304 bytes), forwarded 3 max_or_min",
                "fp64: taken 0 (0 bytes), forwarded 2 other_type",
            ],
        )

    def test_fails_a_forwarded_sum(self):
        self.summaries[1]["types"]["fp16"] = {"not_chosen": total(2)}
        self.assertEqual(self.faults(), ["in process 11, 2 fp16 sums went to NCCL (not_chosen)"])

    def test_fails_gradients_that_went_around_nccl(self):
        self.summaries[1]["types"]["fp32"]["taken"] = total(5, 20)
        self.assertEqual(
            self.faults(), ["rank 1 had 20 bytes of fp32 taken, too few for its gradients"]
        )

    def test_fails_a_missing_result_or_summary(self):
        del self.results[0], self.summaries[1]
        self.assertEqual(self.faults(), ["rank 0 did not finish", "rank 1 has no summary"])

    def test_fails_a_loss_that_is_missing_or_not_finite(self):
        self.results[0]["losses"].pop()
        self.results[1]["losses"][-1] = math.nan
        self.assertEqual(
            [fault.partition(" [")[0] for fault in self.faults()],
            ["rank 0 has the losses", "rank 1 has the losses"],
        )


if __name__ == "__main__":
    unittest.main()
