"""The tables that `bandwidth` adds to the links, against planted transfers and baselines."""

import csv
import gzip
import json
import random

import pytest

import foreign_traces
from harness import COLLECTOR, run
from merging import SHARED, needs_shared, only
from planted_run import MB, Run

MIB = 1 << 20
SIZES = [8, 512, 4096, 1 << 17, MIB, 4 * MIB]


def bandwidth(source, *options):
    path = source.save() if isinstance(source, Run) else source
    return json.loads(run([COLLECTOR, "bandwidth", path, "--format=json", *options]).stdout)


def text_of(job, *options):
    lines = run([COLLECTOR, "bandwidth", job.save(), *options]).stdout.splitlines()
    return [" ".join(line.split()) for line in lines]


def columns(rows, keys):
    return [tuple(row[key] for key in keys.split()) for row in rows]


def lacks(answer):
    return " ".join(row["text"] for row in answer["lacks"])


def send(job, src, dst, size, start, took):
    return job.message(src, dst, size, (start, start + took), (start, start + took))


def sweep(job, sizes, repeats=1, delay=lambda: 0):
    """A link of 50 us and 1 GB/s, whose receiver is always there first."""
    for number, size in enumerate(sizes * repeats, 1):
        start = number * 10**4
        end = start + 50 + size / 1000 + delay()
        job.message(0, 1, size, (start, end), (start - 300, end))
    return job


def fit_of(job):
    return only(columns(bandwidth(job)["link_fits"], "latency_ns bytes_per_s"))


def test_a_fit_finds_the_planted_latency_and_bandwidth(tmp_path):
    job = sweep(Run(tmp_path), SIZES)
    assert fit_of(job) == (50_000, 1e9)
    assert "h0 h1 50.0 us" in " ".join(text_of(job))


def test_delays_in_a_third_of_many_transfers_do_not_move_the_fit(tmp_path):
    chance = random.Random(3)
    job = sweep(Run(tmp_path), SIZES, 300, lambda: chance.choice([0, 0, chance.randrange(3000)]))
    assert fit_of(job) == (50_000, 1e9)


def test_late_receivers_and_transfers_that_share_the_link_are_not_fitted(tmp_path):
    job = sweep(Run(tmp_path), SIZES)
    for start in range(10**5, 9 * 10**5, 10**5):
        job.message(0, 1, 8, (start, start + 1), (start + 900, start + 901))
        send(job, 0, 1, 4 * MIB, start + 2000, 9000)
        send(job, 0, 1, 4 * MIB, start + 2100, 9000)
    assert fit_of(job) == (50_000, 1e9)
    assert only(bandwidth(job)["link_fits"])["transfers"] == len(SIZES)


@pytest.mark.parametrize(
    ("sizes", "error_ns", "fit"),
    [
        ([MIB], 0, (None, None)),
        ([8], 0, (50_008, None)),
        ([MIB, 4 * MIB], 0, (None, 1e9)),
        (SIZES, 20_000, (None, 1e9)),
        (SIZES, 500_000, (None, None)),
        (SIZES, None, (None, None)),
    ],
)
def test_what_the_sizes_or_clocks_cannot_support_is_null(tmp_path, sizes, error_ns, fit):
    job = sweep(Run(tmp_path, error_ns=error_ns), sizes)
    assert fit_of(job) == fit
    said = lacks(bandwidth(job))
    assert ("has no latency" in said, "has no bandwidth" in said) == (not fit[0], not fit[1])


def test_a_fit_to_non_blocking_calls_is_a_lower_bound(tmp_path):
    job = sweep(Run(tmp_path), SIZES)
    assert only(bandwidth(job)["link_fits"])["basis"] == "measured"
    job.events[-1]["args"]["async"] = True
    assert only(bandwidth(job)["link_fits"])["basis"] == "lower_bound"


def test_a_tiny_collectives_bus_bandwidth_is_not_rounded(tmp_path):
    job = Run(tmp_path, hosts=3)
    job.collective("allreduce", 4, [(0, 1)] * 3)
    assert only(bandwidth(job)["message_sizes"])["bytes_per_s"] == 5_333_333


