"""The table of what is run, and of the checks on each run."""

from __future__ import annotations

import signal
from dataclasses import dataclass
from functools import partial
from typing import Callable, Mapping

from selfcheck import cuda_checks as cuda
from selfcheck import cuda_runs, nccl_runs, torch_runs
from selfcheck import cupti_checks as cupti
from selfcheck import nccl_checks as nccl
from selfcheck import nvml_checks as nvml
from selfcheck import torch_checks as torch
from selfcheck.cuda_runs import traced
from selfcheck.machine import CUDA_WORK, CUPTI_WORK, Perform
from selfcheck.trace import Run
from selfcheck.verdict import Verdict

Check = Callable[[Run], Verdict]


@dataclass(frozen=True)
class Scenario:
    name: str
    perform: Perform
    checks: Mapping[str, Check]
    limit_s: int = 30


BY_PROFILER_CALLS = ("--capture-range", "cudaProfilerApi")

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

TEARDOWN_CHECKS: dict[str, Check] = {
    "communicator ends": nccl.destroyed_promptly,
    "told operations": nccl.told_counts,
    "their matches": nccl.told_matches,
}

CAPTURE_CHECKS: dict[str, Check] = {
    "every kernel of each window": cupti.captures_are_whole,
    "time to the timeline": cupti.captures_are_prompt,
    "nothing missing": cuda.nothing_missing,
}

PROFILER_CHECKS: dict[str, Check] = {
    "the profiler gets its kernels": torch.profiles_are_whole,
    "tracing resumes": torch.tracing_resumes,
    "the gaps are shown": torch.gaps_are_shown,
    "no kernel is mistimed": torch.nothing_lost,
}

