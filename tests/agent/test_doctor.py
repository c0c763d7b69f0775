"""gpuagent --doctor, with the stand-ins of tests/fakes, and with the
real libraries where they are installed."""

import os
import re
import shutil
import socket
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import (
    BUILD,
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    TIMEOUT_S,
    mpirun,
    need,
    need_program,
    on_rig,
    rig_problem,
    run,
    start,
    trace,
    wait_until,
)

SICK = BUILD / "tests/lib/doctor"
STANDINS = BUILD / "tests/lib/standin"
NVML = BUILD / "tests/lib/nvml-new"
TOOLKIT = Path("/usr/local/cuda")
LINE = re.compile(r"(\S+)  (.{13})  (ok     |skipped|warning|FAILED )  (\S.*)")


class Finding(NamedTuple):
    verdict: str
    text: str

    def says(self, verdict, cause, remedy):
        said_cause, _, said_remedy = self.text.partition("; ")
        return self.verdict == verdict and cause in said_cause and remedy in said_remedy


def by_host(output):
    """Also checks that the lines are aligned, and that each host has one unbroken block."""
    lines = [LINE.fullmatch(line) for line in output.splitlines()]
    assert all(lines), output
    hosts = {}
    for host, group in groupby(lines, lambda line: line[1]):
        block = list(group)
        assert host not in hosts, output
        hosts[host] = {line[2].strip(): Finding(line[3].strip(), line[4]) for line in block}
        assert len(hosts[host]) == len(block), output
    return hosts


def doctor(directory, *arguments, env=None, setup=None, program=GPUAGENT):
    """`setup` is a shell command that runs first, in a mount namespace of its own."""
    command = [program, "--doctor", *arguments]
    if setup:
        if rig_problem():
            pytest.skip(f"namespaces cannot be made here: {rig_problem()}")
        # Without capabilities, a file's mode binds root too.
        script = setup + '; exec setpriv --bounding-set=-all "$@"'
        command = ["unshare", "-rm", "sh", "-ec", script, "sh", *command]
    done = run(command, directory, env, check=False)
    assert not done.stderr
    (findings,) = by_host(done.stdout).values()
    assert done.returncode == any(finding.verdict == "FAILED" for finding in findings.values())
    return findings


def gpu_host(major=13, **env):
    return {
        "LD_LIBRARY_PATH": f"{SICK}:{NVML}",
        "CLUSTERTRACE_CUPTI": STANDINS / f"libcupti.so.{major}",
        "STANDIN_NCCL_VERSION": 22705,
    } | env


def compiled(directory, *flags, compiler="cc"):
    (directory / "train.c").write_text('#include <stdio.h>\nint main() { fopen("ran", "w"); }\n')
    run([need_program(compiler), "train.c", "-o", "train", "-Wl,--no-as-needed", *flags], directory)
    return "./train"


def test_a_healthy_host_passes_and_is_left_as_it_was(tmp_path):
    need(STANDINS / "libcupti.so.13")
    findings = doctor(tmp_path, env=gpu_host())

    assert not [finding for finding in findings.values() if finding.verdict == "FAILED"]
    assert findings["driver"] == ("ok", "CUDA 13.0, 8 GPUs")
    assert findings["CUPTI"] == ("ok", f"for CUDA 13, {STANDINS}/libcupti.so.13")
    assert findings["NCCL"] == ("ok", f"2.27.5, {SICK}/libnccl.so.2")
    assert findings["NVML"] == ("ok", "2 GPUs")
    assert findings["output"] == ("ok", "cluster_trace.json.gz")
    assert findings["probe"].verdict == "ok"
    assert not list(tmp_path.iterdir())


def test_without_a_driver_cupti_is_not_touched(tmp_path):
    if Path("/dev/nvidiactl").exists():
        pytest.skip("this host has a driver")
    findings = doctor(tmp_path)

    assert findings["driver"].says("FAILED", "no NVIDIA driver", "--gpus all")
    assert findings["CUPTI"] == findings["NVML"] == ("skipped", "needs a working driver")


