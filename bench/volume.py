"""How time and memory grow with the events."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from common import BIN, MIB, ROOT, Row, Usage, Words, output_of, repeated_store

MILLION = 10**6

# A child's peak is never below that of its parent, so a fresh interpreter starts it.
MEASURE = """import json, sys
from common import usage_of
usage = usage_of(sys.argv[2:], sys.argv[1])
print(json.dumps([usage.seconds, usage.peak_bytes]))"""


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
        store = directory / repeated_store(events, directory)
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


BENCHMARKS = (many_events,)
