"""Checks the clock alignment of a job on the rig."""

from pathlib import Path

from harness import TIMELINE, Timeline, report_of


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
