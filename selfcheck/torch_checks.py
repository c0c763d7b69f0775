"""Compares the traces of workloads/torch_work.py with what torch.profiler saw of the same steps."""

from __future__ import annotations

from collections import Counter

from selfcheck.trace import Event, Run
from selfcheck.verdict import Failed, Verdict, close_times, duration, judge, same_totals

NORMAL_OVERHEAD_LIMIT = 0.05


def counted_kernels(run: Run) -> list[Event]:
    ranges = run.find("user_annotation", "counted")
    if len(ranges) != 1:
        raise Failed(f"the trace has {len(ranges)} NVTX ranges named 'counted', not 1")
    return [k for k in run.find("kernel") if ranges[0].start_ns <= k.start_ns <= ranges[0].end_ns]


def profiled(run: Run) -> Counter[str]:
    return Counter({fact["name"]: fact["count"] for fact in run.baseline().told("profiled")})


def kernel_count(run: Run) -> Verdict:
    expected, found = sum(profiled(run).values()), len(counted_kernels(run))
    return judge(expected == found, expected, found)


def kernel_names(run: Run) -> Verdict:
    """Demanglers differ in their spaces, and torch.profiler leaves very long names mangled."""
    expected: Counter[str] = Counter()
    for name, count in profiled(run).items():
        if not name.startswith("_Z"):
            expected[name.replace(" ", "")] += count
    names = (kernel.name.replace(" ", "") for kernel in counted_kernels(run))
    return same_totals(expected, Counter(name for name in names if name in expected), "kernels")


def kernel_time(run: Run) -> Verdict:
    expected_ns = sum(fact["total_ns"] for fact in run.baseline().told("profiled"))
    found_ns = sum(kernel.duration_ns for kernel in counted_kernels(run))
    return close_times([(expected_ns, found_ns)], 0.1, 0)


def step_ns(run: Run, model: str, profiler: bool) -> float:
    steps = {(fact["model"], fact["profiler"]): fact["step_ns"] for fact in run.told("step")}
    return float(steps[model, profiler])


def overheads(run: Run, model: str) -> tuple[float, float, str]:
    """Ours and torch.profiler's, as fractions of the untraced step, and both in words."""
    plain_ns = step_ns(run.baseline(), model, False)
    ours = step_ns(run, model, False) / plain_ns - 1
    theirs = step_ns(run.baseline(), model, True) / plain_ns - 1
    return ours, theirs, f"{duration(plain_ns)} {ours:+.1%}; profiler {theirs:+.1%}"


def normal_overhead(run: Run) -> Verdict:
    ours, _, found = overheads(run, "normal")
    return judge(ours <= NORMAL_OVERHEAD_LIMIT, f"<= {NORMAL_OVERHEAD_LIMIT:+.0%}", found)


def launch_bound_overhead(run: Run) -> Verdict:
    ours, theirs, found = overheads(run, "launch-bound")
    return judge(ours <= theirs, "<= the profiler's", found)


def survives_profiler(run: Run) -> Verdict:
    seen = sum(fact["count"] for fact in run.facts if fact["fact"] == "profiled")
    good = any(fact["fact"] == "done" for fact in run.facts)
    return judge(good, "it runs to its end", f"the profiler saw {seen} kernels")


def takeover_is_told(run: Run) -> Verdict:
    """The same steps run before, during and after the profiler."""
    counts = [
        sum(each.start_ns <= kernel.start_ns <= each.end_ns for kernel in run.find("kernel"))
        for name in ("before", "counted", "after")
        for each in run.find("user_annotation", name)
    ]
    notes = run.notes("one tool at a time")
    whole = len(counts) == 3 and counts[0] > 0 and len(set(counts)) == 1
    found = f"{'/'.join(map(str, counts))} kernels, {len(notes)} notes"
    return judge(whole or bool(notes), "all kernels or a note", found)
