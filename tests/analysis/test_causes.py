"""Whom, where and when the findings name, on jobs with planted faults and exact times."""

import json
import random

import pytest

from foreign_traces import MS, kernel, save, span
from harness import COLLECTOR, run
from merging import SHARED, needs_shared, only
from training import LOADER, US, Training, ask, when


def report(tmp_path, extra, **job):
    return ask("report", Training(extra, **job).save(tmp_path))


def blamed(answer):
    ranks = {row["rank"] for row in answer["findings"]}
    return (ranks | {row["first_cause_rank"] for row in answer["stragglers"]}) - {None}


@pytest.mark.parametrize(
    ("steps", "pattern", "expected"),
    [
        (range(24), "constant", {}),
        (range(16, 24), "since", {"from_step": 16}),
        (range(4, 24), "since", {"from_step": 4}),
        (range(8, 14), "temporary", {"steps": [8, 9, 10, 11, 12, 13]}),
        ([3, 9, 15, 21], "periodic", {"every_steps": 6, "steps": [3, 9, 15, 21]}),
        ([4, 7, 19], "occasional", {"steps": [4, 7, 19]}),
        ([11], "once", {"steps": [11]}),
    ],
)
def test_a_slow_layer_is_named_with_its_steps_and_both_costs(tmp_path, steps, pattern, expected):
    answer = report(tmp_path, lambda step, rank: rank == 2 and step in steps and {1: 480 * MS})
    row = only(answer["findings"])
    assert (row["kind"], row["rank"], row["host"]) == ("straggler", 2, "n2")
    assert (row["where"], when(row)) == ("blocks.1", expected)
    assert row["cost_in_step_ns"] == pytest.approx(480 * MS, rel=0.001)
    assert row["saving_ns"] == pytest.approx(20 * MS * len(steps), rel=0.001)
    assert only(answer["stragglers"])["pattern"] == pattern


@pytest.mark.parametrize(
    ("place", "ranks", "kind", "where"),
    [
        ("torch.save", [0], "checkpoint", "torch.save"),
        ("save_checkpoint", range(4), "checkpoint", "save_checkpoint"),
        ("garbage collection", [3], "garbage_collection", "garbage collection"),
        ("input", [1], "straggler", LOADER),
        ("input", range(4), "stall", LOADER),
        ("upload", range(4), "stall", "upload"),
        ("", range(4), "stall", None),
        ("reduce", range(4), "stall", None),
    ],
)
def test_a_periodic_pause_has_one_finding_of_its_kind(tmp_path, place, ranks, kind, where):
    answer = report(
        tmp_path, lambda step, rank: step % 8 == 4 and rank in ranks and {place: 400 * MS}
    )
    row = only(answer["findings"])
    assert (row["kind"], row.get("where"), row["every_steps"]) == (kind, where, 8)
    assert blamed(answer) == (set(ranks) if len(ranks) == 1 else set())
    assert row["saving_ns"] == pytest.approx(50 * MS, rel=0.01)


@pytest.mark.parametrize(
    ("place", "where"), [(2, "blocks.2"), ("gpu", None), ("log", "log"), ("reduce", None)]
)
def test_a_slowdown_of_all_ranks_blames_nobody(tmp_path, place, where):
    answer = report(tmp_path, lambda step, rank: step >= 6 and {place: 24 * MS}, noise=0.01)
    row = only(answer["findings"])
    assert (row["kind"], row.get("where"), when(row)) == ("slowdown", where, {"from_step": 6})
    assert (blamed(answer), row["saving_ns"]) == (set(), pytest.approx(18 * MS, rel=0.05))


def test_a_slowdown_shows_after_only_two_usual_steps(tmp_path):
    answer = report(tmp_path, lambda step, _: step >= 2 and {"gpu": 48 * MS}, noise=0.01)
    row = only(answer["findings"])
    assert (row["kind"], when(row)) == ("slowdown", {"from_step": 2})
    assert row["saving_ns"] == pytest.approx(44 * MS, rel=0.05)


def with_call(tmp_path, call, copy=None):
    """Rank 1 of two spends 15 ms of each step in one CUDA call, which may wait for a copy."""
    job = Training(lambda _, rank: {"tail": 300 * US + 15 * MS * rank}, ranks=2)
    for own in job.events:
        for tail in [each for each in own if each["name"] == "tail"]:
            own.append(tail | {"cat": "cuda_runtime", "name": call})
            if copy:
                own.append(
                    kernel(copy, 0, 0, 0)
                    | {"cat": "gpu_memcpy"}
                    | {k: tail[k] for k in ("ts", "dur")}
                )
    return ask("report", job.save(tmp_path))


COPY = "Memcpy HtoD (Pinned -> Device)"


