"""NCCL's plugin interface and the stand-in CUPTI, through the real probe, with planted times."""

import random
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness import PROGRAMS, lines_starting, need, run, trace
from nccl_jobs import (
    GPU_HOST,
    MS,
    NO_KERNELS,
    TIMED,
    US,
    play,
    play_on_rig,
    rows_of,
    runs_of,
    warnings_of,
)
from nccl_script import MARGIN, NCCL_KERNEL, Script, collective, message

WORLD, EVEN, ODD = 0x1234ABCD00000001, 0x1234ABCD00000002, 0x1234ABCD00000003
EVERYONE = list(range(8))

# Planted times are each node's own, and those run up to 150 ppm apart.
DRIFT = 3e-4


def kernels_of_runs(result, rank):
    """Each run with its kernel, which must be the one of that id that the run lies in."""
    kernels = {}
    for kernel in result.timeline.slices(NCCL_KERNEL, rank=rank):
        kernels[kernel["args"]["correlation"], kernel["args"].get("graph node id")] = kernel
    pairs = []
    for event in runs_of(result, rank):
        kernel = kernels[event["args"]["correlation"], event["args"].get("graph node id")]
        assert kernel["start"] <= event["start"] and event["end"] <= kernel["end"] + 1000
        pairs.append((event, kernel))
    return pairs


BUCKETS = [2_049_000, 7_875_584, 6_563_840, 6_637_568, 2_431_040]


@pytest.mark.parametrize("version", [4, 5])
def test_data_parallel_training_gives_the_counts_bytes_and_bandwidth_that_were_fed(
    tmp_path, version
):
    """Three steps of two broadcasts, some computing and five buckets. Rank 3 is always last."""
    chance, script, now, fastest = random.Random(1), Script(8), MS, Counter()
    script.communicator(WORLD, EVERYONE)
    for _ in range(3):
        for items in 212_480, 424:
            for rank in EVERYONE:
                script.launch(
                    rank, WORLD, [(collective("Broadcast", items, "ncclInt8"), now, now + 900 * US)]
                )
            now += 2 * MS
        for items in BUCKETS:
            took = items // 20 + chance.randrange(20 * US)
            fastest[items] += took
            for rank in EVERYONE:
                arrival = now + (5 * MS if rank == 3 else chance.randrange(MS, 3 * MS))
                for start in range(now, now + 900 * US, 100 * US):
                    script.kernel(rank, "gemm", start, start + 60 * US)
                end = now + 5 * MS + took + (0 if rank == 3 else chance.randrange(8 * US))
                script.launch(rank, WORLD, [(collective("AllReduce", items), arrival, end)])
            now += 7 * MS

    result = play_on_rig(tmp_path, script, version, TIMED)
    rows = rows_of(result)
    assert {key: (row["count"], row["ranks"], row["library"]) for key, row in rows.items()} == {
        key: (3, 8, "nccl")
        for key in [
            ("broadcast", 212_480),
            ("broadcast", 424),
            *(("allreduce", 4 * n) for n in BUCKETS),
        ]
    }
    for items in BUCKETS:
        bus = 3 * 4 * items / fastest[items] * 1e9 * 2 * 7 / 8
        assert rows["allreduce", 4 * items]["bus_bytes_per_s"] == pytest.approx(bus, rel=DRIFT)
    assert result.report["matches"] == 21
    for row in result.report["ranks"]:
        assert row["kernels"] == 21 + 15 * 9
        assert row["compute_ns"] == pytest.approx(15 * 9 * 60 * US, rel=DRIFT)
        assert len({id(kernel) for _, kernel in kernels_of_runs(result, row["rank"])}) == 21
    first = runs_of(result, 5)[2]
    assert (first["name"], first["track"]) == ("AllReduce", "GPU 0 stream 20 NCCL")
    assert (first["args"]["algorithm"], first["args"]["protocol"]) == ("RING", "SIMPLE")
    assert len(result.timeline.slices("enqueue")) == 8 * 21


