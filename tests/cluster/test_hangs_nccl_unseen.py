"""Where NCCL and CUPTI show only part of a hang, the verdict claims no more than they show."""

import json
import shlex

import pytest

from harness import COLLECTOR, PROGRAMS, TIMELINE, need, run
from hung_job import AFTER, hung_job, outline
from nccl_jobs import GPU_HOST, MS, NO_KERNELS, TIMED, US, S, play_past
from nccl_script import NCCL_KERNEL, WORLD, collective, job_of, message

RANKS, STREAM = [0, 1, 2, 3], 20
ALL_REDUCE = collective("AllReduce", 1000)
STUCK_AT, ABORTED_AT = 100 * MS, 7 * S
EITHER = pytest.mark.parametrize("env", [GPU_HOST, NO_KERNELS], ids=["kernels", "no_kernels"])


def all_launch(script, now, network=False):
    for rank in script.members[WORLD]:
        script.launch(rank, WORLD, [(ALL_REDUCE, now, now + 300 * US)], network=network)


def verdict_of(path, *options):
    return run([COLLECTOR, "hang", path, *options]).stdout.split("\n\n")[0]


def numbers_of(answer):
    return [(row["enqueued"], row["started"], row["finished"]) for row in answer["communicators"]]


@pytest.mark.parametrize("one_has_ended", [False, True])
def test_a_rank_without_a_network_hop_is_not_taken_to_have_started(tmp_path, one_has_ended):
    script = job_of(len(RANKS))
    for rank in 0, 1, 2:
        script.launch_for_ever(rank, STUCK_AT, WORLD, [ALL_REDUCE], network=rank != 1)
    (name,), _ = script.enqueue(3, STUCK_AT, WORLD, [ALL_REDUCE])
    end = one_has_ended and STUCK_AT + MS
    script.use_network(3, WORLD, ALL_REDUCE, name, STUCK_AT, STUCK_AT + US, end)
    (hang,) = play_past(tmp_path, script, env=NO_KERNELS, killed=True).report["hangs"]
    assert (hang["cause"], hang["certain"]) == ("stalled", False)
    assert "whether the GPU has started it on rank 1," in hang["detail"]
    assert "does not report every rank's progress" in hang["detail"]


def stall_within_a_host(script):
    for rank in RANKS:
        script.launch_for_ever(rank, STUCK_AT, WORLD, [ALL_REDUCE])


def stall_in_messages(script):
    for rank in RANKS:
        way = "Recv" if rank % 2 else "Send"
        script.launch_for_ever(rank, STUCK_AT, WORLD, [message(way, 8, rank ^ 1)])


def stall_in_a_broadcast(script):
    all_launch(script, MS, network=True)
    for rank in RANKS:
        script.launch_for_ever(rank, STUCK_AT, WORLD, [collective("Broadcast", 5, report=None)])


def stall_in_a_replay(script):
    for rank in RANKS:
        script.launch_for_ever(rank, STUCK_AT, WORLD, [ALL_REDUCE], node=1)


def stall_and_abort(script):
    stall_within_a_host(script)
    for rank in RANKS:
        script.add(rank, ABORTED_AT, "finalize", WORLD)


@pytest.mark.parametrize(
    "plant",
    [
        stall_within_a_host,
        stall_in_messages,
        stall_in_a_broadcast,
        stall_in_a_replay,
        stall_and_abort,
    ],
    ids=lambda plant: plant.__name__,
)
def test_work_that_shows_no_end_is_neither_a_hang_nor_none(tmp_path, plant):
    script = job_of(len(RANKS))
    plant(script)
    result = play_past(tmp_path, script, env=NO_KERNELS, killed=True)
    assert (result.report["hangs"], result.report["unconfirmed_ranks"]) == ([], RANKS)
    assert verdict_of(result.path).startswith("Cannot tell")
    assert run([COLLECTOR, "report", result.path]).stdout.startswith("Cannot tell")
    assert verdict_of(result.path, "--hang-after=1h").startswith("No hang")


@pytest.mark.parametrize(
    ("env", "network", "killed"),
    [(NO_KERNELS, False, False), (NO_KERNELS, True, True), (GPU_HOST, False, True)],
    ids=["ended well", "network steps ended", "kernels ended"],
)
def test_any_sign_of_the_end_is_enough_for_no_hang(tmp_path, env, network, killed):
    script = job_of(len(RANKS))
    all_launch(script, MS, network)
    result = play_past(tmp_path, script, env=env, killed=killed)
    assert verdict_of(result.path, "--hang-after=1ms").startswith("No hang")


@pytest.mark.parametrize("later", [0, 3])
def test_the_first_operation_without_its_kernel_may_not_be_the_stuck_one(tmp_path, later):
    script = job_of(len(RANKS))
    all_launch(script, MS)
    for now in range(STUCK_AT, STUCK_AT + (later + 1) * MS, MS):
        for rank in RANKS:
            script.enqueue(rank, now, WORLD, [ALL_REDUCE])
    (hang,) = play_past(tmp_path, script, killed=True).report["hangs"]
    assert (hang["seq"], "or in a later operation" in hang["detail"]) == (1, later > 0)


