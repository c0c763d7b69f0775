"""The room that real events take in the store and on the wire."""

import gzip
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from pathlib import Path

from common import BIN, ROOT, WORKLOAD, Row, output_of, usage_of

TRACES = ROOT.parent / "shared/traces"

# The traces that have over 10,000 events, and of a job's ranks only the first.
NAMES = (
    "kineto-2021/worker0.1623212756351.pt.trace.json.gz",
    "kineto-2023/control.json.gz",
    "kineto-2023/test.json.gz",
    "kineto-ddp-4rank/rank0.json.gz",
    "kineto-modern/b200_eager.json.gz",
    "kineto-modern/nccl_data.json.gz",
    "kineto-modern/rank-0.Apr_03_18_51_38.1102.pt.trace.json.gz",
    "kineto-modern/vllm_piecewise_graph.json.gz",
    "nsys/h100_2gpu_1s.sqlite",
    "nsys/mfu_2gpu_before.sqlite",
)

GRPC_HEAD_BYTES = 5
HTTP2_HEAD_BYTES, HTTP2_FRAME_BYTES = 9, 16384
# Ethernet, IPv4 and TCP with timestamps, at an MTU of 1500.
PACKET_HEAD_BYTES, PACKET_DATA_BYTES = 66, 1448

EVENT = re.compile(rb'^\{"ph":"[Xi]".*\n', re.MULTILINE)
FOUND_BY_MERGING = re.compile(rb',"(?:match|wait_ns|transfer_ns)":-?\d+')


@dataclass
class Sizes:
    events: int
    store: int
    wire: int
    json: int


def on_the_wire(batch_bytes: int) -> int:
    size = batch_bytes + GRPC_HEAD_BYTES
    size += HTTP2_HEAD_BYTES * ceil(size / HTTP2_FRAME_BYTES)
    return size + PACKET_HEAD_BYTES * ceil(size / PACKET_DATA_BYTES)


def sizes_of(trace: Path, directory: Path) -> Sizes:
    """The JSON is the timeline's, without its arrows, metadata and derived arguments."""
    store, timeline = directory / "sizes.store", directory / "sizes.json"
    store.mkdir()
    made = output_of([WORKLOAD.with_name("store_trace"), trace, store], directory)
    usage_of([BIN / "collector", "merge", store, "--out", timeline], directory)
    events = EVENT.findall(timeline.read_bytes())
    if len(events) != made["events"]:
        raise SystemExit(f"error: {len(events)} of {made['events']} events of {trace} came back")
    sizes = Sizes(
        len(events),
        sum(path.stat().st_size for path in store.iterdir()),
        sum(map(on_the_wire, made["batches"])),
        len(gzip.compress(FOUND_BY_MERGING.sub(b"", b"".join(events)), compresslevel=6)),
    )
    shutil.rmtree(store)
    timeline.unlink()
    return sizes


def sizes(directory: Path) -> Iterator[Row]:
    if not TRACES.is_dir():
        yield Row("store and wire", "not measured: ../shared is absent")
        return
    found = [sizes_of(TRACES / name, directory) for name in NAMES]
    events, json_bytes = sum(each.events for each in found), sum(each.json for each in found)
    for what in "store", "wire":
        each_bytes = [getattr(each, what) / each.events for each in found]
        each_share = [getattr(each, what) / each.json for each in found]
        total = sum(getattr(each, what) for each in found)
        yield Row(
            f"{what}, {events:,} real events",
            f"{total / events:.1f} bytes an event ({min(each_bytes):.1f} to {max(each_bytes):.1f} "
            f"by trace), {total / json_bytes:.3f} of gzipped JSON ({min(each_share):.2f} to "
            f"{max(each_share):.2f})",
            "at most 12, and a third",
            total <= 12 * events and 3 * total <= json_bytes,
        )


BENCHMARKS = (sizes,)
