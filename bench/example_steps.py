"""What tracing adds to a step of examples/train.

A machine's speed wanders by more than the percent that is looked for. So an untraced and a traced
job take turns of 50 ms, and every process of the other is stopped meanwhile. All that
the node agent and the collector do thus falls into the traced job's time.
"""

import contextlib
import os
import select
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from common import BIN, Row, Words, mpirun, output_of

STEPS, TURN_S = 2000, 0.05

# Student's t for a 95% interval of the mean of so many pairs.
PAIRS, T_95 = 8, 2.365


class Job:
    """Timed from the line of its first step to that of its last, while it has the turn."""

    def __init__(self, ranks: int, prefix: Words, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.seconds = 0.0
        self.printed = b""
        command = [*mpirun(ranks), *prefix, BIN / "train", "--device=cpu", f"--steps={STEPS}"]
        self.mark = f"BENCH_JOB={folder}".encode()
        self.launcher = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"BENCH_JOB": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.pids: list[int] = []

    def has_printed(self, step: int) -> bool:
        return f"step {step:4} ".encode() in self.printed

    def run_until(self, step: int, limit_s: float) -> None:
        assert self.launcher.stdout
        start = time.monotonic()
        while not self.has_printed(step) and (left := start + limit_s - time.monotonic()) > 0:
            if select.select([self.launcher.stdout], [], [], left)[0]:
                if not (more := os.read(self.launcher.stdout.fileno(), 4096)):
                    sys.exit(f"error: train ended before step {step}")
                self.printed += more

    def find_processes(self) -> None:
        """The node agent and the collector are nobody's children, but inherit the mark."""
        self.pids = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if self.mark in path.read_bytes().split(b"\0"):
                    self.pids.append(int(path.parent.name))

    def send(self, number: int) -> None:
        for pid in self.pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def start(self) -> None:
        """Its first tenth is not timed."""
        self.run_until(1, 60)
        self.find_processes()
        self.run_until(STEPS // 10, 60)
        self.send(signal.SIGSTOP)

    def take_turn(self) -> None:
        if not self.has_printed(STEPS):
            start = time.monotonic()
            self.send(signal.SIGCONT)
            self.run_until(STEPS, TURN_S)
            self.send(signal.SIGSTOP)
            self.seconds += time.monotonic() - start

    def finish(self) -> None:
        self.send(signal.SIGCONT)
        self.launcher.communicate()


@contextlib.contextmanager
def running_first() -> Iterator[None]:
    """Where that is allowed, so that a turn's signals all go out before any rank takes the core."""
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def time_pair(ranks: int, number: int, directory: Path) -> tuple[float, float]:
    """The seconds of an untraced and of a traced step. Which goes first alternates."""
    ways: dict[str, Words] = {"untraced": [], "traced": [BIN / "gpuagent"]}
    jobs = {}
    with contextlib.ExitStack() as stack:
        for name in sorted(ways, reverse=number % 2 == 1):
            jobs[name] = Job(ranks, ways[name], directory / f"train.{ranks}.{number}.{name}")
            stack.callback(jobs[name].finish)
            jobs[name].start()
        stack.enter_context(running_first())
        while not all(job.has_printed(STEPS) for job in jobs.values()):
            for job in jobs.values():
                job.take_turn()
    command: Words = [BIN / "collector", "report", "cluster_trace.store", "--format=json"]
    rows = output_of(command, jobs["traced"].folder)["ranks"]
    if any(row["lost"] or row["events"] < STEPS for row in rows):
        sys.exit("error: the traced job lost events, so their cost cannot be measured")
    timed_steps = STEPS - STEPS // 10
    return jobs["untraced"].seconds / timed_steps, jobs["traced"].seconds / timed_steps


def example_steps(directory: Path) -> Iterator[Row]:
    cores = len(os.sched_getaffinity(0))
    for what, ranks in ("a core to spare", max(cores - 1, 1)), ("a rank on every core", cores):
        pairs = [time_pair(ranks, number, directory / what) for number in range(PAIRS)]
        slower = [traced / untraced - 1 for untraced, traced in pairs]
        mean, doubt = statistics.mean(slower), T_95 * statistics.stdev(slower) / PAIRS**0.5
        step_us = 1e6 * statistics.mean(untraced for untraced, _ in pairs)
        yield Row(
            f"examples/train step, {what}",
            f"{mean:+.2%} ± {doubt:.2%} of {step_us:.0f} µs",
            "under 1% slower",
            mean < 0.01,
        )


BENCHMARKS = (example_steps,)
