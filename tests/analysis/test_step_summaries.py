"""At a cap, a summary of every step remains, and the analyses do not misread what is gone."""

import json
import struct

import pytest

from harness import (
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    Timeline,
    mpirun,
    need,
    report_of,
    run,
    wait_until,
)
from live import logged, service, wait_for_job
from steady_job import FINISH, progress_of

US = 1000
KIB = 1024
PARTS = ("compute_ns", "overlap_ns", "exposed_ns", "wait_ns", "idle_ns")


def ask(command, *words):
    return json.loads(run([COLLECTOR, command, *words, "--format=json"]).stdout)


def plant(directory, marks, library, trim, steps, cap_kib, late_steps=0):
    """The trimmed inputs, and the bytes that trimming has read. See planted_store.c."""
    directory.mkdir(exist_ok=True)
    words = [marks, library, trim, steps, cap_kib, late_steps]
    read = int(run([need(PROGRAMS / "planted_store"), *words], directory).stdout)
    return [directory / "trimmed.store", *directory.glob("*.spool")], read


def bytes_in(store):
    return sum(path.stat().st_size for path in store.glob("*.seg"))


def kinds_of(advice):
    return [row["kind"] for row in advice["findings"]]


@pytest.mark.parametrize(
    ("marks", "library", "trim"),
    [
        ("numbered", "mpi", "store"),
        ("plain", "nccl", "store"),
        ("none", "mpi", "store"),
        ("none", "nccl", "store"),
        ("numbered", "nccl", "spool"),
        ("none", "mpi", "spool"),
    ],
)
def test_each_step_of_each_rank_is_as_in_the_whole_run(tmp_path, marks, library, trim):
    inputs, _ = plant(tmp_path, marks, library, trim, 4000, 256)
    whole, trimmed = ask("steps", tmp_path / "whole.store"), ask("steps", *inputs)
    assert trimmed["step_source"] == whole["step_source"]
    assert len(trimmed["rank_steps"]) == len(whole["rank_steps"]) >= 3 * 3999
    # Rounds of NCCL's operations are then timed by their calls, which the jitter moves.
    margin = 12 * US if (marks, library) == ("none", "nccl") else 2 * US
    for found, true in zip(trimmed["rank_steps"], whole["rank_steps"], strict=True):
        assert (found["rank"], found["step"]) == (true["rank"], true["step"])
        assert abs(found["duration_ns"] - true["duration_ns"]) <= margin, (found, true)
        assert sum(found[part] for part in PARTS) == found["duration_ns"]
        assert abs(found["compute_ns"] - true["compute_ns"]) < 60 * US, (found, true)
        assert found["idle_ns"] == 0
    flags = [row["trimmed"] for row in trimmed["steps"]]
    assert flags[0] and not flags[-3] and flags == sorted(flags, reverse=True)
    assert [row["outlier"] for row in trimmed["steps"]] == [r["outlier"] for r in whole["steps"]]
    assert kinds_of(ask("advise", tmp_path / "whole.store")) == []
    assert kinds_of(ask("advise", *inputs)) == ["lost_events"]
    assert trim == "spool" or bytes_in(inputs[0]) < 300 * KIB

    def counts(*sources):
        return [row["events"] + row["lost"] for row in report_of(*sources)["ranks"]]

    # A reader makes two events of an operation of NCCL, and only one of them can be lost.
    assert library == "nccl" or counts(*inputs) == counts(tmp_path / "whole.store")


@pytest.mark.parametrize(("marks", "library"), [("numbered", "nccl"), ("none", "mpi")])
def test_a_rank_that_was_late_only_in_trimmed_steps_is_named(tmp_path, marks, library):
    (store,), _ = plant(tmp_path, marks, library, "store", 3000, 256, late_steps=1500)
    (row,) = ask("stragglers", store)["stragglers"]
    assert (row["rank"], row["first_cause_rank"], row["cause"]) == (1, 1, "trimmed")
    assert row["cost_ns"] == pytest.approx(1500 * 500 * US, rel=0.05)
    assert ask("advise", store)["verdict"].startswith("Rank 1 was a straggler")
    waits = [row["wait_ns"] for row in ask("steps", store)["rank_steps"] if row["step"] == 50]
    assert waits == pytest.approx([500 * US, 0, 500 * US], abs=40 * US)


