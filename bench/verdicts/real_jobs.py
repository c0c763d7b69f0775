"""Runs a case as a PyTorch or MPI job on the test cluster. Sleeps stand for the GPU's time."""

import json
import math
import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from common import ROOT, mpirun
from verdicts.cases import Case, Job
from verdicts.effects import ATTENTION, ATTENTION_SHARE, GRADIENT, PRODUCT, SAVE, UNMARKED, Effects
from verdicts.simulator import Run, schedule
from verdicts.truth import Cost, Truth, truth_of

Plan = dict[str, Any]
Line = tuple[str, float, str]

BUILD = Path(os.environ.get("CLUSTERTRACE_BUILD", ROOT / "build")).resolve()
SMALL_BYTES = 4096
LARGE_BYTES = 2**20
PATIENCE_S = 120

# A hang is reported after 5 s. When the rig's command ends, the kernel ends the job.
AWAIT_HANG = "& until [ -e stopped.txt ]; do sleep 0.1; done; sleep 6.5"
AWAIT_TIMELINE = "; until [ -e cluster_trace.json.gz ]; do sleep 0.05; done"


def plan_of(case: Case, effects: Effects, rank: int, payload_bytes: int) -> Plan:
    """What one rank sleeps for in each kernel and at each place. A pause without end is None.
    The first step warms up."""
    job = case.job
    stage, at = divmod(rank, job.width)
    ranks = range(stage * job.width, (stage + 1) * job.width)
    layers = range(stage * job.layers, (stage + 1) * job.layers)
    shares = {ATTENTION: ATTENTION_SHARE, PRODUCT: 1 - ATTENTION_SHARE, GRADIENT: 2}

    def kernels(step: int, microbatch: int, layer: int) -> list[float]:
        return [
            job.forward_us
            * share
            * effects.kernel_factors(ranks, step, microbatch, layer, name)[at]
            for name, share in shares.items()
        ]

    def pauses(step: int, place: str) -> list[tuple[str, float | None]]:
        own = [(UNMARKED, 2 * job.compute_us)] if (step, place) == (0, "layer 0") else []
        own += [(name, lengths[at]) for name, lengths in effects.pauses(ranks, step, place)]
        return [(name, length if length < math.inf else None) for name, length in own if length]

    places = ["input", "end", *(f"layer {number}" for number in range(job.layers))]
    neighbours = rank - job.width, rank + job.width
    ending = case.find("hang", "crash")
    return {
        "mesh": [job.stages, job.width // job.tensor, job.tensor],
        "experts": job.experts,
        "is_sharded": "fsdp" in job.layout,
        "layers": list(layers),
        "neighbours": [peer if 0 <= peer < job.ranks else None for peer in neighbours],
        "schedule": list(schedule(job, stage)),
        "kernels": [
            [[kernels(step, each, layer) for layer in layers] for each in range(job.microbatches)]
            for step in range(job.steps)
        ],
        "pauses": [{place: pauses(step, place) for place in places} for step in range(job.steps)],
        "payload_bytes": payload_bytes,
        "stop": ending.place if ending else "",
    }


class MpiScript:
    """Spells a plan out for mpi_job.c. It does what pytorch_job.py does."""

    def __init__(self, job: Job, rank: int, plan: Plan) -> None:
        self.plan, self.lines = plan, list[Line]()
        self.sizes = {"tp": job.tensor, "ep": job.experts, "dp": job.width // job.tensor}
        colours = {
            "tp": rank // job.tensor,
            "ep": rank // job.experts,
            "dp": rank // job.width * job.tensor + rank % job.tensor,
        }
        for group, colour in colours.items():
            if self.sizes[group] > 1:
                self.add("split", colour, group)
        for step in range(job.steps):
            self.train(step, rank)

    def add(self, verb: str, number: float = 0, text: str = "") -> None:
        self.lines.append((verb, number, text))

    @contextmanager
    def within(self, name: str) -> Iterator[None]:
        self.add("begin", 0, name)
        yield
        self.add("end")

    def exchange(self, op: str, group: str) -> None:
        if self.sizes[group] > 1:
            self.add(op, SMALL_BYTES, group)

    def message(self, verb: str, peer: int | None) -> None:
        if peer is not None:
            self.add(verb, peer)

    def pause(self, step: int, place: str) -> None:
        for name, length_us in self.plan["pauses"][step][place]:
            if length_us is None:
                self.add("stop", 0, self.plan["stop"])
            elif name:
                with self.within("save_checkpoint" if name == SAVE else name):
                    self.add("sleep", length_us)
            else:
                self.add("sleep", length_us)

    def forward(self, step: int, microbatch: int) -> None:
        for number, layer in enumerate(self.plan["layers"]):
            attention_us, product_us, _ = self.plan["kernels"][step][microbatch][number]
            if self.plan["is_sharded"]:
                self.exchange("allgather", "dp")
            with self.within(f"layers.{layer}"):
                if microbatch == 0:
                    self.pause(step, f"layer {number}")
                for length_us in attention_us, product_us:
                    self.add("sleep", length_us)
                    self.exchange("alltoall", "ep")
                self.exchange("allreduce", "tp")

    def backward(self, step: int, microbatch: int) -> None:
        for *_, gradient_us in reversed(self.plan["kernels"][step][microbatch]):
            if self.plan["is_sharded"]:
                self.exchange("allgather", "dp")
            self.add("sleep", gradient_us)
            self.exchange("alltoall", "ep")
            self.exchange("allreduce", "tp")
            if self.plan["is_sharded"]:
                self.exchange("reduce_scatter", "dp")

    def train(self, step: int, rank: int) -> None:
        self.add("step", step)
        for direction, microbatch in self.plan["schedule"]:
            source, target = self.plan["neighbours"][::direction]
            if direction > 0 and source is None:
                with self.within("load_batch"):
                    if microbatch == 0:
                        self.pause(step, "input")
            self.message("recv", source)
            with self.within("forward" if direction > 0 else "backward"):
                (self.forward if direction > 0 else self.backward)(step, microbatch)
            self.message("send", target)
        if self.plan["neighbours"] != [None, None]:
            self.add("finish_sends")
        if not self.plan["is_sharded"]:
            self.exchange("allreduce", "dp")
        self.add("allreduce", self.plan["payload_bytes"], "world")
        if rank == 0:
            self.add("note_time")
        self.pause(step, "end")

    def __str__(self) -> str:
        return "".join(f"{verb} {number:.0f} {text or '-'}\n" for verb, number, text in self.lines)


def write_plans(case: Case, payload_bytes: int, directory: Path) -> None:
    job, effects = case.job, Effects(case, case.faults)
    for rank in range(job.ranks):
        plan = plan_of(case, effects, rank, payload_bytes)
        if job.source == "pytorch":
            (directory / f"plan{rank}.json").write_text(json.dumps(plan))
        else:
            (directory / f"plan{rank}.txt").write_text(str(MpiScript(job, rank, plan)))


def job_command(job: Job) -> list[str]:
    launcher = [str(mpirun(job.ranks)[0]), "-np", str(job.ranks)]
    agent = str(BUILD / "bin/gpuagent")
    if job.source == "mpi":
        return [*launcher, agent, str(BUILD / "bench/verdicts_mpi_job")]
    script = str(Path(__file__).with_name("pytorch_job.py"))
    settings = "env", "GLOO_SOCKET_IFNAME=eth0", "OMP_NUM_THREADS=1"
    return [*launcher, *settings, agent, "--pytorch", os.environ["TORCH_PYTHON"], script]


def run_on_rig(case: Case, payload_bytes: int, directory: Path) -> float:
    """Leaves the job's store in the directory. Returns the mean step as the job measured it."""
    job = case.job
    write_plans(case, payload_bytes, directory)
    command = [str(ROOT / "tests/rig/cluster"), "--slots", str(job.ranks_per_host)]
    if fault := case.find("slow_link", "communication"):
        limit = f"{job.host_of(fault.rank)}:{1500 / fault.size:.0f}mbit"
        if fault.kind == "communication":
            # The second run still has small transfers, which must be little beside these.
            limit = f"all:{200 / math.sqrt(fault.size):.0f}mbit"
        command += ["--slow", limit]
    script = f"{shlex.join(job_command(job))} {AWAIT_HANG if case.find('hang') else AWAIT_TIMELINE}"
    log = directory / "job.log"
    with log.open("w") as file:
        command = ["timeout", "--signal=KILL", str(PATIENCE_S), *command, "bash", "-c", script]
        status = subprocess.call(
            command, cwd=directory, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )

    if case.find("hang", "crash") and (directory / "stopped.txt").exists():
        return 0
    noted = directory / "step_ends.txt"
    ends_s = [float(word) for word in noted.read_text().split()] if noted.exists() else []
    if status or len(ends_s) != job.steps:
        raise RuntimeError(
            f"the job of seed {case.seed} did not run as planned:\n{log.read_text()}"
        )
    return job.mean_step(ends_s) * 1e6


def run_real(case: Case, directory: Path) -> tuple[Path, Truth]:
    """The cost of sleeps is computed. The network's is measured, by a run without its fault."""
    network = case.find("slow_link", "communication")
    step_us = run_on_rig(case, LARGE_BYTES if network else SMALL_BYTES, directory)
    store = directory / "cluster_trace.store"
    if case.find("hang", "crash"):
        return store, Truth()

    sleeps = replace(case, faults=[fault for fault in case.faults if fault is not network])
    truth = truth_of(Run(sleeps, sleeps.faults))
    sound_us = step_us
    if network:
        (directory / "sound").mkdir()
        payload_bytes = LARGE_BYTES if network.kind == "slow_link" else SMALL_BYTES
        sound_us = run_on_rig(sleeps, payload_bytes, directory / "sound")
        truth.costs.append(Cost(network, step_us - sound_us, step_us - sound_us))

    # What the job takes beyond its sleeps is mostly transfers, and waits for a free core.
    unplanned_us = sound_us - truth.step_us
    truth.inherent_us = {kind: each + unplanned_us for kind, each in truth.inherent_us.items()}
    truth.healthy_us += unplanned_us
    truth.step_us = step_us
    return store, truth
