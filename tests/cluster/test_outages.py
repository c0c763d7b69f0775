"""Collectors and node agents come and go, and no event is lost or doubled."""

import os
import signal
import subprocess

import pytest

from harness import (
    BUILD,
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    TIMELINE,
    Timeline,
    lines_starting,
    need,
    run,
    start,
    wait_until,
)
from steady_job import (
    check_nothing_is_lost,
    check_whole,
    kill,
    payloads,
    play,
    processes,
    send,
)


def the_collector_starts_late(job):
    job.start_without_collector()
    job.advance(100)
    job.start_collector()
    job.await_arrival()
    job.finish()


def the_collector_is_killed_and_restarted(job):
    job.start_collector()
    job.start()
    job.await_arrival()
    job.kill_collector()
    job.advance(100)
    job.start_collector()
    job.finish()


def the_collector_is_one_of_a_list_of_names(job):
    """A node that finds its own name there must still look the others up."""
    os.environ["CLUSTERTRACE_TOKEN"] = os.urandom(16).hex()
    job.start_collector()
    job.start("--collector", "node1,node2,head", exports=["CLUSTERTRACE_TOKEN"])
    job.finish()


def the_collector_stands_still(job):
    job.start_collector()
    job.start()
    job.await_arrival()
    job.collector.send_signal(signal.SIGSTOP)
    job.advance(100)
    job.collector.send_signal(signal.SIGCONT)
    job.finish()


def a_node_is_cut_off(job):
    job.start_collector()
    job.start()
    job.await_arrival()
    job.cut_off(2)
    job.advance(100)
    job.reconnect(2)
    job.await_arrival()
    job.finish()


def node_agents_are_killed(job):
    """That of rank 0 too, which has started the collector and must not start another."""
    job.start()
    job.await_arrival()
    for node in 1, 2, 3, 1, 1:
        kill(job.agents(node))
        job.advance()
    job.finish()


def an_agent_is_killed_with_batches_in_its_spool(job):
    job.start_collector()
    job.start()
    job.await_arrival()
    job.kill_collector()
    job.advance(100)
    kill(job.agents(1))
    job.advance()
    job.start_collector()
    job.finish()


@pytest.mark.parametrize(
    "scenario",
    [
        the_collector_starts_late,
        the_collector_is_killed_and_restarted,
        the_collector_is_one_of_a_list_of_names,
        the_collector_stands_still,
        a_node_is_cut_off,
        node_agents_are_killed,
        an_agent_is_killed_with_batches_in_its_spool,
    ],
    ids=lambda scenario: scenario.__name__.replace("_", " "),
)
def test_the_trace_is_whole(tmp_path, scenario):
    check_whole(play(scenario, tmp_path))
    assert not list(tmp_path.glob("*.spool")) + list(tmp_path.glob("cluster_trace.1.*"))


def a_node_never_returns(job):
    job.start_collector("--lost-after", "3s")
    job.start()
    job.await_arrival()
    subprocess.run(["ip", "link", "set", "v3", "down"], check=True)
    kill(processes(3, "mpi_steady") + job.agents(3))
    send(processes(1, "mpi_steady") + processes(2, "mpi_steady"), signal.SIGTERM)
    assert job.collector.wait() == 0


def test_a_node_that_never_returns_is_named_and_the_timeline_is_written(tmp_path):
    result = play(a_node_never_returns, tmp_path)
    check_nothing_is_lost(result, ranks=[0, 1])
    assert [row["end"] for row in result.report["ranks"]] == ["signal", "signal", "lost"]
    warning = lines_starting("warning:", (tmp_path / "collector.log").read_text())[0]
    assert "rank 2" in warning and "node3" in warning


@pytest.mark.unsanitized("it preloads a library into the node agent")
@pytest.mark.parametrize("options", [[], ["--keep-last", "1h"]], ids=["all", "keep-last"])
def test_an_agent_can_die_around_any_of_its_writes(tmp_path, options):
    """A ring this small overflows meanwhile, so the count of losses is put to the test too."""
    deaths, spared = tmp_path / "deaths", tmp_path / "spared"
    deaths.touch()
    killer = need(BUILD / "tests/lib/libdie_at_write.so")
    env = {"LD_PRELOAD": killer, "DEATHS": deaths, "SPARED": spared, "ARMED": tmp_path / "armed"}
    command = [GPUAGENT, "--ring-size", "256K", *options, need(PROGRAMS / "nvtx_cases"), "endless"]
    with start(command, tmp_path, env) as job:
        # Killed before it has greeted its collector, an agent leaves that with the timeline's name.
        wait_until(lambda: list(tmp_path.glob("clustertrace.contact.*")))
        env["ARMED"].touch()
        wait_until(lambda: deaths.stat().st_size >= 17)
        if options:
            run([COLLECTOR, "capture"], tmp_path)
        # Once the command has failed, no gpuagent is left to start another.
        deaths.unlink()
        wait_until(spared.exists)
        job.stdin.close()
        made = int(job.stdout.readline())
        job.wait()
    wait_until((tmp_path / TIMELINE).exists)
    timeline = Timeline(tmp_path / TIMELINE)
    found, lost = payloads(timeline, 0), timeline.header["ranks"][0]["lost"]
    assert len(set(found)) == len(found) == made - lost
    assert sum(gap["args"]["calls"] for gap in timeline.slices("lost events")) == lost
    assert not [note for note in timeline.header["notes"] if "missing" in note["text"]]
