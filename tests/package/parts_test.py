"""The installed command's parts that need no ranks, GPU paths included."""

import itertools
import os
import random
import re
import socket
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import truesum
from truesum import launcher, machine, mps, native, rendezvous, support
from truesum.engines import common
from truesum.errors import CommandError
from truesum.run import with_preload


class Preload(unittest.TestCase):
    def test_comes_before_nccl_and_after_the_sanitizer(self):
        before = {"LD_PRELOAD": "/a/libnccl.so.2 libasan.so.8:/old/libtruesum.so"}
        after = with_preload(before, Path("/new/libtruesum.so"))
        self.assertEqual(after, {"LD_PRELOAD": "libasan.so.8:/new/libtruesum.so:/a/libnccl.so.2"})
        self.assertEqual(with_preload(after, Path("/new/libtruesum.so")), after)

    def test_refuses_a_path_that_the_loader_would_split(self):
        self.assertRaisesRegex(CommandError, "a:b", with_preload, {}, Path("/a:b/libtruesum.so"))


class Engines(unittest.TestCase):
    def choose(self, heads, widths, ranks, asked=None):
        job = common.Job(frozenset(), True, asked)
        return job.segments_for(heads=heads, widths=widths, ranks=ranks)

    def test_segments_suit_known_models(self):
        for name, heads, widths, expected in (
            ("Llama-3-8B", 32, (4096, 14336), 8),
            ("Qwen2.5-7B", 28, (3584, 18944), 8),
            ("SmolLM2-135M", 9, (576, 1536), 3),
            ("SmolLM2-360M", 15, (960, 2560), 5),
        ):
            self.assertEqual(self.choose(heads, widths, 1), expected, name)

    def test_segments_never_depend_on_the_ranks_and_a_refusals_advice_works(self):
        generator, refusals = random.Random(1), 0
        for _ in range(300):
            heads = generator.randint(1, 48)
            widths = (heads * generator.choice((2, 64, 80)), 4 * generator.randint(1, 500))
            asked, chosen = generator.choice((None, None, 2, 6, 8)), set()
            for ranks in (n for n in range(1, 17) if heads % n == widths[1] % n == 0):
                try:
                    segments = self.choose(heads, widths, ranks, asked)
                    chosen.add(segments)
                except common.Refusal as refusal:
                    refusals += 1
                    number = re.search(r"use --invariant=?(\d*) ", str(refusal))[1]
                    segments = self.choose(heads, widths, ranks, int(number or 0) or None)
                self.assertEqual([segments % ranks, *(w % segments for w in widths)], [0, 0, 0])
            self.assertLessEqual(len(chosen), 1)
        self.assertGreater(refusals, 20)

    def test_an_engines_changes_to_variables_are_undone(self):
        with mock.patch.dict(os.environ, NCCL_ALGO="ring", NCCL_DEBUG="info", clear=True):
            with common.keeping_variables("NCCL_"):
                os.environ.update(NCCL_ALGO="tree", NCCL_PROTO="simple", OTHER="1")
                del os.environ["NCCL_DEBUG"]
            expected = {"NCCL_ALGO": "ring", "NCCL_DEBUG": "info", "OTHER": "1"}
            self.assertEqual(dict(os.environ), expected)

    def test_an_unknown_release_is_refused_only_under_invariant(self):
        release = ("vLLM", "9.9", "no hook")
        with self.assertRaisesRegex(common.Refusal, "--invariant.*vLLM 9.9 .no hook"):
            common.Job(frozenset(), True, None).unknown_release(*release)
        with mock.patch.object(common, "warn") as warn:
            common.Job(frozenset(), False, None).unknown_release(*release)
        self.assertIn("vLLM 9.9", warn.call_args.args[0])


class SupportTable(unittest.TestCase):
    def test_rules_cover_exactly_the_rows(self):
        generator = random.Random(1)
        for _ in range(200):
            cases = itertools.product("ab", "cde", "fgh")
            rows = [[*case, generator.choice("xxxy"), generator.choice("rrrs")] for case in cases]
            covered = [
                [*case, *outcome]
                for outcome, rules in support.condense(rows).items()
                for rule in rules
                for case in itertools.product(*rule)
            ]
            self.assertCountEqual(covered, rows)

    def test_a_rule_names_only_the_conditions_that_matter(self) -> None:
        rows = [["sum", "bf16", "peer", ""], ["max", "bf16", "nccl", "no rounding"]]
        text = support.format_table([["op", "type", "route", "reason"], *rows])
        self.assertEqual(text, "  peer\n      when op sum\n  nccl: no rounding\n      when op max")

    def test_the_modes_come_from_the_library(self) -> None:
        self.assertCountEqual(truesum.MODES, ["exact", "fp32", "atomic", "audit", "off"])
        with mock.patch.object(native, "support_table", return_value=[["mode"], ["new"], ["new"]]):
            self.assertEqual(truesum.MODES, ("new",))


