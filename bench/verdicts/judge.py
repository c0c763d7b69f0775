"""Compares the JSON of `collector report` with what was planted."""

import re
from dataclasses import dataclass, field
from typing import Any

from verdicts.cases import KINDS, Case, Fault
from verdicts.effects import ATTENTION, METRICS, UPLOAD
from verdicts.truth import Cost, Truth

Json = dict[str, Any]

MATTERS = 0.1  # of a step
TOLERANCE = 0.15  # of a saving

# The ways in which a verdict can be wrong.
ERRORS = {
    "missed": "the root cause does not head the findings",
    "saving": "its saving is over 15% off",
    "blamed": "an innocent rank or host is blamed",
    "healthy": "a faulty job is called healthy",
    "where": "the finding names the wrong place, or none",
    "when": "the finding names the wrong steps",
    "extra": "a finding has no cause, or repeats another's",
}


@dataclass
class Score:
    """`faults` are the kinds of those that had to be found. An error belongs to a kind."""

    faults: list[str] = field(default_factory=list)
    errors: list[tuple[str, str, str]] = field(default_factory=list)

    def add(self, error: str, kind: str, text: str) -> None:
        self.errors.append((error, kind, text))


def ms(time_us: float) -> str:
    return f"{time_us / 1000:.1f} ms"


def saving_us(finding: Json) -> float:
    return float(finding["saving_ns"] or 0) / 1000


def describe(finding: Json) -> str:
    keys = ("rank", "host", "where", "from_step", "every_steps", "steps")
    details = [f"{key} {finding[key]}" for key in keys if finding.get(key) is not None]
    return f"{finding['kind']} ({', '.join([*details, ms(saving_us(finding))])})"


def guilty_ranks(case: Case, fault: Fault) -> range:
    """A fault of all ranks has no culprit."""
    sharing = {"slow_link": case.job.ranks_per_host, "uneven_stages": case.job.width}
    count = sharing.get(fault.kind, int(KINDS[fault.kind].on_one_rank))
    first = fault.rank - fault.rank % max(1, count)
    return range(first, first + count)


def check_blame(case: Case, report: Json, score: Score) -> None:
    job = case.job
    guilty = {rank for fault in case.faults for rank in guilty_ranks(case, fault)}
    hosts = {job.host_of(rank) for rank in guilty}
    hardware = [f for f in case.faults if f.kind in ("slow_link", "slow_gpu", "slow_kernel")]
    hardware += [fault for fault in case.faults if (fault.kind, fault.place) == ("hang", "gpu")]
    accusations: list[tuple[str, list[Any], set[Any]]] = [
        ("stragglers", [row["first_cause_rank"] for row in report["stragglers"]], guilty),
        ("culprit_ranks", report["culprit_ranks"], guilty),
        ("first_failure", [(report["first_failure"] or {}).get("rank")], guilty),
        (
            "exclude_hosts",
            report.get("exclude_hosts") or [],
            {job.host_of(f.rank) for f in hardware},
        ),
    ]
    for finding in report["findings"]:
        accusations.append((finding["kind"], [finding["rank"]], guilty))
        accusations.append((finding["kind"], [finding.get("host")], hosts))
    texts = []
    for where, named, allowed in accusations:
        if innocent := sorted(set(named) - allowed - {None}):
            texts.append(f"{where} names {innocent[:8]}")
    if texts:
        score.add("blamed", case.kind, "; ".join(texts[:4]))


def check_end(fault: Fault, report: Json, score: Score) -> None:
    expected, named = "hung", report["culprit_ranks"]
    if fault.kind == "crash":
        expected, named = "failed", [(report["first_failure"] or {}).get("rank")]
    score.faults.append(fault.kind)
    if report.get("outcome") != expected or fault.rank not in named:
        score.add("missed", fault.kind, f"the outcome is {report.get('outcome')}, of {named[:8]}")


def place_pattern(fault: Fault) -> str | None:
    """What the finding's `where` must contain, if the fault has one place."""
    if fault.kind == "slow_layer" or (fault.kind, fault.place) == ("slowdown", "layer"):
        return rf"layers\.{fault.layer}\b"
    if fault.place == "range":
        return UPLOAD if fault.kind == "stall" else METRICS
    patterns = {"kernel": ATTENTION, "input": "DataLoader|load_batch|__getitem__"}
    return patterns.get(KINDS[fault.kind].family)


def has_place(fault: Fault, finding: Json) -> bool:
    pattern = place_pattern(fault)
    if not pattern or finding["kind"] == "input_starvation":
        return True
    return bool(re.search(pattern, finding.get("where") or ""))


