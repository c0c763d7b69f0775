"""Which rank failed first."""

import json
import signal
import sys

import pytest

from api_traces import MODULE
from harness import COLLECTOR, GPUAGENT, mpirun, report_of, run, start, trace, wait_until
from hung_job import write_mpi_scripts


@pytest.mark.parametrize(
    ("call", "how", "words"),
    [
        ("raise 11", "signal", "was killed by SIGSEGV"),
        ("exit 3", "exit", "exited with status 3"),
        ("abort 5", "abort", "called MPI_Abort"),
    ],
)
def test_the_rank_that_failed_is_named_and_not_those_that_mpirun_stopped(
    tmp_path, call, how, words
):
    scripts = ["barrier; barrier", "barrier; barrier", f"barrier; {call}"]
    result = trace(tmp_path, write_mpi_scripts(tmp_path, scripts), 3, check=False)
    failure = result.report["first_failure"]
    assert (failure["rank"], failure["how"], failure["certain"]) == (2, how, True)
    assert words in failure["detail"] and result.report["hangs"] == []
    assert f"first failure: {failure['detail']}" in run([COLLECTOR, "report", result.path]).stdout

    summary = run([COLLECTOR, "merge", "cluster_trace.store", "--out=again.json"], tmp_path).stderr
    assert f"clustertrace: first failure: {failure['detail']}" in summary

    # A selection moves the trace's start, and the moment with it.
    barriers = result.timeline.slices("MPI_Barrier")
    part, since = tmp_path / "part.json", f"--from={barriers[0]['start'] / 1e9:.9f}s"
    run([COLLECTOR, "merge", result.path, since, "--out", part])
    bases = json.loads(part.read_text()), result.timeline.document
    moved_ns = bases[0]["baseTimeNanoseconds"] - bases[1]["baseTimeNanoseconds"]
    assert report_of(part)["first_failure"]["at_ns"] == failure["at_ns"] - moved_ns


def test_an_interrupted_job_is_no_ranks_fault(tmp_path):
    command = write_mpi_scripts(tmp_path, ["barrier; sleep"] * 3)
    with start([*mpirun(3), GPUAGENT, *command], tmp_path) as job:
        wait_until(lambda: [path.read_text() for path in tmp_path.glob("at.*")] == ["sleep"] * 3)
        job.send_signal(signal.SIGINT)
        job.communicate()
    timeline = tmp_path / "cluster_trace.json.gz"
    wait_until(timeline.exists)
    assert report_of(timeline)["first_failure"] is None
    assert "stopped from outside" in run([COLLECTOR, "report", timeline]).stdout


def failure_of(directory, ends, error_ns=1000):
    """Of a timeline whose ranks, each on its own host, ended as (end, code, time, stopped).
    An exception and its time may follow."""
    keys = "end", "end_code", "heard_ns", "stopped", "exception", "raised_ns"
    hosts = [f"node{rank}" for rank in range(len(ends))]
    header = {
        "schema": 1,
        "clocks": [{"host": host, "method": "pings", "error_ns": error_ns} for host in hosts],
        "ranks": [
            {"rank": rank, "host": hosts[rank], **dict(zip(keys[: len(end)], end, strict=True))}
            for rank, end in enumerate(ends)
        ],
    }
    document = {"baseTimeNanoseconds": 10**18, "clustertrace": header, "traceEvents": []}
    (directory / "ends.json").write_text(json.dumps(document))
    done = run([COLLECTOR, "report", "ends.json", "--format=json"], directory)
    return json.loads(done.stdout)["first_failure"], done.stderr


def test_failures_within_the_clocks_error_are_not_put_in_order(tmp_path):
    ends = [("exit", 1, 11_500, False), ("signal", 6, 10_000, False), ("exit", 1, 12_001, False)]
    failure, _ = failure_of(tmp_path, ends)
    assert (failure["rank"], failure["signal"], failure["error_ns"]) == (1, "SIGABRT", 2000)
    assert (failure["certain"], failure["rival_ranks"]) == (False, [0])
    assert failure_of(tmp_path, ends, error_ns=100)[0]["certain"]
    assert failure_of(tmp_path, ends, error_ns=None)[0]["rival_ranks"] == [0, 2]


def test_what_follows_a_stop_from_outside_is_no_failure(tmp_path):
    assert not failure_of(tmp_path, [("signal", 15, 10**6, True), ("exit", 1, 10**7, False)])[0]
    assert not failure_of(tmp_path, [("signal", 15, 10**6 + i, False) for i in range(3)])[0]
    alone, _ = failure_of(tmp_path, [("signal", 15, 10**9, True), ("signal", 15, 10**6, False)])
    assert alone["rank"] == 1


