"""Turns a seed into a job and its faults. Times are microseconds."""

import math
from dataclasses import dataclass, field
from random import Random

STEADY = ("constant", "since")
INTERMITTENT = ("periodic", "occasional", "once")


@dataclass(frozen=True)
class Kind:
    """`findings` are the kinds of finding that name it. Faults of one `family` are not paired."""

    family: str
    findings: tuple[str, ...]
    timings: tuple[str, ...] = ("constant",)
    on_one_rank: bool = False


KINDS = {
    "none": Kind("none", ()),
    "slow_gpu": Kind("gpu", ("straggler",), (*STEADY, *STEADY, "periodic", "occasional"), True),
    "slow_kernel": Kind("kernel", ("straggler",), STEADY, True),
    "slow_layer": Kind("layer", ("straggler",), (*STEADY, "periodic", "occasional"), True),
    "input": Kind("input", ("straggler", "input_starvation"), (*STEADY, *INTERMITTENT), True),
    "input_all": Kind("input", ("input_starvation",), ("constant", *STEADY, "periodic")),
    "gc": Kind("gc", ("garbage_collection",), ("periodic", "occasional"), True),
    "gc_all": Kind("gc", ("garbage_collection",)),
    "checkpoint": Kind("checkpoint", ("checkpoint",), ("periodic", "periodic", "once"), True),
    "checkpoint_all": Kind("checkpoint", ("checkpoint",), ("periodic", "periodic", "once")),
    "uneven_stages": Kind("stages", ("uneven_stages",)),
    "uneven_lengths": Kind("lengths", ("uneven_batches",)),
    "stall": Kind("host", ("stall",), INTERMITTENT),
    "slowdown": Kind("slowdown", ("slowdown",), ("since",)),
    "host_bound": Kind("host", ("host_bound", "launch_bound")),
    "communication": Kind("network", ("exposed_communication",)),
    "slow_link": Kind("network", ("slow_link",)),
    "hang": Kind("end", (), ("once",), True),
    "crash": Kind("end", (), ("once",), True),
}

# torch.profiler records neither the network nor how a job ends.
NEED_TIMELINE = {"slow_link", "hang", "crash"}
NEED_GPU = {"slow_kernel", "host_bound"}

# Where a fault can strike, if its kind has a choice.
PLACES = {
    "slowdown": ("gpu", "layer"),
    "stall": ("range", "unmarked"),
    "host_bound": ("range", "launches"),
    "gc": ("layer", "between steps"),
    "hang": ("input", "layer", "gpu"),
    "crash": ("exception", "signal"),
}

SIMULATED_LAYOUTS = ("dp", "fsdp", "tp+dp", "pp+dp", "ep+dp", "tp+fsdp", "tp+pp+dp", "ep+pp+dp")
REAL_LAYOUTS = {
    "pytorch": ("dp", "dp", "fsdp", "tp+dp", "pp+dp", "ep+dp"),
    "mpi": ("dp", "fsdp", "tp+dp", "pp+dp", "ep+dp"),
}


@dataclass
class Job:
    """Ranks count through the tensor group first, then the replicas, then the stages."""

    source: str  # simulated as "timeline" or "profiler", or really run with "pytorch" or "mpi"
    layout: str
    ranks: int
    steps: int
    layers: int  # of one stage
    forward_us: float  # of one layer and microbatch; its backward pass takes twice that
    ranks_per_host: int = 8
    tensor: int = 1
    stages: int = 1
    experts: int = 1
    microbatches: int = 1
    jitter: float = 0
    runs_ahead: bool = False  # the host waits for the previous step's loss, and not for this one's

    @property
    def is_real(self) -> bool:
        return self.source in REAL_LAYOUTS

    @property
    def width(self) -> int:
        return self.ranks // self.stages

    @property
    def compute_us(self) -> float:
        return (self.microbatches + self.stages - 1) * self.layers * 3 * self.forward_us

    def mean_step(self, step_ends: list[float]) -> float:
        """Of the steady steps. torch.profiler starts after the warm-up, gpuagent sees it in the
        first step, and with PyTorch it records operators in the second."""
        unsteady = {"profiler": 0, "pytorch": 2}.get(self.source, 1)
        ends = [0, *step_ends][unsteady:]
        return (ends[-1] - ends[0]) / (len(ends) - 1)

    def host_of(self, rank: int) -> str:
        return f"node{rank // self.ranks_per_host + 1}"


@dataclass
class Fault:
    """`size` is about what it adds to a step that it hits, as a share of that step's compute. For
    the network it is a factor. `rank` and `layer` are drawn even if the kind needs neither."""

    kind: str
    timing: str
    steps: list[int]
    size: float
    rank: int
    layer: int
    place: str

    def __str__(self) -> str:
        when = {"constant": "", "since": f" since step {self.steps[0]}"}
        who = f" of rank {self.rank}" if KINDS[self.kind].on_one_rank else ""
        place = f" ({self.place})" if self.place else ""
        return f"{self.kind}{who}{place}{when.get(self.timing, f' in steps {self.steps}')}"


@dataclass
class Case:
    seed: int
    job: Job
    faults: list[Fault] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return self.faults[0].kind if self.faults else "none"

    def find(self, *kinds: str) -> Fault | None:
        return next((fault for fault in self.faults if fault.kind in kinds), None)

    def __str__(self) -> str:
        job = self.job
        ahead = ", host a step ahead" if job.runs_ahead else ""
        faults = " and ".join(map(str, self.faults)) or "no fault"
        return f"{job.source}, {job.layout}, {job.ranks} ranks, {job.steps} steps{ahead}: {faults}"


