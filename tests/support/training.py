"""A made-up training job on GPUs with exact times, and how to ask about it."""

import json
import random

from foreign_traces import BASE_NS, MS, kernel, launch, pytorch, save, span
from harness import COLLECTOR, run

US = 1000
LAYERS = 3
LAYER_NS = 30 * MS
REDUCE_NS = MS
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
WHEN = ("from_step", "every_steps", "steps")


class Training:
    """A job on GPUs. A step loads a batch, runs three layers, reduces over all ranks, and may
    pause. With `tensor`, groups of that many ranks also reduce after each layer.

    `extra(step, rank)` gives a dictionary of extra times. Its keys are "input", a layer's number,
    "gpu" for all layers, "reduce", the name of a range after the reduction, or "" for no range.
    """

    def __init__(self, extra, ranks=4, steps=24, tensor=1, per_host=1, noise=0.0, seed=0):
        self.ranks, self.per_host = ranks, per_host
        self.events = [[] for _ in range(ranks)]
        self.now = [MS] * ranks
        self.chance, self.noise = random.Random(seed), noise
        self.world = list(range(ranks))
        self.groups = [self.world[at : at + tensor] for at in range(0, ranks, tensor)]
        for step in range(steps):
            self.add_step(step, [extra(step, rank) or {} for rank in self.world])

    def add_range(self, rank, name, ns):
        if name:
            self.events[rank].append(span("user_annotation", name, self.now[rank], ns))
        self.now[rank] += ns

    def add_layer(self, rank, layer, extra):
        ns = int(LAYER_NS * (1 + self.chance.gauss(0, self.noise)))
        ns += extra.get(layer, 0) + extra.get("gpu", 0) // LAYERS
        own, now = self.events[rank], self.now[rank]
        own.append(span("user_annotation", "Block", now, 50 * US, module=f"module.blocks.{layer}"))
        own += [launch(now + US, len(own)), kernel("gemm", now + US, ns - US, len(own))]
        self.now[rank] += ns

    def reduce(self, name, members, extra_ns=0):
        end = max(self.now[rank] for rank in members) + REDUCE_NS + extra_ns
        args = {"Collective name": "allreduce", "In msg nelems": 10**6, "dtype": "Float"}
        args |= {"Group size": len(members), "Process Group Name": name}
        args |= {"Process Group Ranks": str(members)}
        for rank in members:
            own, now = self.events[rank], self.now[rank]
            own.append(kernel("ncclKernel_AllReduce_RING", now, end - now, len(own), 20, **args))
            self.now[rank] = end

    def add_step(self, step, extras):
        starts = list(self.now)
        for rank, extra in enumerate(extras):
            self.add_range(rank, LOADER, MS + extra.get("input", 0))
        for layer in range(LAYERS):
            for rank, extra in enumerate(extras):
                self.add_layer(rank, layer, extra)
            for number, group in enumerate(self.groups):
                if len(group) > 1:
                    self.reduce(str(number + 1), group)
        self.reduce("0", self.world, extras[0].get("reduce", 0))
        for rank, extra in enumerate(extras):
            for name in extra.keys() - {"input", "gpu", "reduce", *range(LAYERS)}:
                self.add_range(rank, name, extra[name])
            ns = self.now[rank] - starts[rank]
            self.events[rank].append(
                span("user_annotation", f"ProfilerStep#{step}", starts[rank], ns)
            )

    def save(self, folder):
        for rank, own in enumerate(self.events):
            header = {"baseTimeNanoseconds": BASE_NS, "host_name": f"n{rank // self.per_host}"}
            save(folder / f"{rank}.json", pytorch(own, rank, self.ranks, **header))
        return folder


def ask(command, source):
    return json.loads(run([COLLECTOR, command, source, "--format=json"]).stdout)


def when(finding):
    return {key: finding[key] for key in WHEN if key in finding}