def test_a_lost_node_is_named_and_blamed_only_if_the_job_failed_after_it(tmp_path):
    lost = ("lost", None, 10**6, False)
    failure, warnings = failure_of(tmp_path, [("exit", 1, 10**9, False), lost])
    assert (failure["rank"], failure["how"], failure["certain"]) == (1, "lost", False)
    assert "the end of rank 1 on node1;" in warnings
    assert not failure_of(tmp_path, [("exit", 0, 10**9, False), lost])[0]


MS = 10**6
OWN = "ConnectionResetError: [Errno 104] Connection reset by peer"
LOST_PEER = (
    "RuntimeError: [gloo/transport/tcp/pair.cc:561] Connection closed by peer [127.0.0.1]:37"
)
TIMEOUT = (
    "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 15000ms for recv"
)


@pytest.mark.parametrize(
    ("other", "rank", "certain"),
    [
        pytest.param(("signal", 15, 9000 * MS, False, OWN, 90 * MS), 1, True, id="slow to exit"),
        pytest.param(("signal", 15, 9000 * MS, True, OWN, 5000 * MS), 1, True, id="slow to raise"),
        pytest.param(("signal", 9, 300 * MS, False), 1, True, id="its kill is noticed late"),
        pytest.param(("signal", 15, 150 * MS, False), 1, True, id="terminated before the exit"),
        pytest.param(("signal", 15, 250 * MS, False), 0, False, id="terminated by the launcher"),
        pytest.param(("signal", 9, 30_000 * MS, False), 0, False, id="killed by the launcher"),
        pytest.param(("exit", 0, 900 * MS, False, OWN, 90 * MS), 0, False, id="it went on"),
        pytest.param(("exit", 1, 900 * MS, False, TIMEOUT, 90 * MS), 1, False, id="timed out"),
    ],
)
def test_a_rank_that_lost_a_peer_yields_to_that_peers_failure(tmp_path, other, rank, certain):
    failure, _ = failure_of(tmp_path, [("exit", 1, 200 * MS, False, LOST_PEER, 100 * MS), other])
    assert (failure["rank"], failure["certain"]) == (rank, certain)
    assert ("probably on another rank" in failure["detail"]) != certain


def test_exceptions_are_ordered_by_when_they_were_raised_and_a_stop_is_still_no_failure(tmp_path):
    ends = [("exit", 1, 50 * MS, False, OWN, 20 * MS), ("exit", 1, 90 * MS, False, "E", 10 * MS)]
    failure, _ = failure_of(tmp_path, ends)
    assert (failure["rank"], failure["exception"], failure["at_ns"]) == (1, "E", 10 * MS)
    stopped = [("signal", 15, 20 * MS, True), ("exit", 1, 90 * MS, True, LOST_PEER, 10 * MS)]
    assert not failure_of(tmp_path, stopped)[0]


# Starts a worker for each signal, sends that once all have begun, and exits with the given status.
LAUNCHER = """
import os, subprocess, sys, time
status, *signals = map(int, sys.argv[1:])
work = "import clustertrace, time; clustertrace.mark('up'); print(flush=True); time.sleep(600)"
places = [{"RANK": str(rank), "WORLD_SIZE": str(len(signals))} for rank in range(len(signals))]
workers = [
    subprocess.Popen([sys.executable, "-c", work], env=os.environ | place, stdout=subprocess.PIPE)
    for place in places
]
for worker in workers:
    worker.stdout.readline()
for worker, number in zip(workers, signals):
    time.sleep(0.5)
    worker.send_signal(number)
# They stay unreaped for a moment, so that the node agent can see how they ended.
time.sleep(0.5)
sys.exit(status)
"""


@pytest.mark.parametrize(
    ("status", "signals", "dismissed"), [(0, [9, 9], True), (1, [9, 9], False), (0, [9, 15], False)]
)
def test_workers_that_are_ended_after_a_successful_run_have_not_failed(
    tmp_path, status, signals, dismissed
):
    command = [sys.executable, "-c", LAUNCHER, status, *signals]
    job = trace(tmp_path, command, env=MODULE, check=False)
    assert [(row["end"], row["dismissed"]) for row in job.report["ranks"]] == [
        ("signal", dismissed)
    ] * 2
    assert (job.report["first_failure"] is None) == dismissed
    text = run([COLLECTOR, "report", job.path]).stdout
    assert ("ended by a signal" in text) != dismissed
    assert "stopped from outside" not in text