def test_a_thousand_replays_of_a_graph_with_overlapping_communicators_are_each_tied_and_matched(
    tmp_path,
):
    script = Script(8)
    for group, members in (WORLD, EVERYONE), (EVEN, EVERYONE[::2]), (ODD, EVERYONE[:0:-2]):
        script.communicator(group, members)
    for rank in EVERYONE:
        half = ODD if rank % 2 else EVEN
        for now in range(MS, MS + 1000 * 400 * US, 400 * US):
            graph = script.call(rank, now - 20 * US, graph=True)
            # The first two are twins, and the third runs beside them on another stream.
            for node, start in (1, now), (2, now + 110 * US):
                runs = [(collective("AllReduce", 10**6), start, start + 100 * US)]
                script.launch(rank, WORLD, runs, graph=graph, node=node)
            runs = [(collective("AllGather", 10**6, "ncclInt8"), now + US, now + 251 * US)]
            script.launch(rank, half, runs, stream=21, graph=graph, node=3)

    result = play_on_rig(tmp_path, script, env=TIMED)
    assert sorted(
        (row["op"], row["ranks"], row["bytes"], row["count"])
        for row in result.report["collectives"]
    ) == [
        ("allgather", 4, 4 * 10**6, 1000),
        ("allgather", 4, 4 * 10**6, 1000),
        ("allreduce", 8, 4 * 10**6, 2000),
    ]
    for row in result.report["collectives"]:
        bus = {"allreduce": 40e9 * 2 * 7 / 8, "allgather": 16e9 * 3 / 4}[row["op"]]
        assert row["bus_bytes_per_s"] == pytest.approx(bus, rel=DRIFT)
    for rank in EVERYONE:
        pairs = kernels_of_runs(result, rank)
        replays = sorted({kernel["args"]["correlation"] for _, kernel in pairs})
        assert len(pairs) == 3000
        for event, kernel in pairs:
            replay = event["args"]["seq"]
            node = 3 if event["name"] == "AllGather" else 1 + event["args"]["tag"]
            assert (kernel["args"]["correlation"], kernel["args"]["graph node id"] - 2**32) == (
                replays[replay],
                node,
            )


STEP_BYTES, STEPS, FAST, SLOW = 2**20, 24, 12.5e9, 1.25e9

# Each rank sends over the network on one channel, and within its host on the other.
RAILS = [[(1, 2), (3, 4), (5, 6), (7, 0)], [(0, 3), (2, 5), (4, 7), (6, 1)]]


def ring_steps(now, rates):
    """For each hop, its steps. One can go when it has come from the previous hop, and the next hop
    has room, which it has for two."""
    steps = [[] for _ in rates]
    for step in range(STEPS):
        for hop, rate in enumerate(rates):
            posted = steps[hop][-1][3] if step else now
            ready = max(posted, steps[hop - 1][step - 1][3] if step else now)
            sent = max(ready, steps[(hop + 1) % len(rates)][step - 2][3] if step > 1 else now)
            steps[hop].append((posted, ready, sent, sent + round(STEP_BYTES / rate * 1e9)))
    return steps


def all_reduce_over_rails(is_slow):
    script = Script(8)
    script.communicator(WORLD, EVERYONE)
    for now in range(MS, 150 * MS, 50 * MS):
        for channel, rails in enumerate(RAILS):
            hops = ring_steps(now, [SLOW if is_slow(*rail) else FAST for rail in rails])
            for (src, dst), steps in zip(rails, hops, strict=True):
                if any(is_slow(*rail) for rail in rails):
                    assert STEPS * STEP_BYTES / (steps[-1][3] - now) * 1e9 < FAST / 5
                (operation,) = script.launch(
                    src, WORLD, [(collective("AllReduce", 2**22), now, now + 40 * MS)]
                )
                # Rank 6 reaches its network card through rank 7.
                script.send_steps(
                    src,
                    WORLD,
                    operation,
                    channel,
                    dst,
                    STEP_BYTES,
                    steps,
                    by=7 if src == 6 else None,
                )
    return script


def test_one_slow_rail_is_found_although_it_holds_up_every_hop(tmp_path):
    result = play_on_rig(tmp_path, all_reduce_over_rails(lambda src, dst: (src, dst) == (3, 4)))
    links = {(link["src"], link["dst"]): link for link in result.report["rank_links"]}
    assert sorted(links) == sorted(RAILS[0] + RAILS[1])
    for rail, link in links.items():
        assert (link["slow"], link["basis"], link["bytes"]) == (
            rail == (3, 4),
            "measured",
            3 * STEPS * STEP_BYTES,
        )
        assert link["bytes_per_s"] == pytest.approx(SLOW if link["slow"] else FAST, rel=1e-4)
    assert "slowest rail: rank 3 -> rank 4, 1.25 GB/s" in result.stderr
    table = run(["collector", "bandwidth", result.path]).stdout
    assert "3 (node2) 4 (node3) 3 75.5 MB 1.25 GB/s slow" in " ".join(table.split())
    operations = {event["args"]["operation"] for event in runs_of(result, 3)}
    assert {
        e["args"]["operation"] for e in result.timeline.slices("network send", rank=3)
    } == operations


