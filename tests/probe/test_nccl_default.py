"""What the plugin makes of NCCL's calls without channel timing, in jobs with planted answers."""

import random
from collections import Counter

import pytest

from harness import PROGRAMS, need, trace
from hung_job import outline
from nccl_jobs import (
    GPU_HOST,
    MS,
    NO_KERNELS,
    TIMED,
    US,
    S,
    link_bytes,
    play_past,
    players_of,
    rows_of,
    runs_of,
    slow_links,
    warnings_of,
)
from nccl_script import CALLBACKS, MARGIN, WORLD, Script, collective, job_of, message

OTHER = WORLD + 1
ALL_REDUCE = collective("AllReduce", 1000)
UNREPORTED_BROADCAST = collective("Broadcast", 500, root=1, report=None)
TOOK, BY_KERNEL = 300 * US, 300 * US + 2 * MARGIN
STUCK_AT = 100 * MS
MIB = 2**20


def all_launch(script, now, *operations, group=WORLD, node=0, **options):
    for rank in script.members[group]:
        graph = node and script.call(rank, now - 20 * US, graph=True)
        runs = [(operation, now, now + TOOK) for operation in operations]
        script.launch(rank, group, runs, graph=graph, node=node, **options)


def counts_of(result):
    """For each row: how many there were, and the mean time of those that have one."""
    assert result.report["unmatched"] == 0
    return {
        key: (row["count"], row["transfer_ns"] / row["timed"] if row["timed"] else None)
        for key, row in rows_of(result).items()
    }


@pytest.mark.parametrize(("version", "mask"), [(4, 31), (5, 31), (6, 4096 + 31), (7, 4096 + 31)])
def test_channels_are_not_asked_for_and_replays_between_eager_calls_are_matched(
    tmp_path, version, mask
):
    """Rank 2 uses no network in its replays, so NCCL reports none of them there."""
    script = job_of(3)
    script.communicator(OTHER, [0, 1])
    for now in range(MS, 16 * MS, 3 * MS):
        all_launch(script, now, collective("AllReduce", 7), node=1, network=True, group=OTHER)
        for rank in range(3):
            graph = script.call(rank, now + MS - 20 * US, graph=True)
            runs = [(collective("AllReduce", 2000), now + MS, now + MS + TOOK)]
            script.launch(rank, WORLD, runs, graph=graph, node=2, network=rank != 2)
        all_launch(script, now + 2 * MS, ALL_REDUCE, network=True, told_by=CALLBACKS)
    result = play_past(tmp_path, script, version)
    assert {row["mask"] for row in players_of(result)} == {mask}
    assert warnings_of(result) == []
    if version == 4:
        # It does not tell of captures, so rank 2's replays stay unknown and shift nothing.
        assert {key: row["count"] for key, row in rows_of(result).items()} == {
            ("allreduce", 28): 5,
            ("allreduce", 4000): 5,
        }
        assert result.report["unmatched"] == 10
    else:
        sizes = 28, 4000, 8000
        assert counts_of(result) == {("allreduce", size): (5, BY_KERNEL) for size in sizes}


def test_timing_is_asked_for_with_its_guard_and_warns_of_captures_before_2_31(tmp_path):
    def guard(env):
        command = ["sh", "-c", "echo ${NCCL_ALLGATHERV_ENABLE-unset}"]
        return trace(tmp_path, command, env=env, options=["-t", "nccl"]).stdout.strip()

    timing = {"CLUSTERTRACE_NCCL_TIMING": 1}
    settings = {}, timing, timing | {"NCCL_ALLGATHERV_ENABLE": 1}
    assert [guard(env) for env in settings] == ["unset", "0", "1"]
    for version, expected in (6, 1), (7, 0):
        script = job_of(2)
        all_launch(script, MS, ALL_REDUCE, node=1)
        (directory := tmp_path / str(version)).mkdir()
        result = play_past(directory, script, version, TIMED)
        assert counts_of(result) == {("allreduce", 4000): (1, TOOK)}
        assert ["before 2.31" in line for line in warnings_of(result)] == [True] * expected


