"""Node samples from end to end: the stand-in NVML, made-up /sys and /proc files, and
real traffic on the rig. A job runs until its growing store shows what the test waits for."""

import os
import sys
from contextlib import contextmanager
from itertools import groupby, pairwise
from pathlib import Path

import pytest

from harness import (
    BUILD,
    GPUAGENT,
    PROGRAMS,
    ROOT,
    TIMELINE,
    TIMEOUT_S,
    Timeline,
    growing_report,
    lines_starting,
    on_rig,
    rig_problem,
    run,
    start,
    trace,
    wait_until,
)
from node_samples import area, peek, tracks_of, write


def levels(points):
    return [value for value, _ in groupby(value for _, value in points)]


class Job:
    """Does nothing until its `with` block ends. Then it has `tracks` and `notes`."""

    def __init__(self, directory):
        self.directory = directory
        self.tracks = {}
        self.notes = []

    def await_note(self):
        def texts():
            return [
                note["text"] for note in (growing_report(self.directory) or {}).get("notes", [])
            ]

        wait_until(lambda: any("samples" in text for text in texts()))

    def await_track(self, name, condition=bool):
        wait_until(lambda: condition(peek(self.directory).get(name, [])))

    def await_value(self, name, value):
        self.await_track(name, lambda points: points and points[-1][1] == value)


@contextmanager
def running(directory, env=None, mounts=None):
    job = Job(directory)
    command = [GPUAGENT, "-t", "samples", "cat"]
    if mounts:
        if rig_problem():
            pytest.skip(f"namespaces cannot be made here: {rig_problem()}")
        binds = "".join(f"mount --rbind {made} {real}; " for real, made in mounts.items())
        command = ["unshare", "-rm", "sh", "-ec", binds + 'exec "$@"', "sh", *command]
    with start(command, directory, env) as process:
        yield job
        stdout, stderr = process.communicate("alive", TIMEOUT_S)
    assert (process.returncode, stdout) == (0, "alive"), stderr
    job.notes = lines_starting("warning:", stderr)
    job.tracks = tracks_of(Timeline(directory / TIMELINE).events)


def nvml(age="new", fail=""):
    return {"LD_LIBRARY_PATH": BUILD / f"tests/lib/nvml-{age}", "STANDIN_NVML_FAIL": fail}


def test_every_gpu_reading_has_its_value_and_unit(tmp_path):
    with running(tmp_path, nvml()) as job:
        job.await_value("GPU 0 NVLink received (MB/s)", 0)
        job.await_value("GPU 1 energy (J)", 6)

    first = {name[6:]: points for name, points in job.tracks.items() if name.startswith("GPU 0 ")}
    assert area(first.pop("NVLink sent (MB/s)")) == pytest.approx(4096, rel=1e-3)
    assert area(first.pop("NVLink received (MB/s)")) == pytest.approx(8192, rel=1e-3)
    assert {name: levels(points) for name, points in first.items()} == {
        "is GPU-00000000-1111-2222-3333-444444444444": [1],
        "power (W)": [100, 650.123],
        "energy (J)": [0, 1.5, 3, 4.5, 6],
        "utilisation (%)": [90],
        "memory utilisation (%)": [40],
        "memory used (GB)": [12.5],
        "SM clock (MHz)": [1980],
        "memory clock (MHz)": [2619],
        "throttled by power cap": [0, 1, 0],
        "throttled by heat": [0, 1, 0],
        "throttled by hardware": [0, 1],
        "throttled by power brake": [0, 1],
        "PCIe sent (MB/s)": [3000],
        "PCIe received (MB/s)": [12000.5],
    }
    assert levels(job.tracks["GPU 1 utilisation (%)"]) == [91]
    assert "GPU 1 is GPU-00000001-1111-2222-3333-444444444444" in job.tracks
    assert "GPU 1 NVLink sent (MB/s)" not in job.tracks
    assert not job.notes