@pytest.mark.parametrize(
    ("trim", "cap_kib", "kinds"), [("store", 160, ["lost_events"]), ("keep-last", 10000, [])]
)
def test_a_gpu_is_not_idle_where_its_kernels_are_gone(tmp_path, trim, cap_kib, kinds):
    (store,), _ = plant(tmp_path, "numbered", "nccl", trim, 1000, cap_kib)
    assert kinds_of(ask("advise", store)) == kinds
    steps = ask("steps", store)["steps"]
    assert {row["idle_ns"] for row in steps} == {0}
    assert steps[0]["trimmed"] and not steps[-1]["trimmed"]


def test_a_timeline_gives_the_same_answers_as_its_trimmed_store(tmp_path):
    (store,), _ = plant(tmp_path, "numbered", "mpi", "store", 1500, 128, late_steps=1500)
    run([COLLECTOR, "merge", store, "--out", tmp_path / "t.json"])
    first = Timeline(tmp_path / "t.json").slices("step summary", rank=0)[0]
    assert first["args"]["step_number"] == 7
    report = report_of(store)
    assert report == report_of(tmp_path / "t.json")
    assert report["verdict"].startswith("Rank 1 ") and "is a straggler" in report["verdict"]


def test_summaries_that_pass_the_cap_stay_and_the_work_grows_like_the_run(tmp_path):
    (short,), read_for_short = plant(tmp_path / "a", "numbered", "mpi", "store", 6000, 64)
    (long,), read_for_long = plant(tmp_path / "b", "numbered", "mpi", "store", 18000, 64)
    assert [row["step"] for row in ask("steps", long)["steps"]] == list(range(7, 18007))
    assert bytes_in(long) > 1.5 * 64 * KIB
    assert bytes_in(long) - bytes_in(short) < 3 * 3 * 12000
    assert read_for_long < 3.5 * read_for_short


def condensed_segments(store):
    numbers = [int(path.stem) for path in store.glob("*.seg")]
    return max(numbers, default=0) - len(numbers)


def test_a_real_jobs_steps_outlast_the_cap_and_a_restart_under_keep_last(tmp_path):
    store = tmp_path / "jobs/long.store"
    program = [GPUAGENT, "--keep-last=1s", "--delivery-wait=3m", need(PROGRAMS / "mpi_steady")]
    with service(tmp_path, "--store-size=1M") as first:
        env = first.env | {"CLUSTERTRACE_JOB": "long"}
        with logged([*mpirun(2), *program, 0, 0], tmp_path, "job", env) as job:
            before = wait_until(lambda: condensed_segments(store))
            first.kill()
            first.wait()
            with service(tmp_path, "--store-size=1M", listen=first.address) as second:
                wait_until(lambda: condensed_segments(store) > before + 1)
                with (tmp_path / "progress.0").open("r+b") as progress:
                    progress.seek(24)
                    progress.write(struct.pack("q", FINISH))
                assert job.wait() == 0
                wait_for_job(tmp_path, second.env, state="finished")
    answer = ask("steps", store)
    assert [(row["rank"], row["step"]) for row in answer["rank_steps"]] == [
        (rank, step) for rank in range(2) for step in range(progress_of(tmp_path, 0).steps)
    ]
    assert answer["steps"][0]["trimmed"]


def test_a_trimmed_step_can_be_chosen_and_a_trimmed_gpu_has_no_idle_time(tmp_path):
    (store,), _ = plant(tmp_path, "plain", "nccl", "store", 1500, 128)
    for step in 99, 1495:
        found, true = (
            ask("steps", source, "--steps", step)["steps"][0]["duration_ns"]
            for source in (store, tmp_path / "whole.store")
        )
        assert found == pytest.approx(true, abs=2 * US)
    assert [row["idle_ns"] for row in report_of(store)["ranks"]] == [None] * 3


@pytest.mark.parametrize("cap_kib", [64, 160], ids=["summed up", "thinned"])
def test_chosen_steps_are_known_as_trimmed_although_their_gap_began_before(tmp_path, cap_kib):
    (store,), _ = plant(tmp_path, "numbered", "nccl", "store", 1000, cap_kib)
    steps = ask("steps", store, "--steps=40-45")["steps"]
    assert [(row["trimmed"], row["idle_ns"]) for row in steps] == [(True, 0)] * 6
    (found,) = ask("advise", store, "--steps=40-45")["findings"]
    assert found["kind"] == "lost_events" and "--store-size" in found["remedy"]


def test_gaps_and_summaries_are_not_ranked_as_work(tmp_path):
    (store,), _ = plant(tmp_path, "numbered", "mpi", "store", 1000, 64)
    assert {row["name"] for row in ask("top", store)["top"]} == {"step", "gemm", "MPI_Allreduce"}
