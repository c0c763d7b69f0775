"""Each of the other tools' formats."""

import gzip
import json
from collections import Counter

import pytest

import foreign_traces
from foreign_traces import BASE_NS, kernel, pytorch, save, span
from harness import BUILD, COLLECTOR, Timeline, need_program, report_of, run
from merging import FIXTURES, merged, only


def merged_sample(tmp_path, make, name="trace"):
    return merged(save(tmp_path / name, make()))


def arrows(timeline):
    return sorted((start["name"], end["name"]) for start, end in timeline.flows())


def test_pytorch_keeps_every_event_and_argument(tmp_path):
    result = merged_sample(tmp_path, foreign_traces.kineto)
    timeline = result.timeline
    assert result.warnings == []
    assert result.column("events") == [9]
    gemm = only(timeline.slices("gemm"))
    assert (result.unix_ns(gemm), gemm["end"] - gemm["start"]) == (BASE_NS + 5001, 7003)
    assert (gemm["track"], gemm["args"]["grid"]) == ("GPU 0 stream 7", [4, 1, 1])
    assert only(timeline.slices("aten::mm"))["args"] == {
        "Input Dims": [[8, 16], []],
        "big": 10159970886766084423,
        "op (original)": "send",
        "match (original)": 5,
    }
    assert only(timeline.slices("hipMemcpyAsync"))["args"]["src"] == "0x7f00"
    assert only(timeline.slices("MmBackward"))["track"] == "thread 4101 (autograd)"
    assert only(timeline.slices("forward"))["track"] == "GPU 0 stream 7 ranges"
    assert only(timeline.marks("[memory]"))["args"] == {"Bytes": 512}
    assert only(timeline.document["sources"])["header"]["deviceProperties"] == [{"name": "a GPU"}]
    assert arrows(timeline) == [
        ("aten::mm", "MmBackward"),
        ("cudaLaunchKernel", "gemm"),
        ("hipMemcpyAsync", "Memcpy HtoD (Pinned -> Device)"),
    ]
    link = only(result.report["device_links"])
    assert (link["src"], link["path"], link["bytes"]) == ("host", "pinned", 4096)


def test_pytorch_of_2021_gets_todays_categories_and_one_track_for_a_thread(tmp_path):
    events = [
        span("Operator", "aten::mm", 0, 9000, tid="5555"),
        span("Runtime", "cudaLaunchKernel", 1000, 1000, tid=5555, correlation=3),
        span("Kernel", "gemm", 3000, 0, 2, "stream 7", correlation=3),
    ]
    timeline = merged(save(tmp_path / "t", pytorch(events, world=0))).timeline
    assert [(e["cat"], e["track"]) for e in timeline.slices()] == [
        ("cpu_op", "thread 5555"),
        ("cuda_runtime", "thread 5555"),
        ("kernel", "GPU 2 stream 7"),
    ]
    assert arrows(timeline) == [("cudaLaunchKernel", "gemm")]


def test_unix_times_keep_their_nanoseconds(tmp_path):
    start = 1712195495406752797
    result = merged(
        save(tmp_path / "t", pytorch([kernel("a", start + 3 * i, 3, 0) for i in (0, 1)]))
    )
    assert [result.unix_ns(event) for event in result.timeline.slices()] == [start, start + 3]


def test_any_chrome_trace_keeps_ranges_flows_counters_and_unknown_phases(tmp_path):
    result = merged_sample(tmp_path, foreign_traces.chrome)
    timeline = result.timeline
    assert result.warnings == []
    assert [(e["name"], e["cat"], e["track"], e["start"], e["end"]) for e in timeline.slices()] == [
        ("outer", "app", "client: thread 1", 0, 8000),
        ("request", "net", "client: thread 1 ranges", 500, 11_000),
        ("inner", "app", "client: thread 1", 1000, 2000),
        ("served", "", "server: thread 1", 3000, 5000),
    ]
    assert only(timeline.slices("outer"))["args"] == {"why": "first", "result": "done"}
    assert only(timeline.slices("served"))["args"] == {"tts": 17}
    assert only(timeline.marks())["args"] == {"ph": "N", "id": "0x2"}
    assert only([e for e in timeline.events if e["ph"] == "C"])["args"] == {
        "depth": 3,
        "value": 0.5,
    }
    assert arrows(timeline) == [("inner", "served")]


