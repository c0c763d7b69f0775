"""Assigning ranks and hosts to other tools' traces, and separating them into runs."""

import gzip
import os
import re
import shutil

import pytest

from foreign_traces import (
    BASE_NS,
    MS,
    Job,
    encoded,
    kernel,
    launch,
    pytorch,
    save,
    span,
    tensorflow2,
)
from harness import COLLECTOR, run
from merging import merged, only, refusal

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR


def lone(rank=0, world=0, start=MS, pid=4100, **keys):
    events = [launch(start, 1, pid=pid), kernel("gemm", start + 5000, 100 + rank, 1)]
    return pytorch(events, rank, world, **{"baseTimeNanoseconds": BASE_NS} | keys)


@pytest.mark.parametrize(
    "name", ["rank-{}.pt.trace.json", "trace_RANK_{}.json", "worker{}.17.json", "rank{}/trace.json"]
)
def test_a_rank_comes_from_the_content_and_then_the_name(tmp_path, name):
    save(tmp_path / name.format(2), lone(2))
    save(tmp_path / name.format(0), lone(1, 3))
    result = merged(tmp_path)
    assert (result.column("rank"), result.column("kernel_ns")) == ([1, 2], [101, 102])
    assert "lack rank 0 of 3" in only(result.warnings)


def test_ranks_that_nothing_names_are_numbered_in_order_though_their_pids_collide(tmp_path):
    for number in (9, 10):
        save(tmp_path / f"node{number}.json", lone(number))
    result = merged(tmp_path)
    assert result.column("kernel_ns") == [109, 110]
    assert [(s["rank"], e["rank"]) for s, e in result.timeline.flows()] == [(0, 0), (1, 1)]


def test_a_host_comes_from_the_content_and_then_the_name(tmp_path):
    save(tmp_path / "named_4100.17.pt.trace.json", lone(0, 3, host_name="told"))
    save(tmp_path / "a_b_4100.17.pt.trace.json", lone(1, 3))
    save(tmp_path / "worker_2.17.pt.trace.json", lone(2, 3))
    assert merged(tmp_path).column("host") == ["told", "a_b", None]


def test_without_hosts_each_rank_has_its_own_clock_and_links_are_unknown(tmp_path):
    result = merged(Job(3).save(tmp_path))
    assert result.column("host") == result.column("host", "clocks") == [None] * 3
    assert (result.column("clock"), result.report["links"]) == ([0, 1, 2], None)


@pytest.mark.parametrize(
    ("options", "hosts"),
    [
        (["--ranks-per-host", "3"], "host0 host0 host0 host1"),
        (["--hosts", "a,b,a,c"], "a b a c"),
        (["--hosts", "a, b"], "a a b b"),
        (["--hosts", "a,b", "--ranks-per-host", "3"], "a a a b"),
        (["--hosts", "a:1,b:3"], "a b b b"),
        (["--hosts", "FILE"], "a a a b"),
    ],
)
def test_hosts_can_be_given(tmp_path, options, hosts):
    listed = save(tmp_path / "hosts", b"\xef\xbb\xbf# mine\r\na slots=3\r\n\r\nb slots=1 # last")
    folder = Job(4).save(tmp_path / "in", host_name=["wrong"] * 4)
    result = merged(folder, *(listed if word == "FILE" else word for word in options))
    assert result.column("host") == hosts.split()


def test_too_few_hosts_are_refused(tmp_path):
    assert "room for 3 of the 4 ranks" in refusal(Job(4).save(tmp_path), "--hosts", "a,b,c")


@pytest.mark.parametrize(
    ("name", "rank", "world", "where"),
    [
        ("rank999999.json", 0, 0, "name"),
        ("t.json", 999_999, 0, "content"),
        ("t.json", 0, 10**6, "content"),
        ("t.json", 2 * 10**9 - 1, 2 * 10**9, "content"),
    ],
)
def test_a_huge_rank_or_job_is_refused_with_its_file(tmp_path, name, rank, world, where):
    info = {"distributedInfo": {"rank": rank, "world_size": world}} if where == "content" else {}
    path = save(tmp_path / name, lone(**info))
    assert f"by its {where}, {path} belongs to a job with at least" in refusal(path)


