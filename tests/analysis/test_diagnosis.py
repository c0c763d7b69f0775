"""steps, stragglers, advise and predict on traces whose answers are known."""

import csv
import io
import json
import random

import pytest

from foreign_traces import BASE_NS, MS, Job, Us, kernel, launch, pytorch, save, span, tensorflow1
from harness import COLLECTOR, report_of, run
from merging import SHARED, needs_shared, only

PARTS = ("compute_ns", "overlap_ns", "exposed_ns", "wait_ns", "idle_ns")
US = 1000
FIRST_RANK_PID, HOST_PID = 1, 6  # in the timeline of four ranks


def text_of(command, source, *options):
    return run([COLLECTOR, command, source, *options]).stdout


def ask(command, source, *options):
    return json.loads(text_of(command, source, "--format=json", *options))


def finding(answer, kind):
    return only([row for row in answer["findings"] if row["kind"] == kind])


def all_reduce(start, end, number, ranks, count=10**6):
    args = {"Collective name": "allreduce", "In msg nelems": count, "Out msg nelems": count}
    args |= {"dtype": "Float", "Group size": ranks, "Process Group Name": "0"}
    args |= {"Process Group Ranks": str(list(range(ranks)))}
    return kernel("ncclKernel_AllReduce_RING", start, end - start, number, 20, **args)


def lockstep(folder, delay=lambda step, rank: 0, spent="kernel", steps=6, ranks=4, name=None):
    """In each step a rank spends its delay, computes for 10 ms, and joins an all-reduce of 2 ms."""
    events, now = [[] for _ in range(ranks)], MS
    for step in range(steps):
        end = now + max(delay(step, rank) for rank in range(ranks)) + 12 * MS
        for rank, own in enumerate(events):
            late = delay(step, rank)
            own.append(span("user_annotation", name or f"ProfilerStep#{step}", now, end - now))
            if late and spent == "kernel":
                own.append(kernel("gemm", now, late + 10 * MS, 2 * step + 1))
            else:
                own.append(kernel("gemm", now + late, 10 * MS, 2 * step + 1))
            if late and spent not in ("kernel", None):
                own.append(span("user_annotation", spent, now, late))
            own.append(all_reduce(now + late + 10 * MS, end, 2 * step + 2, ranks))
        now = end
    for rank, own in enumerate(events):
        trace = pytorch(own, rank, ranks, baseTimeNanoseconds=BASE_NS, host_name="gpu1")
        save(folder / f"{rank}.json", trace)
    return folder


def rank_2_late(step, rank):
    return 4 * MS * (rank == 2)


def test_a_step_is_split_into_parts_that_add_up(tmp_path):
    for rank, arrival in enumerate([4, 9]):
        events = [span("user_annotation", "ProfilerStep#7", MS, 20 * MS)]
        events += [kernel("gemm", 2 * MS, 5 * MS, 1), all_reduce(arrival * MS, 12 * MS, 2, 2)]
        save(tmp_path / f"{rank}.json", pytorch(events, rank, 2, host_name="gpu1"))
    rows = ask("steps", tmp_path)["rank_steps"]
    assert [[row["step"], *(row[part] / MS for part in PARTS)] for row in rows] == [
        [7, 2, 3, 3, 2, 10],
        [7, 5, 0, 3, 0, 12],
    ]


def test_warm_up_and_outliers_are_marked_and_warm_up_is_left_out_of_the_means(tmp_path):
    folder = lockstep(tmp_path, lambda step, rank: {0: 30 * MS, 5: 9 * MS}.get(step, 0), steps=10)
    answer = ask("steps", folder)
    assert [row["step"] for row in answer["steps"] if row["warm_up"]] == [0]
    assert [row["step"] for row in answer["steps"] if row["outlier"]] == [5]
    assert {(row["steps"], row["duration_ns"]) for row in answer["step_ranks"]} == {(9, 13 * MS)}


def test_a_rank_that_is_late_for_a_long_first_part_of_the_run_is_no_warm_up(tmp_path):
    folder = lockstep(tmp_path, lambda step, rank: 30 * MS * (rank == 1 and step < 80), steps=400)
    assert sum(row["warm_up"] for row in ask("steps", folder)["steps"]) == 20
    assert [row["rank"] for row in ask("stragglers", folder)["stragglers"]] == [1]
    assert ask("advise", folder)["verdict"].startswith("Rank 1 ")


