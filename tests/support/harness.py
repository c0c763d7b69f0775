"""Runs the built programs as a user would, and reads what they leave."""

import gzip
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, cached_property
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CLUSTERTRACE_BUILD", ROOT / "build")).resolve()
GPUAGENT = BUILD / "bin/gpuagent"
COLLECTOR = BUILD / "bin/collector"
PROGRAMS = BUILD / "tests/bin"
RIG = ROOT / "tests/rig/cluster"
TIMELINE = "cluster_trace.json.gz"

# Only so that a hang fails instead of blocking the suite.
TIMEOUT_S = 180

# For a traced shell: stops its own node agent, so that nothing drains the rings.
STOP_NODE_AGENT = """
until agent=$(pgrep -n -f -- "--node-agent .* $CLUSTERTRACE_DIR\\$"); do sleep 0.01; done
echo $agent >agent.pid; kill -STOP $agent"""


def need(path):
    if not Path(path).exists():
        pytest.skip(f"{Path(path).name} is not part of this build")
    return path


def need_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def environment(extra=None):
    """Ours, without whatever would make a command part of some other job."""
    foreign = ("CLUSTERTRACE_", "OMPI_", "PMI", "SLURM_", "RANK", "WORLD_SIZE", "MASTER_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    kept["PATH"] = f"{BUILD / 'bin'}:{kept['PATH']}:/usr/sbin:/sbin"
    return kept | {name: str(value) for name, value in (extra or {}).items()}


def run(command, cwd=None, env=None, check=True, stdin=""):
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=environment(env),
        input=stdin,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=TIMEOUT_S,
        check=False,
    )
    assert not check or done.returncode == 0, f"exit {done.returncode}\n{done.stderr}{done.stdout}"
    return done


def start(command, cwd=None, env=None, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    words = [str(word) for word in command]
    return subprocess.Popen(words, cwd=cwd, env=environment(env), text=True, **pipes | options)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def open_mpirun():
    return shutil.which("mpirun.openmpi") or need_program("mpirun")


@cache
def is_open_mpi_4():
    return ") 4." in run([open_mpirun(), "--version"], check=False).stdout


# Open MPI's own layer for messages, and the one that it uses on InfiniBand.
MPI_LAYERS = {
    "ob1": [],
    "ucx": [
        *("--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any"),
        *("-x", "UCX_TLS=self,posix"),
    ],
}


def mpirun(ranks, layer="ob1"):
    """On this host alone, with as many ranks as asked for."""
    settings = {
        "pml": layer,
        "btl": "self,vader",
        "btl_vader_single_copy_mechanism": "none",
        "mpi_yield_when_idle": "1",
    }
    # Version 5 refuses this, and on one host its launcher connects to nothing.
    if is_open_mpi_4():
        settings["oob_tcp_if_include"] = "lo"
    options = [word for name, value in settings.items() for word in ("--mca", name, value)]
    launcher = [open_mpirun(), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return [*launcher, *options, *MPI_LAYERS[layer], "-np", str(ranks)]


@cache
def rig_problem():
    done = run([RIG, "--nodes", "1", "on", "node1", "true"], check=False)
    return done.stderr.strip() if done.returncode else None


def need_namespaces():
    if rig_problem():
        pytest.skip(f"namespaces cannot be made here: {rig_problem()}")


def on_rig(script, cwd, options=(), check=True):
    """Runs a shell script on the head of a private cluster whose nodes' clocks are skewed."""
    need_namespaces()
    prologue = f'set -eu; MPIRUN={shlex.quote(open_mpirun())}; mpirun() {{ "$MPIRUN" "$@"; }}\n'
    return run([RIG, *options, "bash", "-c", prologue + script], cwd=cwd, check=check)


def report_of(*inputs, options=()):
    return json.loads(run([COLLECTOR, "report", *inputs, "--format", "json", *options]).stdout)


def growing_report(directory):
    """Of the store of a job that runs, or None while no rank has reported."""
    done = run(
        [COLLECTOR, "report", "cluster_trace.store", "--format=json"], directory, check=False
    )
    return json.loads(done.stdout) if done.returncode == 0 else None


class Timeline:
    """A checked timeline. Slices have `rank`, `track`, `start` and `end` (in ns) added."""

    def __init__(self, path):
        run([sys.executable, ROOT / "tests/tools/check-timeline", path])
        data = Path(path).read_bytes()
        text = gzip.decompress(data) if str(path).endswith(".gz") else data
        self.document = json.loads(text, parse_float=Decimal)
        self.header = self.document["clustertrace"]
        self.events = self.document["traceEvents"]
        names = {
            (event["name"], event["pid"], event["tid"]): event["args"].get("name")
            for event in self.events
            if event["ph"] == "M"
        }
        for event in self.events:
            if event["ph"] in "Xi":
                event.setdefault("args", {})
                event["rank"] = int(names["process_name", event["pid"], 0].split()[1])
                event["track"] = names["thread_name", event["pid"], event["tid"]]
                event["start"] = int(event["ts"] * 1000)
                event["end"] = event["start"] + int(event.get("dur", 0) * 1000)

    def slices(self, name=None, cat=None, rank=None, phase="X"):
        wanted = {"ph": phase, "name": name, "cat": cat, "rank": rank}
        wanted = {key: value for key, value in wanted.items() if value is not None}
        found = [e for e in self.events if all(e.get(k) == v for k, v in wanted.items())]
        return sorted(found, key=lambda event: event["start"])

    def marks(self, name=None, rank=None):
        return self.slices(name=name, rank=rank, phase="i")

    def matches(self):
        groups = defaultdict(list)
        for event in self.slices():
            if "match" in event["args"]:
                groups[event["args"]["match"]].append(event)
        return list(groups.values())

    def messages(self):
        """Each as its sending and its receiving slice."""
        by_op = ({event["args"].get("op"): event for event in match} for match in self.matches())
        return [(ops["send"], ops["recv"]) for ops in by_op if "send" in ops]

    def flows(self):
        """Each as the two slices that a viewer binds it to: the innermost at either point."""
        tracks = defaultdict(list)
        for event in sorted(self.slices(), key=lambda event: (event["start"], -event["end"])):
            tracks[event["pid"], event["tid"]].append(event)
        ends = defaultdict(dict)
        for point in self.events:
            if point["ph"] in "sf":
                track = tracks[point["pid"], point["tid"]]
                at = bisect_right(track, point["ts"], key=lambda event: event["ts"]) - 1
                while track[at]["end"] < point["ts"] * 1000:
                    at -= 1
                ends[point["id"]][point["ph"]] = track[at]
        return [(flow["s"], flow["f"]) for flow in ends.values()]


@dataclass
class Traced:
    directory: Path
    returncode: int
    stdout: str
    stderr: str

    @cached_property
    def path(self):
        """A failed job's timeline follows after it has returned."""
        wait_until((self.directory / TIMELINE).exists)
        return self.directory / TIMELINE

    @cached_property
    def timeline(self):
        return Timeline(self.path)

    @cached_property
    def report(self):
        """Also checks that the store and its timeline give the same one."""
        report = report_of(self.path)
        assert report == report_of(self.directory / "cluster_trace.store")
        return report


def traced(directory, done):
    return Traced(directory, done.returncode, done.stdout, done.stderr)


def trace(directory, command, ranks=None, env=None, options=(), check=True, layer="ob1"):
    launcher = mpirun(ranks, layer) if ranks else []
    return traced(directory, run([*launcher, GPUAGENT, *options, *command], directory, env, check))


def lines_starting(prefix, text):
    return [line for line in text.splitlines() if line.startswith(prefix)]
