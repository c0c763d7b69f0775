"""Compares the traces of workloads/torch_work.py with its facts, and with what torch.profiler saw
of the same steps."""

from __future__ import annotations

from collections import Counter
from math import isclose

from selfcheck.cuda_checks import calls_by_correlation
from selfcheck.trace import Event, Run
from selfcheck.verdict import Failed, Verdict, close_times, duration, every, judge, same_totals

NORMAL_OVERHEAD_LIMIT = 0.05
CHOSEN_STEPS = (12, 13)
STEP_PARTS = ("forward", "backward", "optimizer")


def kernels_during(run: Run, name: str) -> list[Event]:
    """The workload waits for the GPU inside such a range."""
    during = run.only("user_annotation", name)
    return [kernel for kernel in run.find("kernel") if during.holds(kernel)]


def counted_kernels(run: Run) -> list[Event]:
    return kernels_during(run, "counted")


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


def steps_have_parts(run: Run) -> Verdict:
    expected = {
        f"rank {fact['rank']} {name}": fact["steps"]
        for fact in run.told("trained")
        for name in ("step", *STEP_PARTS)
    }
    steps = [each for each in run.find(None) if each.name.startswith("step ")]
    found = Counter(f"rank {step.rank} step" for step in steps)
    for name in STEP_PARTS:
        for part in run.find(None, name):
            found[f"rank {part.rank} {name}"] += any(step.holds(part) for step in steps)
    return same_totals(expected, found, "slices")


def operators_have_shapes(run: Run) -> Verdict:
    outcomes = [
        (bool(op.args.get("Input Dims")), f"{op.name} has no 'Input Dims'")
        for op in run.find("cpu_op", "aten::linear")
    ]
    return every(outcomes, "aten::linear")


def launched_in_step(run: Run, number: int) -> list[tuple[Event, Event]]:
    """Each kernel with its call, on any thread."""
    step, calls = run.only(None, f"step {number}"), calls_by_correlation(run)
    pairs = []
    for kernel in run.find("kernel"):
        own = calls.get(kernel.args["correlation"])
        if own and step.holds(own[0]):
            pairs.append((kernel, own[0]))
    return pairs


def kernels_under_operators(run: Run) -> Verdict:
    """On a GPU, autograd launches the backward pass from a thread of its own. Operators are
    recorded in the first steps of a window."""
    run, number = run.parts[0], CHOSEN_STEPS[0]
    step, pairs = run.only(None, f"step {number}"), launched_in_step(run, number)
    operators = [op for op in run.find("cpu_op") if step.holds(op)]
    threads = {call.track for _, call in pairs}
    if len(threads) < 2:
        return judge(False, "launches on 2 threads", len(threads))
    outcomes = [
        (
            any(op.track == call.track and op.holds(call) for op in operators),
            f"{kernel.name} was launched outside any operator, on '{call.track}'",
        )
        for kernel, call in pairs
    ]
    return every(outcomes, "inside an operator")


def chosen_steps_are_whole(run: Run) -> Verdict:
    """Against the run in which every step was recorded."""
    expected, found = (
        Counter(
            f"step {number} {kernel.name}"
            for number in CHOSEN_STEPS
            for kernel, _ in launched_in_step(each, number)
        )
        for each in (run, run.parts[0])
    )
    return same_totals(expected, found, "kernels")


def kernels_before_profiles(run: Run) -> int:
    """The same steps run before, during and after each profile."""
    count = len(kernels_during(run, "before"))
    if not count:
        raise Failed("the trace has no kernels from before the first profile")
    return count


def profiles_are_whole(run: Run) -> Verdict:
    seen = {f"profile {fact['number']}": fact["kernels"] for fact in run.told("profile")}
    return same_totals(dict.fromkeys(seen, kernels_before_profiles(run)), seen, "kernels")


def tracing_resumes(run: Run) -> Verdict:
    names = [f"after profile {fact['number']}" for fact in run.told("profile")]
    found = {name: len(kernels_during(run, name)) for name in names}
    return same_totals(dict.fromkeys(names, kernels_before_profiles(run)), found, "kernels")


def nothing_lost(run: Run) -> Verdict:
    """A kernel that CUPTI mistimes after a change of clock counts as lost."""
    return judge(not run.lost(), "0 lost", f"{run.lost()} lost")


def gaps_are_shown(run: Run) -> Verdict:
    """So that nobody takes the GPU for idle during a profile."""
    gaps, outcomes = run.find(None, "no GPU events"), []
    for fact in run.told("profile"):
        during = run.only("user_annotation", f"profile {fact['number']}")
        covered = any(gap.holds(during) and during.end_ns <= gap.end_ns for gap in gaps)
        outcomes.append((covered, f"no slice 'no GPU events' covers {during.name}"))
    return every(outcomes, "profiles marked")


def compiles_alike(run: Run) -> Verdict:
    """The compiler may tune its kernels otherwise in each run, which changes their rounding."""
    plain, ours = (each.told("compiled")[0] for each in (run.baseline(), run))
    same_graphs = all(plain[name] == ours[name] for name in ("graphs", "breaks"))
    expected, found = (
        f"{fact['graphs']} graphs, {fact['breaks']} breaks, {fact['loss']:.5g}"
        for fact in (plain, ours)
    )
    good = (
        same_graphs and plain["graphs"] > 0 and isclose(plain["loss"], ours["loss"], rel_tol=1e-3)
    )
    return judge(good, expected, found)


def compiled_kernels_correlate(run: Run) -> Verdict:
    """Triton launches through the driver, and one of the models replays a CUDA graph."""
    calls = calls_by_correlation(run)
    kernels = [kernel for kernel in counted_kernels(run) if kernel.name.startswith("triton_")]
    replayed = sum(bool(kernel.args.get("graph id")) for kernel in kernels)
    if not 0 < replayed < len(kernels):
        return judge(False, "some replayed, not all", f"{replayed} of {len(kernels)}")
    outcomes = []
    for kernel in kernels:
        wanted = "GraphLaunch" if kernel.args.get("graph id") else "LaunchKernel"
        names = [call.name for call in calls.get(kernel.args["correlation"], [])]
        outcomes.append((any(wanted in name for name in names), f"{kernel.name} has {names}"))
    return every(outcomes, "tied to their call")
