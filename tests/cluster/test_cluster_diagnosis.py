"""Faults that are planted in real jobs on the rig, and what `advise` makes of them."""

import json

import pytest

from harness import BUILD, COLLECTOR, PROGRAMS, TIMELINE, need, on_rig, report_of, run

pytestmark = pytest.mark.alone

JOB = PROGRAMS / "mpi_job"
SLOW_HOST = ["--slow", "node3:100mbit"]
FAULTS = {"straggler", "slow_link"}


def diagnose(directory, arguments, options=(), ranks=4):
    need(JOB)
    on_rig(
        f"mpirun -np {ranks} --map-by node --mca mpi_yield_when_idle 1 gpuagent {JOB} {arguments}",
        directory,
        options,
    )
    answers = [report_of(directory / source) for source in (TIMELINE, "cluster_trace.store")]
    assert answers[0] == answers[1]
    advice = json.loads(run([COLLECTOR, "advise", TIMELINE, "--format=json"], directory).stdout)
    assert advice["findings"] == answers[0]["findings"]
    return answers[0]


def test_a_late_rank_heads_the_findings(tmp_path):
    answer = diagnose(tmp_path, "data 100 2")
    assert answer["findings"][0]["title"] == "Rank 2 on node3 is a straggler"
    assert [row["kind"] for row in answer["findings"] if row["kind"] in FAULTS] == ["straggler"]
    [row] = answer["stragglers"]
    assert (row["rank"], row["group"], row["pattern"]) == (2, "world", "constant")
    assert row["last"] >= 8


def test_a_slow_host_heads_the_findings_and_its_rank_is_not_blamed(tmp_path):
    findings = diagnose(tmp_path, "halo", SLOW_HOST)["findings"]
    assert findings[0]["title"] == "The links to and from node3 are slow"
    assert [row["kind"] for row in findings if row["kind"] in FAULTS] == ["slow_link"]


def test_ranks_that_take_turns_on_a_slow_link_are_no_moving_straggler(tmp_path):
    need(BUILD / "bin/train")
    on_rig("mpirun -np 8 gpuagent train --steps 40", tmp_path, SLOW_HOST)
    findings = report_of(tmp_path / TIMELINE)["findings"]
    assert [row["kind"] for row in findings if row["kind"] in FAULTS] == ["slow_link"]


def test_both_faults_at_once_head_the_findings(tmp_path):
    findings = diagnose(tmp_path, "halo 150 0", SLOW_HOST)["findings"]
    assert {row["title"] for row in findings[:2]} == {
        "The links to and from node3 are slow",
        "Rank 0 on node1 is a straggler",
    }
    assert not FAULTS & {row["kind"] for row in findings[2:]}


@pytest.mark.parametrize("late", [0, 1])
def test_a_chain_of_messages_is_followed_to_its_root_cause(tmp_path, late):
    answer = diagnose(tmp_path, f"chain 100 {late}")
    assert answer["findings"][0]["kind"] == "straggler"
    assert [row["rank"] for row in answer["findings"] if row["kind"] in FAULTS] == [late]
    assert {row["first_cause_rank"] for row in answer["stragglers"]} == {late}


@pytest.mark.parametrize("job", ["data", "halo", "chain"])
def test_a_healthy_job_names_nobody(tmp_path, job):
    answer = diagnose(tmp_path, job)
    assert not FAULTS & {row["kind"] for row in answer["findings"]}
    assert answer["stragglers"] == answer["stages"] == []
    assert len(answer["steps"]) >= 7


def test_a_healthy_pipeline_has_stages_and_bubbles_but_no_straggler(tmp_path):
    answer = diagnose(tmp_path, "pipeline 0 0 5", ranks=8)
    kinds = {row["kind"] for row in answer["findings"]}
    assert not FAULTS & kinds
    assert {"pipeline_bubble", "uneven_stages"} <= kinds
    assert answer["stragglers"] == []
    assert [(row["ranks"], row["uneven"]) for row in answer["stages"]] == [
        ("0-3", False),
        ("4-7", True),
    ]


def test_a_late_rank_in_a_pipeline_is_measured_against_its_stage(tmp_path):
    answer = diagnose(tmp_path, "pipeline 300 2 5", ranks=8)
    assert [row["rank"] for row in answer["findings"] if row["kind"] in FAULTS] == [2]
