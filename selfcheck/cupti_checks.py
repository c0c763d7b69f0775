"""Compares the traces of workloads/cupti_work.cu with its facts."""

from __future__ import annotations

from collections import Counter

from selfcheck.cuda_checks import calls_by_correlation
from selfcheck.trace import Event, Run
from selfcheck.verdict import Failed, Verdict, duration, every, judge, same_totals

CHOSEN_STEPS = (4, 5)
NUMBERS_PER_BLOCK = 256
MIB = 1 << 20

# Beyond its window, a capture takes half a second to begin and then waits for CUPTI. One that waits
# in vain takes over 5 s.
CAPTURE_DELAY_LIMIT_NS = 4_000_000_000
START_LIMIT_NS = 50_000_000
# Two of CUPTI's buffers on the GPU. With the suspected fault, the workload's pool grows by five.
GROWTH_LIMIT_BYTES = 8 * MIB

# The commonest calls that neither start work nor wait, from the workload or from PyTorch.
IDLE_CALLS = (
    *("cudaSetDevice", "cudaGetDevice", "cudaGetLastError", "cudaPeekAtLastError"),
    *("cudaDeviceGetAttribute", "cudaFuncSetAttribute", "cudaStreamGetPriority"),
    *("cudaStreamIsCapturing", "cudaStreamGetCaptureInfo", "cudaEventCreateWithFlags"),
    *("cudaEventDestroy", "cuKernelGetAttribute", "cuDevicePrimaryCtxGetState", "cuCtxGetCurrent"),
)


def number_of(kernel: Event) -> int:
    return int((kernel.args["grid"][0] - 1) * NUMBERS_PER_BLOCK + kernel.args["block"][0] - 1)


def numbers(run: Run) -> Counter[int]:
    return Counter(number_of(kernel) for kernel in run.find("kernel", "numbered"))


def steps_are_whole(run: Run) -> Verdict:
    found = numbers(run)
    expected = {f["number"]: f["kernels"] for f in run.told("step") if f["number"] in CHOSEN_STEPS}
    return same_totals(
        {f"step {number}": count for number, count in expected.items()},
        {f"step {number}": found[number] for number in expected},
        "kernels",
    )


def other_steps_are_left_out(run: Run) -> Verdict:
    """The kernels of the step before begin inside the window, and so belong to it."""
    others = sorted(set(numbers(run)) - {CHOSEN_STEPS[0] - 1, *CHOSEN_STEPS})
    return judge(not others, "none", f"steps {others}" if others else "none")


def gpu_ran_behind(run: Run) -> Verdict:
    """Otherwise the steps would be whole by the kernels' own times, and prove nothing."""
    step = run.only(None, f"step {CHOSEN_STEPS[-1]}")
    own = [each for each in run.find("kernel", "numbered") if number_of(each) == CHOSEN_STEPS[-1]]
    late = sum(kernel.start_ns > step.end_ns for kernel in own)
    return judge(2 * late > len(own), "most after the last step", f"{late} of {len(own)}")


def correlations_rise(run: Run) -> Verdict:
    """The probe relies on that to tell whether a kernel was launched inside a window."""
    calls = run.find("cuda_runtime")
    outcomes = [
        (
            earlier.args["correlation"] < later.args["correlation"],
            f"{later.name} on '{later.track}' has a lower id than the call before it",
        )
        for earlier, later in zip(calls, calls[1:])
    ]
    return every(outcomes, "rising")


def replays_have_own_calls(run: Run) -> Verdict:
    expected = [fact["nodes"] for fact in run.told("window")]
    kernels = Counter(kernel.args["correlation"] for kernel in run.find("kernel", "by_graph"))
    found = [kernels[call.args["correlation"]] for call in run.find(None, "cudaGraphLaunch")]
    return judge(found == expected, f"{expected} kernels", found)


def windows_open_promptly(run: Run) -> Verdict:
    took_ns = max(fact["start_took_ns"] for fact in run.told("window"))
    return judge(took_ns <= START_LIMIT_NS, f"<= {duration(START_LIMIT_NS)}", duration(took_ns))


