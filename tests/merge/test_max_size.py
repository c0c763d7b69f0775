"""Fitting a timeline into a size."""

import gzip
import json
import re
from collections import Counter

import pytest

from foreign_traces import MS, Job, encoded, pytorch, save, span
from harness import (
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    Timeline,
    lines_starting,
    mpirun,
    need,
    report_of,
    run,
    trace,
)
from merging import FIXTURES, SHARED, needs_shared, only

SUMMARY = "folded events"
REDUCED = "the timeline was reduced"


def merge(*arguments, check=True):
    return run([COLLECTOR, "merge", *arguments], check=check)


def identity(event):
    return event["rank"], event["start"], event["end"], event["name"]


def recorded(timeline):
    """What stands for one of the run's own events."""
    events = timeline.slices() + timeline.marks()
    return [e for e in events if e["cat"] != "clustertrace" and "derived" not in e["args"]]


def steps(timeline):
    return [identity(e) for e in timeline.slices() if re.match("(Profiler)?[sS]tep", e["name"])]


def matches(timeline):
    return {frozenset(map(identity, match)) for match in timeline.matches()}


def check_reduced(part, whole):
    record = part.header["reduced"]
    assert part.header["ranks"] == whole.header["ranks"]
    assert part.header["notes"][0]["text"].startswith(REDUCED)
    assert part.header["notes"][1:] == whole.header["notes"]
    kept = Counter(map(identity, recorded(part)))
    assert not kept - Counter(map(identity, recorded(whole)))
    assert (record["kept_events"], record["events"]) == (kept.total(), len(recorded(whole)))
    assert matches(part) <= matches(whole)

    summaries = part.slices(SUMMARY)
    assert all(0 <= e["args"]["busy_ns"] <= e["end"] - e["start"] for e in summaries)
    if record["rank_stride"] == 1:
        assert sum(e["args"]["calls"] for e in summaries) + kept.total() == record["events"]
    if record["transfers_from_ns"] == 0:
        assert matches(part) == matches(whole)
        assert steps(part) == steps(whole)
    if (limit := record["detail_from_ns"]) is not None:
        assert all(identity(e) in kept for e in recorded(whole) if e["end"] - e["start"] >= limit)
    return record


def fit_into_ever_less(source, folder, name, factor):
    """Returns the header's record for each size, down to the least that the refusal names."""
    merge(source, "--out", folder / f"whole.{name}")
    size, out = (folder / f"whole.{name}").stat().st_size, folder / name
    whole = Timeline(folder / f"whole.{name}")
    refused = merge(source, "--out", out, "--max-size", 100, check=False)
    assert refused.returncode == 1 and not out.exists()
    least = int(re.search(r"error: nothing fits.*at least (\d+)K", refused.stderr)[1]) * 1024

    records = []
    while size > least:
        size = max(int(size * factor), least)
        done = merge(source, "--out", out, "--max-size", size)
        assert out.stat().st_size <= size
        assert REDUCED in lines_starting("warning:", done.stderr)[0]
        records.append(check_reduced(Timeline(out), whole))
    assert records and records[-1]["kept_events"] < records[0]["kept_events"]
    assert not list(folder.glob(".clustertrace*"))
    return records


@pytest.fixture(scope="module")
def late_job(tmp_path_factory):
    """Rank 2 of 4 is late, and every rank has many short operators of many lengths."""
    job, folder = Job(4, steps=range(12), late={2: 3 * MS}), tmp_path_factory.mktemp("late")
    for rank in range(4):
        document = job.trace(rank)
        start = min(e["ts"].ns for e in document["traceEvents"] if e["ph"] == "X")
        document["traceEvents"] += [
            span("cpu_op", f"op{i % 7}", start + 200_000 * i, 1000 + i * 3701 % 190_000, tid=7)
            for i in range(1000)
        ]
        save(folder / f"traces/rank{rank}.json", document)
    merge(folder / "traces", "--out", folder / "whole.json")
    return folder


def part_of(late_job, folder, fraction, *options):
    size = int((late_job / "whole.json").stat().st_size * fraction)
    merge(late_job / "traces", "--out", folder / "part.json", "--max-size", size, *options)
    return folder / "part.json"


@pytest.mark.parametrize("name", ["t.json", "t.json.gz"])
def test_a_store_fits_any_size(tmp_path, name):
    trace(tmp_path, [need(PROGRAMS / "mpi_job"), "halo", 20, 1, 6], ranks=4)
    fit_into_ever_less(tmp_path / "cluster_trace.store", tmp_path, name, 0.7)


def test_detail_goes_first_then_transfers_then_ranks(late_job, tmp_path):
    records = fit_into_ever_less(late_job / "traces", tmp_path, "t.json", 0.45)
    assert records[0]["kept_matches"] == records[0]["matches"] == 48
    assert any(0 < record["kept_matches"] < 48 for record in records)
    assert records[-1]["kept_matches"] == 0 and records[-1]["rank_stride"] > 1


@pytest.mark.parametrize("name", ["gloo", "nsys"])
def test_recorded_traces_fit(tmp_path, name):
    fit_into_ever_less(FIXTURES / name, tmp_path, "t.json.gz", 0.4)


@needs_shared
def test_a_public_trace_fits(tmp_path):
    source = SHARED / "traces/kineto-modern/b200_eager.json.gz"
    fit_into_ever_less(source, tmp_path, "t.json.gz", 0.2)


