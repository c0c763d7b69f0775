"""What the benchmarks share."""

import gzip
import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BIN = ROOT / "build/bin"
WORKLOAD = ROOT / "build/bench/workload"
MIB = 2**20

Words = list[str | Path]


@dataclass
class Row:
    what: str
    result: str
    target: str = ""
    met: bool = True


@dataclass
class Usage:
    seconds: float
    peak_bytes: int


def output_of(command: Words, directory: Path) -> Any:
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"error: {command[0]} failed:\n{done.stderr}")
    return json.loads(done.stdout)


# A child's peak memory is never below its parent's, so a fresh interpreter starts it.
MEASURE = """import os, sys, time
start = time.monotonic()
quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print([time.monotonic() - start, usage.ru_maxrss * 1024, os.waitstatus_to_exitcode(status)])"""


def usage_of(command: Words, directory: Path) -> Usage:
    seconds, peak_bytes, status = output_of([sys.executable, "-c", MEASURE, *command], directory)
    if status:
        sys.exit(f"error: {command[0]} failed with status {status}")
    return Usage(seconds, peak_bytes)


def mpirun(ranks: int) -> Words:
    options = (
        "--allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader --mca pml ob1"
    )
    return [shutil.which("mpirun.openmpi") or "mpirun", *options.split(), "-np", str(ranks)]


def record(name: str, launcher: Words, job: Words, directory: Path) -> tuple[Any, int, int]:
    """Traces a job. Returns what it printed, and the events that were kept and lost."""
    printed = output_of([*launcher, BIN / "gpuagent", "-o", f"{name}.json.gz", *job], directory)
    report = output_of([BIN / "collector", "report", f"{name}.store", "--format=json"], directory)
    rows = report["ranks"]
    return printed, sum(row["events"] for row in rows), sum(row["lost"] for row in rows)


def repeated_trace(path: Path, copies: int) -> str:
    """A recorded trace, in its writer's layout, with its events again and again."""
    text = gzip.decompress(path.read_bytes()).decode()
    start = text.index("[", text.index('"traceEvents"')) + 1
    end = text.rindex("}", 0, text.rindex("]")) + 1
    parts = re.split(r'(?<="ts": )(\d+)', text[start:end])
    times = [int(part) for part in parts[1::2]]
    bodies = []
    for copy in range(copies):
        parts[1::2] = [str(time_us + copy * (max(times) - min(times) + 1)) for time_us in times]
        bodies.append("".join(parts))
    return text[:start] + ",".join(bodies) + text[end:]


def repeated_store(events: int, directory: Path) -> str:
    """A store of 8 ranks that repeat a recorded rank's steps. It is made once."""
    name, public = (
        f"repeated{events}.store",
        ROOT.parent / "shared/traces/kineto-ddp-4rank/rank3.json.gz",
    )
    recorded = public if public.exists() else min((ROOT / "tests/fixtures/gloo").glob("*.gz"))
    if not (directory / name).exists():
        output_of(
            [WORKLOAD.with_name("make_store"), f"--events={events}", recorded, name], directory
        )
    return name
