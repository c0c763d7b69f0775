"""Copies between devices, unified memory, graphs, waits and allocations, from end to end.

The records that each scenario feeds are in tests/gpu/gpu_transfers.c. No test needs a GPU.
"""

import pytest

from harness import BUILD, need, trace
from test_gpu import GPU_0, GPU_1, MIG, each_version, gpu_host, gpu_warnings, names, only, rank_row

TRANSFERS = BUILD / "tests/bin/gpu_transfers"
MB = 1_000_000


def feed(directory, scenario, major=13, **env):
    return trace(directory, [need(TRANSFERS), scenario], env=gpu_host(major) | env)


def args(event, *keys):
    return tuple(event["args"].get(key) for key in keys)


def recorded(run, category):
    return [event for event in run.timeline.slices(cat=category) if "derived" not in event["args"]]


def began_us(event):
    """When a unified-memory record began, which the scenario also gives as its page's number."""
    return int(event["args"]["address"], 16) >> 12


@each_version
def test_the_work_of_a_graph_names_its_graph_and_node_at_each_replay(tmp_path, major):
    run = feed(tmp_path, "graphs", major)
    work = [
        event for kind in ("kernel", "gpu_memcpy", "gpu_memset") for event in recorded(run, kind)
    ]
    work.sort(key=lambda event: event["start"])

    replay = [(5, (5 << 32) + node) for node in range(4)]
    assert [args(event, "graph id", "graph node id") for event in work] == [
        *replay,
        *replay,
        (None, None),
    ]


@each_version
def test_a_copy_with_the_host_at_one_end_says_what_memory_is_there(tmp_path, major):
    copies = recorded(feed(tmp_path, "host_copies", major), "gpu_memcpy")

    assert [copy["args"].get("host_memory") for copy in copies] == [
        *("pinned", "pinned", "pageable", "pageable", "managed"),
        None,
    ]


@each_version
@pytest.mark.parametrize(
    "failure", ["cuptiActivityEnable:8=27", "cuDeviceGet=3"], ids=["by the driver", "by CUPTI"]
)
def test_devices_keep_their_names_when_ordinals_are_remapped(tmp_path, major, failure):
    run = feed(tmp_path, "peers", major, CUDA_VISIBLE_DEVICES="2,0", STANDIN_FAIL=failure)

    assert [
        args(copy, "device", "src_device", "dst_device") for copy in recorded(run, "gpu_memcpy")
    ] == [(0, MIG, GPU_0), (0, MIG, GPU_0), (1, GPU_0, MIG)]


def test_a_copy_that_arrives_before_the_records_of_its_devices_names_them(tmp_path):
    copy = only(recorded(feed(tmp_path, "overtaking"), "gpu_memcpy"))

    assert args(copy, "src_device", "dst_device") == (GPU_0, GPU_1)


@each_version
def test_synchronisation_has_its_kind_and_the_device_and_stream_where_known(tmp_path, major):
    syncs = feed(tmp_path, "syncs", major).timeline.slices(cat="cuda_sync")

    assert [
        (sync["name"], sync["dur"], *args(sync, "correlation", "context", "device", "stream"))
        for sync in syncs
    ] == [
        ("Stream Sync", 10, 9100, 1, 0, 7),
        ("Event Sync", 20, 9200, 2, 1, None),
        ("Context Sync", 30, 9300, 2, 1, None),
        ("Stream Wait Event", 40, 9400, 1, 0, 8),
        ("Unknown Sync", 50, 9500, 1026, None, None),
    ]


def test_polls_of_an_unfinished_event_are_left_out(tmp_path):
    sync = only(feed(tmp_path, "polls").timeline.slices(cat="cuda_sync"))

    assert sync["args"]["correlation"] == 9050


@each_version
def test_allocations_on_devices_are_marked_and_those_on_the_host_are_not(tmp_path, major):
    run = feed(tmp_path, "allocations", major)
    marks = run.timeline.slices(cat="gpu_memory", phase="i")

    assert [(mark["name"], *args(mark, "device", "bytes", "cause")) for mark in marks] == [
        ("allocate", 0, 0x100, "device static"),
        ("allocate", 0, 5 << 30, "device"),
        ("allocate", 1, 0x3000, "managed"),
        ("free", 0, 5 << 30, "device"),
        ("allocate", 1, 0x400, "array"),
    ]
    for mark in marks:
        assert int(mark["args"]["address"], 16) == 0x7F0000000000 + mark["args"]["bytes"]
    assert rank_row(run)["lost"] == 0


