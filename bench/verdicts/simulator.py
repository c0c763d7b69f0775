"""Simulates a training job on GPUs. Times are microseconds on the true clock.

Each host launches ahead of its GPU, a stream runs its kernels in order, a collective ends when its
last member has arrived and the data has moved, and stages follow the 1F1B schedule. The ranks of a
stage run the same program, so every time is a vector with an element for each of them. A rank that
stops for good gets an infinite time, which spreads to everything that depends on it.

The noise depends only on the seed, so two runs of a case differ only by their faults.
"""

from array import array
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random

from verdicts.cases import Case, Fault, Job
from verdicts.effects import (
    ATTENTION,
    ATTENTION_SHARE,
    COLLECTION,
    GRADIENT,
    LOADER,
    PRODUCT,
    Effects,
)

Times = Sequence[float]

COMPUTE_STREAM = 7
LAUNCH_CALL_US = 5
LATENCY_US = 20
NVLINK_BYTES_PER_US = 200_000
NETWORK_BYTES_PER_US = 40_000
OPTIMIZER = "multi_tensor_apply_kernel"
SYNCHRONIZE = "cudaStreamSynchronize"


@dataclass
class Groups:
    """Process groups that between them hold each rank of a stage once."""

    name: str
    stream: int
    members: list[range]  # ranks of the job
    index: list[int]  # for each rank of the stage, its group in `members`
    crosses_hosts: bool
    calls: Counter[str] = field(default_factory=Counter)


@dataclass
class Transfer:
    op: str
    size_bytes: int
    groups: Groups
    seq: int
    peer_offset: int = 0  # of a message: the peer's rank less this one's

    @property
    def sent_bytes(self) -> float:
        """By each member, as in a ring."""
        if self.peer_offset:
            return self.size_bytes
        size = len(self.groups.members[0])
        return self.size_bytes * (size - 1) / size * (2 if self.op == "allreduce" else 1)


@dataclass
class Span:
    """A range on the host. It is absent from the ranks where it takes no time."""

    name: str
    starts: Times
    ends: Times
    step: int
    microbatch: int
    module: str = ""


@dataclass
class Kernel:
    name: str
    launches: Times
    starts: Times
    ends: Times
    in_backward: bool
    transfer: Transfer | None = None


def later(first: Times, second: Times) -> list[float]:
    return [a if a > b else b for a, b in zip(first, second, strict=True)]


def schedule(job: Job, stage: int) -> deque[tuple[int, int]]:
    """1F1B, as pairs of a direction and a microbatch."""
    ahead = min(job.microbatches, job.stages - stage - 1)
    passes = deque((1, each) for each in range(ahead))
    for each in range(job.microbatches):
        if each + ahead < job.microbatches:
            passes.append((1, each + ahead))
        passes.append((-1, each))
    return passes


class Noise:
    """Hands out slices of factors that were drawn in advance, which is much faster than drawing."""

    def __init__(self, case: Case) -> None:
        job = case.job
        self.chance = chance = Random(f"noise {case.seed}")
        self.count = job.width
        pool = range(job.width + 4096)
        self.gpu = [chance.gauss(1, job.jitter) for _ in pool]
        self.host = [chance.lognormvariate(0, 20 * job.jitter) for _ in pool]
        self.speeds = [1 + chance.uniform(-1, 1) * job.jitter / 2 for _ in range(job.ranks)]

    def take(self, pool: list[float]) -> list[float]:
        first = self.chance.randrange(len(pool) - self.count)
        return pool[first : first + self.count]


