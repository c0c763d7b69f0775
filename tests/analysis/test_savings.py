"""Savings that the replay must get right although faults or queues hide each other. The jobs are
simulated, so each true saving is the difference between two runs."""

import pytest

from harness import report_of
from verdicts.cases import Case, Fault, Job
from verdicts.judge import judge, names, saving_us
from verdicts.main import simulate

STEPS = 12
ALWAYS = list(range(STEPS))


def fault(kind, size, timing="constant", steps=ALWAYS, rank=3, layer=1, place=""):
    return Fault(kind, timing, steps, size, rank, layer, place)


def case_of(layout, *faults, seed=0, ranks=8, layers=4, jitter=0.005, **shape):
    job = Job("timeline", layout, ranks, STEPS, layers, 10_000, 4, jitter=jitter, **shape)
    return Case(seed, job, list(faults))


def check(case, directory, tolerance=0.06):
    trace, truth = simulate(case, directory)
    report = report_of(trace)
    assert judge(case, truth, report).errors == []
    for cost in truth.costs:
        found = next(row for row in report["findings"] if names(case, cost.fault, row))
        true_us = max(cost.first_us, cost.last_us)
        assert saving_us(found) == pytest.approx(true_us, rel=tolerance)


@pytest.mark.parametrize(
    ("layout", "shape"),
    [
        ("tp+fsdp", {"tensor": 2, "runs_ahead": True}),
        ("pp+dp", {"stages": 4, "microbatches": 6, "layers": 2}),
    ],
)
def test_slow_launches_are_found_although_most_hosts_are_ahead(tmp_path, layout, shape):
    slow = fault("host_bound", 0.7, place="launches")
    check(case_of(layout, slow, jitter=0.02, **shape), tmp_path, 0.1)


def test_beside_slow_kernels_slow_launches_save_what_they_would_if_fixed_first(tmp_path):
    faults = fault("host_bound", 0.25, place="launches"), fault("slow_kernel", 0.28)
    trace, truth = simulate(case_of("tp+fsdp", *faults, ranks=16, tensor=2, jitter=0.02), tmp_path)
    found = next(row for row in report_of(trace)["findings"] if row["kind"] == "host_bound")
    assert saving_us(found) == pytest.approx(truth.costs[0].first_us, rel=0.15)


def test_a_light_stages_launch_gaps_do_not_outlast_even_stages(tmp_path):
    faults = fault("uneven_stages", 0.7), fault("host_bound", 0.2, place="launches")
    case = case_of("pp+dp", *faults, stages=4, microbatches=6, layers=2)
    trace, truth = simulate(case, tmp_path)
    found = next(row for row in report_of(trace)["findings"] if row["kind"] == "uneven_stages")
    assert saving_us(found) == pytest.approx(truth.costs[0].last_us, rel=0.06)


def test_two_delays_in_one_step_are_each_taken_from_their_own_place(tmp_path):
    checkpoint = fault("checkpoint_all", 2, "periodic", [3, 6, 9])
    check(case_of("fsdp", checkpoint, fault("input", 15, "once", [6])), tmp_path)


def test_buckets_that_queued_behind_a_straggler_do_not_hide_its_cost(tmp_path):
    check(case_of("tp+dp", fault("slow_gpu", 0.6), ranks=16, layers=5, tensor=2), tmp_path, 0.03)


def test_a_pause_beside_a_straggler_delays_its_last_bucket(tmp_path):
    slow = fault("slow_gpu", 0.8, "since", ALWAYS[6:])
    check(case_of("dp", fault("gc_all", 0.6), slow, ranks=16), tmp_path)


def test_even_stages_also_shrink_a_stragglers_extra_work(tmp_path):
    faults = fault("uneven_stages", 0.25), fault("slow_kernel", 0.7)
    check(case_of("pp+dp", *faults, stages=2, microbatches=4, layers=2), tmp_path)


def test_a_fault_too_small_to_list_is_no_part_of_the_bubble(tmp_path):
    small = fault("slow_kernel", 0.12, "since", ALWAYS[6:])
    trace, truth = simulate(case_of("pp+dp", small, stages=2, microbatches=4, layers=2), tmp_path)
    (row,) = report_of(trace)["findings"]
    assert saving_us(row) == pytest.approx(truth.inherent_us["pipeline_bubble"], rel=0.08)


def test_a_slowdown_and_stalls_that_together_hit_most_steps_are_both_found(tmp_path):
    stall = fault("stall", 2.2, "periodic", [2, 5, 8])
    check(case_of("dp", fault("slowdown", 0.9, "since", ALWAYS[7:], place="gpu"), stall), tmp_path)


def test_the_rank_that_fell_behind_is_not_blamed_for_the_loader_that_all_have(tmp_path):
    faults = fault("input_all", 0.65), fault("checkpoint", 1.1, "periodic", [3, 6, 9])
    trace, _ = simulate(case_of("dp", *faults, runs_ahead=True), tmp_path)
    found = {row["kind"]: row["rank"] for row in report_of(trace)["findings"]}
    assert found == {"checkpoint": 3, "input_starvation": None}


def test_a_slowdown_of_the_kernels_costs_most_where_the_batch_is_longest(tmp_path):
    slowdown = fault("slowdown", 0.8, "since", ALWAYS[5:], place="gpu")
    case = case_of("fsdp", slowdown, fault("uneven_lengths", 0.6), ranks=32)
    trace, truth = simulate(case, tmp_path)
    report = report_of(trace)
    found = next(row for row in report["findings"] if row["kind"] == "slowdown")
    assert judge(case, truth, report).errors == []
    assert saving_us(found) == pytest.approx(truth.costs[0].first_us, rel=0.15)
