"""Who is who in other tools' traces, and which of them are one run."""

import gzip
import shutil

import pytest

from harness import COLLECTOR, run
from merging import merged, only, refusal
from samples import BASE_NS, MS, Job, encoded, kernel, launch, pytorch, save, span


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
