"""A collector outlasts a cut of the network, and ends when its job is known to be over."""

import shlex
import sys

import pytest

from harness import report_of
from rig_jobs import play, ranks_in, timelines

START = """
collector --out run.json.gz --lost-after 1s 2>said & collector=$!
await said said 'the timeline will be'
"""


# Passes connections to one port of this host on to another.
TUNNEL = """
import socket, sys, threading
def copy(source, target):
    while data := source.recv(65536):
        target.sendall(data)
listener = socket.create_server(("", int(sys.argv[1])))
while True:
    ends = [listener.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[2])))]
    for pair in ends, ends[::-1]:
        threading.Thread(target=copy, args=pair, daemon=True).start()
"""


def left_behind(directory):
    return [*directory.glob("*.spool"), *directory.glob("clustertrace.contact*")] + [
        *directory.glob("*.store/unsealed")
    ]


def test_the_only_node_is_cut_off_twice_and_each_time_the_timeline_is_written(tmp_path):
    script = """
        hold a node1 50 ''; await has_events run.store 2
        for round in 1 2; do
          cut 1; await said said wrote $round
          cp run.json.gz early$round.json.gz
          mend 1; await said said 'has returned' $round
          kill -0 $collector
        done
        is_running() { collector report run.store --format json | grep -q '"end": "running"'; }
        await is_running
        release a; wait $collector"""
    play(
        START + 'await() { until "$@"; do kill -0 $collector; sleep 0.05; done; }\n' + script,
        tmp_path,
    )
    assert ranks_in(tmp_path / "early2.json.gz") == [("node1", "lost", 0)]
    assert ranks_in(tmp_path / "run.json.gz") == [("node1", "exit", 50)]
    assert timelines(tmp_path) == ["early1.json.gz", "early2.json.gz", "run.json.gz"]
    assert "wrote" in (tmp_path / "a.log").read_text()
    assert not left_behind(tmp_path)


def test_a_node_that_is_cut_off_from_the_start_is_taken_in_after_the_others_have_ended(tmp_path):
    """It has rank 0, and must not start a collector of its own."""
    script = """
        cut 2
        hold b node2 7 'RANK=0 WORLD_SIZE=2'; hold a node1 5 'RANK=1 WORLD_SIZE=2'
        release a; await said said wrote
        kill -0 $collector; mend 2
        release b; wait $collector"""
    play(START + script, tmp_path)
    assert ranks_in(tmp_path / "run.json.gz") == [("node2", "exit", 7), ("node1", "exit", 5)]
    assert not left_behind(tmp_path)


def test_the_collector_of_an_agent_makes_way_for_a_new_run_and_still_completes_its_own(tmp_path):
    script = """
        job='WORLD_SIZE=2 CLUSTERTRACE_LOST_AFTER=1s'
        hold a node1 5 "RANK=0 $job" -o run.json.gz; hold b node2 7 "RANK=1 $job"
        await has_events run.store 4
        cut 2; release a; await compgen -G run.json.gz
        await flock -n run.store/lock true
        hold c node1 9 '' -o run.json.gz; release c
        pgrep -x collector
        mend 2; release b
        none() { ! pgrep -x collector; }; await none"""
    play(script, tmp_path)
    assert timelines(tmp_path) == ["run.1.json.gz", "run.json.gz"]
    assert ranks_in(tmp_path / "run.json.gz") == [("node1", "exit", 9)]
    assert ranks_in(tmp_path / "run.1.json.gz") == [("node1", "exit", 5), ("node2", "exit", 7)]
    assert not left_behind(tmp_path)


def test_a_collector_that_runs_the_launcher_writes_what_it_has_during_a_cut(tmp_path):
    script = """
        collector --out run.json.gz --lost-after 1s -- bash -c 'on node1 \\
          CLUSTERTRACE_COLLECTOR=head CLUSTERTRACE_TOKEN=$CLUSTERTRACE_TOKEN gpuagent "$0"' \\
          "$(held a 50)" 2>said & collector=$!
        await has_events run.store 2
        cut 1; timeout 20 sh -c 'until grep -q wrote said; do sleep 0.05; done'
        cp run.json.gz early.json.gz
        mend 1; await said said 'has returned'
        touch a.end; wait $collector"""
    play(script, tmp_path)
    assert ranks_in(tmp_path / "early.json.gz") == [("node1", "lost", 0)]
    assert ranks_in(tmp_path / "run.json.gz") == [("node1", "exit", 50)]