@pytest.mark.parametrize(
    ("call", "copy", "where", "remedy"),
    [("cudaMalloc", None, "tail", "reuse"), ("cudaStreamSynchronize", COPY, COPY, "PCIe")],
)
def test_one_ranks_allocations_or_copies_make_it_a_straggler(tmp_path, call, copy, where, remedy):
    row = only(with_call(tmp_path, call, copy)["findings"])
    assert (row["kind"], row["rank"], row["where"]) == ("straggler", 1, where)
    assert row["saving_ns"] == pytest.approx(15 * MS, rel=0.05) and remedy in row["remedy"]


def test_a_gpu_that_idles_while_its_host_seems_to_wait_for_it_is_not_healthy(tmp_path):
    answer = with_call(tmp_path, "cudaFree")
    assert (answer["outcome"], blamed(answer)) == ("inconclusive", set())


def test_a_short_wait_for_input_on_one_rank_is_no_hiccup(tmp_path):
    answer = report(tmp_path, lambda step, rank: (step, rank) == (5, 3) and {"input": 200 * MS})
    row = only(answer["findings"])
    assert (row["rank"], row["steps"]) == (3, [5])
    assert row["cost_in_step_ns"] == pytest.approx(200 * MS, rel=0.001)


def test_frequent_stalls_are_not_taken_for_noise(tmp_path):
    row = only(report(tmp_path, lambda step, rank: step % 3 == 1 and {"": 90 * MS})["findings"])
    assert (row["kind"], row["every_steps"], row["saving_ns"]) == ("stall", 3, 30 * MS)


def test_a_gpu_that_is_slow_as_a_whole_has_no_place(tmp_path):
    row = only(report(tmp_path, lambda step, rank: rank == 1 and {"gpu": 30 * MS})["findings"])
    assert (row["rank"], row.get("where"), "check that GPU" in row["remedy"]) == (1, None, True)


def test_a_wait_is_followed_through_the_tensor_group_to_its_root(tmp_path):
    answer = report(tmp_path, lambda step, rank: rank == 5 and {0: 40 * MS}, ranks=8, tensor=2)
    row = answer["findings"][0]
    assert (blamed(answer), row["where"]) == ({5}, "blocks.0")
    assert row["saving_ns"] == pytest.approx(40 * MS, rel=0.001)
    assert [row["rank"] for row in answer["stragglers"]].count(5) == 1


def test_the_ranks_of_a_slow_host_share_one_finding(tmp_path):
    answer = report(
        tmp_path, lambda step, rank: rank // 4 == 1 and {"input": 40 * MS}, ranks=12, per_host=4
    )
    row = only(answer["findings"])
    assert (row["kind"], row["rank"], row["host"]) == ("straggler", None, "n1")
    assert (blamed(answer), row["saving_ns"]) == ({4, 5, 6, 7}, pytest.approx(40 * MS, rel=0.001))


def test_two_faults_of_one_rank_and_one_of_all_ranks_are_told_apart(tmp_path):
    def extra(step, rank):
        times = {"input": 40 * MS * (rank == 1), 2: 60 * MS * (step >= 12)}
        return times | ({"garbage collection": 120 * MS} if (rank, step % 6) == (1, 2) else {})

    findings = report(tmp_path, extra, noise=0.02)["findings"]
    assert [(row["kind"], row["rank"], row["saving_ns"] / MS) for row in findings] == [
        ("straggler", 1, pytest.approx(40, rel=0.1)),
        ("slowdown", None, pytest.approx(30, rel=0.1)),
        ("garbage_collection", 1, pytest.approx(20, rel=0.1)),
    ]


def test_ranks_that_collect_garbage_in_turn_are_not_blamed(tmp_path):
    answer = report(
        tmp_path, lambda step, rank: rank == step % 4 and {"garbage collection": 50 * MS}
    )
    row = only(answer["findings"])
    assert (row["kind"], blamed(answer)) == ("garbage_collection", set())
    # Nobody waits for the pause after the last step.
    assert row["saving_ns"] == pytest.approx(50 * MS * 23 / 24, rel=0.02)


def test_ranks_that_pause_in_turn_are_a_moving_straggler_without_a_culprit(tmp_path):
    answer = report(tmp_path, lambda step, rank: rank == step % 4 and {"input": 50 * MS})
    row = only(answer["findings"])
    assert (row["kind"], row["saving_ns"], blamed(answer)) == ("straggler", 50 * MS, set())


