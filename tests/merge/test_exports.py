"""The formats for other viewers, read back and loaded by their real consumers.

VIEWERS_PYTHON names a Python that has xprof, HolisticTraceAnalysis, pandas 2 and jax.
"""

import gzip
import json
import os
import random
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest

import foreign_traces
import xspace
from foreign_traces import BASE_NS, MS, Job, save, span
from gpu_host import gpu_host
from harness import (
    COLLECTOR,
    PROGRAMS,
    ROOT,
    Timeline,
    lines_starting,
    need,
    report_of,
    run,
    trace,
)
from merging import SHARED, merged, needs_shared, only, refusal
from nccl_script import Script, collective

PERFETTO = SHARED / "tools/perfetto-sql"
VIEWERS_PYTHON = os.environ.get("VIEWERS_PYTHON")
FORMS = ("t.pftrace", "tb", "t.ranks")

needs_viewers = pytest.mark.skipif(
    not VIEWERS_PYTHON, reason="VIEWERS_PYTHON names no Python with xprof, HTA and jax"
)


def merge(directory, *arguments, check=True):
    return run([COLLECTOR, "merge", *arguments], directory, check=check)


@dataclass
class Exported:
    directory: Path

    def __truediv__(self, name):
        return self.directory / name

    @cached_property
    def timeline(self):
        return Timeline(self / "t.json")

    @cached_property
    def drawn(self):
        return self.timeline.slices() + self.timeline.marks()


def export(directory, source):
    merge(directory, source, "--out", "t.json", "--logdir", "tb", "--split-ranks")
    merge(directory, source, "--out", "t.pftrace")
    return Exported(directory)


def nccl_job(directory):
    """Each of three ranks computes for 1 ms of each of four all-reduces of 2 ms."""
    script = Script(3)
    script.communicator(1, [0, 1, 2])
    for now in range(MS, 17 * MS, 4 * MS):
        for rank in range(3):
            script.launch(rank, 1, [(collective("AllReduce", 10**6), now, now + 2 * MS)])
            script.kernel(rank, "gemm", now + MS, now + 3 * MS)
    script.save(directory)
    trace(directory, [need(PROGRAMS / "nccl_player"), 5], 3, gpu_host())
    return directory / "cluster_trace.store"


def mpi_job(directory):
    trace(directory, [need(PROGRAMS / "gpu_mpi")], 2, gpu_host())
    return directory / "cluster_trace.store"


def staged_copy(directory):
    trace(directory, [need(PROGRAMS / "gpu_transfers"), "staged_in_pieces"], env=gpu_host())
    return directory / "cluster_trace.store"


def awkward(directory):
    name = 'a "b"\n\\ é\U0001f600'
    values = {"": "", "text": "[1]", "list": [1, {"a": None}], "no": False, "real": 0.1, "low": -5}
    events = [span("app", name, 1000, 500, **values), span("", "", 1000, 500, big=2**64)]
    events += [span("app", "beside", 1200, 900, whole=2.0), span("app", "empty", 1500, 0)]
    return save(directory / "in.json", events)


def sample(name):
    return lambda directory: save(directory / "in.json", foreign_traces.DOCUMENTS[name]())


def shared(name):
    return lambda _: need(SHARED / "traces" / name)


SOURCES = {
    "nccl": nccl_job,
    "mpi": mpi_job,
    "staged": staged_copy,
    "awkward": awkward,
    "chrome": sample("chrome"),
    "kineto": sample("kineto"),
    "nsys": lambda directory: foreign_traces.nsys(directory / "in.sqlite"),
    "bert": shared("kineto-modern/h100_bert_small.json.gz"),
    "ddp": shared("kineto-ddp-4rank"),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    made = {}

    def of(name):
        if name not in made:
            directory = tmp_path_factory.mktemp(name)
            made[name] = export(directory, SOURCES[name](directory))
        return made[name]

    return of


def contents(timeline):
    def text(event):
        shown = {key: event[key] for key in ("ph", "rank", "track", "cat", "name", "start", "end")}
        args = json.loads(json.dumps(event["args"], default=float), parse_float=float)
        return json.dumps([shown, args], sort_keys=True)

    return sorted(text(event) for event in timeline.slices() + timeline.marks())


def counters(timeline):
    events = (event for event in timeline.events if event["ph"] == "C")
    return sorted((e["name"], e["ts"], k, float(v)) for e in events for k, v in e["args"].items())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["nccl", "mpi", "awkward", "chrome", "kineto", "nsys", "bert"])
