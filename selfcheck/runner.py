"""Runs workloads, each in a folder of its own that keeps its commands, output and trace."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable, ContextManager, Iterator, Mapping, Sequence, Union

from selfcheck.trace import Json, Run, read_facts, read_timeline
from selfcheck.verdict import Failed, Skipped

Command = Sequence[Union[str, Path]]

EXIT_SKIPPED = 77
TIMELINE = "cluster_trace.json.gz"
STORE = "cluster_trace.store"
BUDGET_SPENT = "--budget was spent"

# These would make a workload part of some other job, keep the probe out of it, or hide
# what the probe sets.
FOREIGN_VARIABLES = (
    *("CLUSTERTRACE_", "OMPI_", "PMI", "SLURM_", "TORCHELASTIC_", "MASTER_"),
    *("RANK", "WORLD_SIZE", "LOCAL_", "NCCL_PROFILER_PLUGIN", "CUDA_LAUNCH_BLOCKING"),
    "NCCL_ALLGATHERV_ENABLE",
)


def own_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name == "CLUSTERTRACE_CUPTI" or not name.startswith(FOREIGN_VARIABLES)
    }


class Process:
    """Writes to files rather than pipes, which a process that outlives it would hold open."""

    def __init__(self, folder: Path, name: str, command: Command, env: Mapping[str, str]) -> None:
        words = [str(word) for word in command]
        settings = [f"{variable}={value}" for variable, value in env.items()]
        self.name = name
        self._out, self._err = folder / f"{name}.out", folder / f"{name}.err"
        with (folder / "commands.txt").open("a") as commands:
            print(shlex.join(["env", *settings, *words]), file=commands)
        with self._out.open("w") as out, self._err.open("w") as err:
            try:
                self._popen = subprocess.Popen(
                    words,
                    cwd=folder,
                    env={**own_environment(), **env},
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
            except OSError as error:
                raise Failed(f"cannot run {words[0]}: {error.strerror}") from error

    def status(self) -> int | None:
        return self._popen.poll()

    def output(self) -> str:
        return self._out.read_text(errors="replace")

    def last_words(self) -> str:
        """The workload's rather than gpuagent's, or the doctor's last complaint."""
        lines = (self._err.read_text(errors="replace").strip() or self.output()).splitlines()
        lines = [line for line in lines if "timeline will follow" not in line]
        lines = [line for line in lines if " FAILED " in line] or lines
        return " ".join(lines[-1].split()) if lines else "no message"

    def kill(self) -> None:
        if self.status() is None:
            os.killpg(self._popen.pid, signal.SIGKILL)
            # One that is stuck in the driver does not die, and must not stop the other checks.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._popen.wait(5)


