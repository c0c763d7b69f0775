"""What tracing adds to a PyTorch step. TORCH_PYTHON names a Python that has PyTorch."""

import contextlib
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from common import BIN, Row, Words, output_of

TRAINER = Path(__file__).with_name("pytorch_trainer.py")
GPU_STEP = "launch-bound PyTorch step on a GPU"

# The 14th lowest and highest of 41 values enclose the true median with over 95% confidence.
TURNS, EDGE = 41, 13


@dataclass
class Way:
    prefix: Words
    profiles: bool = False
    is_targeted: bool = False


HOOKED: Words = [BIN / "gpuagent", "--pytorch"]
WAYS = {
    "gpuagent": Way([BIN / "gpuagent"], is_targeted=True),
    "--pytorch --paused": Way([*HOOKED, "--paused"]),
    "--pytorch without operators": Way(["env", "CLUSTERTRACE_OPERATORS=0", *HOOKED]),
    "--pytorch": Way(HOOKED),
    "torch.profiler": Way([], profiles=True),
}


def ask(trainer: subprocess.Popen[bytes], folder: Path) -> int:
    assert trainer.stdin and trainer.stdout
    with contextlib.suppress(BrokenPipeError):
        trainer.stdin.write(b"\n")
    line = trainer.stdout.readline()
    if not line:
        sys.exit(f"error: {TRAINER.name} failed:\n{(folder / 'said').read_text()}")
    return int(line)


def take_turns(job: Words, ways: dict[Path, Way]) -> list[list[int]]:
    """One process for each way, so that all meet the same noise. The first turn warms them up."""
    with contextlib.ExitStack() as stack:
        trainers = {}
        for folder, way in ways.items():
            folder.mkdir(parents=True)
            trainer = subprocess.Popen(
                [*way.prefix, *job, *["--profile"] * way.profiles],
                cwd=folder,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stack.enter_context((folder / "said").open("w")),
            )
            trainers[folder] = stack.enter_context(trainer)
        return [[ask(trainers[folder], folder) for folder in ways] for _ in range(TURNS + 1)][1:]


def check_trace(folder: Path, device: str) -> None:
    command: Words = [BIN / "collector", "report", "cluster_trace.store", "--format=json"]
    (rank,) = output_of(command, folder)["ranks"]
    if rank["lost"] or (device == "cuda" and not rank["kernels"]):
        said = (folder / "said").read_text()
        sys.exit(f"error: events are missing, so their cost cannot be measured:\n{said}")


def step_rows(python: str, device: str, what: str, directory: Path) -> Iterator[Row]:
    ways = {"untraced": Way([])} | WAYS
    folders = {name: directory / device / str(at) for at, name in enumerate(ways)}
    turns = take_turns([python, TRAINER, device], {folders[name]: ways[name] for name in ways})
    yield Row(f"{what}, untraced", f"{statistics.median(t[0] for t in turns) / 1e6:.2f} ms")
    for at, (name, way) in enumerate(WAYS.items(), 1):
        if way.prefix and "--paused" not in way.prefix:
            check_trace(folders[name], device)
        slower = sorted(turn[at] / turn[0] - 1 for turn in turns)
        median, has_target = statistics.median(slower), way.is_targeted and device == "cuda"
        yield Row(
            f"the same, {name}",
            f"{median:+.1%} ({slower[EDGE]:+.1%} to {slower[-1 - EDGE]:+.1%})",
            "under 2% slower" if has_target else "",
            median < 0.02 or not has_target,
        )


def pytorch_steps(directory: Path) -> Iterator[Row]:
    python = os.environ.get("TORCH_PYTHON")
    if not python:
        yield Row(GPU_STEP, "not measured: TORCH_PYTHON is not set", "under 2% slower")
        return
    question = "import json, torch; print(json.dumps(torch.cuda.is_available()))"
    if output_of([python, "-c", question], directory):
        yield from step_rows(python, "cuda", GPU_STEP, directory)
    else:
        yield Row(GPU_STEP, "not measured: there is no GPU", "under 2% slower")
        yield from step_rows(python, "cpu", "dispatch-bound PyTorch step on a CPU", directory)


BENCHMARKS = (pytorch_steps,)
