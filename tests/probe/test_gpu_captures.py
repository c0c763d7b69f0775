"""Captures and hangs on a GPU whose records CUPTI holds back."""

import os
import signal
from collections import Counter

import pytest

from gpu_host import check_window_is_whole, only
from gpu_job import LEFT_ON, STORE, gpu_job, kernels_of, lost_in, notes_of
from harness import growing_report, report_of

UNFINISHED = "unfinished GPU work"
JOB = f"hanging-{os.getpid()}"


@pytest.mark.parametrize("options", [[], ["--paused"], ["--keep-last", "10s"]], ids=str)
def test_a_capture_of_a_busy_gpu_has_all_its_kernels(tmp_path, options):
    with gpu_job(tmp_path, *options) as job:
        job.do("busy 4 100")
        job.await_collector()
        timeline, said = job.capture("--duration", "400ms")
        job.do("rest")
        if options == ["--paused"]:
            job.await_kinds(LEFT_ON)

    check_window_is_whole(tmp_path, timeline, "capture 1")
    assert "GPU events" not in said
    assert (lost_in(job.result), notes_of(job.result)) == (0, [])


def test_the_last_seconds_of_a_busy_gpu_reach_to_when_they_were_asked_for(tmp_path):
    with gpu_job(tmp_path, "--keep-last", "1s") as job:
        job.do("busy 4 100")
        job.await_collector()
        job.do(*["await_flush"] * 7)
        timeline, _ = job.capture()
        job.do("rest")

    check_window_is_whole(tmp_path, timeline, "capture 1")
    assert lost_in(job.result) == 0


def test_a_capture_of_an_idle_gpu_lacks_nothing(tmp_path):
    with gpu_job(tmp_path) as job:
        job.do("launch early 1 0")
        job.await_collector()
        timeline, said = job.capture("--duration", "100ms")

    assert timeline.slices("capture 1") and "are missing" not in said
    assert (kernels_of(job.result.timeline), notes_of(job.result)) == (["early"], [])


def test_a_capture_forces_out_what_a_hung_kernel_holds_back(tmp_path):
    with gpu_job(tmp_path, "--keep-last", "60s") as job:
        job.do("barrier")
        job.launch_endless("hung")
        job.launch("finished", 20)
        job.await_collector()
        timeline, _ = job.capture("--wait", "4s")
        job.do("finish")

    assert Counter(kernels_of(timeline)) == {"finished": 20}
    assert lost_in(job.result) == 1 and "forced out" in only(notes_of(job.result))


def test_a_capture_says_that_a_stopped_process_has_not_handed_over_its_records(tmp_path):
    with gpu_job(tmp_path) as job:
        job.do("launch early 1 0", "await_flush", "await_flush")
        job.await_collector()
        os.kill(job.pid, signal.SIGSTOP)
        _, said = job.capture("--duration", "100ms", "--wait", "6s")
        os.kill(job.pid, signal.SIGCONT)

    assert "GPU events are missing from capture 1" in said and "stopped" in said


def await_kernels(job, count):
    """Each round is one of the probe's own, so a slow machine changes nothing."""
    for _ in range(75):
        if growing_report(job.directory)["ranks"][0]["kernels"] >= count:
            return
        job.do("await_flush")
    pytest.fail("the kernels never reached the store")


def hang(job):
    job.launch_endless("hung")
    job.launch("finished", 20)
    job.do("barrier")
    job.await_collector()


def check_flushed(job):
    timeline = job.so_far()
    assert Counter(kernels_of(timeline)) == {"finished": 20}
    first_call = timeline.slices("cudaLaunchKernel")[0]
    mark = only(timeline.marks(UNFINISHED))
    assert mark["args"]["correlation"] == first_call["args"]["correlation"]
    # A loss would make the verdict uncertain, and a kernel that hangs has no times to lose.
    assert report_of(job.directory / STORE)["ranks"][0]["lost"] == 0


def test_the_watchdog_forces_a_flush_and_the_used_up_record_is_lost_only_if_the_gpu_goes_on(
    tmp_path,
):
    with gpu_job(tmp_path, CLUSTERTRACE_HANG_AFTER="1s") as job:
        hang(job)
        await_kernels(job, 20)
        check_flushed(job)
        job.do("finish", "launch later 1 0", "await_flush")

    gap, later = (only(job.result.timeline.slices(name)) for name in ("no GPU events", "later"))
    assert (gap["args"]["cause"], gap["end"]) == ("forced flush", later["start"])
    assert gap["start"] < job.result.timeline.slices("finished")[0]["start"]
    assert lost_in(job.result) == 1 and "forced out" in only(notes_of(job.result))


@pytest.mark.parametrize("where", [[], [STORE], ["--job", JOB]], ids=["here", "store", "job"])
def test_collector_hang_forces_a_flush_on_a_live_job(tmp_path, where):
    with gpu_job(tmp_path, CLUSTERTRACE_JOB=JOB) as job:
        hang(job)
        job.do(*["await_flush"] * 4)
        job.collector("hang", *where, "--hang-after", "1s")
        check_flushed(job)


def test_collector_hang_leaves_a_kernel_alone_that_has_not_run_for_long(tmp_path):
    with gpu_job(tmp_path) as job:
        hang(job)
        job.collector("hang", "--hang-after", "10m")
        job.do("finish")

    assert Counter(kernels_of(job.result.timeline)) == {"hung": 1, "finished": 20}
    assert (lost_in(job.result), notes_of(job.result)) == (0, [])


def test_buffers_shrink_with_the_rate_so_that_a_busy_gpus_records_keep_coming(tmp_path):
    """At that rate, a megabyte would take more rounds than these to fill."""
    with gpu_job(tmp_path) as job:
        job.do("barrier")
        job.await_collector()
        for _ in range(12):
            job.launch("steady", 150, lag_ms=500)
            job.do("await_flush")
        job.launch_endless("last")
        await_kernels(job, 1200)
        job.do("finish")