@pytest.mark.parametrize("late_ms", [0, 100])
def test_uneven_batches_cost_what_the_slowest_has_over_the_mean(tmp_path, late_ms):
    chance = random.Random(1)
    work = [[chance.randrange(90 * MS) for _ in range(8)] for _ in range(24)]
    answer = report(
        tmp_path,
        lambda step, rank: {"gpu": work[step][rank], "input": late_ms * MS * (rank == 3)},
        ranks=8,
    )
    row = only([row for row in answer["findings"] if row["rank"] is None])
    assert (row["kind"], blamed(answer)) == ("uneven_batches", {3} if late_ms else set())
    over_ns = sum(max(step) - sum(step) / 8 for step in work) / 24
    assert row["saving_ns"] == pytest.approx(over_ns, rel=0.02)


def test_the_longest_of_many_uneven_batches_makes_no_straggler(tmp_path):
    chance = random.Random(2)
    work = [[chance.randrange(90 * MS) for _ in range(8)] for _ in range(24)]
    work[9][5] = 400 * MS
    answer = report(tmp_path, lambda step, rank: {"gpu": work[step][rank]}, ranks=8)
    assert (only(answer["findings"])["kind"], blamed(answer)) == ("uneven_batches", set())


@pytest.mark.parametrize("seed", range(4))
def test_noise_and_hiccups_give_no_finding(tmp_path, seed):
    hiccups = {(5, 1): {"": 120 * MS}, **{(15, rank): {"": 150 * MS} for rank in range(4)}}
    answer = report(tmp_path, lambda step, rank: hiccups.get((step, rank)), noise=0.04, seed=seed)
    assert answer["findings"] == answer["stragglers"] == []


def test_gradient_buckets_that_queued_behind_a_straggler_overlap_again_once_it_is_fixed(tmp_path):
    job = Training(lambda step, rank: None, steps=0)
    for step in range(6):
        start, stream_free = job.now[0], 0
        ready = [start + 30 * MS * (rank == 1) for rank in job.world]
        for _ in range(4):
            for rank, own in enumerate(job.events):
                own.append(kernel("gemm", ready[rank], 10 * MS, len(own)))
                ready[rank] += 10 * MS
                job.now[rank] = max(ready[rank], stream_free)
            job.reduce("0", job.world, 7 * MS)
            stream_free = job.now[0]
        for own in job.events:
            own.append(span("user_annotation", f"ProfilerStep#{step}", start, stream_free - start))
    row = ask("advise", job.save(tmp_path))["findings"][0]
    assert (row["rank"], row["saving_ns"]) == (1, 30 * MS)


def test_half_of_a_job_is_too_many_ranks_to_blame(tmp_path):
    answer = report(tmp_path, lambda step, rank: rank >= 4 and {"gpu": 30 * MS}, ranks=8, steps=8)
    row = only(answer["findings"])
    assert (blamed(answer), "ranks 4-7" in row["evidence"]) == (set(), True)


@pytest.mark.parametrize(("first", "expected"), [(0, {}), (6, {"from_step": 6})])
def test_a_slow_majority_is_neither_healthy_nor_a_slowdown_of_all(tmp_path, first, expected):
    answer = report(
        tmp_path, lambda step, rank: rank and step >= first and {"gpu": 30 * MS}, steps=12
    )
    row = only(answer["findings"])
    assert (blamed(answer), "ranks 1-3" in row["evidence"], when(row)) == (set(), True, expected)


def test_a_slow_rank_among_uneven_batches_is_named(tmp_path):
    chance = random.Random(3)
    work = [[chance.randrange(60 * MS) for _ in range(8)] for _ in range(24)]
    answer = report(
        tmp_path, lambda step, rank: {"gpu": work[step][rank] * (3 if rank == 4 else 1)}, ranks=8
    )
    assert blamed(answer) == {4}
    assert {row["kind"] for row in answer["findings"]} == {"straggler", "uneven_batches"}


def test_a_tensor_group_with_slow_transfers_is_a_slow_link_of_its_host(tmp_path):
    class SlowGroup(Training):
        def reduce(self, name, members, extra_ns=0):
            super().reduce(name, members, 20 * MS * (members == [2, 3]))

    job = SlowGroup(lambda step, rank: None, ranks=8, steps=8, tensor=2, per_host=2)
    row = only(ask("advise", job.save(tmp_path))["findings"])
    assert (row["kind"], row["rank"], row["host"]) == ("slow_link", None, "n1")
    assert row["saving_ns"] == pytest.approx(60 * MS, rel=0.01)


def test_a_pause_of_a_host_that_runs_ahead_costs_only_the_gpus_idle_time(tmp_path):
    job = Training(lambda step, rank: step % 8 == 4 and {"torch.save": 400 * MS})
    for event in (event for own in job.events for event in own if event["name"] == "torch.save"):
        event |= span("user_annotation", "torch.save", event["ts"].ns - 200 * MS, 600 * MS)
    row = only(ask("advise", job.save(tmp_path))["findings"])
    assert (row["kind"], row["saving_ns"]) == ("checkpoint", pytest.approx(50 * MS, rel=0.02))


