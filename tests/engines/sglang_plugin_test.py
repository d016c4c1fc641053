#!/usr/bin/env python3
"""Tests when the plugin for SGLang stays out, against an SGLang that has nothing but a version."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

# Like SGLang, this goes on after any Exception of a plugin.
PROGRAM = """
import contextlib, sys
from truesum.engines.sglang import register
with contextlib.suppress(Exception):
    register()
print("serving", "sglang" in sys.modules or "torch" in sys.modules)
"""
UNKNOWN = "the plugin does not know the hooks of SGLang 9.0 ("


class PluginTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.site = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.site)
        package = shutil.copytree("python/truesum", cls.site / "truesum")
        (package / "lib").mkdir()
        shutil.copy("libtruesum.so", package / "lib")
        (cls.site / "sglang.py").write_text("__version__ = '9.0'")

    def serve(self, prefix):
        command = [*prefix.replace("truesum", f"{sys.executable} -m truesum").split()]
        command += [sys.executable, "-c", PROGRAM]
        variables = {"PYTHONPATH": str(self.site), "PATH": os.environ["PATH"]}
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)

    def test_is_inert_unless_truesum_takes_the_sums(self):
        for prefix in ("", "env TRUESUM_MODE=off truesum run --"):
            result = self.serve(prefix)
            self.assertEqual((result.stdout, result.stderr), ("serving False\n", ""))

    def test_names_an_unknown_release(self):
        result = self.serve("truesum run --")
        self.assertEqual(result.stdout, "serving True\n")
        self.assertIn(UNKNOWN, result.stderr)

    def test_an_unknown_release_stops_an_invariant_start(self):
        result = self.serve("truesum run --invariant --")
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn(f"cannot give the same bits here: {UNKNOWN}", result.stderr)


if __name__ == "__main__":
    unittest.main()