def names(case: Case, fault: Fault, finding: Json) -> bool:
    """Whether the finding is of this fault, and of its rank or host if it has one."""
    kind = KINDS[fault.kind]
    if fault.kind == "input_all" and finding["kind"] in ("stall", "slowdown"):
        return fault.timing != "constant" and has_place(fault, finding)
    if finding["kind"] not in kind.findings:
        return False
    if fault.kind == "slow_link":
        return bool(finding.get("host") == case.job.host_of(fault.rank))
    return not kind.on_one_rank or bool(finding["rank"] == fault.rank)


def has_time(fault: Fault, finding: Json) -> bool:
    """A step may be off by one, since what one rank does after a step delays the others' next."""
    since, period, steps = (finding.get(key) for key in ("from_step", "every_steps", "steps"))
    if fault.kind in ("gc_all", "uneven_lengths"):
        return True
    if fault.timing == "constant":
        return since is None and period is None and not steps
    if fault.timing == "since":
        return since is not None and abs(since - fault.steps[0]) <= 1 and period is None
    if fault.timing == "periodic":
        return bool(period == fault.steps[1] - fault.steps[0])
    if period is not None or len(steps or ()) != len(fault.steps):
        return False
    return all(abs(a - b) <= 1 for a, b in zip(steps or (), fault.steps, strict=True))


def is_inherent(truth: Truth, finding: Json, at_least_us: float = 0) -> bool:
    """Whether it is a loss that the job has without any fault, and that is really so large."""
    true_us = truth.inherent_us.get(finding["kind"], 0)
    return true_us > 0 and true_us * (1 + TOLERANCE) >= at_least_us


def check_fault(case: Case, truth: Truth, cost: Cost, findings: list[Json], score: Score) -> None:
    fault = cost.fault
    score.faults.append(fault.kind)
    true = " or ".join(dict.fromkeys((ms(cost.first_us), ms(cost.last_us))))
    for finding in findings:
        if names(case, fault, finding):
            break
        is_planted = any(names(case, other, finding) for other in case.faults)
        if not is_planted and not is_inherent(truth, finding, cost.first_us):
            score.add("missed", fault.kind, f"it costs {true}; {describe(finding)} comes first")
            return
    else:
        score.add("missed", fault.kind, f"it costs {true}, and no finding names it")
        return
    saved_us = saving_us(finding)
    if all(abs(saved_us - each) > TOLERANCE * each for each in (cost.first_us, cost.last_us)):
        score.add("saving", fault.kind, f"it costs {true}, not {describe(finding)}")
    if not has_place(fault, finding):
        score.add("where", fault.kind, f"{describe(finding)} is not in {place_pattern(fault)}")
    if not has_time(fault, finding):
        score.add("when", fault.kind, describe(finding))


def check_extras(case: Case, truth: Truth, findings: list[Json], score: Score) -> None:
    """Only findings that claim a tenth of a step count, since the noise has its true costs too."""
    unfound = list(case.faults)
    for finding in findings:
        fault = next((each for each in unfound if names(case, each, finding)), None)
        claimed_us = saving_us(finding)
        if fault:
            unfound.remove(fault)
        elif claimed_us >= MATTERS * truth.step_us and not is_inherent(truth, finding, claimed_us):
            true_us = truth.inherent_us.get(finding["kind"], 0)
            score.add("extra", case.kind, f"{describe(finding)} is really {ms(true_us)}")
            return


def costs_that_matter(truth: Truth) -> list[Cost]:
    """Of two faults that hide each other, the larger must still be found."""
    least_us = MATTERS * truth.step_us
    costs = [cost for cost in truth.costs if cost.first_us >= least_us]
    if not costs and truth.step_us - truth.healthy_us >= least_us:
        return [max(truth.costs, key=lambda cost: cost.last_us)]
    return costs


def judge(case: Case, truth: Truth, report: Json) -> Score:
    score, outcome = Score(), report.get("outcome")
    check_blame(case, report, score)
    if fault := case.find("hang", "crash"):
        check_end(fault, report, score)
    else:
        findings = report["findings"]
        if outcome in ("failed", "hung") or (not case.faults and outcome == "inconclusive"):
            score.add("extra", case.kind, f"the outcome is {outcome}")
        for cost in costs_that_matter(truth):
            check_fault(case, truth, cost, findings, score)
        check_extras(case, truth, findings, score)
    if score.faults and outcome == "healthy":
        score.add("healthy", case.kind, report["verdict"])
    return score