def test_an_export_reads_back_as_the_timeline_that_it_was(exported, tmp_path, name, form):
    result = exported(name)
    done = merge(tmp_path, result / form, "--out", "again.json")
    merge(tmp_path, result / "t.json", "--out", "expected.json")
    again, expected = Timeline(tmp_path / "again.json"), Timeline(tmp_path / "expected.json")

    assert contents(again) == contents(expected)
    assert len(contents(again)) == len(result.drawn) > 0
    assert again.header == expected.header, done.stderr
    assert again.document["baseTimeNanoseconds"] == expected.document["baseTimeNanoseconds"]
    if form != "tb":
        assert len(again.flows()) == len(expected.flows())
    if form == "t.pftrace":
        assert counters(again) == counters(expected)
        assert report_of(result / form) == report_of(result / "t.json")


def perfetto(path, query):
    return run([PERFETTO, path, query]).stdout.splitlines()


@needs_shared
@pytest.mark.parametrize("name", ["nccl", "mpi", "staged", "awkward", "chrome", "bert"])
def test_perfetto_loads_every_slice_arrow_and_counter(exported, name):
    result = exported(name)
    rows = perfetto(
        result / "t.pftrace",
        """select 'slice', p.name, t.name, s.ts, s.dur, hex(coalesce(s.name, '')) from slice s
             join thread_track k on k.id = s.track_id join thread t using (utid)
             join process p using (upid)
           union all select 'flow', o.ts, o.dur, i.ts, i.dur, 0 from flow
             join slice o on o.id = slice_out join slice i on i.id = slice_in
           union all select 'match', count(*), total(int_value), 0, 0, 0 from slice
             join args using (arg_set_id) where key = 'debug.match'
           union all select 'counters', count(*), 0, 0, 0, 0 from counter
           union all select 'error', name, 0, 0, 0, 0 from stats
             where value > 0 and severity in ('error', 'data_loss')""",
    )
    hosts = {row["rank"]: row["host"] or "unknown" for row in result.timeline.header["ranks"]}
    matches = [event["args"]["match"] for event in result.drawn if "match" in event["args"]]

    def times(event):
        return event["start"], event["end"] - event["start"]

    def place(event):
        return f"rank {event['rank']} ({hosts[event['rank']]})", event["track"]

    expected = [
        ("slice", *place(e), *times(e), e["name"].encode().hex().upper()) for e in result.drawn
    ]
    expected += [("flow", *times(a), *times(b), 0) for a, b in result.timeline.flows()]
    expected += [("match", len(matches), sum(matches), 0, 0, 0)]
    expected += [("counters", len(counters(result.timeline)), 0, 0, 0, 0)]
    assert sorted(rows) == sorted("\t".join(map(str, row)) for row in expected)


def consumer(name, path):
    done = run([VIEWERS_PYTHON, ROOT / "tests/programs/load_export.py", name, path])
    return json.loads(done.stdout.splitlines()[-1])


@needs_viewers
@pytest.mark.heavy
@pytest.mark.parametrize("name", ["nccl", "mpi", "bert", "ddp"])
def test_xprof_shows_every_event_and_counts_every_kernel(exported, tmp_path, name):
    result = exported(name)
    shown = consumer("xprof", shutil.copytree(result / "tb", tmp_path / "tb"))
    kernels = [event for event in result.timeline.slices(cat="kernel") if event["dur"]]

    assert len(shown["events"]) == len(result.timeline.header["ranks"])
    for rank, events in enumerate(shown["events"].values()):
        drawn = [[e["name"], e["start"]] for e in result.drawn if e["rank"] == rank]
        assert sorted(events) == sorted(drawn)
    assert sum(row["occurrences"] for row in shown["kernels"]) == len(kernels)
    total_us = sum(row["total_duration_us"] for row in shown["kernels"])
    assert total_us == pytest.approx(float(sum(event["dur"] for event in kernels)))
    if name == "bert":
        assert {(row["grid_dim"], row["registers_per_thread"]) for row in shown["kernels"]} == {
            (",".join(map(str, e["args"]["grid"])), e["args"]["registers per thread"])
            for e in kernels
        }


