"""Trains small models with PyTorch, among them a transformer that keeps the GPU busy, and a stack
of tiny layers whose step is all launches."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
import time
import weakref
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, Callable

from selfcheck.runner import EXIT_SKIPPED
from selfcheck.trace import print_fact

COUNTED_STEPS = 5
ROUNDS = 7
ROUND_STEPS = 10
PROFILE = Path("torch_profiler.json")

Wrap = Callable[[Any], Any]


class Trainer:
    """On the device "cpu" its models are tiny, and only show that this file runs."""

    def __init__(self, torch: Any, device: str) -> None:
        self.torch, self.device, self.on_gpu = torch, device, device == "cuda"
        self.steps: dict[str, Callable[[], Any]] = {}
        torch.manual_seed(0)
        if not self.on_gpu:
            torch.set_num_threads(1)

    def add_normal(self) -> None:
        width, tokens = (1024, 512) if self.on_gpu else (32, 4)
        nn = self.torch.nn
        blocks = [nn.TransformerEncoderLayer(width, 16, 4 * width, 0.0) for _ in range(4)]
        self.add("normal", blocks, (tokens, 8, width))

    def add_launch_bound(self, wrap: Wrap | None = None) -> None:
        nn = self.torch.nn
        layers = [layer for _ in range(16) for layer in (nn.Linear(32, 32), nn.ReLU())]
        self.add("launch-bound", layers, (8, 32), wrap)

    def add_compiled(self, mode: str) -> None:
        nn = self.torch.nn
        layers = [nn.Linear(64, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 64)]
        self.add(mode, layers, (32, 64), partial(self.torch.compile, mode=mode))

    def add(
        self, name: str, layers: list[Any], shape: tuple[int, ...], wrap: Wrap | None = None
    ) -> None:
        """Makes a model of the layers, and warms it up with ROUND_STEPS steps."""
        model = self.torch.nn.Sequential(*layers).to(self.device)
        optimiser = self.torch.optim.SGD(model.parameters(), lr=1e-4)
        batch = self.torch.randn(*shape, device=self.device)
        forward = wrap(model) if wrap else model

        def step() -> Any:
            optimiser.zero_grad()
            loss = forward(batch).square().mean()
            loss.backward()
            optimiser.step()
            return loss.detach()

        self.steps[name] = step
        self.train(name, ROUND_STEPS)

    def train(self, model: str, steps: int) -> None:
        for _ in range(steps):
            self.steps[model]()
        if self.on_gpu:
            self.torch.cuda.synchronize()

    def train_in_range(self, name: str) -> None:
        """The pauses keep an error in the clocks from moving a kernel across the range's ends."""
        has_nvtx = self.torch.version.cuda is not None
        nvtx = self.torch.cuda.nvtx.range(name) if has_nvtx else contextlib.nullcontext()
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

    def profile(self, name: str) -> dict[str, list[float]]:
        """Trains in a range under torch.profiler. Returns the times that it saw of each kernel."""
        with self.torch.profiler.profile() as profile:
            self.train_in_range(name)
        profile.export_chrome_trace(str(PROFILE))
        times_ns = defaultdict(list)
        for event in json.loads(PROFILE.read_text(errors="replace"), strict=False)["traceEvents"]:
            if event.get("cat") == ("kernel" if self.on_gpu else "cpu_op"):
                times_ns[event["name"]].append(event["dur"] * 1000)
        return times_ns

    def tell_profile(self) -> None:
        for name, own in self.profile("counted").items():
            print_fact("profiled", name=name, count=len(own), total_ns=sum(own))


def as_reference(trainer: Trainer) -> None:
    """The plain steps come first, since CUPTI stays attached once the profiler has run."""
    trainer.add_normal()
    trainer.add_launch_bound()
    trainer.time_steps(profiler=False)
    trainer.tell_profile()
    with trainer.torch.profiler.profile():
        trainer.time_steps(profiler=True)


