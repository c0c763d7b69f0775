"""What gpuagent --pytorch records of torch.distributed on Gloo, and the hangs that it shows."""

import json
import shlex
from collections import Counter

import pytest

from api_traces import lies_in
from harness import COLLECTOR, ROOT, on_rig, report_of, run, traced
from torch_python import python, slow

pytestmark = pytest.mark.heavy

PROGRAM = ROOT / "tests/programs/torch_communication.py"
DELAY_NS = 500_000_000


def command(job):
    words = ["gpuagent", "--pytorch", "-t", "nvtx", python(), PROGRAM, job]
    return "GLOO_SOCKET_IFNAME=lo " + shlex.join(map(str, words))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    directory = tmp_path_factory.mktemp("communication")
    return traced(directory, on_rig(command("works"), directory, ["--nodes", "1"]))


def has_newer_calls(job):
    return "newer calls" in job.stdout


def test_every_operation_ends_and_is_matched(job):
    assert "failed to record" not in job.stderr
    assert job.report["unmatched"] == 0
    assert not [e for e in job.timeline.slices() if {"op", "unfinished"} <= e["args"].keys()]
    found = {(row["op"], row["bytes"]): row["count"] for row in job.report["collectives"]}
    assert found[("barrier", 0)] == 4 and found[("broadcast", 36)] == 1
    sizes = Counter((e["name"], e["args"].get("bytes")) for e in job.timeline.slices())
    assert sizes["gloo:all_gather", 4 * 34] == sizes["gloo:reduce_scatter", 4 * 38] == 4


def test_messages_have_their_ends_also_from_any_source(job):
    def envelopes(name):
        events = [event["args"] for event in job.timeline.slices(name)]
        return sorted((a["tag"], a["src"], a["dst"], a["seq"], a["bytes"]) for a in events)

    wanted = [(0, rank, (rank + 1) % 4, 0, 12) for rank in range(4)]
    wanted += [(7, rank, 0, seq, 20) for rank in (1, 2, 3) for seq in (0, 1)]
    if has_newer_calls(job):
        wanted.append((9, 0, 2, 0, 8))
    assert envelopes("gloo:send") == envelopes("gloo:recv") == wanted


def test_groups_have_their_names_and_members(job):
    advice = json.loads(run([COLLECTOR, "advise", "--format=json"], job.directory).stdout)
    assert advice["groups"] == job.report["groups"]
    assert [(group["name"], group["ranks"]) for group in advice["groups"]] == [
        ("pp", [0, 1, 2, 3]),
        *[("split", [0, 1, 2])] * has_newer_calls(job),
        ("tp", [0, 1]),
        ("dp", [0, 2]),
        ("EMBEDDING_GROUP", [0, 3]),
        ("dp", [1, 3]),
        ("tp", [2, 3]),
    ]


def length(event):
    return event["end"] - event["start"]


def blocking_calls(job):
    events = job.timeline.slices(rank=0)
    return [e for e in events if "members" in e["args"] and "async" not in e["args"]]


def breakdown(job, name):
    """Of rank 0, in the range of this name."""
    rows = report_of(job.path, options=[f"--step={name}"])["step_ranks"]
    return next(row for row in rows if row["rank"] == 0)


def test_a_wait_for_a_functional_collective_is_not_compute(job):
    (outer,) = job.timeline.slices("waits", rank=0)
    (wait,) = [event for event in blocking_calls(job) if lies_in(event, outer)]
    (late,) = [
        e for e in job.timeline.slices("gloo:all_reduce", rank=1) if e["args"]["bytes"] == 44
    ]
    row = breakdown(job, "waits")
    assert wait["name"] == "gloo:wait"
    assert row["wait_ns"] == late["start"] - wait["start"] > 0
    assert row["compute_ns"] <= length(outer) - length(wait)


def test_work_beside_an_asynchronous_collective_is_not_waiting(job):
    (outer,) = job.timeline.slices("overlaps", rank=0)
    blocked_ns = sum(length(event) for event in blocking_calls(job) if lies_in(event, outer))
    row = breakdown(job, "overlaps")
    assert length(outer) > DELAY_NS > blocked_ns >= row["wait_ns"] + row["exposed_ns"]
    assert job.report["ranks"][0]["wait_ns"] <= sum(map(length, blocking_calls(job)))


def test_every_kind_of_wait_names_the_missing_rank_during_the_hang_and_after_it(tmp_path):
    hang = "collector hang cluster_trace.store --hang-after=1s --format=json"
    script = f"""
        {command("hangs")} & job=$!
        until {hang} > live.json && [ $(grep -c '"waiting_ranks"' live.json) = 4 ]; do
            kill -0 $job
            sleep 0.5
        done
        touch enough
        wait $job
        {hang} > after.json
    """
    on_rig(script, tmp_path, ["--nodes", "1"])
    for name in "live.json", "after.json":
        hangs = json.loads((tmp_path / name).read_text())["hangs"]
        assert sorted((h["waiting_ranks"], h["call"], h["culprit_ranks"]) for h in hangs) == [
            ([0], "gloo:all_reduce", [1]),
            ([2], "gloo:all_reduce", [1]),
            ([3], "gloo:recv", [1]),
            ([4], "gloo:recv", [1]),
        ]
        assert {hang["library"] for hang in hangs} == {"gloo"}


def test_a_mismatch_that_gloo_ends_at_once_names_the_rank_that_differs(tmp_path):
    job = traced(tmp_path, on_rig(command("mismatches"), tmp_path, ["--nodes", "1"]))
    assert [(h["cause"], h["culprit_ranks"]) for h in job.report["hangs"]] == [("mismatch", [1])]


def test_a_wait_in_a_background_thread_holds_up_no_step(tmp_path):
    job = traced(tmp_path, on_rig(command("listens"), tmp_path, ["--nodes", "1"]))
    assert (
        job.report["unmatched"] == 0 and job.timeline.slices("gloo:recv")[0]["args"]["background"]
    )
    listener = job.report["step_ranks"][0]
    assert listener["compute_ns"] == listener["duration_ns"] > 0
    assert not job.report["stragglers"]


@slow
def test_an_all_reduce_ends_within_its_step_whichever_thread_sees_it_first(tmp_path):
    timeline = traced(tmp_path, on_rig(command("switches"), tmp_path, ["--nodes", "1"])).timeline
    for rank in 0, 1:
        steps = [event for event in timeline.slices(rank=rank) if event["name"].startswith("step ")]
        pairs = zip(timeline.slices("gloo:all_reduce", rank=rank), steps, strict=True)
        assert [lies_in(*pair) for pair in pairs] == [True] * 3000