def test_tensorflow_1_counts_a_kernel_once_and_joins_a_fetch_to_its_owner(tmp_path):
    result = merged_sample(tmp_path, foreign_traces.tensorflow1)
    assert result.column("host") == ["/job:worker/replica:0/task:0", "/job:ps/replica:0/task:0"]
    assert (result.column("kernels"), result.column("kernel_ns")) == ([1, 0], [5000, 0])
    assert len(result.timeline.slices("MatMul")) == 2
    assert only(result.timeline.slices(cat="gpu_memcpy"))["track"] == "GPU 1"
    assert (result.column("fetches"), result.column("fetch_bytes")) == ([1, 0], [4096, 0])
    assert arrows(result.timeline) == [("RecvTensor", "Add"), ("remote read", "RecvTensor")]
    link = only(result.report["links"])
    assert (link["src"], link["bytes"]) == ("/job:ps/replica:0/task:0", 4096)


def test_a_fetch_of_unknown_size_has_no_bytes(tmp_path):
    document = foreign_traces.tensorflow1()
    document["traceEvents"] = [e for e in reversed(document["traceEvents"]) if e["ph"] != "O"]
    result = merged(save(tmp_path / "t", document))
    assert (result.column("fetch_bytes"), result.report["links"]) == ([None, 0], [])


def test_tensorflow_2_takes_its_host_from_the_name_and_kernels_from_streams(tmp_path):
    result = merged_sample(tmp_path, foreign_traces.tensorflow2, "node.7.trace.json.gz")
    assert (result.column("host"), result.column("kernel_ns")) == (["node.7"], [4321])
    assert only(result.timeline.slices(cat="gpu_memcpy"))["args"]["bytes"] == 64
    assert arrows(result.timeline) == [("volta_sgemm", "volta_sgemm")]
    assert merged(tmp_path / "node.7.trace.json.gz", "--steps", "7").column("kernels") == [1]


def test_tensorflow_2_tells_copies_from_kernels_by_their_details(tmp_path):
    document = foreign_traces.tensorflow2()
    for number, (name, args) in enumerate(
        [
            ("CopyDeviceToDevice", {"memcpy_details": "kind:Unknown size:640 dest:2"}),
            ("FillBuffer", {"memset_details": "kind:device num_bytes:32"}),
            ("memcpy128", {"kernel_details": "regs:16"}),
        ]
    ):
        work = {"name": name, "dur": foreign_traces.Us(100), "args": args}
        document["traceEvents"].insert(
            4, foreign_traces.point("X", 9000 + number * 200, 1, 14, **work)
        )
    result = merged(save(tmp_path / "t", document))
    assert (result.column("kernels"), result.column("kernel_ns")) == ([2], [4421])
    for name, kind in [
        ("CopyDeviceToDevice", ("gpu_memcpy", 640)),
        ("FillBuffer", ("gpu_memset", 32)),
    ]:
        event = only(result.timeline.slices(name))
        assert (event["cat"], event["args"]["bytes"]) == kind


def test_counters_of_one_name_stay_apart_by_their_ids_and_processes(tmp_path):
    members = [{"id": "a"}, {"id": 7}, {"id2": {"local": "0x1"}}, {}, {"pid": 2}, {}]
    events = [
        foreign_traces.point("C", 1000 + value, name="q", args={"v": value}, **more)
        for value, more in enumerate(members)
    ]
    timeline = merged(save(tmp_path / "t", events)).timeline
    names = {e["args"]["v"]: e["name"] for e in timeline.events if e["ph"] == "C"}
    assert names == dict(enumerate(["q[a]", "q[7]", "q[0x1]", "q", "q (process 2)", "q"]))


@pytest.mark.parametrize("phases", ["BE", "be"])
def test_an_argument_on_both_ends_of_a_range_keeps_both_values(tmp_path, phases):
    nested = {"k": [1, {"x": 'a,"}\\'}]}
    begin = {"k": 1, 'q"': nested, "same": "s", "bytes": 8, "stream": 1, "device": "cpu", "b": 0}
    end = {"k": 2, 'q"': [], "same": "s", "bytes": 16, "stream": "main", "device": 3, "e": 0}
    events = [
        foreign_traces.point(phase, time, name="a", id=1, args=args)
        for phase, time, args in zip(phases, (1000, 2000), (begin, end), strict=True)
    ]
    kept = {f"{key} (begin)": begin[key] for key in ("k", 'q"', "bytes", "stream", "device")}
    args = only(merged(save(tmp_path / "t", events)).timeline.slices("a"))["args"]
    args.pop("async", None)
    assert args == {"id": 1, "b": 0} | end | kept


