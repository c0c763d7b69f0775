"""Another profiler inside the traced job."""

import json
import sys

import pytest

from gpu_host import STANDINS, each_version, gpu_host, only, standin
from gpu_job import DEFAULT_KINDS, LEFT_ON, gpu_job, kernels_of, lost_in, notes_of
from harness import PROGRAMS, ROOT, need, trace
from torch_python import is_cuda_build, python

KINETOS_KINDS = {"kernels", "copies", "memsets", "runtime", "driver", "overhead"}
BEGIN = ("profiler prepare", "profiler enable")


def shared_job(directory, *options, **settings):
    return gpu_job(directory, *options, STANDIN_KEEP_NAMES=1, **settings)


def check_gaps_lie_between(timeline, *pairs):
    gaps = timeline.slices("no GPU events")
    assert [gap["args"]["cause"] for gap in gaps] == ["another profiler"] * len(pairs)
    for gap, (before, after) in zip(gaps, pairs, strict=True):
        assert only(timeline.slices(before))["end"] <= gap["start"]
        assert gap["end"] <= only(timeline.slices(after))["start"]


@each_version
@pytest.mark.parametrize(
    "kineto", [["subscribe", "own_clock"], ["own_clock"], []], ids=["2.11", "2.16", "default clock"]
)
def test_a_profiler_gets_its_own_kernels_and_tracing_resumes_after_it(tmp_path, major, kineto):
    with shared_job(tmp_path, major=major) as job:
        job.do("launch ours_0 1 0", *[f"profiler {verb}" for verb in kineto])
        for turn in 1, 2:
            job.do(*BEGIN, f"launch theirs_{turn} 2 0")
            kinds = job.kinds()
            assert job.do("profiler stop").split() == [f"theirs_{turn}"] * 2
            assert (kinds, job.kinds()) == (KINETOS_KINDS | LEFT_ON, DEFAULT_KINDS)
            job.launch(f"ours_{turn}")

    timeline = job.result.timeline
    assert kernels_of(timeline) == ["ours_0", "ours_1", "ours_2"]
    check_gaps_lie_between(timeline, ("ours_0", "ours_1"), ("ours_1", "ours_2"))
    assert len({call["tid"] for call in timeline.slices(cat="cuda_runtime")}) == 1
    assert "torch.profiler" in only(notes_of(job.result)) and lost_in(job.result) == 0


def test_the_gap_covers_a_kernel_that_was_running_when_the_profiler_began(tmp_path):
    with shared_job(tmp_path, "-t", "cuda") as job:
        job.launch_endless("running")
        job.do(*BEGIN, "finish", "launch theirs 1 0")
        assert job.do("profiler stop") == "theirs"

    timeline = job.result.timeline
    call, gap = (only(timeline.slices(name)) for name in ("cudaLaunchKernel", "no GPU events"))
    assert gap["start"] <= call["end"] + 1_000_000 and not kernels_of(timeline)


def test_the_gap_is_not_taken_for_an_idle_gpu(tmp_path):
    with shared_job(tmp_path) as job:
        job.do("launch before 20 0", *BEGIN, "launch theirs 1 0")
        job.await_collector()
        captured, said = job.capture("--duration", "100ms")
        job.do("profiler stop", "launch after 20 0")

    assert captured.slices("no GPU events") and "torch.profiler" in said
    gap = only(job.result.timeline.slices("no GPU events"))
    rest_ns = job.result.report["duration_ns"] - (gap["end"] - gap["start"])
    advice = json.loads(job.collector("advise", job.result.path, "--format=json").stdout)
    assert all((finding["saving_ns"] or 0) <= rest_ns for finding in advice["findings"])
    assert [lack for lack in advice["lacks"] if "no GPU events" in lack["text"]]


def test_tracing_resumes_after_a_profiler_that_got_nothing_and_so_never_flushed(tmp_path):
    with shared_job(tmp_path) as job:
        job.do("profiler own_clock", *BEGIN, "profiler stop")
        job.await_kinds(DEFAULT_KINDS)
        job.do("await_flush", "launch after 1 0")

    assert kernels_of(job.result.timeline) == ["after"]


