"""What a case's faults do to the times of its job. Times are microseconds."""

import math
from collections.abc import Iterator
from random import Random

from verdicts.cases import KINDS, Case, Fault

ATTENTION = "flash_fwd_kernel"
PRODUCT = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n"
GRADIENT = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_nt_n"
ATTENTION_SHARE = 0.4  # of a layer's forward pass

LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
COLLECTION = "garbage collection"
SAVE = "torch.save"
METRICS = "compute_metrics"
UPLOAD = "upload_logs"
UNMARKED = ""


class Effects:
    """Answers for the `faults` that are switched on, which need not be all of the case's."""

    def __init__(self, case: Case, faults: list[Fault]) -> None:
        self.job = job = case.job
        self.faults = faults
        self.sizes = {fault.kind: fault.size for fault in faults}
        chance = Random(f"effects {case.seed}")
        self.lengths = self.draw_lengths(chance) if "uneven_lengths" in self.sizes else []

        # Left alone, each process collects at its own pace, so that most steps wait for one.
        chance = Random(f"collections {case.seed}")
        turns = chance.sample(range(job.ranks), job.ranks)
        count = max(1, job.ranks // 32)
        self.collecting = [
            {turns[(step * count + each) % job.ranks] for each in range(count)}
            for step in range(job.steps)
        ]

    def draw_lengths(self, chance: Random) -> list[list[list[float]]]:
        """By step, microbatch and replica. A step's total is the same as if they were even."""
        job = self.job
        replicas = job.width // job.tensor
        spread = min(1.0, 0.15 + 0.4 * self.sizes["uneven_lengths"] * math.sqrt(job.microbatches))
        steps = []
        for _ in range(job.steps):
            drawn = [
                [min(4, chance.lognormvariate(0, spread)) for _ in range(replicas)]
                for _ in range(job.microbatches)
            ]
            mean = sum(map(sum, drawn)) / replicas / job.microbatches
            steps.append([[length / mean for length in row] for row in drawn])
        return steps

    def active(self, step: int) -> Iterator[Fault]:
        return (fault for fault in self.faults if step in fault.steps)

    def kernel_factor(self, fault: Fault, stage: int, layer: int, kernel: str) -> float:
        job, kind = self.job, fault.kind
        in_layer = layer == fault.layer and kernel != GRADIENT
        if kind == "slow_gpu" or (kind, fault.place) == ("slowdown", "gpu"):
            return 1 + fault.size
        if kind in ("slow_layer", "slowdown") and in_layer:
            return 1 + fault.size * 3 * job.layers
        if kind == "slow_kernel" and kernel == ATTENTION:
            return 1 + fault.size * 3 / ATTENTION_SHARE
        if (kind, fault.place) == ("hang", "gpu") and in_layer:
            return math.inf
        if kind == "uneven_stages":
            # The stages' total is the same as if they were even.
            weight = 1 + 2.5 * fault.size
            mean = (weight + job.stages - 1) / job.stages
            return (weight if stage == fault.rank // job.width else 1) / mean
        return 1

    def kernel_factors(
        self, ranks: range, step: int, microbatch: int, layer: int, kernel: str
    ) -> list[float]:
        factors = [1.0] * len(ranks)
        if self.lengths:
            lengths = self.lengths[step][microbatch]
            factors = [length for length in lengths for _ in range(self.job.tensor)]
        for fault in self.active(step):
            factor = self.kernel_factor(fault, ranks.start // len(ranks), layer, kernel)
            if not KINDS[fault.kind].on_one_rank:
                factors = [each * factor for each in factors]
            elif fault.rank in ranks:
                factors[fault.rank - ranks.start] *= factor
        return factors

    def launch_us(self, kernel_us: float) -> float:
        """The time that a slow host needs to launch what runs for `kernel_us`."""
        return sum(kernel_us * (1 + f.size) for f in self.faults if f.place == "launches")

    def pause_of(self, fault: Fault, step: int) -> tuple[str, str] | None:
        """Where in the step the fault holds up the host, and in which range."""
        layers = self.job.layers
        in_layer = f"layer {fault.layer % layers}"
        if fault.kind in ("input", "input_all") or fault.place == "input":
            return "input", UNMARKED
        if fault.kind == "gc":
            return in_layer if fault.place == "layer" else "end", COLLECTION
        if fault.kind == "gc_all":
            return f"layer {step % layers}", COLLECTION
        if fault.kind in ("checkpoint", "checkpoint_all"):
            return "end", SAVE
        if fault.kind == "stall":
            return "end", UPLOAD if fault.place == "range" else UNMARKED
        if (fault.kind, fault.place) == ("host_bound", "range"):
            return "end", METRICS
        if fault.kind == "crash" or (fault.kind, fault.place) == ("hang", "layer"):
            return in_layer, UNMARKED
        return None

    def pauses(self, ranks: range, step: int, place: str) -> Iterator[tuple[str, list[float]]]:
        """The name of each range that a fault adds at `place`, and its time on each rank."""
        for fault in self.active(step):
            pause = self.pause_of(fault, step)
            if not pause or pause[0] != place:
                continue
            kind = KINDS[fault.kind]
            length_us = math.inf if kind.family == "end" else fault.size * self.job.compute_us
            hit = {fault.rank} if kind.on_one_rank else set(ranks)
            if fault.kind == "gc_all":
                hit = self.collecting[step]
            yield pause[1], [length_us if rank in hit else 0 for rank in ranks]

    def slowness(self, rank: int) -> float:
        """How many times too long the network of this rank's host takes."""
        per_host = self.job.ranks_per_host
        for fault in self.faults:
            if fault.kind == "slow_link" and fault.rank // per_host == rank // per_host:
                return fault.size
        return 1
