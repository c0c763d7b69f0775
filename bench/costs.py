"""What tracing costs the job and its node."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from common import MIB, ROOT, WORKLOAD, Row, Words, mpirun, record

# The key of each figure, and how many calls a rank makes in that time.
MPI_COSTS = {"MPI ping-pong": ("round_trip_ns", 2), "MPI_Allreduce": ("allreduce_ns", 1)}

# For each program, what its figures are the cost of.
GPU_COSTS = {
    "cupti_records": {"record_ns": "CUPTI record"},
    "nccl_callbacks": {
        "local_ns": "NCCL callback",
        "allreduce_1m_ns": "NCCL callback, with network",
    },
}

# What nccl_callbacks sends, by the start of its figures' keys.
NCCL_TRAFFIC = {
    "allreduce_25m": "all-reduce of 25 MiB on 16 channels",
    "allreduce_256m": "all-reduce of 256 MiB on 2 channels",
    "exchange_128m": "send and receive of 128 MiB",
}


def costs_of(name: str, ranks: int, job: Words, directory: Path) -> dict[str, float]:
    ns, events, lost = record(name, mpirun(ranks), job, directory)
    if lost or not events:
        sys.exit(f"error: {lost} events were lost, so their cost cannot be measured")
    return dict(ns)


def lttng(*words: str) -> str:
    command = ["lttng", "--no-sessiond", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"error: lttng {words[0]} failed:\n{done.stderr}")
    return done.stdout


@contextmanager
def lttng_daemon() -> Iterator[None]:
    """Where the user's daemon runs already, ours ends at once and that one serves."""
    with subprocess.Popen(["lttng-sessiond", "--no-kernel", "--quiet"]) as daemon:
        try:
            ask = ["lttng", "--no-sessiond", "list"]
            while daemon.poll() is None:
                if not subprocess.run(ask, capture_output=True, check=False).returncode:
                    break
                time.sleep(0.05)
            yield
        finally:
            daemon.terminate()


@contextmanager
def lttng_recording(output: Path) -> Iterator[None]:
    """To disk, through buffers as large as a ring. Fails unless all was recorded."""
    name = f"clustertrace-bench-{os.getpid()}"
    session = ["--userspace", "--session", name]
    with lttng_daemon():
        lttng("create", name, "--output", str(output))
        try:
            lttng("enable-channel", *session, "--subbuf-size=4M", "--num-subbuf=8", "ranges")
            lttng("enable-event", *session, "--channel=ranges", "workload:*")
            lttng("start", name)
            yield
            lttng("stop", name)
            status = lttng("--mi=xml", "list", name)
        finally:
            lttng("destroy", name)
    if "<discarded_events>0<" not in status or bytes_in(output) < MIB:
        sys.exit("error: LTTng did not record every event, so their cost cannot be measured")
    shutil.rmtree(output)


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))


def range_costs(directory: Path) -> Iterator[Row]:
    with_peer = WORKLOAD.with_name("workload_lttng")
    has_peer = with_peer.exists() and shutil.which("lttng-sessiond")
    with lttng_recording(directory / "lttng") if has_peer else nullcontext():
        ns = costs_of("ranges", 1, [with_peer if has_peer else WORKLOAD, "ranges"], directory)
    ours, reads = ns["range_ns"], ns["two_clock_reads_ns"]
    yield Row(
        "NVTX range",
        f"{ours:.0f} ns, {ours / reads:.2f} times two clock reads ({reads:.0f} ns)",
        "at most 1.5 times",
        ours / reads <= 1.5,
    )
    what = "the same beside LTTng-UST"
    if not has_peer:
        yield Row(what, "not measured: liblttng-ust-dev and lttng-tools are not installed")
        return
    peer = ns["two_tracepoints_ns"]
    result = f"{peer / ours:.1f} times as fast as two tracepoints ({peer:.0f} ns)"
    yield Row(what, result, "faster", ours < peer)


