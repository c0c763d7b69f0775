"""What the analyses say where CUPTI could not record, or a kernel never ends."""

import json

from gpu_job import LEFT_ON, gpu_job
from harness import COLLECTOR, report_of, run, wait_until

MS = 1000  # a timeline counts microseconds


def test_a_kernel_that_never_ends_is_not_called_no_hang(tmp_path):
    def answer(*options):
        return job.collector("hang", "--hang-after", "200ms", *options).stdout

    with gpu_job(tmp_path) as job:
        job.launch("finished")
        job.launch_endless("replay")
        job.await_collector()
        wait_until(lambda: "stuck_gpu_ranks" in answer("--format=json"))
        assert answer().startswith("Possible hang: GPU work has not ended on rank 0")
        job.do("finish", "launch later 1 0", "await_flush")
        wait_until(lambda: answer().startswith("No hang"))


def test_a_time_without_gpu_events_is_not_taken_for_an_idle_gpu(tmp_path):
    with gpu_job(tmp_path) as job:
        job.launch("kernel")
    document = job.result.timeline.document
    (kernel,) = job.result.timeline.slices("kernel")
    place = {key: kernel[key] for key in ("ph", "pid", "tid")}
    document["clustertrace"]["duration_ns"] = 10**9
    document["traceEvents"] = [event for event in document["traceEvents"] if event["ph"] == "M"]

    def report_with(name, category, *spans):
        for start, end in spans:
            times = {"ts": start * MS, "dur": (end - start) * MS}
            document["traceEvents"].append(place | times | {"name": name, "cat": category})
        (tmp_path / "planted.json").write_text(json.dumps(document, default=float))
        return report_of(tmp_path / "planted.json")

    idle = report_with("gemm", "kernel", (0, 100), (900, 1000))
    assert [finding["kind"] for finding in idle["findings"]] == ["idle_gpu"]
    assert report_with("no GPU events", "clustertrace", (100, 900))["findings"] == []
    assert "'no GPU events'" in run([COLLECTOR, "steps", tmp_path / "planted.json"]).stdout


def test_a_window_is_a_gap_until_work_starts_that_cupti_has_seen(tmp_path):
    with gpu_job(tmp_path, "--capture-range", "wanted") as job:
        job.launch("unseen", lag_ms=100)
        job.do("push wanted", "launch seen 3 200", "pop")
        job.await_kinds(LEFT_ON)
    timeline = job.result.timeline
    (window,), (gap,) = timeline.slices("capture"), timeline.slices("no GPU events")
    (launch, *_), (first, *_) = timeline.slices("cudaLaunchKernel"), timeline.slices("seen")
    assert window["start"] <= gap["start"] < launch["start"]
    assert (gap["end"], gap["args"]["cause"]) == (first["start"], "earlier launches")


def test_work_that_started_in_the_step_before_leaves_no_gap(tmp_path):
    with gpu_job(tmp_path, "--steps", "2:2") as job:
        for step in range(4):
            job.do(f"push step {step}", "launch work 1 0", "await_flush", "pop")
    assert len(job.result.timeline.slices("work")) == 1
    assert not job.result.timeline.slices("no GPU events")


def test_hang_finds_a_running_job_whose_timeline_has_another_name(tmp_path):
    with gpu_job(tmp_path, "-o", "run.json.gz") as job:
        wait_until(lambda: list(tmp_path.glob("run.store/*.seg")))
        said = wait_until(lambda: run([COLLECTOR, "hang"], tmp_path, check=False).stdout)
        job.launch("kernel")
    assert said.startswith("No hang")