# The most important come first, since a run may be cut short: whether the tracer works at all,
# whether it harms a job, and whether it loses events in silence. Those that leave a kernel running
# come last, in case the GPU takes it badly.
SCENARIOS = (
    Scenario("doctor", cuda_runs.doctor, {"finds nothing wrong": cuda.doctor_is_content}),
    Scenario(
        "kernels",
        traced([CUDA_WORK, "kernels"]),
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
        cuda_runs.timing,
        {
            "against CUDA events": cuda.kernel_times,
            "against the host's clock": cuda.kernels_on_host_clock,
            "power samples": nvml.power_samples,
        },
    ),
    Scenario(
        "pytorch",
        torch_runs.hooked,
        {
            "steps and their parts": torch.steps_have_parts,
            "operators' shapes": torch.operators_have_shapes,
            "kernels under operators": torch.kernels_under_operators,
            "kernels under --steps": torch.chosen_steps_are_whole,
            "no idle calls": cupti.no_idle_calls,
            "nothing missing": cuda.nothing_missing,
        },
        90,
    ),
    Scenario(
        "nccl-alone",
        nccl_runs.alone,
        {"plugin is initialised": nccl.communicators, "NVTX ranges": nccl.ranges_balance},
    ),
    Scenario(
        "nccl-sockets",
        nccl_runs.over_sockets("operations"),
        {**NCCL_CHECKS, "rank_links": nccl.rank_links},
        75,
    ),
    Scenario(
        "nccl-teardown",
        nccl_runs.over_sockets("teardown"),
        {**TEARDOWN_CHECKS, "NCCL is left as it was": partial(nccl.allgatherv_is, "unset")},
        45,
    ),
    Scenario(
        "steps",
        cuda_runs.chosen_steps,
        {
            "every kernel of each step": cupti.steps_are_whole,
            "the GPU ran behind": cupti.gpu_ran_behind,
            "correlation ids": cupti.correlations_rise,
            "other steps": cupti.other_steps_are_left_out,
            "nothing missing": cuda.nothing_missing,
        },
    ),
    Scenario(
        "capture", cuda_runs.captured("busy", 2), {**CAPTURE_CHECKS, "counts": cuda.kernel_counts}
    ),
    Scenario(
        "paused",
        cuda_runs.paused,
        {
            **CAPTURE_CHECKS,
            "nothing outside them": cupti.nothing_outside_captures,
            "CUPTI makes no records": cupti.kinds_are_off,
            "overhead before": partial(
                cuda.launch_overhead, cuda.PAUSED_OVERHEAD_LIMIT_NS, "before"
            ),
            "overhead after": partial(cuda.launch_overhead, cuda.PAUSED_OVERHEAD_LIMIT_NS, "after"),
        },
        45,
    ),
    Scenario(
        "capture-idle",
        cuda_runs.captured("idle", 1),
        {"time to the timeline": cupti.captures_are_prompt, "counts": cuda.kernel_counts},
    ),
    Scenario(
        "windows",
        traced([CUPTI_WORK, "windows"], *BY_PROFILER_CALLS),
        {
            "counts": cuda.kernel_counts,
            "each replay's own call": cupti.replays_have_own_calls,
            "time to open one": cupti.windows_open_promptly,
            "nothing missing": cuda.nothing_missing,
        },
    ),
    Scenario(
        "hang",
        nccl_runs.hang,
        {
            "culprit": nccl.absent_rank_is_blamed,
            "kernels are forced out": nccl.finished_kernels_arrive,
            "the hung kernel": nccl.hung_kernels_are_told_once,
            "communicator ends": nccl.destroyed_promptly,
        },
        45,
    ),
    Scenario("torch-both", torch_runs.with_profiler(), PROFILER_CHECKS, 60),
    Scenario(
        "pytorch-ddp",
        torch_runs.distributed,
        {
            **TEARDOWN_CHECKS,
            "steps and their parts": torch.steps_have_parts,
            "matches": nccl.matches,
        },
        60,
    ),
    Scenario(
        "long-graph",
        cuda_runs.long_graph,
        {
            "every kernel has times": cupti.replayed_kernels_have_times,
            "GPU memory": cupti.gpu_memory_is_steady,
        },
        60,
    ),
    Scenario(
        "launches",
        cuda_runs.launches,
        {
            "overhead per launch": partial(
                cuda.launch_overhead, cuda.LAUNCH_OVERHEAD_LIMIT_NS, "all"
            ),
            "counts": cuda.kernel_counts,
        },
    ),
    Scenario(
        "calls",
        traced([CUPTI_WORK, "calls"]),
        {
            "work and waits": cupti.wanted_calls,
            "the launch": cuda.launches_correlate,
            "no idle calls": cupti.no_idle_calls,
        },
    ),
    Scenario(
        "streams",
        traced([CUDA_WORK, "streams"]),
        {"overlap": cuda.streams_overlap, "syncs": cuda.syncs},
    ),
    Scenario(
        "copies",
        traced([CUDA_WORK, "copies"]),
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
    Scenario(
        "torch",
        torch_runs.apart,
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
        "pytorch-compile",
        torch_runs.compiled,
        {
            "same graphs and loss": torch.compiles_alike,
            "kernel count": torch.kernel_count,
            "kernel names": torch.kernel_names,
            "Triton's and replayed kernels": torch.compiled_kernels_correlate,
            "nothing missing": cuda.nothing_missing,
        },
        150,
    ),
    Scenario("pytorch-both", torch_runs.with_profiler("--pytorch"), PROFILER_CHECKS, 60),
    Scenario("nccl-direct", nccl_runs.direct, NCCL_CHECKS, 60),
    Scenario(
        "nccl-timing",
        nccl_runs.over_sockets("operations", nccl_runs.TIMING_ENV),
        {**NCCL_CHECKS, "times of their own": nccl.have_own_times},
        45,
    ),
    Scenario(
        "nccl-timing-teardown",
        nccl_runs.over_sockets("teardown", nccl_runs.TIMING_ENV),
        {**TEARDOWN_CHECKS, "the guard is set": partial(nccl.allgatherv_is, "0")},
        45,
    ),
    Scenario(
        "nvml",
        cuda_runs.ask_nvml,
        {
            "UUIDs": nvml.uuids_agree,
            "slowest call": nvml.call_latency,
            "field values": nvml.field_latency,
        },
    ),
    Scenario(
        "whole-graph",
        traced([CUPTI_WORK, "graph", "20"], "--cuda-graph-trace", "graph"),
        {
            "a slice for each replay": cupti.one_slice_for_each_replay,
            "launch and length": cupti.graphs_cover_their_nodes,
            "other kernels": cupti.eager_kernel_is_kept,
        },
    ),
    Scenario(
        "no-allocations",
        traced([CUDA_WORK, "copies"], "--cuda-memory-usage", "false"),
        {"none is recorded": cuda.no_allocations, "kinds and bytes": cuda.copy_kinds},
    ),
    Scenario("mapped", traced([CUDA_WORK, "mapped"]), {"allocations": cuda.allocations}),
    Scenario(
        "managed",
        traced([CUDA_WORK, "managed"]),
        {
            "kernel is traced": cuda.kernel_counts,
            "migrations": cuda.migrations,
            "no faults": cuda.no_faults,
        },
    ),
    Scenario(
        "page-faults",
        traced([CUDA_WORK, "managed"], "--cuda-page-faults"),
        {"migrations": cuda.migrations, "faults": cuda.faults_stall_kernel},
    ),
    Scenario(
        "managed-windows",
        traced([CUDA_WORK, "managed-windows"], *BY_PROFILER_CALLS),
        {"migrations": cuda.migrations},
    ),
    Scenario("visible", cuda_runs.last_gpu_alone, {"UUID of the chosen GPU": cuda.copy_ends}),
    Scenario(
        "peers",
        cuda_runs.peers,
        {"report's device_links": cuda.peer_links, "NVLink samples": nvml.nvlink_samples},
    ),
    Scenario("reset", traced([CUDA_WORK, "reset"]), {"kernels on both sides": cuda.kernel_counts}),
    Scenario("fork", traced([CUDA_WORK, "fork"]), {"no kernel twice": cuda.kernel_counts}),
    Scenario("rival", cuda_runs.rival, {"another CUPTI client": cuda.traced_or_told_why}),
    Scenario("nsys", cuda_runs.under_nsys, {"both at once": cuda.traced_or_told_why}),
    Scenario("torch-teardown", torch_runs.with_profiler(TEARDOWN_CUPTI="1"), PROFILER_CHECKS, 60),
    Scenario(
        "exit",
        traced([CUDA_WORK, "exit"]),
        {
            "does not wait": cuda.exit_is_prompt,
            "finished kernels": cuda.kernel_counts,
            "running kernel": cuda.running_kernel_is_counted,
        },
        40,
    ),
    Scenario(
        "killed",
        traced([CUDA_WORK, "killed"], status=-signal.SIGKILL),
        {"kernels kept": cuda.flushed_before_kill},
    ),
)
