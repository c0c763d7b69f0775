"""Planted answers: small timelines written here, whose figures can be worked out by hand."""

import random

import pytest

from harness import COLLECTOR, run
from planted_run import MB, WORLD, Run


def test_waiting_for_either_end_is_not_transfer(tmp_path):
    job = Run(tmp_path)
    job.message(0, 1, MB, send=(0, 5900), receive=(5000, 6000))
    job.message(0, 1, MB, send=(9000, 9900), receive=(7000, 10000))
    assert job.link() == (1e9, "measured")
    assert [row["wait_ns"] for row in job.report()["ranks"]] == [5_000_000, 2_000_000]


def test_a_links_time_is_the_union_of_its_transfers(tmp_path):
    job = Run(tmp_path)
    job.message(0, 1, MB, send=(0, 1500), receive=(0, 1500))
    job.message(0, 1, MB, send=(500, 2000), receive=(500, 2000))
    job.message(0, 1, 8, send=(3000, 3001), receive=(3000, 9000))
    assert job.link() == (1e9, "measured")
    assert job.report()["links"][0]["bytes"] == 2 * MB + 8


@pytest.mark.parametrize("end", [0, 1], ids=["sender", "receiver"])
@pytest.mark.parametrize(("back", "basis"), [(100, "measured"), (102, "lower_bound")])
def test_an_end_that_was_outside_the_library_gives_a_lower_bound(tmp_path, end, back, basis):
    job = Run(tmp_path)
    job.message(0, 1, MB, send=(0, 1000), receive=(0, 1000))[end].update(
        {"async": True, "call_ns": 1000}
    )
    job.add(end, back, 1000)
    assert job.link() == (1e9, basis)


def test_a_message_that_had_arrived_does_not_make_the_link_look_faster(tmp_path):
    job = Run(tmp_path)
    job.message(0, 1, MB, send=(0, 100), receive=(1999, 2000))
    assert job.link() == (0.5e9, "lower_bound")


def test_an_end_that_was_noticed_late_gives_a_lower_bound(tmp_path):
    job = Run(tmp_path)
    job.message(0, 1, MB, send=(0, 1000), receive=(0, 1000))[1]["slack_ns"] = 500_000
    assert job.link() == (1e9, "lower_bound")


@pytest.mark.parametrize(("error_ns", "rate"), [(500_000, 0.5e9), (None, None)])
def test_a_rate_that_the_clocks_cannot_support_is_marked(tmp_path, error_ns, rate):
    job = Run(tmp_path, error_ns=error_ns)
    job.message(0, 1, MB, send=(0, 1000), receive=(0, 1000))
    job.collective("broadcast", MB, [(2000, 3000), (2000, 3000)])
    assert job.link() == (rate, "lower_bound")
    (row,) = job.report()["collectives"]
    assert (row["alg_bytes_per_s"], row["basis"]) == (rate, "lower_bound")


def fan_out(directory, times):
    """A megabyte from host 0 to each other host in turn, taking these milliseconds."""
    job = Run(directory, hosts=len(times) + 1)
    spans = [(dst * 10**7, dst * 10**7 + ms * 1000) for dst, ms in enumerate(times, 1)]
    return job, [job.message(0, dst, MB, span, span) for dst, span in enumerate(spans, 1)]


def slow_of(job, *options):
    return [link["slow"] for link in job.report(*options)["links"]]


def test_a_link_is_slow_under_a_fifth_of_the_upper_quartile_even_without_one_hiccup(tmp_path):
    job, _ = fan_out(tmp_path, [10, 100, 504, 506, 9000])
    assert slow_of(job) == [False] * 3 + [True] * 2
    assert slow_of(job, "--slow-below", "0.1") == [False] * 4 + [True]


def test_a_loose_lower_bound_does_not_hide_slow_links(tmp_path):
    job, ends = fan_out(tmp_path, [100, 100, 5, 80, 80])
    for _, receive in ends[3:]:
        receive["slack_ns"] = 50 * 10**6
    assert slow_of(job) == [True, True, False, False, False]


def test_the_time_that_connecting_may_take_makes_no_link_slow(tmp_path):
    job, ends = fan_out(tmp_path, [1, 1, 25, 25, 80])
    for send, _ in ends[3:]:
        send["first_contact"] = True
    assert slow_of(job) == [False, False, True, False, True]


@pytest.mark.parametrize(("holder", "basis"), [(1, "measured"), (2, "lower_bound")])
def test_waiting_for_another_ranks_lock_is_not_transfer(tmp_path, holder, basis):
    job = Run(tmp_path, hosts=3)
    job.add(0, 0, 1000)
    job.add(1, 0, 1000, "MPI_Get", "remote_fetch", op="get", src=0, dst=1, bytes=MB)
    job.add(holder, 900, 1000, "MPI_Win_unlock", tid=2, op="unlock", dst=0)
    assert job.link() == (1e9, basis)


