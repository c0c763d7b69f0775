"""`collector top`, on traces with planted times and shapes."""

import csv
import gzip
import io
import json
import random
from collections import Counter

import pytest

import foreign_traces
from foreign_traces import Job, kernel, launch, naming, pytorch, save, span
from harness import COLLECTOR, report_of, run
from merging import SHARED, needs_shared, only

US = 1000
HOSTILE = ["</script>", "=1+1", "\x1b[2Jwiped\n", "a;b"]


def op(name, start, length, cat="cpu_op", **args):
    return span(cat, name, start * US, length * US, **args)


def launched(name, at, length, correlation, **args):
    """The kernel runs long after the call and all that surrounds it."""
    start = (10_000 + 1000 * correlation) * US
    return [launch(at * US, correlation), kernel(name, start, length * US, correlation, **args)]


def shapes(*dims, concrete=None):
    return {"Input Dims": list(dims)} | ({"Concrete Inputs": concrete} if concrete else {})


def model(slower=0):
    """Two steps, each with a linear layer of 2 * 8 * 16 * 4 FLOPs and an activation."""
    events = []
    for step in range(2):
        at, ids = 200 * step, 10 * step
        events += [
            op(f"ProfilerStep#{step + 5}", at, 100, "user_annotation"),
            op("aten::linear", at + 10, 40, **shapes([8, 16], [4, 16], [4])),
            op("aten::addmm", at + 15, 30, **shapes([4], [8, 16], [16, 4])),
            *launched("bias", at + 16, 1, ids + 1),
            *launched("gemm", at + 20, 50 + 20 * step + slower, ids + 2),
            op("aten::relu", at + 60, 10),
            *launched("clamp", at + 61, 5, ids + 3),
        ]
    random.Random(1).shuffle(events)
    return events


def trace_of(folder, events, name="trace.json"):
    return save(folder / name, pytorch(events))


def output(*arguments):
    return run([COLLECTOR, "top", *arguments]).stdout


def top(path, *options):
    """Also checks that the timeline gives the same answer as its input."""
    answer = json.loads(output(path, "--format=json", *options))
    timeline = path.parent / f"{path.name}.merged.json.gz"
    run([COLLECTOR, "merge", path, "--out", timeline])
    assert json.loads(output(timeline, "--format=json", *options)) == answer
    return answer


def column(answer, *keys):
    """By name, with times in microseconds."""

    def value(row, key):
        return row[key] / US if key.endswith("_ns") and row[key] else row[key]

    rows = {row["name"]: tuple(value(row, key) for key in keys) for row in answer["top"]}
    return rows if len(keys) > 1 else {name: values[0] for name, values in rows.items()}


def lacks(answer):
    return [lack["text"] for lack in answer["lacks"]]


def test_kernels_are_the_default_and_the_longest_gets_its_operations_flops(tmp_path):
    answer = top(trace_of(tmp_path, model()))

    assert list(column(answer, "calls", "total_ns", "min_ns", "max_ns", "mean_ns").items()) == [
        ("gemm", (2, 120, 50, 70, 60)),
        ("clamp", (2, 10, 5, 5, 5)),
        ("bias", (2, 2, 1, 1, 1)),
    ]
    assert column(answer, "share")["gemm"] == pytest.approx(120 / 132, rel=1e-5)
    assert column(answer, "flops") == {"gemm": 2048, "clamp": None, "bias": None}
    assert (answer["by"], answer["flops"], answer["lacks"]) == ("kernel", 2048, [])


def test_operations_have_their_self_time_and_the_gpu_time_that_they_launched(tmp_path):
    answer = top(trace_of(tmp_path, model()), "--by=op")

    assert column(answer, "total_ns", "self_ns", "gpu_ns", "self_gpu_ns", "flops") == {
        "ProfilerStep": (200, 100, 132, 0, 2048),
        "aten::linear": (80, 20, 122, 0, 2048),
        "aten::addmm": (60, 52, 122, 122, 2048),
        "aten::relu": (20, 16, 10, 10, None),
        "cudaLaunchKernel": (12, 12, 0, 0, None),
    }
    assert (answer["total_ns"], answer["flops"]) == (200 * US, 2048)


def test_without_kernels_the_default_is_operations_and_recursion_counts_once(tmp_path):
    answer = top(trace_of(tmp_path, [op("f", 0, 100), op("f", 10, 40)]))

    assert column(answer, "calls", "total_ns", "self_ns", "mean_ns") == {"f": (2, 100, 100, 70)}