def eztrace_costs(job: Words, directory: Path) -> dict[str, float]:
    output = directory / "eztrace"
    output.mkdir()
    command = [*mpirun(2), "eztrace", "-t", "openmpi", "-o", output, *job]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    figures = re.search(r"^\{.*\}$", done.stdout, re.MULTILINE)
    if done.returncode or not figures or bytes_in(output) < MIB:
        sys.exit(f"error: EZTrace did not record the job:\n{done.stderr}")
    shutil.rmtree(output)
    return dict(json.loads(figures[0]))


def message_costs(directory: Path) -> Iterator[Row]:
    job: Words = [WORKLOAD, "messages"]
    ours = costs_of("messages", 2, job, directory)
    peer = eztrace_costs(job, directory) if shutil.which("eztrace") else None
    for what, (key, calls) in MPI_COSTS.items():
        bare = ours[f"untraced_{key}"] / calls
        added = ours[key] / calls - bare
        reads = 2 * added / ours["two_clock_reads_ns"]
        result = f"{added:.0f} ns added to a call of {bare:.0f} ns, {reads:.1f} clock reads"
        yield Row(what, result, "under 6", reads < 6)
        if not peer:
            yield Row("the same beside EZTrace", "not measured: eztrace is not installed")
            continue
        theirs = (peer[key] - peer[f"untraced_{key}"]) / calls
        result = f"{added / theirs:.2f} of what it adds ({theirs:.0f} ns)"
        yield Row("the same beside EZTrace", result, "less", added < theirs)


def paused_costs(directory: Path) -> Iterator[Row]:
    for number, choice in enumerate([["--paused"], ["--steps", "9:9"]]):
        ns, _, _ = record(f"paused{number}", mpirun(1), [*choice, WORKLOAD, "ranges"], directory)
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


def nccl_traffic_costs(directory: Path) -> Iterator[Row]:
    program = WORKLOAD.with_name("nccl_callbacks")
    warm, _, warm_lost = record("nccl-warm", ["env"], [program], directory)
    cold, _, cold_lost = record("nccl-cold", ["env"], [program, "cold"], directory)
    for key, what in NCCL_TRAFFIC.items():
        warm_ms, cold_ms = warm[f"{key}_ms_per_gb"], cold[f"{key}_ms_per_gb"]
        lost = warm_lost + cold_lost
        result = f"{warm_ms:.2f} ms a GB, {cold_ms:.2f} with cold caches, {lost} lost"
        yield Row(f"NCCL {what}", result, "under 1", max(warm_ms, cold_ms) < 1 and not lost)


def node_agent(directory: Path) -> Iterator[Row]:
    """Its figures are read from /proc when the job has ended, and before it does."""
    script = """
        "$0" steady >steady.json
        cd /proc/$(pgrep -f -- "--node-agent .* $CLUSTERTRACE_DIR\\$")
        printf '[%s, %s]' $(awk '{print $14 + $15}' stat) $(awk '/^VmHWM/ {print $2}' status)"""
    (ticks, kib), events, lost = record(
        "agent", mpirun(1), ["sh", "-c", script, WORKLOAD], directory
    )
    printed = json.loads((directory / "steady.json").read_text())
    rate = printed["ranges"] / printed["seconds"]
    share = ticks / os.sysconf("SC_CLK_TCK") / printed["seconds"]
    yield Row(
        "one thread, 10 s",
        f"{rate:,.0f} ranges a second, {lost} lost",
        "a million, none lost",
        lost == 0 and events >= printed["ranges"] and rate > 0.999e6,
    )
    yield Row(
        "node agent, at that rate",
        f"{share:.1%} of a core, {kib / 1024:.0f} MiB, {lost} lost",
        "under 10% and 64 MiB",
        share < 0.1 and kib < 64 * 1024 and not lost,
    )


BENCHMARKS = (range_costs, message_costs, paused_costs, gpu_costs, nccl_traffic_costs, node_agent)
