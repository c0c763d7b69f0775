"""`collector capture`, and the watchdog, on jobs that run."""

import os
import re
import sys
from contextlib import ExitStack, contextmanager

import pytest

from harness import (
    COLLECTOR,
    GPUAGENT,
    TIMELINE,
    Timeline,
    mpirun,
    need,
    on_rig,
    run,
    wait_until,
)
from live import (
    LIVE_JOB,
    at_least,
    holding,
    live_job,
    logged,
    payloads,
    service,
    wait_for_job,
    wait_for_line,
)
from serving import STORE, collector

HANG = "seems to hang"

# Rank 1 never comes to the second barrier.
PYTHON_JOB = """
import ctypes, os, time
ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
mpi = ctypes.CDLL(None)
world = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world"))

def load_the_next_shard():
    while not os.path.exists("stop"):
        time.sleep(0.05)

mpi.MPI_Init(None, None)
mpi.MPI_Barrier(world)
if os.environ["OMPI_COMM_WORLD_RANK"] == "1":
    load_the_next_shard()
mpi.MPI_Barrier(world)
mpi.MPI_Finalize()
"""


def capture(directory, *options, env=None, check=True):
    return run([COLLECTOR, "capture", *options], directory, env, check)


def steps_of(path):
    """Those that both ranks recorded, which must follow each other."""
    timeline = Timeline(path)
    ranks = [payloads(timeline, "work", rank) for rank in (0, 1)]
    assert all(steps == list(range(steps[0], steps[-1] + 1)) for steps in ranks)
    return sorted(set(ranks[0]) & set(ranks[1]))


@contextmanager
def stopped_agent(job):
    """The job's node agent does nothing meanwhile."""
    found = run(["pgrep", "-f", "--", f"--node-agent {job} "]).stdout.split()
    run(["kill", "-STOP", *found])
    try:
        yield
    finally:
        run(["kill", "-CONT", *found])


def test_each_capture_of_a_paused_job_has_its_own_window_and_file(tmp_path):
    with live_job(tmp_path, ["--paused"]) as job:
        assert "wrote cluster_trace.capture1.json.gz" in capture(tmp_path, "-d", "1s").stderr
        capture(tmp_path, "--duration=1s", "--out=second.json")
    assert job.returncode == 0
    first, second = (
        steps_of(tmp_path / n) for n in ("cluster_trace.capture1.json.gz", "second.json")
    )
    assert first and second and first[0] > 0 and first[-1] + 1 < second[0]
    assert len(first) <= 52 and len(second) <= 52
    assert [path.name for path in tmp_path.rglob("*capture*.json*")] == [
        "cluster_trace.capture1.json.gz"
    ]
    assert set(first + second) <= set(payloads(Timeline(tmp_path / TIMELINE), "work", 0))


def test_a_second_capture_is_refused_and_the_end_of_the_job_ends_the_first(tmp_path):
    with (
        collector(tmp_path) as serving,
        holding(tmp_path, {}, 5) as job,
        logged([COLLECTOR, "capture", "--duration=1h"], tmp_path, "capture") as first,
    ):
        wait_for_line(first, "capture 1 of job")
        second = capture(tmp_path, "--duration=1s", check=False)
        assert second.returncode == 1 and "capture 1 of job" in second.stderr
        wait_for_job(tmp_path, state="capturing")
        job.communicate()
        assert serving.wait() == 0
        first.wait()
    assert "lacks" not in first.said()
    assert payloads(Timeline(tmp_path / TIMELINE)) == list(range(5))


def test_the_numbers_rise_over_a_restart_and_a_silent_node_is_named(tmp_path):
    env = {"CLUSTERTRACE_JOB": os.urandom(8).hex(), "CLUSTERTRACE_HOST": "quiet-one"}
    with collector(tmp_path) as first, holding(tmp_path, env) as job:
        with stopped_agent(env["CLUSTERTRACE_JOB"]):
            said = capture(tmp_path, "--duration=10ms", "--wait=10ms", check=False).stderr
            assert "capture 1 " in said and "lacks the part of quiet-one" in said
            first.kill()
            first.wait()
        with logged([COLLECTOR, "--out", TIMELINE], tmp_path, "second") as second:
            wait_for_line(second, "resuming")
            said = capture(tmp_path, "--duration=10ms").stderr
            assert "wrote cluster_trace.capture2.json.gz" in said and "lacks" not in said
            job.communicate()
            assert second.wait() == 0


@pytest.mark.parametrize("shared", [True, False], ids=["one service", "a collector each"])
def test_among_several_jobs_one_must_be_named(tmp_path, shared):
    with ExitStack() as stack:
        env = stack.enter_context(service(tmp_path)).env if shared else {}
        jobs = [
            stack.enter_context(holding(tmp_path, env | {"CLUSTERTRACE_JOB": name}))
            for name in "xy"
        ]
        assert capture(tmp_path, env=env, check=False).stderr.endswith("--job: x, y\n")
        assert "capture 1 of job y" in capture(tmp_path, "--job=y", "-d1ms", env=env).stderr
        for job in jobs:
            job.communicate()