def test_a_profile_of_the_cpu_alone_leaves_no_gap(tmp_path):
    with shared_job(tmp_path) as job:
        job.do("profiler subscribe", "profiler own_clock", "profiler prepare", "launch during 1 0")
        assert not job.do("profiler stop")
        job.launch("after")

    assert kernels_of(job.result.timeline) == ["during", "after"]
    assert not job.result.timeline.slices("no GPU events") and not notes_of(job.result)


@pytest.mark.parametrize("version", [130000, 130001])
def test_a_paused_job_has_a_gap_only_where_a_window_meets_the_profile(tmp_path, version):
    with shared_job(tmp_path, "--paused", STANDIN_VERSION=version) as job:
        job.do("profiler subscribe", "profiler own_clock", *BEGIN, "launch first 1 0")
        assert job.do("profiler stop") == "first"
        assert job.kinds() == set()
        job.do(*BEGIN, "start", "launch second 1 0")
        assert job.do("profiler stop") == "second"
        job.do("launch ours 1 0", "stop")

    timeline = job.result.timeline
    assert kernels_of(timeline) == ["ours"]
    assert (
        only(timeline.slices("no GPU events"))["start"] >= only(timeline.slices("capture"))["start"]
    )


def test_a_profilers_callbacks_and_teardown_leave_the_probes_alone(tmp_path):
    with shared_job(tmp_path, "-c", "cudaProfilerApi") as job:
        job.do("profiler subscribe", *BEGIN, "profiler watch", "launch theirs 3 0")
        assert job.do("profiler stop").split() == ["theirs"] * 3
        assert job.do("profiler teardown") == "6"
        job.do("cuda_start", "launch ours 1 0", "cuda_stop", "profiler subscribe")
        assert job.do("profiler teardown") == "0"

    assert kernels_of(job.result.timeline) == ["ours"]


def test_a_profiler_that_began_before_cuda_keeps_cupti(tmp_path):
    with shared_job(tmp_path, arguments=["later"]) as job:
        job.do("profiler own_clock", *BEGIN, "init", "launch theirs 1 0")
        assert job.do("profiler stop") == "theirs"

    assert "before CUDA started" in only(notes_of(job.result))


def test_after_a_takeover_the_probes_own_kinds_no_longer_fill_the_profilers_buffers(tmp_path):
    with shared_job(tmp_path) as job:
        job.do("launch before 1 0", "await_flush", "await_flush")
        job.do("profiler by_dlsym", "profiler own_clock", *BEGIN)
        for _ in range(500):
            if job.kinds() == KINETOS_KINDS | LEFT_ON:
                break
            job.collector("status")
        job.launch("theirs")
        assert job.do("profiler stop") == "theirs"
        assert job.kinds() == LEFT_ON

    assert kernels_of(job.result.timeline) == ["before"]
    assert only(job.result.timeline.slices("no GPU events"))["args"]["cause"] == "another profiler"
    assert "took over CUPTI" in only(notes_of(job.result))


def test_a_process_without_cupti_finds_none_of_its_functions(tmp_path):
    need(PROGRAMS / "gpu_work")
    program = "import ctypes; print(hasattr(ctypes.CDLL(None), 'cuptiSubscribe'))"

    assert trace(tmp_path, [sys.executable, "-c", program], env=gpu_host()).stdout == "False\n"


@pytest.mark.parametrize("options", [[], ["--pytorch"]], ids=str)
def test_the_real_torch_profiler_gets_its_kernels_and_tracing_resumes(tmp_path, options):
    if not is_cuda_build():
        pytest.skip("TORCH_PYTHON has no CUDA build of PyTorch")
    preload = f"{need(STANDINS / 'libtorch_runtime.so')}:{standin(13)}"
    command = ["sh", "-c", f'LD_PRELOAD="$LD_PRELOAD:{preload}" exec "$@"', "sh", python()]
    script = ROOT / "tests/programs/torch_gpu_profile.py"
    env = gpu_host() | {"STANDIN_KEEP_NAMES": 1}

    result = trace(tmp_path, [*command, script], env=env, options=options)

    assert result.stdout.splitlines() == ["first", "second"]
    assert kernels_of(result.timeline) == ["before", "between", "waiting", "after"]
    check_gaps_lie_between(result.timeline, ("before", "between"), ("waiting", "after"))
