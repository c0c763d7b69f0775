"""A step lasts as long as the GPU work that it launched."""

import pytest

from foreign_traces import MS, kernel, launch, pytorch, save, span
from harness import report_of
from planted_run import Run

US = 1000


def durations(folder, *more, options=(), host_ns=2 * MS):
    """The host queues a step in `host_ns`, and the GPU runs it in 10 ms."""
    events = list(more)
    for step in range(5):
        host, gpu = MS + step * host_ns, MS + 100 * US + step * max(host_ns, 10 * MS)
        events += [
            span("user_annotation", f"ProfilerStep#{step}", host, host_ns),
            launch(host + 10 * US, 2 * step + 1),
            kernel("gemm", gpu, 7 * MS, 2 * step + 1),
            launch(host + 20 * US, 2 * step + 2),
            kernel("ncclDevKernel_AllReduce", gpu + 7 * MS, 3 * MS, 2 * step + 2, 20),
        ]
    report = report_of(save(folder / "trace.json", pytorch(events)), options=options)
    return [step["duration_ns"] for step in report["steps"]]


def test_steps_follow_the_gpu_when_the_host_runs_ahead(tmp_path):
    assert durations(tmp_path) == [10 * MS + 100 * US] + [10 * MS] * 4


def test_steps_follow_the_host_when_the_gpu_keeps_up(tmp_path):
    assert durations(tmp_path, host_ns=15 * MS) == [15 * MS] * 5


def test_a_selected_step_begins_when_the_gpu_gets_to_it(tmp_path):
    assert durations(tmp_path, options=["--steps", "3-4"]) == [10 * MS] * 2


@pytest.mark.parametrize("name", ["ncclDevKernel_SendRecv", "persistent_server"])
def test_work_in_the_background_does_not_prolong_its_step(tmp_path, name):
    background = [launch(3 * MS + 50 * US, 99), kernel(name, 12 * MS, 35 * MS, 99, 30)]
    assert durations(tmp_path, *background)[1:] == [10 * MS] * 4


def live_run(folder, devices=1):
    """The same job as a timeline, without its all-reduce. Times are microseconds."""
    job = Run(folder, hosts=1)
    for step in range(5):
        job.add(0, step * 2000, step * 2000 + 2000, f"step {step}", "user_annotation")
        for device in range(devices):
            ids = {"correlation": 1 + step * devices + device, "device": device}
            job.add(
                0, step * 2000 + device, step * 2000 + device + 1, "launch", "cuda_runtime", **ids
            )
            job.add(
                0, 9 + step * 10_000, 10_009 + step * 10_000, "gemm", "kernel", 7 + device, **ids
            )
    return job


def test_the_step_that_launched_the_sampled_operators_is_the_sampled_one(tmp_path):
    job = live_run(tmp_path)
    job.add(0, 2000, 4000, "sampled operators", "clustertrace", 2)
    assert [step["step"] for step in job.report()["steps"] if step["sampled"]] == [1]


def test_a_rank_with_several_gpus_is_not_called_healthy(tmp_path):
    assert live_run(tmp_path).report()["outcome"] == "healthy"
    assert "GPUs of rank 0 are counted together" in live_run(tmp_path, 2).report()["verdict"]
