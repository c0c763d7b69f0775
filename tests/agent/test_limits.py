"""Nothing that is full stops the job, and every loss is counted and shown."""

import os
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness import (
    COLLECTOR,
    PROGRAMS,
    STOP_NODE_AGENT,
    TIMELINE,
    Timeline,
    lines_starting,
    need,
    report_of,
    run,
    trace,
    wait_until,
)
from steady_job import (
    FINISH,
    RANKS,
    STORE,
    check_result,
    check_whole,
    on,
    payloads,
    play,
    progress_of,
)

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
        while compgen -G "$CLUSTERTRACE_DIR/*.ring" >/dev/null; do sleep 0.02; done
        [ "$agent" = "$(pgrep -f -- "--node-agent .* $CLUSTERTRACE_DIR\\$")" ] && "$0" many 3"""
    result = trace(tmp_path, ["bash", "-c", script, cases])
    assert [event["name"] for event in result.timeline.slices()] == ["before", "held"] + [
        "work"
    ] * 3


def bytes_in(directory):
    return sum(path.stat().st_size for path in Path(directory).glob("*.seg"))


def selected(result, *options):
    out = result.directory / "selected.json"
    run([COLLECTOR, "merge", result.directory / STORE, "--out", out, *options])
    return Timeline(out)


def check_losses_are_exact(result, cause):
    """What is in the trace and what is counted as lost add up to what the job did."""
    check_result(result)
    report, calls = (
        report_of(result.directory / STORE),
        selected(result, "--skip-categories", "user_annotation"),
    )
    for rank, row in enumerate(report["ranks"]):
        made, gaps = progress_of(result.directory, rank), calls.slices("lost events", rank=rank)
        # A step, a send, a receive and an all-reduce each time; MPI_Init and MPI_Finalize.
        assert row["events"] + row["lost"] == made.ranges + 4 * made.steps + 2
        assert sum(gap["args"]["calls"] for gap in gaps) == row["lost"] > 0
        assert {gap["args"]["cause"] for gap in gaps} == {cause}
        assert (row["end"], row["end_code"]) == ("exit", 0)
    assert not [event for event in calls.slices() if "unfinished" in event["args"]]
    assert not [note for note in report["notes"] if "missing" in note["text"]]
    return calls


def check_last_step_is_whole(result, ranges):
    made = progress_of(result.directory, 0)
    last = selected(result, "--steps", made.steps - 1)
    assert payloads(last, 0) == list(range(made.ranges - ranges, made.ranges))


def the_spool_reaches_its_cap(job):
    options = ["--spool-size", "1M", "--ring-size", "64M", "--delivery-wait", "3m"]
    job.start_without_collector(*options, ranges=3000, pause_us=0, steps=100)
    wait_until(lambda: progress_of(".", 0).steps == 100)
    wait_until(lambda: not any(on(k, "find /dev/shm -name '*.ring'") for k in (1, 2, 3)))
    assert int(on(1, "cat $TMPDIR/*.spool/*.seg | wc -c")) < 1.25 * MIB
    job.start_collector()
    assert job.await_end() == 0


def test_at_its_cap_a_spool_loses_its_oldest_detail_and_keeps_every_collective(tmp_path):
    result = play(the_spool_reaches_its_cap, tmp_path)
    calls = check_losses_are_exact(result, "the spool was full")
    check_last_step_is_whole(result, 3000)
    assert len(calls.slices("MPI_Allreduce")) == RANKS * progress_of(tmp_path, 0).steps
    assert "--spool-size" in (said := (tmp_path / "collector.log").read_text())
    assert "--ring-size" not in said


def the_store_reaches_its_cap(job, ranges, steps):
    job.start_collector("--store-size", "1M")
    job.start("--ring-size", "256M", ranges=ranges, pause_us=0, steps=int(steps))
    assert job.await_end() == 0


def test_at_its_cap_a_store_loses_its_oldest_detail_and_keeps_every_collective(tmp_path):
    result = play(the_store_reaches_its_cap, tmp_path, 1000, 120)
    calls = check_losses_are_exact(result, "the store was full")
    assert bytes_in(tmp_path / STORE) < 1.25 * MIB
    assert len(calls.slices("MPI_Allreduce")) == RANKS * 120


def a_disk_is_full(job, place):
    for node in range(1, RANKS + 1):
        on(node, f"mount -o remount,size=16m {place}")
    if place == "/dev/shm":
        for node in range(1, RANKS + 1):
            on(node, "fallocate -l 16300k /dev/shm/other")
        job.start(steps=30)
        assert job.await_end() == 0
        return
    job.start_collector()
    job.start()
    job.await_arrival()
    job.kill_collector()
    on(2, f"cat /dev/zero >{place}/other 2>/dev/null || true")
    job.advance(150)
    job.start_collector()
    job.finish()


def test_with_its_disk_full_a_node_spools_in_memory(tmp_path):
    check_whole(play(a_disk_is_full, tmp_path, "/run/node"))


def test_with_shared_memory_full_the_job_runs_and_all_its_events_are_counted_as_lost(tmp_path):
    result = play(a_disk_is_full, tmp_path, "/dev/shm")
    check_losses_are_exact(result, "the ring was full, or a source dropped them")
    assert lines_starting("warning: events were lost on ranks 0-2;", result.stderr)


def the_stores_disk_is_full_for_a_while(job):
    os.mkdir("disk")
    subprocess.run(
        ["mount", "--make-shared", "-t", "tmpfs", "-o", "size=8m", "disk", "disk"], check=True
    )
    job.start_collector("--out", f"disk/{TIMELINE}")
    job.start()
    subprocess.run("cat /dev/zero >disk/other 2>/dev/null", shell=True, check=False)
    job.advance(300)
    os.remove("disk/other")
    job.order(0, FINISH)
    assert job.mpirun.wait() == job.collector.wait() == 0
    subprocess.run("cp -a disk/* .", shell=True, check=True)


def test_a_full_disk_at_the_collector_delays_the_events_or_counts_them_as_lost(tmp_path):
    result = play(the_stores_disk_is_full_for_a_while, tmp_path)
    check_result(result)
    for rank, row in enumerate(result.report["ranks"]):
        made, found = progress_of(tmp_path, rank), payloads(result.timeline, rank)
        assert row["events"] + row["lost"] == made.ranges + 4 * made.steps + 2
        assert len(set(found)) == len(found)
