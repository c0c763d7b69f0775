"""Real MPI jobs that hang in planted ways, several to a job, on the rig."""

import csv
import io
import json

from harness import COLLECTOR, TIMELINE, Timeline, lines_starting, run, trace
from hung_job import (
    AFTER,
    AFTER_NS,
    STORE,
    UNNOTICED_DEATH,
    hang_of,
    hung_job,
    outline,
    write_mpi_scripts,
)


def mpi_job(directory, scripts, wrapper=()):
    return hung_job(
        directory, [*wrapper, "gpuagent", *write_mpi_scripts(directory, scripts)], len(scripts)
    )


def numbers_of(answer, group):
    return {
        row["rank"]: (row["enqueued"], row["started"], row["finished"])
        for row in answer["communicators"]
        if row["group"] == group and row["op"] == "collective"
    }


def test_waits_are_followed_across_communicators_to_the_rank_that_never_called(tmp_path):
    steps = "allreduce 4; allreduce 4; allreduce 4;"
    scripts = [
        f"split 0; {steps} allreduce 4",
        f"split 0; {steps} allreduce 4",
        f"split 0; {steps} world; recv 3 7",
        "split 1; world; send 2 8; range; sleep",
        "split 2; barrier; allreduce 100",
        "split 2; barrier; allreduce 100",
        "split 2; barrier; barrier",
        "split 3; world; probe 0 5",
    ]
    expected = [
        ("recv", "never_called", [2], [3]),
        ("allreduce", "waits_elsewhere", [0, 1], [2]),
        ("probe", "waits_elsewhere", [7], [0]),
        ("allreduce", "mismatch", [4, 5, 6], []),
    ]
    with mpi_job(tmp_path, scripts) as job:
        job.reach([script.split(";")[-1].split()[0] for script in scripts])
        live = job.settle(expected)
        text = job.ask().stdout
        table = list(csv.DictReader(io.StringIO(job.ask("--format=csv").stdout)))
        report = job.kill()

    for answer in live, report:
        assert outline(answer) == sorted(expected)
        assert answer["culprit_ranks"] == [3, 6]
        assert {row["cause"] for row in answer["hangs"][:2]} == {"never_called", "mismatch"}
        assert all(row["certain"] and row["waited_ns"] >= AFTER_NS for row in answer["hangs"])
        first = hang_of(answer, 2)
        assert (first["group"], first["tag"], first["culprit_ranks"]) == ("world", 7, [3])
        assert "has sent a message with tag 8" in first["detail"]
        for rank in 0, 7:
            assert answer["hangs"][hang_of(answer, rank)["first_cause"]] == first
        stuck = hang_of(answer, 0)
        assert (stuck["seq"], stuck["bytes"]) == (3, 16)
        assert numbers_of(answer, stuck["group"]) == {0: (3, 3, 2), 1: (3, 3, 2), 2: (2, 2, 2)}
        assert "rank 6 called MPI_Barrier #1" in hang_of(answer, 4)["detail"]
        idle = answer["activity"][3]
        assert (idle["range"], idle["last"], idle["inside"]) == ("load batch", "MPI_Send", None)

    assert "Rank 3 on node2 never sent the message" in text and '"load batch"' in text
    assert len(lines_starting("Hang (", text)) == 2 and len(table) == 4
    assert report["first_failure"] is None
    assert run([COLLECTOR, "report", TIMELINE, *AFTER], tmp_path).stdout.startswith("Hang (")
    patient = run([COLLECTOR, "hang", STORE, "--hang-after", "60m"], tmp_path).stdout
    assert patient.startswith("No hang")

    unfinished = [
        event
        for event in Timeline(tmp_path / TIMELINE).slices(cat="mpi")
        if event["args"].get("unfinished")
    ]
    assert sorted((event["rank"], event["name"]) for event in unfinished) == [
        (0, "MPI_Allreduce"), (1, "MPI_Allreduce"), (2, "MPI_Recv"), (4, "MPI_Allreduce"),
        (5, "MPI_Allreduce"), (6, "MPI_Barrier"), (7, "MPI_Probe"),
    ]  # fmt: skip
    began_ns = min(event["start"] for event in unfinished if event["rank"] < 2)
    assert hang_of(report, 0)["since_ns"] == began_ns

    # Without the rank in the trace, nothing says that it did not call.
    part = run([COLLECTOR, "hang", *AFTER, "--ranks=0-2", "--format=json"], tmp_path)
    assert not hang_of(json.loads(part.stdout), 2)["certain"]