def for_tracing(trainer: Trainer) -> None:
    trainer.add_normal()
    trainer.add_launch_bound()
    trainer.time_steps(profiler=False)
    trainer.train_in_range("counted")


def plain_steps(trainer: Trainer) -> None:
    """No step waits for the GPU, which therefore runs behind."""
    trainer.add_normal()
    trainer.train("normal", COUNTED_STEPS)
    print_fact("trained", rank=0, steps=ROUND_STEPS + COUNTED_STEPS)


def with_profiles(trainer: Trainer) -> None:
    """The second profile finds CUPTI as the first one and the tracer have left it."""
    trainer.add_normal()
    trainer.train_in_range("before")
    for number in (1, 2):
        seen = trainer.profile(f"profile {number}")
        print_fact("profile", number=number, kernels=sum(map(len, seen.values())))
        trainer.train_in_range(f"after profile {number}")


def compile_models(trainer: Trainer) -> None:
    """The second mode replays CUDA graphs."""
    for mode in ("default", "reduce-overhead"):
        trainer.add_compiled(mode)
    counters = importlib.import_module("torch._dynamo.utils").counters
    print_fact(
        "compiled",
        graphs=counters["stats"]["unique_graphs"],
        breaks=sum(counters["graph_break"].values()),
        loss=sum(float(step()) for step in trainer.steps.values()),
    )


def compiled_as_reference(trainer: Trainer) -> None:
    compile_models(trainer)
    trainer.tell_profile()


def compiled_for_tracing(trainer: Trainer) -> None:
    compile_models(trainer)
    trainer.train_in_range("counted")


def distributed(trainer: Trainer) -> None:
    """Ends as many jobs do: with a broadcast, an all-reduce and the end of the process group."""
    torch, dist = trainer.torch, trainer.torch.distributed
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if trainer.on_gpu:
        torch.cuda.set_device(rank % torch.cuda.device_count())
        major, minor, patch = torch.cuda.nccl.version()[:3]
        print_fact("nccl", rank=rank, version=10000 * major + 100 * minor + patch)
    backend = "nccl" if trainer.on_gpu else "gloo"
    dist.init_process_group(backend, f"file://{Path.cwd()}/rendezvous", rank=rank, world_size=ranks)
    trainer.add_launch_bound(torch.nn.parallel.DistributedDataParallel)
    print_fact("trained", rank=rank, steps=ROUND_STEPS)

    # No collective of DistributedDataParallel's has this size.
    values = torch.ones(12345, device=trainer.device)
    dist.broadcast(values, 0)
    dist.all_reduce(values)
    if float(values[0]) != ranks:
        sys.exit(f"an all-reduce of {ranks} ones gave {float(values[0])}")
    for op in ("broadcast", "allreduce"):
        print_fact("operation", rank=rank, op=op, bytes=4 * len(values), count=1)
    start_ns = time.perf_counter_ns()
    dist.destroy_process_group()
    print_fact("destroyed", rank=rank, took_ns=time.perf_counter_ns() - start_ns)

    # PyTorch 2.16 aborts, also untraced, if a Gloo thread releases a tensor while Python exits.
    tensor = weakref.ref(values)
    del values
    deadline = time.monotonic() + 10
    while not trainer.on_gpu and tensor() is not None and time.monotonic() < deadline:
        time.sleep(0.01)


MODES = {
    "reference": as_reference,
    "traced": for_tracing,
    "steps": plain_steps,
    "profiles": with_profiles,
    "compiled-reference": compiled_as_reference,
    "compiled": compiled_for_tracing,
    "distributed": distributed,
}


def main(mode: str, device: str) -> None:
    torch = importlib.import_module("torch")
    if device == "cuda" and not torch.cuda.is_available():
        print(f"PyTorch {torch.__version__} cannot use the GPU", file=sys.stderr)
        sys.exit(EXIT_SKIPPED)
    print_fact("torch", version=str(torch.__version__))
    MODES[mode](Trainer(torch, device))
    print_fact("done")
