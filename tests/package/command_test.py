"""The installed command that $TRUESUM names, as a user runs it."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import unittest
from pathlib import Path

TRUESUM = os.environ.pop("TRUESUM")
ROOT = Path(__file__).resolve().parents[2]
CLEAN = {"PATH": "/usr/bin:/bin"}
MPIRUN = ["env", "TEST_TIMEOUT=100", f"TEST_TMPDIR={Path.cwd()}", ROOT / "tests/mpi_launch.sh"]
QUICK = ["--host", "-e", "8K", "-n", "1", "--repeats", "1"]
IS_LOADED = ["grep", "-c", "-m1", "libtruesum.so", "/proc/self/maps"]


def start(*command, **variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env={**CLEAN, **variables}, errors="surrogateescape", **pipes)


class Case(unittest.TestCase):
    def finish(self, process, status=0, text=""):
        out, err = process.communicate(text, timeout=120)
        self.assertEqual(process.returncode, status, out + err)
        self.assertNotIn("Traceback", err)
        return out, err

    def output(self, *command, **variables):
        return self.finish(start(*command, **variables))[0]

    def refusal(self, status, *arguments, **variables):
        return self.finish(start(TRUESUM, *arguments, **variables), status)[1]


class Installation(Case):
    def test_version(self):
        expected = f"truesum {(ROOT / 'VERSION').read_text().strip()}\n"
        self.assertEqual(self.output(TRUESUM, "--version"), expected)
        self.assertEqual(self.output(sys.executable, "-m", "truesum", "--version"), expected)

    def test_native_files_need_only_the_system_and_each_other(self):
        library = Path(self.output(TRUESUM, "path").rstrip("\n"))
        self.assertTrue(library.is_relative_to(sys.prefix))
        needs = self.output("ldd", library, library.parents[1] / "libexec/truesum_rank")
        self.assertNotRegex(needs, r"libmpi|libnccl|libcuda|not found")
        self.assertIn(f"libtruesum.so => {sys.prefix}", needs)

    def test_mistakes(self):
        self.assertIn("COMMAND", self.refusal(2))
        self.assertIn("bench", self.refusal(2, "bnech"))
        self.assertIn("--fast", self.refusal(2, "check", "--fast"))
        self.assertIn("from 1 to", self.refusal(2, "check", "--ranks", "0"))


class Settings(Case):
    def test_a_bad_one_stops_every_command_at_once(self) -> None:
        Path("bad.conf").write_text("\ufeffexport TRUESUM_TIMEOUT='soon'\r\n", encoding="utf-8")
        for command in (["run", "--", "echo", "ran"], ["check", "--host"], ["bench", *QUICK]):
            for variables, cause in (
                ({"TRUESUM_TYPES": "bad"}, 'TRUESUM_TYPES="bad"'),
                ({"TRUESUM_MODE": "best"}, 'TRUESUM_MODE="best"'),
                ({"TRUESUM_INVARIANT": "2.5"}, 'TRUESUM_INVARIANT="2.5"'),
                ({"NCCL_CONF_FILE": "bad.conf"}, 'TRUESUM_TIMEOUT="soon"'),
            ):
                out, err = self.finish(start(TRUESUM, *command, **variables), 2)
                self.assertEqual((out, err.count(cause)), ("", 1), err)
        self.assertIn("bf16, fp16", self.refusal(2, "run", "--types", "bad", "--", "true"))
        self.assertIn("json", self.refusal(2, "run", "--summary", "xml", "--", "true"))

    def test_a_flag_takes_the_place_of_a_bad_one(self) -> None:
        self.output(TRUESUM, "run", "--types", "half,float", "--", "true", TRUESUM_TYPES="bad")


class Run(Case):
    def test_loads_the_library_silently(self):
        self.assertEqual(self.finish(start(TRUESUM, "run", "--", *IS_LOADED)), ("1\n", ""))

    def test_arguments_and_input_are_untouched(self):
        words = ["", "a b", "--", "--mode", "off", "-h", "--version", "$HOME;*", "\udcff", "--"]
        for separator in (["--"], []):
            out = self.output(TRUESUM, "run", *separator, "printf", "%s|", *words)
            self.assertEqual(out.split("|")[:-1], words)
        self.assertEqual(self.finish(start(TRUESUM, "run", "cat"), text="data")[0], "data")

    def test_environment_gains_only_the_preload_and_the_settings(self):
        flags = ["--mode", "atomic", "--types", "bf16, fp32"]
        out = self.output(TRUESUM, "run", *flags, "--", "env", LD_PRELOAD="libm.so.6")
        variables = dict(line.split("=", 1) for line in out.splitlines())
        variables.pop("PWD", None)  # From the shell in pip's script.
        self.assertEqual(variables.pop("TRUESUM_TYPES"), "bf16, fp32")
        self.assertCountEqual(variables, ["PATH", "LD_PRELOAD", "LD_LIBRARY_PATH", "TRUESUM_MODE"])
        self.assertEqual(variables["LD_PRELOAD"], "libtruesum.so:libm.so.6")
        self.assertEqual(variables["TRUESUM_MODE"], "atomic")

    def test_exit_status_and_signals_are_the_programs(self):
        self.refusal(37, "run", "--", "sh", "-c", "exit 37")
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
            command = ["sh", "-c", "echo $$; exec sleep 60"]
            process = start("env", "--default-signal", TRUESUM, "run", "--", *command)
            self.assertEqual(int(process.stdout.readline()), process.pid)
            process.send_signal(number)
            self.finish(process, -number)
        masks = ["grep", "^Sig[IB]", "/proc/self/status"]
        self.assertEqual(self.output(TRUESUM, "run", *masks), self.output(*masks))

    def test_mistakes(self):
        self.assertIn("needs a command", self.refusal(2, "run", "--"))
        self.assertIn("exact", self.refusal(2, "run", "--mode", "fast", "--", "true"))
        self.assertIn("no such", self.refusal(127, "run", "--", "no such"))
        self.assertIn("Permission denied", self.refusal(126, "run", "--", ROOT / "VERSION"))

    def test_says_once_that_no_rank_wrote_a_summary(self) -> None:
        run = [TRUESUM, "run", "--summary", "text", "--"]
        for command, status in (
            ([*run, "sh", "-c", "env; env; exit 3"], 3),
            ([*run, "sh", "-c", "kill $$"], -signal.SIGTERM),
            ([*run, *run, "true"], 0),
            ([*MPIRUN, "2", *run, "true"], 0),
            ([TRUESUM, "run", "--mode", "audit", "--", "true"], 0),
        ):
            _, err = self.finish(start(*command), status)
            self.assertRegex(err, r"\Atruesum: there is no summary.*statically.*\n\Z")
        _, err = self.finish(start(*run, TRUESUM, "bench", *QUICK))
        self.assertCountEqual(re.findall(r"summary[:,] (\w+ \w+)", err), ["rank 0", "rank 1"])

    def test_around_and_inside_mpirun(self):
        self.assertEqual(self.output(TRUESUM, "run", "--", *MPIRUN, "2", *IS_LOADED), "1\n1\n")
        self.assertEqual(self.output(*MPIRUN, "2", TRUESUM, "run", "--", *IS_LOADED), "1\n1\n")


class Invariant(Case):
    # This stands for an engine that loads the plugin.
    ENGINE = (
        sys.executable,
        "-c",
        "from truesum.engines.common import job;"
        "print(job() and (job().invariant, job().segments, job().takes('torch.float32')))",
    )

    def test_reaches_the_plugins_as_people_type_it(self):
        Path("invariant.conf").write_text("export TRUESUM_INVARIANT='6'\r\n")
        for flags, variables, expected in (
            (["--invariant"], {}, (True, None, True)),
            (["--invariant", "--types", "bf16", "--"], {}, (True, None, True)),
            (["--mode", "exact", "--invariant=3"], {}, (True, 3, True)),
            (["--invariant", "4", "--"], {}, (True, 4, True)),
            ([], {"TRUESUM_INVARIANT": "1"}, (True, None, True)),
            ([], {"NCCL_CONF_FILE": "invariant.conf"}, (True, 6, True)),
            (["--invariant=0", "--types=bf16"], {"TRUESUM_INVARIANT": "4"}, (False, None, False)),
            (["--mode", "off"], {}, None),
            (["--mode", "audit", "--summary", "off"], {}, None),
        ):
            process = start(TRUESUM, "run", *flags, *self.ENGINE, **variables)
            self.assertEqual(self.finish(process), (f"{expected}\n", ""), flags)

    def test_an_engines_list_of_plugins_gains_truesum_unless_it_is_empty(self):
        for name in ("VLLM_PLUGINS", "SGLANG_PLUGINS"):
            for before, after in (("a,b", "a,b,truesum"), ("truesum,a", "truesum,a"), ("", "")):
                out = self.output(TRUESUM, "run", "printenv", name, **{name: before})
                self.assertEqual(out, f"{after}\n")

    def test_warns_while_a_server_without_ranks_still_runs(self):
        program = (
            "from truesum import command, witness; witness._PLUGIN_SECONDS = 0; command.main()"
        )
        process = start(sys.executable, "-c", program, "run", "--invariant", "cat")
        self.assertIn("no effect so far", process.stderr.readline())
        self.assertEqual(self.finish(process)[1].count("\n"), 1)

    def test_leaves_the_programs_own_flag_alone(self):
        words = ["printf", "%s|", "--invariant", "x"]
        self.assertEqual(self.output(TRUESUM, "run", "--invariant", *words), "--invariant|x|")

    def test_mistakes(self):
        self.assertIn("from 2 to 4096", self.refusal(2, "run", "--invariant=many", "true"))
        self.assertIn("not fp32", self.refusal(2, "run", "--invariant", "--mode=fp32", "true"))
        self.assertIn("needs a command", self.refusal(2, "run", "--invariant"))
        late = ["env", "TRUESUM_INVARIANT=many", *self.ENGINE]
        self.assertIn("from 2 to 4096", self.refusal(1, "run", *late))
        self.assertEqual(self.output(*late), "None\n")

    def test_is_never_silently_without_effect(self):
        run, summary = [TRUESUM, "run", "--invariant"], [TRUESUM, "run", "--summary", "text"]
        _, err = self.finish(start(*run, "true"))
        self.assertRegex(err, r"\Atruesum: --invariant had no effect.*environment.*\n\Z")
        _, err = self.finish(start(*summary, *run, TRUESUM, "bench", *QUICK))
        self.assertRegex(err, "(?s)no effect so far.*had no effect")
        self.assertNotIn("no summary", err)
        self.assertEqual(self.finish(start(*run, *run, *self.ENGINE))[1], "")
        out, err = self.finish(start(*self.ENGINE, TRUESUM_INVARIANT="on"))
        self.assertEqual(out, "None\n")
        self.assertIn("not under `truesum run`", err)

    def test_the_plugins_are_installed_and_inert_without_run(self):
        program = (
            "import importlib.metadata as m\n"
            "for point in m.distribution('truesum').entry_points:\n"
            "    if point.group != 'console_scripts': print(point.group, point.load()())"
        )
        out, err = self.finish(start(sys.executable, "-c", program))
        self.assertEqual((out, err), ("sglang.srt.plugins None\nvllm.general_plugins None\n", ""))


class Check(Case):
    def test_describes_and_verifies(self):
        out = self.output(TRUESUM, "check", "--host", TRUESUM_MODE="atomic")
        for text in ("GPUs", "Peer links", "NCCL:", "Support table", "3 ranks", "element: OK"):
            self.assertIn(text, out)
        self.assertNotIn("atomic_cas", out.partition("Verifying")[2])
        self.assertIn("Verifying every type", out)
        self.assertTrue(out.endswith("check passed\n"))
        self.assertLess(len(out.splitlines()), 150)

    def test_under_mpirun_one_rank_speaks(self):
        out = self.output(*MPIRUN, "2", TRUESUM, "check", "--host")
        self.assertEqual([out.count("Verifying 2 ranks"), out.count("check passed")], [1, 1])

    def test_only_the_ranks_write_a_summary(self) -> None:
        _, err = self.finish(start(TRUESUM, "check", "--host", TRUESUM_SUMMARY="text"))
        self.assertCountEqual(
            re.findall(r"summary: (\w+ \d+)", err), 4 * ["rank 0", "rank 1", "rank 2"]
        )

    def test_reports_every_algorithm_tier_and_route(self):
        self.output(TRUESUM, "check", "--host", "--json", "my report")
        report = json.loads(Path("my report").read_text())
        self.assertTrue(report["passed"])
        self.assertIn("gpus", report["machine"])
        results = [result for step in report["steps"] for result in step["results"]]
        self.assertEqual({result.get("misrounded", 0) for result in results}, {0})
        algorithms = {result.get("algorithm") for result in results}
        self.assertLessEqual({"one_shot", "two_shot", "pipeline", "direct"}, algorithms)
        routes = " ".join(step["route"] for step in report["steps"])
        self.assertRegex(routes, "route peer.*route host")
        self.assertLessEqual({False, True}, {result.get("specialised") for result in results})
        self.assertEqual(list(report["steps"][-1]["sides"]), ["copy", "truesum"])

    def test_stress_shows_progress_and_ends_on_all_ranks(self):
        check = start(*MPIRUN, "2", TRUESUM, "check", "--host", "--stress", "1500ms")
        out, err = self.finish(check)
        self.assertRegex(err, r"progress: 1/1.5 s, [1-9]\d* cases")
        self.assertRegex(out, r"Drew [1-9]\d* cases\n(#.*\n)*# Verified every element: OK")

    def test_a_failure_is_in_the_report(self):
        self.refusal(1, "check", "--host", "--ranks", "17", "--json")
        report = json.loads(Path("truesum-check.json").read_text())
        self.assertEqual([report["passed"], report["steps"][0]["status"]], [False, 1])

    def test_mistakes(self):
        self.assertIn("such as 60s", self.refusal(2, "check", "--stress", "soon"))
        self.assertIn("cannot write no/r", self.refusal(2, "check", "--host", "--json", "no/r"))

    def test_faults_fail(self):
        self.assertIn("no/nccl.so", self.refusal(1, "check", "--nccl", "no/nccl.so"))


class Bench(Case):
    def test_starts_its_own_ranks(self):
        process = start(TRUESUM, "bench", "--ranks", "3", *QUICK, "--json", "a b.json")
        out, err = self.finish(process)
        self.assertIn("busbw", out)
        self.assertIn("4/4 reduce_scatter 8K", err)
        run = json.loads(Path("a b.json").read_text())
        self.assertEqual(run["ranks"], 3)
        for result in run["results"]:
            self.assertEqual(result["misrounded"] == 0, result["side"] == "truesum", result)

    def test_joins_mpiruns_ranks(self):
        out = self.output(*MPIRUN, "3", TRUESUM, "bench", *QUICK)
        self.assertEqual(re.findall(r"(\d+) ranks on", out), ["3"])

    def test_meets_over_tcp(self):
        with socket.socket() as reservation:
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reservation.bind(("127.0.0.1", 0))
            command = [TRUESUM, "bench", *QUICK, "--rendezvous"]
            command.append(f"127.0.0.1:{reservation.getsockname()[1]}")
            job = {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
            ranks = [start(*command, RANK=rank, **job) for rank in "01"]
            self.assertIn("element: OK", self.finish(ranks[0])[0])
            self.finish(ranks[1])
        self.assertIn("--rendezvous", self.refusal(2, "bench", RANK="0", **job))

    def start_long_run(self):
        process = start(TRUESUM, "bench", "--host", "-n", "1000000", "--repeats", "1000")
        while "1/" not in (line := process.stderr.readline()):
            self.assertNotEqual(line, "")
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
        return process, [int(child) for child in children.split()]

    def test_a_signal_ends_all_ranks(self):
        process, ranks = self.start_long_run()
        process.terminate()
        self.finish(process, 128 + signal.SIGTERM)
        self.assertEqual([Path(f"/proc/{rank}").exists() for rank in ranks], [False, False])

    def test_a_dead_rank_is_named(self):
        process, ranks = self.start_long_run()
        os.kill(ranks[1], signal.SIGKILL)
        _, err = process.communicate(timeout=60)
        self.assertNotEqual(process.returncode, 0)
        self.assertIn("rank 1: Killed", err)

    def test_help_and_mistakes(self):
        self.assertRegex(self.output(TRUESUM, "bench", "--help"), r"(?s)--ranks.*--minbytes")
        self.assertEqual(self.refusal(2, "bench", "-b", "lots").count("'lots'"), 1)


if __name__ == "__main__":
    unittest.main()
