"""Copies between devices, unified memory, graphs, waits and allocations, from end to end.

The records that each scenario feeds are in tests/fakes/gpu/gpu_transfers.c. No test needs a GPU.
"""

import pytest

from gpu_host import (
    GPU_0,
    GPU_1,
    MIG,
    each_version,
    feed,
    gpu_warnings,
    names,
    only,
    rank_row,
    recorded,
)
from harness import COLLECTOR
from harness import run as execute

MB = 1_000_000
FAULTS = {"CLUSTERTRACE_CUDA_PAGE_FAULTS": 1}


def args(event, *keys):
    return tuple(event["args"].get(key) for key in keys)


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
    run = feed(tmp_path, "unified", major, **FAULTS)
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
    run = feed(tmp_path, "unified", STANDIN_FAIL="cuptiEnableCallback:3:5=27", **FAULTS)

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


def links(run):
    """By source, destination and path: transfers, bytes and GB/s."""
    rows = run.report["device_links"]
    assert {row["host"] for row in rows} == {rank_row(run)["host"]}
    found = {
        (row["src"], row["dst"], row["path"]): (
            row["transfers"],
            row["bytes"],
            round(row["bytes_per_s"] / 1e9, 3),
        )
        for row in rows
    }
    assert len(found) == len(rows)
    return found


def arrows_between(run, category):
    flows = run.timeline.flows()
    return [(start, end) for start, end in flows if start["cat"] == end["cat"] == category]


def test_a_peer_copy_is_a_match_with_an_arrow_to_its_destination_device(tmp_path):
    run = feed(tmp_path, "peers")
    arrows = sorted(arrows_between(run, "gpu_memcpy"), key=lambda arrow: arrow[0]["start"])

    assert [start for start, _ in arrows] == recorded(run, "gpu_memcpy")
    assert [end["track"].split()[0] for _, end in arrows] == [GPU_1, GPU_1, GPU_0]
    for start, end in arrows:
        assert end["args"]["derived"]
        assert end["args"]["match"] == start["args"]["match"]
    assert len({start["args"]["match"] for start, _ in arrows}) == 3
    assert run.report["unmatched"] == 0


def test_the_destination_of_a_peer_copy_is_right_when_ordinals_are_remapped(tmp_path):
    run = feed(tmp_path, "peers", CUDA_VISIBLE_DEVICES="1,0")

    assert {
        (start["args"]["device"], end["track"].split()[0])
        for start, end in arrows_between(run, "gpu_memcpy")
    } == {(0, GPU_0), (1, GPU_1)}


def test_peer_bandwidth_counts_the_time_of_overlapping_copies_once(tmp_path):
    assert links(feed(tmp_path, "peers")) == {
        (GPU_0, GPU_1, "peer"): (2, 30 * MB, 200),
        (GPU_1, GPU_0, "peer"): (1, 5 * MB, 50),
    }


def test_only_the_halves_of_one_call_are_a_copy_staged_through_the_host(tmp_path):
    run = feed(tmp_path, "staged")
    out, back, other_out, other_back = recorded(run, "gpu_memcpy")

    assert arrows_between(run, "gpu_memcpy") == [(out, back)]
    assert out["args"]["match"] == back["args"]["match"]
    assert len({copy["args"]["match"] for copy in (out, other_out, other_back)}) == 3
    assert links(run) == {
        (GPU_0, GPU_1, "staged"): (1, 2 * MB, 10),
        (GPU_0, "host", "pinned"): (1, 3 * MB, 30),
        ("host", GPU_1, "pinned"): (1, 3 * MB, 30),
    }


def test_the_copies_of_a_graph_are_not_taken_for_one_staged_copy(tmp_path):
    assert links(feed(tmp_path, "graph_copies")) == {
        (GPU_0, "host", "pinned"): (1, 2 * MB, 20),
        ("host", GPU_1, "pinned"): (1, 2 * MB, 20),
    }


def test_each_copy_in_each_replay_of_a_graph_counts(tmp_path):
    assert links(feed(tmp_path, "graphs")) == {
        ("host", GPU_0, "pinned"): (2, 2 * MB, 100),
        (GPU_0, GPU_1, "peer"): (2, 2 * MB, 100),
    }