def test_nccls_network_steps_are_fitted_by_their_mean_step(tmp_path):
    job = Run(tmp_path)
    for start, size in [(0, 8), (10**4, MIB)]:
        step = {"src": 0, "dst": 1, "calls": 4, "bytes": 4 * size, "busy_ns": 4 * (9000 + size)}
        job.add(0, start, start + 9000, "network send", "nccl", op="network", **step)
    assert fit_of(job) == (9000, 1e9)


def mesh(directory, hosts, is_slow, pairs=None):
    """Ten megabytes between each pair in turn, at 10 GB/s or 100 MB/s."""
    job, starts = Run(directory, hosts), {}
    for src, dst in pairs or [(a, b) for a in range(hosts) for b in range(hosts) if a != b]:
        starts[src, dst] = (len(starts) + 1) * 2 * 10**5
        send(job, src, dst, 10 * MB, starts[src, dst], 10**5 if is_slow(src, dst) else 1000)
    return job, starts


@pytest.mark.parametrize(
    ("is_slow", "places"),
    [
        (lambda *ends: False, []),
        (lambda *ends: 2 in ends, [("host", "h2", None, "both", 8)]),
        (lambda src, _: src == 2, [("host", "h2", None, "out", 4)]),
        (lambda _, dst: dst == 2, [("host", "h2", None, "in", 4)]),
        (lambda *ends: ends == (3, 1), [("pair", "h3", "h1", "out", 1)]),
        (lambda *ends: set(ends) == {1, 3}, [("pair", "h1", "h3", "both", 2)]),
        (
            lambda *ends: 4 in ends or ends == (0, 1),
            [("host", "h4", None, "both", 8), ("pair", "h0", "h1", "out", 1)],
        ),
        (
            lambda *ends: 1 in ends or 3 in ends,
            [("host", "h1", None, "both", 8), ("host", "h3", None, "both", 6)],
        ),
    ],
    ids=["none", "host", "out", "in", "one way", "pair", "host and pair", "two hosts"],
)
def test_slow_links_are_laid_to_a_host_or_a_pair(tmp_path, is_slow, places):
    job, starts = mesh(tmp_path, 5, is_slow)
    rows = bandwidth(job)["slow_places"]
    assert columns(rows, "kind host peer direction links") == places
    for row in rows:
        assert (row["bytes_per_s"], row["typical_bytes_per_s"]) == (1e8, 1e10)
        assert row["start_ns"] in [us * 1000 for ends, us in starts.items() if is_slow(*ends)]


def test_a_slow_host_in_a_ring_is_told_from_its_neighbours(tmp_path):
    job, _ = mesh(tmp_path, 6, lambda *ends: 2 in ends, [(n, (n + 1) % 6) for n in range(6)])
    assert columns(bandwidth(job)["slow_places"], "kind host direction") == [("host", "h2", "both")]
    assert any(line.startswith("host h2 both 2 100 MB/s 10.0 GB/s") for line in text_of(job))


def test_sizes_go_by_kind_and_power_of_two(tmp_path):
    job = Run(tmp_path, hosts=4)
    send(job, 0, 1, 0, 0, 5)
    job.message(0, 1, 8, (10, 11), (90, 91))
    job.message(0, 1, MB, (100, 2100), (1100, 2100))
    send(job, 2, 3, MIB, 3000, 3000)
    send(job, 2, 3, MIB + 1, 7000, 1000)
    job.collective("allreduce", 2 * MB, [(9000, 11000), *[(10000, 11000)] * 3])
    job.add(1, 12000, 12500, "MPI_Get", "remote_fetch", op="get", src=0, dst=1, bytes=MB)
    ends = {"src_device": "host", "dst_device": "GPU 0", "host_memory": "pinned"}
    job.add(0, 13000, 13100, "Memcpy HtoD", "gpu_memcpy", 7, bytes=MB, **ends)
    rows = bandwidth(job)["message_sizes"]
    assert columns(rows, "kind bytes transfers timed mean_ns bytes_per_s") == [
        ("copy to GPU (pinned)", MIB, 1, 1, 100_000, 1e10),
        ("get", MIB, 1, 1, 500_000, 2e9),
        ("mpi allreduce", 2 * MIB, 1, 1, MB, 3e9),
        ("mpi message", 0, 1, 1, 5000, None),
        ("mpi message", 8, 1, 0, None, None),
        ("mpi message", MIB, 2, 2, 2 * MB, (MB + MIB) * 250),
        ("mpi message", 2 * MIB, 1, 1, MB, (MIB + 1) * 1000),
    ]
    report = job.report()
    assert (report["message_sizes"], report["slow_places"]) == (rows, [])
    assert not {"link_fits", "traffic_over_time", "input_waits"} & set(report)


