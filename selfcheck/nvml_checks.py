"""Checks the node's samples, and what workloads/nvml_work.py tells of NVML."""

from __future__ import annotations

from selfcheck.trace import Run, bare_uuid
from selfcheck.verdict import Skipped, Verdict, duration, every, judge

# The slowest call, for PCIe, measures for 20 ms.
CALL_LIMIT_NS = 100_000_000
# A fifth of the sampler's round.
FIELDS_LIMIT_NS = 20_000_000


def gpu_samples(run: Run, quantity: str) -> list[float]:
    return [
        value
        for sample in run.find(None, phase="C")
        if sample.name.startswith("GPU ") and quantity in sample.name
        for value in sample.args.values()
    ]


def power_samples(run: Run) -> Verdict:
    watts = gpu_samples(run, "power (W)")
    found = f"{len(watts)}, {min(watts):.0f} to {max(watts):.0f} W" if watts else "none"
    good = len(watts) >= 2 and all(1 <= value <= 2000 for value in watts)
    return judge(good, "2 or more, 1 to 2000 W", found, "; ".join(run.notes("NVML")))


def nvlink_samples(run: Run) -> Verdict:
    if run.untraced is None:
        raise Skipped("NVML does not tell whether there is an NVLink")
    if not any(fact["nvlink"] for fact in run.untraced.told("nvml_device")):
        raise Skipped("the GPUs have no active NVLink")
    if not any(fact["direct"] for fact in run.told("peer")):
        raise Skipped("the GPUs have no peer access")
    rates = gpu_samples(run, "NVLink")
    busy = sum(rate > 0 for rate in rates)
    return judge(busy > 0, "some above 0", f"{busy} of {len(rates)}")


def uuids_agree(run: Run) -> Verdict:
    outcomes = [
        (bare_uuid(fact["nvml"]) == fact["cuda"], f"NVML gives {fact['nvml']} for {fact['cuda']}")
        for fact in run.told("nvml_device")
    ]
    return every(outcomes, "known to NVML")


def call_latency(run: Run) -> Verdict:
    slowest = max(run.told("nvml_call"), key=lambda fact: int(fact["median_ns"]))
    found = f"{duration(slowest['median_ns'])} ({slowest['name']})"
    return judge(slowest["median_ns"] <= CALL_LIMIT_NS, f"<= {duration(CALL_LIMIT_NS)}", found)


def field_latency(run: Run) -> Verdict:
    """A GPU may refuse a field, and the sampler then stops asking for it."""
    fields = [fact for fact in run.facts if fact["fact"] == "nvml_field" and not fact["status"]]
    if not fields:
        raise Skipped("this driver answers none of the sampler's fields")
    total_ns = sum(fact["median_ns"] for fact in fields)
    found = f"{duration(total_ns)} for {', '.join(fact['name'] for fact in fields)}"
    return judge(total_ns <= FIELDS_LIMIT_NS, f"<= {duration(FIELDS_LIMIT_NS)} a round", found)