def test_of_equal_values_only_the_ends_and_a_few_between_are_kept(tmp_path):
    with running(tmp_path, nvml()) as job:
        job.await_value("GPU 0 energy (J)", 6)
        job.await_track("GPU 0 SM clock (MHz)", lambda points: len(points) >= 2)

    steady = job.tracks["GPU 0 SM clock (MHz)"]
    assert all(later - earlier > 1.99 for (earlier, _), (later, _) in pairwise(steady))
    # Energy changes in every round, and is read just after power.
    rounds = [time for time, _ in job.tracks["GPU 0 energy (J)"]]
    last_low = max(time for time, watts in job.tracks["GPU 0 power (W)"] if watts == 100)
    assert rounds[2] < last_low < rounds[3]


def test_an_old_driver_gives_what_it_has(tmp_path):
    with running(tmp_path, nvml("old")) as job:
        job.await_value("GPU 0 throttled by power brake", 1)

    assert levels(job.tracks["GPU 0 power (W)"]) == [99]
    assert levels(job.tracks["GPU 0 memory used (GB)"]) == [13]
    assert not [name for name in job.tracks if "NVLink" in name]
    assert not job.notes


def test_an_unsupported_reading_is_skipped_quietly(tmp_path):
    with running(tmp_path, nvml(fail="nvmlDeviceGetUtilizationRates=3")) as job:
        job.await_value("GPU 0 energy (J)", 6)

    assert "GPU 0 utilisation (%)" not in job.tracks
    assert not job.notes


def test_a_host_without_a_driver_gets_no_note(tmp_path):
    with running(tmp_path, nvml(fail="nvmlInit_v2=9")) as job:
        job.await_track("CPU load (%)")

    assert not [name for name in job.tracks if name.startswith("GPU")]
    assert not job.notes


@pytest.mark.parametrize(
    ("fail", "cause", "remedy"),
    [
        ("nvmlInit_v2=4", "may not query", "ls -l /dev/nvidia"),
        ("nvmlInit_v2=17", "operating system blocks", "--gpus all"),
        ("nvmlInit_v2=18", "different driver versions", "reboot"),
        ("nvmlDeviceGetCount_v2=999", "unexpectedly", "nvidia-smi"),
    ],
)
def test_nvml_failing_to_start_is_explained(tmp_path, fail, cause, remedy):
    with running(tmp_path, nvml(fail=fail)) as job:
        job.await_note()
        job.await_track("CPU load (%)")

    (note,) = job.notes
    said_cause, said_remedy = note.split("; ", 1)
    assert "no GPU samples" in said_cause
    assert cause in said_cause
    assert remedy in said_remedy


@pytest.mark.parametrize(
    ("fail", "cause", "remedy", "goes_on"),
    [
        ("nvmlDeviceGetHandleByIndex_v2=4", "may not query", "ls -l /dev/nvidia", False),
        ("nvmlDeviceGetMemoryInfo_v2=4", "may not query", "ls -l /dev/nvidia", True),
        ("nvmlDeviceGetMemoryInfo_v2=15", "fallen off the bus", "dmesg", False),
        ("nvmlDeviceGetMemoryInfo_v2=16", "needs a reset", "--gpu-reset", True),
        ("nvmlDeviceGetMemoryInfo_v2=hang", "has not answered", "nvidia-smi", False),
    ],
)
def test_a_sick_gpu_is_explained_once_and_spares_the_other(tmp_path, fail, cause, remedy, goes_on):
    with running(tmp_path, nvml(fail=fail)) as job:
        job.await_note()
        job.await_value("GPU 1 energy (J)", 6)
        if goes_on:
            job.await_value("GPU 0 energy (J)", 6)

    (note,) = job.notes
    said_cause, said_remedy = note.split("; ", 1)
    assert "GPU 0" in said_cause
    assert cause in said_cause
    assert remedy in said_remedy
    assert "GPU 0 memory used (GB)" not in job.tracks
    assert ("GPU 0 SM clock (MHz)" in job.tracks) == goes_on


def test_a_driver_without_nvml_is_explained(tmp_path):
    write(tmp_path, {"lib/libnvidia-ml.so.1": "", "dev/nvidiactl": "", "dev/null": ""})
    (tmp_path / "dev/shm").mkdir()
    env = {"LD_LIBRARY_PATH": tmp_path / "lib"}
    mounts = {tmp_path / "dev/null": "/dev/null", "/dev": tmp_path / "dev"}
    with running(tmp_path, env, mounts) as job:
        job.await_note()

    (note,) = job.notes
    assert "cannot load NVML" in note
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,utility" in note


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