@needs_viewers
@pytest.mark.heavy
@pytest.mark.parametrize("name", ["nccl", "ddp"])
def test_holistic_trace_analysis_loads_every_slice_and_analyses_them(exported, name):
    result = exported(name)
    loaded = consumer("hta", result / "t.ranks")
    slices = [event for event in result.timeline.slices() if event["cat"] != "Trace"]

    assert loaded["events"] == Counter(str(event["rank"]) for event in slices)
    if name == "nccl":
        assert [row["compute_time(us)"] for row in loaded["breakdown"]] == [
            pytest.approx(8000, abs=8)
        ] * 3
        assert [row["comp_comm_overlap_pctg"] for row in loaded["overlap"]] == [
            pytest.approx(50, abs=0.2)
        ] * 3
        return
    # It rounds each kernel to whole microseconds, which fall otherwise once they are aligned.
    original = consumer("hta", SHARED / "traces/kineto-ddp-4rank")
    for table in ("breakdown", "overlap"):
        assert loaded[table] == [pytest.approx(row, rel=0.005) for row in original[table]]


@needs_viewers
@pytest.mark.heavy
def test_a_profile_that_jax_wrote_is_read_as_jax_reads_it(tmp_path):
    events = consumer("jax", tmp_path)
    result = merged(tmp_path)
    ours = sorted((e["name"], e["end"] - e["start"]) for e in result.timeline.slices())

    assert not result.warnings
    assert [name for name, _ in ours] == sorted(name for name, _ in events)
    assert sum(length for _, length in ours) == pytest.approx(
        sum(length for _, length in events), abs=len(events)
    )
    assert [e["args"]["step_number"] for e in result.timeline.slices("train")] == [0, 1, 2]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_xspace_of_tensorflow_is_known_by_its_content(tmp_path, pack):
    (tmp_path / "profile").write_bytes(pack(xspace.profile()))
    result = merged(tmp_path / "profile")
    timeline = result.timeline
    kernel, step = only(timeline.slices(cat="kernel")), only(timeline.slices("train"))

    assert not result.warnings
    assert (result.column("host"), result.column("kernel_ns")) == (["node7"], [4321])
    assert (result.unix_ns(kernel), kernel["track"]) == (BASE_NS + 2000, "GPU 1 stream 14")
    assert [(a["name"], b["name"]) for a, b in timeline.flows()] == [
        ("cuLaunchKernel", "volta_sgemm")
    ]
    assert step["args"] == {"step_number": 7, "step_num": 7, "rate": 0.5, "why": "warm"}
    assert only(timeline.slices(cat="gpu_memcpy"))["args"]["bytes"] == 64
    assert only(timeline.slices("MatMul"))["args"] == {"long_name": "dense/MatMul:MatMul"}


def test_each_host_of_a_logdir_is_a_rank_and_its_json_twin_is_passed_over(tmp_path):
    folder = tmp_path / "plugins/profile/run"
    save(folder / "a.trace.json.gz", foreign_traces.tensorflow2())
    (folder / "a.xplane.pb").write_bytes(xspace.profile("a"))
    (folder / "b.xplane.pb").write_bytes(xspace.profile("b").replace(b"train", b"learn"))
    result = merged(tmp_path)
    assert (result.column("host"), result.column("events")) == (["a", "b"], [5, 5])


def test_a_malformed_event_of_an_xspace_costs_only_itself(tmp_path):
    bad = xspace.field(4, b"\x0f\xff\xff")
    data = xspace.profile(malformed=bad)
    (tmp_path / "a.xplane.pb").write_bytes(data)
    result = merged(tmp_path)
    assert result.column("events") == [5]
    assert f"at byte {data.index(bad)}: the protobuf is malformed" in only(result.warnings)


def test_an_xspace_that_is_cut_short_keeps_the_events_whose_names_are_gone(tmp_path):
    data = xspace.profile()
    (tmp_path / "a.xplane.pb").write_bytes(data[: data.index(b"volta_sgemm")])
    result = merged(tmp_path)
    assert (result.column("host"), result.column("events")) == (["a"], [5])
    assert result.timeline.slices("train") and result.timeline.slices("event 2")
    assert "cut short" in only(result.warnings)


def binary_files(exported):
    result = exported("kineto")
    ours = only(list((result / "tb").rglob("*.xplane.pb")))
    return xspace.profile(), ours.read_bytes(), (result / "t.pftrace").read_bytes()


