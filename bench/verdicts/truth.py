"""What each fault of a case really costs: the difference between runs with and without it."""

from dataclasses import dataclass, field

from verdicts.cases import KINDS, Case, Fault
from verdicts.simulator import Run


@dataclass
class Cost:
    """What a fix saves in the mean step if it comes before the other fault's, and if after."""

    fault: Fault
    first_us: float
    last_us: float


@dataclass
class Truth:
    """`inherent_us` is what the job loses even without faults, by the kind of its finding."""

    step_us: float = 0
    healthy_us: float = 0
    costs: list[Cost] = field(default_factory=list)
    inherent_us: dict[str, float] = field(default_factory=dict)


def step_us_with(case: Case, faults: list[Fault]) -> float:
    """To fix a job that is mostly communication is to hide all of its transfers."""
    fixed = case.find("communication")
    return Run(case, faults, free_transfers=fixed is not None and fixed not in faults).step_us


def truth_of(run: Run) -> Truth:
    """`run` has all the faults. A job that hangs or crashes has no step time."""
    case, job = run.case, run.job
    if any(KINDS[fault.kind].family == "end" for fault in case.faults):
        return Truth()
    truth = Truth(run.step_us, step_us_with(case, []) if case.faults else run.step_us)
    alone_us = [run.step_us] * len(case.faults)
    without_us = [truth.healthy_us] * len(case.faults)
    if len(case.faults) == 2:
        alone_us = [step_us_with(case, [fault]) for fault in case.faults]
        without_us = alone_us[::-1]
    for fault, alone, without in zip(case.faults, alone_us, without_us, strict=True):
        truth.costs.append(Cost(fault, run.step_us - without, alone - truth.healthy_us))

    if not case.find("communication"):
        free_us = Run(case, [], free_transfers=True).step_us
        truth.inherent_us["exposed_communication"] = truth.healthy_us - free_us
    if job.stages > 1:
        # Slower GPUs make the bubble longer too.
        slower = [fault for fault in case.faults if fault.kind == "slowdown"]
        truth.inherent_us["pipeline_bubble"] = Run(case, slower).bubble_us
    return truth
