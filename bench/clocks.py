"""The error of aligned times on the test cluster, whose true clock is known."""

import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from common import BIN, ROOT, Row, mpirun

RIG = ROOT / "tests/rig"
NODES = [f"node{k}" for k in range(1, 5)]

# A call counts if the true clock places it this well.
SHARP_NS = 500

# The head runs rank 0 and the collector, so the timeline's clock is the true one.
JOB = f"""
unset OMPI_MCA_orte_default_hostfile
{shlex.quote(str(BIN / "collector"))} -o clocks.json -- {mpirun(5)[0]} -np 5 \
  -H head,{",".join(NODES)} {shlex.quote(str(BIN / "gpuagent"))} \
  {shlex.quote(str(ROOT / "build/tests/bin/mpi_truth"))} rounds %d
tc -s qdisc show
"""

FLOOD = f"""
flood={shlex.quote(shlex.join([sys.executable, str(RIG / "flood.py")]))}
started() {{ until [ -e flooding.$1 ]; do kill -0 $!; sleep 0.02; done; }}
sh -c "$flood" &>/dev/null & started head
for node in {" ".join(NODES)}; do on $node "$flood head" &>/dev/null & started $node; done
"""


@dataclass
class Sample:
    ahead_ns: float  # of the timeline, against the true clock
    doubt_ns: float


def samples_by_rank(folder: Path) -> tuple[dict[int, list[Sample]], int]:
    """Each rank has read the true clock around its calls. Also gives the largest stated bound."""
    timeline = json.loads((folder / "clocks.json").read_text(), parse_float=Decimal)
    ranks, calls = {}, defaultdict(list)
    for event in timeline["traceEvents"]:
        if event["name"] == "process_name" and event["args"]["name"].startswith("rank "):
            ranks[event["pid"]] = int(event["args"]["name"].split()[1])
        elif event["name"] == "MPI_Send":
            calls[event["pid"]].append((int(event["ts"] * 1000), int(event["dur"] * 1000)))
    samples = defaultdict(list)
    for pid, rank in ranks.items():
        lines = (folder / f"truth.{rank}").read_text().splitlines()
        for line, (start_ns, length_ns) in zip(lines, sorted(calls[pid]), strict=True):
            before_ns, after_ns = map(int, line.split())
            doubt_ns = (after_ns - before_ns - length_ns) / 2
            samples[rank].append(Sample(start_ns - before_ns - doubt_ns, doubt_ns))
    return samples, max(clock["error_ns"] for clock in timeline["clustertrace"]["clocks"])


def clock_row(what: str, folder: Path, target_ns: int) -> Row:
    samples, bound_ns = samples_by_rank(folder)
    origin = min(samples.pop(0), key=lambda sample: sample.doubt_ns)
    errors = [
        [abs(each.ahead_ns - origin.ahead_ns) for each in found if each.doubt_ns < SHARP_NS]
        for found in samples.values()
    ]
    if not all(errors):
        return Row(what, f"not measured: the true clock placed no call within {SHARP_NS} ns")
    largest_ns = max(map(max, errors))
    return Row(
        what,
        f"at most {largest_ns / 1000:.2f} µs in {sum(map(len, errors)):,} calls on {len(errors)} "
        f"hosts; the stated bound is {bound_ns / 1000:.1f} µs",
        f"{target_ns // 1000} µs",
        largest_ns <= target_ns,
    )


def on_rig(script: str, folder: Path, options: list[str]) -> str:
    folder.mkdir()
    command = [str(RIG / "cluster"), *options, "bash", "-ec", script]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"error: the job on the test cluster failed:\n{done.stderr}")
    return done.stdout


def clock_errors(directory: Path) -> Iterator[Row]:
    on_rig(JOB % 400, directory / "idle", [])
    yield clock_row("clock error, idle links", directory / "idle", 1000)

    queues = on_rig(FLOOD + JOB % 100, directory / "saturated", ["--slow", "all:100mbit"])
    if sum(int(count) > 1000 for count in re.findall(r"overlimits (\d+)", queues)) < len(NODES):
        sys.exit("error: the links were not saturated")
    yield clock_row("clock error, saturated links", directory / "saturated", 10_000)


BENCHMARKS = (clock_errors,)
