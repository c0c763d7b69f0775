"""What an idle GPU is put down to, and what is not an idle GPU at all."""

import json

import pytest

from foreign_traces import MS, kernel, launch, pytorch, save, span
from harness import COLLECTOR, report_of, run
from merging import SHARED, needs_shared, only
from planted_hang import PlantedHang

US = 1000
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def all_reduce(start, end, number, ranks):
    args = {"Collective name": "allreduce", "In msg nelems": 10**6, "Out msg nelems": 10**6}
    args |= {"dtype": "Float", "Group size": ranks, "Process Group Name": "0"}
    args |= {"Process Group Ranks": str(list(range(ranks)))}
    return kernel("ncclKernel_AllReduce_RING", start, end - start, number, 20, **args)


def job(folder, host_work, delay=lambda rank: 30 * MS, ranks=3):
    """In each step the host does its work, and only then launches a kernel of 69 ms."""
    length = max(delay(rank) for rank in range(ranks)) + 70 * MS
    for rank in range(ranks):
        events = []
        for step in range(6):
            start, number = step * length, 2 * step + 1
            ready = start + delay(rank)
            events += [span("user_annotation", f"ProfilerStep#{step}", start, length)]
            events += [span("user_annotation", "train_step", start, length - US)]
            events += [span("python_function", "queue.py(171): get", start, delay(rank), tid=9)]
            events += host_work(start, delay(rank))
            events += [launch(ready - 2 * US, number), kernel("gemm", ready, 69 * MS, number)]
            events += [all_reduce(ready + 69 * MS, start + length, number + 1, ranks)]
        save(folder / f"{rank}.json", pytorch(events, rank, ranks, host_name="gpu1"))
    return report_of(folder)