def test_the_job_and_its_agent_end_while_nvml_hangs_at_its_start(tmp_path):
    pid = tmp_path / "pid"
    with running(tmp_path, nvml(fail="nvmlInit_v2=hang") | {"STANDIN_NVML_PID": pid}) as job:
        wait_until(lambda: pid.exists() and pid.read_text())
        job.await_track("CPU load (%)")

    wait_until(lambda: has_ended(int(pid.read_text())))


def test_samples_can_be_left_out(tmp_path):
    pid = tmp_path / "pid"
    done = trace(tmp_path, ["true"], env=nvml() | {"STANDIN_NVML_PID": pid}, options=["-t", "nvtx"])

    assert not tracks_of(done.timeline.events)
    assert not pid.exists()


def test_uncollected_samples_are_bounded_and_the_loss_is_told():
    done = run([PROGRAMS / "sampler_backlog"])

    assert [int(line) for line in done.stdout.split()] == [*range(1, 32769), 1000000]
    assert done.stderr.count("samples are missing") == 1


def test_infiniband_counts_words_and_survives_a_reset(tmp_path):
    ports = tmp_path / "class/infiniband/mlx5_0/ports"
    counters = ports / "1/counters"
    write(ports, {"1/state": "4: ACTIVE", "2/state": "1: DOWN", "2/counters/port_rcv_data": 0})
    write(ports, {"1/rate": "400 Gb/sec (4X NDR)"})
    write(counters, {"port_rcv_data": 2**60, "port_xmit_data": 10**9})
    write(counters, {"symbol_error": 7, "link_downed": 1})

    with running(tmp_path, mounts={"/sys/class": tmp_path / "class"}) as job:
        job.await_track("mlx5_0 port 1 sent (MB/s)")
        write(counters, {"port_rcv_data": 2**60 + 250 * 10**6, "port_xmit_data": 10**6})
        write(counters, {"symbol_error": 10, "link_downed": 3})
        for way in ("received", "sent"):
            job.await_track(f"mlx5_0 port 1 {way} (MB/s)", area)
        job.await_value("mlx5_0 port 1 errors", 5)

    assert area(job.tracks["mlx5_0 port 1 received (MB/s)"]) == pytest.approx(1000, rel=1e-3)
    assert area(job.tracks["mlx5_0 port 1 sent (MB/s)"]) == pytest.approx(4, rel=1e-3)
    assert levels(job.tracks["mlx5_0 port 1 speed (Gbit/s)"]) == [400]
    assert not [name for name in job.tracks if "port 2" in name]


def test_efa_has_its_own_counters_in_bytes(tmp_path):
    port = tmp_path / "class/infiniband/rdmap16s27/ports/1"
    write(port, {"state": "4: ACTIVE"})
    write(port / "hw_counters", {"rx_bytes": 5, "tx_bytes": 0, "rx_drops": 1, "rx_pkts": 0})
    write(port / "hw_counters", {"retrans_timeout_events": 0})

    with running(tmp_path, {"CLUSTERTRACE_SYSFS": tmp_path}) as job:
        job.await_track("rdmap16s27 port 1 sent (MB/s)")
        write(port / "hw_counters", {"rx_bytes": 5 + 250 * 10**6, "tx_bytes": 10**6})
        write(port / "hw_counters", {"rx_drops": 3, "retrans_timeout_events": 4, "rx_pkts": 99})
        job.await_value("rdmap16s27 port 1 errors", 6)
        for way in ("received", "sent"):
            job.await_track(f"rdmap16s27 port 1 {way} (MB/s)", area)

    assert area(job.tracks["rdmap16s27 port 1 received (MB/s)"]) == pytest.approx(250, rel=1e-3)
    assert area(job.tracks["rdmap16s27 port 1 sent (MB/s)"]) == pytest.approx(1, rel=1e-3)
    assert not job.notes