class Stage:
    """The hosts and streams of one pipeline stage, and what they have done so far."""

    def __init__(self, run: "Run", number: int) -> None:
        self.run, self.job, self.number = run, run.job, number
        job, width = run.job, run.job.width
        self.ranks = range(number * width, (number + 1) * width)
        self.layers = range(number * job.layers, (number + 1) * job.layers)
        self.host: Times = [100.0] * width
        self.gpu: Times = self.host
        self.previous_step_ends: Times = self.host
        self.streams: dict[int, Times] = {}
        self.speeds = run.noise.speeds[self.ranks.start : self.ranks.stop]
        self.events: list[Span | Kernel] = []
        self.microbatch = 0
        self.in_backward = False
        self.bubble_us = 0.0
        self.gradients_reduced: Times = self.host
        self.inbox: dict[int, deque[Kernel]] = {number - 1: deque(), number + 1: deque()}

        self.world = self.split("default_pg", 20, range(job.ranks), 1, job.ranks)
        self.data = self.split("dp", 24, self.ranks, job.tensor, width // job.tensor)
        self.tensor = self.split("tp", 28, self.ranks, 1, job.tensor)
        self.expert = self.split("ep", 32, self.ranks, 1, job.experts)

        # As in Megatron, each direction has its own groups, so that sends do not block receives.
        self.pipes = {
            direction: self.split(name, stream, range(job.ranks), width, job.stages)
            for direction, name, stream in ((1, "pp", 36), (-1, "pp_backward", 44))
        }

    def split(self, name: str, stream: int, ranks: range, stride: int, size: int) -> Groups:
        blocks = range(ranks.start, ranks.stop, stride * size)
        members = [
            range(at + i, at + stride * size, stride) for at in blocks for i in range(stride)
        ]
        offsets = (rank - ranks.start for rank in self.ranks)
        index = [offset // (stride * size) * stride + offset % stride for offset in offsets]
        crosses_hosts = self.job.host_of(members[0][0]) != self.job.host_of(members[0][-1])
        return Groups(name, stream, members, index, crosses_hosts)

    def keep(self, times: Times) -> Times:
        return array("d", times) if self.run.records else times

    def record(self, event: Span | Kernel) -> None:
        if self.run.records:
            self.events.append(event)

    @contextmanager
    def span(self, name: str, module: str = "") -> Iterator[None]:
        span = Span(name, self.keep(self.host), (), self.run.step, self.microbatch, module)
        self.record(span)
        yield
        span.ends = self.keep(self.host)

    def spend(self, lengths: Times) -> None:
        self.host = [now + length for now, length in zip(self.host, lengths, strict=True)]

    def work(self, typical_us: float, fixed_us: float = 0) -> None:
        factors = self.run.noise.take(self.run.noise.host)
        pairs = zip(self.host, factors, strict=True)
        self.host = [now + typical_us * factor + fixed_us for now, factor in pairs]

    def pause(self, place: str) -> None:
        if self.microbatch == 0:
            for name, lengths in self.run.effects.pauses(self.ranks, self.run.step, place):
                with self.span(name):
                    self.spend(lengths)

    def launch(self, name: str, kernel_us: float, stream_free: Times) -> Kernel:
        """The kernel's `starts` are when it is ready to run. The caller finishes it."""
        self.work(self.run.dispatch_us, 2 * LAUNCH_CALL_US + self.run.effects.launch_us(kernel_us))
        starts = later(self.host, stream_free)
        kernel = Kernel(name, self.keep(self.host), starts, (), self.in_backward)
        self.record(kernel)
        return kernel

    def finish(self, kernel: Kernel, ends: Times) -> None:
        kernel.starts, kernel.ends = self.keep(kernel.starts), self.keep(ends)

    def wait(self, ends: Times) -> None:
        """Holds back the compute stream. A job on CPUs has none, so there the host waits."""
        self.gpu = later(self.gpu, ends)
        if self.job.is_real:
            self.host = later(self.host, ends)

    def wait_for_other_stage(self, kernel: Kernel) -> None:
        if self.run.step > 0:
            self.bubble_us += (sum(kernel.ends) - sum(kernel.starts)) / len(self.ranks)
        self.wait(kernel.ends)

    def compute(self, name: str, layer: int, length_us: float) -> None:
        run = self.run
        kernel = self.launch(name, length_us, self.gpu)
        factors = run.effects.kernel_factors(self.ranks, run.step, self.microbatch, layer, name)
        parts = zip(kernel.starts, factors, self.speeds, run.noise.take(run.noise.gpu), strict=True)
        ends = [start + length_us * fault * speed * noise for start, fault, speed, noise in parts]
        self.finish(kernel, ends)
        self.wait(ends)

    def post(self, op: str, groups: Groups, size_bytes: int, peer_offset: int = 0) -> Kernel:
        """Like PyTorch, makes the operation wait for the work that the compute stream has."""
        stream = groups.stream + 4 * (op == "recv")
        kernel = self.launch("", 0, later(self.gpu, self.streams.get(stream, self.gpu)))
        kernel.transfer = Transfer(op, size_bytes, groups, groups.calls[op], peer_offset)
        groups.calls[op] += 1
        return kernel

    def end_collective(self, kernel: Kernel, arrivals: Times, first_rank: int) -> Times:
        """`arrivals` has the start on every member, from `first_rank` on."""
        assert kernel.transfer
        groups, noise = kernel.transfer.groups, self.run.noise
        length_us = self.run.transfer_us(kernel.transfer)
        done = []
        for members, factor in zip(groups.members, noise.take(noise.gpu), strict=False):
            last = max(
                arrivals[members.start - first_rank : members.stop - first_rank : members.step]
            )
            slowness = self.run.slowness_of(members) if groups.crosses_hosts else 1
            done.append(last + LATENCY_US + length_us * factor * slowness)
        lags = noise.take(noise.host)
        ends = [done[group] + lag for group, lag in zip(groups.index, lags, strict=True)]
        self.finish(kernel, ends)
        self.streams[groups.stream] = ends
        return ends

    def collective(self, op: str, groups: Groups, share: float) -> Times:
        """Moves as much as takes `share` of a layer's forward pass. Returns when it ends."""
        kernel = self.post(op, groups, self.run.bytes_for(share, groups))
        return self.end_collective(kernel, kernel.starts, self.ranks.start)

    def send(self, direction: int) -> None:
        if 0 <= self.number + direction < self.job.stages:
            groups = self.pipes[direction]
            size_bytes = self.run.bytes_for(self.run.activation_share, groups)
            kernel = self.post("send", groups, size_bytes, direction * self.job.width)
            self.run.stages[self.number + direction].inbox[self.number].append(kernel)

    def can_receive(self, direction: int) -> bool:
        source = self.number - direction
        return not 0 <= source < self.job.stages or bool(self.inbox[source])

    def receive(self, direction: int) -> None:
        """Also ends the send, which has been waiting for this."""
        source = self.number - direction
        if not 0 <= source < self.job.stages:
            return
        run, sender, send = self.run, self.run.stages[source], self.inbox[source].popleft()
        assert send.transfer
        groups, offset = self.pipes[direction], send.transfer.peer_offset
        receive = self.post("recv", groups, send.transfer.size_bytes, -offset)
        send.starts = later(send.starts, sender.streams.get(groups.stream, send.starts))
        length_us = run.transfer_us(send.transfer)
        met = later(send.starts, receive.starts)
        ends = [
            start + LATENCY_US + length_us * factor * run.slowness_of((rank, rank - offset))
            for rank, start, factor in zip(
                self.ranks, met, run.noise.take(run.noise.gpu), strict=True
            )
        ]
        sender.finish(send, ends)
        self.finish(receive, ends)
        sender.streams[groups.stream] = self.streams[groups.stream + 4] = ends
        self.wait_for_other_stage(receive)

    def exchange(self, op: str, groups: Groups) -> None:
        if len(groups.members[0]) > 1:
            self.wait(self.collective(op, groups, self.run.activation_share))

    def gathered(self, layers: Sequence[int]) -> Iterator[int]:
        """Yields each layer once its parameters are there, and prefetches those of the next."""
        if "fsdp" not in self.job.layout:
            yield from layers
            return
        ready = self.collective("allgather", self.data, self.run.parameter_share)
        for layer in layers:
            if self.job.is_real:
                # A job on CPUs cannot prefetch, so it waits for all members before each layer.
                ready = self.collective("allgather", self.data, 0)
            self.wait(ready)
            if layer != layers[-1]:
                ready = self.collective("allgather", self.data, self.run.parameter_share)
            yield layer

    def forward(self) -> None:
        forward_us = self.job.forward_us
        if self.number == 0:
            with self.span(LOADER):
                self.work(3 * self.run.dispatch_us, 1)
                self.pause("input")
        self.receive(1)
        with self.span("forward"):
            for layer in self.gathered(self.layers):
                with self.span("Block", f"layers.{layer}"):
                    self.pause(f"layer {layer - self.layers.start}")
                    self.compute(ATTENTION, layer, forward_us * ATTENTION_SHARE)
                    self.exchange("alltoall", self.expert)
                    self.compute(PRODUCT, layer, forward_us * (1 - ATTENTION_SHARE))
                    self.exchange("alltoall", self.expert)
                    self.exchange("allreduce", self.tensor)
        self.send(1)

    def backward(self) -> None:
        self.receive(-1)
        op = "reduce_scatter" if "fsdp" in self.job.layout else "allreduce"
        with self.span("backward"):
            self.in_backward = True
            for layer in self.gathered(self.layers[::-1]):
                self.compute(GRADIENT, layer, 2 * self.job.forward_us)
                self.exchange("alltoall", self.expert)
                self.exchange("allreduce", self.tensor)
                if self.microbatch == self.job.microbatches - 1:
                    self.gradients_reduced = self.collective(
                        op, self.data, self.run.parameter_share
                    )
            self.in_backward = False
        self.send(-1)

    def update(self) -> None:
        self.microbatch = 0
        with self.span("optimizer"):
            if not self.job.is_real:
                self.compute(OPTIMIZER, -1, 0.05 * self.job.forward_us * self.job.layers)

    def end_step(self) -> None:
        """Reads the loss. To save a checkpoint, even a host that runs ahead must wait."""
        pauses = self.run.effects.pauses(self.ranks, self.run.step, "end")
        awaited = self.previous_step_ends if self.job.runs_ahead else self.gpu
        for name, lengths in pauses:
            if name != COLLECTION:
                parts = zip(lengths, self.gpu, awaited, strict=True)
                awaited = [now if length else before for length, now, before in parts]
        with self.span(SYNCHRONIZE):
            self.host = later(self.host, awaited)
            self.work(0, LAUNCH_CALL_US)
        self.previous_step_ends = self.gpu
        self.pause("end")
        self.spend(self.run.hiccups(self.ranks))


class Run:
    """One run of a case's job with some of its faults. `records` keeps its events."""

    def __init__(
        self,
        case: Case,
        faults: list[Fault],
        *,
        free_transfers: bool = False,
        records: bool = False,
    ) -> None:
        self.case, self.job, self.records = case, case.job, records
        self.effects = Effects(case, faults)
        self.noise = Noise(case)
        self.free_transfers = free_transfers or self.job.is_real
        self.step = 0
        self.step_ends: list[float] = []
        self.step_starts: list[list[Times]] = []

        chance = Random(f"model {case.seed}")
        self.dispatch_us = 0 if self.job.is_real else chance.uniform(20, 80)
        self.activation_share = chance.uniform(0.01, 0.05)
        self.parameter_share = chance.uniform(0.08, 0.25)
        self.long_hiccup = chance.randrange(self.job.steps), chance.randrange(self.job.ranks)
        slowness = {rank: self.effects.slowness(rank) for rank in range(self.job.ranks)}
        self.slow_ranks = {rank: factor for rank, factor in slowness.items() if factor > 1}

        self.stages = [Stage(self, number) for number in range(self.job.stages)]
        while self.step < self.job.steps:
            self.train()
            self.step += 1

    @property
    def step_us(self) -> float:
        return self.job.mean_step(self.step_ends)

    @property
    def bubble_us(self) -> float:
        """How long the mean rank waits for other stages in a step."""
        return (
            sum(stage.bubble_us for stage in self.stages) / self.job.stages / (self.job.steps - 1)
        )

    def bytes_for(self, share: float, groups: Groups) -> int:
        rate = NETWORK_BYTES_PER_US if groups.crosses_hosts else NVLINK_BYTES_PER_US
        size_bytes = share * self.job.forward_us * rate * self.effects.sizes.get("communication", 1)
        return max(1, round(size_bytes / 2**16)) * 2**16

    def transfer_us(self, transfer: Transfer) -> float:
        rate = NETWORK_BYTES_PER_US if transfer.groups.crosses_hosts else NVLINK_BYTES_PER_US
        return 0 if self.free_transfers else transfer.sent_bytes / rate

    def slowness_of(self, ranks: Sequence[int]) -> float:
        if not self.slow_ranks:
            return 1
        return max((each for rank, each in self.slow_ranks.items() if rank in ranks), default=1)

    def hiccups(self, ranks: range) -> list[float]:
        """In each step some host loses up to 3% of a step, and once in the run up to 30%."""
        chance, scale_us = self.noise.chance, self.job.jitter * self.job.compute_us
        lengths = [0.0] * len(ranks)
        lengths[chance.randrange(len(ranks))] = scale_us * chance.random() ** 3
        step, rank = self.long_hiccup
        if step == self.step and rank in ranks:
            lengths[rank - ranks.start] = 10 * scale_us
        return lengths

    def run_passes(self) -> None:
        schedules = [schedule(self.job, stage.number) for stage in self.stages]
        while any(schedules):
            for stage, passes in zip(self.stages, schedules, strict=True):
                while passes and stage.can_receive(passes[0][0]):
                    direction, stage.microbatch = passes.popleft()
                    if direction > 0:
                        stage.forward()
                    else:
                        stage.backward()

    def reduce_gradient_norm(self) -> None:
        kernels = [stage.post("allreduce", stage.world, 4) for stage in self.stages]
        arrivals = [start for kernel in kernels for start in kernel.starts]
        for stage, kernel in zip(self.stages, kernels, strict=True):
            stage.end_collective(kernel, arrivals, 0)
            stage.wait_for_other_stage(kernel)

    def train(self) -> None:
        self.step_starts.append([stage.keep(stage.host) for stage in self.stages])
        for stage in self.stages:
            if self.step == 0 and self.job.source == "timeline":
                stage.work(0.1 * self.job.compute_us, 2 * self.job.compute_us)
        self.run_passes()
        for stage in self.stages:
            stage.wait(stage.gradients_reduced)
        if self.job.is_real or self.job.layout not in ("dp", "ep+dp"):
            self.reduce_gradient_norm()
        for stage in self.stages:
            stage.update()
            stage.end_step()
        self.step_ends.append(max(max(stage.gpu) for stage in self.stages))
