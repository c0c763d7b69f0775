"""However a job ends, all that reached its rings is in the timeline."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import (
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    TIMELINE,
    Timeline,
    need,
    report_of,
    run,
    start,
    trace,
    wait_until,
)
from steady_job import (
    ABORT,
    CRASH,
    RANKS,
    STORE,
    check_nothing_is_lost,
    kill,
    on,
    play,
    processes,
    progress_of,
    send,
)


def one_rank_fails(job, how):
    job.start()
    if how == "kill":
        os.kill(progress_of(".", 1).pid, signal.SIGKILL)
    else:
        job.order(1, {"crash": CRASH, "abort": ABORT}[how])
    assert job.await_end() != 0


@pytest.mark.parametrize(
    ("how", "end"), [("kill", ("signal", 9)), ("crash", ("signal", 11)), ("abort", ("exit", 7))]
)
def test_the_rank_that_failed_first_is_named_and_nothing_is_lost(tmp_path, how, end):
    result = play(one_rank_fails, tmp_path, how)
    check_nothing_is_lost(result)
    ranks = result.report["ranks"]
    assert result.report["first_failure"]["rank"] == 1
    # Open MPI may stop the rank that aborts before it has exited.
    assert (
        (ranks[1]["end"], ranks[1]["end_code"]) == end
        or how == "abort"
        and ranks[1]["end"] == "signal"
    )
    assert {row["end"] for row in ranks} <= {"signal", "exit"}
    assert all(row["end_code"] for row in ranks)
    (step,) = result.timeline.slices(f"step {progress_of(tmp_path, 0).steps}", rank=0)
    assert step["args"]["unfinished"]


def the_job_is_stopped(job, how):
    job.start()
    job.await_arrival()
    if how == "Ctrl-C":
        job.mpirun.send_signal(signal.SIGINT)
    else:
        ours = processes(word="gpuagent") + processes(word="--for-agent")
        send(sorted(set(ours) - {job.mpirun.pid}), signal.SIGTERM)
    job.await_end()


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM to all"])
def test_a_job_that_is_stopped_from_outside_blames_no_rank(tmp_path, how):
    result = play(the_job_is_stopped, tmp_path, how)
    check_nothing_is_lost(result)
    assert [(row["end"], row["end_code"]) for row in result.report["ranks"]] == [
        ("signal", 15)
    ] * RANKS
    assert result.report["first_failure"] is None


def everything_is_killed(job):
    job.start_collector()
    job.start()
    job.await_arrival()
    # So the events are in all three places: the store, the spools and the rings.
    job.kill_collector()
    job.advance(80)
    send(processes(word="--node-agent"), signal.SIGSTOP)
    job.advance()
    kill(processes(word="mpi_steady") + processes(word="--node-agent"))
    job.mpirun.wait()

    on(1, f"collector merge {STORE} /dev/shm/clustertrace-* --out node1.json.gz")
    for node in range(1, RANKS + 1):
        assert Path(on(node, "gpuagent --recover").strip()).is_dir()
        assert not on(node, "find /dev/shm $TMPDIR -name 'clustertrace*'")
    subprocess.run(["collector", "merge", STORE, *Path().glob("*.spool")], check=True)


def test_when_the_agents_were_killed_too_their_rings_and_spools_can_be_merged(tmp_path):
    result = play(everything_is_killed, tmp_path)
    check_nothing_is_lost(result)
    check_nothing_is_lost(result, Timeline(tmp_path / "node1.json.gz"), ranks=[0])
    report = report_of(tmp_path / TIMELINE)
    assert [(row["host"], row["end"]) for row in report["ranks"]] == [
        (f"node{k}", "signal") for k in (1, 2, 3)
    ]
    assert [row["method"] for row in report["clocks"]] == ["pings"] * RANKS
    assert report["reversed"] == 0


def the_same_job_runs_again(job):
    os.environ["CLUSTERTRACE_JOB"] = "nightly"
    job.start(exports=["CLUSTERTRACE_JOB"])
    kill(
        processes(word="mpi_steady")
        + processes(word="--node-agent")
        + processes(word="--for-agent")
    )
    job.mpirun.wait()
    for path in Path().glob("progress.*"):
        path.unlink()
    job.start(exports=["CLUSTERTRACE_JOB"])
    job.finish()
    assert Path(on(2, "gpuagent --recover").strip()).is_dir()


def test_what_a_killed_run_left_is_no_part_of_the_next_one_of_that_name(tmp_path):
    result = play(the_same_job_runs_again, tmp_path)
    check_nothing_is_lost(result)
    assert result.stderr.count("an earlier run was killed with its agents") == RANKS
    (spool,) = tmp_path.glob("*.spool")
    assert report_of(spool)["ranks"][1]["end"] == "signal"


def test_the_rings_of_a_job_that_runs_are_left_alone(tmp_path):
    script = 'echo $CLUSTERTRACE_DIR; exec "$0" held'
    with start([GPUAGENT, "sh", "-c", script, need(PROGRAMS / "nvtx_cases")], tmp_path) as job:
        directory = job.stdout.readline().strip()
        wait_until((tmp_path / STORE).exists)
        for command in [GPUAGENT, "--recover"], [COLLECTOR, "report"]:
            done = run([*command, directory], tmp_path, check=False)
            assert done.returncode == 1 and "is running" in done.stderr
        job.communicate("")
    assert report_of(tmp_path / TIMELINE)["ranks"][0]["events"] == 2


def test_each_attempt_of_a_restarted_job_has_its_own_events_and_end(tmp_path):
    script = """
        RANK=0 WORLD_SIZE=1 TORCHELASTIC_RESTART_COUNT=0 "$0" killed
        RANK=0 WORLD_SIZE=1 TORCHELASTIC_RESTART_COUNT=1 "$0" many 5"""
    result = trace(tmp_path, ["sh", "-c", script, need(PROGRAMS / "nvtx_cases")])
    assert [(row["attempt"], row["events"], row["end"]) for row in result.report["ranks"]] == [
        (1, 5, "exit")
    ]
    (first,) = report_of(tmp_path / STORE, options=["--attempt", "0"])["ranks"]
    assert (first["attempt"], first["events"]) == (0, 2)
    done = run([COLLECTOR, "report", STORE, "--attempt", "2"], tmp_path, check=False)
    assert done.returncode == 1 and "no attempt 2" in done.stderr
