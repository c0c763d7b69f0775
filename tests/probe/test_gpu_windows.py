"""What CUPTI is asked for and when, and that a window holds all its kernels and no others."""

import random
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from gpu_host import LAUNCHES, check_window_is_whole, each_version, gpu_host, only
from gpu_job import DEFAULT_KINDS, LEFT_ON, gpu_job, kernels_of, lost_in, notes_of
from harness import GPUAGENT, run, trace, wait_until

# The options, and the lines that open and close a window.
WAYS = {
    "api": (["--paused"], "start", "stop"),
    "nvtx": (["-c", "wanted"], "push wanted", "pop"),
    "cuda": (["-c", "cudaProfilerApi"], "cuda_start", "cuda_stop"),
}
each_way = pytest.mark.parametrize(("options", "begin", "end"), WAYS.values(), ids=WAYS)


def peak_bytes(job):
    status = Path(f"/proc/{job.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) << 10


@each_version
def test_a_step_keeps_the_kernels_that_run_after_it_and_cupti_is_on_only_around_it(tmp_path, major):
    with gpu_job(tmp_path, "--steps", "2:2", major=major) as job:
        kinds = []
        for step in range(4):
            job.do(f"push step {step}")
            kinds.append(job.kinds())
            job.launch(f"of_step_{step}", 100, lag_ms=300 if step >= 2 else 0)
            job.do("pop")
        job.await_kinds(LEFT_ON)

    assert kinds[:3] == [set(), DEFAULT_KINDS, DEFAULT_KINDS]
    assert Counter(kernels_of(job.result.timeline)) == {"of_step_2": 100}
    assert (lost_in(job.result), notes_of(job.result)) == (0, [])


@each_way
def test_cupti_is_off_between_windows_and_each_has_its_first_and_last_kernel(
    tmp_path, options, begin, end
):
    with gpu_job(tmp_path, *options) as job:
        for window, kinds in ("a", set()), ("b", LEFT_ON):
            job.await_kinds(kinds)
            job.launch("before")
            job.do(begin, f"launch first_{window} 1 0", f"launch last_{window} 1 200", end)
            job.launch("after", lag_ms=200)
        job.await_kinds(LEFT_ON)

    assert kernels_of(job.result.timeline) == ["first_a", "last_a", "first_b", "last_b"]
    assert (lost_in(job.result), notes_of(job.result)) == (0, [])


def test_migrations_are_turned_off_in_a_job_that_has_them(tmp_path):
    with gpu_job(tmp_path) as job:
        job.do("migrate", "await_flush", "await_flush", "stop")
        job.await_kinds(set())


def test_cupti_stays_on_until_a_windows_long_kernel_has_come(tmp_path):
    with gpu_job(tmp_path) as job:
        job.launch_endless("long")
        job.do("stop", *["await_flush"] * 5)
        assert job.kinds() == DEFAULT_KINDS
        job.do("finish")
        job.await_kinds(LEFT_ON)

    assert (kernels_of(job.result.timeline), lost_in(job.result)) == (["long"], 0)


def test_cupti_is_on_ahead_of_a_delay_and_off_after_a_duration(tmp_path):
    (tmp_path / "far").mkdir()
    with gpu_job(tmp_path / "far", "--delay", "1h") as job:
        job.do("await_flush")
        assert job.kinds() == set()
    with gpu_job(tmp_path, "--delay", "1.5s", "--duration", "300ms") as job:
        job.do("busy 5 20")
        wait_until(lambda: job.kinds() == DEFAULT_KINDS)
        job.await_kinds(LEFT_ON)
        job.do("rest")

    check_window_is_whole(tmp_path, job.result.timeline, "capture")
    assert (lost_in(job.result), notes_of(job.result)) == (0, [])


def test_the_cupti_that_can_deadlock_keeps_only_its_kernels_on(tmp_path):
    with gpu_job(tmp_path, "--paused", STANDIN_VERSION=130000) as job:
        assert job.kinds() == set()
        for window in "ab":
            job.do("start", f"launch {window} 1 0", "stop")
            job.await_kinds({"kernels"} | LEFT_ON)
            job.launch("paused", 40_000)

    assert (kernels_of(job.result.timeline), lost_in(job.result)) == (["a", "b"], 0)


@pytest.mark.parametrize("seed", range(3))
def test_windows_hold_what_was_launched_or_begun_in_them_in_any_order_of_records(tmp_path, seed):
    chance = random.Random(seed)
    first = chance.choice([1, 2**32 - 300])
    staged, queue, expected, is_open = [], [], set(), False
    with gpu_job(tmp_path, "--paused") as job:

        def run_next():
            launch, was_open = queue.pop(0)
            staged.append(job.do(f"stage_kernel {launch % 2**32} k{launch}"))
            if was_open or is_open:
                expected.add(f"k{launch}")

        # One id alone does not tell on which side of a wrap it lies.
        job.do(f"deliver {job.do(f'stage_call {first}')}")
        for launch in range(first + 3, first + 1200, 3):
            if chance.random() < 0.1:
                is_open = not is_open
                job.do("start" if is_open else "stop")
            if launch % 2**32:
                staged.append(job.do(f"stage_call {launch % 2**32}"))
                queue.append((launch, is_open))
            while queue and chance.random() < 0.45:
                run_next()
        job.do("stop")
        is_open = False
        while queue:
            run_next()
        chance.shuffle(staged)
        cuts = [0, *sorted(chance.sample(range(len(staged)), 40)), len(staged)]
        job.do(*[f"deliver {' '.join(staged[a:b])}" for a, b in pairwise(cuts) if a < b])

    assert sorted(kernels_of(job.result.timeline)) == sorted(expected)
    assert lost_in(job.result) == 0


def test_a_kernel_waits_for_its_call_as_long_as_cupti_holds_that_back(tmp_path):
    with gpu_job(tmp_path, "--paused", STANDIN_LAST_CORRELATION=1000) as job:
        call = job.do("start", "stage_call 500")
        job.do("stop", "launch later 1 -1", f"submit {call}", "deliver_kernels 500 last 1")
        job.do(*["await_flush"] * 28, "finish", "await_flush")

    assert kernels_of(job.result.timeline) == ["last"]


@pytest.mark.unsanitized("it measures the memory that the probe takes")
def test_a_huge_graph_whose_call_comes_last_is_whole_and_takes_bounded_memory(tmp_path):
    with gpu_job(tmp_path, "--paused", "--ring-size", "64M") as job:
        job.do("start")
        call = job.do("stage_call 1000")
        job.do("stop", "deliver_kernels 1000 node 1000")
        before = peak_bytes(job)
        job.do("deliver_kernels 1000 node 149000")
        status = Path(f"/proc/{job.pid}/status").read_text()
        in_ring = int(status.split("RssShmem:")[1].split()[0]) << 10
        grown = peak_bytes(job) - before - in_ring
        job.do(f"deliver {call}")

    assert job.result.report["ranks"][0]["kernels"] == 150_000
    assert grown < 12 << 20


def test_kernels_keep_their_names_when_the_probe_can_keep_no_more(tmp_path):
    """Also the one that waits for its call."""
    stem = "k" * 16000 + "#"
    with gpu_job(tmp_path, "--ring-size", "128M") as job:
        job.launch(stem, 1200)
        call = job.do("stage_call 9000")
        job.do("await_flush", "stop", f"deliver_kernels 9000 {stem}late 1", f"deliver {call}")

    assert kernels_of(job.result.timeline) == [f"{stem}{end}" for end in [*range(1200), "late"]]
    assert lost_in(job.result) == 0


def test_kernels_keep_their_own_calls_when_the_ids_wrap(tmp_path):
    with gpu_job(tmp_path, STANDIN_LAST_CORRELATION=2**32 - 50) as job:
        job.launch("k", 100)

    ids = [kernel["args"]["correlation"] for kernel in job.result.timeline.slices(cat="kernel")]
    assert ids == sorted(set(ids)) and ids[0] < 2**32 < ids[-1] < 2**32 + 100
    flows = job.result.timeline.flows()
    assert len(flows) == 100
    assert all(call["args"]["correlation"] == work["args"]["correlation"] for call, work in flows)


@pytest.mark.parametrize(
    "ids", [[5, 2**30, 2**31, 3 * 2**30, 5], [5, 5], [2**30, 5, 2**30]], ids=str
)
def test_an_id_that_comes_round_again_is_another_launch(tmp_path, ids):
    """They may go round unseen, while CUPTI is off."""
    with gpu_job(tmp_path) as job:
        for launch in ids:
            call = job.do("await_flush", "await_flush", f"stage_call {launch}")
            job.do(f"deliver {job.do(f'stage_kernel {launch} k')} {call}")

    timeline = job.result.timeline
    pairs = list(
        zip(timeline.slices(cat="cuda_runtime"), timeline.slices(cat="kernel"), strict=True)
    )
    assert sorted(timeline.flows(), key=lambda flow: flow[1]["start"]) == pairs
    wide = [kernel["args"]["correlation"] for _, kernel in pairs]
    assert wide == sorted(set(wide)) and [launch % 2**32 for launch in wide] == ids


def test_the_id_for_nccl_is_widened_like_its_kernels(tmp_path):
    taken = trace(tmp_path, [LAUNCHES, "wrapping"], env=gpu_host()).stdout.split()

    assert taken == [str(2**32 - 1), str(2**32 + 1)]


@each_version
def test_only_calls_that_start_work_or_wait_are_recorded(tmp_path, major):
    with gpu_job(tmp_path, major=major) as job:
        made = int(job.do("every_call"))

    timeline = job.result.timeline
    calls = timeline.slices(cat="cuda_runtime") + timeline.slices(cat="cuda_driver")
    names = {call["name"] for call in calls}
    wanted = """
        cudaLaunchKernel cudaLaunchKernel_ptsz cudaLaunchKernelExC cudaLaunchCooperativeKernel
        cuLaunchKernel cuLaunchKernelEx cudaLaunchHostFunc cudaMemcpy cudaMemcpyAsync cuMemcpyHtoD
        cudaMemsetAsync cuMemsetD8 cudaMemPrefetchAsync cudaEventRecord cudaEventRecordWithFlags
        cudaDeviceSynchronize cudaStreamSynchronize cudaEventSynchronize cudaStreamWaitEvent
        cuCtxSynchronize cuStreamWaitValue32 cuStreamWriteValue32 cudaGraphLaunch cuGraphLaunch
        cudaGraphInstantiateWithFlags cudaStreamBeginCapture cudaMalloc cudaMallocAsync cudaFree
        cudaHostAlloc cuMemCreate cuMemMap cuModuleLoadData cuLibraryLoadData"""
    idle = """
        cuKernelGetAttribute cuDevicePrimaryCtxGetState cudaSetDevice cudaGetDevice cudaEventCreate
        cudaEventCreateWithFlags cudaEventDestroy cudaStreamIsCapturing cudaStreamGetCaptureInfo
        cudaStreamGetPriority cudaDeviceGetStreamPriorityRange cudaDeviceGetAttribute
        cudaFuncSetAttribute cudaOccupancyMaxActiveBlocksPerMultiprocessor cudaGetLastError
        cudaStreamQuery cudaEventQuery cuCtxGetCurrent cuPointerGetAttributes cuDeviceGet"""
    assert set(wanted.split()) <= names and not set(idle.split()) & names
    assert not [name for name in names if "Get" in name or "Query" in name or name[0] == "_"]
    # All but cudaDeviceReset were made. Version 12 cannot skip single calls.
    assert made == len(calls) + 1 if major == 13 else made > 2 * len(calls)


@pytest.mark.parametrize(
    ("options", "env", "more", "fewer"),
    [
        ([], {}, set(), set()),
        (["--cuda-page-faults"], {}, {"gpu_faults", "cpu_faults"}, set()),
        (["--cuda-memory-usage", "false"], {}, set(), {"allocations"}),
        (["--cuda-memory-usage=true"], {"CLUSTERTRACE_CUDA_MEMORY_USAGE": "false"}, set(), set()),
        (["--cuda-graph-trace=graph"], {}, {"graphs"}, set()),
        (
            [],
            {
                "CLUSTERTRACE_CUDA_PAGE_FAULTS": "1",
                "CLUSTERTRACE_CUDA_MEMORY_USAGE": "false",
                "CLUSTERTRACE_CUDA_GRAPH_TRACE": "graph",
            },
            {"gpu_faults", "cpu_faults", "graphs"},
            {"allocations"},
        ),
    ],
    ids=["default", "faults", "no allocations", "option wins", "graphs", "variables"],
)
def test_switches_choose_what_cupti_is_asked_for(tmp_path, options, env, more, fewer):
    with gpu_job(tmp_path, *options, **env) as job:
        assert job.kinds() == (DEFAULT_KINDS | more) - fewer


@pytest.mark.parametrize(
    ("option", "words"),
    [("--cuda-memory-usage=off", "true or false"), ("--cuda-graph-trace=all", "node or graph")],
)
def test_a_wrong_switch_is_refused_before_the_command_runs(tmp_path, option, words):
    done = run([GPUAGENT, option, "touch", "ran"], tmp_path, check=False)

    assert done.returncode == 2 and words in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize(("how", "kernels"), [("node", ["node"] * 2), ("graph", ["CUDA graph"])])
def test_a_graph_is_recorded_by_node_or_as_a_whole(tmp_path, how, kernels):
    with gpu_job(tmp_path, "--cuda-graph-trace", how) as job:
        job.do("graph")

    flows = job.result.timeline.flows()
    assert kernels_of(job.result.timeline) == kernels == [work["name"] for _, work in flows]
    for call, work in flows:
        assert (call["name"], work["args"]["graph id"]) == ("cudaGraphLaunch", 5)
        assert work["track"] == "GPU 0 stream 7"


@pytest.mark.parametrize(
    ("line", "lost", "words"),
    [
        ("untimed", 1, "no times, as it does when it is short of GPU memory"),
        ("launch endless 1 -1", 1, "not finished at exit"),
        ("warn", 0, "the pool of device buffers is used up"),
        ("fail", 0, "a device buffer could not be allocated"),
    ],
)
def test_a_loss_or_a_warning_of_cuptis_leaves_a_note(tmp_path, line, lost, words):
    with gpu_job(tmp_path) as job:
        job.do("launch before 1 0", "await_flush", line)
        if line == "untimed":
            job.do("await_flush")

    assert words in only(notes_of(job.result))
    assert job.result.stderr.count("if CUPTI's losses do not explain that") == lost
    assert (kernels_of(job.result.timeline), lost_in(job.result)) == (["before"], lost)
    gaps = job.result.timeline.slices("no GPU events")
    assert [gap["args"]["cause"] for gap in gaps] == ["CUPTI failed"] * (line == "fail")