def test_a_capture_starts_together_on_skewed_hosts_and_reaches_a_host_without_the_files(tmp_path):
    script = f"""
        export CLUSTERTRACE_TOKEN=t
        collector --out /run/node/t.json.gz --listen :7400 -- \\
          $MPIRUN -np 2 gpuagent --paused {need(LIVE_JOB)} & job=$!
        ask() {{
          on node2 "cd /run/node; CLUSTERTRACE_TOKEN=t collector $* --collector head:7400"
        }}
        aligned='"host.*running.*clock_error_ns": [1-9]'
        until [ $(ask status --format json 2>&1 | grep -c "$aligned") = 2 ]; do sleep 0.1; done
        ask capture --duration 1s
        on node2 'cp /run/node/*.capture1.json.gz copy.json.gz'
        touch stop; wait $job"""
    on_rig(script, tmp_path, ["--nodes", "2", "--slots", "1"])
    timeline = Timeline(tmp_path / "copy.json.gz")
    firsts = [payloads(timeline, "work", rank)[0] for rank in (0, 1)]
    assert steps_of(tmp_path / "copy.json.gz") and abs(firsts[0] - firsts[1]) <= 1
    assert timeline.matches()


def test_a_death_makes_the_other_nodes_release_what_they_hold(tmp_path):
    script = f"""
        mkfifo input
        export CLUSTERTRACE_TOKEN=t
        collector --out {TIMELINE} & collector=$!
        rank() {{
          on node$(($1 + 1)) RANK=$1 WORLD_SIZE=2 CLUSTERTRACE_JOB=a CLUSTERTRACE_TOKEN=t \\
            gpuagent --collector head --keep-last 1h "$2"
        }}
        rank 0 "{need(LIVE_JOB.with_name("nvtx_cases"))} held 0" <input >said & job=$!
        exec 3>input
        until grep -q holding said && collector status 2>&1 | grep -q node1; do sleep 0.05; done
        has_detail() {{ collector merge {STORE} -o now.json; grep -q '"before"' now.json; }}
        if has_detail; then echo early; fi
        rank 1 false || true
        until has_detail; do sleep 0.1; done
        exec 3>&-; wait $job $collector"""
    assert "early" not in on_rig(script, tmp_path, ["--nodes", "2"]).stdout


def test_a_hang_is_printed_once_for_each_stall_on_the_terminal_of_the_job(tmp_path):
    with live_job(tmp_path, env={"CLUSTERTRACE_HANG_AFTER": "2s"}) as job:
        for stall in 1, 2:
            seen = wait_for_job(tmp_path, state="running", events=at_least(20))["events"]
            (tmp_path / "stall").touch()
            wait_until(lambda stall=stall: job.said().count("What each rank is doing") == stall)
            assert wait_for_job(tmp_path, state="hung")
            assert job.said().count(HANG) == stall
            (tmp_path / "stall").unlink()
            wait_for_job(tmp_path, state="running", events=at_least(seen + 20))
    kept = (tmp_path / STORE / "hangs.txt").read_text()
    assert job.returncode == 0 and job.said().count(HANG) == kept.count(HANG) == 2
    assert re.search(r"all.?reduce", kept, re.IGNORECASE)
    assert all(line in job.said() for line in kept.splitlines())


def test_a_pause_that_all_ranks_take_is_no_hang(tmp_path):
    with (
        service(tmp_path, "--hang-after=1s") as serving,
        live_job(tmp_path, env=serving.env) as job,
    ):
        wait_for_job(tmp_path, serving.env, events=at_least(20))
        (tmp_path / "rest").touch()
        wait_for_job(tmp_path, serving.env, events_per_s=0, events=at_least(20))
        # Far longer than the watchdog needs, and measured by the collector.
        capture(tmp_path, "--duration=2s", env=serving.env, check=False)
        assert HANG not in serving.said() + job.said()
        (tmp_path / "stall").touch()
        (tmp_path / "rest").unlink()
        wait_for_line(job, HANG)
        wait_for_line(serving, HANG)


def test_the_python_stack_of_the_culprit_is_shown(tmp_path):
    need(LIVE_JOB)
    (tmp_path / "job.py").write_text(PYTHON_JOB)
    launcher = [*mpirun(2), GPUAGENT, sys.executable, "job.py"]
    command = [COLLECTOR, "--listen=127.0.0.1:0", "--hang-after=1s", "--", *launcher]
    with logged(command, tmp_path, "collector") as serving:
        try:
            wait_for_line(serving, r"Python stack of rank 1 ")
            wait_for_line(serving, r"job.py(:\d+)? load_the_next_shard")
        finally:
            (tmp_path / "stop").touch()
        assert serving.wait() == 0
    assert serving.said().count(HANG) == 1


def test_a_wrong_variable_gets_a_warning_and_the_job_its_timeline(tmp_path):
    env = {"CLUSTERTRACE_HANG_AFTER": "soon", "CLUSTERTRACE_STORE_SIZE": "1"}
    said = run([GPUAGENT, "true"], tmp_path, env).stderr
    assert all(f"warning: {name} takes" in said for name in env) and "wrote" in said
