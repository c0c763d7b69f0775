"""Choosing what to record: by time, step or range, on demand, and the last seconds."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from gpu_host import WORK, gpu_host
from harness import (
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    Timeline,
    growing_report,
    lines_starting,
    need,
    report_of,
    run,
    start,
    trace,
    wait_until,
)
from steady_job import FINISH, HANG, RANKS, STORE, check_result, payloads, play, progress_of


@pytest.fixture
def cases():
    return need(PROGRAMS / "nvtx_cases")


def rounds_in(result):
    return [int(e["name"].split()[1]) for e in result.timeline.slices() if "round" in e["name"]]


@pytest.mark.parametrize(
    ("options", "rounds"),
    [
        (["--steps", "3:5"], [3, 4, 5]),
        (["--steps", "8:"], [8, 9]),
        (["--steps", ":1"], [0, 1]),
        (["--steps", "4"], [4]),
        (["--capture-range", "wanted"], [2, 7]),
        (["--capture-range=nvtx", "--nvtx-capture=wanted@io"], [7]),
        (["-c", "nvtx", "-p", "wanted@default"], [2]),
        (["--capture-range", "none"], list(range(10))),
        (["--paused"], []),
        (["--delay", "1h"], []),
        (["--duration", "1h"], list(range(10))),
        (["--steps", "3:5", "--delay", "1h"], []),
    ],
    ids=str,
)
def test_only_what_was_chosen_is_recorded(tmp_path, cases, options, rounds):
    result = trace(tmp_path, [cases, "rounds"], options=options)
    assert rounds_in(result) == rounds
    assert not [event for event in result.timeline.slices() if "unfinished" in event["args"]]
    assert result.report["ranks"][0]["lost"] == 0
    for window in result.timeline.slices("capture"):
        assert [
            e
            for e in result.timeline.slices(cat="user_annotation")
            if window["start"] <= e["start"] < window["end"]
        ]
    if options[0] in ("--steps", "-c") and rounds and options[1] != "8:":
        assert len(result.timeline.slices("capture")) == 1
    if "--steps" in options:
        assert [e["args"]["step_number"] for e in result.timeline.slices("train_step")] == rounds


def test_variables_choose_as_the_options_do(tmp_path, cases):
    assert rounds_in(trace(tmp_path, [cases, "rounds"], env={"CLUSTERTRACE_STEPS": "1:2"})) == [
        1,
        2,
    ]


def test_a_trace_that_is_empty_by_choice_says_so(tmp_path, cases):
    result = trace(tmp_path, [cases, "rounds"], options=["--steps", "50:60"])
    (warning,) = [line for line in lines_starting("warning:", result.stderr) if "--steps" in line]
    assert "never began" in warning


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--steps", "5:3"], "such as 10:19"),
        (["--steps", "ten"], "such as 10:19"),
        (["--delay", "soon"], "--delay"),
        (["--keep-last", "-3s"], "--keep-last"),
        (["--capture-range", "nvtx"], "needs --nvtx-capture"),
        (["--capture-range", "a", "--steps", "1:2"], "exclude each other"),
        (["-c", "cudaProfilerApi", "-p", "a"], "goes with"),
        (["-c", "cudaProfilerApi", "-t", "mpi"], "needs cuda"),
        (["--spool-size", "1K"], "at least 1M"),
    ],
    ids=str,
)
def test_a_wrong_choice_is_refused_before_the_command_runs(tmp_path, options, words):
    done = run([GPUAGENT, *options, "touch", "ran"], tmp_path, check=False)
    assert done.returncode == 2 and words in done.stderr and not list(tmp_path.iterdir())


def test_cuda_profiler_calls_choose_the_kernels_that_were_launched_between_them(tmp_path):
    result = trace(
        tmp_path, [need(WORK), "profiled"], env=gpu_host(), options=["-c", "cudaProfilerApi"]
    )
    kernels = [event["name"] for event in result.timeline.slices(cat="kernel")]
    assert kernels == ["inside", "launched inside", "inside again"]


def test_a_delay_and_a_duration_leave_one_unbroken_stretch(tmp_path, cases):
    command = [GPUAGENT, "--delay", "1.5s", "--duration", "2s", cases, "endless"]
    with start(command, tmp_path) as job:
        counts = []

        def has_stopped_growing():
            counts.append(growing_report(tmp_path) or {"ranks": [{"events": 0}], "duration_ns": 0})
            return counts[-1]["ranks"][0]["events"] and counts[-1]["duration_ns"] > 4e9

        wait_until(has_stopped_growing)
        made = int(job.communicate("")[0])
    wait_until((tmp_path / "cluster_trace.json.gz").exists)
    timeline = Timeline(tmp_path / "cluster_trace.json.gz")
    found, work = payloads(timeline, 0), timeline.slices("work")
    assert found == list(range(found[0], found[-1] + 1)) and 0 < found[0] < found[-1] < made - 1
    assert work[-1]["start"] - work[0]["start"] < 2e9


def check_matches_are_right(timeline):
    """A message's size tells its step, and an all-reduce lies in one."""
    steps = {
        rank: [e for e in timeline.slices(cat="user_annotation", rank=rank) if e["name"] != "work"]
        for rank in range(RANKS)
    }
    assert timeline.messages()
    for send, receive in timeline.messages():
        assert send["args"]["bytes"] == receive["args"]["bytes"] and send["start"] < receive["end"]
    reductions = [match for match in timeline.matches() if match[0]["name"] == "MPI_Allreduce"]
    assert reductions
    for match in reductions:
        around = {
            step["name"]
            for e in match
            for step in steps[e["rank"]]
            if step["start"] <= e["start"] <= step["end"]
        }
        assert len(match) == RANKS and len(around) <= 1


