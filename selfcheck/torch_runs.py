"""Runs the workloads that need PyTorch, which finds its own CUPTI and NCCL."""

from __future__ import annotations

import importlib.util
import tempfile
from dataclasses import replace

from selfcheck import nccl_runs
from selfcheck.machine import Machine, Perform, python_workload
from selfcheck.runner import Command, Runner
from selfcheck.torch_checks import CHOSEN_STEPS
from selfcheck.trace import Run
from selfcheck.verdict import Failed, Skipped


def command(machine: Machine, mode: str) -> Command:
    if not importlib.util.find_spec("torch"):
        raise Skipped("this Python has no PyTorch; start the self-check with one that has")
    return python_workload("torch_work", mode, machine.torch_device)


def apart(machine: Machine, runner: Runner) -> Run:
    untraced = runner.untraced(command(machine, "reference"))
    return replace(runner.traced(command(machine, "traced")), untraced=untraced)


def hooked(machine: Machine, runner: Runner) -> Run:
    """All steps, and then some of the same steps alone."""
    work = command(machine, "steps")
    run = runner.traced(work, options=["--pytorch"])
    options = ["--pytorch", "--steps", f"{CHOSEN_STEPS[0]}:{CHOSEN_STEPS[-1]}"]
    return replace(run, parts=[runner.within("steps").traced(work, options=options)])


def with_profiler(*options: str, **env: str) -> Perform:
    def perform(machine: Machine, runner: Runner) -> Run:
        return runner.traced(command(machine, "profiles"), env, options=options)

    return perform


def compiled(machine: Machine, runner: Runner) -> Run:
    """Each run has an empty cache, so that the compiler does all its work under the tracer too."""
    with tempfile.TemporaryDirectory(prefix="selfcheck-") as caches:

        def env(name: str) -> dict[str, str]:
            cache = f"{caches}/{name}"
            return {"TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": f"{cache}/triton"}

        try:
            untraced = runner.untraced(command(machine, "compiled-reference"), env("untraced"))
        except Failed as error:
            raise Skipped(f"torch.compile fails here without the tracer: {error}") from error
        run = runner.traced(command(machine, "compiled"), env("traced"), options=["--pytorch"])
    return replace(run, untraced=untraced)


def distributed(machine: Machine, runner: Runner) -> Run:
    work = command(machine, "distributed")
    nccl_runs.need_two_ranks(machine, runner)
    env = {**nccl_runs.NCCL_ENV, **nccl_runs.SOCKETS_ENV, "GLOO_SOCKET_IFNAME": "lo"}
    return runner.traced(work, env, nccl_runs.ranks_of(machine), options=["--pytorch"])
