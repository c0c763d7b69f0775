"""A traced job on the stand-in GPU, which a test drives line by line. gpu_script.c has
the verbs."""

import os
import signal
from contextlib import contextmanager, suppress

from gpu_host import gpu_host
from harness import (
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    TIMEOUT_S,
    Timeline,
    Traced,
    growing_report,
    need,
    run,
    start,
    wait_until,
)

STORE = "cluster_trace.store"

DEFAULT_KINDS = {
    *("kernels", "copies", "peer_copies", "memsets", "runtime", "driver", "syncs"),
    *("allocations", "overhead", "devices", "contexts", "migrations"),
}
# Disabling this kind is slow in a job that makes no such records, so there it stays on.
LEFT_ON = {"migrations"}


class Job:
    def __init__(self, directory, process):
        self.directory, self.process, self.result = directory, process, None
        self.pid = int(self.do("pid"))

    def do(self, *lines):
        """Returns the answer to the last."""
        for line in lines:
            self.process.stdin.write(f"{line}\n")
            self.process.stdin.flush()
            answer = self.process.stdout.readline()
            assert answer, self.process.stderr.read()
        return answer.strip()

    def launch(self, name, count=1, lag_ms=0):
        self.do(f"launch {name} {count} {lag_ms}")

    def launch_endless(self, name):
        self.launch(name, lag_ms=-1)

    def kinds(self):
        return set(self.do("kinds").split())

    def await_kinds(self, kinds):
        """Each round is one of the probe's own, so a slow machine changes nothing."""
        for _ in range(50):
            if self.kinds() == kinds:
                return
            self.do("await_flush")
        assert self.kinds() == kinds

    def await_collector(self):
        wait_until(lambda: (growing_report(self.directory) or {}).get("clocks"))

    def collector(self, *words):
        return run([COLLECTOR, *words], self.directory)

    def capture(self, *options):
        """Returns its timeline, and what the command said."""
        said = self.collector("capture", "--out", "capture.json", *options).stderr
        return Timeline(self.directory / "capture.json"), said

    def so_far(self):
        self.collector("merge", STORE, "--out", "so_far.json")
        timeline = Timeline(self.directory / "so_far.json")
        (self.directory / "so_far.json").unlink()
        return timeline


@contextmanager
def gpu_job(directory, *options, major=13, arguments=(), **env):
    """Afterwards, the job's `result` is what it left."""
    command = [GPUAGENT, *options, need(PROGRAMS / f"gpu_script{major}"), *arguments]
    with start(command, directory, gpu_host(major) | env) as process:
        job = Job(directory, process)
        try:
            yield job
        except BaseException:
            with suppress(ProcessLookupError):
                os.kill(job.pid, signal.SIGKILL)
            raise
        stdout, stderr = process.communicate("", timeout=TIMEOUT_S)
    assert process.returncode == 0, stderr
    job.result = Traced(directory, process.returncode, stdout, stderr)


def kernels_of(timeline):
    return [event["name"] for event in timeline.slices(cat="kernel")]


def lost_in(result):
    return result.report["ranks"][0]["lost"]


def notes_of(result):
    return [note["text"] for note in result.report["notes"] if "GPU events" in note["text"]]
