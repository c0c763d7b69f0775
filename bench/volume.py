"""How time and memory grow with the events."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from common import BIN, MIB, Row, Usage, Words, repeated_store, usage_of

MILLION = 10**6


def measure(words: Words, directory: Path, runs: int) -> Usage:
    """The run of median time."""
    command: Words = ["env", f"TMPDIR={directory}", BIN / "collector", *words]
    usages = [usage_of(command, directory) for _ in range(runs)]
    return sorted(usages, key=lambda usage: usage.seconds)[runs // 2]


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
