"""The table of what is run, and of the checks on each run."""

from __future__ import annotations

import contextlib
import importlib.util
import shutil
import signal
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Callable, Mapping

from selfcheck import cuda_checks as cuda
from selfcheck import nccl_checks as nccl
from selfcheck import nvml_checks as nvml
from selfcheck import torch_checks as torch
from selfcheck.machine import CUDA_WORK, NCCL_WORK, Machine, python_workload
from selfcheck.runner import Command, Runner
from selfcheck.trace import Run
from selfcheck.verdict import Failed, Skipped, Verdict, judge

Check = Callable[[Run], Verdict]
Perform = Callable[[Machine, Runner], Run]

MOST_RANKS = 4
SHARING_LIMIT_S = 35

# Keeps all of NCCL's traffic on this host.
NCCL_ENV = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_FILE": "nccl.{rank}.log",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
}
# NCCL refuses two ranks on one GPU unless it takes them for different hosts.
SOCKETS_ENV = {
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_HOSTID": "selfcheck-{rank}",
}


@dataclass(frozen=True)
class Scenario:
    name: str
    perform: Perform
    checks: Mapping[str, Check]
    limit_s: int = 30


def need_two_gpus(machine: Machine) -> None:
    if len(machine.gpus) < 2:
        raise Skipped("needs two GPUs")


def cuda_work(name: str, status: int = 0) -> Perform:
    def perform(machine: Machine, runner: Runner) -> Run:
        return runner.traced([CUDA_WORK, name], machine.cuda_env, status=status)

    return perform


def timing(machine: Machine, runner: Runner) -> Run:
    runner = replace(runner, deadline=runner.deadline + machine.soak_s)
    return runner.traced([CUDA_WORK, "timing", str(machine.soak_s)], machine.cuda_env)


def reversed_gpus(machine: Machine) -> dict[str, str]:
    order = ",".join(reversed(machine.gpu_selectors()))
    return {**machine.cuda_env, "CUDA_VISIBLE_DEVICES": order}


def last_gpu_alone(machine: Machine, runner: Runner) -> Run:
    env = {**machine.cuda_env, "CUDA_VISIBLE_DEVICES": machine.gpu_selectors()[-1]}
    return runner.traced([CUDA_WORK, "copies"], env)


def ask_nvml(machine: Machine, runner: Runner) -> Run:
    return runner.untraced(python_workload("nvml_work", *(gpu["uuid"] for gpu in machine.gpus)))


def peers(machine: Machine, runner: Runner) -> Run:
    need_two_gpus(machine)
    run = runner.traced([CUDA_WORK, "peers"], reversed_gpus(machine))
    # Only the check of NVLink needs this, and the scenario "nvml" reports its failure.
    with contextlib.suppress(Failed, Skipped):
        run.untraced = ask_nvml(machine, runner)
    return run


def rival(machine: Machine, runner: Runner) -> Run:
    if not machine.cupti:
        raise Skipped("libcupti was not found; set CLUSTERTRACE_CUPTI")
    return runner.traced([CUDA_WORK, "rival", machine.cupti], machine.cuda_env)


def under_nsys(machine: Machine, runner: Runner) -> Run:
    if not shutil.which("nsys"):
        raise Skipped("nsys is not on PATH")
    nsys = ["nsys", "profile", "--trace=cuda", "--sample=none", "--output=nsys"]
    return runner.traced([CUDA_WORK, "brief"], machine.cuda_env, under=nsys)


def launches(machine: Machine, runner: Runner) -> Run:
    untraced = runner.untraced([CUDA_WORK, "launches"])
    run = runner.traced([CUDA_WORK, "launches"], machine.cuda_env)
    run.untraced = untraced
    return run


def doctor(machine: Machine, runner: Runner) -> Run:
    command: Command = [runner.programs / "gpuagent", "--doctor"]
    return Run([{"fact": "doctor", "text": runner.execute("doctor", command, machine.cuda_env)}])


def doctor_is_content(run: Run) -> Verdict:
    """Any other exit status has failed the run."""
    lines = run.told("doctor")[0]["text"].splitlines()
    found = next(
        (words[2] for words in map(str.split, lines) if words[1:2] == ["CUPTI"]), "unnamed"
    )
    return judge(found == "ok", "exit 0, CUPTI ok", f"exit 0, CUPTI {found}")


def nccl_command(machine: Machine) -> list[str]:
    if not NCCL_WORK.exists():
        raise Skipped("this build has no NCCL workload; build it again with nccl.h")
    if not machine.nccl:
        raise Skipped("libnccl.so.2 was not found; name it with --nccl")
    return [str(NCCL_WORK), machine.nccl]


def nccl_alone(machine: Machine, runner: Runner) -> Run:
    return runner.traced(nccl_command(machine), {**machine.cuda_env, **NCCL_ENV})


def nccl_direct(machine: Machine, runner: Runner) -> Run:
    need_two_gpus(machine)
    ranks = min(len(machine.gpus), MOST_RANKS)
    return runner.traced(nccl_command(machine), {**machine.cuda_env, **NCCL_ENV}, ranks)


def nccl_sockets(machine: Machine, runner: Runner) -> Run:
    """Two ranks can share a GPU, whose time is then sliced between them. NCCL does not promise
    that, so it is first tried without the tracer."""
    command, env = nccl_command(machine), {**machine.cuda_env, **NCCL_ENV, **SOCKETS_ENV}
    if len(machine.gpus) < 2:
        deadline = min(runner.deadline, time.monotonic() + SHARING_LIMIT_S)
        try:
            replace(runner, deadline=deadline).untraced(command, env, 2)
        except Failed as error:
            raise Skipped(f"needs two GPUs, as ranks cannot share this one: {error}") from error
    return runner.traced(command, env, max(2, min(len(machine.gpus), MOST_RANKS)))


