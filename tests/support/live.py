"""Jobs that run until they are told to stop, and the collectors and commands around them."""

import json
import re
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

from harness import COLLECTOR, GPUAGENT, PROGRAMS, TIMEOUT_S, mpirun, need, run, start, wait_until

# In the form of a generated one, from which keys are derived quickly.
TOKEN = "5eed" * 8
LIVE_JOB = PROGRAMS / "live_job"


@contextmanager
def logged(command, directory, name, env=None):
    """A process whose messages can be read, with `said()`, while it runs."""
    log = directory / f"{name}.log"
    with log.open("w") as file, start(command, directory, env, stderr=file) as process:
        process.said = lambda: log.read_text(errors="replace")
        try:
            yield process
        finally:
            process.kill()


def wait_for_line(process, pattern):
    def found():
        has_ended = process.poll() is not None
        match = re.search(pattern, process.said())
        assert match or not has_ended, process.said()
        return match

    return wait_until(found)


@contextmanager
def service(directory, *options, env=None, listen="127.0.0.1:0"):
    """`collector serve` into directory/jobs. Its `env` leads jobs and commands to it."""
    command = [COLLECTOR, "serve", "--dir", "jobs", "--listen", listen, "--http", "127.0.0.1:0"]
    token = {"CLUSTERTRACE_TOKEN": TOKEN}
    with logged([*command, *options], directory, "serve", token | (env or {})) as process:
        process.url = wait_for_line(process, r"(http://\S+)\n")[1]
        process.address = wait_for_line(process, r"serving jobs on (\S+),")[1]
        process.token = TOKEN
        process.env = token | {"CLUSTERTRACE_COLLECTOR": process.address}
        process.jobs = directory / "jobs"
        yield process


def get(url, token=None):
    """The status and the body."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers), timeout=TIMEOUT_S) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def status(directory, env=None, options=()):
    """None while no collector answers."""
    done = run([COLLECTOR, "status", "--format=json", *options], directory, env, check=False)
    return json.loads(done.stdout) if done.returncode == 0 else None


def at_least(least):
    return lambda number: number is not None and number >= least


def wait_for_job(directory, env=None, options=(), **wanted):
    """The first row of the status that has these values, or passes these tests."""

    def fits(row):
        return all(v(row.get(k)) if callable(v) else row.get(k) == v for k, v in wanted.items())

    def found():
        return next(filter(fits, (status(directory, env, options) or {"jobs": []})["jobs"]), None)

    return wait_until(found)


@contextmanager
def live_job(directory, options=(), env=None):
    """Two ranks, until the block ends. tests/programs/live_job.c says how to steer them."""
    command = [*mpirun(2), GPUAGENT, *options, need(LIVE_JOB)]
    with logged(command, directory, "job", env) as job:
        try:
            wait_for_job(directory, env, ranks=2, state="running")
            yield job
        finally:
            for order in "stall", "rest":
                (directory / order).unlink(missing_ok=True)
            (directory / "stop").touch()
            try:
                job.wait(TIMEOUT_S)
            except subprocess.TimeoutExpired:
                job.terminate()
                raise


@contextmanager
def holding(directory, env, ranges=0):
    """One rank whose first two events have arrived. When its input closes, the ranges follow."""
    name = env.get("CLUSTERTRACE_JOB")
    command = [GPUAGENT, need(PROGRAMS / "nvtx_cases"), "held", ranges]
    with logged(command, directory, f"job-{name}", env) as job:
        chosen = ["--job", name] if name else []
        wait_for_job(directory, env, chosen, state="running", events=at_least(2))
        yield job


def payloads(timeline, name=None, rank=None):
    slices = timeline.slices(name=name, rank=rank)
    return [event["args"]["payload"] for event in slices if "payload" in event["args"]]


def read_only_token(token=TOKEN):
    done = run([COLLECTOR, "token", "--read-only"], env={"CLUSTERTRACE_TOKEN": token})
    return done.stdout.strip()