@dataclass(frozen=True)
class Runner:
    """All that it runs must end by the deadline, or fails. What is still running at the end of the
    whole run's budget is skipped. Both are on time.monotonic()."""

    programs: Path
    folder: Path
    deadline: float
    budget_end: float

    def within(self, name: str) -> Runner:
        """For a further run of the same scenario."""
        return replace(self, folder=self.folder / name)

    def execute(self, name: str, command: Command, env: Mapping[str, str] | None = None) -> str:
        with self._start({name: env or {}}, command) as job:
            job.wait()
        return job.processes[0].output()

    def collector(self, *arguments: str) -> str:
        return self.execute(arguments[0], [self.programs / "collector", *arguments])

    def has_running_job(self) -> bool:
        """Whether a collector answers in this folder, and a rank has reported to it."""
        try:
            jobs = json.loads(self.collector("status", "--format", "json"))["jobs"]
        except Failed:
            return False
        return any(job["state"] == "running" and job["ranks"] for job in jobs)

    def read(self, timeline: str, with_events: bool = True) -> Run:
        """Without events it can be of any size."""
        report = json.loads(self.collector("report", timeline, "--format", "json"))
        return Run([], read_timeline(self.folder / timeline) if with_events else [], report)

    def untraced(
        self, command: Command, env: Mapping[str, str] | None = None, ranks: int = 1
    ) -> Run:
        runner = self.within("untraced")
        with runner._start(runner._ranks(env or {}, ranks), command) as job:
            job.wait()
        return Run(job.facts())

    def start_traced(
        self,
        command: Command,
        env: Mapping[str, str] | None = None,
        ranks: int = 1,
        *,
        options: Command = (),
        status: int = 0,
        under: Command = (),
    ) -> ContextManager[Job]:
        """In the values of `env`, {rank} stands for each process's rank. `options` are gpuagent's,
        `under` is a command that starts it, and `status` is how the job should end."""
        command = [*under, self.programs / "gpuagent", *options, *command]
        return self._start(self._ranks(env or {}, ranks), command, status)

    def traced(
        self, command: Command, env: Mapping[str, str] | None = None, ranks: int = 1, **more: Any
    ) -> Run:
        """Takes the arguments of start_traced()."""
        with self.start_traced(command, env, ranks, **more) as job:
            return job.finish()

    def pause(self, fault: str) -> None:
        """One round of a wait. `fault` says what has not happened yet."""
        if time.monotonic() > self.deadline:
            raise Failed(f"{fault} within the time limit")
        if time.monotonic() > self.budget_end:
            raise Skipped(BUDGET_SPENT)
        time.sleep(0.02)

    def _ranks(self, env: Mapping[str, str], ranks: int) -> dict[str, Mapping[str, str]]:
        job = {
            "RANK": "{rank}",
            "WORLD_SIZE": str(ranks),
            "LOCAL_WORLD_SIZE": str(ranks),
            "CLUSTERTRACE_JOB": f"selfcheck-{os.getpid()}-{self.folder.name}",
        }
        settings = {**env, **job} if ranks > 1 else env
        return {
            f"rank{rank}": {
                name: text.replace("{rank}", str(rank)) for name, text in settings.items()
            }
            for rank in range(ranks)
        }

    @contextlib.contextmanager
    def _start(
        self, envs: Mapping[str, Mapping[str, str]], command: Command, status: int = 0
    ) -> Iterator[Job]:
        """Starts a process for each name, and ends those that outlast the block."""
        self.folder.mkdir(parents=True, exist_ok=True)
        job = Job(self, [], status)
        try:
            for name, env in envs.items():
                job.processes.append(Process(self.folder, name, command, env))
            yield job
        finally:
            for process in job.processes:
                process.kill()


@dataclass(frozen=True)
class Job:
    """Processes that run together. Any wait fails once one of them has."""

    runner: Runner
    processes: list[Process]
    wanted_status: int

    def facts(self) -> list[Json]:
        return [fact for process in self.processes for fact in read_facts(process.output())]

    def wait(self) -> None:
        while running := self._running():
            self.runner.pause(f"{', '.join(running)} did not end")

    def wait_until(self, condition: Callable[[], bool], fault: str) -> None:
        while not condition():
            if not self._running():
                raise Failed(f"{fault} before the job ended")
            self.runner.pause(fault)

    def wait_for_fact(self, kind: str) -> None:
        self.wait_until(
            lambda: any(fact["fact"] == kind for fact in self.facts()),
            f"the workload printed no '{kind}' fact",
        )

    def tell_to_stop(self) -> None:
        (self.runner.folder / "stop").touch()

    def finish(self, with_events: bool = True) -> Run:
        """Waits for a traced job and its timeline."""
        self.wait()
        ended_ns = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
        # After a job that failed, the timeline follows a moment later.
        while not (self.runner.folder / TIMELINE).exists():
            self.runner.pause("no timeline appeared")
        run = self.runner.read(TIMELINE, with_events)
        return replace(run, facts=self.facts(), ended_ns=ended_ns)

    def _running(self) -> list[str]:
        return [each.name for each in self.processes if not has_ended(each, self.wanted_status)]


def has_ended(process: Process, wanted: int) -> bool:
    status = process.status()
    if status is None or status == wanted:
        return status is not None
    if status == EXIT_SKIPPED:
        raise Skipped(process.last_words())
    how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
    raise Failed(f"{process.name} {how}: {process.last_words()}")
