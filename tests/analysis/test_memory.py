"""`collector memory`, on traces with planted allocations."""

import gzip
import json
import random
from itertools import accumulate

import pytest

import foreign_traces
from foreign_traces import naming, point, pytorch, save, span
from gpu_host import feed
from harness import COLLECTOR, TIMELINE, report_of, run
from merging import SHARED, needs_shared, only

US = 1000


def change(at, size, address=None, total=None, device=0, tid=4100):
    args = {"Device Type": int(device >= 0), "Device Id": device, "Bytes": size}
    if total is not None:
        args |= {"Addr": address, "Total Allocated": total, "Total Reserved": 2 * total}
    return point("i", at * US, 4100, tid, name="[memory]", args=args)


def op(name, start, length, cat="cpu_op", **options):
    return span(cat, name, start * US, length * US, **options)


def trace_of(folder, events):
    return save(folder / "trace.json", pytorch([op("start", 0, 1), *events]))


def output(*arguments):
    return run([COLLECTOR, "memory", *arguments]).stdout


def memory(path, *options):
    """Also checks that the timeline gives the same answer as its input."""
    answer = json.loads(output(path, "--format=json", *options))
    run([COLLECTOR, "merge", path, "--out", path.parent / TIMELINE])
    assert json.loads(output(path.parent / TIMELINE, "--format=json", *options)) == answer
    return answer


