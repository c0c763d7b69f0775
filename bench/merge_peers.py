"""Merging and reporting, beside the tools that would otherwise do it."""

import gzip
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from common import (
    BIN,
    MIB,
    ROOT,
    WORKLOAD,
    Row,
    Words,
    mpirun,
    output_of,
    record,
    repeated_store,
    repeated_trace,
    usage_of,
)

PUBLIC_JOB = ROOT.parent / "shared/traces/kineto-ddp-4rank"
COPIES = 3

# Read too where they are present.
PUBLIC_TRACES = {
    "2021": ROOT.parent / "shared/traces/kineto-2021/worker0.1623212756351.pt.trace.json.gz",
    "ROCm": ROOT.parent / "shared/traces/kineto-ddp-4rank/rank0.json.gz",
    "indented": ROOT.parent / "shared/traces/kineto-modern/b200_eager.json.gz",
}

# Each copy of a trace gets numbers of its own for these, as a longer run would have.
COUNTED = r'"ts": |"correlation": |"External id": |"id": |ProfilerStep#'

PYTHON_MERGE = """
import glob, gzip, json
events = []
for path in sorted(glob.glob("pytorch/*.gz")):
    with gzip.open(path, "rt") as file:
        events += json.load(file)["traceEvents"]
with gzip.open("python.json.gz", "wt", compresslevel=1) as file:
    json.dump({"traceEvents": events}, file)
"""

HTA_REPORT = """
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir="pytorch")
analysis.get_temporal_breakdown(visualize=False)
analysis.get_comm_comp_overlap(visualize=False)
"""


def best_seconds(command: Words, directory: Path, runs: int) -> float:
    return min(usage_of(command, directory).seconds for _ in range(runs))


def compared(what: str, ours_s: float, peer: str, peer_s: float, target: float) -> Row:
    return Row(
        what,
        f"{ours_s:.2f} s, {peer_s / ours_s:.1f} times as fast as {peer} ({peer_s:.1f} s)",
        f"at least {target:g} times" if target else "",
        peer_s / ours_s >= target,
    )


def repeat_job(directory: Path) -> int:
    """Fills directory/pytorch with a longer run of the public job, and returns its JSON's size.

    All ranks move on by the same amounts, so that their collectives still meet."""
    traces = {}
    for path in sorted(PUBLIC_JOB.glob("*.json.gz")):
        text = gzip.decompress(path.read_bytes()).decode()
        start = text.index("[", text.index('"traceEvents"')) + 1
        end = text.rindex("}", 0, text.rindex("]")) + 1
        parts = re.split(rf"({COUNTED})(\d+)", text[start:end])
        traces[path.name] = text[:start], parts, text[end:]
    steps: dict[str, int] = {}
    for _, parts, _ in traces.values():
        for key in set(parts[1::3]):
            found = [int(n) for k, n in zip(parts[1::3], parts[2::3], strict=True) if k == key]
            steps[key] = max(steps.get(key, 0), max(found) - min(found) + 1)
    # An arrow's id is its launch's correlation.
    steps['"id": '] = steps['"correlation": '] = max(steps['"id": '], steps['"correlation": '])

    (directory / "pytorch").mkdir(exist_ok=True)
    size = 0
    for name, (head, parts, tail) in traces.items():
        numbers = [(int(n), steps[k]) for k, n in zip(parts[1::3], parts[2::3], strict=True)]
        bodies = []
        for copy in range(COPIES):
            parts[2::3] = [str(number + copy * step) for number, step in numbers]
            bodies.append("".join(parts))
        data = (head + ",".join(bodies) + tail).encode()
        (directory / "pytorch" / name).write_bytes(gzip.compress(data, compresslevel=1))
        size += len(data)
    return size


def beside_pigz(what: str, store: str, directory: Path, target: float) -> Row:
    """Both write a new file and use all cores, and take turns."""
    merge: Words = [BIN / "collector", "merge", store, "--out"]
    usage_of([*merge, "whole.json"], directory)
    os.sync()
    commands: dict[str, Words] = {
        "ours.json.gz": [*merge, "ours.json.gz"],
        "whole.json.gz": ["pigz", "-1", "--keep", "whole.json"],
    }
    turns = []
    for _ in range(3):
        for name in commands:
            (directory / name).unlink(missing_ok=True)
        turns.append([usage_of(command, directory).seconds for command in commands.values()])
    ours_s, peer_s = map(min, zip(*turns, strict=True))
    text, ours, theirs = (
        (directory / name).stat().st_size
        for name in ("whole.json", "ours.json.gz", "whole.json.gz")
    )
    for name in "whole.json", "whole.json.gz":
        (directory / name).unlink()
    row = compared(what, ours_s, f"pigz -1 on the finished {text / 1e9:.1f} GB", peer_s, target)
    row.result += f", in {ours / theirs:.2f} of its bytes"
    return row


