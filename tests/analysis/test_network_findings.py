"""Findings about communication and the network, and the hosts that a scheduler should exclude."""

import json

import pytest

from foreign_traces import BASE_NS, MS, Us, kernel, pytorch, save, span
from harness import COLLECTOR, report_of, run
from merging import only

HOSTS, STEPS = 4, 10
FIRST_HOST_PID = HOSTS + 2  # in the timeline
COMPUTE_NS = 100 * MS
STEP_BYTES = 10**8


def job(directory, transfer_ns, samples=lambda host: {}, slow_rank=None):
    """A timeline of one rank on each host. A step computes, and then all-reduces. `samples` gives a
    host's tracks, each as a function of the share of the run that has passed."""
    late_ns = 50 * MS * (slow_rank is not None)
    step_ns = COMPUTE_NS + late_ns + transfer_ns
    args = {"Collective name": "allreduce", "In msg nelems": STEP_BYTES // 4, "dtype": "Float"}
    args |= {"Group size": HOSTS, "Process Group Name": "0"}
    args |= {"Process Group Ranks": str(list(range(HOSTS)))}
    for rank in range(HOSTS):
        events, own_ns = [], COMPUTE_NS + late_ns * (rank == slow_rank)
        for step in range(STEPS):
            now = step * step_ns
            events += [
                span("user_annotation", f"ProfilerStep#{step}", now, step_ns),
                kernel("gemm", now, own_ns, 2 * step + 1),
                kernel("ncclKernel", now + own_ns, step_ns - own_ns, 2 * step + 2, 20, **args),
            ]
        trace = pytorch(events, rank, HOSTS, baseTimeNanoseconds=BASE_NS, host_name=f"node{rank}")
        save(directory / f"job/{rank}.json", trace)
    path = directory / "timeline.json"
    run([COLLECTOR, "merge", directory / "job", "--out", path])
    document = json.loads(path.read_text())
    events = document["traceEvents"]
    for host in range(HOSTS):
        for name, value in samples(host).items():
            events += [
                {"ph": "C", "name": name, "pid": FIRST_HOST_PID + host, "tid": 0}
                | {"ts": Us(step * step_ns), "args": {"value": value(step / STEPS)}}
                for step in range(STEPS + 1)
            ]
    return save(path, document)


def level(value):
    return lambda passed: value


def growing(total):
    return lambda passed: total * passed


def sockets(host, bytes_per_s, run_bytes=STEPS * STEP_BYTES):
    """The tracks of a host that sends to the next one, and receives as much."""
    run_ns, peer = run_bytes / bytes_per_s * 1e9, f"TCP to 10.0.0.{(host + 1) % HOSTS}"
    tracks = {f"TCP at 10.0.0.{host} on eth0 (bytes)": growing(2 * run_bytes)}
    tracks |= {f"{peer} {name} (bytes)": growing(run_bytes) for name in ("sent", "timed")}
    return tracks | {f"{peer} {m} (ns)": growing(run_ns) for m in ("busy", "delivery", "timed")}


def one_slow_host(host, slow_rate):
    return sockets(host, slow_rate if host in (1, 2) else 1e10)


def rdma(megabytes_per_s):
    tracks = {f"mlx5_0 port 1 {way} (MB/s)": level(megabytes_per_s) for way in ("sent", "received")}
    return tracks | {"mlx5_0 port 1 speed (Gbit/s)": level(8)}


def speeds(eth0, eth1):
    return {"eth0 speed (Gbit/s)": level(eth0), "eth1 speed (Gbit/s)": level(eth1)}


def advice(path):
    answer = json.loads(run([COLLECTOR, "advise", path, "--format=json"]).stdout)
    assert answer["findings"] == report_of(path)["findings"]
    return answer


def test_a_job_that_is_mostly_communication_gets_its_whole_cost(tmp_path):
    row = only(advice(job(tmp_path, 900 * MS))["findings"])
    assert (row["kind"], row["saving_ns"]) == ("exposed_communication", 900 * MS)
    assert row["title"] == "The job is mostly communication"
    assert (row["rank"], row["where"]) == (None, "allreduce")


@pytest.mark.parametrize(
    ("devices", "better"), [(rdma(0), "mlx5_0 port 1"), (speeds(1, 8), "eth1")]
)
def test_traffic_on_the_wrong_network_gets_what_the_right_one_would_save(tmp_path, devices, better):
    answer = advice(job(tmp_path, 1000 * MS, lambda host: sockets(host, 1e8) | devices))
    first, rest = answer["findings"]
    assert (first["kind"], first["where"], first["rank"]) == ("network_path", "eth0", None)
    assert better in first["evidence"] and answer["exclude_hosts"] == []
    assert first["saving_ns"] == pytest.approx(900 * MS, rel=0.01)
    assert rest["kind"] == "exposed_communication"
    assert rest["saving_ns"] == pytest.approx(100 * MS, rel=0.01)


@pytest.mark.parametrize(
    "samples",
    [
        lambda host: sockets(host, 1e8),
        lambda host: sockets(host, 1e8) | rdma(500),
        lambda host: sockets(host, 1e8) | speeds(8, 1),
        lambda host: sockets(host, 1e8) | {"eth1 speed (Gbit/s)": level(8)},
        lambda host: sockets(host, 1e8, run_bytes=10**6) | rdma(0),
    ],
    ids=["no other path", "RDMA in use", "the faster one", "an unknown speed", "only set-up"],
)
def test_a_network_is_not_called_wrong_without_proof(tmp_path, samples):
    row = only(advice(job(tmp_path, 1000 * MS, samples))["findings"])
    assert row["kind"] == "exposed_communication"


@pytest.mark.parametrize(("rate", "excluded"), [(1e8, ["node2"]), (4e9, [])])
def test_a_slow_host_is_excluded_only_if_it_is_far_slower(tmp_path, rate, excluded):
    path = job(tmp_path, 1000 * MS, lambda host: one_slow_host(host, rate))
    answer = report_of(path, options=["--slow-below=0.5"])
    row = answer["findings"][0]
    assert (row["kind"], row["host"], row["rank"]) == ("slow_link", "node2", None)
    assert answer["exclude_hosts"] == excluded


def test_a_host_that_is_slow_through_its_choice_of_interface_is_not_excluded(tmp_path):
    def samples(host):
        return one_slow_host(host, 1e8) | (speeds(1, 100) if host == 2 else speeds(100, 1))

    answer = advice(job(tmp_path, 1000 * MS, samples))
    assert (answer["findings"][0]["kind"], answer["findings"][0]["host"]) == (
        "network_path",
        "node2",
    )
    assert not {"slow_link", "network_path"} & {row["kind"] for row in answer["findings"][1:]}
    assert answer["exclude_hosts"] == []


def test_a_wrong_network_is_still_reported_beside_another_hosts_slow_link(tmp_path):
    def samples(host):
        rate = 1e7 if host in (1, 2) else 1e8
        return sockets(host, rate) | (speeds(1, 100) if host == 0 else speeds(100, 1))

    rows = advice(job(tmp_path, 10_000 * MS, samples))["findings"]
    assert [(row["kind"], row.get("host")) for row in rows[:2]] == [
        ("slow_link", "node2"),
        ("network_path", None),
    ]


@pytest.mark.parametrize(("burst_rate", "host"), [(2e8, "node1"), (1e12, None)])
def test_slow_bursts_to_a_third_host_tell_a_slow_host_from_a_slow_pair(tmp_path, burst_rate, host):
    def samples(number):
        tracks = sockets(number, 1e8 if number == 1 else 1e10)
        if number == 1:
            run_bytes, peer = STEPS * STEP_BYTES, "TCP to 10.0.0.3"
            tracks[f"{peer} sent (bytes)"] = growing(run_bytes)
            tracks[f"{peer} busy (ns)"] = growing(10**10)
            tracks[f"{peer} delivery (ns)"] = growing(run_bytes / burst_rate * 1e9)
            tracks[f"{peer} timed (bytes)"] = tracks[f"{peer} timed (ns)"] = level(0)
        return tracks

    row = advice(job(tmp_path, 1000 * MS, samples))["findings"][0]
    assert (row["kind"], row.get("host")) == ("slow_link", host)


@pytest.mark.parametrize(("reason", "excluded"), [("heat", ["node1"]), ("power cap", []), ("", [])])
def test_a_straggler_is_excluded_only_if_its_gpu_reports_a_fault(tmp_path, reason, excluded):
    def samples(host):
        return {f"GPU 0 throttled by {reason}": level(1)} if reason and host == 1 else {}

    answer = advice(job(tmp_path, MS, samples, slow_rank=1))
    assert answer["findings"][0]["rank"] == 1
    assert answer["exclude_hosts"] == excluded