def test_paddles_profiler_loses_the_lengths_in_its_names(tmp_path):
    timeline = merged_sample(tmp_path, foreign_traces.paddle_profiler).timeline
    assert [e["name"] for e in timeline.slices()] == ["ProfileStep#2", "launch", "fold[3]"]
    assert arrows(timeline) == [("launch", "fold[3]")]


def test_paddles_timeline_is_in_nanoseconds_with_a_rank_for_each_trainer(tmp_path):
    result = merged_sample(tmp_path, foreign_traces.paddle_timeline)
    assert result.column("kernel_ns") == [8250, 41_501]
    assert only(result.timeline.slices(cat="gpu_memcpy"))["track"] == "GPU 2 stream 7"


def test_horovod_gives_each_rank_its_part_of_a_collective(tmp_path):
    text = foreign_traces.encoded(foreign_traces.horovod())[:-1] + b",\n"
    result = merged(save(tmp_path / "t", text))
    row = only(result.report["collectives"])
    assert (row["op"], row["library"], row["ranks"], row["bytes"]) == (
        "allreduce",
        "horovod",
        2,
        10240,
    )
    assert (result.column("wait_ns"), result.column("kernels")) == ([28_000, 0], [0, 0])
    assert {e["name"] for e in only(result.collectives())} == {"grad.w"}
    assert result.warnings == []


def test_nsight_systems(tmp_path):
    result = merged(*(foreign_traces.nsys(tmp_path / f"a b?{r}%.db", r) for r in (1, 0)))
    timeline = result.timeline
    assert (result.column("host"), result.column("kernels")) == (["node0", "node1"], [2, 2])
    gemm = only(timeline.slices("gemm(float*)", rank=0))
    assert (result.unix_ns(gemm), gemm["args"]["gridId"]) == (BASE_NS + 3000, 9)
    assert len(timeline.slices("cudaLaunchKernel", rank=0)) == 1
    assert only(timeline.slices("never popped", rank=0))["args"]["unfinished"]
    assert only(timeline.slices("poll", rank=0))["cat"] == "osrt_api"
    assert only(timeline.slices("forward", rank=0))["args"] == {"color": 255}
    assert len(timeline.marks("a mark")) == 2
    assert sorted(result.column("op", "collectives")) == ["alltoall", "barrier"]
    assert (result.report["unmatched"], only(result.report["links"])["bytes"]) == (0, 8)
    assert result.column("path", "device_links") == ["pageable"] * 2


def test_mpi_in_real_exports_of_nsight_systems_is_all_matched():
    result = merged(FIXTURES / "nsys")
    assert (result.column("rank"), result.report["unmatched"], result.warnings) == (
        [0, 1, 2, 3],
        0,
        [],
    )
    rows = Counter(
        (r["op"], r["ranks"], r["bytes"], r["count"]) for r in result.report["collectives"]
    )
    assert rows == {
        ("allreduce", 4, 400, 3): 1,
        ("allgather", 4, 40, 3): 1,
        ("broadcast", 4, 77, 3): 1,
        ("reduce", 4, 12, 3): 1,
        ("alltoall", 4, 20, 3): 1,
        ("barrier", 2, 0, 3): 2,
        ("allreduce", 2, 36, 3): 2,
    }
    messages = Counter(
        (s["rank"], r["rank"], r["args"]["bytes"]) for s, r in result.timeline.messages()
    )
    ring = {(rank, (rank + 1) % 4, size): 3 for rank in range(4) for size in (11, 1000)}
    assert messages == ring | {(0, 1, 200_000): 3, (2, 3, 200_000): 3}


def test_nvprof(tmp_path):
    result = merged(foreign_traces.nvprof(tmp_path / "out.nvvp"))
    has_names = "cudaLaunchKernel" in (BUILD / "merge/runtime_calls.inc").read_text()
    call = "cudaLaunchKernel" if has_names else "runtime call 211"
    assert [(e["name"], e["track"], e["start"], e["end"]) for e in result.timeline.slices()] == [
        ("forward", "thread 4294967294", 0, 2500),
        (call, "thread 4294967294", 1000, 2000),
        ("gemm(float*)", "GPU 0 stream 13", 3000, 4234),
        ("Memcpy DtoH (Device -> Pinned)", "GPU 0 stream 13", 5000, 6000),
    ]
    assert arrows(result.timeline) == [(call, "gemm(float*)")]


