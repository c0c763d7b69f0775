"""What tells why all links are slow: the devices that carry the traffic, and ranks that differ."""

import sys

import pytest

from harness import BUILD, COLLECTOR, PROGRAMS, TIMELINE, need, on_rig, report_of, run
from nccl_jobs import MS, STANDINS
from nccl_script import WORLD, collective, job_of
from node_samples import write

PORTS = "class/infiniband/mlx5_0/ports"

# Plays an adapter whose first port sends 100 MB/s and receives half of that.
ADAPTER = f"""
import time
from pathlib import Path
began = time.monotonic()
while not Path("ended").exists():
    words = int((time.monotonic() - began) * 100e6 / 4)
    for name, value in (("port_xmit_data", words), ("port_rcv_data", words // 2)):
        Path("new").write_text(str(value))
        Path("new").replace("{PORTS}/1/counters/" + name)
    time.sleep(0.005)
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Three hosts all-reduce for two seconds. The last has another driver and settings."""
    directory = tmp_path_factory.mktemp("paths")
    script = job_of(3)
    for rank in range(3):
        script.launch(rank, WORLD, [(collective("AllReduce", 1000), 500 * MS, 2500 * MS)])
    script.save(directory)
    for port in "12":
        counters = {"counters/port_xmit_data": 0, "counters/port_rcv_data": 0}
        write(directory / PORTS / port, {"state": "4: ACTIVE"} | counters)
    (directory / "adapter.py").write_text(ADAPTER)
    (directory / "rank").write_text(f"""
        export LD_LIBRARY_PATH={BUILD}/tests/lib/nvml-new:{STANDINS} CLUSTERTRACE_SYSFS=$PWD
        export CLUSTERTRACE_CUPTI={STANDINS}/libcupti.so.13 NCCL_ALGO=Ring NCCL_SECRET=hunter2
        export LD_PRELOAD=$LD_PRELOAD:{BUILD}/tests/lib/doctor/libnccl.so.2
        export STANDIN_NCCL_VERSION=22803
        [ $(hostname) != node3 ] || export STANDIN_NVML_DRIVER=550.2 NCCL_IB_DISABLE=1
        exec gpuagent sh -c '{need(PROGRAMS / "nccl_player")} 5 && sleep 1'""")
    commands = f"{sys.executable} adapter.py & mpirun -np 3 --map-by node sh rank; touch ended"
    on_rig(commands, directory, ["--nodes", "3"])
    return directory


@pytest.mark.parametrize("source", [TIMELINE, "cluster_trace.store"])
def test_ranks_that_differ_come_first_and_no_other_variable_is_recorded(directory, source):
    assert [tuple(row.values()) for row in report_of(directory / source)["settings"]] == [
        ("GPU driver", "550.2", "2", True),
        ("GPU driver", "580.1", "0-1", True),
        ("NCCL_IB_DISABLE", "1", "2", True),
        ("NCCL_IB_DISABLE", None, "0-1", True),
        ("GPU model", "Stand-in GPU", "0-2", False),
        ("NCCL version", "2.28.3", "0-2", False),
        ("NCCL_ALGO", "Ring", "0-2", False),
    ]
    assert "hunter2" not in run(["zcat", TIMELINE], directory).stdout


def test_rdma_ports_are_counted_only_during_collectives(directory):
    rows = report_of(directory / TIMELINE)["network_devices"]

    assert [(row["host"], row["device"], row["transport"]) for row in rows] == [
        (f"node{node}", f"mlx5_0 port {port}", "rdma") for node in "123" for port in "12"
    ]
    for busy, idle in zip(rows[::2], rows[1::2], strict=True):
        assert busy["bytes"] == pytest.approx(300e6, rel=0.25)
        assert busy["sent_bytes_per_s"] == pytest.approx(100e6, rel=0.25)
        assert (idle["bytes"], idle["sent_bytes_per_s"]) == (0, 0)


def test_the_text_has_both_tables(directory):
    lines = [
        line.split() for line in run([COLLECTOR, "report", TIMELINE], directory).stdout.splitlines()
    ]

    assert ["NCCL_IB_DISABLE", "1", "2", "differs"] in lines
    assert ["node1", "mlx5_0", "port", "1", "rdma"] in [line[:5] for line in lines]