def test_scopes_are_a_tree_in_which_gpu_time_ends_in_kernels(tmp_path):
    answer = top(trace_of(tmp_path, model()), "--by=scope", "--gpu")

    assert list(column(answer, "depth", "total_ns", "self_ns").items()) == [
        ("ProfilerStep", (1, 132, 0)),
        ("ProfilerStep/aten::linear", (2, 122, 0)),
        ("ProfilerStep/aten::linear/aten::addmm", (3, 122, 0)),
        ("ProfilerStep/aten::linear/aten::addmm/gemm", (4, 120, 120)),
        ("ProfilerStep/aten::linear/aten::addmm/bias", (4, 2, 2)),
        ("ProfilerStep/aten::relu", (2, 10, 0)),
        ("ProfilerStep/aten::relu/clamp", (3, 10, 10)),
    ]


def test_what_lies_below_the_depth_counts_as_the_scope_around_it(tmp_path):
    answer = top(trace_of(tmp_path, model()), "--by=scope", "--depth=2")

    assert column(answer, "self_ns", "self_gpu_ns", "flops") == {
        "ProfilerStep": (100, 0, 2048),
        "ProfilerStep/aten::linear": (80, 122, 2048),
        "ProfilerStep/aten::relu": (20, 10, None),
    }


def test_names_with_slashes_are_scopes(tmp_path):
    events = [op("net/a", 0, 50), op("net/a/x", 10, 20), op("net/b", 60, 10), op("in / out", 80, 5)]

    assert column(top(trace_of(tmp_path, events), "--by=scope"), "total_ns", "self_ns") == {
        "net": (60, 0),
        "net/a": (50, 30),
        "net/a/x": (20, 20),
        "net/b": (10, 10),
        "in / out": (5, 5),
    }


def test_tensorflow_has_its_scopes_in_the_nodes_and_its_twins_are_not_counted(tmp_path):
    def node(pid, length):
        event = span("Op", "MatMul", foreign_traces.BASE_NS, length * US, pid, 0)
        return event | {"args": {"name": "dense/MatMul", "op": "MatMul"}}

    devices = ["/job:localhost/replica:0/task:0/gpu:0", "/gpu:0/stream:all", "/gpu:0/stream:7"]
    events = [naming(pid, f"{device} Compute") for pid, device in enumerate(devices)]
    path = save(
        tmp_path / "tf.json", {"traceEvents": [*events, node(0, 3), node(1, 9), node(2, 9)]}
    )

    assert column(top(path, "--by=scope"), "calls", "total_ns", "gpu_ns") == {
        "dense": (1, 3, 9),
        "dense/MatMul": (1, 3, 9),
    }


def test_a_range_keeps_its_operations_when_the_timeline_moves_it_to_another_lane(tmp_path):
    events = [op("a.py(1): __enter__", 0, 10, "python_function"), op("inner", 20, 30)]
    events += [op("range", 5, 95, "user_annotation")]

    assert column(top(trace_of(tmp_path, events), "--by=scope"), "self_ns") == {
        "range": 65,
        "range/inner": 30,
    }


def test_lines_come_from_python_functions(tmp_path):
    frames = [("train.py(9): main", 0, 100), ("net.py(3): forward", 10, 50)]
    frames += [("<built-in function linear>", 20, 30)]
    events = [op(*frame, "python_function") for frame in frames] + launched("gemm", 25, 7, 1)
    answer = top(trace_of(tmp_path, events), "--by=line")

    assert column(answer, "total_ns", "self_ns", "gpu_ns", "self_gpu_ns") == {
        "train.py(9): main": (100, 50, 7, 0),
        "net.py(3): forward": (50, 50, 7, 7),
    }


def test_lines_come_from_call_stacks(tmp_path):
    stack = {"Call stack": "net.py(3): forward;train.py(9): main"}
    events = [op("outer", 0, 40, **stack), op("inner", 5, 20, **stack), *launched("k", 6, 7, 1)]
    answer = top(trace_of(tmp_path, events), "--by=line")

    assert column(answer, "calls", "total_ns", "self_ns", "self_gpu_ns") == {
        "train.py(9): main": (1, 40, 0, 0),
        "net.py(3): forward": (1, 40, 40, 7),
    }


def two_ranks(folder):
    for rank in range(2):
        save(folder / f"job/{rank}.json", pytorch(model(slower=30 * rank), rank, 2))
    return folder / "job"


def test_the_spread_names_the_slowest_rank(tmp_path):
    rows = column(top(two_ranks(tmp_path)), "rank_min_ns", "rank_max_ns", "slowest_rank", "ranks")

    assert (rows["gemm"], rows["clamp"]) == ((120, 180, 1, 2), (10, 10, 0, 2))


def test_each_rank_has_its_devices(tmp_path):
    job = two_ranks(tmp_path)
    gpus = {"rank 0 GPU 0": 132, "rank 1 GPU 0": 192}
    cpus = {"rank 0 CPU": 200, "rank 1 CPU": 200}

    assert column(top(job, "--by=device"), "total_ns") == gpus | cpus
    assert column(top(job, "--by=device", "--gpu"), "total_ns") == gpus
    assert column(top(job, "--by=device", "--cpu"), "total_ns") == cpus