def test_a_node_that_returns_while_the_timeline_is_being_written_is_taken_in_after_it(tmp_path):
    # A pipe holds the writer until it is read.
    script = """
        hold a node1 50 ''; await has_events run.store 2
        mkfifo run.json.gz; cut 1
        is_given_up() { collector report run.store --format json | grep -q '"end": "lost"'; }
        await is_given_up 2>/dev/null
        mend 1; touch a.end
        cat run.json.gz >early.json.gz
        await said said wrote; kill -0 $collector
        cat run.json.gz >late.json.gz
        release a; wait $collector"""
    play(START + script, tmp_path)
    assert ranks_in(tmp_path / "early.json.gz") == [("node1", "lost", 0)]
    assert ranks_in(tmp_path / "late.json.gz") == [("node1", "exit", 50)]


def test_a_collector_that_is_killed_during_a_cut_waits_again_once_restarted(tmp_path):
    script = f"""
        hold a node1 50 ''; await has_events run.store 2
        cut 1; await said said wrote
        kill -KILL $collector; wait $collector || true; rm said
        {START}
        grep -q resuming said; await said said wrote
        mend 1; release a; wait $collector"""
    play(START + script, tmp_path)
    assert timelines(tmp_path) == ["run.json.gz"]
    assert ranks_in(tmp_path / "run.json.gz") == [("node1", "exit", 50)]


@pytest.mark.parametrize(
    ("setting", "ending"),
    [
        ("", "agents=$(pgrep -x gpuagent); kill -STOP $agents; kill -KILL $agents || true"),
        ("", "cut 1; await said said wrote; $(grep -o 'kill [0-9]*' said)"),
        ("export CLUSTERTRACE_LINGER=0", "cut 1"),
    ],
    ids=["the job is killed with its agents", "it is told to", "it may not linger"],
)
def test_the_collector_still_ends(tmp_path, setting, ending):
    script = f"hold a node1 0 ''; await has_events run.store 2\n{ending}\nwait $collector"
    play(setting + START + script, tmp_path, nodes=1)
    assert report_of(tmp_path / "run.json.gz")["ranks"][0]["end"] == "lost"
    assert not left_behind(tmp_path)


def test_a_tunnel_that_closes_is_not_taken_for_the_jobs_death(tmp_path):
    tunnel = f"{sys.executable} -c {shlex.quote(TUNNEL)} 7000 7317"
    script = f"""
        {tunnel} & tunnel=$!
        hold a node1 50 '' --collector head:7000; await has_events run.store 2
        kill $tunnel; wait $tunnel || true; await said said wrote
        kill -0 $collector
        {tunnel} &
        release a; wait $collector"""
    play(START + script, tmp_path, nodes=1)
    assert ranks_in(tmp_path / "run.json.gz") == [("node1", "exit", 50)]


def test_the_collector_ends_once_a_node_has_given_up_and_kept_its_spool(tmp_path):
    script = """
        hold a node1 50 '' --delivery-wait 100ms; await has_events run.store 2
        cut 1; await said said 'may still run'
        release a; wait $collector
        $(grep -om1 'collector merge.*' said)"""
    play(START + script, tmp_path, nodes=1)
    assert ranks_in(tmp_path / "run.json.gz") == [("node1", "exit", 50)]


def test_a_collector_that_resumed_a_dead_job_ends_when_only_a_new_one_calls(tmp_path):
    script = f"""
        hold a node1 0 ''; await has_events run.store 2
        all="$collector $(pgrep -x gpuagent)"; kill -STOP $all; kill -KILL $all || true
        wait $collector || true; rm said
        {START}
        gpuagent true; wait $collector"""
    play(START + script, tmp_path, nodes=1)
    assert report_of(tmp_path / "run.json.gz")["ranks"][0]["end"] == "lost"
    assert report_of(tmp_path / "cluster_trace.json.gz")["ranks"][0]["end"] == "exit"