def test_ports_that_are_up_without_counters_get_one_note(tmp_path):
    adapters = tmp_path / "class/infiniband"
    states = ["1: DOWN", "4: ACTIVE", "4: ACTIVE"]
    write(adapters, {f"mlx5_{n}/ports/1/state": state for n, state in enumerate(states)})

    with running(tmp_path, mounts={"/sys/class": tmp_path / "class"}) as job:
        job.await_note()

    (note,) = job.notes
    assert "2 of 2 ports that are up, such as mlx5_1 port 1" in note
    assert "CLUSTERTRACE_SYSFS" in note


def test_a_wrong_place_for_sysfs_is_explained(tmp_path):
    with running(tmp_path, {"CLUSTERTRACE_SYSFS": tmp_path}) as job:
        job.await_note()

    (note,) = job.notes
    assert f"{tmp_path} has no folder 'class'" in note


def test_real_interfaces_are_preferred_and_their_errors_summed(tmp_path):
    net = tmp_path / "class/net"
    for name, state in {"br0": "up", "eth0": "up", "eth1": "down", "veth9": "up"}.items():
        write(net / name, {"type": 1, "operstate": state})
        write(net / name / "statistics", {"rx_bytes": 0, "rx_errors": 5, "tx_errors": 5})
    write(net, {"eth0/device": "", "eth1/device": "", "eth0/speed": 25000})

    with running(tmp_path, mounts={"/sys/class": tmp_path / "class"}) as job:
        job.await_track("eth0 received (MB/s)")
        write(net / "eth0/statistics", {"rx_errors": 6, "tx_errors": 8})
        job.await_value("eth0 errors", 4)

    assert [name for name in job.tracks if name.endswith("errors")] == ["eth0 errors"]
    assert levels(job.tracks["eth0 speed (Gbit/s)"]) == [25]


def test_cpu_load_and_memory_follow_proc(tmp_path):
    stat, meminfo = tmp_path / "stat", tmp_path / "meminfo"
    stat.write_text("cpu  100 100 100 100 100 100 100 100 100 100\n")
    meminfo.write_text("MemTotal: 3000000 kB\nMemFree: 5 kB\nMemAvailable: 1000000 kB\n")

    with running(tmp_path, mounts={"/proc/stat": stat, "/proc/meminfo": meminfo}) as job:
        job.await_track("host memory used (GB)")
        with stat.open("r+b") as file:
            # 300 busy ticks, 50 of them a guest's, and 500 idle or waiting.
            os.write(file.fileno(), b"cpu  300 110 150 500 200 110 120 110 150 100\n")
        job.await_track("CPU load (%)")

    assert levels(job.tracks["CPU load (%)"]) == [37.5]
    assert levels(job.tracks["host memory used (GB)"]) == [2.048]


def test_traffic_between_two_nodes_shows_on_both(tmp_path):
    (tmp_path / "rank.py").write_text(f"""
import os, socket, sys
sys.path.insert(0, {str(ROOT / "tests/support")!r})
os.environ["CLUSTERTRACE_BUILD"] = {str(BUILD)!r}
from harness import wait_until
from node_samples import await_megabytes

def connect():
    sender = socket.socket()
    return sender.connect_ex(("node2", 7000)) == 0 and sender

if socket.gethostname() == "node1":
    await_megabytes("node1", "sent", 0)
    await_megabytes("node2", "received", 0)
    with wait_until(connect) as sender:
        sender.sendall(bytes(100 * 10**6))
    await_megabytes("node1", "sent", 100)
    await_megabytes("node2", "received", 100)
    open("done", "w").close()
else:
    receiver = socket.create_server(("node2", 7000)).accept()[0]
    while receiver.recv(1 << 20):
        pass
    wait_until(lambda: os.path.exists("done"))
""")
    command = f"mpirun -np 2 gpuagent -t samples {sys.executable} rank.py"
    on_rig(command, tmp_path, ["--nodes", "2", "--slots", "1"])

    events = Timeline(tmp_path / TIMELINE).events
    sender, receiver = tracks_of(events, "node1"), tracks_of(events, "node2")
    assert 100 <= area(sender["eth0 sent (MB/s)"]) < 130
    assert 100 <= area(receiver["eth0 received (MB/s)"]) < 130
    assert area(receiver["eth0 sent (MB/s)"]) < 10
    assert levels(sender["eth0 errors"]) == [0]
    assert not [name for name in sender if name.startswith("lo ")]
