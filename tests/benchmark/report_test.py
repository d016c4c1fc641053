"""tools/benchmark/report, on the demo.json in the working directory."""

import json
import subprocess
import unittest
from pathlib import Path
from xml.etree import ElementTree

REPORT = Path(__file__).resolve().parents[2] / "tools/benchmark/report"
DOCUMENT = Path("page.md")


def report(text):
    DOCUMENT.write_text(text)
    return subprocess.run([REPORT, DOCUMENT], capture_output=True, text=True)


def page(*markers):
    return "".join(f"Prose.\n<!-- benchmark {m} -->\nstale\n<!-- end -->\n" for m in markers)


class Report(unittest.TestCase):
    def render(self, text):
        process = report(text)
        self.assertEqual(process.returncode, 0, process.stderr)
        return DOCUMENT.read_text()

    def test_a_table_has_the_times_their_ratios_and_the_command(self):
        table = "table files=demo.json collective=all_reduce size=1K"
        text = self.render(page(table, "commands files=demo.json"))
        results = json.loads(Path("demo.json").read_text())["results"]
        ours, theirs = (result.get("graph_us", result["eager_us"]) for result in results[:2])
        self.assertRegex(text, rf"\| 1 KiB \|\n.*\n\| .* \| [\d.]+ \(\**{theirs / ours:.2f}x")
        self.assertRegex(text, "- demo: `.*-e 512K`")
        self.assertNotIn("stale", text)

    def test_a_shared_cell_shows_the_worst_ratio_and_marks_a_loss(self):
        run = json.loads(Path("demo.json").read_text())
        times = {"truesum": 2, "sglang_push": 3, "sglang_push2": 1}
        run["results"] = [{**run["results"][0], "side": s, "graph_us": t} for s, t in times.items()]
        Path("peers.json").write_text(json.dumps(run))
        text = self.render(page("table files=peers.json"))
        self.assertIn("| SGLang push | 2.0 (**0.50x**) |", text)

    def test_a_second_run_changes_nothing(self):
        table = "table files=d*.json side=truesum measure=misrounded"
        text = self.render(page(table, "plot files=demo.json"))
        self.assertIn("| all-reduce | 0% | 0% | 0% | 0% |", text)
        plot = Path("benchmarks.svg").read_text()
        self.assertIn("reduce-scatter", "".join(ElementTree.fromstring(plot).itertext()))
        self.assertEqual(self.render(text), text)
        self.assertEqual(Path("benchmarks.svg").read_text(), plot)

    def test_a_mistake_is_named_and_changes_nothing(self):
        for text, cause in (
            (page("table files=missing.json"), "no file matches"),
            (page("table files=demo.json side=nobody"), "no result matches"),
            (page("table files=demo.json colour=red"), "colour=red"),
            (page("table files=demo.json measure=weight"), "measure takes"),
            ("<!-- benchmark table files=demo.json -->\n" + page("table files=demo.json"), "end"),
        ):
            process = report(text)
            self.assertEqual(process.returncode, 1)
            self.assertIn(cause, process.stderr)
            self.assertEqual(DOCUMENT.read_text(), text)


if __name__ == "__main__":
    unittest.main()
