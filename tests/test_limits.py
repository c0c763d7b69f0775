"""Nothing that is full stops the job, and every loss is counted and shown."""

from collections import Counter
from pathlib import Path

import pytest

from harness import PROGRAMS, STOP_NODE_AGENT, need, trace
from steady_job import check_result, on, payloads, progress_of

MIB = 1 << 20


@pytest.fixture
def cases():
    return need(PROGRAMS / "nvtx_cases")


def with_stopped_agent(directory, command, ring):
    script = STOP_NODE_AGENT + '; "$@"; kill -CONT $agent'
    return trace(directory, ["sh", "-c", script, "sh", *command], options=["--ring-size", ring])


def test_a_full_ring_leaves_a_gap_and_still_ends_what_it_began(tmp_path, cases):
    result = with_stopped_agent(tmp_path, [cases, "nested_many", 50000], "256K")
    work, (gap,) = result.timeline.slices("work"), result.timeline.slices("lost events")
    assert len(work) + gap["args"]["calls"] == 50000
    assert gap["args"]["calls"] == result.report["ranks"][0]["lost"]
    (inner,) = result.timeline.slices("inner")
    assert work[-1]["end"] <= gap["start"] < gap["end"] <= inner["end"]
    assert not [event for event in result.timeline.slices() if "unfinished" in event["args"]]


def test_thousands_of_brief_threads_fit_a_small_ring_and_keep_their_own_tracks(tmp_path, cases):
    result = with_stopped_agent(tmp_path, [cases, "brief_threads", 2], "2M")
    assert result.report["ranks"][0]["lost"] == 0
    assert Counter(event["args"]["payload"] for event in result.timeline.slices()) == {
        0: 4000,
        1: 4000,
    }
    by_track = Counter(
        (event["track"], event["args"]["payload"]) for event in result.timeline.slices()
    )
    assert all(count == by_track[track, 0] for (track, _), count in by_track.items())
    # A thread's number can come again.
    assert len(by_track) > 2 * 3000


def test_a_process_is_traced_before_and_after_exec(tmp_path, cases):
    result = trace(tmp_path, [cases, "replaced"])
    assert [event["name"] for event in result.timeline.slices()] == ["before exec"] + ["work"] * 3
    assert [(row["end"], row["end_code"]) for row in result.report["ranks"]] == [("exit", 0)]


def test_a_job_that_cuts_its_ring_short_does_not_take_the_agent_down(tmp_path, cases):
    script = """
        mkfifo hold; "$0" held <hold >said & held=$!; exec 3>hold
        until collector report cluster_trace.store --format json 2>&1 | grep -q '"events": *2'
        do sleep 0.02; done
        agent=$(pgrep -f -- "--node-agent .* $CLUSTERTRACE_DIR\\$")
        kill -STOP $held; truncate -s 0 $CLUSTERTRACE_DIR/*.ring; kill -KILL $held; wait
        while ls $CLUSTERTRACE_DIR/*.ring >/dev/null 2>&1; do sleep 0.02; done
        [ "$agent" = "$(pgrep -f -- "--node-agent .* $CLUSTERTRACE_DIR\\$")" ] && "$0" many 3"""
    result = trace(tmp_path, ["sh", "-c", script, cases])
    assert [event["name"] for event in result.timeline.slices()] == ["before", "held"] + [
        "work"
    ] * 3


def bytes_in(directory):
    return sum(path.stat().st_size for path in Path(directory).glob("*.seg"))


def check_losses_are_exact(result, cause):
    """The oldest detail has gone, the latest is whole, and the two add up."""
    check_result(result)
    for rank, row in enumerate(result.report["ranks"]):
        made, found = progress_of(result.directory, rank), payloads(result.timeline, rank)
        gaps = result.timeline.slices("lost events", rank=rank)
        # A step, a send, a receive and an all-reduce each time; MPI_Init and MPI_Finalize.
        assert row["events"] + row["lost"] == made.ranges + 4 * made.steps + 2
        assert sum(gap["args"]["calls"] for gap in gaps) == row["lost"] > 0
        assert {gap["args"]["cause"] for gap in gaps} == {cause}
        assert len(set(found)) == len(found) and found[-1000:] == list(range(made.ranges))[-1000:]
        assert (row["end"], row["end_code"]) == ("exit", 0)
    assert not [event for event in result.timeline.slices() if "unfinished" in event["args"]]
    notes = [note["text"] for note in result.report["notes"]]
    assert [note for note in notes if cause in note] and not [
        note for note in notes if "missing" in note
    ]


def the_spool_reaches_its_cap(job):
    job.start_collector()
    job.start("--spool-size", "1M", "--ring-size", "128M", ranges=2000, pause_us=1000)
    job.kill_collector() if job.await_arrival() is None else None
    job.advance(400)
    assert int(on(1, "cat $TMPDIR/*.spool/*.seg | wc -c")) < 1.2 * MIB
    job.start_collector("--store-size", "1G")
    job.finish()
