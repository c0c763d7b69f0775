"""What tracing adds to a PyTorch step. TORCH_PYTHON names a Python that has PyTorch."""

import contextlib
import os
import random
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from common import BIN, Row, Words, output_of

TRAINER = Path(__file__).with_name("pytorch_trainer.py")

# A round is as long as the period at which operators are sampled, so it pays for one such step.
STEPS_IN_TURN, TURNS_IN_ROUND = 10, 50

# A process's layout in memory alone makes it up to 1% faster or slower, so each round has new ones.
ROUNDS = 6


@dataclass
class Way:
    prefix: Words
    most_slower: float | None = None
    profiles: bool = False


HOOKED: Words = [BIN / "gpuagent", "--pytorch"]
WAYS = {
    "untraced": Way([]),
    "gpuagent": Way([BIN / "gpuagent"], 0.02),
    "--pytorch --paused": Way([*HOOKED, "--paused"], 0.01),
    "--pytorch": Way(HOOKED, 0.05),
    "--pytorch --all-operators": Way([*HOOKED, "--all-operators"]),
    "torch.profiler": Way([], profiles=True),
}


def ask(trainer: subprocess.Popen[bytes], folder: Path) -> tuple[int, bytes]:
    assert trainer.stdin and trainer.stdout
    with contextlib.suppress(BrokenPipeError):
        trainer.stdin.write(b"\n")
    words = trainer.stdout.readline().split()
    if not words:
        sys.exit(f"error: {TRAINER.name} failed:\n{(folder / 'said').read_text()}")
    return int(words[0]), words[1]


def run_round(job: Words, ways: dict[Path, Way]) -> list[int]:
    """Returns each way's time. The processes take turns, so that all meet the same noise."""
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
        totals_ns = dict.fromkeys(ways, 0)
        for turn in range(TURNS_IN_ROUND + 1):
            order = random.Random(turn).sample(list(ways), len(ways))
            answers = {folder: ask(trainers[folder], folder) for folder in order}
            if len({digest for _, digest in answers.values()}) > 1 and "cpu" in job:
                sys.exit(f"error: the losses or gradients differ: {answers}")
            for folder, (took_ns, _) in answers.items():
                totals_ns[folder] += took_ns if turn else 0  # the first turn warms up
        return list(totals_ns.values())


def check_trace(folder: Path, device: str) -> None:
    command: Words = [BIN / "collector", "report", "cluster_trace.store", "--format=json"]
    (rank,) = output_of(command, folder)["ranks"]
    if rank["lost"] or (device == "cuda" and not rank["kernels"]):
        said = (folder / "said").read_text()
        sys.exit(f"error: events are missing, so their cost cannot be measured:\n{said}")


def step_rows(python: str, model: str, device: str, directory: Path) -> Iterator[Row]:
    rounds = []
    for number in range(ROUNDS):
        ways = {directory / f"{model}.{number}.{at}": way for at, way in enumerate(WAYS.values())}
        rounds.append(run_round([python, TRAINER, model, device, str(STEPS_IN_TURN)], ways))
        for folder, way in ways.items():
            if way.prefix and "--paused" not in way.prefix:
                check_trace(folder, device)
    step_ms = statistics.median(each[0] for each in rounds) / STEPS_IN_TURN / TURNS_IN_ROUND / 1e6
    yield Row(f"a step of PyTorch's {model} model on {device}, untraced", f"{step_ms:.2f} ms")
    for at, (name, way) in list(enumerate(WAYS.items()))[1:]:
        slower = sorted(each[at] / each[0] - 1 for each in rounds)
        median = statistics.median(slower)
        yield Row(
            f"the same, {name}",
            f"{median:+.1%} ({slower[0]:+.1%} to {slower[-1]:+.1%})",
            f"at most {way.most_slower:.0%} slower" if way.most_slower else "",
            not way.most_slower or median <= way.most_slower,
        )


def pytorch_steps(directory: Path) -> Iterator[Row]:
    python = os.environ.get("TORCH_PYTHON")
    if not python:
        yield Row("a step of PyTorch", "not measured: TORCH_PYTHON is not set")
        return
    question = """if True:
        import importlib.util, json, torch
        has_transformers = bool(importlib.util.find_spec("transformers"))
        print(json.dumps([torch.cuda.is_available(), has_transformers]))
    """
    has_gpu, has_transformers = output_of([python, "-c", question], directory)
    device = "cuda" if has_gpu else "cpu"
    yield from step_rows(python, "small", device, directory)
    if has_transformers:
        yield from step_rows(python, "gpt2", device, directory)
    else:
        yield Row("a step of Hugging Face's GPT-2", "not measured: transformers is not installed")


BENCHMARKS = (pytorch_steps,)
