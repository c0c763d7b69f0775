"""How time and memory grow with the events and with the ranks."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from common import BIN, MIB, ROOT, Row, Usage, Words, output_of

MAKER = ROOT / "build/bench/make_store"
RECORDED = ROOT.parent / "shared/traces/kineto-ddp-4rank/rank3.json.gz"
FIXTURE = next((ROOT / "tests/fixtures/gloo").glob("node1_*.json.gz"))
MILLION = 10**6

# A child's peak is never below that of its parent, so a fresh interpreter starts it.
MEASURE = """import json, sys
from common import usage_of
usage = usage_of(sys.argv[2:], sys.argv[1])
print(json.dumps([usage.seconds, usage.peak_bytes]))"""


def make_store(directory: Path, events: int, *options: str) -> Path:
    store = directory / "repeated.store"
    shutil.rmtree(store, ignore_errors=True)
    pattern = RECORDED if RECORDED.exists() else FIXTURE
    output_of([MAKER, f"--events={events}", *options, pattern, store], directory)
    return store


def measure(words: Words, directory: Path, runs: int = 1) -> Usage:
    """The run of median time."""
    command: Words = [sys.executable, "-c", MEASURE, directory, "env", f"TMPDIR={directory}"]
    results = [
        output_of([*command, BIN / "collector", *words], ROOT / "bench") for _ in range(runs)
    ]
    return Usage(*sorted(results)[runs // 2])


def growth(small: Usage, large: Usage) -> str:
    return (
        f"{large.seconds:.1f} s against {small.seconds:.1f} s, "
        f"{large.seconds / small.seconds:.1f}×; "
        f"{large.peak_bytes / MIB:.0f} MiB against {small.peak_bytes / MIB:.0f}"
    )


def many_events(directory: Path) -> Iterator[Row]:
    timeline = directory / "repeated.json.gz"
    options: dict[str, Words] = {"merge": ["--out", timeline], "report": []}
    usages: dict[str, list[Usage]] = {command: [] for command in options}
    for events, runs in (10 * MILLION, 3), (100 * MILLION, 1):
        store = make_store(directory, events)
        for command, more in options.items():
            usages[command].append(measure([command, store, *more], directory, runs))
            timeline.unlink(missing_ok=True)
        shutil.rmtree(store)
    for command, (small, large) in usages.items():
        yield Row(
            f"`{command}` of 100 million events, against 10 million",
            growth(small, large),
            "at most 11×, and 256 MiB",
            large.seconds <= 11 * small.seconds and large.peak_bytes <= 256 * MIB,
        )


def many_ranks(directory: Path) -> Iterator[Row]:
    """Each rank has 500 events, so that what grows with the square of them would take 16×."""
    usages = []
    for ranks in 2048, 8192:
        store = make_store(directory, 500 * ranks, f"--ranks={ranks}", "--ranks-per-host=8")
        usages.append(measure(["report", store], directory, runs=3))
        shutil.rmtree(store)
    small, large = usages
    yield Row(
        "`report` of 8,192 ranks on 1,024 hosts, against a quarter of them",
        growth(small, large),
        "under 8×, where the square is 16×",
        large.seconds < 8 * small.seconds,
    )


BENCHMARKS = (many_events, many_ranks)