def as_timeline(tmp_path, job, change):
    """The job's timeline, after `change` has edited its list of events."""
    path = tmp_path / "timeline.json"
    run([COLLECTOR, "merge", job.save(tmp_path / "job"), "--out", path])
    document = json.loads(path.read_text())
    change(document["traceEvents"])
    return ask("advise", save(path, document))


def test_python_samples_name_the_line_if_no_range_holds_the_time(tmp_path):
    def to_samples(events):
        for number, event in enumerate(each for each in events if each["name"] == "unmarked"):
            line = 31 if number % 3 else 32
            event["name"] = f"train.py:{line} tokenize;train.py:70 <module>"
            event |= {"cat": "python_sample", "args": {"main_thread": True}}

    job = Training(lambda step, rank: rank == 1 and {"unmarked": 40 * MS})
    row = only(as_timeline(tmp_path, job, to_samples)["findings"])
    assert (row["rank"], row["where"]) == (1, "train.py:31 tokenize")


@pytest.mark.parametrize(
    ("name", "kind"),
    [("Python GC", "garbage_collection"), ("torch/serialization.py(945): save", "checkpoint")],
)
def test_the_profilers_python_functions_name_a_pause(tmp_path, name, kind):
    job = Training(lambda step, rank: (rank, step % 8) == (0, 4) and {name: 400 * MS})
    for event in job.events[0]:
        if event["name"] == name:
            event["cat"] = "python_function"
    row = only(ask("advise", job.save(tmp_path))["findings"])
    assert (row["kind"], row["rank"], row["every_steps"]) == (kind, 0, 8)


def test_a_checkpoint_in_a_sampled_step_is_still_found(tmp_path):
    def sample_step(events):
        steps = [event for event in events if event["name"] == "ProfilerStep#9"]
        events += [step | {"name": "sampled operators", "cat": "clustertrace"} for step in steps]

    job = Training(lambda step, rank: step == 9 and {"torch.save": 460 * MS})
    row = only(as_timeline(tmp_path, job, sample_step)["findings"])
    assert (row["kind"], row["steps"], row["saving_ns"]) == ("checkpoint", [9], 20 * MS)


def test_a_fault_right_after_the_sampled_step_is_no_warm_up(tmp_path):
    def sample_step(events):
        steps = [event for event in events if event["name"] == "ProfilerStep#1"]
        events += [step | {"name": "sampled operators", "cat": "clustertrace"} for step in steps]

    def extra(step, rank):
        if step == 0:
            return {"": 300 * MS}
        return rank == 3 and step in (2, 13, 17) and {"garbage collection": 220 * MS}

    row = only(as_timeline(tmp_path, Training(extra), sample_step)["findings"])
    assert (row["rank"], row["steps"], row["saving_ns"]) == (3, [2, 13, 17], 30 * MS)


@pytest.mark.parametrize(("per_host", "kinds"), [(1, ["stall"]), (4, [])])
def test_a_short_stall_is_no_hiccup_if_several_hosts_have_it(tmp_path, per_host, kinds):
    answer = report(tmp_path, lambda step, _: step == 7 and {"": 200 * MS}, per_host=per_host)
    assert [row["kind"] for row in answer["findings"]] == kinds


def test_a_straggler_that_gets_worse_was_one_from_the_start(tmp_path):
    answer = report(tmp_path, lambda step, rank: rank == 2 and {1: (20 if step < 8 else 80) * MS})
    row = only(answer["findings"])
    assert (row["rank"], when(row)) == (2, {})
    assert row["saving_ns"] == pytest.approx(60 * MS, rel=0.001)


@pytest.mark.parametrize("slow_ms", [0, 110])
def test_a_shift_within_the_spread_of_uneven_batches_counts_if_it_lasts(tmp_path, slow_ms):
    def extra(step, rank):
        spread_ms = 30 * ((step * 7 + rank * 3) % 5) * (rank % 16 != 5 or step < 12)
        return {"gpu": (spread_ms + (rank == 5 and step >= 12) * (60 + slow_ms)) * MS}

    assert blamed(report(tmp_path, extra, ranks=16)) == ({5} if slow_ms else set())


@needs_shared
def test_bytedances_job_with_a_heavy_last_stage_gets_its_authors_answer(tmp_path):
    source = SHARED / "traces/bytedance/timeline-ST.json.gz"
    run([SHARED / "tools/pipeline-to-kineto", source, tmp_path / "job"])
    row = ask("advise", tmp_path / "job")["findings"][0]
    assert (row["kind"], "stage 3" in row["title"]) == ("uneven_stages", True)
    assert row["saving_ns"] == pytest.approx((2173 - 1843) * MS, rel=0.15)
