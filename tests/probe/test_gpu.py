"""GPU tracing from end to end, with the stand-in driver and CUPTI of tests/fakes/gpu.

The work that each scenario feeds is in tests/fakes/gpu/gpu_work.c. No test needs a GPU.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from gpu_host import (
    GPU_0,
    GPU_1,
    LAUNCHES,
    MIG,
    STANDINS,
    WORK,
    each_version,
    gpu_host,
    gpu_warnings,
    names,
    only,
    rank_row,
    recorded,
    standin,
)
from harness import BUILD, need, trace

MPI_WORK = BUILD / "tests/bin/gpu_mpi"
PROBE = BUILD / "lib/libclustertrace_probe.so"


SAXPY = "saxpy(int, float, float*, float*)"
REDUCE = "void nn::reduce<float, 256>(float*)"


@pytest.fixture(autouse=True)
def _stand_ins_are_built():
    need(WORK)


def work(tmp_path, scenario, major=13, preload=(), options=(), check=True, **env):
    env = gpu_host(major) | env
    return trace(tmp_path, [WORK, scenario, *preload], env=env, options=options, check=check)


def assert_ran_on_without_gpu_events(run, cause, remedy):
    assert (run.returncode, run.stdout) == (0, "done\n"), run.stderr
    warning = only(gpu_warnings(run))
    assert warning.startswith("warning: no GPU events: ")
    said_cause, said_remedy = warning.split("; ", 1)
    assert cause in said_cause
    assert remedy in said_remedy
    assert not run.timeline.slices(cat="kernel")


@each_version
def test_kernels_have_their_names_shapes_and_streams(tmp_path, major):
    run = work(tmp_path, "kernels", major)

    assert names(run, "kernel") == sorted([SAXPY, REDUCE, "plain_c_kernel", "unknown kernel"])
    saxpy = only(run.timeline.slices(name=SAXPY))
    expected = {
        "grid": [2**31 - 1, 65535, 3],
        "block": [128, 4, 2],
        "registers per thread": 40,
        "shared memory": 1536,
        "device": 0,
        "context": 1,
        "stream": 7,
    }
    assert {key: saxpy["args"].get(key) for key in expected} == expected
    assert saxpy["dur"] == 20
    assert saxpy["track"] == "GPU 0 stream 7"
    assert only(run.timeline.slices(name="plain_c_kernel"))["track"] == "GPU 0 stream 8"
    assert not gpu_warnings(run)


def test_the_report_counts_overlapping_kernels_once_in_compute_time(tmp_path):
    row = rank_row(work(tmp_path, "kernels"))

    assert (row["kernels"], row["lost"]) == (4, 0)
    assert row["kernel_ns"] == 20_000 + 30_000 + 30_000 + 5_000
    assert row["compute_ns"] == 20_000 + 40_000 + 5_000


def test_each_kernel_has_an_arrow_from_the_outermost_call_that_launched_it(tmp_path):
    run = work(tmp_path, "kernels")

    assert names(run, "cuda_driver") == ["cuLaunchKernel", "cuLaunchKernelEx"]
    assert sorted((call["name"], kernel["name"]) for call, kernel in run.timeline.flows()) == [
        ("cuLaunchKernelEx", "unknown kernel"),
        ("cudaGraphLaunch", "plain_c_kernel"),
        ("cudaGraphLaunch", REDUCE),
        ("cudaLaunchKernel", SAXPY),
    ]


@each_version
def test_copies_name_their_kind_size_and_both_ends(tmp_path, major):
    run = work(tmp_path, "copies", major)

    assert {
        copy["name"]: tuple(copy["args"].get(key) for key in ("bytes", "src_device", "dst_device"))
        for copy in recorded(run, "gpu_memcpy")
    } == {
        "Memcpy HtoD (Pageable -> Device)": (1000, "host", GPU_0),
        "Memcpy DtoH (Device -> Pinned)": (2000, GPU_1, "host"),
        "Memcpy DtoD (Device -> Managed)": (3000, MIG, MIG),
        "Memcpy HtoA (Pinned -> Array)": (4000, "host", "GPU 3"),
        "Memcpy Unknown (Unknown -> Unknown)": (5000, None, None),
        "Memcpy PtoP (Device -> Device)": (5 << 30, GPU_1, GPU_0),
    }
    fill = only(run.timeline.slices(cat="gpu_memset"))
    assert (fill["name"], fill["args"]["bytes"]) == ("Memset (Device)", 777)
    assert fill["track"] == "GPU 1 stream 9"


def test_a_copy_shares_its_match_with_its_own_call(tmp_path):
    run = work(tmp_path, "copies")
    copies = recorded(run, "gpu_memcpy")
    calls = run.timeline.slices(cat="cuda_runtime")

    assert len({copy["args"]["match"] for copy in copies}) == len(copies) == 6
    for copy in copies:
        call = only([call for call in calls if call["args"].get("match") == copy["args"]["match"]])
        assert call["args"]["correlation"] == copy["args"]["correlation"]
        assert call["name"] == (
            "cudaMemcpyPeerAsync" if "PtoP" in copy["name"] else "cudaMemcpyAsync"
        )
    assert Counter(start["cat"] for start, _ in run.timeline.flows()) == {
        "cuda_runtime": 7,
        "gpu_memcpy": 1,
    }
    assert run.report["unmatched"] == 0


@each_version
def test_calls_keep_their_thread_and_error_and_polling_is_left_out(tmp_path, major):
    run = work(tmp_path, "calls", major)
    calls = {call["name"]: call for call in run.timeline.slices(cat="cuda_runtime")}

    assert {name: call["args"].get("error") for name, call in calls.items()} == {
        "cudaMalloc": 2,
        "cudaStreamSynchronize_ptsz": None,
    }
    driver_call = only(run.timeline.slices(cat="cuda_driver"))
    assert driver_call["name"] == "cuMemAlloc"
    assert driver_call["track"] == f"thread {run.stdout.split()[0]}"
    assert len({call["tid"] for call in calls.values()}) == 1
    assert driver_call["tid"] != calls["cudaMalloc"]["tid"]


def test_launches_from_four_threads_through_many_buffers_all_arrive_once(tmp_path):
    run = work(tmp_path, "many")
    kernels = run.timeline.slices(cat="kernel")

    assert Counter(kernel["name"] for kernel in kernels) == dict.fromkeys(
        ["first", "second", "third", "fourth"], 10_000
    )
    assert len({kernel["args"]["correlation"] for kernel in kernels}) == 40_000
    calls = run.timeline.slices(name="cudaLaunchKernel")
    assert list(Counter(call["tid"] for call in calls).values()) == [10_000] * 4
    assert (rank_row(run)["kernel_ns"], rank_row(run)["lost"]) == (40_000_000, 0)


def test_names_stay_right_when_cupti_reuses_their_addresses(tmp_path):
    run = work(tmp_path, "names")

    assert names(run, "kernel") == sorted([f"kernel_{i}" for i in range(200)] + ["k" * 16384])


@each_version
def test_dropped_untimed_and_torn_records_are_counted_as_lost(tmp_path, major):
    run = work(tmp_path, "losses", major)

    assert names(run, "kernel") == ["after", "before"]
    assert rank_row(run)["lost"] == 9


def test_a_drop_is_counted_when_no_buffer_follows_it(tmp_path):
    assert rank_row(work(tmp_path, "drop_only"))["lost"] == 1


def test_records_on_another_clock_are_lost_with_one_warning(tmp_path):
    run = work(tmp_path, "wrong_clock")

    assert names(run, "kernel") == ["before"]
    assert rank_row(run)["lost"] == 2
    assert "its own clock" in only(gpu_warnings(run))


def test_a_kernel_that_outlasts_a_flush_keeps_its_times(tmp_path):
    run = work(tmp_path, "long_kernel")

    assert only(run.timeline.slices(name="long"))["dur"] == 1
    assert rank_row(run)["lost"] == 0


def test_what_was_flushed_survives_sigkill(tmp_path):
    run = work(tmp_path, "killed", check=False)

    assert run.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
    assert names(run, "kernel") == ["before"]


def test_a_forked_child_neither_calls_cupti_nor_repeats_records(tmp_path):
    run = work(tmp_path, "forks")

    assert names(run, "kernel") == ["after", "before", "long"]
    assert rank_row(run)["lost"] == 0


@each_version
def test_a_device_reset_loses_only_the_kernel_that_it_cuts_short(tmp_path, major):
    run = work(tmp_path, "reset", major)

    assert names(run, "kernel") == ["after", "before"]
    assert rank_row(run)["lost"] == 1


def test_the_flush_thread_takes_none_of_the_jobs_signals(tmp_path):
    assert work(tmp_path, "signals").stdout == "done\n"


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [("fatal_error", "no memory"), ("takeover", "torch.profiler"), ("stuck", "within 5 s")],
)
def test_a_failure_during_the_run_keeps_the_earlier_events_and_says_so(tmp_path, scenario, cause):
    run = work(tmp_path, scenario)

    assert names(run, "kernel") == ["before"]
    warning = only(gpu_warnings(run))
    assert warning.startswith("warning: GPU events are missing: ")
    assert cause in warning


def test_a_last_flush_that_fails_is_reported(tmp_path):
    run = work(tmp_path, "kernels", STANDIN_FAIL="cuptiActivityFlushAll=8")

    assert "cuptiActivityFlushAll gave 8" in only(gpu_warnings(run))


@pytest.mark.parametrize("code", [14, 21, 27, 33, 44])
def test_a_refused_kind_of_record_costs_only_that_kind(tmp_path, code):
    run = work(tmp_path, "copies", STANDIN_FAIL=f"cuptiActivityEnable:2={code}")

    assert len(recorded(run, "gpu_memcpy")) == 6
    assert not run.timeline.slices(cat="gpu_memset")
    assert "GPU events are missing (memsets)" in only(gpu_warnings(run))


@pytest.mark.parametrize(
    ("failure", "cause", "remedy"),
    [
        ("cuptiActivityRegisterTimestampCallback=999", "no working driver", "nvidia-smi"),
        ("cuptiSubscribe=15", "no working driver", "older libcupti"),
        ("cuptiSubscribe=39", "another tool", "one tool at a time"),
        ("cuptiSubscribe=23", "another tool", "one tool at a time"),
        ("cuptiSubscribe=40", "hypervisor", "administrator"),
        ("cuptiSubscribe=35", "restricts profiling", "administrator"),
        ("cuptiSetThreadIdType=27", "does not support", "newer libcupti"),
        ("cuptiActivityRegisterCallbacks=8", "no memory", "memory free"),
        ("cuptiEnableCallback=1234", "gave 1234", "CLUSTERTRACE_CUPTI"),
        ("cuptiActivityEnable=2", "does not know the GPU", "newer libcupti"),
        ("cuptiActivityEnable=26", "profiling hardware", "dcgmi"),
        ("cuptiActivityEnable=41", "confidential", "mode off"),
        ("cuptiActivityEnable=14", "conflicts", "stop other profilers"),
        ("cuptiActivityEnable=21", "does not support", "newer libcupti"),
        ("cuptiActivityEnable=33", "virtual GPU", "administrator"),
        ("cuptiActivityEnable=42", "CMP", "another GPU"),
        ("cuptiActivityEnable=43", "MIG", "whole GPU"),
        ("cuptiActivityEnable=44", "SLI", "SLI off"),
        ("cuptiActivityEnable=45", "WSL", "Windows driver"),
    ],
)
def test_a_cupti_that_refuses_gives_one_warning_with_a_remedy(tmp_path, failure, cause, remedy):
    run = work(tmp_path, "kernels", STANDIN_FAIL=failure)

    assert_ran_on_without_gpu_events(run, cause, remedy)


def test_a_failing_job_keeps_its_exit_status_and_its_report_says_why_cupti_refused(tmp_path):
    run = work(
        tmp_path, "kernels", check=False, STANDIN_FAIL="cuptiSubscribe=39", GPU_WORK_STATUS=7
    )

    assert (run.returncode, run.stdout) == (7, "done\n")
    assert only(run.report["notes"])["text"].startswith("no GPU events: another tool")


@pytest.mark.parametrize(
    ("env", "cause", "remedy"),
    [
        ({"CLUSTERTRACE_CUPTI": "/missing/libcupti.so"}, "/missing/", "CLUSTERTRACE_CUPTI"),
        ({"CLUSTERTRACE_CUPTI": STANDINS / "libempty.so"}, "is not CUPTI", "CLUSTERTRACE_CUPTI"),
        ({"STANDIN_VERSION": 17}, "older than CUDA 12", "use CUDA 12 or 13"),
        ({"STANDIN_VERSION": 140000}, "newer than CUDA 13", "upgrade"),
    ],
)
def test_an_unusable_library_gives_one_warning_with_a_remedy(tmp_path, env, cause, remedy):
    assert_ran_on_without_gpu_events(work(tmp_path, "kernels", **env), cause, remedy)


def test_the_real_cupti_without_a_real_driver_gives_one_warning_with_a_remedy(tmp_path):
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    folders = [toolkit / folder for folder in ("lib64", "extras/CUPTI/lib64", "lib")]
    found = [path for folder in folders for path in folder.glob("libcupti.so.1[23]")]
    if not found:
        pytest.skip(f"no libcupti under {toolkit}")

    run = work(tmp_path, "kernels", CLUSTERTRACE_CUPTI=found[0])

    assert_ran_on_without_gpu_events(run, "no working driver", "nvidia-smi")


def test_cupti_is_not_called_in_a_process_without_a_driver(tmp_path):
    program = (
        f"import ctypes; assert ctypes.CDLL({str(PROBE)!r}).InitializeInjection() == 1;"
        "print('done')"
    )

    run = trace(tmp_path, [sys.executable, "-c", program], env=gpu_host())

    assert_ran_on_without_gpu_events(run, "libcuda.so.1", "nvidia-smi")


def test_a_host_without_a_driver_gives_one_warning_with_a_remedy(tmp_path):
    load = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]
    loaded = subprocess.run(load, env={}, capture_output=True, check=False).returncode == 0
    if loaded or Path("/dev/nvidiactl").exists():
        pytest.skip("this host has an NVIDIA driver")

    run = trace(tmp_path, ["echo", "done"], env={"LD_LIBRARY_PATH": ""})

    assert_ran_on_without_gpu_events(run, "no NVIDIA driver", "nvidia-smi")


def place(library, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(library, path))


def chosen_cupti(tmp_path, preload=(), **env):
    run = work(tmp_path, "which_cupti", preload=preload, **env)
    return Path(run.stdout.splitlines()[0]).resolve()


def test_the_jobs_own_cupti_wins_over_the_override(tmp_path):
    own = place(standin(12), tmp_path / "wheel/libcupti-0a1b2c3d.so.12")

    assert chosen_cupti(tmp_path, [own]) == own


@pytest.mark.parametrize(
    ("runtime", "cupti"),
    [
        ("nvidia/cu13/lib/libcudart.so.13", "nvidia/cu13/lib/libcupti.so.13"),
        ("nvidia/cuda_runtime/lib/libcudart.so.12", "nvidia/cuda_cupti/lib/libcupti.so.12"),
        ("cuda/lib64/libcudart.so.12", "cuda/extras/CUPTI/lib64/libcupti.so.12"),
        ("cuda/targets/x/lib/libcudart.so.12", "cuda/extras/CUPTI/lib64/libcupti.so.12"),
    ],
)
def test_the_cupti_beside_the_jobs_runtime_wins_over_the_toolkits(tmp_path, runtime, cupti):
    runtime = place(STANDINS / "libempty.so", tmp_path / runtime)
    beside = place(standin(cupti[-2:]), tmp_path / cupti)
    for major in (12, 13):
        place(standin(major), tmp_path / f"toolkit/lib64/libcupti.so.{major}")

    chosen = chosen_cupti(
        tmp_path, [runtime], CLUSTERTRACE_CUPTI="", CUDA_HOME=tmp_path / "toolkit"
    )

    assert chosen == beside


@pytest.mark.parametrize(("driver", "major"), [("570.86.10", 12), ("580.65.06", 13)])
def test_without_a_runtime_the_drivers_version_picks_the_toolkits_cupti(tmp_path, driver, major):
    folder = tmp_path / "toolkit/extras/CUPTI/lib64"
    for version in (12, 13):
        place(standin(version), folder / f"libcupti.so.{version}")
    # Preloaded, this copy answers to the soname and so replaces the one on the library path.
    renamed = place(STANDINS / "libcuda.so.1", tmp_path / f"driver/libcuda.so.{driver}")

    chosen = chosen_cupti(
        tmp_path, CLUSTERTRACE_CUPTI="", CUDA_HOME=tmp_path / "toolkit", LD_PRELOAD=renamed
    )

    assert chosen == folder / f"libcupti.so.{major}"


def test_cupti_is_left_alone_unless_cuda_is_traced(tmp_path):
    run = work(tmp_path, "which_cupti", options=("-t", "mpi"))

    assert Path(run.stdout.splitlines()[0]).name == "libcuda.so.1"
    assert not gpu_warnings(run)


@pytest.mark.parametrize(
    ("major", "failure"), [(12, ""), (13, ""), (13, "cuptiSubscribe=39")], ids=str
)
def test_mpi_transfers_from_gpu_buffers_name_their_device(tmp_path, major, failure):
    need(MPI_WORK)
    env = gpu_host(major) | {"STANDIN_FAIL": failure}

    run = trace(tmp_path, [MPI_WORK], ranks=2, env=env)

    def device(event):
        return event["args"].get("device"), event["args"].get("device_uuid")

    host = (None, None)
    for rank, function, uuid in ((0, "MPI_Send", GPU_0), (1, "MPI_Recv", GPU_1)):
        messages = run.timeline.slices(name=function, rank=rank)
        by_tag = {message["args"]["tag"]: device(message) for message in messages}
        assert by_tag == {0: host, 1: (rank, uuid), 2: (2, MIG), 3: host, 4: host}
        assert device(only(run.timeline.slices(name="MPI_Allreduce", rank=rank))) == (rank, uuid)
    assert not run.timeline.slices(cat="cuda_driver")
    assert len([line for line in gpu_warnings(run) if "CUPTI" in line]) == (1 if failure else 0)


@pytest.mark.parametrize(
    ("when", "taken"),
    [("before", "11 0 12 14 0 17 16"), ("after", "11 0 12 14 0 17 16"), ("never", "0 0 0 0 0 0 0")],
)
def test_a_thread_takes_its_own_last_launch_once_if_launches_are_watched(tmp_path, when, taken):
    assert trace(tmp_path, [LAUNCHES, when], env=gpu_host()).stdout.strip() == taken


@pytest.mark.parametrize(
    ("failure", "consequence"),
    [("cuptiEnableCallback:1=27", "not matched to their"), ("cuptiSubscribe=39", "no GPU events")],
)
def test_launches_that_cannot_be_watched_give_one_note(tmp_path, failure, consequence):
    run = trace(tmp_path, [LAUNCHES, "after"], env=gpu_host() | {"STANDIN_FAIL": failure})

    assert set(run.stdout.split()) == {"0"}
    assert consequence in only(
        [note["text"] for note in run.report["notes"] if " gave " in note["text"]]
    )


CLIENT = """
from ctypes import *
import os, sys
driver, cupti = CDLL(sys.argv[1]), CDLL(sys.argv[2])
memory = (c_uint64 * 4096)()
offset = 0