def test_a_mistyped_wish_for_timing_is_refused(tmp_path):
    result = play_past(tmp_path, job_of(1), env=GPU_HOST | {"CLUSTERTRACE_NCCL_TIMING": "yes"})
    assert players_of(result)[0]["mask"] == 31
    assert "CLUSTERTRACE_NCCL_TIMING is 'yes'; set it to 1 or 0" in result.stderr


@pytest.mark.parametrize("version", [5, 6, 7])
def test_broadcasts_symmetric_memory_and_copy_engines_are_counted_and_matched(tmp_path, version):
    """NCCL reports symmetric kernels from version 7, and copy engines from 6."""
    symmetric = collective("AllReduce", 11, report="coll" if version == 7 else None)
    symmetric = symmetric._replace(method=("AGxLL_R", ""))
    script = job_of(2)
    for now in range(MS, 20 * MS, 10 * MS):
        all_launch(script, now, UNREPORTED_BROADCAST)
        all_launch(script, now + MS, ALL_REDUCE, UNREPORTED_BROADCAST)
        all_launch(script, now + 2 * MS, symmetric)
        all_launch(
            script, now + 3 * MS, collective("AllGather", 64, "ncclInt8", report="copy_coll")
        )
        all_launch(script, now + 4 * MS, collective("AlltoAll", 25, report="copy_coll"))
        all_launch(script, now + 5 * MS, collective("AllGather", 99, "ncclInt8"))
    result = play_past(tmp_path, script, version)
    assert counts_of(result) == {
        ("broadcast", 2000): (4, BY_KERNEL),
        ("allreduce", 4000): (2, BY_KERNEL),
        ("allreduce", 44): (2, BY_KERNEL),
        ("allgather", 128): (2, None),
        ("alltoall", 200): (2, None),
        ("allgather", 198): (2, BY_KERNEL),
    }
    algorithms = {e["args"]["bytes"]: e["args"].get("algorithm") for e in runs_of(result)}
    assert algorithms[128] == algorithms[200] == ("COPY_ENGINE" if version >= 6 else None)
    assert algorithms[44] == ("AGxLL_R" if version == 7 else None)


def test_a_non_blocking_communicator_has_each_operation_once_with_its_kernel(tmp_path):
    script = job_of(2)
    for now in range(MS, 10 * MS, 3 * MS):
        all_launch(script, now, ALL_REDUCE, told_by=3)
        for rank in 0, 1:
            runs = [(message(("Send", "Recv")[rank], 8, 1 - rank), now + MS, now + MS + TOOK)]
            script.launch(rank, WORLD, runs, told_by=3)
    result = play_past(tmp_path, script, killed=True)
    assert counts_of(result) == {("allreduce", 4000): (3, BY_KERNEL)}
    assert (len(result.timeline.slices("enqueue")), result.report["hangs"]) == (12, [])


def test_replays_that_cannot_be_told_apart_are_left_out_and_that_is_said(tmp_path):
    script = job_of(2)
    for rank in 0, 1:
        script.capture(rank, 1500, WORLD, [collective("AllReduce", 5)], node=9)
    all_launch(script, MS, ALL_REDUCE, node=1)
    result = play_past(tmp_path, script)
    assert result.report["collectives"] == []
    (warning,) = warnings_of(result)
    assert "in CUDA graphs are not counted" in warning


def test_replays_without_channel_events_are_counted_and_are_no_hang(tmp_path):
    """As NCCL 2.31 reports symmetric kernels."""
    script = job_of(2)
    for now in range(MS, 6 * MS, MS):
        all_launch(script, now, ALL_REDUCE, node=1, channels=False)
    result = play_past(tmp_path, script, env=TIMED | NO_KERNELS, killed=True)
    assert (counts_of(result), result.report["hangs"]) == ({("allreduce", 4000): (5, None)}, [])


