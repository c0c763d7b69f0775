"""What tracing adds to a process that lives for one event."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from common import WORKLOAD, Row, Words, output_of, record

ROUNDS = 5


def short_processes(directory: Path) -> Iterator[Row]:
    for mode, what in ("fork", "a forked child"), ("exec", "a child that runs a program"):
        job: Words = [WORKLOAD.with_name("short_processes"), mode]
        untraced, added, lost = [], [], 0
        for _ in range(ROUNDS):
            untraced.append(output_of(job, directory) / 1e6)
            traced_ns, _, dropped = record(f"short-{mode}", [], job, directory)
            added.append(traced_ns / 1e6 - untraced[-1])
            lost += dropped
        result = f"{median(added):.2f} ms added to {median(untraced):.2f}, {lost} lost"
        yield Row(f"{what}, one range", result, "under 0.5 ms", median(added) < 0.5 and not lost)


BENCHMARKS = [short_processes]
