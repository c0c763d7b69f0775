"""Hangs that are played to the real NCCL plugin, several to a job, on the rig."""

import json

from harness import COLLECTOR, PROGRAMS, TIMELINE, Timeline, need, report_of, run, trace
from hung_job import AFTER, UNNOTICED_DEATH, hang_of, hung_job, outline
from nccl_jobs import MS, TIMED, play
from nccl_script import Script, collective, message

A, B, C, D, E = (0x1234ABCD00000001 + i for i in range(5))
ALL_REDUCE = collective("AllReduce", 1000)
STUCK_AT = 10 * MS


def nccl_job(directory, script, wrapper=(), env=TIMED):
    script.save(directory)
    settings = [f"{name}={value}" for name, value in env.items()]
    player = [str(need(PROGRAMS / "nccl_player")), "5"]
    return hung_job(directory, [*wrapper, "env", *settings, "gpuagent", *player], len(script.lines))


def warmed_up(ranks, groups):
    """Each communicator has been through two all-reduces."""
    script, now = Script(ranks), MS
    for group, members in groups.items():
        script.communicator(group, members)
        for _ in range(2):
            for rank in members:
                script.launch(rank, group, [(ALL_REDUCE, now, now + MS // 4)])
            now += MS // 2
    return script


def stick(script, group, ranks, *operations, at=STUCK_AT, started=True):
    for rank in ranks:
        script.launch_for_ever(rank, at, group, operations or [ALL_REDUCE], started)


def numbers_of(answer, hang):
    return {
        row["rank"]: (row["enqueued"], row["started"], row["finished"])
        for row in answer["communicators"]
        if (row["group"], row["op"]) == (hang["group"], hang["op"])
    }


def test_never_called_not_started_and_stalled_are_told_apart_and_followed(tmp_path):
    script = warmed_up(8, {A: [0, 1], B: [1, 2], C: [3, 4, 5], D: [6, 7]})
    stick(script, A, [0])
    stick(script, B, [1])
    stick(script, A, [1], at=STUCK_AT + MS, started=False)
    stick(script, C, [3, 4])
    stick(script, C, [5], started=False)
    stick(script, C, [3, 4, 5], at=STUCK_AT + MS, started=False)
    stick(script, D, [6, 7])
    script.hang()
    expected = [
        ("allreduce", "waits_elsewhere", [0], [1]),
        ("allreduce", "never_called", [1], [2]),
        ("allreduce", "not_started", [3, 4], [5]),
        ("allreduce", "stalled", [6, 7], []),
    ]
    with nccl_job(tmp_path, script) as job:
        live = job.settle(expected)
        report = job.kill()
    for answer in live, report:
        assert outline(answer) == sorted(expected)
        assert answer["culprit_ranks"] == [2, 5]
        assert answer["hangs"][hang_of(answer, 0)["first_cause"]] == hang_of(answer, 1)
        for row in answer["hangs"]:
            assert (row["library"], row["seq"], row["bytes"]) == ("nccl", 2, 4000)
            assert row["certain"]
        assert numbers_of(answer, hang_of(answer, 1)) == {1: (2, 2, 1), 2: (1, 1, 1)}
        assert numbers_of(answer, hang_of(answer, 3)) == {3: (3, 2, 1), 4: (3, 2, 1), 5: (3, 1, 1)}
    runs = Timeline(tmp_path / TIMELINE).slices("AllReduce")
    assert sorted(e["rank"] for e in runs if e["args"].get("unfinished")) == [0, 1, 3, 4, 6, 7]


def test_mismatches_and_cycles_of_messages_and_of_communicators_are_found(tmp_path):
    script = warmed_up(10, {A: [0, 1, 2], B: [3, 4, 5], C: [6, 7], D: [8, 9], E: [8, 9]})
    stick(script, A, [0, 2])
    stick(script, A, [1], collective("Broadcast", 1000))
    stick(script, B, [3, 4])
    stick(script, B, [5], collective("AllReduce", 999))
    for rank, peer in (6, 1), (7, 0):
        stick(script, C, [rank], message("Send", 1 << 20, peer))
        stick(script, C, [rank], message("Recv", 1 << 20, peer), at=STUCK_AT + MS, started=False)
    for rank, first, second in (8, D, E), (9, E, D):
        stick(script, first, [rank])
        stick(script, second, [rank], at=STUCK_AT + MS, started=False)
    script.hang()
    expected = [
        ("allreduce", "mismatch", [0, 2], [1]),
        ("broadcast", "mismatch", [1], [0, 2]),
        ("allreduce", "mismatch", [3, 4, 5], []),
        ("send", "cycle", [6], [7]),
        ("send", "cycle", [7], [6]),
        ("allreduce", "cycle", [8], [9]),
        ("allreduce", "cycle", [9], [8]),
    ]
    with nccl_job(tmp_path, script) as job:
        live = job.settle(expected)
        report = job.kill()
    for answer in live, report:
        assert outline(answer) == sorted(expected)
        assert answer["culprit_ranks"] == [1, 5, 6, 7, 8, 9]
        assert "rank 5 called NCCL AllReduce #2 of 3,996 bytes" in hang_of(answer, 3)["detail"]


def test_a_dead_process_and_a_silent_node_are_named_also_without_nccls_times(tmp_path):
    """Then only a collective that some member has not enqueued is known not to have ended."""
    script = warmed_up(6, {A: [0, 2], B: [1, 4], C: [3, 5]})
    stick(script, A, [0])
    stick(script, B, [1])
    script.hang(killed=[2])
    expected = [("allreduce", "dead_process", [0], [2]), ("allreduce", "silent_node", [1], [4])]
    with nccl_job(tmp_path, script, UNNOTICED_DEATH, {}) as job:
        job.settle([expected[0], ("allreduce", "never_called", [1], [4])])
        job.order("ip link set v3 down")
        live = job.settle(expected)
        job.order("ip link set v3 up")
    assert not any(row["certain"] for row in live["hangs"])
    assert (live["first_failure"]["rank"], live["culprit_ranks"]) == (2, [])


def test_a_collective_that_a_watchdog_aborted_is_still_a_hang(tmp_path):
    """The kernel returns, as it does after ncclCommAbort, and the rank is killed."""
    script = warmed_up(2, {A: [0, 1]})
    script.launch(0, A, [(ALL_REDUCE, STUCK_AT, STUCK_AT + 450 * MS)])
    script.hang()
    with nccl_job(tmp_path, script) as job:
        job.until(lambda: (job.answer() or {}).get("duration_ns", 0) > 1000 * MS)
        report = job.kill()
    assert outline(report) == [("allreduce", "never_called", [0], [1])]


def test_an_operation_that_starts_after_the_recording_has_stopped_is_no_hang(tmp_path):
    """Its kernel is unknown. The duration counts from the process's start, and the planted times
    from a later moment, so that only they pass its end."""
    script, late = Script(1), 3600_000 * MS
    script.communicator(A, [0])
    (operation,), _ = script.enqueue(0, MS, A, [ALL_REDUCE])
    script.work(0, A, operation, late, late + MS)
    script.enqueue(0, late + 2 * MS, A, [ALL_REDUCE])
    script.hang(killed=[0])
    script.save(tmp_path)
    player = [need(PROGRAMS / "nccl_player"), 5]
    result = trace(
        tmp_path, player, 1, {"CLUSTERTRACE_NCCL_TIMING": 1}, ["--duration=30m"], check=False
    )
    assert len(result.timeline.slices("enqueue", rank=0)) == 1
    assert len(result.timeline.slices("AllReduce", rank=0)) == 1
    assert result.report["hangs"] == []


def test_a_healthy_job_has_its_numbers_and_no_hang(tmp_path):
    result = play(tmp_path, warmed_up(2, {A: [0, 1]}))
    assert report_of(result.path, options=["--hang-after=1ms"])["hangs"] == []
    answer = json.loads(run([COLLECTOR, "hang", *AFTER, "--format=json"], tmp_path).stdout)
    assert numbers_of(answer, answer["communicators"][0]) == {0: (1, 1, 1), 1: (1, 1, 1)}
