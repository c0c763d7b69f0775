"""Links that only the job's TCP sockets show, on the rig."""

import sys

import pytest

from harness import PROGRAMS, ROOT, TIMELINE, need, on_rig, report_of

pytestmark = pytest.mark.alone

SLOW_HOST = ["--slow", "node3:100mbit"]
SLOW_BYTES_PER_S = 12.5e6
STREAMS = f"{sys.executable} {ROOT}/tests/programs/tcp_streams.py"
STREAM_BYTES = 24 << 20


def links_in(report):
    return {(link["src"], link["dst"]): link for link in report["links"]}


def all_reduce(directory, arguments, options=(), gpuagent="gpuagent"):
    job = f"{gpuagent} {need(PROGRAMS / 'mpi_job')} data {arguments}"
    return on_rig(f"mpirun -np 4 --map-by node {job}", directory, options)


@pytest.mark.parametrize("gpuagent", ["gpuagent", "gpuagent --keep-last 1s"])
def test_all_reduces_alone_show_the_slow_host(tmp_path, gpuagent):
    done = all_reduce(tmp_path, "0 0 12", SLOW_HOST, gpuagent)
    report = report_of(tmp_path / TIMELINE)

    assert len(report["links"]) >= 4
    for pair, link in links_in(report).items():
        assert (link["source"], link["slow"]) == ("sockets", "node3" in pair), link
        if link["slow"]:
            assert link["bytes_per_s"] == pytest.approx(SLOW_BYTES_PER_S, rel=0.15), link
    [finding] = [row for row in report["findings"] if row["kind"] == "slow_link"]
    assert (finding["title"], finding["host"]) == ("The links to and from node3 are slow", "node3")
    assert "node3" in done.stderr.partition("slowest link: ")[2].splitlines()[0]
    assert report_of(tmp_path / "cluster_trace.store")["links"] == report["links"]


def test_a_late_rank_makes_no_link_slow(tmp_path):
    """Its delayed acknowledgements keep its peers' sockets busy."""
    all_reduce(tmp_path, "100 2")
    links = report_of(tmp_path / TIMELINE)["links"]

    assert len(links) >= 4
    assert not [link for link in links if link["slow"]]


def test_messages_keep_their_link_and_are_compared_with_the_sockets_of_others(tmp_path):
    job = f"{need(PROGRAMS / 'mpi_links')} messages_beside_collectives"
    on_rig(f"mpirun -np 4 --map-by node gpuagent {job}", tmp_path, ["--slow", "node3:50mbit"])
    links = links_in(report_of(tmp_path / TIMELINE))

    assert {pair: (link["source"], link["slow"]) for pair, link in links.items()} == {
        ("node1", "node2"): ("sockets", False),
        ("node2", "node1"): ("sockets", False),
        ("node3", "node4"): ("transfers", True),
    }


@pytest.fixture(scope="module")
def streams(tmp_path_factory):
    """The job's streams, from a child of each rank, beside another program's."""
    directory = tmp_path_factory.mktemp("streams")
    ours = "node1:node2:eager node2:node1:slow node1:node4:late node4:node3:split"
    script = f"""
        for node in node2 node4; do on $node 'sleep 1; {STREAMS} 21000 node2:node4:slow' & done
        mpirun -np 4 --map-by node gpuagent sh -c '{STREAMS} 20000 {ours}; exit $?'
        wait"""
    on_rig(script, directory, SLOW_HOST)
    return report_of(directory / TIMELINE)


def test_only_the_jobs_own_sockets_are_counted(streams):
    assert {pair: link["bytes"] for pair, link in links_in(streams).items()} == dict.fromkeys(
        [("node1", "node2"), ("node2", "node1"), ("node1", "node4"), ("node4", "node3")],
        pytest.approx(STREAM_BYTES, rel=0.05),
    )


def test_a_receiver_that_reads_slowly_or_late_makes_no_link_slow(streams):
    assert [pair for pair, link in links_in(streams).items() if link["slow"]] == [
        ("node4", "node3")
    ]


def test_sockets_that_share_a_link_add_up_to_its_rate(streams):
    link = links_in(streams)["node4", "node3"]

    assert link["basis"] == "measured"
    assert link["bytes_per_s"] == pytest.approx(SLOW_BYTES_PER_S, rel=0.15)


def test_the_device_that_carried_the_traffic_is_named(streams):
    rows = streams["network_devices"]

    assert [(row["host"], row["device"], row["transport"], row["address"]) for row in rows] == [
        (f"node{node}", "eth0", "tcp", f"10.77.0.{node}") for node in "1234"
    ]
    assert [row["bytes"] / STREAM_BYTES for row in rows] == pytest.approx([3, 2, 1, 2], rel=0.05)
