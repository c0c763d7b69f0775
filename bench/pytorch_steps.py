"""Measures what `gpuagent --pytorch` adds to a step.

usage: PYTHON_WITH_TORCH bench/pytorch_steps.py, with gpuagent on PATH.

The model is so small that nearly all of its step is Python and dispatch, where the hooks lie. Each
figure is the fastest of many runs of ten steps, in the training thread's CPU time.
"""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

LAYERS, STEPS, RUNS = 20, 10, 100
TRACED = ["gpuagent", "--pytorch", "-t", "nvtx"]
WAYS = {
    "untraced": [],
    "paused": [*TRACED, "--paused"],
    "without operators": ["env", "CLUSTERTRACE_OPERATORS=0", *TRACED],
    "with operators": TRACED,
}


def measure_step_ns() -> int:
    torch: Any = importlib.import_module("torch")
    torch.set_num_threads(1)
    layers = [each for _ in range(LAYERS) for each in (torch.nn.Linear(16, 16), torch.nn.Tanh())]
    model, batch = torch.nn.Sequential(*layers), torch.ones(8, 16)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    times = []
    for _ in range(RUNS):
        start_ns = time.thread_time_ns()
        for _ in range(STEPS):
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
        times.append(time.thread_time_ns() - start_ns)
    return min(times) // STEPS


def main() -> None:
    untraced_ns = 0
    for name, prefix in WAYS.items():
        with tempfile.TemporaryDirectory() as folder:
            command = [*prefix, sys.executable, os.path.abspath(__file__), "--measure"]
            step_ns = int(subprocess.check_output(command, cwd=folder))
        untraced_ns = untraced_ns or step_ns
        print(f"{name}: {step_ns / 1000:.0f} us a step, {(step_ns - untraced_ns) / 1000:+.0f} us")


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        print(measure_step_ns())
    else:
        main()
