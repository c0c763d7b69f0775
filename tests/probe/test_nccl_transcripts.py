"""Replays what real releases of NCCL told a plugin, and checks each answer in the logs' README."""

import re
from collections import Counter
from itertools import permutations

import pytest

from harness import COLLECTOR, run
from hung_job import outline
from nccl_jobs import (
    MODES,
    MS,
    link_bytes,
    replay,
    runs_of,
    slow_links,
)

MIB = 2**20
RING = [(0, 1), (1, 2), (2, 3), (3, 0)]


def transcripts(*names):
    """Each in every mode, but with timing only if it was recorded with that."""
    cases = [(n, mode) for n in names for mode in MODES if mode != "timed" or "mask31" not in n]
    return pytest.mark.parametrize(("name", "mode"), cases)


def replay_healthy(directory, name, mode, matches, ranks_per_host=None):
    result = replay(directory, name, mode, ranks_per_host)
    report = result.report
    assert (report["matches"], report["unmatched"], report["hangs"]) == (matches, 0, [])
    assert slow_links(result) == ([(0, 1), (1, 2)] if name == "slow_node" else [])
    if mode != "no_kernels":
        assert all(row["timed"] == row["count"] for row in report["collectives"])
        assert all(row["bus_bytes_per_s"] for row in report["collectives"])
    return result


def collectives_of(result):
    rows = result.report["collectives"]
    return sorted((row["op"], row["bytes"], row["ranks"], row["count"]) for row in rows)


def messages_of(result):
    return Counter(
        (send["rank"], receive["rank"], send["args"]["bytes"])
        for send, receive in result.timeline.messages()
    )


def kernel_of(event):
    return event["args"]["correlation"], event["args"].get("graph node id")


@transcripts("collectives", "collectives_2_27", "collectives_2_28")
def test_collectives_have_their_counts_sizes_and_bytes_on_the_ring(tmp_path, name, mode):
    result = replay_healthy(tmp_path, name, mode, 18)
    assert collectives_of(result) == [
        ("allgather", 4 * MIB, 4, 3),
        ("allreduce", 1024, 4, 3),
        ("allreduce", 4 * MIB, 4, 3),
        ("broadcast", 2 * MIB, 4, 3),
        ("reduce", MIB, 4, 3),
        ("reduce_scatter", 4 * MIB, 4, 3),
    ]
    assert {e["args"]["root"] for e in runs_of(result) if "root" in e["args"]} == {1}
    ring = [40_894_464, 44_046_336, 47_192_064, 47_185_920]
    if name == "collectives":
        ring = [40_894_464, 37_754_880, 40_900_608, 40_894_464]
    assert [link_bytes(result)[link] for link in RING] == ring
    lacks_steps = any("broadcast" in note["text"] for note in result.report["notes"])
    assert lacks_steps == (name == "collectives")


@transcripts("grouped")
def test_grouped_collectives_share_their_kernels(tmp_path, name, mode):
    result = replay_healthy(tmp_path, name, mode, 12)
    sizes = [("allgather", 4 * MIB), *(("allreduce", size) for size in (4096, MIB, 2 * MIB))]
    assert collectives_of(result) == [(*size, 4, 3) for size in sizes]
    for rank in range(4) if mode != "no_kernels" else ():
        assert list(Counter(map(kernel_of, runs_of(result, rank))).values()) == [4, 4, 4]
        assert result.report["ranks"][rank]["kernels"] == 3


@transcripts("sendrecv")
def test_messages_are_matched_and_their_bytes_counted(tmp_path, name, mode):
    result = replay_healthy(tmp_path, name, mode, 18)
    assert messages_of(result) == {(*link, 2 * MIB): 4 for link in RING} | {(0, 1, 4 * MIB): 2}
    assert link_bytes(result) == dict.fromkeys(RING, 8 * MIB) | {(0, 1): 16 * MIB}


@transcripts("alltoall", "alltoall_thread")
def test_an_all_to_all_is_its_messages(tmp_path, name, mode):
    result = replay_healthy(tmp_path, name, mode, 3 + 48)
    assert collectives_of(result) == [("allreduce", MIB, 4, 3)]
    assert messages_of(result) == {(src, dst, MIB): 3 for src in range(4) for dst in range(4)}
    assert link_bytes(result) == {
        link: 7.5 * MIB if link in RING else 3 * MIB for link in permutations(range(4), 2)
    }


@transcripts("split")
def test_a_split_names_ranks_of_the_job(tmp_path, name, mode):
    result = replay_healthy(tmp_path, name, mode, 10 + 2)
    assert collectives_of(result) == [("allreduce", MIB, 4, 4), *[("allreduce", 2 * MIB, 2, 3)] * 2]
    assert messages_of(result) == {(2, 0, MIB): 1, (3, 1, MIB): 1}