def test_the_late_rank_keeps_its_detail_and_the_size_is_used(late_job, tmp_path):
    out = part_of(late_job, tmp_path, 0.6)
    part, whole = Timeline(out), Timeline(late_job / "whole.json")
    assert out.stat().st_size > 0.5 * (late_job / "whole.json").stat().st_size
    assert check_reduced(part, whole)["differing_ranks"] == [2]
    assert {e["rank"] for e in part.slices(SUMMARY)} == {0, 1, 3}
    assert len(part.slices(rank=2)) == len(whole.slices(rank=2))


@pytest.mark.parametrize("fraction", [0.3, 0.5, 0.7])
def test_the_size_is_used_when_all_events_are_about_equally_long(tmp_path, fraction):
    events = [span("cpu_op", "op", 200_000 * i, 100_000 + i * 37 % 5000) for i in range(20_000)]
    source, out = tmp_path / "rank0.json", tmp_path / "part.json"
    save(source, pytorch(events))
    merge(source, "--out", tmp_path / "whole.json")
    size = int((tmp_path / "whole.json").stat().st_size * fraction)
    merge(source, "--out", out, "--max-size", size)
    assert 0.85 * size <= out.stat().st_size <= size
    check_reduced(Timeline(out), Timeline(tmp_path / "whole.json"))


def test_a_timeline_that_fits_is_left_as_it_is(late_job, tmp_path):
    assert part_of(late_job, tmp_path, 1).read_bytes() == (late_job / "whole.json").read_bytes()


@pytest.mark.parametrize("name", ["part.json.gz", "part.pftrace"])
def test_every_answer_says_that_its_input_is_reduced(late_job, tmp_path, name):
    out, whole = tmp_path / name, report_of(late_job / "traces")
    merge(late_job / "traces", "--out", out, "--max-size", "8K")
    assert out.stat().st_size <= 8192
    report = report_of(out)
    assert report["ranks"] == whole["ranks"] and "reduced" not in whole
    assert 0 < report["reduced"]["kept_events"] < report["reduced"]["events"]
    for command in "report", "top", "steps", "stragglers", "bandwidth", "advise":
        assert f"warning: {REDUCED}" in run([COLLECTOR, command, out]).stderr
    assert "count only what was kept" in run([COLLECTOR, "report", out, "--ranks=1"]).stderr


def test_a_reduced_timeline_can_be_reduced_again_but_not_in_place(late_job, tmp_path):
    first = part_of(late_job, tmp_path, 0.6)
    size = first.stat().st_size // 2
    assert "is an input" in merge(first, "--out", first, "--max-size", size, check=False).stderr
    merge(first, "--out", tmp_path / "again.json", "--max-size", size)
    check_reduced(Timeline(tmp_path / "again.json"), Timeline(late_job / "whole.json"))


def test_exports_stay_whole(late_job, tmp_path):
    assert "reduced" in report_of(part_of(late_job, tmp_path, 0.3, "--split-ranks"))
    assert report_of(tmp_path / "part.ranks") == report_of(late_job / "whole.json")
    alone = merge(late_job / "traces", "--logdir", tmp_path / "logs", "--max-size=1M", check=False)
    assert alone.returncode == 1 and "--max-size limits only a timeline" in alone.stderr


def test_counters_are_thinned(tmp_path):
    values = [
        {"ph": "C", "name": name, "pid": 1, "ts": 10 * i, "args": {"value": i}}
        for i in range(3000)
        for name in ("a", "b")
    ]
    work = {"ph": "X", "name": "work", "pid": 1, "tid": 1, "ts": 0, "dur": 30000}
    (tmp_path / "in.json").write_text(json.dumps({"traceEvents": [work, *values]}))
    merge(tmp_path / "in.json", "--out", tmp_path / "t.json", "--max-size=50K")
    kept = Counter(e["name"] for e in Timeline(tmp_path / "t.json").events if e["ph"] == "C")
    assert (tmp_path / "t.json").stat().st_size <= 50 * 1024 and 100 < kept["a"] == kept["b"]


def test_a_timeline_too_large_for_a_browser_names_a_size_that_is_not(tmp_path):
    """The input is over a gigabyte, from repeated gzip members."""
    head, tail = encoded(pytorch(["EVENTS"])).split(b'"EVENTS"')
    one, out = encoded(span("cpu_op", "k" * 60_000, 0, 0)), tmp_path / "t.json.gz"
    members = [gzip.compress(head), gzip.compress((one + b",") * 100) * 180]
    (tmp_path / "in.json.gz").write_bytes(b"".join(members) + gzip.compress(one + tail))
    warning = only(lines_starting("warning:", merge(tmp_path / "in.json.gz", "--out", out).stderr))
    assert "too large for a browser" in warning
    assert int(re.search(r"--max-size (\d+)M", warning)[1]) << 20 < out.stat().st_size


def test_a_collector_fits_its_timeline(tmp_path):
    job = [*mpirun(2), GPUAGENT, need(PROGRAMS / "mpi_job"), "data", 0, 0, 6]
    done = run([COLLECTOR, "--out", "t.json", "--max-size", "6K", "--", *job], tmp_path)
    assert (tmp_path / "t.json").stat().st_size <= 6 * 1024 and REDUCED in done.stderr
    merge(tmp_path / "t.store", "--out", tmp_path / "whole.json")
    check_reduced(Timeline(tmp_path / "t.json"), Timeline(tmp_path / "whole.json"))
