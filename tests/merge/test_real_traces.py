"""Public traces of other tools, with answers that were worked out apart from this project."""

import csv
import gzip
import json
import os
import statistics
from collections import Counter
from decimal import Decimal

import pytest

from foreign_traces import Us, save
from harness import COLLECTOR, report_of, run
from merging import SHARED, merged, needs_shared, refusal

pytestmark = needs_shared

TRACES = SHARED / "traces"
DDP = TRACES / "kineto-ddp-4rank"


def cases_of(table, name_column):
    """One for each row. Without the table there are none, and pytest shows the test as skipped."""
    lines = table.read_text().splitlines() if table.exists() else []
    return [pytest.param(row, id=row[name_column]) for row in csv.DictReader(lines, delimiter="\t")]


def kernel_totals(report):
    return [str(sum(rank[key] for rank in report["ranks"])) for key in ("kernels", "kernel_ns")]


@pytest.mark.parametrize("row", cases_of(TRACES / "index.tsv", "file"))
def test_kernels_are_counted_exactly(row, tmp_path):
    if not row["kernels"]:
        assert "is not a trace" in refusal(TRACES / row["file"])
        return
    out = tmp_path / "out.json.gz"
    run([COLLECTOR, "merge", TRACES / row["file"], "--out", out])
    assert kernel_totals(report_of(out)) == [row["kernels"], row["kernel_ns"]]
    run([SHARED / "tools/check-timeline", out])
    if os.environ.get("WITH_PERFETTO"):
        run([SHARED / "tools/perfetto-sql", out])
        count = "select count(*) from slice where category = 'kernel'"
        assert run([SHARED / "tools/perfetto-sql", out, count]).stdout.strip() == row["kernels"]


@pytest.mark.parametrize("row", cases_of(SHARED / "awkward/expected.tsv", "input"))
def test_awkward_inputs(row):
    path = SHARED / "awkward" / row["input"]
    if row["outcome"] == "refuse":
        assert row["input"] in refusal(path)
        return
    result = merged(path)
    assert kernel_totals(result.report) == [row["kernels"], row["kernel_ns"]]
    assert (len(result.report["ranks"]), bool(result.warnings)) == (
        int(row["ranks"]),
        row["outcome"] == "warn",
    )


def test_every_slice_and_argument_of_a_pytorch_trace_survives():
    path = TRACES / "kineto-modern/h100_bert_small.json.gz"
    original = json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal)
    result = merged(path)
    found = {
        (e["name"], e["cat"], result.unix_ns(e), e.get("dur")): e["args"]
        for e in result.timeline.slices() + result.timeline.marks()
    }
    events = [event for event in original["traceEvents"] if event["ph"] in "Xi"]
    assert len(events) == result.report["ranks"][0]["events"]
    for e in events:
        start = original["baseTimeNanoseconds"] + int(e["ts"] * 1000)
        assert (
            e.get("args", {}).items()
            <= found[e["name"], e.get("cat", ""), start, e.get("dur")].items()
        )


def check_ddp(result):
    assert result.column("comm_ns") == [64471378, 46984875, 49845198, 3591089]
    assert result.column("compute_ns") == [47634473, 43711434, 43631110, 42112324]
    overlaps = [round(100 * r["overlap_ns"] / r["comm_ns"], 2) for r in result.report["ranks"]]
    assert overlaps == [36.30, 20.55, 20.19, 5.77]
    matches = result.collectives()
    assert Counter(match[0]["args"]["op"] for match in matches) == {"allreduce": 15, "broadcast": 6}
    assert [(len(match), match[-1]["rank"]) for match in matches] == [(4, 3)] * 21
    large = [r["bus_bytes_per_s"] for r in result.report["collectives"] if (r["bytes"] or 0) > 20e6]
    return matches, large


@pytest.fixture(scope="module")
def ddp():
    return merged(DDP, "--categories", "kernel")


def test_the_answers_of_the_four_rank_job(ddp):
    matches, large = check_ddp(ddp)
    ends = [[e["end"] for e in match] for match in matches if match[0]["args"]["op"] == "allreduce"]
    assert statistics.median(max(each) - min(each) for each in ends) == 7842
    assert statistics.median(large) == pytest.approx(126.15e9, rel=0.02)


