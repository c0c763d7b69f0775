"""Compares a timeline's times with the rig's true time."""

import re
from bisect import bisect_left
from pathlib import Path

from harness import TIMELINE, Timeline, report_of

NODES = [f"node{k}" for k in range(1, 5)]
MS = 10**6
TIGHT_NS = 200_000
STEP_NOTE = re.compile(
    r"the clock of (\S+) stepped (forward|back).* by ([\d.]+) ms.* between (\S+) s and (\S+) s;"
    r" .* off by ([\d.]+) ms"
)


def steps_in(report):
    found = [STEP_NOTE.match(note["text"]) for note in report["notes"]]
    return [
        {
            "host": match[1],
            "size": float(match[3]) * MS * (1 if match[2] == "forward" else -1),
            "first": float(match[4]) * 1e9,
            "last": float(match[5]) * 1e9,
            "error": float(match[6]) * MS,
        }
        for match in found
        if match
    ]


def samples_of(directory, timeline, report, rank):
    """For each call: its true time, how far the timeline is ahead, and the slack that it may have.

    Calls within a step's stretch may have changed places, so their slack covers that as well.
    """
    lines = Path(directory, f"truth.{rank}").read_text().splitlines()
    calls = timeline.slices("MPI_Send", rank=rank)
    (clock,) = [row for row in report["clocks"] if row["host"] == NODES[rank]]
    assert clock["error_ns"] < TIGHT_NS
    steps = [step for step in steps_in(report) if step["host"] == clock["host"]]
    samples = []
    for line, call in zip(lines, calls, strict=True):
        before, after = map(int, line.split())
        named = [step["error"] for step in steps if step["first"] <= call["start"] <= step["last"]]
        slack = max([clock["error_ns"], *named]) + (after - before) / 2
        samples.append(((before + after) / 2, call["start"] - (before + after) / 2, slack))
    assert sum(slack < TIGHT_NS for *_, slack in samples) > len(samples) / 3
    return samples


def check_against_truth(directory, timeline, report):
    """Every call is there once, and agrees with the nearest call of each other host."""
    assert [(row["end"], row["lost"]) for row in report["ranks"]] == [("exit", 0)] * 4
    assert report["unmatched"] == 0
    ranks = [samples_of(directory, timeline, report, rank) for rank in range(4)]
    for own in ranks:
        for other in ranks:
            for time, ahead, slack in own:
                near = other[min(bisect_left(other, (time,)), len(other) - 1)]
                drifted = abs(time - near[0]) * 250e-6
                assert abs(ahead - near[1]) <= slack + near[2] + drifted
        sharp = [sample for sample in own if sample[2] < TIGHT_NS]
        assert abs(sharp[-1][1] - sharp[0][1]) < (sharp[-1][0] - sharp[0][0]) * 250e-6 + MS
    print({row["host"]: row["error_ns"] for row in report["clocks"]}, steps_in(report))


def clock_errors(directory, timeline, reference_ppb):
    """For each rank, the errors of its calls against the true time, each with its uncertainty.

    Rank 0 shares the reference's clock, so it gives the true time at which the timeline starts.
    """
    samples = {}
    for row in timeline.header["ranks"]:
        lines = Path(directory, f"truth.{row['rank']}").read_text().splitlines()
        calls = timeline.slices("MPI_Send", rank=row["rank"])
        samples[row["rank"]] = []
        for line, call in zip(lines, calls, strict=True):
            before, after = (int(word) * (10**9 + reference_ppb) // 10**9 for word in line.split())
            doubt = (after - before - (call["end"] - call["start"])) / 2
            samples[row["rank"]].append((call["start"] - before - doubt, doubt))
    origin, origin_doubt = min(samples[0], key=lambda sample: sample[1])
    return {
        rank: [(abs(offset - origin), doubt + origin_doubt + 3) for offset, doubt in found]
        for rank, found in samples.items()
    }


def check_alignment(directory, reference_ppb, within_ns, bound_ns):
    timeline = Timeline(directory / TIMELINE)
    clocks = {row["host"]: row for row in timeline.header["clocks"]}
    for rank, errors in clock_errors(directory, timeline, reference_ppb).items():
        bound = clocks[timeline.header["ranks"][rank]["host"]]["error_ns"]
        proven = max(error - doubt for error, doubt in errors)
        assert proven <= bound < bound_ns and proven < within_ns, f"rank {rank}"
        assert min(doubt for _, doubt in errors) < within_ns / 2
        sharp = [error for error, doubt in errors if doubt < 500]
        print(f"rank {rank}: off by at most {max(sharp, default=None)} ns, bound {bound} ns")
    assert all(send["start"] < receive["end"] for send, receive in timeline.messages())
    report = report_of(directory / TIMELINE)
    assert (report["unmatched"], report["reversed"]) == (0, 0)
    return clocks
