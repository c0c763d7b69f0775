"""Under --keep-last, the summaries of ranges still name a straggler's cause."""

import json
import shlex
import sys

import pytest

from api_traces import MODULE
from harness import COLLECTOR, ROOT, on_rig, run, trace, traced
from torch_python import python

MS = 10**6

STEPS = """
import sys, time, clustertrace
for _ in range(int(sys.argv[1])):
    with clustertrace.step():
        for _ in range(3):
            with clustertrace.range("work"):
                time.sleep(0.001)
sys.exit(int(sys.argv[2]))
"""


def summaries(timeline, name, rank=0):
    found = timeline.slices("range summary", rank=rank)
    return [event for event in found if event["args"]["function"] == name]


def count(events):
    return sum(event["args"].get("calls", 1) for event in events)


def test_short_steps_share_summaries_that_count_every_range(tmp_path):
    command = [sys.executable, "-c", STEPS, 300, 0]
    timeline = trace(tmp_path, command, env=MODULE, options=["--keep-last=1s"]).timeline
    work = summaries(timeline, "work")
    assert count(work) + len(timeline.slices("work")) == 900
    # One for each period of 30 ms, and a few more at the edges of each batch.
    assert 0 < len(work) < 10 + (work[-1]["end"] - work[0]["start"]) / (10 * MS)
    assert sum(each["args"].get("busy_ns", each["end"] - each["start"]) for each in work) > 900 * MS


def test_released_detail_replaces_its_summaries(tmp_path):
    command = [sys.executable, "-c", STEPS, 300, 1]
    timeline = trace(
        tmp_path, command, env=MODULE, options=["--keep-last=1h"], check=False
    ).timeline
    assert (len(timeline.slices("work")), summaries(timeline, "work")) == (900, [])


@pytest.mark.heavy
def test_a_slow_module_and_the_wait_for_input_are_known_without_a_capture(tmp_path):
    script = ROOT / "tests/programs/torch_slow_module.py"
    command = shlex.join(map(str, ["gpuagent", "--pytorch", "--keep-last=1s", python(), script]))
    job = traced(tmp_path, on_rig(f"GLOO_SOCKET_IFNAME=lo {command}", tmp_path, ["--nodes", "1"]))
    (row,) = job.report["stragglers"]
    assert (row["rank"], row["cause"]) == (1, "range") and row["detail"].endswith("in 'Sleep'")
    steps = json.loads(run([COLLECTOR, "steps", job.path, "--format=json"]).stdout)["rank_steps"]
    assert min(step["idle_ns"] for step in steps) >= 29.9 * MS
    slow = [
        event
        for event in summaries(job.timeline, "Sleep", rank=1)
        if event["args"].get("module") == "1" and event["end"] - event["start"] >= 199 * MS
    ]
    assert count(slow) + len(job.timeline.slices("Sleep", rank=1)) >= 10


def test_a_trace_with_nothing_but_ranges_is_not_called_healthy(tmp_path):
    """Three steps are too few for a busy machine to look like a slowdown."""
    job = trace(tmp_path, [sys.executable, "-c", STEPS, 3, 0], env=MODULE)
    assert job.report["verdict"].startswith("Cannot tell")