def test_no_cut_or_changed_byte_of_a_protobuf_crashes_the_reader(exported, tmp_path):
    chance, outcomes = random.Random(1), Counter()
    for data in binary_files(exported):
        for turn in range(60):
            at = chance.randrange(len(data))
            rest = b"" if turn % 3 == 0 else chance.randbytes(1) + data[at + 1 :]
            (tmp_path / "in").write_bytes(data[:at] + rest)
            done = merge(tmp_path, "in", "--out", f"{outcomes.total()}.json", check=False)
            assert done.returncode == 0 or done.stderr.startswith("error: "), done.stderr
            outcomes[done.returncode] += 1
    assert set(outcomes) == {0, 1}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Its texts are more than a table of interned ones may hold, inside one long slice."""
    chance = random.Random(1)
    events = [span("app", "all", 0, 10**7)]
    events += [
        span("app", f"n{i % 7}", 1000 * i, 500, text=chance.randbytes(1500).hex())
        for i in range(1, 3500)
    ]
    directory = tmp_path_factory.mktemp("large")
    return export(directory, save(directory / "in.json", events))


def test_names_and_slices_outlast_blocks_and_full_tables(large, tmp_path):
    for form in ("t.pftrace", "tb"):
        merge(tmp_path, large / form, "--out", "again.json", "--memory", "1M")
        assert contents(Timeline(tmp_path / "again.json")) == contents(large.timeline)


@needs_shared
def test_perfetto_follows_the_tables_as_they_start_afresh(large):
    query = "select name, extract_arg(arg_set_id, 'debug.text') from slice where ts order by ts"
    expected = [f"{e['name']}\t{e['args']['text']}" for e in large.timeline.slices()[1:]]
    assert perfetto(large / "t.pftrace", query) == expected


@pytest.mark.parametrize(("rest", "cause"), [(0, "cut short"), (1, "compressed data is damaged")])
def test_a_damaged_pftrace_keeps_what_came_before(large, tmp_path, rest, cause):
    data = (large / "t.pftrace").read_bytes()
    half = len(data) // 2
    (tmp_path / "in").write_bytes(data[:half] + (bytes(9) + data[half + 9 :]) * rest)
    done = merge(tmp_path, "in", "--out", "out.json")
    timeline = Timeline(tmp_path / "out.json")

    assert cause in only(lines_starting("warning:", done.stderr))
    assert 1500 < len(timeline.slices()) < 1751
    assert only(timeline.slices("all"))["args"] == {"unfinished": True}


def test_a_rank_goes_on_in_another_xplane_past_the_limit(large, tmp_path):
    merge(tmp_path, large / "t.json", "--logdir", "tb", "--xplane-size", "3M", "--memory", "1M")
    files = sorted((tmp_path / "tb").rglob("*.xplane.pb"))
    merge(tmp_path, "tb", "--out", "again.json")

    assert [path.name for path in files[:2]] == ["rank0.xplane.pb", "rank0_part2.xplane.pb"]
    assert max(path.stat().st_size for path in files) < 3.01 * 2**20
    assert contents(Timeline(tmp_path / "again.json")) == contents(large.timeline)
    files[1].unlink()
    assert "the file before" in merge(tmp_path, "tb", "--out", "part.json").stderr
    done = merge(tmp_path, "tb", "--logdir", "x", "--xplane-size", "2G", check=False)
    assert (done.returncode, "cannot reach 2 GiB" in done.stderr) == (1, True)


def test_a_job_can_write_its_timeline_as_pftrace_and_the_advice_holds(tmp_path):
    for _ in range(2):
        job = trace(tmp_path, [need(PROGRAMS / "gpu_mpi")], 2, gpu_host(), ["-o", "run.pftrace"])
    assert "collector report " in job.stderr
    assert report_of(tmp_path / "run.pftrace") == report_of(tmp_path / "run.store")
    assert report_of(tmp_path / "run.1.pftrace") == report_of(tmp_path / "run.1.store")


@pytest.fixture
def traces(tmp_path):
    return Job(ranks=3).save(tmp_path / "in", offset_ns=[0, 5 * MS, -3 * MS])


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


RANK_FILES = [f"rank{rank}.aligned.json.gz" for rank in range(3)]


def test_the_files_of_ranks_are_aligned_and_each_holds_its_own(tmp_path, traces):
    merge(tmp_path, traces, "--split-ranks", "--out", "new/ranks/")
    assert names_in(tmp_path) == ["in", "new"]
    assert names_in(tmp_path / "new/ranks") == RANK_FILES
    shifts = []
    for rank, name in enumerate(RANK_FILES):
        document = json.loads(gzip.decompress((tmp_path / "new/ranks" / name).read_bytes()))
        slices = [event for event in document["traceEvents"] if event["ph"] == "X"]
        assert document["distributedInfo"] == {"rank": rank, "world_size": 3}
        assert {event["pid"] for event in slices} == {rank + 1}
        shifts += [event["ts"] * 1000 - event["args"]["true_ns"] for event in slices]
    assert max(shifts) - min(shifts) < 20_000


def test_some_of_those_files_give_their_ranks_and_name_the_others(tmp_path, traces):
    merge(tmp_path, traces, "--split-ranks")
    files = [tmp_path / "cluster_trace.ranks" / name for name in RANK_FILES]
    result = merged(files[2], files[0], files[0])

    assert names_in(tmp_path) == ["cluster_trace.ranks", "in"]
    assert result.column("rank") == [0, 2]
    assert result.column("kernels") == [48, 48]
    assert any("rank 1: no file was given" in line for line in result.warnings)


def test_a_folder_with_a_timeline_and_its_exports_counts_them_once(tmp_path, traces):
    (tmp_path / "out").mkdir()
    merge(tmp_path / "out", traces, "--out", "t.json", "--split-ranks", "--logdir", "tb")
    expected = report_of(traces)
    assert report_of(tmp_path / "out") == expected
    (tmp_path / "out/t.json").unlink()
    assert report_of(tmp_path / "out") == expected


def test_files_of_different_runs_are_not_mixed(tmp_path, traces):
    merge(tmp_path, traces, "--split-ranks", "--out", "a")
    merge(tmp_path, traces, "--split-ranks", "--out", "b", "--steps", "4")
    message = refusal(tmp_path / "a" / RANK_FILES[0], tmp_path / "b" / RANK_FILES[1])
    assert "separate timelines" in message


def test_earlier_exports_are_kept_and_never_mixed_in(tmp_path, traces):
    options = ["--split-ranks", "--out", "ranks", "--logdir", "tb"]
    (tmp_path / "ranks").mkdir(0o700)
    merge(tmp_path, traces, *options)
    done = merge(tmp_path, traces, *options, "--ranks", "1")
    runs = sorted((tmp_path / "tb/plugins/profile").iterdir())

    assert "the earlier files are now in ranks.1" in done.stderr
    assert (tmp_path / "ranks").stat().st_mode & 0o777 == 0o700
    assert names_in(tmp_path / "ranks") == [RANK_FILES[1]]
    assert names_in(tmp_path / "ranks.1") == RANK_FILES
    assert [len(names_in(folder)) for folder in runs] == [3, 1]
    assert names_in(tmp_path / "tb") == ["plugins"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--split-ranks", "--out", "in"], "in holds other files"),
        (["--split-ranks", "--out", "in/0.json/x"], "Not a directory"),
        (["--logdir", "in/0.json"], "give --logdir a place"),
        (["--logdir", "tb", "--out", "t.pb"], "or in .pftrace"),
        (["--capture", "1"], "--capture chooses among the captures of a store"),
    ],
)
def test_a_wrong_request_is_refused_and_leaves_nothing(tmp_path, traces, options, message):
    done = merge(tmp_path, traces, *options, check=False)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    assert (names_in(tmp_path), len(names_in(traces))) == (["in"], 3)


def test_a_failed_write_leaves_no_part_of_any_output(large, tmp_path):
    limited = ["bash", "-c", 'trap "" XFSZ; ulimit -f 2000; exec "$@"', "-"]
    options = ["--out", "t.pftrace", "--split-ranks", "--logdir", "tb"]
    done = run([*limited, COLLECTOR, "merge", large / "t.json", *options], tmp_path, check=False)
    assert (done.returncode, "File too large" in done.stderr) == (1, True)
    assert [path for path in tmp_path.rglob("*") if path.is_file() or "tmp" in path.name] == []


def test_a_pftrace_of_another_tool_is_neither_read_nor_replaced(tmp_path, traces):
    theirs = xspace.field(1, xspace.field(8, 1000), xspace.field(10, 1))
    (tmp_path / "t.pftrace").write_bytes(theirs)
    assert "traceconv json" in refusal(tmp_path / "t.pftrace")
    assert "another tool's trace" in merge(tmp_path, traces, "-o", "t.pftrace", check=False).stderr
    assert (tmp_path / "t.pftrace").read_bytes() == theirs