def zstd(tmp_path, data):
    (tmp_path / "plain").write_bytes(data)
    run([need_program("zstd"), "-qf", "plain", "-o", "packed"], tmp_path)
    return (tmp_path / "packed").read_bytes()


SAVINGS = {
    "gzip": lambda _, data: gzip.compress(data),
    "gzip in members": lambda _, data: (
        b"".join(map(gzip.compress, (data[:1], b"", data[1:]))) + bytes(9)
    ),
    "zstd": zstd,
    "zstd in frames": lambda folder, data: zstd(folder, data[:99]) + zstd(folder, data[99:]),
}
TEXT_SAVINGS = {
    "from Windows": lambda _, data: b"\xef\xbb\xbf" + data.replace(b"}, ", b"},\r\n"),
    "UTF-16": lambda _, data: data.decode().encode("utf-16"),
    "UTF-16 unmarked": lambda _, data: data.decode().encode("utf-16-be"),
    "sorted": lambda _, data: json.dumps(json.loads(data), indent="\t", sort_keys=True).encode(),
}


def essence(timeline):
    keys = ("rank", "start", "end", "name", "cat", "track")
    events = [[e[key] for key in keys] + [sorted(e["args"].items())] for e in timeline.slices()]
    return sorted(events, key=str), arrows(timeline), len(timeline.marks())


@pytest.mark.parametrize("saving", SAVINGS | TEXT_SAVINGS)
def test_a_trace_is_read_alike_however_it_was_saved(tmp_path, saving):
    document = foreign_traces.kineto()
    document["traceEvents"].append(span("cpu_op", "größe 🚀" * 3000, 0, 5))
    data = foreign_traces.encoded(document, ensure_ascii=False)
    result = merged(save(tmp_path / "saved", (SAVINGS | TEXT_SAVINGS)[saving](tmp_path, data)))
    assert result.warnings == []
    assert essence(result.timeline) == essence(merged(save(tmp_path / "t", data)).timeline)


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_database_may_be_compressed(tmp_path, saving):
    plain = foreign_traces.nvprof(tmp_path / "db")
    packed = save(tmp_path / "saved", SAVINGS[saving](tmp_path, plain.read_bytes()))
    assert report_of(packed) == report_of(plain)


@pytest.mark.parametrize("name", [*foreign_traces.DOCUMENTS, "job", "nsys"])
def test_merging_the_timeline_again_changes_nothing(tmp_path, name):
    if name == "job":
        foreign_traces.Job(3).save(tmp_path / "in", offset_ns=[0, 10**9, -(10**7)])
    elif name == "nsys":
        foreign_traces.nsys(tmp_path / "in")
    else:
        save(tmp_path / "in", foreign_traces.DOCUMENTS[name]())
    run([COLLECTOR, "merge", "in", "--out", "first.json"], tmp_path)
    run([COLLECTOR, "merge", "first.json", "--out", "again.json"], tmp_path)
    first, again = Timeline(tmp_path / "first.json"), Timeline(tmp_path / "again.json")
    assert essence(again) == essence(first)
    assert Counter(e["ph"] for e in again.events) == Counter(e["ph"] for e in first.events)
    assert (again.header, again.document["sources"]) == (first.header, first.document["sources"])


def test_little_memory_gives_the_same_timeline(tmp_path):
    foreign_traces.Job(3, range(300), "old").save(tmp_path / "in", offset_ns=[0, 10**9, 5])
    run([COLLECTOR, "merge", "in", "--out", "roomy.json"], tmp_path)
    run([COLLECTOR, "merge", "in", "--out", "tight.json", "--memory", "100K"], tmp_path)
    assert (tmp_path / "tight.json").read_bytes() == (tmp_path / "roomy.json").read_bytes()


def test_merge_never_replaces_another_tools_trace(tmp_path):
    before = save(tmp_path / "in/0.json", foreign_traces.kineto()).read_bytes()
    done = run([COLLECTOR, "merge", "in", "--out", "in/0.json"], tmp_path, check=False)
    assert done.returncode == 1 and "another tool's trace" in done.stderr
    assert (tmp_path / "in/0.json").read_bytes() == before