def abort_after_waiting(directory, env, network, killed, blocked=None, comes_free=False):
    """All enqueue an all-reduce, whose kernels return at the abort. Rank `blocked` has not begun
    it, and runs it then if its stream `comes_free`."""
    script = job_of(len(RANKS))
    all_launch(script, MS, network)
    for rank in RANKS:
        (name,), correlation = script.enqueue(rank, STUCK_AT, WORLD, [ALL_REDUCE])
        start = ABORTED_AT - MS if rank == blocked else STUCK_AT + US
        if network:
            script.use_network(rank, WORLD, ALL_REDUCE, name, STUCK_AT, rank != blocked and start)
        if rank != blocked or comes_free:
            script.kernel(rank, NCCL_KERNEL, start, ABORTED_AT, STREAM, correlation)
        script.add(rank, ABORTED_AT + 600 * MS, "finalize", WORLD)
    return play_past(directory, script, env=env, killed=killed).report


@EITHER
@pytest.mark.parametrize(("killed", "comes_free"), [(True, False), (True, True), (False, False)])
def test_an_abort_names_the_rank_that_had_not_started(tmp_path, env, killed, comes_free):
    report = abort_after_waiting(tmp_path, env, True, killed, 2, comes_free)
    assert outline(report) == [("allreduce", "not_started", [0, 1, 3], [2])]
    assert (report["culprit_ranks"], report["hangs"][0]["certain"]) == ([2], False)
    assert [finished for _, _, finished in numbers_of(report)][::3] == [0, 0]


@pytest.mark.parametrize(
    ("network", "killed", "hangs"),
    [(True, True, 1), (True, False, 1), (False, True, 1), (False, False, 0)],
)
def test_an_abort_of_what_all_had_started_is_a_stall(tmp_path, network, killed, hangs):
    """Without the network, only the job's bad end tells it from a slow operation."""
    report = abort_after_waiting(tmp_path, GPU_HOST, network, killed)
    assert outline(report) == [("allreduce", "stalled", RANKS, [])] * hangs


@pytest.mark.parametrize("case", ["late rank", "slow network", "not destroyed"])
def test_a_long_operation_that_ended_before_a_kill_is_no_abort(tmp_path, case):
    script = job_of(len(RANKS))
    for rank in RANKS:
        start = ABORTED_AT - MS if (case, rank) == ("late rank", 2) else STUCK_AT
        script.launch(
            rank, WORLD, [(ALL_REDUCE, start, ABORTED_AT)], network=case == "slow network"
        )
        if case != "not destroyed":
            script.add(rank, ABORTED_AT + 600 * MS, "finalize", WORLD)
    assert verdict_of(play_past(tmp_path, script, killed=True).path).startswith("No hang")


def test_a_timed_job_that_has_destroyed_its_communicator_gets_no_hint(tmp_path):
    script = job_of(len(RANKS))
    all_launch(script, MS)
    for rank in 0, 1:
        script.add(rank, 2 * MS, "finalize", WORLD)
    report = play_past(tmp_path, script, env=TIMED, killed=True).report
    assert (report["hangs"], report["idle_timed_ranks"]) == ([], [2, 3])


def test_a_forced_flush_hides_an_end_unless_the_stream_goes_on(tmp_path):
    script = job_of(len(RANKS))
    all_launch(script, MS)
    for rank in RANKS:
        _, correlation = script.enqueue(rank, 2 * MS, WORLD, [ALL_REDUCE])
        script.add(rank, 2 * MS, "endless", NCCL_KERNEL, 2 * MS, STREAM, correlation, 0)
    script.hang()
    script.save(tmp_path)
    settings = [f"{name}={value}" for name, value in GPU_HOST.items()]
    player = ["gpuagent", "-t", "cuda,nccl", str(need(PROGRAMS / "nccl_player")), "5"]
    with hung_job(tmp_path, ["env", *settings, *player], len(RANKS)) as job:

        def is_hidden():
            # Only from within the rig can it reach the collector, which forces the flush.
            job.order(shlex.join([str(COLLECTOR), "hang", *AFTER]) + " >answer || true")
            answer = (tmp_path / "answer").read_text()
            return answer.startswith("Possible hang (stalled): Ranks 0-3 may have waited")

        job.until(is_hidden)
        (hang,) = job.kill()["hangs"]
    assert (hang["seq"], hang["may_have_ended"], hang["certain"]) == (1, True, False)
    assert "the flush hides the operation's end" in hang["detail"]

    document = json.loads(run(["gzip", "-dcf", tmp_path / TIMELINE]).stdout)
    events = document["traceEvents"]
    marks = {e["pid"]: e for e in events if e["name"] == "unfinished GPU work"}
    kernels = {e["pid"]: e for e in events if e.get("cat") == "kernel"}
    assert len(marks) == len(RANKS)

    def verdict_after(name, category, stream):
        """With one more event on each rank, just after the flush."""
        more = [
            kernels[pid]
            | {"name": name, "cat": category, "ts": mark["ts"] + 1, "dur": 1}
            | {"args": kernels[pid]["args"] | {"stream": stream, "correlation": 999}}
            for pid, mark in marks.items()
        ]
        (tmp_path / "more.json").write_text(json.dumps(document | {"traceEvents": events + more}))
        return verdict_of(tmp_path / "more.json", AFTER[0], "200ms")

    assert verdict_after("gemm", "kernel", STREAM).startswith("No hang")
    assert verdict_after("Stream Sync", "cuda_sync", STREAM).startswith("No hang")
    assert verdict_after("Context Sync", "cuda_sync", -1).startswith("No hang")
    assert verdict_after("gemm", "kernel", 7).startswith("Cannot tell")
    assert verdict_after("Stream Sync", "cuda_sync", 7).startswith("Possible hang")
