"""The self-check's scenarios with their own workloads, as far as those run without a GPU."""

import json
import shlex
import sys

import pytest

from harness import BUILD, PROGRAMS, ROOT, need, on_rig, run
from selfcheck_workloads import WORKLOADS, on_stand_ins
from torch_python import is_cuda_build, python, slow

# These compare times, which on stand-ins say nothing. They must still reach a verdict.
TIMED = (
    "the GPU ran behind",
    "time to the timeline",
    "time to open one",
    "overhead before",
    "overhead after",
)


def assert_passed(rows):
    assert rows
    for name, row in rows.items():
        if row["check"] in TIMED:
            assert row["found"], f"{name}: {row}"
        else:
            assert row["status"] == "PASS", f"{name}: {row}"


@pytest.mark.parametrize(
    "scenario",
    ["steps", "capture", "capture-idle", "paused", "windows", "calls", "whole-graph", "long-graph"],
)
def test_a_scenario_passes_with_its_real_workload_on_the_stand_in_gpu(tmp_path, scenario):
    """The long graph gets so few replays that they fit the ring however slow the agent is."""
    program = need(PROGRAMS / "cupti_work_on_stand_ins")
    work = f"""[ $1 != long-graph ] || set -- long-graph 20\nexec '{program}' "$@" """
    _, rows = on_stand_ins(tmp_path, {}, scenario, "--limit=150", workloads={"cupti_work": work})

    assert_passed(rows)


def test_gpuagent_and_cuda_work_accept_what_each_scenario_asks_of_them(tmp_path):
    """Without a GPU, the real program gets as far as its first CUDA call."""
    program = need(WORKLOADS / "cuda_work")
    scenarios = ["kernels", "timing", "launches", "streams", "copies", "no-allocations", "mapped"]
    scenarios += ["managed", "page-faults", "managed-windows", "reset", "fork", "exit", "killed"]
    work = f"""env -i CUDA_VISIBLE_DEVICES= '{program}' "$@"; exit 77"""
    _, rows = on_stand_ins(tmp_path, {"*": work}, *scenarios)

    assert {row["scenario"] for row in rows.values()} == set(scenarios)
    assert all("error: cudaSetDevice(0)" in row["reason"] for row in rows.values()), rows


def with_stand_in_nccl(directory, *scenarios):
    library = need(BUILD / "tests/lib/libselfcheck_nccl.so")
    workloads = {"nccl_work": f"""exec '{PROGRAMS}/nccl_work_on_stand_ins' "$@" """}
    arguments = [*scenarios, "--limit=150", f"--nccl={library}"]
    return on_stand_ins(directory, {}, *arguments, workloads=workloads)[1]


def test_the_hang_scenario_passes_with_its_real_workload_on_stand_ins(tmp_path):
    assert_passed(with_stand_in_nccl(tmp_path, "hang"))


def test_the_teardown_scenarios_lack_only_what_the_stand_in_nccl_does_not_report(tmp_path):
    rows = with_stand_in_nccl(tmp_path, "nccl-teardown", "nccl-timing-teardown")

    replays = "; ".join(f"rank {rank} broadcast of {2 << 20}: 0, not 3" for rank in (0, 1))
    for scenario in "nccl-teardown", "nccl-timing-teardown":
        assert rows.pop(f"{scenario}: told operations")["reason"] == replays
    assert_passed(rows)
    assert [path.parent.name for path in tmp_path.glob("out/*/sharing")] == ["nccl-teardown"]


def test_where_ranks_cannot_share_the_gpu_even_untraced_their_scenarios_are_skipped(tmp_path):
    workloads = {"nccl_work": "echo Duplicate GPU detected >&2; exit 1"}
    arguments = ["nccl-sockets", "hang", "--nccl=libnccl.so.2"]
    done, rows = on_stand_ins(tmp_path, {}, *arguments, workloads=workloads)

    assert done.returncode == 77 and "hang: culprit" in rows
    assert all(row["reason"].endswith("Duplicate GPU detected") for row in rows.values())


TIME_NVML = """
import ctypes, sys
from selfcheck.workloads.nvml_work import time_calls
nvml, device = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
nvml.nvmlInit_v2()
nvml.nvmlDeviceGetHandleByIndex_v2(int(sys.argv[2]), ctypes.byref(device))
time_calls(nvml, device)
"""


@pytest.mark.parametrize(
    ("driver", "gpu", "answered"),
    [
        ("new", 0, ["power", "NVLink sent", "NVLink received"]),
        ("new", 1, ["power"]),
        ("old", 0, []),
    ],
)
@pytest.mark.unsanitized("Python cannot load a sanitized library")
def test_the_fields_that_the_sampler_reads_are_timed(driver, gpu, answered):
    library = need(BUILD / f"tests/lib/nvml-{driver}/libnvidia-ml.so.1")
    lines = run([sys.executable, "-B", "-c", TIME_NVML, library, gpu], ROOT).stdout.splitlines()
    fields = [fact for fact in map(json.loads, lines) if fact["fact"] == "nvml_field"]

    assert [fact["name"] for fact in fields if fact["status"] == 0] == answered


ON_THE_CPU = """
import json, math, sys
from pathlib import Path
build = Path(sys.argv[1])
sys.path.insert(0, str(build / "libexec"))
from selfcheck.machine import Machine
from selfcheck.main import run_scenario
from selfcheck.runner import Runner
from selfcheck.scenarios import SCENARIOS
(scenario,) = (each for each in SCENARIOS if each.name == sys.argv[2])
machine = Machine([], None, None, {}, 1, torch_device="cpu", sharing_obstacle="")
runner = Runner(build / "bin", Path("out").absolute(), math.inf, math.inf)
print(json.dumps({name: vars(v) for name, v in run_scenario(scenario, machine, runner).items()}))
"""


@pytest.mark.parametrize(
    ("scenario", "passing", "failing"),
    [
        ("pytorch", ["steps and their parts", "operators' shapes"], "told of no kernels"),
        ("pytorch-ddp", ["steps and their parts"], "no 'nccl' fact"),
        ("pytorch-compile", ["same graphs and loss"], "aten::"),
        ("torch-both", [], "no kernels from before the first profile"),
        ("pytorch-both", [], "no kernels from before the first profile"),
        ("torch", [], "aten::"),
    ],
)
@pytest.mark.heavy
@slow
def test_a_pytorch_scenario_runs_on_the_cpu_and_lacks_only_the_gpu(
    tmp_path, scenario, passing, failing
):
    if not is_cuda_build():
        pytest.skip("only PyTorch's CUDA builds have NVTX")
    command = [python(), "-B", "-c", ON_THE_CPU, str(BUILD), scenario]
    verdicts = json.loads(on_rig(shlex.join(command), tmp_path, ["--nodes", "1"]).stdout)

    assert [verdicts[name]["status"] for name in passing] == ["PASS"] * len(passing), verdicts
    assert any(failing in verdict["reason"] for verdict in verdicts.values()), verdicts
    assert not (tmp_path / "out/traceback.txt").exists()