def test_without_kernels_a_ring_is_timed_by_its_network_steps(tmp_path):
    script = job_of(2)
    all_launch(script, MS, ALL_REDUCE, network=True)
    all_launch(script, 2 * MS, collective("AllReduce", 1, method=("TREE", "LL")), network=True)
    result = play_past(tmp_path, script, env=NO_KERNELS)
    assert counts_of(result) == {("allreduce", 4000): (1, TOOK), ("allreduce", 4): (1, None)}


def test_operations_keep_their_kernels_when_correlation_ids_pass_32_bits(tmp_path):
    script = Script(1, first_correlation=2**32 - 3)
    script.communicator(WORLD, [0])
    for now in range(MS, 7 * MS, MS):
        all_launch(script, now, ALL_REDUCE)
    runs = runs_of(play_past(tmp_path, script))
    assert [event["end"] - event["start"] for event in runs] == [BY_KERNEL] * 6
    assert runs[-1]["args"]["correlation"] > 2**32


SHRUNK = {
    "halves at once": ([[0, 1], [2, 3]], 0, True),
    "one after another": ([[0, 1, 2], [0, 2, 3]], 10 * MS, True),
    "much later": ([[0, 2], [1, 3]], 2 * S, True),
    "interleaved at once": ([[0, 2], [1, 3]], 0, False),
}


@pytest.mark.parametrize("case", SHRUNK)
def test_communicators_that_share_an_id_are_matched_only_if_they_can_be_told_apart(tmp_path, case):
    children, apart_ns, is_clear = SHRUNK[case]
    script = job_of(4)
    for number, members in enumerate(children):
        script.communicator(OTHER + number, members, MS + number * apart_ns, shared_id=99)
        for now in range(3 * S, 3 * S + 3 * MS, MS):
            all_launch(script, now + number * 400 * US, ALL_REDUCE, group=OTHER + number)
    result = play_past(tmp_path, script)
    matched = Counter(
        tuple(sorted(e["rank"] for e in match)) for match in result.timeline.matches()
    )
    assert matched == ({tuple(members): 3 for members in children} if is_clear else {})
    assert ["shrunk" in line for line in warnings_of(result)] == [True] * (not is_clear)


STEP_BYTES, STEP_NS = 2**17, 10 * US


def steps_from(now, count, step_ns=STEP_NS, stall_ns=0):
    """Up to 8 are posted ahead, and go one after another. The third takes `stall_ns` longer."""
    ends = [now + (n + 1) * step_ns + stall_ns * (n >= 2) for n in range(count)]
    starts = [now, *ends]
    return [(starts[max(n - 7, 0)], starts[n], starts[n], ends[n]) for n in range(count)]


def test_steps_are_sampled_and_their_bytes_stay_exact(tmp_path):
    """Collectives that recur, with uneven steps; long ones that do not; and messages."""
    chance, script, now, total, steps = random.Random(1), job_of(2), MS, 0, 0
    uneven = {items: [chance.randrange(70_000, STEP_BYTES) for _ in range(12)] for items in (1, 2)}
    work = [(collective("AllReduce", 1 + n % 2), uneven[1 + n % 2]) for n in range(300)]
    for items in range(1000, 1012):
        last_round = [chance.randrange(STEP_BYTES) for _ in range(4)]
        work.append((collective("AllReduce", items), [STEP_BYTES] * 300 + last_round))
        work.append((message("Send", items, 1), [STEP_BYTES] * 300 + last_round[:1]))
    # One whose steps are uneven throughout, as those of PAT are.
    work.append((collective("AllGather", 1, method=("PAT", "SIMPLE")), uneven[1] * 30))
    for operation, sizes in work:
        (name,), _ = script.enqueue(0, now, WORLD, [operation])
        script.send_steps(0, WORLD, name, 0, 1, sizes, steps_from(now + US, len(sizes)))
        now, total, steps = now + len(sizes) * STEP_NS + MS, total + sum(sizes), steps + len(sizes)
    result = play_past(tmp_path, script)
    sends = result.timeline.slices("network send")
    assert [(e["args"]["bytes"], e["args"]["calls"]) for e in sends] == [
        (sum(sizes), len(sizes)) for _, sizes in work
    ]
    (link,) = result.report["rank_links"]
    assert (link["bytes"], link["basis"]) == (total, "measured")
    assert link["bytes_per_s"] == pytest.approx(total / (steps * STEP_NS) * 1e9, rel=0.1)
    # Two are the starts of a step and of its twin that is received, which always come.
    assert players_of(result)[0]["callbacks"] / steps < 3.6


