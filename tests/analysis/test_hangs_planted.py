"""Hangs in written timelines: what is too large, too rare or too exact to make with a real job."""

import json
import random

import pytest

from harness import COLLECTOR, run
from hung_job import hang_of, outline
from planted_hang import END, WORLD, PlantedHang


def answer_of(job, directory):
    return json.loads(run([COLLECTOR, "hang", job.save(directory), "--format=json"]).stdout)


def without_rank_2():
    job = PlantedHang(3)
    for rank in range(3):
        job.collective(rank, 0, start=10, end=11)
    for rank in 0, 1:
        job.collective(rank, 1, start=20)
    return job


@pytest.mark.parametrize(
    ("name", "start", "end", "certain"),
    [
        ("lost events", 2, 5, True),
        ("lost events", 15, 25, False),
        ("capture 1", 5, END, True),
        ("capture 1", 5, 30, False),
        ("capture 2", 40, END, False),
    ],
)
def test_a_rank_is_blamed_with_certainty_only_if_its_call_would_have_been_recorded(
    tmp_path, name, start, end, certain
):
    job = without_rank_2()
    job.add(2, name, "clustertrace", start, end)
    (hang,) = answer_of(job, tmp_path)["hangs"]
    assert (hang["cause"], hang["missing_ranks"], hang["certain"]) == ("never_called", [2], certain)
    assert ("not certain" in hang["detail"]) != certain


@pytest.mark.parametrize("members", ["1,4,7,10", "1-10:3", "10-1:3", "7-1:3,10"])
def test_a_member_that_recorded_nothing_is_known_from_the_others_lists(tmp_path, members):
    job, group = PlantedHang(12), "0000000000020000"
    for rank in 1, 7:
        job.add(rank, "MPI_Comm_split", start=1, end=2, new_group=group, members=members)
        job.add(rank, "MPI_Barrier", start=20, op="barrier", group=group, group_size=4, seq=0)
    assert hang_of(answer_of(job, tmp_path), 1)["missing_ranks"] == [4, 10]


def test_a_later_number_shows_that_a_rank_made_a_call_that_was_not_recorded(tmp_path):
    job = without_rank_2()
    job.collective(2, 2, start=40, end=41)
    assert hang_of(answer_of(job, tmp_path), 0)["missing_ranks"] == []


def test_a_call_whose_end_was_lost_is_no_hang_once_its_rank_has_gone_on(tmp_path):
    job = PlantedHang(2)
    job.collective(0, 0, start=10)
    job.collective(1, 0, start=10, end=11)
    for rank in 0, 1:
        job.collective(rank, 1, start=12, end=13)
    assert answer_of(job, tmp_path)["hangs"] == []


@pytest.mark.parametrize(("arrival", "hangs"), [(END - 4.9, 0), (END - 5.1, 1)])
def test_the_five_seconds_count_from_the_last_arrival(tmp_path, arrival, hangs):
    job = without_rank_2()
    job.collective(2, 1, start=arrival)
    assert [row["cause"] for row in answer_of(job, tmp_path)["hangs"]] == ["stalled"] * hangs


def test_a_thread_that_listens_while_its_rank_works_is_no_hang(tmp_path):
    job = PlantedHang(2)
    job.receive(0, None)
    assert outline(answer_of(job, tmp_path)) == [("recv", "never_called", [0], [1])]
    for rank in 0, 1:
        job.collective(rank, 0, start=END - 2, end=END - 1)
    assert answer_of(job, tmp_path)["hangs"] == []


def die(job, rank, time):
    job.ranks[rank] |= {"end": "signal", "end_code": 6, "heard_ns": time * 10**9}
    for event in job.events:
        if event["pid"] == rank + 1 and event["args"].get("unfinished"):
            event["dur"] = time * 1e6 - event["ts"]


def test_ranks_that_their_watchdogs_kill_are_not_the_cause(tmp_path):
    job = without_rank_2()
    for rank in 0, 1:
        die(job, rank, 50)
    answer = answer_of(job, tmp_path)
    assert outline(answer) == [("allreduce", "never_called", [0, 1], [2])]
    assert answer["hangs"][0]["waited_ns"] == 30 * 10**9


def test_a_rank_that_dies_inside_a_collective_is_its_cause(tmp_path):
    job = without_rank_2()
    job.collective(2, 1, start=20)
    die(job, 2, 21)
    assert outline(answer_of(job, tmp_path)) == [("allreduce", "dead_process", [0, 1], [2])]


def test_a_node_that_never_returned_is_silent_and_not_blamed_for_not_calling(tmp_path):
    job = without_rank_2()
    job.ranks[2] |= {"end": "lost", "heard_ns": 15 * 10**9}
    answer = answer_of(job, tmp_path)
    assert outline(answer) == [("allreduce", "silent_node", [0, 1], [2])]
    assert answer["culprit_ranks"] == []