def need_torch() -> None:
    if not importlib.util.find_spec("torch"):
        raise Skipped("this Python has no PyTorch; start the self-check with one that has")


def torch_apart(_machine: Machine, runner: Runner) -> Run:
    need_torch()
    untraced = runner.untraced(python_workload("torch_work", "reference"))
    run = runner.traced(python_workload("torch_work", "traced"))
    run.untraced = untraced
    return run


def torch_together(_machine: Machine, runner: Runner) -> Run:
    need_torch()
    return runner.traced(python_workload("torch_work", "both"))


NCCL_CHECKS: dict[str, Check] = {
    "plugin is initialised": nccl.communicators,
    "plain operations": partial(nccl.counts, "plain"),
    "grouped operations": partial(nccl.counts, "grouped"),
    "replayed operations": partial(nccl.counts, "replayed"),
    "matches": nccl.matches,
    "algorithm and protocol": nccl.algorithms,
    "tied to kernels": nccl.tied_to_kernels,
    "times fit the kernels": nccl.fit_in_kernels,
    "report's collectives": nccl.report_rows,
    "late rank": nccl.late_rank,
    "nothing missing": cuda.nothing_missing,
}

# Those that leave a kernel running come last, in case the GPU takes it badly.
SCENARIOS = (
    Scenario("doctor", doctor, {"finds nothing wrong": doctor_is_content}),
    Scenario(
        "kernels",
        cuda_work("kernels"),
        {
            "counts and names": cuda.kernel_counts,
            "grid and block": cuda.kernel_shapes,
            "runtime, driver, graph": cuda.launches_correlate,
            "launching threads": cuda.launching_threads,
            "graph ids": cuda.graph_ids,
            "NVTX range": cuda.nvtx_range,
            "copies of libcupti": cuda.one_cupti,
            "nothing missing": cuda.nothing_missing,
        },
    ),
    Scenario(
        "timing",
        timing,
        {
            "against CUDA events": cuda.kernel_times,
            "against the host's clock": cuda.kernels_on_host_clock,
            "power samples": nvml.power_samples,
        },
    ),
    Scenario(
        "streams", cuda_work("streams"), {"overlap": cuda.streams_overlap, "syncs": cuda.syncs}
    ),
    Scenario(
        "copies",
        cuda_work("copies"),
        {
            "kinds and bytes": cuda.copy_kinds,
            "pinned and pageable": cuda.host_memory,
            "against CUDA events": cuda.copy_time,
            "report's device_links": cuda.host_links,
            "memsets": cuda.memsets,
            "allocations": cuda.allocations,
            "nothing missing": cuda.nothing_missing,
        },
    ),
    Scenario("visible", last_gpu_alone, {"UUID of the chosen GPU": cuda.copy_ends}),
    Scenario("nvml", ask_nvml, {"UUIDs": nvml.uuids_agree, "slowest call": nvml.call_latency}),
    Scenario(
        "managed",
        cuda_work("managed"),
        {
            "kernel is traced": cuda.kernel_counts,
            "migrations": cuda.migrations,
            "faults": cuda.faults_stall_kernel,
        },
    ),
    Scenario(
        "peers",
        peers,
        {"report's device_links": cuda.peer_links, "NVLink samples": nvml.nvlink_samples},
    ),
    Scenario("reset", cuda_work("reset"), {"kernels on both sides": cuda.kernel_counts}),
    Scenario("fork", cuda_work("fork"), {"no kernel twice": cuda.kernel_counts}),
    Scenario("rival", rival, {"another CUPTI client": cuda.traced_or_told_why}),
    Scenario("nsys", under_nsys, {"both at once": cuda.traced_or_told_why}),
    Scenario(
        "launches",
        launches,
        {"overhead per launch": cuda.launch_overhead, "counts": cuda.kernel_counts},
    ),
    Scenario(
        "nccl-alone",
        nccl_alone,
        {"plugin is initialised": nccl.communicators, "NVTX ranges": nccl.ranges_balance},
    ),
    Scenario("nccl-direct", nccl_direct, NCCL_CHECKS, 60),
    Scenario("nccl-sockets", nccl_sockets, {**NCCL_CHECKS, "rank_links": nccl.rank_links}, 90),
    Scenario(
        "torch",
        torch_apart,
        {
            "kernel count": torch.kernel_count,
            "kernel names": torch.kernel_names,
            "summed kernel time": torch.kernel_time,
            "overhead, normal": torch.normal_overhead,
            "overhead, launch-bound": torch.launch_bound_overhead,
            "nothing missing": cuda.nothing_missing,
        },
        150,
    ),
    Scenario(
        "torch-both",
        torch_together,
        {"program survives": torch.survives_profiler, "loss is told": torch.takeover_is_told},
        60,
    ),
    Scenario(
        "exit",
        cuda_work("exit"),
        {
            "does not wait": cuda.exit_is_prompt,
            "finished kernels": cuda.kernel_counts,
            "running kernel": cuda.running_kernel_is_counted,
        },
        40,
    ),
    Scenario(
        "killed", cuda_work("killed", -signal.SIGKILL), {"kernels kept": cuda.flushed_before_kill}
    ),
)
