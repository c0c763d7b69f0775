"""A collector on loopback, and a job that stays connected to it."""

from contextlib import contextmanager

from harness import COLLECTOR, GPUAGENT, PROGRAMS, TIMELINE, growing_report, need, start, wait_until

STORE = "cluster_trace.store"
CONTACT = "clustertrace.contact"


@contextmanager
def collector(directory, env=None):
    """The process, with the contact file's `address` and `token` added."""
    with start(
        [COLLECTOR, "--out", TIMELINE, "--listen", "127.0.0.1:0"], directory, env
    ) as process:
        try:
            assert "the timeline will be" in (line := process.stderr.readline()), line
            lines = (directory / CONTACT).read_text().splitlines()
            contact = dict(line.split("=", 1) for line in lines)
            process.address, process.token = contact["addresses"], contact["token"]
            yield process
        finally:
            process.kill()


@contextmanager
def held_job(directory, ranges=0, env=None):
    """Its first two events have reached the store. When its input closes, the ranges follow."""

    def has_arrived():
        report = growing_report(directory)
        return report and report["ranks"][0]["events"] == 2

    with start([GPUAGENT, need(PROGRAMS / "nvtx_cases"), "held", ranges], directory, env) as job:
        wait_until(has_arrived)
        yield job
