"""The quick part of the scoreboard, and its simulator and judge against known answers."""

import pytest

from verdicts.cases import KINDS, Case, Fault, Job, simulated_case
from verdicts.judge import judge
from verdicts.main import try_case
from verdicts.simulator import Run
from verdicts.truth import Cost, Truth, truth_of

STEPS = 11
LAYER = Fault("slow_layer", "since", list(range(6, STEPS)), 0.5, rank=9, layer=1, place="")
FOUND = {"kind": "straggler", "rank": 9, "where": "layers.1", "from_step": 6, "saving_ns": 30e6}
EXPOSED = {"kind": "exposed_communication", "rank": None}


def case_of(*faults, layout="dp", **sizes):
    """Without noise. A microbatch takes 60 ms on a stage."""
    return Case(0, Job("timeline", layout, 16, STEPS, 2, 10_000, **sizes), list(faults))


def test_a_simulated_pipeline_takes_as_long_as_its_microbatches_and_its_bubble():
    run = Run(case_of(layout="pp+dp", stages=4, microbatches=6), [], free_transfers=True)
    assert run.step_us == pytest.approx((6 + 3) * 60_000, rel=0.01)
    assert run.bubble_us == pytest.approx(3 * 60_000, rel=0.01)


def test_of_two_late_ranks_the_first_fix_saves_only_the_difference():
    gpu = Fault("slow_gpu", "constant", list(range(STEPS)), 1, rank=3, layer=0, place="")
    case = case_of(gpu, LAYER)
    costs = [(cost.first_us, cost.last_us) for cost in truth_of(Run(case, case.faults)).costs]
    assert costs[0] == pytest.approx((46_000, 61_000), abs=500)
    assert costs[1] == pytest.approx((0, 15_000), abs=500)


@pytest.mark.parametrize(
    ("findings", "others", "errors"),
    [
        ([FOUND], {}, []),
        ([FOUND | {"saving_ns": 34e6}, EXPOSED | {"saving_ns": 11e6}], {}, []),
        ([FOUND | {"saving_ns": 35e6}], {}, ["saving"]),
        ([FOUND | {"where": "layers.10"}], {}, ["where"]),
        ([FOUND | {"from_step": None}], {}, ["when"]),
        ([FOUND | {"rank": 8}], {}, ["blamed", "missed", "extra"]),
        ([FOUND | {"host": "node1"}], {}, ["blamed"]),
        ([FOUND], {"stragglers": [{"first_cause_rank": 8}]}, ["blamed"]),
        ([FOUND], {"exclude_hosts": ["node2"]}, ["blamed"]),
        ([FOUND, FOUND], {}, ["extra"]),
        ([EXPOSED | {"saving_ns": 40e6}, FOUND], {}, ["missed", "extra"]),
        ([], {"outcome": "healthy"}, ["missed", "healthy"]),
    ],
)
def test_the_judge_sees_each_way_of_being_wrong(findings, others, errors):
    truth = Truth(100_000, 70_000, [Cost(LAYER, 30_000, 30_000)], {"exposed_communication": 10_000})
    report = {"outcome": "slow", "verdict": "", "findings": findings, "stragglers": []}
    report |= {"culprit_ranks": [], "first_failure": None, **others}
    assert [error for error, *_ in judge(case_of(LAYER), truth, report).errors] == errors


@pytest.mark.parametrize("seed", range(len(KINDS)), ids=list(KINDS))
def test_the_first_simulated_job_of_each_kind_gets_the_right_verdict(seed):
    """`bench/run verdicts --seeds SEED --keep DIRECTORY` shows a failure's truth and trace."""
    assert try_case(simulated_case(seed), keep=None).score.errors == []