@transcripts("late_rank", "late_receiver")
def test_a_late_rank_is_named_and_makes_no_link_slow(tmp_path, name, mode):
    result = replay_healthy(tmp_path, name, mode, 11 if name == "late_rank" else 12, 1)
    (finding,) = result.report["findings"]
    assert (finding["kind"], finding["rank"]) == ("straggler", 2)
    assert slow_links(result, "links") == result.report["slow_places"] == []
    if name == "late_rank":
        assert finding["saving_ns"] == pytest.approx(180 * MS, rel=0.05)


@transcripts("slow_node")
def test_a_slow_host_is_named(tmp_path, name, mode):
    result = replay_healthy(tmp_path, name, mode, 4, 1)
    assert link_bytes(result) == dict.fromkeys(RING, 48 * MIB)
    assert slow_links(result, "links") == [("node1", "node2"), ("node2", "node3")]
    verdict = run([COLLECTOR, "report", result.path]).stdout
    assert verdict.startswith("The links to and from node2 are slow")


@transcripts("graph", "graph_mixed", "graph_mixed_mask31")
def test_replays_are_matched_and_each_tied_to_its_own_kernel(tmp_path, name, mode):
    result = replay_healthy(tmp_path, name, mode, 12 if name == "graph" else 11)
    rows = [("allreduce", MIB, 4, 6), ("allreduce", 2 * MIB, 4, 5)]
    if name == "graph":
        rows = [("allgather", 4 * MIB, 4, 6), ("allreduce", MIB, 4, 6)]
    assert collectives_of(result) == rows
    for rank in range(4) if mode != "no_kernels" else ():
        # All ran on one stream, in the order in which NCCL reported them.
        ids = [e["args"]["operation"] for e in result.timeline.slices("enqueue", rank=rank)]
        runs = {event["args"]["operation"]: event for event in runs_of(result, rank)}
        kernels = [
            e for e in result.timeline.slices(cat="kernel", rank=rank) if "nccl" in e["name"]
        ]
        assert [kernel_of(runs[operation]) for operation in ids] == list(map(kernel_of, kernels))


# What ranks 0, 1 and 3 wait in, its number, and why.
HANGS = {
    "abort": ("allreduce", 2, "never_called"),
    "hang_skip": ("allreduce", 2, "never_called"),
    "hang_not_started": ("allreduce", 1, "not_started"),
    "hang_not_started_mask31": ("allreduce", 1, "not_started"),
    "hang_alltoall": ("recv", 1, "never_called"),
    "hang_alltoall_mask31": ("recv", 1, "never_called"),
    "hang_broadcast": ("broadcast", 1, "never_called"),
    "hang_connect": ("GroupEnd", None, "never_called"),
    "hang_graph_mask31": ("allreduce", 5, "never_called"),
    "hang_after_broadcast_thread": ("allreduce", 2, "never_called"),
}


@transcripts(*HANGS)
def test_rank_2_is_the_only_culprit_of_a_hang(tmp_path, name, mode):
    report = replay(tmp_path, name, mode).report
    op, seq, cause = HANGS[name]
    assert outline(report) == [(op, cause, [0, 1, 3], [2])]
    assert (report["hangs"][0]["seq"], report["culprit_ranks"]) == (seq, [2])
    assert report["hangs"][0]["certain"] == (name not in ("abort", "hang_broadcast"))
    detail = report["hangs"][0]["detail"]
    assert not re.search("was (network send|communicator)|lost events", detail)
    assert ("abort that ended it" in detail) == (name == "abort")


@transcripts("hang_ring")
def test_messages_that_have_arrived_are_no_part_of_a_hang(tmp_path, name, mode):
    result = replay(tmp_path, name, mode)
    assert outline(result.report) == [
        ("recv", "never_called", [3], [2]),
        ("send", "never_called", [1], [2]),
    ]
    assert (result.report["culprit_ranks"], slow_links(result)) == ([2], [])
    assert {key[:2] for key in messages_of(result) if key[2] == 64 * MIB} == {(3, 0), (0, 1)}
    assert [link_bytes(result)[link] for link in ((3, 0), (0, 1))] == [65 * MIB] * 2


@transcripts("destroy_hang")
def test_work_that_has_ended_is_no_hang_although_its_channels_never_say_so(tmp_path, name, mode):
    result = replay(tmp_path, name, mode)
    report = result.report
    assert (report["hangs"], report["matches"], report["unmatched"]) == ([], 4 + 7, 0)
    verdict = run([COLLECTOR, "hang", result.path]).stdout.split("\n\n")[0]
    assert verdict.startswith("No hang") and ("ncclCommDestroy" in verdict) == (mode == "timed")