def test_sources_that_are_not_traced_are_not_checked(tmp_path):
    env = gpu_host(STANDIN_CUINIT=100, NCCL_PROFILER_PLUGIN="x", CUDA_INJECTION64_PATH="y")
    findings = doctor(tmp_path, "-t", "nvtx", env=env)

    assert findings["driver"] == ("skipped", "--trace leaves out cuda")
    assert not [finding for finding in findings.values() if finding.verdict == "FAILED"]


CRASHES = pytest.mark.unsanitized("it crashes the doctor's child on purpose")


@pytest.mark.parametrize(
    ("what", "cause", "remedy"),
    [
        (100, "no GPU is visible", "CUDA_VISIBLE_DEVICES"),
        (802, "fabric", "systemctl start nvidia-fabricmanager"),
        (803, "different driver versions", "reboot"),
        (999, "does not start", "nvidia-smi"),
        pytest.param("crash", "crashed (Segmentation fault)", "dmesg", marks=CRASHES),
        ("exit", "called exit", "dmesg"),
        ("hang", "no answer within 1", "dmesg"),
    ],
)
def test_a_sick_driver_is_explained(tmp_path, what, cause, remedy):
    limit = ["--check-limit", "1s"] if what == "hang" else []
    findings = doctor(tmp_path, *limit, env=gpu_host(STANDIN_CUINIT=what))

    assert findings["driver"].says("FAILED", cause, remedy)
    assert findings["CUPTI"].verdict == "skipped"


def test_a_driver_before_cuda_12_is_too_old(tmp_path):
    findings = doctor(tmp_path, env=gpu_host(STANDIN_DRIVER_VERSION=11080))
    assert findings["driver"].says("FAILED", "CUDA 11.8", "525")