@pytest.mark.parametrize(("steps", "slow"), [(1, []), (16, []), (16, [(0, 1)])])
def test_a_late_receiver_makes_no_link_slow_and_hides_none(tmp_path, steps, slow):
    """Rank 2 comes 200 ms late to a ring exchange, which holds up rank 1, and behind it rank 0."""
    script, size = job_of(4), 2**20
    for now in range(MS, 3 * S, S):
        for rank in range(4):
            start = now + 200 * MS * (rank == 2)
            exchange = message("Send", 1, (rank + 1) % 4), message("Recv", 1, (rank - 1) % 4)
            name, _ = script.launch(rank, WORLD, [(m, start, now + 600 * MS) for m in exchange])
            step_ns = 20 * MS if (rank, rank + 1) in slow else 100 * US
            times = steps_from(start, steps, step_ns, 200 * MS * (rank < 2))
            if (rank, steps) == (1, 1):
                times = [(start, start, start, start + 200 * MS)]
            script.send_steps(rank, WORLD, name, 0, (rank + 1) % 4, size, times)
    result = play_past(tmp_path, script)
    assert slow_links(result) == slow
    assert set(link_bytes(result).values()) == {3 * steps * size}
    bases = {link["src"]: link["basis"] for link in result.report["rank_links"]}
    assert (bases[1], bases[2], bases[3]) == ("lower_bound", "measured", "measured")


@pytest.mark.unsanitized("the sanitizers have heaps of their own")
@pytest.mark.parametrize(("aborted", "most_bytes"), [(False, MIB), (True, 20 * MIB)])
def test_memory_is_bounded_over_many_communicators(tmp_path, aborted, most_bytes):
    """Each has a capture, a collective and a message. All is on one thread, which never ends."""

    def heap_after(repeats):
        script = Script(1)
        script.communicator(WORLD, [0])
        script.members[WORLD] = [0, 1]
        script.replay(0, MS, WORLD, [ALL_REDUCE], node=1)
        operations = [ALL_REDUCE, message("Send", 1, 1)]
        names, _ = script.enqueue(0, MS, WORLD, operations)
        for name, operation in zip(names, operations, strict=True):
            script.use_network(0, WORLD, operation, name, MS, MS, None if aborted else MS)
        script.add(0, MS, "finalize", WORLD)
        script.add(0, MS, "repeat", repeats)
        script.lines[0] = [(time, "0" + line[1:]) for time, line in script.lines[0]]
        script.save(tmp_path)
        player = [need(PROGRAMS / "nccl_player"), 5]
        result = trace(tmp_path, player, 1, GPU_HOST, ["-t", "nccl", "--paused"])
        return players_of(result)[0]["heap_bytes"]

    assert heap_after(100_000 if aborted else 30_000) - heap_after(1) < most_bytes


def all_to_all(ranks):
    return [message(way, 8, peer) for peer in range(ranks) for way in ("Send", "Recv")]


def skip_all_to_all(script):
    for rank in 0, 1, 3:
        script.launch_for_ever(rank, STUCK_AT, WORLD, all_to_all(4), network=True)


def skip_all_to_all_within_a_host(script):
    for rank in 0, 1, 3:
        script.launch_for_ever(rank, STUCK_AT, WORLD, all_to_all(4))


def skip_broadcast(script):
    for rank in 0, 1, 3:
        script.launch_for_ever(rank, STUCK_AT, WORLD, [UNREPORTED_BROADCAST])


