"""The installed wheel on the oldest system and on every GPU that it promises.

$WHEEL is its file, $ARCHS its GPU architectures, and $SYSROOT a tree with glibc 2.28.
"""

import os
import re
import shlex
import subprocess
import unittest
from pathlib import Path
from unittest import mock

from truesum import job, library_path, native

GLIBC = Path(os.environ["SYSROOT"], "lib64")
OLD_LOADER = [GLIBC / "ld-2.28.so", "--inhibit-cache", "--library-path", GLIBC]
NATIVE_FILES = (library_path(), library_path().with_name("libtruesum_ops.so"), native.PROGRAM)


def output(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


class Portability(unittest.TestCase):
    def test_auditwheel_confirms_the_tag(self) -> None:
        wheel = os.environ["WHEEL"]
        self.assertTrue(wheel.endswith("-py3-none-manylinux_2_28_x86_64.whl"), wheel)
        report = " ".join(output("auditwheel", "show", wheel).split())
        tag = re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)_', report)
        self.assertIsNotNone(tag, report)
        self.assertLessEqual(int(tag[1]), 28, report)

    def test_native_files_need_only_glibc_and_no_folder_of_the_build(self) -> None:
        for file in NATIVE_FILES:
            headers = output("objdump", "--private-headers", file)
            needed = re.findall(r"NEEDED +(\S+)", headers)
            self.assertIn("libc.so.6", needed)
            for name in needed:
                self.assertRegex(name, r"^(lib(c|m|dl|rt|pthread|truesum)\.so|ld-linux)", file)
            for path in re.findall(r"R(?:UN)?PATH +(.*)", headers):
                self.assertNotRegex(path, r"(^|:)[^$]", file)

    def test_three_ranks_sum_under_glibc_2_28(self) -> None:
        self.assertIn(f"libc.so.6 => {GLIBC}/", output(*OLD_LOADER, "--list", native.PROGRAM))
        script = Path("old_rank").resolve()
        command = shlex.join(map(str, [*OLD_LOADER, native.PROGRAM]))
        script.write_text(f'#!/bin/sh\nLD_BIND_NOW=1 exec {command} "$@" >>old_rank.txt\n')
        script.chmod(0o755)
        request = job.Request(ranks=3, host=True, nccl=None, rendezvous=None)
        flags = ["--sides", "truesum", "--sizes", "1K,256K,8M", "-n", "1", "--repeats", "1"]
        with (
            job.Job(request, ranks_on_one_device=3) as ranks,
            mock.patch.object(native, "PROGRAM", script),
        ):
            self.assertEqual(ranks.run("truesum bench", flags), 0)
        self.assertIn("Verified every element: OK", Path("old_rank.txt").read_text())

    def test_every_architecture_has_machine_code(self) -> None:
        """A driver cannot compile the PTX of a later CUDA release than its own."""
        for file in NATIVE_FILES:
            found = re.findall(r"\.sm_(\d+)\.cubin", output("cuobjdump", "--list-elf", file))
            self.assertEqual(set(found), set(os.environ["ARCHS"].split(",")), file)
            self.assertEqual(len({found.count(arch) for arch in found}), 1, found)


if __name__ == "__main__":
    unittest.main()
