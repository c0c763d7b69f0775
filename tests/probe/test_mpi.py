"""Real Open MPI programs on one host. Each checks its own results while it is traced."""

import os
import signal
import sys
from collections import Counter

import pytest

from harness import (
    GPUAGENT,
    PROGRAMS,
    ROOT,
    STOP_NODE_AGENT,
    Traced,
    growing_report,
    lines_starting,
    mpirun,
    need,
    need_program,
    run,
    start,
    trace,
    traced,
    wait_until,
)

UCX_CRASHES = pytest.mark.unsanitized(
    "UCX crashes under that runtime, even untraced", only="thread"
)


@pytest.fixture(params=["ob1", pytest.param("ucx", marks=UCX_CRASHES)])
def layer(request):
    return request.param


@pytest.fixture
def case(tmp_path, layer):
    """Runs a case of a test program, which must leave nothing lost, open or unmatched."""

    def run_case(program, *arguments, ranks=2):
        result = trace(tmp_path, [need(PROGRAMS / program), *arguments], ranks=ranks, layer=layer)
        assert result.report["unmatched"] == 0
        assert all(row["lost"] == 0 for row in result.report["ranks"])
        assert not [event for event in result.timeline.slices() if "unfinished" in event["args"]]
        return result

    return run_case


def messages(result):
    """As (source, destination, bytes), once each has been checked to be consistent."""
    arrows = {(id(tail), id(head)) for tail, head in result.timeline.flows()}
    found = []
    for send, receive in result.timeline.messages():
        assert (id(send), id(receive)) in arrows
        assert send["start"] <= receive["end"]
        for event in send, receive:
            assert (event["args"]["src"], event["args"]["dst"]) == (send["rank"], receive["rank"])
        found.append((send["rank"], receive["rank"], send["args"]["bytes"]))
    return sorted(found)


def test_every_mode_of_sending_is_one_slice_named_by_its_function(case):
    result = case("mpi_messages", "send_modes")
    pairs = sorted(result.timeline.messages(), key=lambda pair: pair[0]["args"]["bytes"])
    modes = ["Send", "Ssend", "Rsend", "Bsend", "Isend", "Issend", "Irsend", "Ibsend"]
    assert [send["name"] for send, _ in pairs] == [f"MPI_{mode}" for mode in modes]
    assert [receive for _, receive in pairs] == result.timeline.slices("MPI_Irecv")
    assert messages(result) == [(0, 1, size) for size in range(1, 9)]
    assert ["first_contact" in send["args"] for send, _ in pairs] == [True] + [False] * 7
    assert [(link["bytes"], link["transfers"]) for link in result.report["links"]] == [(36, 8)]


def test_every_wait_and_test_call_completes_its_requests(case):
    result = case("mpi_messages", "completions")
    sizes = [n + (0 if n % 40 % 8 else 200000) for n in range(16 * 40)]
    assert messages(result) == [(0, 1, size) for size in sorted(sizes)]
    names = {event["name"] for event in result.timeline.slices(rank=1)}
    ways = {f"MPI_{verb}{what}" for verb in ("Wait", "Test") for what in ("", "all", "any", "some")}
    assert ways <= names


@pytest.mark.parametrize("name", ["small_sends", "small_sends_in_threads"])
def test_sends_that_share_a_request_handle_end_with_their_own_call(case, name):
    result = case("mpi_messages", name)
    sizes = Counter(size for source, _, size in messages(result) if source == 0)
    assert sizes == {n: 17 * (4 if "threads" in name else 1) for n in range(1, 9)}
    for rank in 0, 1:
        (barrier,) = result.timeline.slices("MPI_Barrier", rank=rank)
        assert (
            max(e["end"] for e in result.timeline.slices("MPI_Isend", rank=rank)) < barrier["end"]
        )


def test_a_request_that_is_completed_past_the_wrappers_ends_and_shifts_no_pairing(case):
    result = case("mpi_messages", "unseen_waits")
    assert messages(result) == [(0, 1, size) for size in range(1, 21)]


@pytest.mark.parametrize("seed", [1, 2])
def test_wildcard_receives_pair_rightly_in_whatever_order_they_complete(case, seed):
    result = case("mpi_messages", "wildcards", seed, ranks=4)
    sent = [(rank, 0, 1 + i + 13 * rank) for rank in (1, 2, 3) for i in range(13)]
    assert messages(result) == sorted(sent * 30)


def test_a_receive_that_overtakes_a_wildcard_gets_the_later_message(case):
    result = case("mpi_messages", "overtaking")
    got = {receive["name"]: send["args"]["bytes"] for send, receive in result.timeline.messages()}
    assert got == {"MPI_Irecv": 10, "MPI_Recv": 20}
    assert result.timeline.slices("MPI_Irecv")[0]["args"]["cancelled"] is True


