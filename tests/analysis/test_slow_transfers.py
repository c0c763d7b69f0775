"""When transfers between GPUs are slow, on which links, and what that costs."""

import pytest

from foreign_traces import MS, kernel
from merging import only
from planted_run import MB, Run
from training import Training, ask, when

STEPS = 16
PATTERNS = [
    (range(8, STEPS), {"from_step": 8}),
    (range(13, STEPS), {"from_step": 13}),
    ([2, 6, 10, 14], {"every_steps": 4, "steps": [2, 6, 10, 14]}),
    ([4, 7, 13], {"steps": [4, 7, 13]}),
]


class Job(Training):
    """Knows its current step."""

    def __init__(self, **job):
        super().__init__(lambda step, rank: None, steps=STEPS, **job)

    def add_step(self, step, extras):
        self.step = step
        super().add_step(step, extras)


class Pipeline(Job):
    """Before each reduction, a message passes down the ranks and back. It takes 1 ms and
    `extra_ns(step, pair)` more, once both ends have begun."""

    def __init__(self, extra_ns, ranks=5):
        self.extra_ns = extra_ns
        super().__init__(ranks=ranks)

    def send(self, src, dst):
        end = max(self.now[src], self.now[dst]) + MS + self.extra_ns(self.step, {src, dst})
        args = {"In msg nelems": 10**6, "Out msg nelems": 10**6, "dtype": "Float"}
        args |= {"Group size": self.ranks, "Process Group Name": "1"}
        args |= {"Process Group Ranks": str(self.world)}
        ends = {src: {"Collective name": "send", "Dst Rank": dst}}
        ends[dst] = {"Collective name": "recv", "Src Rank": src}
        for rank, peer in ends.items():
            own, now = self.events[rank], self.now[rank]
            own.append(kernel("ncclKernel_SendRecv", now, end - now, len(own), 21, **args, **peer))
            self.now[rank] = end

    def reduce(self, name, members, extra_ns=0):
        for rank in self.world[1:]:
            self.send(rank - 1, rank)
        for rank in reversed(self.world[1:]):
            self.send(rank, rank - 1)
        super().reduce(name, members)


def findings(job, folder, kinds=("slow_link", "stall", "slowdown", "straggler")):
    return [row for row in ask("advise", job.save(folder))["findings"] if row["kind"] in kinds]


@pytest.mark.parametrize(("steps", "expected"), [*PATTERNS, ([9], {"steps": [9]})])
def test_a_group_that_is_slow_in_some_steps_has_those_steps(tmp_path, steps, expected):
    class SlowGroup(Job):
        def reduce(self, name, members, extra_ns=0):
            super().reduce(name, members, 40 * MS * (members == [2, 3] and self.step in steps))

    row = only(findings(SlowGroup(ranks=6, tensor=2, per_host=2), tmp_path))
    assert (row["kind"], row["host"], when(row)) == ("slow_link", "n1", expected)
    assert row["cost_in_step_ns"] == pytest.approx(120 * MS, rel=0.01)
    assert row["saving_ns"] == pytest.approx(120 * MS * len(steps) / STEPS, rel=0.01)


@pytest.mark.parametrize(("steps", "expected"), PATTERNS)
def test_transfers_that_are_slow_in_some_steps_are_no_lack_of_overlap(tmp_path, steps, expected):
    job = Training(lambda step, rank: step in steps and {"reduce": 40 * MS}, steps=STEPS)
    row = only(ask("advise", job.save(tmp_path))["findings"])
    assert row["kind"] == ("slowdown" if "from_step" in expected else "stall")
    assert (row["rank"], row.get("host"), when(row)) == (None, None, expected)
    assert row["saving_ns"] == pytest.approx(40 * MS * len(steps) / STEPS, rel=0.01)


def test_waiting_for_an_absent_rank_is_not_called_slower_transfers(tmp_path):
    Training(lambda step, rank: rank == 3 and step >= 12 and {"gpu": 60 * MS}).save(tmp_path)
    (tmp_path / "3.json").unlink()
    row = only([row for row in ask("advise", tmp_path)["findings"] if row["kind"] == "slowdown"])
    assert "Transfers" not in row["title"] and "absent" in row["evidence"]


def test_more_transfers_in_some_steps_are_not_slower_ones(tmp_path):
    class Accumulating(Job):
        def reduce(self, name, members, extra_ns=0):
            for _ in range(5 if self.step % 4 == 2 else 1):
                super().reduce(name, members, 9 * MS)

    assert findings(Accumulating(), tmp_path) == []


def test_slow_transfers_cost_only_what_they_add_to_the_step(tmp_path):
    """Ranks 0 and 1 have less work, and spend half of their delay where they used to wait."""

    class Slack(Job):
        def add_layer(self, rank, layer, extra):
            super().add_layer(rank, layer, {"gpu": -30 * MS * (rank < 2)})

        def reduce(self, name, members, extra_ns=0):
            super().reduce(name, members, 20 * MS * (members == [0, 1] and self.step >= 8))

    rows = findings(Slack(tensor=2), tmp_path, ("slow_link", "stall", "slowdown"))
    assert only(rows)["cost_in_step_ns"] == pytest.approx(30 * MS, rel=0.01)


@pytest.mark.parametrize(("first", "expected"), [(0, {}), (8, {"from_step": 8})])
def test_the_one_host_in_all_slow_messages_is_named(tmp_path, first, expected):
    job = Pipeline(lambda step, pair: 20 * MS * (2 in pair and step >= first))
    row = only(findings(job, tmp_path))
    assert (row["kind"], row["host"], when(row)) == ("slow_link", "n2", expected)
    assert row["saving_ns"] == pytest.approx(80 * MS * (STEPS - first) / STEPS, rel=0.02)


@pytest.mark.parametrize("slow", [{0, 1}, {1, 2}])
def test_one_slow_pair_blames_neither_of_its_hosts(tmp_path, slow):
    row = only(findings(Pipeline(lambda step, pair: 20 * MS * (pair == slow)), tmp_path))
    assert (row["kind"], row["rank"], row.get("host")) == ("slow_link", None, None)
    assert f"n{min(slow)}, n{max(slow)} are slow" in row["title"]
    assert "cannot show which host" in row["evidence"]


def test_waiting_for_a_late_sender_is_no_slow_link(tmp_path):
    class LateSender(Pipeline):
        def send(self, src, dst):
            self.now[src] += 40 * MS * (src == 2)
            super().send(src, dst)

    assert findings(LateSender(lambda step, pair: 0), tmp_path, ["slow_link"]) == []


@pytest.mark.parametrize(
    ("steps", "expected", "excluded"),
    [
        (range(STEPS), {}, ["h2"]),
        (range(8, STEPS), {"from_step": 8}, ["h2"]),
        ([4, 7, 13], {"steps": [4, 7, 13]}, []),
    ],
)
def test_a_measured_link_has_its_steps_and_is_excluded_only_while_slow(
    tmp_path, steps, expected, excluded
):
    job, now = Run(tmp_path, hosts=5), 0
    for step in range(STEPS):
        start = now
        for src in range(5):
            dst = (src + 1) % 5
            span = (now, now + (41_000 if 2 in (src, dst) and step in steps else 1000))
            job.message(src, dst, 10 * MB, span, span)
            now = span[1]
        for rank in range(5):
            job.add(rank, start, now, f"ProfilerStep#{step}", "user_annotation")
    answer = job.report()
    row = only([row for row in answer["findings"] if row["kind"] == "slow_link"])
    assert (row["host"], when(row), answer["exclude_hosts"]) == ("h2", expected, excluded)