def test_the_toolkits_stub_is_not_taken_for_a_driver(tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(need(TOOLKIT / "lib/stubs/libcuda.so"))
    findings = doctor(tmp_path, env={"LD_LIBRARY_PATH": tmp_path})
    assert findings["driver"].verdict == "FAILED"
    assert "stub" in findings["driver"].text


@pytest.mark.parametrize(("major", "verdict"), [(12, "ok"), (13, "FAILED")])
def test_cupti_must_not_be_newer_than_the_driver(tmp_path, major, verdict):
    need(STANDINS / "libcupti.so.13")
    finding = doctor(tmp_path, env=gpu_host(major, STANDIN_DRIVER_VERSION=12080))["CUPTI"]
    assert finding.says(verdict, f"for CUDA {major}", "libcupti.so.12" if major == 13 else "")


@pytest.mark.parametrize(
    "fault",
    [
        {"STANDIN_FAIL": "cuptiSubscribe=39"},
        {"STANDIN_FAIL": "cuptiSubscribe=35"},
        {"STANDIN_FAIL": "cuptiActivityEnable=26"},
        {"STANDIN_VERSION": 17},
        {"CLUSTERTRACE_CUPTI": "/nowhere/libcupti.so.13"},
    ],
)
def test_cupti_failures_read_as_they_do_in_a_run(tmp_path, fault):
    work = need(PROGRAMS / "gpu_work")
    env = gpu_host(LD_LIBRARY_PATH=STANDINS) | fault
    finding = doctor(tmp_path, env=env)["CUPTI"]

    assert finding.verdict == "FAILED"
    assert f"no GPU events: {finding.text}\n" in trace(tmp_path, [work, "kernels"], env=env).stderr


def test_the_real_cupti_fails_on_a_driver_that_is_not_real(tmp_path):
    need(STANDINS / "libcupti.so.13")
    env = gpu_host(CLUSTERTRACE_CUPTI=need(TOOLKIT / "lib/libcupti.so.13"))
    assert doctor(tmp_path, env=env)["CUPTI"].says("FAILED", "", "CLUSTERTRACE_CUPTI")


@pytest.mark.parametrize("variable", ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"])
def test_another_injected_tool_is_named_and_not_started(tmp_path, variable):
    findings = doctor(tmp_path, env=gpu_host() | {variable: "/opt/nsys/libToolsInjection64.so"})

    assert findings["profilers"].says("FAILED", "libToolsInjection64", f"unset {variable}")
    assert findings["driver"].verdict == "ok"


def test_our_own_probe_is_no_rival(tmp_path):
    probe = BUILD / "lib/libclustertrace_probe.so"
    findings = doctor(tmp_path, env={"CUDA_INJECTION64_PATH": probe, "NCCL_PROFILER_PLUGIN": probe})
    assert findings["profilers"].verdict == findings["NCCL plugin"].verdict == "ok"


@pytest.mark.parametrize(
    ("closed", "verdict", "text"),
    [
        ("nvidia1", "ok", "1 of 2 GPUs"),
        ("nvidia[01]", "FAILED", "ls -l /dev/nvidia0"),
        ("nvidiactl", "FAILED", "ls -l /dev/nvidiactl"),
    ],
)
def test_device_permissions(tmp_path, closed, verdict, text):
    setup = (
        "mkdir dev; touch dev/null dev/nvidiactl dev/nvidia0 dev/nvidia1; "
        f"chmod 0 dev/{closed}; mount --bind dev /dev"
    )
    finding = doctor(tmp_path, "-t", "cuda", setup=setup)["permissions"]
    assert finding.verdict == verdict
    assert text in finding.text


@pytest.mark.parametrize(
    ("code", "verdict", "cause", "remedy"),
    [
        (22700, "ok", "2.27.0", ""),
        (22605, "warning", "no link rates", "pip install"),
        (22400, "warning", "2.24.0", "pip install"),
        (22304, "FAILED", "no NCCL events", "pip install"),
        (2804, "FAILED", "2.8.4", "pip install"),
        (0, "FAILED", "does not report", "pip install"),
    ],
)
def test_nccl_versions(tmp_path, code, verdict, cause, remedy):
    finding = doctor(tmp_path, "-t", "nccl", env=gpu_host(STANDIN_NCCL_VERSION=code))["NCCL"]
    assert finding.says(verdict, cause, remedy)


def test_the_real_nccl_tells_the_version_of_its_header(tmp_path):
    header = need(TOOLKIT / "include/nccl.h").read_text()
    parts = [re.search(rf"NCCL_{part} (\d+)", header)[1] for part in ("MAJOR", "MINOR", "PATCH")]
    env = {"LD_LIBRARY_PATH": need(TOOLKIT / "lib/libnccl.so.2").parent}
    assert doctor(tmp_path, env=env)["NCCL"].text.startswith(".".join(parts) + ", ")


def test_another_nccl_plugin_is_named(tmp_path):
    finding = doctor(tmp_path, env={"NCCL_PROFILER_PLUGIN": "inspector"})["NCCL plugin"]
    assert finding.says("FAILED", "inspector", "unset NCCL_PROFILER_PLUGIN")


def test_the_wheels_of_a_python_environment_are_found(tmp_path):
    wheels = tmp_path / "venv/lib/python3.12/site-packages/nvidia"
    copies = {
        "nccl/lib/libnccl.so.2": SICK / "libnccl.so.2",
        "cuda_runtime/lib/libcudart.so.12": need(STANDINS / "libempty.so"),
        "cuda_cupti/lib/libcupti.so.12": STANDINS / "libcupti.so.12",
    }
    for name, source in copies.items():
        (wheels / name).parent.mkdir(parents=True)
        shutil.copy(source, wheels / name)
    (tmp_path / "venv/bin").mkdir()
    (tmp_path / "venv/bin/python").symlink_to(shutil.which("true"))
    env = gpu_host(CLUSTERTRACE_CUPTI="", PATH=f"{tmp_path}/venv/bin:{os.environ['PATH']}")
    findings = doctor(tmp_path, "python", "train.py", env=env)

    assert findings["NCCL"] == ("ok", f"2.27.5, {wheels}/nccl/lib/libnccl.so.2")
    assert findings["CUPTI"].says("ok", "cuda_cupti/lib/libcupti.so.12", "")


def test_a_programs_own_nccl_is_found_without_running_it(tmp_path):
    own = tmp_path / "own libs"
    own.mkdir()
    shutil.copy(SICK / "libnccl.so.2", own)
    program = compiled(tmp_path, f"-L{own}", "-l:libnccl.so.2", f"-Wl,-rpath,{own}")
    findings = doctor(tmp_path, program, env={"STANDIN_NCCL_VERSION": 22803})

    assert findings["NCCL"] == ("ok", f"2.28.3, {own}/libnccl.so.2")
    assert not (tmp_path / "ran").exists()


def test_a_program_that_cannot_start_is_explained(tmp_path):
    assert doctor(tmp_path, "./train")["program"].says("FAILED", "no such file", "path")
    gone = shutil.copy(SICK / "libnccl.so.2", tmp_path / "libgone.so")
    program = compiled(tmp_path, "-L.", "-lgone")
    gone.unlink()
    assert doctor(tmp_path, program)["program"].says("FAILED", "libgone.so", "LD_LIBRARY_PATH")


@pytest.mark.parametrize(
    ("fail", "cause", "remedy"),
    [
        ("nvmlInit_v2=18", "different driver versions", "reboot"),
        ("nvmlDeviceGetMemoryInfo=15", "GPU 0: the GPU has fallen off", "dmesg"),
        pytest.param("nvmlInit_v2=crash", "crashed", "nvidia-smi", marks=CRASHES),
    ],
)
def test_a_sick_nvml_is_explained(tmp_path, fail, cause, remedy):
    finding = doctor(tmp_path, env=gpu_host(STANDIN_NVML_FAIL=fail))["NVML"]
    assert finding.says("FAILED", cause, remedy)


def test_open_mpi_passes(tmp_path):
    assert doctor(tmp_path, need(PROGRAMS / "mpi_truth"))["MPI"].says("ok", "Open MPI v", "")


def test_another_mpi_fails(tmp_path):
    finding = doctor(tmp_path, compiled(tmp_path, compiler="mpicc.mpich"))["MPI"]
    assert finding.says("FAILED", "MPICH", "Open MPI's `mpicc`")


@pytest.mark.parametrize(
    ("size", "ranks", "ring", "verdict"),
    [
        ("64M", 1, "32M", "warning"),
        ("64M", 1, "4M", "ok"),
        ("64M", 2, "4M", "ok"),
        ("64M", 3, "4M", "warning"),
        ("1M", 8, "4M", "FAILED"),
    ],
)
def test_shared_memory_is_weighed_against_rings_and_ranks(tmp_path, size, ranks, ring, verdict):
    def finding(size):
        env = {"LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": ranks}
        setup = f"mount -t tmpfs -o size={size} shm /dev/shm"
        return doctor(tmp_path, "--ring-size", ring, env=env, setup=setup)["shared memory"]

    first = finding(size)
    assert first.verdict == verdict
    if verdict != "ok":
        assert finding(re.search(r"remount,size=(\w+)", first.text)[1]).verdict == "ok"


def test_a_full_spool_directory_is_named(tmp_path):
    setup = "mkdir small; mount -t tmpfs -o size=1M small small"
    finding = doctor(tmp_path, env={"TMPDIR": tmp_path / "small"}, setup=setup)["spool"]
    assert finding.says("warning", "small is nearly full", "TMPDIR")


@pytest.mark.parametrize("out", ["missing/run.json.gz", "run.txt"])
def test_an_output_that_cannot_be_written(tmp_path, out):
    assert doctor(tmp_path, "-o", out)["output"].says("FAILED", f"cannot write {out}", " ")


def test_a_gpuagent_that_was_copied_alone(tmp_path):
    findings = doctor(tmp_path, program=shutil.copy(GPUAGENT, tmp_path))

    assert findings["probe"].says("FAILED", "libclustertrace_probe.so", "take lib/ along")
    assert findings["collector"].says("FAILED", "cannot be started", "beside gpuagent")


def test_a_slow_clock_source_is_named(tmp_path):
    (tmp_path / "source").write_text("hpet\n")
    current = need("/sys/devices/system/clocksource/clocksource0/current_clocksource")
    finding = doctor(tmp_path, setup=f"mount --bind source {current}")["clock"]
    assert finding.says("warning", "source hpet", "echo tsc")


@contextmanager
def collector_in(directory):
    command = [COLLECTOR, "--out", "run.json", "--listen", "127.0.0.1:0"]
    contact = directory / "clustertrace.contact"
    with start(command, directory, {"CLUSTERTRACE_TOKEN": "0123456789abcdef"}) as collector:
        try:
            wait_until(contact.exists)
            yield collector, re.search("addresses=(.*)", contact.read_text())[1]
        finally:
            collector.kill()


def test_a_collector_that_was_checked_still_takes_the_job(tmp_path):
    with collector_in(tmp_path) as (collector, address):
        findings = doctor(tmp_path)
        trace(tmp_path, ["true"])
        assert collector.wait(TIMEOUT_S) == 0

    assert findings["collector"] == ("ok", f"{address} answers")
    assert "round trip" in findings["clock offset"].text
    assert (tmp_path / "run.json").exists()


def test_a_wrong_token_and_a_dead_collector(tmp_path):
    with collector_in(tmp_path) as (_, address):
        env = {"CLUSTERTRACE_TOKEN": "fedcba9876543210"}
        finding = doctor(tmp_path, "--collector", address, env=env)["collector"]
    assert finding.says("FAILED", address, "the same CLUSTERTRACE_TOKEN")
    assert doctor(tmp_path)["collector"].says("warning", address, "rm clustertrace.contact")


def test_a_named_collector_that_is_not_there(tmp_path):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        env = {"CLUSTERTRACE_COLLECTOR": address, "CLUSTERTRACE_TOKEN": "0123456789abcdef"}
        findings = doctor(tmp_path, env=env)

    assert findings["collector"].says("FAILED", address, "firewall")
    assert findings["clock offset"].verdict == "skipped"


def test_ranks_of_one_host_check_it_once(tmp_path):
    command = [*mpirun(3), GPUAGENT, "--doctor", "-t", "nvtx", "--ring-size", "256K"]
    (findings,) = by_host(run(command, tmp_path).stdout).values()
    assert findings["shared memory"].says("ok", "3 rings", "")


@pytest.mark.parametrize("launcher_meets", [True, False])
def test_a_failed_host_does_not_silence_a_slow_one(tmp_path, launcher_meets):
    """Node 1 fails at once, and node 3 hangs for longer than mpirun would let it."""
    (tmp_path / "rank").write_text(f"""
        case $(hostname) in node1) what=100 ;; node3) what=hang ;; *) what=0 ;; esac
        export LD_LIBRARY_PATH={SICK} STANDIN_CUINIT=$what
        {"exec" if launcher_meets else ""} gpuagent --doctor -t cuda --check-limit 5s
        exit""")
    done = on_rig("mpirun -np 6 sh rank", tmp_path, ["--nodes", "3"], check=False)
    hosts = by_host(done.stdout)

    assert done.returncode == 1
    assert hosts["node1"]["driver"].says("FAILED", "no GPU is visible", "")
    assert hosts["node2"]["driver"].verdict == "ok"
    assert hosts["node3"]["driver"].says("FAILED", "no answer", "")
    assert ("waiting" not in done.stderr) == launcher_meets


def test_a_script_can_check_its_host_and_then_run_an_mpi_program(tmp_path):
    (tmp_path / "train.c").write_text(
        "#include <mpi.h>\nint main() { MPI_Init(0, 0); return MPI_Finalize(); }\n"
    )
    run([need_program("mpicc.openmpi"), "train.c", "-o", "train"], tmp_path)
    done = on_rig(
        "mpirun -np 4 sh -c 'gpuagent --doctor -t nvtx && ./train'", tmp_path, ["--nodes", "2"]
    )
    assert sorted(by_host(done.stdout)) == ["node1", "node2"]


def test_each_node_finds_the_collector_and_its_own_offset(tmp_path):
    script = """
        collector --out run.json 2>collector.log &
        until [ -e clustertrace.contact ]; do sleep 0.01; done
        mpirun -np 4 gpuagent --doctor -t nvtx"""
    hosts = by_host(on_rig(script, tmp_path, ["--nodes", "2"]).stdout)

    for node in (1, 2):
        findings = hosts[f"node{node}"]
        assert findings["collector"] == ("ok", "10.77.0.254:7317 answers")
        assert float(findings["clock offset"].text.split()[0]) == pytest.approx(1000 * node, abs=2)
