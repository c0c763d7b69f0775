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
from typing import Mapping, Sequence, Union

from selfcheck.trace import Run, read_facts, read_timeline
from selfcheck.verdict import Failed, Skipped

Command = Sequence[Union[str, Path]]

EXIT_SKIPPED = 77
TIMELINE = "cluster_trace.json.gz"

# These would make a workload part of some other job, or keep the probe out of it.
FOREIGN_VARIABLES = (
    *("CLUSTERTRACE_", "OMPI_", "PMI", "SLURM_", "TORCHELASTIC_", "MASTER_"),
    *("RANK", "WORLD_SIZE", "LOCAL_", "NCCL_PROFILER_PLUGIN", "CUDA_LAUNCH_BLOCKING"),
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
    """All that it runs must end by the deadline, which is on time.monotonic()."""

    programs: Path
    folder: Path
    deadline: float

    def execute(self, name: str, command: Command, env: Mapping[str, str] | None = None) -> str:
        return self._run({name: env or {}}, command)[0].output()

    def untraced(
        self, command: Command, env: Mapping[str, str] | None = None, ranks: int = 1
    ) -> Run:
        runner = replace(self, folder=self.folder / "untraced")
        processes = runner._run(self._ranks(env or {}, ranks), command)
        return Run([fact for process in processes for fact in read_facts(process.output())])

    def traced(
        self,
        command: Command,
        env: Mapping[str, str] | None = None,
        ranks: int = 1,
        status: int = 0,
        under: Command = (),
    ) -> Run:
        """In the values of `env`, {rank} stands for each process's rank."""
        command = [*under, self.programs / "gpuagent", *command]
        processes = self._run(self._ranks(env or {}, ranks), command, status)
        ended_ns = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
        # After a job that failed, the timeline follows a moment later.
        while not (self.folder / TIMELINE).exists():
            self._pause("no timeline appeared")
        report: Command = [self.programs / "collector", "report", TIMELINE, "--format", "json"]
        return Run(
            facts=[fact for process in processes for fact in read_facts(process.output())],
            events=read_timeline(self.folder / TIMELINE),
            report=json.loads(self.execute("report", report)),
            ended_ns=ended_ns,
        )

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

    def _pause(self, fault: str) -> None:
        if time.monotonic() > self.deadline:
            raise Failed(f"{fault} within the time limit")
        time.sleep(0.02)

    def _run(
        self, envs: Mapping[str, Mapping[str, str]], command: Command, wanted: int = 0
    ) -> list[Process]:
        """Runs a process for each name, and ends them all once one has failed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        processes: list[Process] = []
        try:
            for name, env in envs.items():
                processes.append(Process(self.folder, name, command, env))
            while running := [each.name for each in processes if not has_ended(each, wanted)]:
                self._pause(f"{', '.join(running)} did not end")
        finally:
            for process in processes:
                process.kill()
        return processes


def has_ended(process: Process, wanted: int) -> bool:
    status = process.status()
    if status is None or status == wanted:
        return status is not None
    if status == EXIT_SKIPPED:
        raise Skipped(process.last_words())
    how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
    raise Failed(f"{process.name} {how}: {process.last_words()}")