def test_cancelled_receives_shift_no_pairing(case):
    assert messages(case("mpi_messages", "cancelling")) == [(0, 1, n) for n in (1, 2, 3)]


def test_a_receive_that_is_never_awaited_holds_no_later_one_back(tmp_path, layer):
    result = trace(
        tmp_path, [need(PROGRAMS / "mpi_messages"), "never_awaited"], 2, check=False, layer=layer
    )
    assert messages(result) == [(0, 1, size) for size in range(2, 101)]


def test_sendrecv_is_one_call_and_two_messages(case):
    result = case("mpi_messages", "exchanges", ranks=3)
    sizes = {r: [100 + r, 100, 200000 + r, 200000] + [7] * (r < 2) for r in range(3)}
    assert messages(result) == sorted((r, (r + 1) % 3, n) for r in sizes for n in sizes[r])
    assert len(result.timeline.slices("MPI_Sendrecv")) == 9


def test_persistent_requests_are_a_message_at_each_start(case):
    result = case("mpi_messages", "persistent")
    assert Counter(messages(result)) == {(r, 1 - r, n): 5 for r in (0, 1) for n in (11, 12)}


def test_matched_probes_choose_their_message_before_it_is_received(case):
    result = case("mpi_messages", "probes")
    got = {receive["name"]: send["args"]["bytes"] for send, receive in result.timeline.messages()}
    assert got == {"MPI_Mrecv": 1, "MPI_Imrecv": 2, "MPI_Recv": 3}


def test_fruitless_polls_are_folded_and_still_counted(case):
    polls = case("mpi_messages", "polling", 50000, ranks=1).timeline.slices("MPI_Iprobe")
    assert sum(event["args"].get("calls", 1) for event in polls) == 50000
    assert any(event["args"].get("calls", 1) > 1 for event in polls)


def test_a_derived_datatype_counts_its_payload_not_its_extent(case):
    assert messages(case("mpi_messages", "datatypes")) == [(0, 1, 3 * 10 * 2 * 8)]


def test_failed_calls_return_their_errors_and_shift_no_pairing(case):
    result = case("mpi_messages", "errors")
    assert messages(result) == [(0, 1, 30), (0, 1, 31), (0, 1, 32)]
    assert len([event for event in result.timeline.slices(rank=0) if "error" in event["args"]]) == 3


def test_threads_that_communicate_at_once_are_all_matched(case):
    result = case("mpi_messages", "threads")
    assert messages(result) == [(r, 1 - r, n) for r in (0, 1) for n in range(1, 801)]


def test_waiting_and_transfer_make_up_a_receive(case):
    result = case("mpi_messages", "ping_pong", 200)
    waited = Counter()
    for send, receive in result.timeline.messages():
        assert receive["args"]["wait_ns"] == max(send["start"] - receive["start"], 0)
        assert receive["args"]["transfer_ns"] == receive["end"] - max(
            send["start"], receive["start"]
        )
        for event in send, receive:
            waited[event["rank"]] += event["args"]["wait_ns"]
    assert {row["rank"]: row["wait_ns"] for row in result.report["ranks"]} == waited


def test_lost_events_leave_their_partners_unmatched_and_shift_no_pairing(tmp_path):
    # Rank 0's ring is too small for what comes while the node agent is stopped.
    script = 'exec "$0" --ring-size $((OMPI_COMM_WORLD_RANK * 32768 + 256))K sh -c "$@"'
    command = [*mpirun(2), "sh", "-c", script, GPUAGENT, f'{STOP_NODE_AGENT}; exec "$0" "$@"']
    with start(
        [*command, need(PROGRAMS / "mpi_messages"), "ping_pong_twice", 20000], tmp_path
    ) as job:
        assert job.stdout.readline() == "paused\n"
        os.kill(int((tmp_path / "agent.pid").read_text()), signal.SIGCONT)
        wait_until(lambda: (growing_report(tmp_path) or {}).get("matches"))
        result = Traced(tmp_path, 0, *job.communicate("\n"))

    assert [row["lost"] > 15000 for row in result.report["ranks"]] == [True, False]
    ends = [event for event in result.timeline.slices() if "op" in event["args"]]
    assert result.report["unmatched"] == len(ends) - 2 * len(messages(result)) > 15000
    late = [pair for pair in result.timeline.messages() if pair[0]["args"]["seq"] >= 10000]
    assert sorted(receive["args"]["bytes"] for _, receive in late) == list(range(1, 11))