def test_a_timeline_opens_however_few_of_its_ranks_it_has(tmp_path):
    out = tmp_path / "out.json"
    run([COLLECTOR, "merge", save(tmp_path / "t.json", lone()), "--out", out])
    out.write_text(re.sub(r'"world_size": ?1\b', '"world_size":140000', out.read_text()))
    assert merged(out).column("rank") == [0]


def test_one_trace_of_a_large_job_is_read(tmp_path):
    assert merged(save(tmp_path / "t.json", lone(131_071, 131_072))).column("rank") == [131_071]


def test_windows_of_one_rank_are_one_rank_and_keep_their_launches_apart(tmp_path):
    for rank in range(2):
        for window in range(2):
            save(tmp_path / f"{rank}.{window}.json", lone(rank, 2, MS + window * 10**12))
    result = merged(tmp_path)
    assert result.column("kernels") == [2, 2]
    assert [end["start"] - start["start"] for start, end in result.timeline.flows()] == [5000] * 4
    assert len({event["tid"] for event in result.timeline.slices(rank=0)}) == 2


def test_one_file_may_hold_several_ranks(tmp_path):
    job, events = Job(3), []
    for rank in range(3):
        events += [e | {"args": e["args"] | {"rank": rank}} for e in job.trace(rank)["traceEvents"]]
    result = merged(save(tmp_path / "t", {"traceEvents": events}))
    assert (result.column("kernels"), len(result.collectives())) == ([48] * 3, 24)


def test_an_argument_named_rank_on_a_few_events_makes_no_ranks(tmp_path):
    document = lone()
    document["traceEvents"].append(span("cpu_op", "svd", MS, 5, rank=16))
    assert merged(save(tmp_path / "t", document)).column("events") == [3]


def test_files_that_were_joined_are_all_read(tmp_path):
    text = b"".join(gzip.compress(encoded(lone(rank, 2)) + b"\n") for rank in range(2))
    assert merged(save(tmp_path / "t", text)).column("kernel_ns") == [100, 101]


def test_each_rank_counts_from_its_own_base(tmp_path):
    months = 90 * 86400 * 10**9
    save(tmp_path / "a", lone(0, 2, months))
    save(tmp_path / "b", lone(1, 2, 250, baseTimeNanoseconds=BASE_NS + months))
    assert [event["start"] for event in merged(tmp_path).timeline.slices("gemm")] == [5000, 5250]


def test_a_copy_and_an_earlier_timeline_in_the_folder_count_nothing_twice(tmp_path):
    Job().save(tmp_path)
    run([COLLECTOR, "merge", ".", "--out", "timeline.json.gz"], tmp_path)
    shutil.copy(tmp_path / "1.json", tmp_path / "1 (copy).json")
    save(tmp_path / "train.log", b"loss 0.1\n")
    result = merged(tmp_path)
    assert result.column("kernels") == [48, 48]
    assert "is a copy of" in only(result.warnings)


@pytest.mark.parametrize(
    "other",
    [
        Job(2, seed=2, steps=range(3, 5)),
        Job(2, steps=range(20, 22), pid=77),
        Job(3, steps=range(2)),
    ],
    ids=["the same steps", "other processes", "another size"],
)
def test_unrelated_runs_are_listed_and_can_be_chosen(tmp_path, other):
    Job().save(tmp_path)
    for rank in range(other.ranks):
        save(
            tmp_path / f"other\x1b{rank}.json", other.trace(rank, offset_ns=600 * 10**9 - rank * MS)
        )
    lines = refusal(tmp_path).splitlines()
    assert "2 unrelated runs" in lines[0] and "\x1b" not in lines[2]
    assert lines[1].startswith("  --run 1  PyTorch, 2 ranks, steps 3-8, 2025-10-01 12:00:00 UTC: ")
    assert merged(tmp_path, "--run", "1").column("kernels") == [48, 48]
    assert merged(tmp_path, "--run", "2").column("kernels") == [16] * other.ranks
    assert "no run 3" in refusal(tmp_path, "--run", "3")