def test_a_slow_host_is_found_in_a_job_that_only_all_reduces(tmp_path):
    result = play_on_rig(
        tmp_path, all_reduce_over_rails(lambda src, dst: 2 in (src // 2, dst // 2))
    )
    assert {(link["src"], link["dst"]): link["slow"] for link in result.report["links"]} == {
        ("node1", "node2"): False,
        ("node2", "node3"): True,
        ("node3", "node4"): True,
        ("node4", "node1"): False,
    }


def two_ranks():
    script = Script(2)
    script.communicator(WORLD, [1, 0])
    return script


def test_channels_that_share_a_link_add_up_to_its_rate(tmp_path):
    script = two_ranks()
    for channel, start in enumerate([MS, 2 * MS]):
        script.send_steps(
            0, WORLD, 0, channel, 1, 3 * 10**6, [(start, start, start, start + 2 * MS)]
        )
    (link,) = play(tmp_path, script).report["rank_links"]
    assert (link["src"], link["dst"], link["bytes_per_s"]) == (0, 1, 2e9)


def grouped_exchange():
    script = two_ranks()
    for rank in 0, 1:
        peer_place, now = rank, MS
        runs = [
            (message("Send", 100 + rank, peer_place), now, now + 300 * US),
            (message("Send", 200 + rank, peer_place), now + 300 * US, now + 500 * US),
            (message("Recv", 101 - rank, peer_place), now, now + 400 * US),
            (message("Recv", 201 - rank, peer_place), now + 400 * US, now + 600 * US),
            (collective("ReduceScatter", 10, "Unknown"), now + 600 * US, now + 700 * US),
            (collective("Reduce", 10, "ncclFloat64", root=0), now + 700 * US, now + 800 * US),
        ]
        script.launch(rank, WORLD, runs)
    return script


@pytest.mark.parametrize("version", [2, 3, 4, 7])
def test_grouped_operations_share_a_kernel_and_name_ranks_of_the_job(tmp_path, version):
    result = play(tmp_path, grouped_exchange(), version, TIMED)
    assert sorted(
        (s["rank"], s["args"]["dst"], r["args"]["src"], r["args"]["bytes"])
        for s, r in result.timeline.messages()
    ) == [(0, 1, 0, 200), (0, 1, 0, 400), (1, 0, 1, 202), (1, 0, 1, 402)]
    assert set(rows_of(result)) == {("reduce_scatter", 20), ("reduce", 80)}
    assert result.report["unmatched"] == 0
    assert result.timeline.slices("Reduce")[0]["args"]["root"] == 1
    lengths = sorted(event["end"] - event["start"] for event, _ in kernels_of_runs(result, 0))
    warnings = [line for line in warnings_of(result) if "capturing a CUDA graph" not in line]
    shared = "measured" if version >= 4 else "lower_bound"
    assert rows_of(result)["reduce", 80]["basis"] == shared
    assert "slack_ns" in result.timeline.slices("Send")[0]["args"]
    if version >= 4:
        assert (lengths, warnings) == ([n * US for n in (100, 100, 200, 200, 300, 400)], [])
    else:
        assert lengths == [800 * US + 2 * MARGIN] * 6
        assert len(warnings) == 1 and "link rates" in warnings[0] and "2.27" in warnings[0]


@pytest.mark.parametrize(("given", "name"), [("mesh_tp:12", "tp"), ("undefined:3", None)])
def test_a_group_is_named_after_pytorchs_description(tmp_path, given, name):
    result = play(tmp_path, grouped_exchange(), env=TIMED | {"PLAYER_COMMUNICATOR_NAME": given})
    assert [(row["name"], row["ranks"]) for row in result.report["groups"]] == [(name, [0, 1])]


def test_operations_are_timed_and_matched_without_cupti(tmp_path):
    result = play(tmp_path, grouped_exchange(), env=TIMED | NO_KERNELS)
    assert (result.report["matches"], result.report["unmatched"]) == (6, 0)
    assert rows_of(result)["reduce_scatter", 20]["transfer_ns"] == 100 * US


def second_all_reduce(directory, in_graph, env=TIMED, stamps=None, before=None):
    """The report's row for a 300 us all-reduce, after an earlier operation of 100 us."""
    script = two_ranks()
    for rank in 0, 1:
        first = before(1 - rank) if before else [collective("AllReduce", 1)]
        script.launch(rank, WORLD, [(operation, MS, MS + 100 * US) for operation in first])
        graph = script.call(rank, 2 * MS, graph=True) if in_graph else None
        runs = [(collective("AllReduce", 1000), 3 * MS, 3 * MS + 300 * US)]
        script.launch(rank, WORLD, runs, graph=graph, node=int(in_graph), stamps=stamps)
    result = play(directory, script, env=env)
    assert result.report["unmatched"] == 0
    row = rows_of(result)["allreduce", 4000]
    assert bool(row["timed"]) != ("counted but not timed" in result.stderr)
    return row["count"], row["transfer_ns"], row["bus_bytes_per_s"] is not None


BY_KERNEL, UNTIMED = (1, 300 * US + 2 * MARGIN, True), (1, 0, False)
STALE = {"an earlier one's": (MS, MS + 100 * US), "misfit": (2900 * US, 3000 * US)}


@pytest.mark.parametrize("stamps", STALE)
@pytest.mark.parametrize(("in_graph", "outcome"), [(False, BY_KERNEL), (True, UNTIMED)])
def test_stale_times_from_nccl_give_way_to_the_kernels_or_to_none(
    tmp_path, stamps, in_graph, outcome
):
    assert second_all_reduce(tmp_path, in_graph, stamps=STALE[stamps]) == outcome


@pytest.mark.parametrize(
    ("cupti", "outcome"), [({}, BY_KERNEL), ({"CLUSTERTRACE_CUPTI": "/absent"}, UNTIMED)]
)
def test_nccls_times_are_not_trusted_after_a_send_to_oneself(tmp_path, cupti, outcome):
    def to_self(place):
        return [message("Send", 8, place), message("Recv", 8, place)]

    assert second_all_reduce(tmp_path, False, TIMED | cupti, before=to_self) == outcome


@pytest.mark.parametrize("timing", [{}, {"CLUSTERTRACE_NCCL_TIMING": 0}])
def test_nccls_timing_is_off_unless_it_is_asked_for(tmp_path, timing):
    assert second_all_reduce(tmp_path, False, GPU_HOST | timing) == BY_KERNEL


def test_an_operation_is_seen_as_enqueued_or_started_when_it_got_no_further(tmp_path):
    script = two_ranks()
    script.enqueue(0, MS, WORLD, [collective("AllReduce", 1)])
    (operation,), _ = script.enqueue(1, MS, WORLD, [collective("AllReduce", 1)])
    script.channel(1, WORLD, operation, 2 * MS, 2 * MS)
    result = play(tmp_path, script, env=TIMED)
    assert [(e["rank"], e["args"]["unfinished"]) for e in runs_of(result)] == [(1, True)]
    assert sorted(event["rank"] for event in result.timeline.slices("enqueue")) == [0, 1]
    assert result.report["unmatched"] == 1


def test_nccl_2_23_runs_on_and_is_told_what_is_missing(tmp_path):
    result = play(tmp_path, grouped_exchange(), version=1)
    (warning,) = lines_starting("warning:", result.stderr)
    assert "2.23" in warning and "upgrade" in warning
    assert [row["kernels"] for row in result.report["ranks"]] == [1, 1]


def test_an_nccl_without_plugins_is_told_the_same_and_its_ranges_end(tmp_path):
    result = trace(tmp_path, [need(PROGRAMS / "nccl_old")], options=["-t", "nvtx,nccl"])
    (warning,) = lines_starting("warning:", result.stderr)
    assert "NCCL 2.21" in warning and "upgrade" in warning
    assert [event["args"] for event in result.timeline.slices()] == [{"domain": "NCCL"}]


def test_the_users_own_plugin_is_kept_and_that_is_said(tmp_path):
    command = ["printenv", "NCCL_PROFILER_PLUGIN"]
    result = trace(
        tmp_path, command, env={"NCCL_PROFILER_PLUGIN": "theirs"}, options=["-t", "nccl"]
    )
    (warning,) = lines_starting("warning:", result.stderr)
    assert (
        result.stdout == "theirs\n" and "NCCL_PROFILER_PLUGIN is set to another plugin" in warning
    )


def test_the_real_nccl_marks_its_calls_and_is_not_taken_for_an_old_one(tmp_path):
    need(PROGRAMS / "nccl_old")
    library = need(Path("/usr/local/cuda/lib64/libnccl.so.2"))
    code = f"import ctypes; ctypes.CDLL('{library}').ncclAllReduce(None, None, 0, 0, 0, None, None)"
    result = trace(tmp_path, [sys.executable, "-c", code], options=["-t", "nvtx,nccl"])
    assert "no profiler interface" not in result.stderr
    assert [(e["name"], e["args"]) for e in result.timeline.slices()] == [
        ("ncclAllReduce", {"domain": "NCCL"})
    ]


def test_a_rank_that_never_used_its_gpu_is_named(tmp_path):
    script = two_ranks()
    script.kernel(0, "gemm", MS, 2 * MS)
    result = play(tmp_path, script)
    assert [
        (note["ranks"], "nothing ran on a GPU" in note["text"]) for note in result.report["notes"]
    ] == [("1", True)]
    assert lines_starting("warning: rank 1: no GPU events", result.stderr)