def test_a_link_that_turns_slow_shows_over_time(tmp_path):
    job = Run(tmp_path)
    for step in range(50):
        send(job, 0, 1, MB, step * 20_000, 1000 if step < 30 else 8000)
    rows = [row for row in bandwidth(job)["traffic_over_time"] if row["kind"] == "link"]
    assert columns(rows, "src dst start_ns end_ns bytes bytes_per_s") == [
        ("h0", "h1", step * 20 * MB, (step + 1) * 20 * MB, MB, 50 * MB) for step in range(50)
    ]
    assert [row["transfer_bytes_per_s"] for row in rows] == [1e9] * 30 + [125e6] * 20
    assert "h0 -> h1 1.00 GB/s " + "9" * 30 + "1" * 20 in text_of(job)


def test_spreading_over_time_loses_no_byte_and_follows_16_links(tmp_path):
    job = Run(tmp_path, hosts=21)
    for dst in range(1, 21):
        send(job, 0, dst, MB + dst, dst * 1234, 900_007 if dst == 1 else 30_001)
    rows = bandwidth(job)["traffic_over_time"]
    assert sum(row["bytes"] for row in rows if row["kind"] == "mpi message") == 20 * MB + 210
    followed = [row["dst"] for row in rows[50::50]]
    assert followed == [f"h{dst}" for dst in [1, *range(20, 5, -1)]]


def test_waits_for_input_go_by_operation_and_origin(tmp_path):
    job = Run(tmp_path)
    job.message(0, 1, MB, (5000, 6000), (0, 6000))
    job.message(0, 1, MB, (7000, 8000), (7000, 8000))
    job.collective("allreduce", 8, [(9000, 9500), (9400, 9500)])
    job.add(1, 10000, 10300, "RecvTensor", "remote_fetch", op="get")
    job.add(1, 11000, 11200, "MPI_Get", "remote_fetch", op="get", src=0, dst=1)
    answer = bandwidth(job)
    assert columns(answer["input_waits"], "name from count wait_ns late_ns max_ns start_ns") == [
        ("MPI_Wait", "h0", 2, 7 * MB, 5 * MB, 6 * MB, 0),
        ("MPI_Wait", "group world", 2, 600_000, 400_000, 500_000, 9 * MB),
        ("RecvTensor", None, 1, 300_000, None, 300_000, 10 * MB),
        ("MPI_Get", "h0", 1, 200_000, None, 200_000, 11 * MB),
    ]
    assert "owner of 1 remote fetch is" in lacks(answer)
    assert "1 transfer of unknown size" in lacks(answer)


def test_a_kernel_waits_for_the_union_of_its_faults_and_migrations(tmp_path):
    job, tied = Run(tmp_path, hosts=1), {"device": 0, "stalled": 5}
    pages = {"bytes": 4096, "src_device": "host", "dst_device": "GPU 0", "op": "migrate"}
    job.add(0, 100, 900, "gemm", "kernel", 7, device=0, correlation=5)
    job.add(0, 100, 300, "GPU page fault", "remote_fetch", 2, op="fault", **tied)
    job.add(0, 250, 400, "Migrate HtoD", "remote_fetch", 3, cause="coherence", **pages, **tied)
    job.add(0, 1000, 1050, "GPU page fault", "remote_fetch", 2, op="fault", device=0)
    job.add(0, 2000, 3000, "Migrate HtoD", "remote_fetch", 3, cause="prefetch", **pages)
    assert columns(bandwidth(job)["input_waits"], "name from wait_ns") == [
        ("gemm", "host", 300_000),
        ("GPU page fault", "unified memory", 50_000),
    ]