def unranked(job, rank, **options):
    document = job.trace(rank, **options)
    del document["distributedInfo"]
    return document


@pytest.mark.parametrize("later_ns", [20 * SECOND, 80 * 60 * SECOND])
def test_processes_of_one_host_that_never_ran_together_are_two_runs(tmp_path, later_ns):
    for number in range(4):
        job, offset_ns = Job(pid=50 + number), number // 2 * later_ns
        document = unranked(job, number % 2, offset_ns=offset_ns, host_name="a")
        save(tmp_path / f"{number}.json", document)
    assert "2 unrelated runs" in refusal(tmp_path)
    assert merged(tmp_path, "--run", "2").column("kernels") == [48, 48]


@pytest.mark.parametrize("copy", ["perfetto_trace.json.gz", "vm_backup.trace.json.gz"])
def test_a_copy_under_another_name_counts_once_and_the_host_is_kept(tmp_path, copy):
    save(tmp_path / "vm.trace.json.gz", tensorflow2())
    save(tmp_path / copy, tensorflow2())
    result = merged(tmp_path)
    assert (result.column("host"), result.column("events")) == (["vm"], [5])
    assert f"{copy} is a copy of" in only(result.warnings)


def test_equal_files_are_copies_unless_their_names_give_different_ranks(tmp_path):
    for name in ("backup", "rank0", "rank1"):
        save(tmp_path / name, lone())
    result = merged(tmp_path)
    assert result.column("kernels") == [1, 1]
    assert "backup is a copy of" in only(result.warnings)


@pytest.mark.parametrize("pids", [(100, 200, 300), ("a", "b", "c")])
@pytest.mark.parametrize("skew_ns", [500 * MS, 30 * SECOND])
def test_plain_traces_of_different_processes_are_ranks_despite_skew(tmp_path, pids, skew_ns):
    for number, offset_ns in enumerate([0, skew_ns, 20 * MS]):
        starts = [SECOND + offset_ns + i * MS for i in range(100 + number)]
        events = [span("app", "work", start, 900, pids[number]) for start in starts]
        save(tmp_path / f"{number}.json", events)
    assert merged(tmp_path).column("events") == [100, 101, 102]


def test_files_that_only_a_pid_makes_one_rank_get_a_warning(tmp_path):
    save(tmp_path / "a.json", lone(pid=1))
    save(tmp_path / "b.json", lone(pid=1, start=2 * SECOND))
    result = merged(tmp_path)
    assert result.column("kernels") == [2]
    assert "2.0 s apart by their clocks, and were treated as profiling windows" in only(
        result.warnings
    )