def test_every_collective_is_matched_with_its_size(case):
    result = case("mpi_collectives", "every_operation", ranks=4)
    items = {
        "barrier": [0],
        "broadcast": [5],
        "reduce": [6],
        "allreduce": [7],
        "scan": [8],
        "exscan": [9],
        "reduce_scatter": [12, 10],
        "gather": [16, 10],
        "scatter": [20, 10],
        "allgather": [24, 10],
        "alltoall": [28, 10, 16],
    }
    rows = result.report["collectives"]
    assert {(row["op"], row["bytes"]): row["count"] for row in rows} == {
        (op, 4 * count): 2 for op in items for count in items[op]
    }
    assert {(row["group"], row["ranks"]) for row in rows} == {("world", 4)}
    assert result.report["links"] == []
    for match in result.timeline.matches():
        assert len({event["name"] for event in match}) == 1
        assert sorted(event["rank"] for event in match) == [0, 1, 2, 3]
    assert len(result.timeline.flows()) == 3 * 34


def test_bus_bandwidth_follows_nccl_tests_and_leaves_out_waiting(case):
    result = case("mpi_collectives", "every_operation", ranks=4)
    factors = {"allreduce": 1.5, "allgather": 0.75, "reduce_scatter": 0.75, "alltoall": 0.75}
    times = Counter()
    for match in result.timeline.matches():
        key = match[0]["args"]["op"], max(event["args"]["bytes"] for event in match)
        times[key] += max(e["end"] for e in match) - max(e["start"] for e in match)
    for row in result.report["collectives"]:
        if row["bytes"]:
            rate = 2 * row["bytes"] / times[row["op"], row["bytes"]] * 1e9
            assert row["alg_bytes_per_s"] == pytest.approx(rate, abs=1)
            assert row["bus_bytes_per_s"] == pytest.approx(rate * factors.get(row["op"], 1), abs=1)


def test_neighbourhood_collectives_count_their_neighbours(case):
    rows = case("mpi_collectives", "neighbours", ranks=4).report["collectives"]
    assert {(row["op"], row["bytes"], row["count"]) for row in rows} == {
        ("neighbor_allgather", 24, 2),
        ("neighbor_alltoall", 40, 2),
    }


def test_new_communicators_are_told_apart_and_name_world_ranks(case):
    result = case("mpi_collectives", "communicators", ranks=4)
    assert messages(result) == sorted(
        [(2, 0, 4), (3, 1, 4), (2, 0, 8), (3, 1, 8), (3, 1, 12), (3, 1, 16), (0, 3, 20), (0, 3, 24)]
    )
    rows = result.report["collectives"]
    assert len({row["group"] for row in rows}) == len(rows) == 8
    assert result.timeline.slices("MPI_Comm_create", rank=0)[0]["args"]["members"] == "3,0-1"


def test_an_intercommunicator_joins_its_two_sides(case):
    result = case("mpi_collectives", "intercommunicator", ranks=4)
    assert messages(result) == [(1, 3, 4), (3, 2, 12)]
    rows = result.report["collectives"]
    assert {(row["op"], row["ranks"], row["bytes"]) for row in rows} == {
        ("broadcast", 4, 8),
        ("allreduce", 4, 12),
    }


