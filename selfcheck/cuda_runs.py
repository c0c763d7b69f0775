"""Runs the workloads that need only CUDA."""

from __future__ import annotations

import contextlib
import shutil
import time
from dataclasses import replace

from selfcheck.cupti_checks import CHOSEN_STEPS
from selfcheck.machine import CUDA_WORK, CUPTI_WORK, Machine, Perform, python_workload
from selfcheck.runner import Command, Job, Runner
from selfcheck.trace import Run
from selfcheck.verdict import Failed, Skipped

CAPTURE_S = 1
# Of 500 kernels each. That is half as many again as the workload's pool of buffers serves.
LONG_REPLAYS = 2400


def traced(command: Command, *options: str, status: int = 0) -> Perform:
    """The options are gpuagent's."""

    def perform(machine: Machine, runner: Runner) -> Run:
        return runner.traced(command, machine.cuda_env, options=options, status=status)

    return perform


def timing(machine: Machine, runner: Runner) -> Run:
    runner = replace(runner, deadline=runner.deadline + machine.soak_s)
    return runner.traced([CUDA_WORK, "timing", str(machine.soak_s)], machine.cuda_env)


def reversed_gpus(machine: Machine) -> dict[str, str]:
    order = ",".join(reversed(machine.gpu_selectors()))
    return {**machine.cuda_env, "CUDA_VISIBLE_DEVICES": order}


def last_gpu_alone(machine: Machine, runner: Runner) -> Run:
    env = {**machine.cuda_env, "CUDA_VISIBLE_DEVICES": machine.gpu_selectors()[-1]}
    return runner.traced([CUDA_WORK, "copies"], env)


def ask_nvml(machine: Machine, runner: Runner) -> Run:
    return runner.untraced(python_workload("nvml_work", *(gpu["uuid"] for gpu in machine.gpus)))


def peers(machine: Machine, runner: Runner) -> Run:
    machine.need_two_gpus()
    run = runner.traced([CUDA_WORK, "peers"], reversed_gpus(machine))
    # Only the check of NVLink needs this, and the scenario "nvml" reports its failure.
    with contextlib.suppress(Failed, Skipped):
        run.untraced = ask_nvml(machine, runner)
    return run


def rival(machine: Machine, runner: Runner) -> Run:
    if not machine.cupti:
        raise Skipped("libcupti was not found; set CLUSTERTRACE_CUPTI")
    return runner.traced([CUDA_WORK, "rival", machine.cupti], machine.cuda_env)


def under_nsys(machine: Machine, runner: Runner) -> Run:
    if not shutil.which("nsys"):
        raise Skipped("nsys is not on PATH")
    nsys = ["nsys", "profile", "--trace=cuda", "--sample=none", "--output=nsys"]
    return runner.traced([CUDA_WORK, "brief"], machine.cuda_env, under=nsys)


def launches(machine: Machine, runner: Runner) -> Run:
    untraced = runner.untraced([CUDA_WORK, "launches"])
    return replace(runner.traced([CUDA_WORK, "launches"], machine.cuda_env), untraced=untraced)


def doctor(machine: Machine, runner: Runner) -> Run:
    command: Command = [runner.programs / "gpuagent", "--doctor"]
    return Run([{"fact": "doctor", "text": runner.execute("doctor", command, machine.cuda_env)}])


def chosen_steps(machine: Machine, runner: Runner) -> Run:
    options = ["--steps", f"{CHOSEN_STEPS[0]}:{CHOSEN_STEPS[-1]}"]
    return runner.traced([CUPTI_WORK, "steps"], machine.cuda_env, options=options)


def capture(job: Job, count: int) -> Run:
    """The workload goes on until the timelines are written, so its end cannot flush them."""
    job.wait_for_fact("ready")
    job.wait_until(job.runner.has_running_job, "the collector did not hear of the job")
    facts, parts = [], []
    for number in range(1, count + 1):
        timeline, start_ns = f"capture{number}.json.gz", time.monotonic_ns()
        job.runner.collector("capture", "--duration", f"{CAPTURE_S}s", "--out", timeline)
        took_ns = time.monotonic_ns() - start_ns
        facts.append({"fact": "capture", "duration_ns": CAPTURE_S * 10**9, "took_ns": took_ns})
        parts.append(job.runner.read(timeline))
    job.tell_to_stop()
    run = job.finish()
    return replace(run, facts=run.facts + facts, parts=parts)


def captured(scenario: str, count: int) -> Perform:
    def perform(machine: Machine, runner: Runner) -> Run:
        with runner.start_traced([CUPTI_WORK, scenario], machine.cuda_env) as job:
            return capture(job, count)

    return perform


def paused(machine: Machine, runner: Runner) -> Run:
    untraced = runner.untraced([CUPTI_WORK, "launches"])
    with runner.start_traced([CUPTI_WORK, "paused"], machine.cuda_env, options=["--paused"]) as job:
        return replace(capture(job, 2), untraced=untraced)


def long_graph(machine: Machine, runner: Runner) -> Run:
    command: Command = [CUPTI_WORK, "long-graph", str(LONG_REPLAYS)]
    with runner.start_traced(command, machine.cuda_env) as job:
        return job.finish(with_events=False)
