"""The first line: a failure or a hang before all else, and "healthy" only if the trace shows it."""

import json

import pytest

from foreign_traces import MS, kernel, launch, pytorch, save, span
from harness import COLLECTOR, run
from planted_hang import END, WORLD, PlantedHang

S = 10**9
TIMEOUT = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting for recv"
COMMANDS = ("advise", "steps", "stragglers", "top", "bandwidth", "memory", "predict")


def advise(source, *options):
    return json.loads(run([COLLECTOR, "advise", source, "--format=json", *options]).stdout)


def gloo_job(steps=5, ranks=3):
    """Steps of a second, of which the last hundredth is an all-reduce."""
    job = PlantedHang(ranks)
    for step in range(steps):
        for rank in range(ranks):
            job.add(rank, f"step {step}", "user_annotation", start=step + 1, end=step + 2)
            all_reduce(job, rank, step, start=step + 1.99, end=step + 2)
    return job


def all_reduce(job, rank, seq, **more):
    size = len(job.ranks)
    args = {"op": "allreduce", "group": WORLD, "group_size": size, "members": f"0-{size - 1}"}
    job.add(rank, "gloo:all_reduce", "user_annotation", seq=seq, bytes=4, **args, **more)


def without_rank_1(until=None, **more):
    """Rank 1 never joins the all-reduce of step 5."""
    job = gloo_job()
    for rank in range(3):
        job.add(rank, "step 5", "user_annotation", start=6, end=until)
        if rank != 1:
            all_reduce(job, rank, 5, start=6.99, end=until, **more)
    return job


def end_with(job, rank, seconds, exception=None):
    ending = {"end": "signal", "end_code": 15, "stopped": True}
    if exception:
        ending = {"end": "exit", "end_code": 1, "exception": exception, "raised_ns": seconds * S}
    job.ranks[rank] |= ending | {"heard_ns": (seconds + 1) * S}


def test_every_command_opens_with_the_hang(tmp_path):
    path = without_rank_1().save(tmp_path)
    verdict = "The job hangs in gloo:all_reduce: rank 1 never made the call."
    answer = advise(path)
    assert (answer["outcome"], answer["verdict"], answer["findings"]) == ("hung", verdict, [])
    for command in COMMANDS:
        assert run([COLLECTOR, command, path]).stdout.startswith(verdict), command
    summary = run([COLLECTOR, "merge", path, "--out", tmp_path / "again.json"]).stderr
    assert summary.startswith("clustertrace: the job hung in gloo:all_reduce: rank 1 never")


@pytest.mark.parametrize("until", [9, 60])
def test_a_timeout_is_put_down_to_the_rank_that_was_waited_for(tmp_path, until):
    job = without_rank_1(until, error=1, slack_ns=-1)
    end_with(job, 0, until, TIMEOUT)
    end_with(job, 1, until + 1)
    end_with(job, 2, until + 1, TIMEOUT)
    answer = advise(job.save(tmp_path))
    assert (answer["outcome"], answer["findings"]) == ("failed", [])
    assert answer["verdict"] == (
        "The job hung until it timed out in gloo:all_reduce: rank 1 never made the call."
    )
    failure = answer["first_failure"]
    assert (failure["rank"], failure["awaited_ranks"], failure["certain"]) == (0, [1], False)


def test_a_crash_comes_before_the_hang_that_it_causes(tmp_path):
    job = without_rank_1()
    end_with(job, 1, 7, "KeyError: 'shard'")
    path = job.save(tmp_path)
    answer = advise(path)
    assert (answer["outcome"], answer["findings"]) == ("failed", [])
    assert answer["verdict"].startswith("The job failed: rank 1 on node1 raised 'KeyError")
    steps = json.loads(run([COLLECTOR, "steps", path, "--format=json"]).stdout)["steps"]
    assert [step["step"] for step in steps] == [0, 1, 2, 3, 4]
    text = run([COLLECTOR, "hang", path, f"--hang-after={END}s"]).stdout
    assert text.startswith("No hang, but the job failed. First failure: rank 1")


def test_a_job_that_is_still_running_is_healthy_and_said_to_run(tmp_path):
    done = run([COLLECTOR, "advise", gloo_job(END - 1).save(tmp_path), "--format=json"])
    assert json.loads(done.stdout)["outcome"] == "healthy"
    assert "still running" in done.stderr


def test_a_running_job_whose_step_is_overdue_is_not_healthy_and_blames_nobody(tmp_path):
    answer = advise(without_rank_1().save(tmp_path), f"--hang-after={END}s")
    assert (answer["outcome"], answer["findings"]) == ("inconclusive", [])
    assert "no finished step for 94.0 s" in answer["verdict"]


def test_an_overdue_step_is_mentioned_before_a_finding(tmp_path):
    job = without_rank_1()
    for step in range(1, 6):
        for rank in range(3):
            job.add(rank, "load_batch", "user_annotation", start=step, end=step + 0.5)
    answer = advise(job.save(tmp_path), f"--hang-after={END}s")
    assert answer["outcome"] == "slow" and answer["verdict"].startswith("The job may hang")


def hide_rank(job):
    job.events = [event for event in job.events if event["pid"] != 3]
    job.ranks[2] = {"rank": 2, "host": None}


def hide_collectives(job):
    job.events = [event for event in job.events if "op" not in event["args"]]


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (hide_rank, [], "lacks all or the end of rank 2"),
        (hide_collectives, [], "collectives"),
        (lambda job: job.ranks[1].update(lost=9), [], "events were lost on rank 1"),
        (lambda job: None, ["--ranks=0,1"], "lacks all or the end of rank 2"),
        (lambda job: job.add(0, "cudaLaunchKernel", "cuda_runtime", end=1.1), [], "no compute"),
    ],
)
def test_the_same_job_is_not_healthy_if_part_of_it_is_unseen(tmp_path, change, options, words):
    job = gloo_job(END - 1)
    change(job)
    answer = advise(job.save(tmp_path), *options)
    assert answer["outcome"] == "inconclusive"
    assert answer["verdict"].startswith("Cannot tell") and words in answer["verdict"]


@pytest.mark.parametrize(("busy_ms", "outcome"), [(96, "healthy"), (85, "inconclusive")])
def test_a_tenth_of_a_step_may_not_go_unexplained(tmp_path, busy_ms, outcome):
    events = []
    for step in range(4):
        start = step * 100 * MS
        events += [span("user_annotation", f"ProfilerStep#{step}", start, 100 * MS)]
        events += [launch(start, step + 1), kernel("gemm", start, busy_ms * MS, step + 1)]
    assert advise(save(tmp_path / "0.json", pytorch(events, 0, 1)))["outcome"] == outcome