def test_steps_come_from_a_named_range_or_else_from_the_collectives(tmp_path):
    folder = lockstep(tmp_path / "named", name="my loop")
    named = ask("steps", folder, "--step", "my loop")
    assert (named["step_source"], len(named["steps"])) == ("ranges", 6)
    done = run([COLLECTOR, "steps", folder, "--step", "lop"], check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "no range named 'lop'" in done.stderr

    job = Job(style="bare", steps=range(12), pause_ns=5 * MS, noise=0)
    found = ask("steps", job.save(tmp_path / "bare"))
    assert (found["step_source"], len(found["steps"])) == ("collectives", 11)
    for row in found["steps"]:
        assert abs(row["duration_ns"] - (job.step_times[1][0] - job.step_times[0][0])) < 10


def test_the_critical_path_runs_through_the_late_rank(tmp_path):
    answer = ask("steps", lockstep(tmp_path, rank_2_late))
    assert {row["critical_rank"] for row in answer["steps"]} == {2}
    assert [(row["rank"], row["what"], row["duration_ns"]) for row in answer["critical_path"]][
        0
    ] == (2, "work", 14 * MS)
    assert sum(row["duration_ns"] for row in answer["critical_path"]) == 16 * MS


@pytest.mark.parametrize(
    ("spent", "cause"),
    [
        ("kernel", "kernels"),
        ("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", "input"),
        ("write checkpoint", "range"),
        (None, "host"),
    ],
)
def test_a_straggler_has_its_cost_and_its_cause(tmp_path, spent, cause):
    folder = lockstep(tmp_path, rank_2_late, spent)
    row = only(ask("stragglers", folder)["stragglers"])
    assert (row["rank"], row["last"], row["of"], row["cost_ns"]) == (2, 6, 6, 24 * MS)
    assert (row["cause"], row["pattern"], row["first_cause_rank"]) == (cause, "constant", 2)
    assert "4.00 ms longer per step" in row["detail"]
    assert cause != "range" or spent in row["detail"]
    first = ask("advise", folder)["findings"][0]
    assert (first["kind"], first["rank"], first["saving_ns"]) == ("straggler", 2, 4 * MS)


def test_two_ranks_that_are_equally_late_are_both_named(tmp_path):
    folder = lockstep(tmp_path, lambda step, rank: 5 * MS * (rank > 5), ranks=8)
    assert [row["rank"] for row in ask("stragglers", folder)["stragglers"]] == [6, 7]
    findings = ask("advise", folder)["findings"][:2]
    assert [(row["rank"], row["saving_ns"]) for row in findings] == [(6, 5 * MS), (7, 5 * MS)]
    assert all("once the other faults are fixed" in row["evidence"] for row in findings)


def test_a_straggler_that_moves_is_distinguished_from_a_constant_one(tmp_path):
    folder = lockstep(tmp_path, lambda step, rank: 8 * MS * (rank == step % 4), steps=8)
    answer = ask("stragglers", folder)
    assert [(row["rank"], row["pattern"], row["cause"]) for row in answer["stragglers"]] == [
        (rank, "moving", "kernels") for rank in range(4)
    ]
    assert finding(ask("advise", folder), "uneven_batches")["saving_ns"] == 6 * MS


@pytest.mark.parametrize("seed", range(6))
def test_noise_and_one_accident_make_no_straggler(tmp_path, seed):
    noise = random.Random(seed)
    delays = [[noise.randrange(2 * MS) for _ in range(4)] for _ in range(20)]
    delays[9][1] += 40 * MS * (seed % 2)
    answer = report_of(lockstep(tmp_path, lambda step, rank: delays[step][rank], steps=20))
    assert answer["stragglers"] == []
    assert "straggler" not in {row["kind"] for row in answer["findings"]}


@pytest.mark.parametrize("extra", [kernel("gemm", 0, 90 * MS, 9), all_reduce(0, 90 * MS, 9, 2, 5)])
def test_a_rank_that_was_traced_longer_is_no_straggler(tmp_path, extra):
    for rank in range(2):
        events = [kernel("gemm", 90 * MS, MS, 1), all_reduce(91 * MS, 92 * MS, 2, 2)]
        events += [extra] * rank
        save(tmp_path / f"{rank}.json", pytorch(events, rank, 2, host_name="gpu1"))
    assert ask("stragglers", tmp_path)["stragglers"] == []


def test_a_skewed_clock_makes_no_straggler(tmp_path):
    job = Job(ranks=4, noise=0).save(tmp_path, offset_ns=[0, 0, 700 * US, 0])
    assert ask("stragglers", job, "--no-align")["stragglers"] == []


@pytest.mark.parametrize(
    ("options", "step_ms"),
    [
        ("--mend stragglers", 12),
        ("--mend 2", 12),
        ("--mend 1", 16),
        ("--mend links", 16),
        ("--link-speed 2", 15),
        ("--link-speed 0.5", 18),
        ("--gpu-speed 2", 9),
        ("--mend all --link-speed 4", 10.5),
        ("--scale-to 2", 14 + 2 * 1 / 1.5),
        ("--scale-to 16", 14 + 2 * 1.875 / 1.5),
        ("--scale-to 16 --exchange butterfly", 14 + 2 * 4 / 1.5),
        ("--scale-to 16 --exchange tree", 14 + 2 * 8 / 1.5),
        ("--scale-to 16 --exchange one-to-all", 14 + 2 * 30 / 1.5),
    ],
)
def test_predictions_follow_from_the_change(tmp_path, options, step_ms):
    answer = ask("predict", lockstep(tmp_path, rank_2_late), *options.split())
    assert only(answer["fit"]) == {"measured_ns": 16 * MS, "replayed_ns": 16 * MS, "error_share": 0}
    assert only(answer["predictions"])["step_ns"] == pytest.approx(step_ms * MS, abs=10)


def test_the_share_of_a_baseline_is_shown(tmp_path):
    peaks = only(ask("predict", lockstep(tmp_path), "--baseline", "12GB/s")["peaks"])
    assert (peaks["bytes_per_s"], peaks["bandwidth_share"]) == (3e9, 0.25)


def test_the_share_of_peak_compute_is_shown(tmp_path):
    shapes = {"Input Dims": [[1000, 1000], [1000, 1000]]}
    events = [span("cpu_op", "aten::mm", 0, 10 * US, **shapes), launch(US, 1)]
    path = save(tmp_path / "0.json", pytorch([*events, kernel("gemm", 20 * US, 980 * US, 1)]))
    peaks = only(ask("predict", path, "--peak-tflops", "10")["peaks"])
    assert (peaks["rank_flops_per_s"], peaks["compute_share"]) == (2e12, 0.2)


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        ("--mend 9", 1, "rank 9 is not in the trace"),
        ("--mend everything", 1, "--mend takes"),
        ("--link gpu2", 1, "no host 'gpu2'"),
        ("--gpu-speed 0", 2, "a number above 0"),
        ("--exchange mesh", 2, "ring|tree"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused(tmp_path, options, status, said):
    done = run([COLLECTOR, "predict", lockstep(tmp_path), *options.split()], check=False)
    assert (done.returncode, done.stdout) == (status, "")
    assert said in done.stderr


def one_step(tmp_path, events):
    step = span("user_annotation", "ProfilerStep#1", 0, 10 * MS)
    return ask("advise", save(tmp_path / "0.json", pytorch([step, *events])))


@pytest.mark.parametrize("queued", [False, True])
def test_gaps_between_kernels_are_launch_bound_only_if_the_launch_came_late(tmp_path, queued):
    events = [kernel("add", k * 100 * US + 5 * US, 40 * US, k + 1) for k in range(100)]
    events += [launch(k * 100 * US * (not queued), k + 1) for k in range(100)]
    findings = one_step(tmp_path, events)["findings"]
    expected = (
        [("idle_gpu", 6 * MS - 5 * US)] if queued else [("launch_bound", 99 * 60 * US + 5 * US)]
    )
    assert [(row["kind"], row["saving_ns"]) for row in findings] == expected


def test_pageable_copies_and_input_count_only_while_nothing_computes(tmp_path):
    copy = {"device": 0, "stream": 7, "bytes": 10**6}
    events = [kernel("gemm", 0, 4 * MS, 1), span("user_annotation", "data", 3 * MS, 3 * MS)]
    events += [span("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", 6 * MS, MS, 0, 7, **copy)]
    events += [span("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 7 * MS, 2 * MS, 0, 7, **copy)]
    assert [(row["kind"], row["saving_ns"]) for row in one_step(tmp_path, events)["findings"]] == [
        ("exposed_copies", 2 * MS),
        ("input_starvation", 2 * MS),
        ("pageable_copies", MS),
    ]


def test_exposed_and_small_transfers_are_found(tmp_path):
    large = ask("advise", lockstep(tmp_path / "large"))
    assert only(large["findings"]) == finding(large, "exposed_communication")
    assert large["findings"][0]["saving_ns"] == 2 * MS
    for rank in range(2):
        events = [span("user_annotation", "ProfilerStep#1", 0, 10 * MS)]
        events += [
            all_reduce(k * 100 * US, k * 100 * US + 30 * US, k + 1, 2, 8) for k in range(100)
        ]
        save(tmp_path / f"small/{rank}.json", pytorch(events, rank, 2, host_name="gpu1"))
    row = only(ask("advise", tmp_path / "small")["findings"])
    assert (row["kind"], row["saving_ns"]) == ("small_messages", 3 * MS)


def test_one_rank_of_a_job_still_shows_its_exposed_communication(tmp_path):
    events = [kernel("gemm", 0, 8 * MS, 1), all_reduce(7 * MS, 10 * MS, 2, 8)]
    row = only(one_step(tmp_path, events)["findings"])
    assert (row["kind"], row["saving_ns"]) == ("exposed_communication", 2 * MS)


def test_a_stall_on_a_remote_fetch_is_found(tmp_path):
    answer = ask("advise", save(tmp_path / "timeline.json", tensorflow1()))
    assert finding(answer, "remote_fetch")["saving_ns"] == 9 * US


def with_samples(tmp_path, samples, lost=0):
    """The timeline of a job whose rank 2 has slow kernels on GPU 2, with these samples."""
    path = tmp_path / "timeline.json"
    run([COLLECTOR, "merge", lockstep(tmp_path / "job", rank_2_late), "--out", path])
    document = json.loads(path.read_text())
    events = document["traceEvents"]
    for event in events:
        if event.get("cat") == "kernel":
            event["args"]["device"] = event["pid"] - FIRST_RANK_PID
    document["clustertrace"]["ranks"][1]["lost"] = lost
    events += [
        {"ph": "C", "name": name, "pid": HOST_PID, "tid": 0, "ts": Us(ns), "args": {"value": value}}
        for name, values in samples.items()
        for ns, value in values
    ]
    return save(path, document)


def test_energy_and_power_go_with_each_step(tmp_path):
    samples = {"GPU 0 energy (J)": [(0, 0), (1000 * MS, 300)], "GPU 1 power (W)": [(0, 200)]}
    rows = ask("steps", with_samples(tmp_path, samples))["steps"]
    assert {(row["energy_j"], row["power_w"]) for row in rows} == {(8, 500)}


def test_a_throttled_gpu_explains_its_slow_kernels_and_lost_events_come_last(tmp_path):
    samples = {"GPU 2 throttled by heat": [(0, 1), (200 * MS, 0)]}
    samples["GPU 2 SM clock (MHz)"] = [(0, 1500), (200 * MS, 2000)]
    answer = report_of(with_samples(tmp_path, samples, lost=12))
    row = only(answer["stragglers"])
    assert (row["cause"], "throttled by heat" in row["detail"]) == ("throttled", True)
    assert finding(answer, "throttling")["saving_ns"] == 3.5 * MS
    assert (answer["findings"][-1]["kind"], answer["findings"][-1]["rank"]) == ("lost_events", 1)


def test_a_trace_without_steps_or_transfers_is_told_what_to_record(tmp_path):
    path = save(tmp_path / "0.json", pytorch([kernel("gemm", 0, MS, 1)]))
    for command in ("steps", "stragglers", "advise", "predict"):
        assert "name yours with --step" in text_of(command, path)
        assert "Record all ranks" in text_of(command, path)


@pytest.mark.parametrize("name", ["=1+1", "</script>", "\x1b[2Jgone", 'a,"b"\n@c'])
def test_names_stay_text_in_the_terminal_and_in_csv(tmp_path, name):
    folder = lockstep(tmp_path, rank_2_late, name)
    shown = name.replace("\x1b", "\\x1b").replace("\n", "\\x0a")
    for command in ("report", "advise", "stragglers"):
        text = text_of(command, folder)
        assert shown in text
        assert "\x1b" not in text
    row = only(list(csv.DictReader(io.StringIO(text_of("stragglers", folder, "--format=csv")))))
    assert (row["rank"], row["detail"].endswith(f"'{shown}'")) == ("2", True)
    table = list(csv.reader(io.StringIO(text_of("top", folder, "--by=scope", "--format=csv"))))
    assert "'" * name.startswith("=") + "  " + shown in {cell for row in table for cell in row}


@needs_shared
def test_the_recorded_four_rank_job_waits_for_rank_3():
    answer = report_of(SHARED / "traces/kineto-ddp-4rank")
    row = only(answer["stragglers"])
    assert (row["rank"], row["group"], row["last"], row["of"]) == (3, "world", 21, 21)
    assert [(step["step"], step["critical_rank"]) for step in answer["steps"]] == [
        (step, 3) for step in (9, 10, 11)
    ]
    for step in ask("steps", SHARED / "traces/kineto-ddp-4rank")["rank_steps"]:
        assert sum(step[part] for part in PARTS) == step["duration_ns"]
