"""Runs mpi_steady on the rig, one rank a node, and inflicts faults on it.

A scenario is a function that takes a Job. play() runs it on the rig's head, in a process of its
own, where every process that can be seen is one of ours."""

import os
import runpy
import shlex
import signal
import struct
import subprocess
import sys
from collections import namedtuple
from contextlib import suppress
from pathlib import Path

from harness import (
    BUILD,
    PROGRAMS,
    TIMELINE,
    growing_report,
    need,
    on_rig,
    open_mpirun,
    traced,
    wait_until,
)

RANKS = 3
STORE = "cluster_trace.store"
FINISH, CRASH, ABORT, HANG = range(1, 5)
HEAD = "10.77.0.254"

Progress = namedtuple("Progress", "steps ranges pid order")


def progress_of(directory, rank):
    path = Path(directory, f"progress.{rank}")
    return Progress(
        *struct.unpack("4q", (path.read_bytes() if path.exists() else b"").ljust(32, b"\0"))
    )


def on(node, command):
    return subprocess.run(
        ["on", f"node{node}", command], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def processes(node=None, word=""):
    """Those that live, on one node or anywhere, and have the word in their command line."""
    place = node and os.readlink(
        f"/proc/{Path(f'/run/rig/node{node}.pid').read_text().strip()}/ns/uts"
    )
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            line = (entry / "cmdline").read_text()
            if line and word in line and place in (None, os.readlink(entry / "ns/uts")):
                found.append(int(entry.name))
    return found


def send(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def kill(pids):
    """All at one moment, so that none sees another die."""
    send(pids, signal.SIGSTOP)
    send(pids, signal.SIGKILL)
    wait_until(lambda: not set(pids) & set(processes()))


class Job:
    def __init__(self):
        self.mpirun = self.collector = None

    def start_collector(self, *options, node=None):
        command = ["collector", "--out", TIMELINE, *options]
        with open("collector.log", "a") as log:
            said = log.tell()
            self.collector = subprocess.Popen(
                ["on", f"node{node}", "exec " + shlex.join(command)] if node else command,
                stderr=log,
            )
        wait_until(lambda: "the timeline will be" in Path("collector.log").read_text()[said:])

    def kill_collector(self):
        self.collector.kill()
        self.collector.wait()

    def start(self, *options, ranges=10, pause_us=5000, steps=-1, exports=()):
        launcher = [
            open_mpirun(),
            "-np",
            str(RANKS),
            *[word for name in exports for word in ("-x", name)],
        ]
        program = [PROGRAMS / "mpi_steady", str(ranges), str(pause_us), str(steps)]
        self.mpirun = subprocess.Popen([*launcher, "gpuagent", *options, *program])
        if steps < 0:
            self.advance()

    def start_without_collector(self, *options, **settings):
        """With the address that one will have, since otherwise rank 0 would start it."""
        os.environ["CLUSTERTRACE_TOKEN"] = os.urandom(16).hex()
        self.start("--collector", HEAD, *options, exports=["CLUSTERTRACE_TOKEN"], **settings)

    def advance(self, steps=20):
        goal = progress_of(".", 0).steps + steps
        wait_until(lambda: all(progress_of(".", rank).steps >= goal for rank in range(RANKS)))

    def await_arrival(self):
        """Until the store has as many events of each rank as it has made ranges so far."""
        goal = progress_of(".", 0).ranges

        def has_arrived():
            rows = (growing_report(".") or {"ranks": []})["ranks"]
            return len(rows) == RANKS and all(row["events"] + row["lost"] >= goal for row in rows)

        wait_until(has_arrived)

    def order(self, rank, order):
        with open(f"progress.{rank}", "r+b") as file:
            file.seek(24)
            file.write(struct.pack("q", order))

    def agents(self, node):
        return wait_until(lambda: processes(node, "--node-agent"))

    def cut_off(self, node):
        """From the head only, so that the job goes on."""
        on(node, f"ip route add blackhole {HEAD}")

    def reconnect(self, node):
        on(node, f"ip route del blackhole {HEAD}")

    def await_end(self):
        status = self.mpirun.wait()
        wait_until(Path(TIMELINE).exists)
        assert not self.collector or self.collector.wait() == 0
        wait_until(lambda: not processes(word="--node-agent"))
        return status

    def finish(self):
        self.order(0, FINISH)
        assert self.await_end() == 0

    def capture(self, *options):
        subprocess.run(["collector", "capture", *options], check=True)


def play(scenario, directory, *arguments):
    need(PROGRAMS / "mpi_steady")
    words = [
        "env",
        f"CLUSTERTRACE_BUILD={BUILD}",
        sys.executable,
        "-B",
        __file__,
        scenario.__code__.co_filename,
        scenario.__name__,
        *map(str, arguments),
    ]
    return traced(
        directory, on_rig(shlex.join(words), directory, ["--nodes", str(RANKS), "--slots", "1"])
    )


def payloads(timeline, rank):
    return [event["args"]["payload"] for event in timeline.slices("work", rank=rank)]


def check_result(result):
    for rank in range(RANKS):
        assert (
            f"rank {rank} is right after {progress_of(result.directory, 0).steps} steps"
            in result.stdout
        )


def check_nothing_is_lost(result, timeline=None, ranks=range(RANKS)):
    """A rank that was killed may have begun one more of each than it has counted."""
    timeline = timeline or result.timeline
    for rank in ranks:
        made, found = progress_of(result.directory, rank), payloads(timeline, rank)
        extra = f"rank {rank} is right" not in result.stdout
        assert found == list(range(len(found))), f"rank {rank}"
        assert 0 < made.ranges <= len(found) <= made.ranges + extra, f"rank {rank}"
        numbers = [event["args"]["seq"] for event in timeline.slices("MPI_Allreduce", rank=rank)]
        assert numbers == list(range(numbers[0], numbers[0] + len(numbers))), f"rank {rank}"
        assert made.steps <= len(numbers) <= made.steps + extra, f"rank {rank}"
        assert timeline.header["ranks"][rank]["lost"] == 0


def check_whole(result):
    check_result(result)
    check_nothing_is_lost(result)
    report = result.report
    assert [(row["end"], row["end_code"]) for row in report["ranks"]] == [("exit", 0)] * RANKS
    assert (report["unmatched"], report["reversed"], report["hangs"]) == (0, 0, [])
    assert not [note for note in report["notes"] if "missing" in note["text"]]
    assert not [event for event in result.timeline.slices() if "unfinished" in event["args"]]


if __name__ == "__main__":
    runpy.run_path(sys.argv[1])[sys.argv[2]](Job(), *sys.argv[3:])
