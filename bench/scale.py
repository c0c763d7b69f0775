"""One collector under many node agents: its intake beside gRPC's own, and growth with the ranks."""

import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import BIN, MIB, ROOT, Row, Words, output_of, usage_of

FLEET = ROOT / "build/bench/fleet"
DISCARD = ROOT / "build/bench/discard"
SURVEY = ROOT / "build/bench/survey_store"
PUBLIC = ROOT.parent / "shared/traces/kineto-modern/nccl_data.json.gz"
RECORDED = PUBLIC if PUBLIC.exists() else min((ROOT / "tests/fixtures/gloo").glob("*.gz"))
WITH_TOKEN = ["env", f"CLUSTERTRACE_TOKEN={os.urandom(16).hex()}"]
ROUNDS = 3

# Of four times the ranks. Their square would be 16.
MOST_GROWTH = 6


@dataclass
class Server:
    pid: int
    address: str

    def processor_seconds(self) -> float:
        stat = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK")

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024


@contextmanager
def collector(directory: Path) -> Iterator[Server]:
    """Stopped as soon as the job has been delivered, so that it writes no timeline."""
    options = ["--dir", str(directory), "--listen=127.0.0.1:0", "--http=off", "--measure-every=0"]
    command = [*WITH_TOKEN, str(BIN / "collector"), "serve", *options]
    directory.mkdir()
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            line = process.stderr.readline()
            yield Server(process.pid, line.partition("serving jobs on ")[2].partition(",")[0])
        finally:
            process.terminate()


@contextmanager
def discarder() -> Iterator[Server]:
    with subprocess.Popen([*WITH_TOKEN, DISCARD], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            yield Server(process.pid, f"127.0.0.1:{int(process.stdout.readline())}")
        finally:
            process.terminate()


def play(server: Server, directory: Path, options: list[str]) -> Any:
    command: Words = [*WITH_TOKEN, FLEET, "--collector", server.address, *options, RECORDED]
    sent = output_of(command, directory)
    return sent | {"processor_s": server.processor_seconds(), "peak": server.peak_bytes()}


def median_rate(runs: list[Any]) -> float:
    return float(statistics.median(sent["bytes"] / sent["played_ns"] * 1e9 for sent in runs))


def disk_rate(directory: Path, size_bytes: int) -> float:
    """Of plain writes and one fdatasync."""
    block, path, start = os.urandom(MIB), directory / "plain", time.monotonic()
    with path.open("wb", buffering=0) as file:
        written = sum(file.write(block) for _ in range(size_bytes // MIB))
        os.fdatasync(file.fileno())
    seconds = time.monotonic() - start
    path.unlink()
    return written / seconds


def ingest(directory: Path) -> Iterator[Row]:
    for nodes, events, steps in (64, 40, 300), (16, 2000, 100):
        options = [f"--nodes={nodes}", f"--events={events}", f"--steps={steps}"]
        options += ["--hurry", "--cut-every=0"]
        ours, peers, disks = [], [], []
        for turn in range(ROUNDS):
            store = directory / f"ingest-{nodes}-{turn}"
            with collector(store) as server:
                ours.append(play(server, directory, options))
            shutil.rmtree(store)
            with discarder() as server:
                peers.append(play(server, directory, [*options, "--discarded"]))
            disks.append(disk_rate(directory, ours[0]["bytes"]))
        rate, peer = median_rate(ours), median_rate(peers)
        yield Row(
            f"collector ingest, batches of {ours[0]['bytes'] / ours[0]['batches'] / 1e3:.0f} kB",
            f"{rate / 1e6:.0f} MB/s onto the disk, {rate / peer:.2f} of a gRPC server that only "
            f"discards ({peer / 1e6:.0f} MB/s); plain writes reach "
            f"{statistics.median(disks) / 1e6:.0f} MB/s",
            "at least half",
            rate >= peer / 2,
        )


def what_is_wrong(report: Any, sent: Any) -> list[str]:
    """The answers that differ from what was sent and planted."""
    rates = [link["bytes_per_s"] / sent["link_bytes_per_s"] for link in report["links"]]
    checks = {
        "events": sum(row["events"] for row in report["ranks"]) == sent["events"],
        "ends": [row["end"] for row in report["ranks"]] == ["exit"] * sent["ranks"],
        "matches": report["unmatched"] == 0,
        "the late rank": [row["rank"] for row in report["stragglers"][:1]] == [sent["late_rank"]],
        "clocks": {row["method"] for row in report["clocks"]} == {"pings"},
        "links": len(rates) == len(sent["drift_ppb"]) and 0.95 < statistics.median(rates) < 1.05,
    }
    return [name for name, holds in checks.items() if not holds]


def run_fleet(directory: Path, nodes: int) -> tuple[Row, dict[str, tuple[float, int]]]:
    """Also gives the seconds and the memory of each stage."""
    jobs = directory / f"fleet-{nodes}"
    store = jobs / "fleet.store"
    with collector(jobs) as server:
        sent = play(server, directory, [f"--nodes={nodes}", "--steps=16", "--events=20"])
    survey = output_of([SURVEY, store], jobs)
    merging = usage_of([BIN / "collector", "merge", store, "--out=merged.json.gz"], jobs)
    reporting = usage_of(
        [BIN / "collector", "report", store, "--format=json", "-o", "r.json"], jobs
    )
    report = json.loads((jobs / "r.json").read_text())
    wrong = what_is_wrong(report, sent)
    shutil.rmtree(jobs)
    row = Row(
        f"one collector, {nodes:,} nodes and {sent['ranks']:,} ranks",
        f"{sent['events']:,} events in {sent['batches']:,} batches, "
        f"{sent['processor_s'] / sent['played_ns'] * 1e9:.2f} of a core, receipts within "
        f"{sent['slowest_receipt_ns'] / 1e9:.2f} s, clocks within "
        f"{max(row['error_ns'] or 0 for row in report['clocks']) / 1e3:.1f} µs; "
        + (f"wrong: {', '.join(wrong)}" if wrong else "all stored, and the late rank found"),
        "nothing lost, the planted answers",
        not wrong,
    )
    return row, {
        "collector's processor time": (sent["processor_s"], sent["peak"]),
        "survey": (survey["survey_ns"] / 1e9, 0),
        "alignment": (survey["alignment_ns"] / 1e9, 0),
        "merge": (merging.seconds, merging.peak_bytes),
        "report": (reporting.seconds, reporting.peak_bytes),
    }


def ranks(directory: Path) -> Iterator[Row]:
    rows, (small, large) = zip(*(run_fleet(directory, nodes) for nodes in (256, 1024)), strict=True)
    yield from rows
    for stage, (seconds, peak) in large.items():
        before, peak_before = small[stage]
        memory = f"; {peak_before / MIB:.0f} to {peak / MIB:.0f} MiB" if peak else ""
        yield Row(
            f"from 2,048 ranks to 8,192: {stage}",
            f"{before:.3g} s to {seconds:.3g}, {seconds / before:.1f} times{memory}",
            f"at most {MOST_GROWTH} times",
            seconds <= MOST_GROWTH * before and peak <= MOST_GROWTH * peak_before,
        )


BENCHMARKS = (ingest, ranks)