@CFUNCTYPE(None, POINTER(c_size_t), POINTER(c_size_t), POINTER(c_size_t))
def request(buffer, size, records):
    buffer[0], size[0], records[0] = addressof(memory) + offset, 16384, 0

def subscribe():
    cupti.cuptiSubscribe(byref(c_void_p()), request, None)

def start():
    subscribe()
    cupti.cuptiActivityRegisterCallbacks(request, CDLL(None).getpid)
    cupti.cuptiActivityEnable(8)
    driver.cuInit(0)
"""


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ("cupti.cuptiActivityEnable(10)", "before the buffer callbacks"),
        ("start(); cupti.cuptiActivityEnable(3)", "serialises kernels"),
        ("start(); cupti.cuptiActivityRegisterTimestampCallback(request)", "clock was set after"),
        ("start(); cupti.cuptiActivityEnableDriverApi(304, 0)", "muted before"),
        ("start(); cupti.cuptiActivityEnable(25)", "before its counters"),
        ("cupti.cuptiActivityConfigureUnifiedMemoryCounter(memory, 0)", "before the driver"),
        ("offset = 4; start()", "not aligned"),
        ("start(); memory[1] = 1; cupti.cuptiActivityFlushAll(0)", "wrote to a buffer"),
        ("start(); cupti.cuptiActivityGetNextRecord(memory, 0, None)", "while it was lent"),
        ("start()", "left at exit"),
    ],
)
@pytest.mark.unsanitized("an untraced Python loads the stand-in, with no runtime before it")
def test_the_stand_in_aborts_a_client_that_breaks_a_rule(tmp_path, mistake, complaint):
    command = [sys.executable, "-c", CLIENT + mistake, STANDINS / "libcuda.so.1", standin()]

    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert result.returncode == -signal.SIGABRT
    assert complaint in result.stderr
