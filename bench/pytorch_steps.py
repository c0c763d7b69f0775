"""Measures what `gpuagent --pytorch` adds to a step.

usage: PYTHON_WITH_TORCH bench/pytorch_steps.py, with gpuagent on PATH.

The model is so small that nearly all of its step is Python and dispatch, where the hooks lie. One
process for each way takes turns at ten steps, so that all meet the same noise. The figures are
medians of the training thread's CPU time.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

LAYERS, STEPS, TURNS = 20, 10, 200
TRACED = ["gpuagent", "--pytorch", "-t", "nvtx"]
WAYS = {
    "untraced": [],
    "paused": [*TRACED, "--paused"],
    "without operators": ["env", "CLUSTERTRACE_OPERATORS=0", *TRACED],
    "with operators": TRACED,
}


def take_turns() -> None:
    torch: Any = importlib.import_module("torch")
    torch.set_num_threads(1)
    layers = [each for _ in range(LAYERS) for each in (torch.nn.Linear(16, 16), torch.nn.Tanh())]
    model, batch = torch.nn.Sequential(*layers), torch.ones(8, 16)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in sys.stdin:
        start_ns = time.thread_time_ns()
        for _ in range(STEPS):
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
        print((time.thread_time_ns() - start_ns) // STEPS, flush=True)


def ask(trainer: subprocess.Popen[bytes]) -> int:
    assert trainer.stdin and trainer.stdout
    trainer.stdin.write(b"\n")
    trainer.stdin.flush()
    return int(trainer.stdout.readline())


def main() -> None:
    with contextlib.ExitStack() as stack:
        trainers = []
        for prefix in WAYS.values():
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            command = [*prefix, sys.executable, os.path.abspath(__file__), "--train"]
            trainer = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            trainers.append(stack.enter_context(trainer))
        turns = [[ask(trainer) for trainer in trainers] for _ in range(TURNS)]
    for at, name in enumerate(WAYS):
        step_us = statistics.median(turn[at] for turn in turns) / 1000
        more_us = statistics.median(turn[at] - turn[0] for turn in turns) / 1000
        print(f"{name}: {step_us:.0f} us a step, {more_us:+.0f} us")


if __name__ == "__main__":
    if sys.argv[1:] == ["--train"]:
        take_turns()
    else:
        main()
