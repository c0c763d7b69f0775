"""Runs the workloads that need NCCL."""

from __future__ import annotations

import json
import time
from dataclasses import replace
from typing import Mapping

from selfcheck.machine import NCCL_WORK, Machine, Perform
from selfcheck.nccl_checks import finished_kernels
from selfcheck.runner import STORE, Job, Runner
from selfcheck.trace import Run
from selfcheck.verdict import Failed, Skipped

MOST_RANKS = 4
SHARING_LIMIT_S = 35
HANG_AFTER = "2s"
# Of its time limit, the hang scenario keeps this much for the job to end in.
ENDING_S = 15

# Keeps all of NCCL's traffic on this host.
NCCL_ENV = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_FILE": "nccl.{rank}.log",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
}
# NCCL refuses two ranks on one GPU unless it takes them for different hosts.
SOCKETS_ENV = {
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_HOSTID": "selfcheck-{rank}",
}
TIMING_ENV = {"CLUSTERTRACE_NCCL_TIMING": "1"}


def command(machine: Machine, scenario: str) -> list[str]:
    if not NCCL_WORK.exists():
        raise Skipped("this build has no NCCL workload; build it again with nccl.h")
    if not machine.nccl:
        raise Skipped("libnccl.so.2 was not found; name it with --nccl")
    return [str(NCCL_WORK), machine.nccl, scenario]


def ranks_of(machine: Machine) -> int:
    return max(2, min(len(machine.gpus), MOST_RANKS))


def need_two_ranks(machine: Machine, runner: Runner) -> None:
    """Two ranks can share a GPU, whose time is then sliced between them. NCCL does not promise
    that, so it is first tried without the tracer, once for all scenarios."""
    if len(machine.gpus) >= 2:
        return
    if machine.sharing_obstacle is None:
        trial = replace(runner.within("sharing"), deadline=time.monotonic() + SHARING_LIMIT_S)
        try:
            trial.untraced(command(machine, "operations"), {**NCCL_ENV, **SOCKETS_ENV}, 2)
            machine.sharing_obstacle = ""
        except Failed as error:
            machine.sharing_obstacle = str(error)
    if machine.sharing_obstacle:
        raise Skipped(f"needs two GPUs, as ranks cannot share this one: {machine.sharing_obstacle}")


def alone(machine: Machine, runner: Runner) -> Run:
    return runner.traced(command(machine, "operations"), {**machine.cuda_env, **NCCL_ENV})


def direct(machine: Machine, runner: Runner) -> Run:
    machine.need_two_gpus()
    env = {**machine.cuda_env, **NCCL_ENV}
    return runner.traced(command(machine, "operations"), env, ranks_of(machine))


def over_sockets(scenario: str, more_env: Mapping[str, str] | None = None) -> Perform:
    def perform(machine: Machine, runner: Runner) -> Run:
        need_two_ranks(machine, runner)
        env = {**machine.cuda_env, **NCCL_ENV, **SOCKETS_ENV, **(more_env or {})}
        return runner.traced(command(machine, scenario), env, ranks_of(machine))

    return perform


def trace_during_hang(job: Job) -> Run:
    """Reads the store again and again, until it has the kernels that ended before the hang."""
    give_up = job.runner.deadline - ENDING_S
    while True:
        job.runner.collector("merge", STORE, "--out", "during.json.gz")
        during = replace(job.runner.read("during.json.gz"), facts=job.facts())
        expected, found = finished_kernels(during)
        if expected == found or time.monotonic() > give_up:
            return during
        time.sleep(0.5)


def hang(machine: Machine, runner: Runner) -> Run:
    need_two_ranks(machine, runner)
    env = {**machine.cuda_env, **NCCL_ENV, **SOCKETS_ENV, "CLUSTERTRACE_HANG_AFTER": HANG_AFTER}
    with runner.start_traced(command(machine, "hang"), env, ranks_of(machine)) as job:
        job.wait_for_fact("finished")
        job.wait_until((runner.folder / STORE / "hangs.txt").exists, "no hang was reported")
        during = trace_during_hang(job)
        # The answer must still be right once the forced flush has used up the hung kernel's record.
        answer = runner.collector("hang", STORE, "--hang-after", HANG_AFTER, "--format", "json")
        job.tell_to_stop()
        return replace(job.finish(), parts=[replace(during, report=json.loads(answer))])