def skip_replay(script):
    all_launch(script, 50 * MS, ALL_REDUCE, node=1, network=True)
    all_launch(script, 60 * MS, ALL_REDUCE, network=True)
    for rank in 0, 1, 3:
        script.launch_for_ever(rank, STUCK_AT, WORLD, [ALL_REDUCE], network=True, node=1)


def skip_first_exchange(script):
    for rank in 0, 1, 3:
        script.enter_group(rank, STUCK_AT, WORLD, all_to_all(4))


def skip_first_exchange_without_blocking(script):
    for rank in 0, 1, 3:
        outer, _ = script.enter_group(rank, STUCK_AT, WORLD, all_to_all(4))
        script.add(rank, STUCK_AT, "stop", outer)


def skip_first_collective(script):
    for rank in 0, 1, 3:
        script.enter_group(rank, STUCK_AT, WORLD, [collective("AllGather", 1)])


def skip_behind_kernels_that_cupti_holds_back(script):
    for now in 50 * MS, 60 * MS:
        script.launch(2, WORLD, [(ALL_REDUCE, now, now + TOOK)])
        for rank in 0, 1, 3:
            script.enqueue(rank, now, WORLD, [ALL_REDUCE])
    script.enqueue(0, 70 * MS, WORLD, [message("Send", 1, 1)])
    script.enqueue(1, 70 * MS, WORLD, [message("Recv", 1, 0)])
    for now in STUCK_AT, STUCK_AT + MS:
        for rank in 0, 1, 3:
            script.launch_for_ever(rank, now, WORLD, [ALL_REDUCE])


def block_stream(script, operation=ALL_REDUCE):
    for rank in range(4):
        script.launch_for_ever(rank, STUCK_AT, WORLD, [operation], rank != 2, network=True)
        script.launch_for_ever(rank, STUCK_AT + MS, WORLD, [operation], False, network=True)


def block_stream_in_a_tree(script):
    block_stream(script, collective("AllReduce", 1, method=("TREE", "LL")))


# The operations that ranks 0, 1 and 3 wait in, the cause, and whether that is certain.
HANGS = {
    skip_all_to_all: (["recv", "send"], "never_called", True),
    skip_all_to_all_within_a_host: (["recv", "send"], "never_called", False),
    skip_broadcast: (["broadcast"], "never_called", False),
    skip_replay: (["allreduce"], "never_called", True),
    skip_first_exchange: (["GroupEnd"], "never_called", True),
    skip_first_exchange_without_blocking: (["GroupEnd"], "never_called", True),
    skip_first_collective: (["allgather"], "never_called", True),
    skip_behind_kernels_that_cupti_holds_back: (["allreduce"], "never_called", False),
    block_stream: (["allreduce"], "not_started", True),
    block_stream_in_a_tree: (["allreduce"], "not_started", False),
}


def hang_after_warming_up(directory, plant, env=GPU_HOST):
    script = job_of(4)
    all_launch(script, MS, ALL_REDUCE, network=True)
    plant(script)
    return play_past(directory, script, env=env, killed=True).report


@pytest.mark.parametrize("plant", HANGS, ids=lambda plant: plant.__name__)
def test_rank_2_is_the_only_culprit(tmp_path, plant):
    report = hang_after_warming_up(tmp_path, plant)
    ops, cause, certain = HANGS[plant]
    assert outline(report) == [(op, cause, [0, 1, 3], [2]) for op in ops]
    assert ({row["certain"] for row in report["hangs"]}, report["culprit_ranks"]) == (
        {certain},
        [2],
    )


def test_a_blocked_stream_is_the_only_culprit_of_an_all_to_all(tmp_path):
    def plant(script):
        for rank in range(4):
            script.launch_for_ever(rank, STUCK_AT, WORLD, all_to_all(4), rank != 2, network=True)

    report = hang_after_warming_up(tmp_path, plant)
    assert outline(report) == sorted(
        (op, "not_started", [rank], [2]) for op in ("send", "recv") for rank in (0, 1, 3)
    )
    assert report["culprit_ranks"] == [2]