def writing(directory: Path) -> Iterator[Row]:
    what = "store to .json.gz, 10 million events"
    if not shutil.which("pigz"):
        yield Row(what, "not measured: pigz is not installed")
        return
    store = repeated_store(10**7, directory)
    yield beside_pigz(what, store, directory, 2.5)
    record("mixed", mpirun(8), [WORKLOAD, "mixed"], directory)
    yield beside_pigz("the same for a job of NVTX and MPI alone", "mixed.store", directory, 0)

    merge: Words = [BIN / "collector", "merge", store, "--out", "ours.json.gz"]
    alone_s = best_seconds([*merge, "--threads=1"], directory, 2)
    yield Row("the first on one thread", f"{alone_s:.2f} s")
    shared_s = best_seconds([*mpirun(2), *merge, "--threads=1"], directory, 2)
    yield Row(
        "the first under mpirun -np 2, a thread each",
        f"{shared_s:.2f} s, {alone_s / shared_s:.2f} times as fast as one",
    )
    fitted_s = usage_of([*merge, "--max-size=50M"], directory).seconds
    size = (directory / "ours.json.gz").stat().st_size
    yield Row("the first with --max-size 50M", f"{fitted_s:.2f} s, for {size / MIB:.1f} MiB")


def pytorch_peers(directory: Path) -> Iterator[Row]:
    """VIEWERS_PYTHON names a Python that has HolisticTraceAnalysis. Times include each start."""
    if not PUBLIC_JOB.is_dir():
        yield Row("merge and report of PyTorch traces", "not measured: ../shared is absent")
        return
    megabytes = repeat_job(directory) / 1e6
    merge: Words = [BIN / "collector", "merge", "pytorch", "--out", "pytorch.json.gz"]
    yield compared(
        f"merge of PyTorch traces, {megabytes:.0f} MB",
        best_seconds(merge, directory, 3),
        "json.load, json.dump and gzip at level 1",
        usage_of([sys.executable, "-c", PYTHON_MERGE], directory).seconds,
        15,
    )
    what, python = "report on the same", os.environ.get("VIEWERS_PYTHON")
    if not python:
        yield Row(what, "not measured: VIEWERS_PYTHON is not set")
        return
    yield compared(
        what,
        best_seconds([BIN / "collector", "report", "pytorch"], directory, 3),
        "HolisticTraceAnalysis's temporal breakdown and overlap",
        usage_of([python, "-c", HTA_REPORT], directory).seconds,
        10,
    )


def best_of(command: Words, directory: Path) -> float:
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    return float(min(output_of([*one_core, *command], directory)["ns"] for _ in range(7)))


def reading(directory: Path) -> Iterator[Row]:
    """Both are timed from inside, without their start."""
    load = (
        "import json, time; start = time.perf_counter_ns(); kept = json.load(open('trace.json')); "
        "print(json.dumps({'ns': time.perf_counter_ns() - start}))"
    )
    texts = {"Gloo": repeated_trace(min((ROOT / "tests/fixtures/gloo").glob("*.gz")), 80)}
    for name, path in PUBLIC_TRACES.items():
        if path.exists():
            texts[name] = gzip.decompress(path.read_bytes()).decode()
    for name, text in texts.items():
        (directory / "trace.json").write_text(text)
        ours_ns = best_of([WORKLOAD.with_name("read_trace"), "trace.json"], directory)
        ratio = best_of([sys.executable, "-c", load], directory) / ours_ns
        yield Row(
            f"reading PyTorch, {name}",
            f"{len(text) / ours_ns * 1000:.0f} MB/s of {len(text) / 1e6:.0f} MB, "
            f"{ratio:.1f} times as fast as json.load",
            "at least 4 times",
            ratio >= 4,
        )


BENCHMARKS = (writing, pytorch_peers, reading)
