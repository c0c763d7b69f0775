"""What an older release wrote is read, and what a newer one writes is refused in so many words."""

import json
import struct

import pytest

import wire
from harness import (
    COLLECTOR,
    STOP_NODE_AGENT,
    TIMELINE,
    Timeline,
    lines_starting,
    report_of,
    run,
    trace,
)
from wire import KEPT_STORE, SEGMENT

# A better alignment may move an event, but not by much more than the clocks' error.
SHIFT_NS = 5000


def test_the_kept_store_has_its_events(tmp_path):
    done = run([COLLECTOR, "merge", KEPT_STORE, "--out", TIMELINE], tmp_path)
    assert not lines_starting("warning:", done.stderr)
    lines = KEPT_STORE.with_suffix(".events.jsonl").read_text().splitlines()
    timeline = Timeline(tmp_path / TIMELINE)
    left = timeline.slices()
    origin = timeline.slices(cat="kernel", rank=0)[0]["start"]
    for wanted in map(json.loads, lines):
        (found, *_) = (
            event
            for event in left
            if all(event[key] == wanted[key] for key in ("rank", "cat", "name"))
            and all(abs(event[key] - origin - wanted[key]) < SHIFT_NS for key in ("start", "end"))
            and all(event["args"].get(key) == value for key, value in wanted["args"].items())
        )
        left.remove(found)
    assert len(lines) > 40 and not [event for event in left if not event["args"].get("derived")]
    assert [e for e in timeline.events if e["ph"] == "C" and e["name"] == "host memory used (GB)"]


def test_the_kept_store_gives_its_answers():
    report = report_of(KEPT_STORE)

    def rows(table, *keys):
        return sorted(tuple(row[key] for key in keys) for row in report[table])

    assert rows("ranks", "rank", "host", "events", "lost", "end", "kernels") == [
        (0, "node1", 23, 0, "exit", 4),
        (1, "node2", 23, 0, "exit", 4),
    ]
    assert rows("links", "src", "dst", "bytes") == [
        ("node1", "node2", 2 << 20),
        ("node2", "node1", 2 << 20),
    ]
    assert rows("collectives", "op", "ranks", "bytes", "count") == [
        ("allreduce", 2, 4096, 2),
        ("alltoall", 2, 8192, 1),
    ]
    assert report["unmatched"] == 0 and len(report["steps"]) == 2
    # The stand-in's kernels last 85 us, and the rig's node K runs K * 50 ppm fast.
    assert [row["kernel_ns"] for row in report["ranks"]] == pytest.approx([85000] * 2, abs=50)
    clocks = {row["host"]: row for row in report["clocks"]}
    for k in 1, 2:
        clock = clocks[f"node{k}"]
        assert clock["method"] == "pings" and clock["error_ns"] < 20000
        assert clock["drift_ppb"] == pytest.approx(k * 50000, abs=3000)


def test_the_kept_summaries_give_every_step():
    """450 steps from 7 on were planted, of 7 events and 1.15 ms, and every hundredth is longer."""
    store = KEPT_STORE.with_name("summaries.store")
    steps = json.loads(run([COLLECTOR, "steps", store, "--format=json"]).stdout)["steps"]
    assert [row["step"] for row in steps] == list(range(7, 457))
    assert [row["trimmed"] for row in steps] == [True] * 401 + [False] * 49
    for row in steps:
        planted_ns = 2150000 if row["step"] % 100 == 6 else 1150000
        assert row["duration_ns"] == pytest.approx(planted_ns, abs=20000)
    assert [row["events"] + row["lost"] for row in report_of(store)["ranks"]] == [450 * 7] * 3


def refusal_of(path):
    done = run([COLLECTOR, "report", path], check=False)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "") and line.startswith("error:")
    return line


def test_a_newer_segment_is_refused(tmp_path):
    segment = bytearray((KEPT_STORE / SEGMENT).read_bytes())
    segment[8:16] = struct.pack("<Ii", 99, ~99)
    line = refusal_of(wire.save_store(tmp_path, segment))
    assert f"{SEGMENT} has store format 99" in line and "upgrade" in line


def test_a_newer_batch_is_refused(tmp_path):
    segment = (KEPT_STORE / SEGMENT).read_bytes() + wire.frame(wire.batch("fixture", version=99))
    line = refusal_of(wire.save_store(tmp_path, segment))
    assert "has version 99" in line and "upgrade" in line


def test_a_newer_timeline_is_refused(tmp_path):
    path = tmp_path / "newer.json"
    run([COLLECTOR, "merge", KEPT_STORE, "--out", path])
    document = json.loads(path.read_text())
    document["clustertrace"]["schema"] = 99
    path.write_text(json.dumps(document))
    line = refusal_of(path)
    assert "has schema 99" in line and "upgrade" in line


def test_a_newer_ring_is_refused_and_the_job_runs_on(tmp_path):
    (tmp_path / "ring").write_bytes((b"CLTRING\0" + struct.pack("<I", 99)).ljust(1 << 18, b"\0"))
    script = 'cp ring "$CLUSTERTRACE_DIR/draft"; cd "$CLUSTERTRACE_DIR"; mv draft new.ring'
    job = trace(tmp_path, ["sh", "-c", script])
    assert "has ring version 99" in job.stderr and "use the probe that came with" in job.stderr
    assert job.report["ranks"][0]["end"] == "exit"


def test_an_agent_that_takes_over_such_a_ring_tells_of_it_too(tmp_path):
    (tmp_path / "ring").write_bytes((b"CLTRING\0" + struct.pack("<I", 99)).ljust(1 << 18, b"\0"))
    script = f"""
        # Killed before it has greeted its collector, an agent leaves that with the timeline's name.
        until [ -s "$CLUSTERTRACE_DIR/journal" ] && [ -e clustertrace.contact.* ]
        do sleep 0.01; done
        {STOP_NODE_AGENT}
        cp ring "$CLUSTERTRACE_DIR/new.ring"; kill -KILL $agent
        while [ -e "$CLUSTERTRACE_DIR/new.ring" ]; do sleep 0.01; done"""
    job = trace(tmp_path, ["sh", "-c", script])
    assert "has ring version 99" in job.stderr
    assert [note for note in job.report["notes"] if "has ring version 99" in note["text"]]
