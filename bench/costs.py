"""What tracing costs the job and its node."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from common import ROOT, WORKLOAD, Row, mpirun, record

# For each program, what its figures are the cost of.
GPU_COSTS = {
    "cupti_records": {"record_ns": "CUPTI record"},
    "nccl_callbacks": {"local_ns": "NCCL callback", "network_ns": "NCCL callback, with network"},
}


def recording_costs(directory: Path) -> Iterator[Row]:
    ns, events, lost = record("costs", mpirun(1), [WORKLOAD, "costs"], directory)
    reads = ns["two_clock_reads_ns"]
    if lost or not events:
        sys.exit(f"error: {lost} events were lost, so their cost cannot be measured")
    ratio = ns["range_ns"] / reads
    yield Row(
        "NVTX range",
        f"{ns['range_ns']:.0f} ns, {ratio:.2f} times two clock reads ({reads:.0f} ns)",
        "at most 1.5 times",
        ratio <= 1.5,
    )
    for what, key, calls in (
        ("MPI_Allreduce", "allreduce", 1),
        ("MPI_Send, MPI_Recv", "exchange", 2),
    ):
        added = (ns[f"{key}_ns"] - ns[f"untraced_{key}_ns"]) / calls
        yield Row(what, f"{added:.0f} ns added to a call, {2 * added / reads:.1f} clock reads")


def paused_costs(directory: Path) -> Iterator[Row]:
    for number, choice in enumerate([["--paused"], ["--steps", "9:9"]]):
        ns, _, _ = record(f"paused{number}", mpirun(1), [*choice, WORKLOAD, "costs"], directory)
        reads = 2 * ns["range_ns"] / ns["two_clock_reads_ns"]
        what = "NVTX range, " + ("waiting for a step" if number else "paused")
        yield Row(what, f"{ns['range_ns']:.0f} ns, {reads:.2f} clock reads", "under 1", reads < 1)


def gpu_costs(directory: Path) -> Iterator[Row]:
    standins = ROOT / "build/tests/lib/standin"
    gpu_host = [f"LD_LIBRARY_PATH={standins}", f"CLUSTERTRACE_CUPTI={standins}/libcupti.so.13"]
    for program, keys in GPU_COSTS.items():
        ns, _, lost = record(program, ["env", *gpu_host], [WORKLOAD.with_name(program)], directory)
        for key, what in keys.items():
            reads = ns[key] / ns["clock_read_ns"]
            result = f"{ns[key]:.0f} ns, {reads:.1f} clock reads, {lost} lost"
            yield Row(what, result, "under 5", reads < 5 and not lost)


def steady_recording(directory: Path) -> Iterator[Row]:
    printed, events, lost = record("steady", mpirun(1), [WORKLOAD, "steady"], directory)
    rate = printed["ranges"] / printed["seconds"]
    yield Row(
        "one thread, 10 s",
        f"{rate:,.0f} ranges a second, {lost} lost",
        "a million, none lost",
        lost == 0 and events >= printed["ranges"] and rate > 0.999e6,
    )


def node_agent(directory: Path) -> Iterator[Row]:
    """Its figures are read from /proc when the job has ended, and before it does."""
    script = """
        "$0" steady >steady.json
        cd /proc/$(pgrep -f -- "--node-agent .* $CLUSTERTRACE_DIR\\$")
        printf '[%s, %s]' $(awk '{print $14 + $15}' stat) $(awk '/^VmHWM/ {print $2}' status)"""
    (ticks, kib), _, lost = record("agent", mpirun(1), ["sh", "-c", script, WORKLOAD], directory)
    seconds = json.loads((directory / "steady.json").read_text())["seconds"]
    share = ticks / os.sysconf("SC_CLK_TCK") / seconds
    yield Row(
        "node agent, at that rate",
        f"{share:.0%} of a core, {kib / 1024:.0f} MiB, {lost} lost",
        "under 10% and 64 MiB",
        share < 0.1 and kib < 64 * 1024 and not lost,
    )


BENCHMARKS = (recording_costs, paused_costs, gpu_costs, steady_recording, node_agent)