def test_messages_and_requests_tell_a_cycle_from_a_mismatch_and_a_missing_sender(tmp_path):
    scripts = [
        "split 0; world; ssend 1 0",
        "split 0; world; ssend 0 0",
        "split 0; world; ssend 3 1",
        "split 0; world; recv 2 2",
        # It does not wait for the first of these, and the second is answered.
        "split 0; world; irecv 0 9; irecv 7 1; irecv 5 1; waitall 2",
        "split 0; sleep",
        "split 1; gate 1; iallreduce 100000; wait",
        "split 1; iallreduce 100000; world; send 4 1; sleep",
    ]
    expected = [
        ("send", "cycle", [0], [1]),
        ("send", "cycle", [1], [0]),
        ("send", "mismatch", [2], [3]),
        ("recv", "mismatch", [3], [2]),
        ("recv", "never_called", [4], [5]),
        ("allreduce", "not_started", [6], [7]),
    ]
    with mpi_job(tmp_path, scripts) as job:
        job.reach(["ssend", "ssend", "ssend", "recv", "waitall", "sleep", "gate", "sleep"])
        (tmp_path / "gate.1").touch()
        live = job.settle(expected)
        report = job.kill()
    for answer in live, report:
        assert outline(answer) == sorted(expected)
        assert answer["culprit_ranks"] == [0, 1, 2, 3, 5, 7]
        assert hang_of(answer, 0)["first_cause"] == hang_of(answer, 1)["first_cause"]


def test_wrong_sizes_wildcards_polling_and_a_skipped_creation_are_found(tmp_path):
    scripts = [
        "split 0; bcast 0 0",
        "split 0; bcast 10 0",
        "split 0; bcast 10 0",
        "split 1; recv -1 3",
        "split 1; irecv -1 3; wait",
        "split 2; dup",
        "split 2; world; irecv 7 4; poll",
        "split 2; sleep",
    ]
    expected = [
        ("broadcast", "mismatch", [1, 2], []),
        ("recv", "cycle", [3, 4], []),
        ("MPI_Comm_dup", "never_called", [5], [6, 7]),
        ("recv", "never_called", [6], [7]),
    ]
    with mpi_job(tmp_path, scripts) as job:
        job.reach(["finalize", "bcast", "bcast", "recv", "wait", "dup", "poll", "sleep"])
        live = job.settle(expected)
    assert live["culprit_ranks"] == [0, 3, 4, 7]
    assert "rank 0 called MPI_Bcast #0 of 0 bytes" in hang_of(live, 1)["detail"]
    assert hang_of(live, 5)["culprit_ranks"] == [7]
    assert live["activity"][0]["inside"] == "MPI_Finalize"


def test_a_dead_process_a_silent_node_and_a_broken_path_are_told_apart(tmp_path):
    """Ranks 2K and 2K+1 are on node K+1."""
    scripts = [
        "split 0; barrier; gate 2; allreduce 4",
        "split 2; barrier; gate 2; barrier",
        "split 1; sendrecv 1 1; gate 2; sendrecv 1 1",
        "split 0; barrier; gate 1; raise 9",
        "split 1; sendrecv 0 0; gate 2; sendrecv 0 0",
        "split 3; sleep",
        "split 2; barrier; gate 2; barrier",
        "split 3; sleep",
    ]
    expected = [
        ("allreduce", "dead_process", [0], [3]),
        ("barrier", "silent_node", [1], [6]),
        ("send", "stalled", [2, 4], []),
        ("send", "stalled", [2, 4], []),
    ]
    with mpi_job(tmp_path, scripts, UNNOTICED_DEATH) as job:
        job.reach(["gate"] * 5 + ["sleep", "gate", "sleep"])
        (tmp_path / "gate.1").touch()
        job.await_death()
        job.order(
            "on node2 ip neigh replace 10.77.0.3 lladdr 02:00:00:00:00:99 dev eth0\n"
            "ip link set v4 down; touch gate.2"
        )
        live = job.settle(expected)
        job.order("ip link set v4 up")
        report = job.kill()
    # What the node had done in its silence has arrived by now.
    assert [row for row in outline(report) if row[0] != "barrier"] == [expected[0], *expected[2:]]
    assert report["first_failure"]["rank"] == 3
    assert "rank 3 was killed by SIGKILL" in hang_of(live, 0)["detail"]
    assert "Rank 6 on node4 has not reported" in hang_of(live, 1)["detail"]
    assert live["culprit_ranks"] == []
    assert [row["rank"] for row in live["activity"] if row["state"] == "silent"] == [6, 7]


def test_a_job_that_ends_well_has_no_hang_however_long_it_waited(tmp_path):
    scripts = ["irecv 1 9; allreduce 4; send 1 0; barrier", "allreduce 4; recv -1 0; barrier"]
    result = trace(tmp_path, write_mpi_scripts(tmp_path, scripts), 2)
    assert result.report["hangs"] == [] and result.report["first_failure"] is None
    answer = json.loads(
        run([COLLECTOR, "hang", "--hang-after=1ms", "--format=json"], tmp_path).stdout
    )
    assert answer["hangs"] == [] and answer["culprit_ranks"] == []
    assert numbers_of(answer, "world") == {0: (1, 1, 1), 1: (1, 1, 1)}


def test_without_an_input_or_a_store_it_says_what_to_name(tmp_path):
    done = run([COLLECTOR, "hang"], tmp_path, check=False)
    assert done.returncode == 2 and "there is no *.store or" in done.stderr
