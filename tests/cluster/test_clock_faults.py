"""Jobs on the rig whose clocks step, or whose collector moves, against the true time."""

import re
import sys

import pytest

from harness import PROGRAMS, RIG, TIMELINE, Timeline, need, on_rig, report_of
from true_time import MS, NODES, check_against_truth, check_alignment, steps_in

# `later` waits until every node is connected, and the job has gone on for a second or more.
JOB = f"""
serve() {{
  on $1 'echo $$ >collector.pid; exec collector --out {TIMELINE}' & collector=$!
  until grep -qs "addresses=$1:" clustertrace.contact; do kill -0 $collector; sleep 0.02; done
  serving=$1
}}
rounds() {{ cat truth.0 2>/dev/null | wc -l; }}
later() {{
  until [ $(on $serving ss -Htn state established sport = 7317 | wc -l) -ge 4 ]; do sleep 0.05; done
  local until=$(($(rounds) + 240))
  until [ $(rounds) -ge $until ]; do kill -0 $job; sleep 0.05; done
}}
start() {{
  mpirun -np 4 --map-by node gpuagent {PROGRAMS}/mpi_truth until_stopped & job=$!
}}
move() {{ kill -KILL $(<collector.pid); wait $collector || true; serve $1; }}
%s
touch stop; wait $job; wait $collector
"""


def run_job(directory, script):
    """The job checks what it receives, so its success is its result."""
    need(PROGRAMS / "mpi_truth")
    on_rig(JOB % script, directory)
    return Timeline(directory / TIMELINE), report_of(directory / TIMELINE)


def test_steps_of_nodes_and_of_the_collector_are_named_and_leave_tight_bounds(tmp_path):
    planted = {"node1": 2000 * MS, "node2": -20 * MS, "node3": 90_000 * MS, "node4": 2 * MS}
    steps = "".join(f"step {node} {ns} {ns}; later; " for node, ns in planted.items())
    timeline, report = run_job(tmp_path, f"serve node1; start; later; {steps}")
    check_against_truth(tmp_path, timeline, report)
    found = sorted((step["host"], step["size"]) for step in steps_in(report))
    assert found == [(node, pytest.approx(ns, rel=1e-3, abs=1e5)) for node, ns in planted.items()]


def test_steps_of_wall_clocks_disturb_nothing(tmp_path):
    steps = """for ns in 40000 -40000 3600000000000 -3600000000000 -5000000; do
        step node1 0 $ns; step node2 0 $((-ns)); sleep 0.15
    done"""
    timeline, report = run_job(tmp_path, f"serve node1; start; later; {steps}; later")
    check_against_truth(tmp_path, timeline, report)
    assert not steps_in(report)


def test_a_collector_that_moves_to_another_node_and_back_keeps_the_hosts_aligned(tmp_path):
    script = "serve node1; start; later; move node3; later; move node1; later"
    timeline, report = run_job(tmp_path, script)
    check_against_truth(tmp_path, timeline, report)
    assert not steps_in(report)
    assert (report["reference_host"], report["reversed"]) == ("node1", 0)
    for k, row in enumerate(report["clocks"]):
        assert (row["method"], row["drift_ppb"]) == ("pings", pytest.approx(k * 50_000, abs=20_000))


# With an address it connects, and without one it listens. Either way it sends all it can.
def test_links_that_are_saturated_throughout_make_no_step_and_keep_the_bound(tmp_path):
    need(PROGRAMS / "mpi_truth")
    (tmp_path / "flood.py").symlink_to(RIG.with_name("flood.py"))
    job = f"-np 5 -H head,{','.join(NODES)} gpuagent {PROGRAMS}/mpi_truth rounds 100"
    script = f"""
        flood() {{ "${{@:2}}" &>/dev/null & until [ -e flooding.$1 ]; do sleep 0.02; done; }}
        flood head {sys.executable} flood.py
        for node in {" ".join(NODES)}; do flood $node on $node {sys.executable} flood.py head; done
        unset OMPI_MCA_orte_default_hostfile; collector -o {TIMELINE} -- $MPIRUN {job}
        tc -s qdisc show"""
    done = on_rig(script, tmp_path, options=["--slow", "all:100mbit"])
    assert sum(int(n) > 1000 for n in re.findall(r"overlimits (\d+)", done.stdout)) == len(NODES)
    check_alignment(tmp_path, 0, within_ns=10_000, bound_ns=100_000)
    assert not steps_in(report_of(tmp_path / TIMELINE))