def log_uniform(chance: Random, low: float, high: float) -> float:
    return math.exp(chance.uniform(math.log(low), math.log(high)))


def draw_steps(chance: Random, timing: str, count: int) -> list[int]:
    """A fault that comes and goes spares the first steps, which could be warm-up, and the last."""
    if timing == "constant":
        return list(range(count))
    if timing == "since":
        return list(range(chance.randint(count // 3, 2 * count // 3), count))
    if timing == "once":
        return [chance.randrange(3, count - 2)]
    if timing == "periodic":
        period = chance.randint(3, max(3, (count - 3) // 3))
        return list(range(chance.randint(2, period), count - 1, period))
    while True:
        first, second, third = sorted(chance.sample(range(2, count - 1), 3))
        gaps = second - first, third - second
        if min(gaps) > 1 and abs(gaps[0] - gaps[1]) > 1:
            return [first, second, third]


def draw_fault(chance: Random, kind: str, job: Job, spared_rank: int | None) -> Fault:
    timing = chance.choice(KINDS[kind].timings)
    steps = draw_steps(chance, timing, job.steps)
    is_small = not job.is_real and chance.random() < 0.05
    mean_size = log_uniform(chance, 0.02, 0.15) if is_small else log_uniform(chance, 0.2, 1.2)
    size = mean_size * job.steps / len(steps)
    if kind in ("slow_link", "communication"):
        size = log_uniform(chance, 6, 30)
    place = chance.choice(PLACES.get(kind, ("",)))
    if job.is_real and (kind, place) == ("hang", "gpu"):
        place = "layer"

    # Only the first stage loads data.
    loads = "input" in (kind, place)
    ranks = [rank for rank in range(job.width if loads else job.ranks) if rank != spared_rank]
    rank = chance.choice(ranks)
    if kind == "checkpoint" and spared_rank != 0 and chance.random() < 0.5:
        rank = 0
    layer = rank // job.width * job.layers + chance.randrange(job.layers)
    return Fault(kind, timing, steps, size, rank, layer, place)


def draw_kinds(chance: Random, seed: int, absent: set[str]) -> list[str]:
    """Consecutive seeds go through the kinds in turn. A quarter of them get a second fault."""
    names = [name for name in KINDS if name not in absent]
    first = names[seed % len(names)]
    if first == "none":
        return []
    if chance.random() >= 0.25:
        return [first]
    excluded = ("none", "end", KINDS[first].family)
    return [first, chance.choice([name for name in names if KINDS[name].family not in excluded])]


def draw_layout(chance: Random, layouts: tuple[str, ...], kinds: list[str]) -> str:
    return chance.choice([each for each in layouts if "pp" in each or "uneven_stages" not in kinds])


def with_faults(chance: Random, case: Case, kinds: list[str]) -> Case:
    for kind in kinds:
        taken = case.faults[0].rank if case.faults else None
        case.faults.append(draw_fault(chance, kind, case.job, taken))
    return case


def simulated_ranks(seed: int) -> int:
    for every, ranks in (200, 8192), (100, 2048), (50, 512), (10, 128):
        if seed % every == every - 1:
            return ranks
    return 64


def simulated_case(seed: int) -> Case:
    chance = Random(f"simulated {seed}")
    kinds = draw_kinds(chance, seed, set())
    layout = draw_layout(chance, SIMULATED_LAYOUTS, kinds)
    ranks = simulated_ranks(seed)
    is_huge = ranks > 512
    needs_timeline = is_huge or not NEED_TIMELINE.isdisjoint(kinds)
    job = Job(
        source="timeline" if needs_timeline or chance.random() < 0.5 else "profiler",
        layout=layout,
        ranks=ranks,
        steps=12 if is_huge else chance.randint(16, 24),
        layers=2 if is_huge else chance.randint(3, 5),
        forward_us=log_uniform(chance, 4000, 40000),
        jitter=chance.uniform(0.005, 0.03),
        runs_ahead=chance.random() < 0.2,
    )
    if "tp" in layout:
        job.tensor = chance.choice((2, 4, 8))
    if "ep" in layout:
        job.experts = chance.choice((8, 16))
    if "pp" in layout:
        job.stages = 2 if is_huge else chance.choice((2, 2, 4))
        job.microbatches = 2 if is_huge else max(job.stages + 2, chance.choice((4, 6)))
        job.layers = 1 if is_huge else 2
        job.steps = min(job.steps, 16)
    return with_faults(chance, Case(seed, job), kinds)


def real_case(seed: int) -> Case:
    chance = Random(f"real {seed}")
    kinds = draw_kinds(chance, seed, NEED_GPU)
    needs_python = any(KINDS[kind].family == "gc" for kind in kinds)
    source = "pytorch" if needs_python or seed % 3 == 0 else "mpi"
    layout = draw_layout(chance, REAL_LAYOUTS[source], kinds)
    ranks = 4 if source == "pytorch" else 8
    job = Job(source, layout, ranks, chance.randint(16, 20), 3, chance.uniform(9000, 14000))
    job.ranks_per_host = ranks // 4
    if "tp" in layout:
        job.tensor = 2
    if "ep" in layout:
        job.experts = ranks // 2
    if "pp" in layout:
        job.stages, job.microbatches, job.layers = 2, 4, 2
        job.forward_us /= 2.5
    return with_faults(chance, Case(seed, job), kinds)