@pytest.mark.parametrize("stripped", [False, True], ids=["whole", "only kernels' names"])
@pytest.mark.parametrize(
    "shifts_ns", [(0, 10**6, -(10**6), 2 * 10**6), (0, 3600 * 10**9, 10**9, -3599 * 10**9)]
)
def test_its_ranks_come_back_from_separate_hosts(ddp, tmp_path, shifts_ns, stripped):
    for rank, shift_ns in enumerate(shifts_ns):
        document = json.loads(
            gzip.decompress((DDP / f"rank{rank}.json.gz").read_bytes()), parse_float=Decimal
        )
        kept = ("kernel",) if stripped else ("kernel", "cuda_runtime", "user_annotation")
        document["traceEvents"] = [e for e in document["traceEvents"] if e.get("cat") in kept]
        for event in document["traceEvents"]:
            event["ts"], event["dur"] = (
                Us(int(event["ts"] * 1000) + shift_ns),
                Us(int(event["dur"] * 1000)),
            )
            if stripped and "Collective name" in event["args"]:
                event["name"], event["args"] = f"ncclKernel_{event['args']['Collective name']}", {}
        save(tmp_path / f"{rank}.json", document | {"host_name": f"node{rank}"})
    result = merged(tmp_path, "--categories", "kernel")
    _, large = check_ddp(result)
    assert stripped or large == check_ddp(ddp)[1]
    for rank in range(4):
        off_ns = result.unix_ns(result.timeline.slices(rank=rank)[0]) - ddp.unix_ns(
            ddp.timeline.slices(rank=rank)[0]
        )
        print(f"rank {rank} is off by {off_ns} ns")
        assert abs(off_ns) <= min(25_000, result.report["clocks"][rank]["error_ns"])
    assert result.column("wait_ns") == pytest.approx(ddp.column("wait_ns"), rel=0.02)


@pytest.mark.parametrize(
    ("name", "totals"),
    [
        ("h100_2gpu_1s", {"HtoD": (450, 50950507584), "DtoH": (4, 18), "DtoD": (450, 59368472576)}),
        ("mfu_2gpu_before", {"HtoD": (34, 272), "DtoD": (986, 8046134272)}),
    ],
)
def test_each_process_of_an_nsys_export_is_a_rank_with_half_the_copies(name, totals):
    timeline = merged(TRACES / f"nsys/{name}.sqlite", "--categories", "gpu_memcpy").timeline
    for rank in range(2):
        for kind, (count, size) in totals.items():
            sizes = [e["args"]["bytes"] for e in timeline.slices(rank=rank) if kind in e["name"]]
            assert (len(sizes) * 2, sum(sizes) * 2) == (count, size)


def test_mpi_as_nvtx_ranges():
    timeline = merged(TRACES / "nsys/saxpy-mpi-cuda_nsys_perlmutter0.sqlite").timeline
    assert len(timeline.slices(cat="mpi", rank=0)) == 17
    assert sum(event["end"] - event["start"] for event in timeline.slices("MPI_Send")) == 136342959


def test_remote_fetches_of_tensorflow():
    result = merged(TRACES / "tensorflow1/timeline_client.json")
    assert (result.column("fetches"), sum(result.column("fetch_ns"))) == ([3, 2, 2], 1053000)
    assert result.column("fetch_bytes") == [None] * 3


def test_ranks_of_horovod():
    assert merged(TRACES / "horovod/horovod_timeline_8rank.json").column("rank") == [
        0,
        1,
        2,
        4,
        5,
        6,
        7,
    ]
    assert merged(TRACES / "horovod/horovod_timeline_small.json").column("rank") == [0, 4, 5, 7]


@pytest.mark.parametrize(("folder", "runs"), [("kineto-2023", 2), ("kineto-modern", 6)])
def test_unrelated_jobs_in_one_folder_are_told_apart(folder, runs):
    """The two traces of vLLM are windows of one process, two minutes apart."""
    assert f"{runs} unrelated runs" in refusal(TRACES / folder)
