"""What a check finds, and the comparisons that the checks share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping, Sequence

PASS, FAIL, SKIP = "PASS", "FAIL", "SKIP"


@dataclass(frozen=True)
class Verdict:
    status: str
    expected: str = ""
    found: str = ""
    reason: str = ""


class Skipped(Exception):
    """This machine cannot confirm the check. That is never a pass."""


class Failed(Exception):
    """There is nothing to compare, though there should be."""


def judge(holds: bool, expected: object, found: object, reason: str = "") -> Verdict:
    """The reason explains a failure."""
    return Verdict(PASS if holds else FAIL, str(expected), str(found), "" if holds else reason)


def same_totals(expected: Mapping[str, int], found: Mapping[str, int], unit: str) -> Verdict:
    """Compares key by key, so that a surplus cannot hide a shortfall."""
    if not expected:
        raise Failed(f"the workload told of no {unit}")
    differences = [
        f"{key}: {found.get(key, 0)}, not {expected.get(key, 0)}"
        for key in sorted({*expected, *found})
        if expected.get(key, 0) != found.get(key, 0)
    ]
    totals = [f"{sum(counts.values())} {unit}" for counts in (expected, found)]
    return judge(not differences, totals[0], totals[1], "; ".join(differences))


def every(outcomes: Sequence[tuple[bool, str]], what: str) -> Verdict:
    """Each outcome comes with what to say if it is bad. Having none is a failure."""
    faults = [fault for good, fault in outcomes if not good]
    return judge(
        bool(outcomes) and not faults,
        f"all {what}",
        f"{len(outcomes) - len(faults)} of {len(outcomes)}",
        faults[0] if faults else "the trace has none",
    )


def duration(span_ns: float) -> str:
    for unit, unit_ns in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if abs(span_ns) >= unit_ns:
            return f"{span_ns / unit_ns:.4g} {unit}"
    return f"{span_ns:.0f} ns"


def close_times(pairs: Sequence[tuple[float, float]], fraction: float, margin_ns: int) -> Verdict:
    """Takes (expected, found) pairs, and shows the one that uses most of its tolerance."""

    def strain(pair: tuple[float, float]) -> float:
        return abs(pair[1] - pair[0]) / (pair[0] * fraction + margin_ns)

    if not pairs:
        raise Failed("the workload told of no times")
    worst = max(pairs, key=strain)
    expected = f"{duration(worst[0])} +- {duration(worst[0] * fraction + margin_ns)}"
    return judge(strain(worst) <= 1, expected, duration(worst[1]))
