#!/usr/bin/env python3
"""Tests when the plugin for vLLM stays out, against a vLLM that has nothing but a version."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = """
import os, sys
before = dict(os.environ)
from truesum.engines.vllm import register
register()
assert dict(os.environ) == before
print("vllm" in sys.modules)
"""


def register(version, under_truesum=True, **variables):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree("python/truesum", folder / "truesum")
        (folder / "truesum/lib").mkdir()
        (folder / "truesum/lib/libtruesum.so").symlink_to(Path("libtruesum.so").resolve())
        (folder / "vllm.py").write_text(f"__version__ = {version!r}")
        truesum = [sys.executable, "-m", "truesum", "run", "--"]
        return subprocess.run(
            [*(truesum if under_truesum else []), sys.executable, "-c", PROGRAM],
            env={"PYTHONPATH": name, "PATH": os.environ["PATH"], **variables},
            capture_output=True,
            text=True,
            timeout=60,
        )


class PluginTest(unittest.TestCase):
    def test_does_nothing_unless_truesum_takes_the_sums(self):
        for result in (
            register("0.36.0", under_truesum=False),
            register("0.36.0", TRUESUM_MODE="off"),
        ):
            self.assertEqual((result.returncode, result.stdout, result.stderr), (0, "False\n", ""))

    def test_names_a_release_whose_hooks_it_does_not_know(self):
        # The last one has a known number, but none of the hooks.
        for version in ("0.25.1", "0.37.0rc1", "1.30.0", "dev", "0.36.0"):
            with self.subTest(version):
                message = f"the plugin does not know the hooks of vLLM {version} "
                result = register(version)
                self.assertEqual(result.returncode, 0, result.stderr)
                self.assertIn(message, result.stderr)

                result = register(version, TRUESUM_INVARIANT="1")
                self.assertNotEqual(result.returncode, 0)
                self.assertIn(f"cannot give the same bits here: {message}", result.stderr)


if __name__ == "__main__":
    unittest.main()