def test_a_one_sided_call_lasts_until_it_is_synchronised_and_has_a_slice_on_its_target(case):
    timeline = case("mpi_one_sided", "epochs", ranks=3).timeline
    expected = {
        1: ("Fetch_and_op", "Win_unlock_all"),
        2: ("Get", "Win_fence"),
        3: ("Put", "Win_fence"),
        4: ("Get", "Win_flush_local"),
        5: ("Put", "Win_unlock"),
        6: ("Accumulate", "Win_flush"),
        7: ("Get_accumulate", "Win_flush"),
        8: ("Rget", "Wait"),
        9: ("Rput", "Win_unlock_all"),
        10: ("Get", "Win_complete"),
    }
    found = []
    for tail, head in timeline.flows():
        if tail["args"]["op"] not in ("get", "put"):
            continue
        origin, target = (head, tail) if tail["args"]["op"] == "get" else (tail, head)
        call, closer = expected[origin["args"]["bytes"] // 4]
        assert origin["name"] == f"MPI_{call}"
        assert origin["cat"] == ("remote_fetch" if origin is head else "mpi")
        assert target["args"]["derived"] and target["rank"] == (origin["rank"] + 1) % 3
        assert target["args"]["match"] == origin["args"]["match"]
        closers = timeline.slices(f"MPI_{closer}", rank=origin["rank"])
        if origin["end"] - origin["start"] != origin["args"]["call_ns"]:
            assert origin["end"] in [event["end"] for event in closers]
        found.append((origin["rank"], origin["args"]["bytes"] // 4))
    releases = timeline.slices("MPI_Win_unlock")
    assert sorted((e["rank"], e["args"]["dst"]) for e in releases) == [(0, 1), (1, 2), (2, 0)]
    assert sorted(found) == [(rank, items) for rank in range(3) for items in expected]


def test_an_abort_leaves_a_timeline_with_the_calls_that_never_returned(tmp_path, layer):
    result = trace(
        tmp_path, [need(PROGRAMS / "mpi_messages"), "aborting"], ranks=2, check=False, layer=layer
    )
    assert result.returncode == 9
    unfinished = {e["name"] for e in result.timeline.slices() if "unfinished" in e["args"]}
    assert {"MPI_Sendrecv", "MPI_Abort"} <= unfinished
    assert [row["end"] for row in result.report["ranks"]] == ["signal", "exit"]
    assert result.report["unmatched"] == 1


def test_a_program_behind_a_shell_script_is_traced(tmp_path):
    script = tmp_path / "job.sh"
    script.write_text(f'#!/bin/sh\nls / | wc -l\n"{need(PROGRAMS / "mpi_messages")}" "$@"\ntrue\n')
    script.chmod(0o755)
    assert messages(trace(tmp_path, [script, "datatypes"], ranks=2)) == [(0, 1, 480)]


def test_a_launcher_inside_gpuagent_is_no_rank(tmp_path):
    result = trace(tmp_path, [*mpirun(2), need(PROGRAMS / "mpi_messages"), "datatypes"])
    assert messages(result) == [(0, 1, 480)]
    assert [row["end"] for row in result.report["ranks"]] == ["exit", "exit"]


MPI4PY = """
from concurrent.futures import ThreadPoolExecutor
import numpy
from mpi4py import MPI
world = MPI.COMM_WORLD
def talk(tag):
    if world.rank == 0:
        world.send("x" * 100 * tag, dest=1, tag=tag)
    else:
        assert len(world.recv(tag=tag)) == 100 * tag
list(ThreadPoolExecutor(3).map(talk, [1, 2, 3]))
total = numpy.ones(1000)
world.Allreduce(MPI.IN_PLACE, total)
assert total[0] == 2
"""


def test_a_threaded_mpi4py_program_is_traced(tmp_path, layer):
    need(PROGRAMS / "mpi_messages")
    pytest.importorskip("mpi4py")
    result = trace(tmp_path, [sys.executable, "-c", MPI4PY], ranks=2, layer=layer)
    assert sorted(send["args"]["tag"] for send, _ in result.timeline.messages()) == [1, 2, 3]
    assert [(row["op"], row["bytes"]) for row in result.report["collectives"]] == [
        ("allreduce", 8000)
    ]
    assert result.report["unmatched"] == 0


FORTRAN = """
program ranks
  use %s
  integer :: rank, total, status
  call MPI_Init(status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
  call MPI_Allreduce(rank + 1, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, status)
  if (total /= 3) stop 1
  call MPI_Finalize(status)
end program
"""


@pytest.mark.parametrize("module", ["mpi", "mpi_f08"])
def test_a_fortran_program_runs_on_with_one_warning(tmp_path, module):
    need(PROGRAMS / "mpi_messages")
    (tmp_path / "ranks.f90").write_text(FORTRAN % module)
    run([need_program("mpif90.openmpi"), "ranks.f90", "-o", "ranks"], tmp_path)
    result = trace(tmp_path, ["./ranks"], ranks=2)
    (warning,) = lines_starting("warning: MPI calls are not traced", result.stderr)
    assert "Fortran" in warning
    assert [row["events"] for row in result.report["ranks"]] == [0, 0]


@pytest.mark.parametrize("name", ["exchanges", "completions"])
@pytest.mark.unsanitized("MPICH crashes under that runtime, even untraced", only="thread")
def test_an_mpich_program_runs_on_with_one_warning(tmp_path, name):
    need(PROGRAMS / "mpi_messages")
    source = ROOT / "tests/programs/mpi_messages.c"
    run([need_program("mpicc.mpich"), "-w", f"-I{ROOT}", source, "-o", "program"], tmp_path)
    command = [need_program("mpirun.mpich"), "-np", "2", GPUAGENT, "./program", name]
    result = traced(tmp_path, run(command, tmp_path, env={"UCX_TLS": "self,posix"}))
    (warning,) = lines_starting("warning: MPI calls are not traced", result.stderr)
    assert "MPICH" in warning
    assert [(row["events"], row["end"]) for row in result.report["ranks"]] == [(0, "exit")] * 2
