"""Merges other tools' traces as a user would."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import COLLECTOR, ROOT, Timeline, lines_starting, report_of, run

FIXTURES = ROOT / "tests/fixtures"
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(not (SHARED / "traces").is_dir(), reason="../shared is absent")


@dataclass
class Merged:
    timeline: Timeline
    report: dict
    warnings: list
    stderr: str

    def column(self, key, rows="ranks"):
        return [row[key] for row in self.report[rows]]

    def collectives(self):
        """The matches between ranks."""
        return [m for m in self.timeline.matches() if len({event["rank"] for event in m}) > 1]

    def unix_ns(self, event):
        return self.timeline.document["baseTimeNanoseconds"] + event["start"]


def merged(*arguments):
    """Also checks that the timeline gives the same report as its inputs."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.json.gz")
        done = run([COLLECTOR, "merge", *arguments, "--out", out])
        report = json.loads(run([COLLECTOR, "report", *arguments, "--format=json"]).stdout)
        assert report_of(out) == report
        return Merged(Timeline(out), report, lines_starting("warning:", done.stderr), done.stderr)


def refusal(*arguments, status=1):
    done = run([COLLECTOR, "report", *arguments], check=False)
    assert (done.returncode, done.stdout) == (status, "")
    assert done.stderr.startswith("error: ")
    return done.stderr


def only(items):
    assert len(items) == 1, items
    return items[0]