@each_version
def test_migrations_have_their_ends_owner_size_and_cause(tmp_path, major):
    events = recorded(feed(tmp_path, "unified", major), "remote_fetch")
    migrations = [event for event in events if event["args"]["op"] == "migrate"]

    keys = ("src_device", "dst_device", "device", "bytes", "cause")
    assert {began_us(m): (m["name"], m["dur"], *args(m, *keys)) for m in migrations} == {
        130: ("Migrate HtoD", 20, "host", GPU_0, 0, MB, "coherence"),
        170: ("Migrate HtoD", 40, "host", GPU_0, 0, 2 * MB, "prefetch"),
        230: ("Migrate DtoD", 20, GPU_0, GPU_1, 1, 4 * MB, "coherence"),
        300: ("Migrate DtoH", 100, GPU_1, "host", 1, MB, "eviction"),
        420: ("Migrate DtoH", 40, GPU_0, "host", 0, MB, "coherence"),
        600: ("Migrate HtoD", 50, "host", GPU_1, 1, MB, "user"),
        650: ("Migrate HtoD", 50, "host", GPU_1, 1, MB, "access counters"),
    }
    assert all(m["args"]["owner"] == m["args"]["src_device"] for m in migrations)


@each_version
def test_faults_have_their_device_count_and_kind_of_access(tmp_path, major):
    run = feed(tmp_path, "unified", major)
    faults = [event for event in recorded(run, "remote_fetch") if event["args"]["op"] == "fault"]

    assert {
        began_us(f): (f["name"], f["dur"], *args(f, "device", "faults", "cause")) for f in faults
    } == {
        120: ("GPU page fault", 40, 0, 3, "read"),
        220: ("GPU page fault", 40, 1, 1, "write"),
        410: ("CPU page fault", 0, None, 1, None),
        710: ("GPU page fault", 10, 0, 1, "unknown"),
        820: ("GPU page fault", 10, 0, 2, "atomic"),
    }
    assert rank_row(run)["lost"] == 0
    assert not gpu_warnings(run)


def test_unified_memory_starts_with_the_first_context_if_cuinit_is_not_reported(tmp_path):
    run = feed(tmp_path, "unified", STANDIN_FAIL="cuptiEnableCallback:3:5=27")

    assert len(recorded(run, "remote_fetch")) == 12
    assert not gpu_warnings(run)


@pytest.mark.parametrize(
    ("failure", "cause", "remedy"),
    [
        ("cuptiActivityConfigureUnifiedMemoryCounter=28", "this system", "nvidia-uvm"),
        ("cuptiActivityConfigureUnifiedMemoryCounter=29", "this GPU", "another GPU"),
        ("cuptiActivityConfigureUnifiedMemoryCounter=30", "peer access", "CUDA_VISIBLE_DEVICES"),
        ("cuptiActivityConfigureUnifiedMemoryCounter=31", "under MPS", "without MPS"),
        ("cuptiActivityEnable:25=43", "MIG", "whole GPU"),
        ("cuptiEnableCallback:3=27", "does not support", "newer libcupti"),
    ],
)
def test_refused_unified_memory_costs_nothing_else_and_gives_one_remedy(
    tmp_path, failure, cause, remedy
):
    run = feed(tmp_path, "unified", STANDIN_FAIL=failure)

    assert run.stdout == "done\n"
    assert names(run, "kernel") == ["left", "reader", "right", "writer"]
    assert not run.timeline.slices(cat="remote_fetch")
    said_cause, said_remedy = only(gpu_warnings(run)).split("; ", 1)
    assert said_cause.startswith("warning: GPU events are missing (unified memory): ")
    assert cause in said_cause
    assert remedy in said_remedy


@each_version
def test_cuptis_overhead_is_named_and_lies_on_the_thread_that_bore_it(tmp_path, major):
    overheads = feed(tmp_path, "overheads", major).timeline.slices(cat="overhead")

    assert [(o["name"], o["dur"], o["track"] == "thread 4242") for o in overheads] == [
        ("Buffer Flush", 10, True),
        ("Driver Compiler", 20, True),
        ("Resource", 30, False),
        ("Unknown Overhead", 40, False),
    ]