class Inventory(unittest.TestCase):
    def test_shows_each_gpu_and_link(self):
        def gpu(capability, *links):
            facts = {"name": "Card", "multiprocessors": 9, "memory_bytes": 2**33}
            links = [{"peer_access": level > 0, "atomics": level > 1} for level in links]
            return {**facts, "capability": capability, "links": links}

        text = machine.describe(
            {
                "truesum": "1.2.3",
                "cuda_driver": "13.0",
                "gpus": [gpu(90, 2, 2, 0), gpu(90, 2, 2, 1), gpu(80, 0, 1, 2)],
                "nccl": {"version": "2.30.1", "path": "/lib/libnccl.so.2"},
            }
        )
        self.assertIn("2: Card, sm_80, 9 SMs, 8 GiB\n", text)
        self.assertRegex(text, r"\n +1 +atomics +- +access\n")
        self.assertIn("NCCL: 2.30.1 at /lib/libnccl.so.2", text)


class Launcher(unittest.TestCase):
    def test_slurm_steps_are_launches_and_batch_scripts_are_not(self):
        batch = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_JOB_ID": "7"}
        self.assertIsNone(launcher.detect(batch))
        step = {**batch, "SLURM_STEP_NUM_TASKS": "20", "SLURM_STEP_TASKS_PER_NODE": "8(x2),4"}
        launch = launcher.detect(step)
        self.assertEqual((launch.ranks, launch.local_ranks), (20, 8))
        self.assertRaisesRegex(CommandError, "=20", launcher.detect, {**step, "SLURM_PROCID": "20"})


class Rendezvous(unittest.TestCase):
    JOB = os.urandom(8).hex()

    def meet(self, rank: int, ranks: int, patience_seconds: float = 30) -> list[socket.socket]:
        launch = launcher.Launch(rank, ranks, rank, ranks, self.JOB)
        connections = rendezvous.meet(launch, None, patience_seconds)
        for connection in connections:
            self.addCleanup(connection.close)
        return connections

    def test_rank_0_orders_its_peers_and_drops_a_rank_of_another_job(self) -> None:
        with ThreadPoolExecutor() as pool:
            root = pool.submit(self.meet, 0, 3)
            self.assertEqual(self.meet(1, 4)[0].recv(1), b"")
            for rank in (2, 1):
                self.meet(rank, 3)[0].sendall(bytes([rank]))
            self.assertEqual([peer.recv(1) for peer in root.result()], [b"\1", b"\2"])

    def test_gives_up_on_missing_ranks(self) -> None:
        self.assertRaisesRegex(CommandError, "only 1 of 2 ranks", self.meet, 0, 2, 0.05)
        self.assertRaisesRegex(CommandError, "rank 0 did not answer", self.meet, 1, 2, 0.05)

    def test_another_users_rank_is_refused(self) -> None:
        with ThreadPoolExecutor() as pool, mock.patch("os.geteuid", return_value=os.geteuid() + 1):
            root = pool.submit(self.meet, 0, 2, 0.3)
            self.assertRaisesRegex(CommandError, "did not answer", self.meet, 1, 2, 0.3)
            self.assertRaisesRegex(CommandError, "only 1 of 2", root.result)


class Mps(unittest.TestCase):
    def test_the_owner_starts_and_ends_a_private_server_even_after_a_failure(self):
        with tempfile.TemporaryDirectory() as directory:
            control = Path(directory, "nvidia-cuda-mps-control")
            control.write_text('#!/bin/sh\nread -r request\necho "$1$request" >>"$0.log"\n')
            control.chmod(0o700)
            environment = {"PATH": directory, "CUDA_MPS_PIPE_DIRECTORY": directory}
            job = os.urandom(8).hex()
            with self.assertRaises(KeyboardInterrupt), mps.server(environment, job, True) as ours:
                pipes = Path(ours["CUDA_MPS_PIPE_DIRECTORY"])
                self.assertEqual(pipes.stat().st_mode & 0o777, 0o700)
                with mps.server(environment, job, False) as theirs:
                    self.assertEqual(theirs, ours)
                raise KeyboardInterrupt
            self.assertFalse(pipes.exists())

            Path(directory, "control").touch()
            with mps.server(environment, job, True) as unchanged:
                self.assertEqual(unchanged, environment)
            self.assertEqual(Path(f"{control}.log").read_text(), "-d\nquit\n")


if __name__ == "__main__":
    unittest.main()