IMAGE, FILTERS, FEATURES = [2, 4, 8, 8], [6, 2, 3, 3], [2, 6, 4, 4]
STRIDED = ["", "", "", "[2, 2]", "[1, 1]", "[1, 1]"]
CONVOLUTION = 2 * (2 * 6 * 4 * 4) * (2 * 3 * 3)


@pytest.mark.parametrize(
    ("name", "args", "flops"),
    [
        ("mm", shapes([3, 5], [5, 7]), 2 * 3 * 5 * 7),
        ("baddbmm", shapes([1], [2, 3, 5], [2, 5, 7]), 2 * 2 * 3 * 5 * 7),
        ("matmul", shapes([4, 1, 3, 5], [6, 5, 7]), 2 * 4 * 6 * 3 * 5 * 7),
        ("matmul", shapes([3, 5], [5]), 2 * 3 * 5),
        ("linear", shapes([2, 3, 5], [7, 5]), 2 * 2 * 3 * 5 * 7),
        ("conv2d", shapes(IMAGE, FILTERS, concrete=STRIDED), CONVOLUTION),
        ("convolution", shapes(FEATURES, FILTERS, concrete=[*STRIDED, "True"]), CONVOLUTION),
        (
            "convolution_backward",
            shapes(FEATURES, IMAGE, FILTERS, concrete=[""] * 10 + ["[False, True, False]"]),
            CONVOLUTION,
        ),
        ("scaled_dot_product_attention", shapes([2, 3, 8], [2, 5, 8], [2, 5, 4]), 2 * 30 * 12),
        ("mm", shapes([3, 5], [5, 7]) | {"flops": 11}, 11),
        ("conv2d", shapes(IMAGE, FILTERS), None),
        ("mm", shapes([3, -5], "x"), None),
        ("mm", shapes([2**40, 2**40], [2**40, 2**40]), None),
        ("mm", {}, None),
    ],
)
def test_flops_follow_from_the_shapes(tmp_path, name, args, flops):
    answer = top(trace_of(tmp_path, [op(f"aten::{name}", 0, 10, **args)]))

    assert only(answer["top"])["flops"] == answer["flops"] == flops
    assert ["record_shapes=True" in text for text in lacks(answer)] == [True] * (not flops)


def test_copies_bring_their_bytes_and_work_without_a_launch_is_still_counted(tmp_path):
    copy = span("gpu_memcpy", "Memcpy HtoD", 90 * US, 4 * US, 0, 7, correlation=1, bytes=4096)
    events = [op("aten::to", 0, 10), launch(US, 1), copy, kernel("early", 0, 3 * US, 9)]
    answer = top(trace_of(tmp_path, events), "--by=op", "--gpu")

    assert column(answer, "total_ns", "bytes") == {
        "aten::to": (4, 4096),
        "(launch not recorded)": (3, None),
    }
    assert "1 of 2" in only(lacks(answer))


def test_names_that_differ_only_in_their_numbering_are_one_row(tmp_path):
    names = ["aten::mul, seq = 4, op_id = 7", "aten::mul, op_id = 8", "step 1", "step 2", "conv 1"]
    events = [op(name, 10 * i, 5, "user_annotation") for i, name in enumerate(names)]

    assert column(top(trace_of(tmp_path, events)), "calls") == {
        "aten::mul": 2,
        "step": 2,
        "conv 1": 1,
    }


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--sort=name"], ["bias", "clamp", "gemm"]),
        (["--cpu", "--sort=self", "--limit=2"], ["ProfilerStep", "aten::addmm"]),
        (["--cpu", "--sort=calls", "--limit=1"], ["cudaLaunchKernel"]),
        (["--match=^(b|c)"], ["clamp", "bias"]),
        (["--min-time=0.01ms"], ["gemm", "clamp"]),
        (["--by=scope", "--match=relu$"], ["ProfilerStep", "ProfilerStep/aten::relu"]),
    ],
)
def test_rows_are_sorted_and_filtered(tmp_path, options, names):
    assert list(column(top(trace_of(tmp_path, model()), *options), "calls")) == names


def test_a_comparison_has_the_rows_of_both_runs_by_their_change(tmp_path):
    before = trace_of(tmp_path, model() + launched("gone", 90, 25, 7), "before.json")
    after = trace_of(tmp_path, model(slower=30) + launched("new", 90, 3, 7))
    rows = column(top(after, "--against", before), "against_ns", "change_ns", "change_share")

    assert list(rows.items())[:4] == [
        ("gemm", (120, 60, 0.5)),
        ("gone", (25, -25, -1)),
        ("new", (0, 3, None)),
        ("clamp", (10, 0, 0)),
    ]