def captures_are_whole(run: Run) -> Verdict:
    """A capture's marks do not pass through CUPTI, and tell which kernels ran in its window."""
    queued = run.told("ready")[0]["queued"]
    expected: dict[str, int] = {}
    found: dict[str, int] = {}
    for index, capture in enumerate(run.parts, 1):
        marks = {mark.args["payload"] for mark in capture.find(None, "launch", "i")}
        inside = [number for number in marks if number + queued in marks]
        if not inside:
            raise Failed(f"capture {index} has only {len(marks)} of the workload's marks")
        kernels = numbers(capture)
        expected[f"capture {index}"] = len(inside)
        found[f"capture {index}"] = sum(kernels[number] == 1 for number in inside)
    return same_totals(expected, found, "kernels")


def captures_are_prompt(run: Run) -> Verdict:
    delay_ns = max(fact["took_ns"] - fact["duration_ns"] for fact in run.told("capture"))
    expected = f"<= {duration(CAPTURE_DELAY_LIMIT_NS)} more"
    return judge(delay_ns <= CAPTURE_DELAY_LIMIT_NS, expected, f"{duration(delay_ns)} more")


def kinds_are_off(run: Run) -> Verdict:
    fact = run.told("records")[0]
    if not fact["enabled"]:
        raise Failed("the workload got no record from CUPTI even with kernels enabled")
    return judge(not fact["paused"], "0 records of a launch", fact["paused"])


def nothing_outside_captures(run: Run) -> Verdict:
    """The workload times its launches before the first capture and after the last."""
    outside = run.find("kernel", "brief")
    return judge(not outside, "0 kernels", len(outside))


def wanted_calls(run: Run) -> Verdict:
    expected = Counter(fact["name"] for fact in run.told("call"))
    found = Counter(call.name for call in run.find("cuda_runtime") if call.name in expected)
    return same_totals(expected, found, "calls")


def no_idle_calls(run: Run) -> Verdict:
    calls = run.calls()
    if not calls:
        raise Failed("the trace has no CUDA calls at all")
    idle = Counter(call.name for call in calls if call.name in IDLE_CALLS)
    return judge(not idle, "0 calls", f"{sum(idle.values())} of {len(calls)}", ", ".join(idle))


def whole_graphs(run: Run) -> list[Event]:
    return [each for each in run.find(None) if each.args.get("graph id")]


def one_slice_for_each_replay(run: Run) -> Verdict:
    replays, found = run.told("graph")[0]["replays"], len(whole_graphs(run))
    return judge(found == replays, f"{replays} slices", found)


def graphs_cover_their_nodes(run: Run) -> Verdict:
    fact, calls = run.told("graph")[0], calls_by_correlation(run)
    # The GPU's timer, which the nodes spin on, may tick as slowly as once a microsecond.
    least_ns = 0.99 * fact["nodes"] * fact["node_ns"]
    outcomes = []
    for graph in whole_graphs(run):
        names = [call.name for call in calls.get(graph.args["correlation"], [])]
        good = graph.duration_ns >= least_ns and "cudaGraphLaunch" in names
        outcomes.append((good, f"one lasts {duration(graph.duration_ns)} and is tied to {names}"))
    return every(outcomes, "tied and long enough")


def eager_kernel_is_kept(run: Run) -> Verdict:
    found = len(run.find("kernel", "brief"))
    return judge(found == 1, 1, found)


def replayed_kernels_have_times(run: Run) -> Verdict:
    """The probe counts a kernel without times as lost."""
    fact = run.told("graph")[0]
    expected = fact["replays"] * fact["nodes"]
    found = sum(row["kernels"] for row in run.report["ranks"])
    return judge(found == expected, f"{expected} kernels", f"{found}, {run.lost()} lost")


def gpu_memory_is_steady(run: Run) -> Verdict:
    early, late = (fact["bytes"] for fact in run.told("free"))
    expected = f"<= {GROWTH_LIMIT_BYTES // MIB} MiB more"
    return judge(early - late <= GROWTH_LIMIT_BYTES, expected, f"{(early - late) / MIB:.0f} MiB")