def test_a_trace_without_transfers_says_what_to_record(tmp_path):
    job = Run(tmp_path)
    job.add(0, 0, 10, "gemm", "kernel")
    said = lacks(bandwidth(job, "--baseline", "1GB/s"))
    assert all(part in said for part in ("no matched transfer", "No operation", "the baseline"))


@pytest.mark.parametrize("options", [(), ("--steps", "4-5")], ids=["all", "selected"])
def test_traces_without_hosts_and_their_timeline_give_one_answer(tmp_path, options):
    traces, timeline = (
        foreign_traces.Job(ranks=4).save(tmp_path / "traces"),
        tmp_path / "out.json.gz",
    )
    run([COLLECTOR, "merge", traces, "-o", timeline, *options])
    answer = bandwidth(traces, *options)
    assert answer == bandwidth(timeline) == bandwidth(timeline, "--memory", "1K")
    assert {row["kind"] for row in answer["message_sizes"]} == {"nccl allreduce", "nccl broadcast"}
    assert answer["traffic_over_time"][-1]["end_ns"] - answer["duration_ns"] in range(50)


HEADER = "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n"
ROWS = """\
        0        0  float  sum  -1     9.10   0.00   0.00  0     9.20   0.00   0.00  0
       16        4  float  sum  -1    10.00   0.00   0.00  0    10.00   0.00   0.00  0
  1000000   250000  float  sum  -1    500.0   2.00   3.00  0    500.0   2.00   3.00  0
  4000000  1000000  float  sum  -1   1000.0   4.00   6.00  0    800.0   5.00   7.50  0
"""
LOG = HEADER + ROWS + "# Avg bus bandwidth    : 2.25\n"
INFO = "node1:77:78 [0] NCCL INFO Channel 00 : 0 1 via NET 4000000 100.0 40.00 60.00\n"
LOGS = {
    "plain": LOG.encode(),
    "no footer": (HEADER + ROWS).strip().encode(),
    "srun": "".join(f"0: {line}" for line in LOG.splitlines(True)).encode(),
    "mpirun": "".join(f"[1,0]<stdout>:{line.lstrip()}" for line in LOG.splitlines(True)).encode(),
    "lines between": LOG.replace("\n", "\n" + INFO).encode(),
    "lines within": LOG.replace("-1 ", f"-1{INFO} ").encode(),
    "no redop or root": LOG.replace("sum  -1", "").encode(),
    "no error column": LOG.replace("  0  ", "  ").replace("  0\n", "\n").encode(),
    "windows": LOG.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": LOG.encode("utf-16"),
    "gzip": gzip.compress(LOG.encode()),
    "two runs": (LOG + HEADER + "4000000 1000000 float sum -1 2000.0 2.00 3.00 0\n").encode(),
}


def exchange(directory):
    job = Run(directory, hosts=4)
    send(job, 0, 1, 3 * MB, 0, 1000)
    for seq, (size, took) in enumerate([(8 * MB, 8000), (2 * MB, 4000), (16, 20), (8, 10)], 1):
        job.collective("allreduce", size, [(seq * 10**4, seq * 10**4 + took)] * 4, seq)
    return job


@pytest.mark.parametrize("variant", LOGS)
def test_links_and_collectives_are_compared_with_a_log(tmp_path, variant):
    log = tmp_path / "all_reduce.log"
    log.write_bytes(LOGS[variant])
    answer = bandwidth(exchange(tmp_path), "--baseline", log)
    assert list(answer["baseline"].values()) == [str(log), 6e9, 7.5e9]
    assert columns(answer["achieved"], "kind bytes baseline_bytes_per_s achieved_share") == [
        ("collective", 8 * MB, 6e9, 0.25),
        ("collective", 2 * MB, 4.5e9, 0.166667),
        ("collective", 16, 2.4e6, 0.5),
        ("collective", 8, None, None),
        ("link", None, 6e9, 0.5),
    ]
    assert "outside the baseline's sizes" in lacks(answer)


