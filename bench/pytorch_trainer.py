"""usage: pytorch_trainer.py cpu|cuda [--profile]

Trains a model so small that nearly all of its step is Python, dispatch and, on a GPU, launches. For
each line of its input it makes ten steps, and prints the nanoseconds that one took.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
import time
from typing import Any

LAYERS, STEPS = 20, 10


def main(device: str, profiles: bool) -> None:
    torch: Any = importlib.import_module("torch")
    torch.set_num_threads(1)
    layers = [each for _ in range(LAYERS) for each in (torch.nn.Linear(16, 16), torch.nn.Tanh())]
    model, batch = torch.nn.Sequential(*layers).to(device), torch.ones(8, 16, device=device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def train(steps: int) -> int:
        start_ns = time.perf_counter_ns()
        for _ in range(steps):
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter_ns() - start_ns) // steps

    for _ in sys.stdin:
        # The profiler's start and its gathering at the end are not timed, nor is a cold first step.
        with torch.profiler.profile() if profiles else contextlib.nullcontext():
            train(1)
            step_ns = train(STEPS)
        print(step_ns, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], "--profile" in sys.argv)