def add_any_call(job, chance, number):
    """Whether or not a program could make it."""
    rank, peer = chance.randrange(6), chance.randrange(7)
    op = chance.choice(["send", "recv", "probe", "get", "allreduce", "broadcast", "none"])
    start = 1 + number * 0.7
    args = {"op": op, "group": chance.choice([WORLD, "00000000000000aa"]), "group_size": 6}
    args |= {"src": peer, "dst": rank} if op != "send" else {"src": rank, "dst": peer}
    args |= {"seq": number if op == "send" else chance.randrange(3), "tag": 0, "bytes": peer // 5}
    args = {key: value for key, value in args.items() if chance.random() < 0.9}
    end = chance.choice([None, start + 0.1])
    if chance.random() < 0.3:
        args |= {"group": "00000000000000bb", "group_rank": rank, "operation": number << 16}
        job.add(rank, "enqueue", "nccl", start, start + 0.01, enqueued=True, **args)
        if chance.random() < 0.7:
            job.add(rank, "Run", "nccl", start + 0.02, end, **args)
    elif op == "none":
        name = chance.choice(["MPI_Wait", "MPI_Test", "MPI_Finalize", "MPI_Comm_dup"])
        job.add(rank, name, "mpi", start, end, **args)
    else:
        job.add(rank, op, "mpi", start, end, **args, **({"async": True} if peer % 2 else {}))


@pytest.mark.parametrize("seed", range(30))
def test_any_calls_in_any_order_give_one_answer_in_which_all_leads_to_a_root_cause(tmp_path, seed):
    chance, job = random.Random(seed), PlantedHang(6)
    for number in range(chance.randrange(5, 60)):
        add_any_call(job, chance, number)
    die(job, 5, chance.choice([50, END]))
    answer = answer_of(job, tmp_path)
    chance.shuffle(job.events)
    assert answer_of(job, tmp_path) == answer
    for hang in answer["hangs"]:
        first = answer["hangs"][hang["first_cause"]]
        assert first["first_cause"] == hang["first_cause"] and first["cause"] != "waits_elsewhere"


def test_ranks_in_finalize_wait_for_the_one_that_is_not(tmp_path):
    job = PlantedHang(3)
    for rank in 0, 2:
        job.add(rank, "MPI_Finalize")
    assert outline(answer_of(job, tmp_path)) == [("MPI_Finalize", "never_called", [0, 2], [1])]


@pytest.mark.parametrize("seed", range(10))
def test_each_wait_leads_to_the_root_cause_that_following_it_by_hand_gives(tmp_path, seed):
    chance, job = random.Random(seed), PlantedHang(40)
    sources = {r: (r + chance.randrange(1, 40)) % 40 for r in range(40) if chance.random() < 0.9}
    for rank, source in sources.items():
        job.receive(rank, source, start=chance.randrange(1, 50))
    answer = answer_of(job, tmp_path)
    for rank in sources:
        path = [rank]
        while path[-1] in sources and path[-1] not in path[:-1]:
            path.append(sources[path[-1]])
        first = answer["hangs"][hang_of(answer, rank)["first_cause"]]
        cycle = sorted(path[path.index(path[-1]) : -1])
        expected = ("cycle", cycle) if cycle else ("never_called", path[-1:])
        assert (first["cause"], first["culprit_ranks"]) == expected


def test_a_deadlock_names_the_rank_that_each_operation_waits_for(tmp_path):
    job = PlantedHang(4)
    for rank in 0, 2, 3:
        job.collective(rank, 0, start=2)
    job.receive(1, 3)
    answer = answer_of(job, tmp_path)
    assert "waits for rank 3 in MPI_Allreduce" in hang_of(answer, 1)["detail"]
    assert "waits for rank 1 in MPI_Recv" in hang_of(answer, 0)["detail"]


def test_the_answer_grows_only_with_the_number_of_ranks(tmp_path):
    """A ring of receives, beside ranks that each wait in a collective of their own number."""
    ranks = 10_000
    job = PlantedHang(2 * ranks)
    for rank in range(ranks):
        job.receive(rank, (rank + 1) % ranks)
        job.collective(ranks + rank, rank, start=2)
    answer = answer_of(job, tmp_path)
    assert answer["culprit_ranks"][:ranks] == list(range(ranks))
    assert sum(len(row["missing_ranks"]) for row in answer["hangs"]) < 40 * ranks
    assert "9984 more stuck operations" in answer["lacks"][0]["text"]


def test_a_trace_without_communication_says_that_it_cannot_show_a_hang(tmp_path):
    job = PlantedHang(2)
    job.add(0, "step", "user_annotation")
    assert "cannot show a hang" in answer_of(job, tmp_path)["lacks"][0]["text"]