def test_a_comparison_says_when_the_runs_differ_in_size(tmp_path):
    two = Job(2, steps=range(2)).save(tmp_path / "two")
    longer = Job(2, steps=range(5)).save(tmp_path / "longer")
    wider = Job(4, steps=range(1)).save(tmp_path / "wider")

    assert "with 10 against 4 steps" in output(longer, "--against", two)
    assert "4 against 2 ranks" in output(wider, "--against", two)
    assert "differ in size" not in output(longer, "--against", two, "--steps=0-1")


def test_folded_stacks_have_self_times(tmp_path):
    assert output(trace_of(tmp_path, model()), "--format=folded", "--gpu").splitlines() == [
        "ProfilerStep;aten::linear;aten::addmm;gemm 120000",
        "ProfilerStep;aten::linear;aten::addmm;bias 2000",
        "ProfilerStep;aten::relu;clamp 10000",
    ]


def test_hostile_names_stay_text(tmp_path):
    path = trace_of(tmp_path, [op(name, 10 * i, 9 - i) for i, name in enumerate(HOSTILE)])
    printable = ["</script>", "=1+1", "\\x1b[2Jwiped\\x0a"]
    cells = [row["name"] for row in csv.DictReader(io.StringIO(output(path, "--format=csv")))]

    assert list(column(top(path), "calls")) == HOSTILE
    assert [line.split()[-1] for line in output(path).splitlines()[2:]] == [*printable, "a;b"]
    assert cells == ["</script>", "'=1+1", printable[2], "a;b"]
    assert output(path, "--format=folded").splitlines() == [
        f"{name} {(9 - i) * US}" for i, name in enumerate([*printable, "a:b"])
    ]


@pytest.mark.parametrize(
    ("events", "by", "remedy"),
    [
        ([op("f", 0, 1)], "kernel", "ProfilerActivity.CUDA"),
        ([op("f", 0, 1)], "line", "with_stack=True"),
        ([kernel("k", 0, 1, 1)], "scope", "NVTX"),
    ],
)
def test_it_says_what_to_record(tmp_path, events, by, remedy):
    assert remedy in output(trace_of(tmp_path, events), "--by", by)


@pytest.mark.parametrize(
    "options",
    [["--match=("], ["--cpu", "--gpu"], ["--cpu", "--by=kernel"], ["--sort=change"], ["--by=x"]],
)
def test_wrong_usage_is_refused(tmp_path, options):
    done = run([COLLECTOR, "top", trace_of(tmp_path, model()), *options], check=False)

    assert (done.returncode, done.stdout, done.stderr[:7]) == (2, "", "error: ")


def test_the_other_run_is_never_overwritten(tmp_path):
    path, other = trace_of(tmp_path, model()), trace_of(tmp_path, model(), "other.json")
    done = run([COLLECTOR, "top", path, "--against", other, "--out", other], check=False)

    assert done.returncode == 1
    assert other.read_bytes() == path.read_bytes()


def test_deep_and_many_slices_give_the_same_answer_from_disk(tmp_path):
    events = [op(f"f{i % 7}", i, 40_000 - 2 * i) for i in range(2000)]
    events += [op(f"g{i % 50}", 50_000 + 10 * i, 5) for i in range(20_000)]
    path = trace_of(tmp_path, events)
    answer = top(path, "--by=scope")

    assert answer["total_ns"] == (40_000 + 5 * 20_000) * US
    assert json.loads(output(path, "--by=scope", "--format=json", "--memory=1M")) == answer


def test_the_report_has_the_first_rows(tmp_path):
    path = trace_of(tmp_path, model() + [kernel(f"k{i}", i * US, i, 0) for i in range(30)])
    brief = report_of(path)["top"]

    assert brief == [{key: row[key] for key in brief[0]} for row in top(path)["top"][:20]]


@pytest.mark.parametrize("name", foreign_traces.DOCUMENTS)
@pytest.mark.parametrize("by", ["op", "scope", "device"])
def test_every_format_gives_the_answer_of_its_timeline(tmp_path, name, by):
    assert top(save(tmp_path / "trace.json", foreign_traces.DOCUMENTS[name]()), "--by", by)["top"]


@needs_shared
def test_a_real_job_has_the_times_that_its_files_sum_to():
    folder, want = SHARED / "traces/kineto-ddp-4rank", Counter()
    for path in folder.glob("*.json.gz"):
        for event in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]:
            if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset"):
                want[event["name"]] += event["dur"]
    kernels, scopes = (
        json.loads(output(folder, "--format=json", "--no-align", "--gpu", "--by", by))
        for by in ("kernel", "scope")
    )

    assert column(kernels, "total_ns") == pytest.approx(dict(want))
    assert scopes["total_ns"] == kernels["total_ns"]
    assert scopes["flops"] == kernels["flops"] == sum(row["flops"] or 0 for row in kernels["top"])