def save_halves(folder, other, offset_ns):
    for rank, job in enumerate([Job(4), Job(4), other, other]):
        save(folder / f"{rank}.json", job.trace(rank, offset_ns=rank // 2 * offset_ns))
    return folder


@pytest.mark.parametrize(("offset_ns", "apart"), [(3 * DAY, "3 days"), (5 * HOUR, "5 hours")])
def test_ranks_whose_clocks_lie_very_far_apart_get_a_warning(tmp_path, offset_ns, apart):
    result = merged(save_halves(tmp_path, Job(4), offset_ns))
    assert result.column("kernels") == [48] * 4
    assert f"{apart} apart by their clocks, and were treated as ranks" in only(result.warnings)


def test_ranks_with_other_steps_are_another_run_if_far_apart_and_else_get_a_warning(tmp_path):
    other = Job(4, steps=range(50, 56), seed=2)
    assert "2 unrelated runs" in refusal(save_halves(tmp_path, other, 3 * DAY))
    warnings = merged(save_halves(tmp_path, other, HOUR // 2)).warnings
    assert any("treated as ranks of one run" in warning for warning in warnings)


def test_windows_that_lie_days_apart_get_a_warning(tmp_path):
    Job().save(tmp_path / "a")
    Job(steps=range(50, 56)).save(tmp_path / "b", offset_ns=[30 * DAY] * 2)
    result = merged(tmp_path)
    assert result.column("kernels") == [96, 96]
    assert "30 days apart by their clocks, and were treated as profiling windows" in only(
        result.warnings
    )


@pytest.mark.parametrize(
    ("name", "pid_step", "skew_ns"),
    [
        ("node{node}_rank{local}.json", 0, 0),
        ("node{node}_rank{local}.json", 0, 2 * SECOND),
        ("host-{node}/rank{local}.json", 0, 0),
        ("lora_rank_64_gpu{rank}.json", 0, 0),
        ("lora_rank_64_{rank}.json", 1, 0),
    ],
)
def test_a_rank_in_the_names_of_several_processes_is_not_the_jobs(
    tmp_path, name, pid_step, skew_ns
):
    for rank in range(4):
        document = unranked(Job(4, pid=9 + rank * pid_step), rank, offset_ns=rank // 2 * skew_ns)
        document["traceEvents"].append(
            span("cpu_op", f"of {rank}", 2 * MS + rank // 2 * skew_ns, 1)
        )
        save(tmp_path / name.format(node=rank // 2, local=rank % 2, rank=rank), document)
    result = merged(tmp_path)
    assert [only(result.timeline.slices(f"of {r}"))["rank"] for r in range(4)] == [0, 1, 2, 3]
    assert (result.column("kernels"), len(result.collectives())) == ([48] * 4, 24)
    assert "the ranks in the names were not used" in only(result.warnings)


def test_two_runs_with_ranks_that_count_within_hosts_stay_two_runs(tmp_path):
    for number in range(2):
        for rank in range(4):
            document = unranked(Job(4, pid=9 + number), rank, offset_ns=number * HOUR)
            save(tmp_path / f"run{number}/node{rank // 2}_rank{rank % 2}.json", document)
    assert "2 unrelated runs" in refusal(tmp_path)


def test_traces_in_subfolders_that_are_passed_over_are_told(tmp_path):
    save(tmp_path / "0.json", lone(0, 2))
    save(tmp_path / "logs/train.log", b"loss 0.1\n")
    save(tmp_path / "node1/deep/1.json", lone(1, 2))
    assert "node1/deep/1.json and any like it were left out" in merged(tmp_path).warnings[0]
    result = merged(tmp_path, tmp_path / "node1")
    assert (result.column("rank"), result.warnings) == ([0, 1], [])


def test_subfolders_too_large_to_search_are_told(tmp_path):
    save(tmp_path / "0.json", lone())
    for number in range(200):
        save(tmp_path / f"logs/{number}.log", b"loss 0.1\n")
    assert merged(tmp_path).warnings == []
    save(tmp_path / "node1/1.json", lone(1))
    assert "too large to search" in only(merged(tmp_path).warnings)


def test_a_subfolder_that_cannot_be_read_is_told(tmp_path):
    for rank in range(2):
        save(tmp_path / f"rank{rank}/trace.json", lone(rank))
    (tmp_path / "rank1").chmod(0)
    without_privileges = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    done = run([*without_privileges, COLLECTOR, "report", tmp_path])
    (tmp_path / "rank1").chmod(0o700)
    assert f"left out: cannot read {tmp_path}/rank1: Permission denied" in done.stderr


def test_ranks_on_the_events_win_over_a_header_only_if_there_are_several(tmp_path):
    def labelled(rank, label):
        return [e | {"args": e["args"] | {"rank": label}} for e in Job().trace(rank)["traceEvents"]]

    joined = pytorch(labelled(0, 0) + labelled(1, 1), 0, 2, host_name="a")
    result = merged(save(tmp_path / "t", joined))
    assert (result.column("kernels"), len(result.collectives())) == ([48, 48], 24)
    assert result.column("host") == ["a", None]
    assert merged(save(tmp_path / "t", pytorch(labelled(1, 0), 1, 2))).column("rank") == [1]