def columns(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def peaks(answer):
    return columns(answer["memory"], "device", "start_bytes", "peak_bytes", "end_bytes")


def holders(answer):
    return columns(answer["memory_holders"], "scope", "op", "allocations", "bytes")


def training():
    """1000 bytes are there before, of which 100 are freed. Address 2 is used twice."""
    events = [op("forward", 10, 50, "user_annotation"), op("aten::conv2d", 11, 10)]
    events += [op("aten::empty", 12, 2), op("aten::relu", 30, 10)]
    events += [op("MmBackward", 29, 60, tid=4101)]
    events += [change(13, 500, 1, 1500), change(15, 300, 2, 1800), change(16, -300, 2, 1500)]
    events += [change(25, -100, 9, 1400), change(31, 300, 2, 1700)]
    events += [change(70, 400, 3, 2100, tid=4101), change(80, -500, 1, 1600)]
    random.Random(1).shuffle(events)
    return events


def test_the_peak_is_held_by_what_was_not_freed_by_then(tmp_path):
    answer = memory(trace_of(tmp_path, training()))

    assert peaks(answer) == [("GPU 0", 1000, 2100, 1600)]
    assert columns(answer["memory"], "peak_at_ns", "reserved_bytes") == [(70 * US, 4200)]
    assert holders(answer) == [
        ("forward", "aten::conv2d", 1, 500),
        (None, "MmBackward", 1, 400),
        ("forward", "aten::relu", 1, 300),
        ("(before the trace)", None, None, 900),
    ]
    course = [row["bytes"] for row in answer["memory_course"]]
    assert course == [1500, 1800, 1500, 1400, 1700, 2100, 1600]
    assert answer["lacks"] == []


def test_holders_past_the_limit_are_summed(tmp_path):
    answer = memory(trace_of(tmp_path, training()), "--limit=1")

    assert holders(answer)[1] == ("(others)", None, 2, 700)


def test_without_totals_the_changes_are_summed_and_paired_by_size(tmp_path):
    events = [change(1, -50), op("a", 2, 2), change(3, 200), op("b", 5, 2), change(6, 200)]
    events += [change(8, -200), op("c", 9, 2), change(10, 300), change(12, -300)]
    answer = memory(trace_of(tmp_path, [*events, change(13, 8, device=-1)]))

    assert peaks(answer) == [("CPU", 0, 8, 8), ("GPU 0", 50, 500, 200)]
    assert holders(answer)[1:] == [(None, "c", 1, 300), (None, "a", 1, 200)]
    assert "no totals" in only(answer["lacks"])["text"]


def test_the_peak_can_be_the_start(tmp_path):
    answer = memory(trace_of(tmp_path, [change(5, -70, 1, 30)]))

    assert peaks(answer) == [("GPU 0", 100, 100, 30)]
    assert holders(answer) == [("(before the trace)", None, None, 100)]
    assert [row["bytes"] for row in answer["memory_course"]] == [100, 30]


def test_a_long_course_is_thinned_and_keeps_its_peak_trough_and_ends(tmp_path):
    totals = random.Random(2).choices(range(1000, 2000), k=20_000)
    totals[7777], totals[12_345] = 9000, 10
    steps = zip(totals, [0, *totals], strict=False)
    path = trace_of(tmp_path, [change(i, now - was, i, now) for i, (now, was) in enumerate(steps)])
    answer = memory(path)
    course = columns(answer["memory_course"], "at_ns", "bytes")

    assert 100 < len(course) <= 200
    assert course == sorted(course)
    assert all(totals[at // US] == size for at, size in course)
    assert {at // US for at, _ in course} >= {0, 7777, 12_345, 19_999}
    assert json.loads(output(path, "--format=json", "--memory=1M")) == answer


def test_paddle_names_its_places(tmp_path):
    args = {"place": "Place(gpu:3)", "addr": "64", "increase_bytes": 512, "current_allocated": 600}
    document = foreign_traces.paddle_profiler()
    document["traceEvents"].insert(0, point("i", US, name="[memory]", cat="Allocate", args=args))

    assert peaks(memory(save(tmp_path / "paddle.json", document))) == [("GPU 3", 88, 600, 600)]


def test_counters_give_a_course_but_no_holders(tmp_path):
    document = foreign_traces.tensorflow1()
    document["traceEvents"].append(naming(9, "Allocators"))
    for at, (name, size) in enumerate([("GPU_1_bfc", 5), ("GPU_1_bfc", 9), ("cuda_host_bfc", 2)]):
        counter = point("C", foreign_traces.BASE_NS + at * US, 9, name=name, cat="Memory")
        document["traceEvents"].append(counter | {"args": {name: size}})
    answer = memory(save(tmp_path / "tf.json", document))

    assert peaks(answer) == [("GPU 1", 5, 9, 9), ("cuda_host_bfc", 2, 2, 2)]
    assert answer["memory_holders"] == []
    assert "what held" in only(answer["lacks"])["text"]


def test_nsight_systems_allocations_belong_to_the_range_of_any_thread(tmp_path):
    process = 1 << 48 | 100 << 24
    keys = ("start", "address", "bytes", "memKind", "memoryOperationType")
    rows = [(10, 1, 700, 2, 0), (20, 2, 50, 1, 0), (30, 1, 700, 2, 1), (40, 3, 100, 2, 0)]
    tables = {
        "StringIds": [{"id": 0, "value": ""}],
        "NVTX_EVENTS": [
            {"start": 5, "end": 15, "eventType": 59, "text": "load", "globalTid": process | 7}
        ],
        "CUDA_GPU_MEMORY_USAGE_EVENTS": [
            dict(zip(keys, row, strict=True), globalPid=process, deviceId=1) for row in rows
        ],
    }
    answer = memory(foreign_traces.database(tmp_path / "report.sqlite", tables))

    assert peaks(answer) == [("CPU", 0, 50, 50), ("GPU 1", 0, 700, 100)]
    assert holders(answer) == [(None, None, 1, 50), ("load", None, 1, 700)]
    assert answer["lacks"] == []
    assert "Only a part of the run" in output(tmp_path / "report.sqlite", "--from=0.006us")


def test_a_store_has_the_allocations_that_the_probe_saw(tmp_path):
    timeline = feed(tmp_path, "allocations").path
    answer = json.loads(output(tmp_path / "cluster_trace.store", "--format=json"))

    assert peaks(answer) == [("GPU 0", 0, (5 << 30) + 0x100, 0x100), ("GPU 1", 0, 0x3400, 0x3400)]
    assert json.loads(output(timeline, "--format=json")) == answer


def test_the_report_has_every_peak_and_the_courses_of_the_highest(tmp_path):
    events = [change(5, 10 + gpu, 1, 10 + gpu, gpu) for gpu in range(11)]
    report = report_of(trace_of(tmp_path, events))

    assert columns(report["memory"], "device", "peak_bytes") == [
        (f"GPU {gpu}", 10 + gpu) for gpu in range(11)
    ]
    assert [row["bytes"] for row in report["memory_course"]] == list(range(13, 21))
    assert "memory_holders" not in report


def test_only_the_command_itself_says_what_to_record(tmp_path):
    path = trace_of(tmp_path, [point("i", US, name="[memory]", args={"Bytes": "many"})])

    assert "profile_memory=True" in output(path)
    assert "profile_memory" not in json.dumps(report_of(path))


@pytest.mark.parametrize(
    ("name", "in_text", "in_csv"),
    [("=1+1", "=1+1", '"\'=1+1"'), ("\x1b[2J</script>", *["\\x1b[2J</script>"] * 2)],
)
def test_hostile_names_stay_text(tmp_path, name, in_text, in_csv):
    path = trace_of(tmp_path, [op(name, 4, 2), change(5, 8, 1, 8)])

    assert output(path).endswith(f"  {in_text}\n")
    assert f",{in_csv}," in output(path, "--format=csv", "--table=memory_holders")


@needs_shared
@pytest.mark.parametrize("pattern", ["kineto-modern/h100_bert_small*", "kineto-2021/*"])
def test_a_real_peak_is_that_of_the_files_own_events(pattern):
    path = only(list((SHARED / "traces").glob(pattern)))
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    marks = sorted((e for e in events if e.get("name") == "[memory]"), key=lambda e: e["ts"])
    changes = [mark["args"] for mark in marks if mark["args"]["Device Type"] == 1]
    sums = accumulate(args["Bytes"] for args in changes)
    want = max(args.get("Total Allocated", sum_) for args, sum_ in zip(changes, sums, strict=True))
    answer = json.loads(output(path, "--format=json"))

    assert answer["memory"][-1]["peak_bytes"] == want
    assert sum(r["bytes"] for r in answer["memory_holders"] if r["device"] == "GPU 0") == want