def test_a_pairing_that_cannot_be_proved_is_left_unmatched(tmp_path):
    job = Run(tmp_path)
    job.message(0, 1, 8, (0, 1), (0, 2))[1]["bytes"] = 9
    del job.message(0, 1, 8, (3, 4), (3, 5))[1]["seq"]
    job.collective("allreduce", 8, [(6, 7)])
    job.add(0, 8, 9, op="barrier", group=WORLD, group_size=2, seq=1)
    job.add(1, 8, 9, op="reduce", group=WORLD, group_size=2, seq=1)
    report = job.report()
    assert (report["unmatched"], report["matches"], report["links"]) == (7, 0, [])


def test_a_collective_is_timed_from_its_last_arrival_which_starts_the_arrows(tmp_path):
    job = Run(tmp_path, hosts=4)
    job.collective("allreduce", 2 * MB, [(0, 3990), (1000, 4000), (3000, 3995), (500, 3999)])
    (row,) = job.report()["collectives"]
    assert (row["alg_bytes_per_s"], row["bus_bytes_per_s"], row["wait_ns"]) == (2e9, 3e9, 7_500_000)
    assert sorted((a["rank"], b["rank"]) for a, b in job.merged().flows()) == [
        (2, 0),
        (2, 1),
        (2, 3),
    ]


def test_a_rank_does_not_wait_for_one_that_came_after_it_left(tmp_path):
    job = Run(tmp_path, hosts=3)
    job.collective("broadcast", 8, [(100, 110), (0, 120), (900, 910)])
    assert [row["wait_ns"] for row in job.report()["ranks"]] == [0, 100_000, 0]
    assert sorted((a["rank"], b["rank"]) for a, b in job.merged().flows()) == [(0, 1), (0, 2)]


def test_gpu_unions_agree_with_counting_microseconds(tmp_path):
    chance, job = random.Random(1), Run(tmp_path, hosts=1)
    busy = {"gemm": set(), "ncclDevKernel": set(), "Memset": set()}
    for _ in range(300):
        name, start = chance.choice(list(busy)), chance.randrange(5000)
        end = start + chance.randrange(1, 40)
        job.add(
            0, start, end, name, "gpu_memset" if name == "Memset" else "kernel", chance.randrange(3)
        )
        busy[name] |= set(range(start, end))
    anything = set().union(*busy.values())
    (row,) = job.report()["ranks"]
    assert [row[key] / 1000 for key in ("compute_ns", "comm_ns", "overlap_ns", "idle_ns")] == [
        len(busy["gemm"]),
        len(busy["ncclDevKernel"]),
        len(busy["gemm"] & busy["ncclDevKernel"]),
        max(anything) + 1 - min(anything) - len(anything),
    ]


def test_counters_go_to_the_slow_links_and_then_the_busiest_up_to_64(tmp_path):
    job = Run(tmp_path, hosts=81)
    for dst in range(1, 81):
        start = dst * 10**4
        job.message(0, dst, MB + dst, (start, start + 9), (0, start + (9000 if dst == 1 else 10)))
    names = {event["name"] for event in job.merged().events if event["ph"] == "C"}
    assert names == {f"h0 -> h{dst}" for dst in [1, *range(18, 81)]}
    table = run([COLLECTOR, "bandwidth", job.path]).stdout.splitlines()
    assert table[2].split() == ["h0", "h1", "1", "1.00", "MB", "111", "MB/s", "slow"]
    assert "and 48 more" in table[34]


def test_sorting_on_disk_gives_the_same_timeline(tmp_path):
    chance, job = random.Random(2), Run(tmp_path, hosts=5)
    for _ in range(4000):
        src, dst, start = chance.randrange(5), chance.randrange(5), chance.randrange(10**6)
        job.message(src, dst, chance.choice([8, MB]), (start, start + 50), (start + 9, start + 99))
    assert job.merged("--memory", "1K").document == job.merged().document
    assert job.report("--memory", "1K") == job.report()


def test_a_host_name_cannot_drive_the_terminal(tmp_path):
    job = Run(tmp_path, hosts=["a\x1b[2J", 'b"\n%s'])
    job.message(0, 1, MB, (0, 10), (0, 10))
    text = run([COLLECTOR, "report", job.save()]).stdout
    assert "\x1b" not in text and "a\\x1b[2J" in text and 'b"\\x0a%s' in text
    assert job.report()["links"][0]["dst"] == 'b"\n%s'