def test_a_staged_copy_in_pieces_has_all_its_bytes_and_no_link_to_the_host(tmp_path):
    found = links(feed(tmp_path, "staged_in_pieces"))

    assert {key: row[1:] for key, row in found.items()} == {(GPU_0, GPU_1, "staged"): (6 * MB, 15)}


def test_bandwidth_prints_a_table_between_gpus_and_one_with_the_host(tmp_path):
    text = execute([COLLECTOR, "bandwidth", feed(tmp_path, "staged").path]).stdout

    def table(title):
        lines = only([part for part in text.split("\n\n") if title in part]).strip().splitlines()
        return [line.split()[1:5] + line.split()[-2:] for line in lines[2:]]

    first, second = GPU_0[:12], GPU_1[:12]
    assert table("GPU to GPU") == [[first, second, "staged", "1", "10.0", "GB/s"]]
    assert table("host to GPU") == [
        [first, "host", "pinned", "1", "30.0", "GB/s"],
        ["host", second, "pinned", "1", "30.0", "GB/s"],
    ]


def test_host_bandwidth_is_kept_apart_by_direction_and_kind_of_memory(tmp_path):
    assert links(feed(tmp_path, "host_copies")) == {
        ("host", GPU_0, "pinned"): (2, 6 * MB, 30),
        ("host", GPU_0, "pageable"): (1, MB, 5),
        (GPU_1, "host", "pageable"): (1, 3 * MB, 7.5),
        (GPU_1, "host", "managed"): (1, 5 * MB, 10),
    }


def test_migrations_have_links_of_their_own(tmp_path):
    assert links(feed(tmp_path, "unified")) == {
        ("host", GPU_0, "migration"): (2, 3 * MB, 50),
        ("host", GPU_1, "migration"): (2, 2 * MB, 20),
        (GPU_0, GPU_1, "migration"): (1, 4 * MB, 200),
        (GPU_0, "host", "migration"): (1, MB, 25),
        (GPU_1, "host", "migration"): (1, MB, 10),
    }


def test_a_fault_is_tied_to_the_only_kernel_that_ran_on_its_device(tmp_path):
    run = feed(tmp_path, "unified", **FAULTS)
    kernels = {k["args"]["correlation"]: k["name"] for k in run.timeline.slices(cat="kernel")}
    events = recorded(run, "remote_fetch")

    expected = {120: "reader", 130: "reader", 220: "writer", 230: "writer"}
    assert {
        began_us(event): kernels[event["args"]["stalled"]]
        for event in events
        if "stalled" in event["args"]
    } == expected
    assert sorted(
        (began_us(end), start["name"])
        for start, end in run.timeline.flows()
        if end["cat"] == "remote_fetch"
    ) == sorted(expected.items())


def test_unified_memory_has_a_track_for_each_device_and_for_the_host(tmp_path):
    events = recorded(feed(tmp_path, "unified", **FAULTS), "remote_fetch")

    assert len(events) == 12
    for event in events:
        place = f"GPU {event['args']['device']}" if "device" in event["args"] else "host"
        assert event["track"].startswith(f"{place} unified memory")


def test_synchronisation_has_a_track_for_each_device(tmp_path):
    syncs = feed(tmp_path, "syncs").timeline.slices(cat="cuda_sync")

    assert [sync["track"] for sync in syncs[:4]] == [f"GPU {d} sync" for d in (0, 1, 1, 0)]
    assert not syncs[4]["track"].startswith("GPU 0")


def test_each_device_has_a_counter_of_its_allocated_bytes(tmp_path):
    counters = {}
    for event in feed(tmp_path, "allocations").timeline.events:
        if event["ph"] == "C" and event["name"] in ("GPU 0 memory", "GPU 1 memory"):
            counters.setdefault(event["name"], []).append(only(list(event["args"].values())))

    assert counters == {
        "GPU 0 memory": [0x100, 0x100 + (5 << 30), 0x100],
        "GPU 1 memory": [0x3000, 0x3400],
    }