@pytest.mark.parametrize(
    ("rate", "bytes_per_s"),
    [
        ("400Gb/s", 50e9),
        ("400Gbit", 50e9),
        ("400 Gbps", 50e9),
        ("100GbE", 12.5e9),
        ("100mbit", 12.5e6),
        ("1.6Tbit/s", 200e9),
        ("25GB/s", 25e9),
        ("2GiB/s", 2 << 30),
    ],
)
def test_a_line_rate_is_in_bits_or_bytes_as_written(tmp_path, rate, bytes_per_s):
    answer = bandwidth(exchange(tmp_path), "--baseline", rate)
    assert list(answer["baseline"].values()) == [rate, bytes_per_s, None]
    assert {row["baseline_bytes_per_s"] for row in answer["achieved"]} == {bytes_per_s}


def test_shares_come_as_text_and_csv(tmp_path):
    job = exchange(tmp_path)
    assert "- - - h0 h1 3.00 GB/s 12.0 GB/s 25.0% measured" in text_of(job, "--baseline", "96Gb/s")
    table = text_of(job, "--baseline", "96Gb/s", "--format=csv", "--table=achieved")
    assert list(csv.DictReader(table))[-1]["achieved_share"] == "0.25"


def refusal(directory, baseline):
    command = [COLLECTOR, "bandwidth", exchange(directory).save(), "--baseline", baseline]
    done = run(command, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert str(baseline) in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("cause", "values"),
    [
        ("bits or bytes", ["400", "400G", "25GB", "400gb/s", "100mbps", "100GBPS"]),
        ("out of range", ["0Gb/s", "-4GB/s", "1e99GB/s", "nanGB/s"]),
        ("neither a file nor a rate", ["absent.log", "2nodes.log", "Gb/s"]),
    ],
)
def test_a_rate_that_is_unclear_is_refused_with_examples(tmp_path, cause, values):
    for value in values:
        said = refusal(tmp_path, value)
        assert cause in said
        assert "400Gb/s" in said


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "not an nccl-tests log"),
        (random.Random(1).randbytes(20_000), "not an nccl-tests log"),
        (HEADER.encode(), "no row"),
        ((HEADER + "".join(ROWS.splitlines(True)[:2])).encode(), "no bus bandwidth"),
        (LOGS["gzip"][:-20], "cut short"),
    ],
    ids=["empty", "noise", "header", "zeroes", "cut gzip"],
)
def test_a_log_without_results_is_refused_with_the_cause(tmp_path, contents, cause):
    (tmp_path / "log").write_bytes(contents)
    assert cause in refusal(tmp_path, tmp_path / "log")


def test_a_folder_is_no_baseline(tmp_path):
    assert "give a file" in refusal(tmp_path, tmp_path)


@needs_shared
@pytest.mark.parametrize(
    ("name", "peaks"),
    [
        ("aws_2x_p4de_allreduce.txt", (78.33, 78.33)),
        ("aws_2x_p5_allreduce.txt", (487.09, 487.26)),
        ("aws_batch_allreduce.txt", (483.05, 483.35)),
        ("aws_efa_eks_allreduce.txt", (43.81, 43.72)),
        ("nccl_allgather.log", (223.39, 230.07)),
        ("nccl_allreduce.log", (235.26, 235.03)),
        ("nccl_alltoall.log", (224.31, 226.16)),
        ("nccl_broadcast.log", (232.81, 234.70)),
        ("nccl_reduce.log", (230.99, 231.28)),
        ("nccl_reducescatter.log", (231.52, 231.25)),
    ],
)
def test_real_logs_give_their_peaks(tmp_path, name, peaks):
    log = SHARED / "traces/nccl-tests" / name
    _, *found = bandwidth(exchange(tmp_path), "--baseline", log)["baseline"].values()
    assert found == [round(peak * 1e9) for peak in peaks]


@needs_shared
def test_tensorflows_fetches_are_waits_though_owner_and_size_are_unknown():
    trace = only(list((SHARED / "traces/tensorflow1").glob("timeline_client.json*")))
    rows = bandwidth(trace)["input_waits"]
    assert columns(rows, "name from count wait_ns") == [("RecvTensor", None, 7, 1_053_000)]