@pytest.mark.parametrize("network", [True, False])
def test_mismatches_and_cycles_are_found_without_channels(tmp_path, network):
    script = Script(7)
    for group, members in enumerate([[0, 1, 2], [3, 4], [5, 6], [5, 6]], 1):
        script.communicator(group, members)
        all_launch(script, group * MS, ALL_REDUCE, group=group, network=network)

    def stick(rank, *launches):
        for behind, (group, operation) in enumerate(launches):
            now = STUCK_AT + behind * MS
            script.launch_for_ever(rank, now, group, [operation], not behind, network)

    for rank in range(3):
        stick(rank, (1, collective("AllGather", 1) if rank == 1 else ALL_REDUCE))
    for rank, peer in (3, 1), (4, 0):
        stick(rank, (2, message("Send", MIB, peer)), (2, message("Recv", MIB, peer)))
    for rank, groups in (5, (3, 4)), (6, (4, 3)):
        stick(rank, *((group, ALL_REDUCE) for group in groups))
    report = play_past(tmp_path, script, killed=True).report
    assert outline(report) == [
        ("allgather", "mismatch", [1], [0, 2]),
        ("allreduce", "cycle", [5], [6]),
        ("allreduce", "cycle", [6], [5]),
        ("allreduce", "mismatch", [0, 2], [1]),
        ("send", "cycle", [3], [4]),
        ("send", "cycle", [4], [3]),
    ]
    assert report["culprit_ranks"] == [1, 3, 4, 5, 6]


def test_a_rank_alone_on_its_host_is_blamed_for_skipping_the_first_replay(tmp_path):
    script = job_of(2)
    script.capture(1, 2000, WORLD, [ALL_REDUCE], node=1)
    script.launch_for_ever(0, MS, WORLD, [ALL_REDUCE], network=True, node=1)
    report = play_past(tmp_path, script, killed=True, ranks_per_host=1).report
    assert outline(report) == [("allreduce", "never_called", [0], [1])]


def test_a_stall_in_a_replay_blames_no_rank_that_uses_no_network(tmp_path):
    def plant(script):
        for rank in range(4):
            graph = script.call(rank, 49 * MS, graph=True)
            runs = [(ALL_REDUCE, 50 * MS, 51 * MS)]
            script.launch(rank, WORLD, runs, graph=graph, node=1, network=rank < 2)
            script.launch_for_ever(rank, STUCK_AT, WORLD, [ALL_REDUCE], network=rank < 2, node=1)

    report = hang_after_warming_up(tmp_path, plant)
    assert outline(report) == [("allreduce", "stalled", [0, 1], [])]
    (hang,) = report["hangs"]
    assert not hang["certain"] and "whether the GPU has started it on ranks 2-3" in hang["detail"]


def test_launches_that_end_together_lead_back_to_the_rank_that_is_missing(tmp_path):
    """Rank 0 waits for rank 3, and each of the others for the one before it in one launch."""

    def plant(script):
        for rank in range(3):
            exchange = [message("Recv", 8, (rank - 1) % 4), message("Send", 8, rank + 1)]
            script.launch_for_ever(rank, STUCK_AT, WORLD, exchange[: 1 if rank == 2 else 2])

    report = hang_after_warming_up(tmp_path, plant, TIMED)
    assert outline(report) == [
        ("recv", "never_called", [0], [3]),
        ("recv", "waits_elsewhere", [1], [0]),
        ("recv", "waits_elsewhere", [2], [1]),
    ]
    assert report["culprit_ranks"] == [3]


@pytest.mark.parametrize("recovers", [False, True])
def test_an_aborted_collective_is_a_hang_unless_the_job_recovered(tmp_path, recovers):
    script = job_of(2)
    script.launch(0, WORLD, [(ALL_REDUCE, MS, 7 * S)])
    if recovers:
        script.communicator(OTHER, [0, 1], 8 * S)
        all_launch(script, 9 * S, ALL_REDUCE, group=OTHER)
    expected = [] if recovers else [("allreduce", "never_called", [0], [1])]
    assert outline(play_past(tmp_path, script).report) == expected