def ten_steps(job):
    job.start("--steps", "20:29", steps=40)
    assert job.await_end() == 0


def test_steps_in_mid_run_are_whole_on_every_rank_and_rightly_matched(tmp_path):
    result = play(ten_steps, tmp_path)
    check_result(result)
    check_matches_are_right(result.timeline)
    for rank in range(RANKS):
        assert payloads(result.timeline, rank) == list(range(200, 300))
    assert len(result.timeline.matches()) == 10 * (RANKS + 1) and result.report["unmatched"] == 0


def two_captures(job, option):
    job.start(*option.split())
    wait_until(lambda: len((growing_report(".") or {}).get("clocks", ())) == RANKS)
    for _ in range(2):
        job.capture("--duration", "500ms")
    job.finish()


@pytest.mark.parametrize("option", ["--paused", "--keep-last 1s"])
def test_each_capture_has_all_ranks_from_one_instant(tmp_path, option):
    result = play(two_captures, tmp_path, option)
    check_result(result)
    seen = []
    for number in 1, 2:
        timeline = Timeline(tmp_path / f"cluster_trace.capture{number}.json.gz")
        windows = timeline.slices(f"capture {number}")
        assert sorted(window["rank"] for window in windows) == list(range(RANKS))
        assert windows[-1]["start"] - windows[0]["start"] < 1e6
        assert all(abs(window["end"] - window["start"] - 500e6) < 1e6 for window in windows)
        check_matches_are_right(timeline)
        for rank in range(RANKS):
            found = payloads(timeline, rank)
            assert found == list(range(found[0], found[-1] + 1))
        seen += payloads(timeline, 0)
    assert seen == sorted(set(seen))
    if option == "--paused":
        assert payloads(result.timeline, 0) == seen
    assert "stops before the end" not in result.stderr
    done = run([COLLECTOR, "report", STORE, "--capture", "9"], tmp_path, check=False)
    assert done.returncode == 1 and "its latest is 2" in done.stderr


def await_steps_lasting(job, seconds):
    wait_until(lambda: (growing_report(".") or {"duration_ns": 0})["duration_ns"] > seconds * 1e9)
    job.advance()


def keeps_last(job, ending):
    job.start_collector("--hang-after", "3s")
    job.start("--keep-last", "1s")
    await_steps_lasting(job, 3)
    if ending == "asked":
        job.capture()
    if ending == "death":
        os.kill(progress_of(".", 1).pid, signal.SIGKILL)
        assert job.await_end() != 0
    elif ending == "hang":
        job.order(1, HANG)
        wait_until(lambda: "never" in Path("collector.log").read_text())
        merge = ["collector", "merge", STORE, "--capture", "1", "--out", "hung.json"]
        wait_until(
            lambda: (
                subprocess.run(merge, capture_output=True, check=False).returncode == 0
                and len(Timeline("hung.json").slices("capture 1")) == RANKS
            )
        )
        job.order(1, FINISH)
        assert job.await_end() == 0
    else:
        job.finish()


@pytest.mark.parametrize("ending", ["success", "asked", "death", "hang"])
def test_under_keep_last_summaries_stream_and_detail_comes_when_it_is_needed(tmp_path, ending):
    result = play(keeps_last, tmp_path, ending)
    for rank in range(RANKS):
        made, found = progress_of(tmp_path, rank), payloads(result.timeline, rank)
        steps = [
            e["name"] for e in result.timeline.slices(rank=rank) if e["name"].startswith("step")
        ]
        assert steps[: made.steps] == [f"step {i}" for i in range(made.steps)]
        assert len(result.timeline.slices("MPI_Allreduce", rank=rank)) >= made.steps
        assert result.report["ranks"][rank]["lost"] == 0
        if ending == "success":
            assert not found
            continue
        assert found == list(range(found[0], found[-1] + 1)) and found[0] > 0
        work = result.timeline.slices("work", rank=rank)
        if ending != "asked":
            assert found[-1] >= made.ranges - 1
        assert work[-1]["end"] - work[0]["start"] > 0.5e9
    assert report_of(tmp_path / STORE)["reversed"] == 0