@pytest.mark.parametrize(
    ("category", "name", "kind", "remedy"),
    [
        ("user_annotation", "tokenize", "host_bound", "data loader worker"),
        ("python_function", "train.py(31): tokenize", "host_bound", "data loader worker"),
        ("cpu_op", "aten::unique", "host_bound", "to the GPU"),
        ("cuda_runtime", "cudaMalloc", "host_bound", "reuse"),
        ("user_annotation", LOADER, "input_starvation", "workers"),
    ],
)
def test_what_all_gpus_wait_for_is_named_and_no_rank_is(tmp_path, category, name, kind, remedy):
    def host_work(start, length):
        part = span("cpu_op", "aten::cat", start + MS, length // 2)
        return [span(category, name, start, length), part]

    row = only(job(tmp_path, host_work)["findings"])
    assert (row["kind"], row["where"], row["rank"]) == (kind, name, None)
    assert row["saving_ns"] == 30 * MS and remedy in row["remedy"]


@pytest.mark.parametrize("name", [LOADER, "tokenize"])
def test_what_only_one_rank_waits_for_is_one_finding(tmp_path, name):
    def host_work(start, length):
        return [span("user_annotation", name, start, length)]

    row = only(job(tmp_path, host_work, lambda rank: MS + 60 * MS * (rank == 1))["findings"])
    assert (row["kind"], row["rank"]) == ("straggler", 1)


@pytest.mark.parametrize("name", ["garbage collection", "torch.save"])
def test_a_pause_with_its_own_kind_is_not_host_bound(tmp_path, name):
    report = job(tmp_path, lambda start, length: [span("user_annotation", name, start, length)])
    assert not {"host_bound", "idle_gpu"} & {row["kind"] for row in report["findings"]}
    assert report["outcome"] != "healthy"


def test_a_host_that_is_slow_for_every_kernel_is_one_finding(tmp_path):
    events = [span("user_annotation", "ProfilerStep#1", 0, 100 * MS)]
    events += [span("user_annotation", "forward", 0, 40 * MS)]
    events += [span("user_annotation", "backward", 40 * MS, 60 * MS)]
    for k in range(50):
        gap = 1500 * US if k % 2 else 400 * US
        events += [launch(2 * k * MS + gap, k + 1)]
        events += [kernel("gemm", 2 * k * MS + gap, 2 * MS - gap, k + 1)]
    row = only(report_of(save(tmp_path / "0.json", pytorch(events)))["findings"])
    assert (row["kind"], row["where"], row["saving_ns"]) == ("host_bound", "backward", 47.5 * MS)


def one_process(tmp_path, first, second, stack=None):
    """Steps of a second, of which `first` takes 0.8 and `second` the rest."""
    planted = PlantedHang(1)
    for step in range(1, 6):
        planted.add(0, f"step {step}", "user_annotation", start=step, end=step + 1)
        if first:
            planted.add(0, first, "user_annotation", start=step, end=step + 0.8)
        planted.add(0, second, "user_annotation", start=step + 0.8, end=step + 1)
        if stack:
            times = [
                (stack, step, step + 0.8),
                ("a.py:9 forward;a.py:51 main", step + 0.8, step + 1),
            ]
            for name, start, end in times:
                planted.add(0, name, "python_sample", start=start, end=end, main_thread=True)
    return report_of(planted.save(tmp_path))


def test_without_a_gpu_the_hosts_work_is_named_unless_it_is_the_model(tmp_path):
    row = only(one_process(tmp_path, "tokenize", "model")["findings"])
    assert (row["kind"], row["where"], row["saving_ns"]) == ("host_bound", "tokenize", 800 * MS)
    assert one_process(tmp_path, "model", "tokenize")["outcome"] == "inconclusive"
    sampled = one_process(tmp_path, None, "forward", "re.py:7 sub;a.py:31 clean;a.py:50 main")
    assert only(sampled["findings"])["where"] == "a.py:31 clean"


def busy(start_ms, number=1):
    return [launch(start_ms * MS - 2 * US, number), kernel("gemm", start_ms * MS, 10 * MS, number)]


STEP = span("user_annotation", "ProfilerStep#1", 0, 100 * MS)
SMALL = [launch(0, 7), kernel("fill", 5 * US, 5 * US, 7)]
NOT_IDLE = {
    "edges": [span("cpu_op", "aten::zeros", 0, 100 * MS), *busy(50)],
    "profiler": [STEP, span("cpu_op", "$profiler.py:101 start_trace", 0, 90 * MS), *busy(90)],
    "earlier work": [*SMALL, span("cuda_runtime", "cudaMemcpy", 10 * US, 90 * MS), *busy(90)],
    "graph": [*busy(1, 7), launch(2 * MS, 8, "cudaGraphLaunch"), *busy(90)],
}


@pytest.mark.parametrize("case", NOT_IDLE)
def test_time_that_the_trace_does_not_show_is_not_an_idle_gpu(tmp_path, case):
    report = report_of(save(tmp_path / "0.json", pytorch(NOT_IDLE[case])))
    assert report["findings"] == [] and report["steps"][0]["idle_ns"] < 10 * US
    assert report["outcome"] == ("healthy" if case == "edges" else "inconclusive")


def test_a_wait_for_the_gpu_that_follows_its_work_hides_no_idle_time(tmp_path):
    events = [*busy(1, 7), span("cuda_runtime", "cudaMemcpy", 2 * MS, 88 * MS), *busy(90)]
    assert report_of(save(tmp_path / "0.json", pytorch(events)))["steps"][0]["idle_ns"] == 79 * MS


def test_a_step_that_the_profiler_cut_off_does_not_halve_the_mean(tmp_path):
    steps = [span("user_annotation", "ProfilerStep#1", MS, 10 * MS)]
    steps += [span("user_annotation", "ProfilerStep#2", 11 * MS, 20 * US)]
    report = report_of(save(tmp_path / "0.json", pytorch([*steps, *busy(1)])))
    assert [row["duration_ns"] for row in report["steps"]] == [10 * MS]


def test_a_gap_in_the_gpus_events_is_not_in_its_ranks_idle_time(tmp_path):
    planted = PlantedHang(1)
    planted.add(0, "gemm", "kernel", start=1, end=2)
    planted.add(0, "no GPU events", "clustertrace", start=3, end=8)
    planted.add(0, "gemm", "kernel", start=9, end=10)
    assert report_of(planted.save(tmp_path))["ranks"][0]["idle_ns"] == 2000 * MS


@needs_shared
@pytest.mark.parametrize(
    "name", ["jax/934987a2fc2f.xplane.pb.gz", "kineto-serving/sglang_prefilldecode.json.gz"]
)
def test_the_start_of_a_recorded_trace_is_no_finding(name):
    answer = json.loads(
        run([COLLECTOR, "advise", SHARED / "traces" / name, "--format=json"]).stdout
    )
    assert not {"host_bound", "idle_gpu"} & {row["kind"] for row in answer["findings"]}


@pytest.mark.parametrize("is_awaited", [False, True])
def test_a_transfer_hides_no_gap_of_the_hosts_unless_the_host_waited_for_it(tmp_path, is_awaited):
    """Eight kernels of 2 ms are each launched 8 ms after the one before has ended."""
    for rank in range(2):
        events = []
        for step in range(6):
            start = step * 80 * MS
            events.append(span("user_annotation", f"ProfilerStep#{step}", start, 80 * MS))
            events.append(span("user_annotation", "forward", start, 79 * MS))
            for at in range(start, start + 80 * MS, 10 * MS):
                number, end = at // MS + 1, at + (8 * MS - 4 * US if is_awaited else 9 * MS)
                events += [all_reduce(at, end, number, 2), launch(at + 8 * MS - 2 * US, number + 1)]
                events.append(kernel("gemm", at + 8 * MS, 2 * MS, number + 1))
        save(tmp_path / f"{rank}.json", pytorch(events, rank, 2, host_name="gpu1"))
    row = only(report_of(tmp_path)["findings"])
    assert row["kind"] == ("exposed_communication" if is_awaited else "host_bound")
    assert row["saving_ns"] == pytest.approx(64 * MS, rel=0.01)


def paused(folder, pause_ns, steps):
    """Steps of 50 ms, before some of which every host logs for pause_ns(step)."""
    for rank in range(2):
        events, now = [], 0
        for step in steps:
            ready, number = now + pause_ns(step), 2 * step + 1
            events += [span("user_annotation", f"ProfilerStep#{step}", now, ready - now + 50 * MS)]
            events += [span("user_annotation", "log_metrics", now, ready - now)]
            events += [kernel("gemm", ready, 49 * MS, number)]
            now = ready + 50 * MS
            events += [all_reduce(now - MS, now, number + 1, 2)]
        save(folder / f"{rank}.json", pytorch(events, rank, 2, host_name="gpu1"))
    return report_of(folder)


def test_a_pause_in_one_step_is_not_said_to_be_in_all(tmp_path):
    row = only(paused(tmp_path, lambda step: 200 * MS * (step == 5), range(10))["findings"])
    assert (row["where"], row["steps"], row["cost_in_step_ns"]) == ("log_metrics", [5], 200 * MS)


@pytest.mark.parametrize(
    ("first", "slow_steps", "outcome"),
    [(0, 2, "healthy"), (0, 6, "inconclusive"), (500, 1, "inconclusive"), (500, 6, "slow")],
)
def test_only_a_usual_warm_up_is_taken_on_trust(tmp_path, first, slow_steps, outcome):
    steps = range(first, first + 20)
    report = paused(tmp_path, lambda step: 400 * MS * (step < first + slow_steps), steps)
    assert report["outcome"] == outcome


def test_waiting_for_an_absent_rank_is_not_called_transfer(tmp_path):
    job(tmp_path, lambda start, length: [], lambda rank: MS + 60 * MS * (rank == 1))
    (tmp_path / "1.json").unlink()
    row = only(report_of(tmp_path)["findings"])
    assert "wait" in row["title"] and row["remedy"].startswith("Record all ranks")


def test_the_slowest_of_slow_hosts_sets_the_saving(tmp_path):
    """Ten kernels of 5 ms have gaps of 4.8 ms between them on one rank, and 5 ms on the other."""
    for rank, gap in enumerate((4800 * US, 5 * MS)):
        events = []
        for step in range(6):
            now = start = step * 96 * MS
            events += [span("user_annotation", f"ProfilerStep#{step}", start, 96 * MS)]
            events += [span("user_annotation", "forward", start, 95 * MS)]
            events += [kernel("gemm", now, 5 * MS, 20 * step + 1)]
            for number in range(20 * step + 2, 20 * step + 11):
                now += 5 * MS + gap
                events += [launch(now - 2 * US, number), kernel("gemm", now, 5 * MS, number)]
            events += [all_reduce(now + 5 * MS, start + 96 * MS, 20 * step + 11, 2)]
        save(tmp_path / f"{rank}.json", pytorch(events, rank, 2, host_name="gpu1"))
    row = only(report_of(tmp_path)["findings"])
    assert (row["kind"], row["saving_ns"]) == ("host_bound", 45 * MS)
