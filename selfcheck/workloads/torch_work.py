"""Trains two models with PyTorch: a transformer that keeps the GPU busy, and a stack of tiny layers
whose step is all launches."""

from __future__ import annotations

import contextlib
import importlib
import json
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any, Callable, Iterator

from selfcheck.runner import EXIT_SKIPPED
from selfcheck.trace import print_fact

COUNTED_STEPS = 5
ROUNDS = 7
ROUND_STEPS = 10
PROFILE = Path("torch_profiler.json")


class Trainer:
    """On the device "cpu" it is tiny, and only shows that this file runs."""

    def __init__(self, torch: Any, device: str) -> None:
        self.torch, self.device, self.on_gpu = torch, device, device == "cuda"
        torch.manual_seed(0)
        nn = torch.nn
        width, tokens = (1024, 512) if self.on_gpu else (32, 4)
        blocks = [nn.TransformerEncoderLayer(width, 16, 4 * width, 0.0) for _ in range(4)]
        layers = [layer for _ in range(16) for layer in (nn.Linear(32, 32), nn.ReLU())]
        self.steps = {
            "normal": self._step_of(blocks, (tokens, 8, width)),
            "launch-bound": self._step_of(layers, (8, 32)),
        }
        for model in self.steps:
            self.train(model, ROUND_STEPS)

    def _step_of(self, layers: list[Any], shape: tuple[int, ...]) -> Callable[[], None]:
        model = self.torch.nn.Sequential(*layers).to(self.device)
        optimiser = self.torch.optim.SGD(model.parameters(), lr=1e-4)
        batch = self.torch.randn(*shape, device=self.device)

        def step() -> None:
            optimiser.zero_grad()
            model(batch).square().mean().backward()
            optimiser.step()

        return step

    def train(self, model: str, steps: int) -> None:
        for _ in range(steps):
            self.steps[model]()
        if self.on_gpu:
            self.torch.cuda.synchronize()

    def train_in_range(self, name: str) -> None:
        """The pauses keep an error in the clocks from moving a kernel across the range's ends."""
        nvtx = self.torch.cuda.nvtx.range(name) if self.on_gpu else contextlib.nullcontext()
        time.sleep(0.02)
        with nvtx:
            time.sleep(0.02)
            for model in self.steps:
                self.train(model, COUNTED_STEPS)
            time.sleep(0.02)

    def time_steps(self, profiler: bool) -> None:
        for model in self.steps:
            times_ns = []
            for _ in range(ROUNDS):
                start_ns = time.perf_counter_ns()
                self.train(model, ROUND_STEPS)
                times_ns.append((time.perf_counter_ns() - start_ns) / ROUND_STEPS)
            print_fact("step", model=model, profiler=profiler, step_ns=median(times_ns))

    @contextlib.contextmanager
    def profiled(self) -> Iterator[None]:
        with self.torch.profiler.profile() as profile:
            yield
        profile.export_chrome_trace(str(PROFILE))
        times_ns = defaultdict(list)
        for event in json.loads(PROFILE.read_text(errors="replace"), strict=False)["traceEvents"]:
            if event.get("cat") == ("kernel" if self.on_gpu else "cpu_op"):
                times_ns[event["name"]].append(event["dur"] * 1000)
        for name, own in times_ns.items():
            print_fact("profiled", name=name, count=len(own), total_ns=sum(own))


def as_reference(trainer: Trainer) -> None:
    """The plain steps come first, since CUPTI stays attached once the profiler has run."""
    trainer.time_steps(profiler=False)
    with trainer.profiled():
        trainer.train_in_range("counted")
    with trainer.torch.profiler.profile():
        trainer.time_steps(profiler=True)


def for_tracing(trainer: Trainer) -> None:
    trainer.time_steps(profiler=False)
    trainer.train_in_range("counted")


def with_both(trainer: Trainer) -> None:
    trainer.train_in_range("before")
    # Long enough for the probe to fetch those records.
    time.sleep(0.5)
    with trainer.profiled():
        trainer.train_in_range("counted")
    trainer.train_in_range("after")


MODES = {"reference": as_reference, "traced": for_tracing, "both": with_both}


def main(mode: str, device: str = "cuda") -> None:
    torch = importlib.import_module("torch")
    if device == "cuda" and not torch.cuda.is_available():
        print(f"PyTorch {torch.__version__} cannot use the GPU", file=sys.stderr)
        sys.exit(EXIT_SKIPPED)
    print_fact("torch", version=str(torch.__version__))
    MODES[mode](Trainer(torch, device))
    print_fact("done")
