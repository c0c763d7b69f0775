"""Telling slow GPUs from more work, on jobs with exact times."""

import random

import pytest

from foreign_traces import BASE_NS, MS, kernel, launch, pytorch, save, span
from harness import report_of
from merging import only

US = 1000
LAYER = [("gemm", 6 * MS), ("attention", 3 * MS), ("norm", MS)]


def slower(kernels, factor):
    return [(name, round(ns * factor)) for name, ns in kernels]


class Job:
    """`kernels(step, rank)` gives the names and lengths of a pass. With `width` ranks in each of
    several stages, one batch goes forward and back. A step ends with a reduction over all ranks."""

    def __init__(self, kernels, ranks, steps, width=None):
        self.world, self.width = list(range(ranks)), width or ranks
        self.events = [[] for _ in self.world]
        self.now = [MS] * ranks
        for step in range(steps):
            start = self.now[0]
            for rank in self.world:
                self.compute(rank, kernels(step, rank), rank + self.width)
            for rank in reversed(self.world):
                self.compute(rank, kernels(step, rank), rank - self.width)
            self.transfer({rank: {"Collective name": "allreduce"} for rank in self.world})
            for own in self.events:
                name = f"ProfilerStep#{step}"
                own.append(span("user_annotation", name, start, self.now[0] - start))

    def compute(self, rank, kernels, receiver):
        own, launched = self.events[rank], self.now[rank]
        for name, ns in kernels:
            own += [launch(launched, len(own)), kernel(name, self.now[rank], ns, len(own))]
            self.now[rank] += ns
        if receiver in self.world:
            send = {"Collective name": "send", "Dst Rank": receiver}
            self.transfer({rank: send, receiver: {"Collective name": "recv", "Src Rank": rank}})

    def transfer(self, members):
        end = max(self.now[rank] for rank in members) + 10 * US
        group = {"In msg nelems": 10**6, "Out msg nelems": 10**6, "dtype": "Float"}
        group |= {"Group size": len(self.world), "Process Group Name": "0"}
        group |= {"Process Group Ranks": str(self.world)}
        for rank, args in members.items():
            own, now = self.events[rank], self.now[rank]
            name = "ncclKernel_SendRecv" if len(args) > 1 else "ncclKernel_AllReduce_RING"
            own.append(kernel(name, now, end - now, len(own), 20, **group, **args))
            self.now[rank] = end

    def findings(self, folder, per_host=1):
        for rank, own in enumerate(self.events):
            header = {"baseTimeNanoseconds": BASE_NS, "host_name": f"n{rank // per_host}"}
            save(folder / f"{rank}.json", pytorch(own, rank, len(self.world), **header))
        return report_of(folder)["findings"]


def stage_finding(folder, third_stage, width=1, per_host=1):
    job = Job(lambda _, rank: third_stage if rank // width == 2 else LAYER, 4 * width, 5, width)
    return [row for row in job.findings(folder, per_host) if row["kind"] != "pipeline_bubble"]


@pytest.mark.parametrize(("width", "rank"), [(1, 2), (2, None)])
def test_a_stage_whose_every_kernel_is_slower_has_two_possible_causes(tmp_path, width, rank):
    row = only(stage_finding(tmp_path, slower(LAYER, 1.5), width, per_host=width))
    assert (row["kind"], row["rank"], row.get("host")) == ("uneven_stages", rank, None)
    assert " on n2 " in row["title"] and "slow, or its tensors are larger" in row["title"]
    assert "cannot tell" in row["evidence"]
    assert row["saving_ns"] == pytest.approx(10 * MS, rel=0.01)


@pytest.mark.parametrize(
    ("kernels", "width"),
    [(LAYER * 2, 1), ([("gemm", 16 * MS), *LAYER[1:]], 1), (slower(LAYER, 2), 2)],
    ids=["more layers", "one larger kernel", "on two hosts"],
)
def test_other_heavy_stages_cast_no_doubt_on_their_gpus(tmp_path, kernels, width):
    rows = stage_finding(tmp_path, kernels, width)
    assert not [row for row in rows if "host" in row or "GPU" in row["title"]]


@pytest.mark.parametrize(("factor", "blamed"), [(1, set()), (1.3, {5})])
def test_a_slow_gpu_is_named_although_its_short_batches_are_fast(tmp_path, factor, blamed):
    def kernels(step, rank):
        length = random.Random(f"3 {step} {rank}").uniform(0.7, 1.3)
        return slower(LAYER, length * (factor if rank == 5 else 1))

    rows = Job(kernels, 8, 30).findings(tmp_path)
    assert {row["rank"] for row in rows} - {None} == blamed
    assert "uneven_batches" in {row["kind"] for row in rows}


@pytest.mark.parametrize(
    ("is_slow", "short_ns"),
    [
        (lambda step, rank: step >= 6, 240 * US),
        (lambda step, rank: rank < 4, 240 * US),
        (lambda step, rank: rank == 3, 100 * US),
    ],
    ids=["all ranks", "half", "one rank"],
)
def test_a_short_kernel_that_slows_down_like_the_rest_is_not_named(tmp_path, is_slow, short_ns):
    usual = [("gemm", short_ns)] * 10 + [("attention", 4 * short_ns)]
    job = Job(lambda step, rank: slower(usual, 1.3 if is_slow(step, rank) else 1), 8, 12)
    assert "where" not in only(job.findings(tmp_path))


def test_a_short_kernel_that_alone_becomes_long_is_named(tmp_path):
    def kernels(step, rank):
        return [("gemm", (240 if step < 6 else 600) * US)] * 10 + [("attention", 3 * MS)]

    assert only(Job(kernels, 2, 12).findings(tmp_path))["where"] == "gemm"


@pytest.mark.parametrize(
    ("later", "what", "saving_ns"),
    [(LAYER * 2, "does more work", None), (slower(LAYER, 2), "is slower", 10 * MS)],
)
def test_more_kernels_at_the_same_speed_promise_no_saving(tmp_path, later, what, saving_ns):
    row = only(Job(lambda step, _: LAYER if step < 6 else later, 2, 12).findings(tmp_path))
    assert (row["kind"], row["title"]) == ("slowdown", f"Every rank {what} since step 6")
    assert row["saving_ns"] == pytest.approx(saving_ns, rel=0.01)
