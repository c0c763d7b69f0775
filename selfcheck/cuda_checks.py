"""Compares the traces of workloads/cuda_work.cu with its facts."""

from __future__ import annotations

from collections import Counter, defaultdict
from statistics import median

from selfcheck.trace import Event, Json, Run, bare_uuid
from selfcheck.verdict import (
    Failed,
    Skipped,
    Verdict,
    close_times,
    duration,
    every,
    judge,
    same_totals,
)

# Recording an event takes the GPU a few microseconds, on either side of the work.
EVENT_MARGIN_NS = 30_000
# CUPTI maps the GPU's clock to the host's by interpolation.
CLOCK_MARGIN_NS = 20_000
LAUNCH_OVERHEAD_LIMIT_NS = 5_000
PAUSED_OVERHEAD_LIMIT_NS = 1_000

UNIFIED_MEMORY = "unified memory"

# A launcher's category, and part of its call's name.
LAUNCHERS = {
    "runtime": ("cuda_runtime", "LaunchKernel"),
    "driver": ("cuda_driver", "cuLaunchKernel"),
    "graph": ("cuda_runtime", "cudaGraphLaunch"),
}


def told_kernels(run: Run) -> list[tuple[Json, Event]]:
    return [
        (fact, each) for fact in run.told("kernel") for each in run.find("kernel", fact["name"])
    ]


def calls_by_correlation(run: Run) -> dict[int, list[Event]]:
    calls = defaultdict(list)
    for call in run.calls():
        calls[call.args["correlation"]].append(call)
    return calls


def kernel_counts(run: Run) -> Verdict:
    expected = {fact["name"]: fact["count"] for fact in run.told("kernel")}
    found = Counter(kernel.name for kernel in run.find("kernel") if kernel.name != "endless")
    return same_totals(expected, found, "kernels")


def kernel_shapes(run: Run) -> Verdict:
    outcomes = []
    for fact, kernel in told_kernels(run):
        shape = [kernel.args.get("grid"), kernel.args.get("block")]
        outcomes.append((shape == [fact["grid"], fact["block"]], f"{kernel.name} has {shape}"))
    return every(outcomes, "as launched")


def launches_correlate(run: Run) -> Verdict:
    calls, outcomes = calls_by_correlation(run), []
    for fact, kernel in told_kernels(run):
        category, name = LAUNCHERS[fact["launcher"]]
        own = calls.get(kernel.args["correlation"], [])
        good = any(call.category == category and name in call.name for call in own)
        outcomes.append((good, f"{kernel.name} is tied to {[call.name for call in own]}"))
    return every(outcomes, "tied to their call")


def launching_threads(run: Run) -> Verdict:
    calls = calls_by_correlation(run)
    outcomes = [
        (
            str(fact["thread"]) in call.track.split(),
            f"{call.name} of thread {fact['thread']} lies on '{call.track}'",
        )
        for fact, kernel in told_kernels(run)
        for call in calls.get(kernel.args["correlation"], [])
    ]
    return every(outcomes, "on gettid()")


def graph_ids(run: Run) -> Verdict:
    expected = {f["name"]: f["count"] for f in run.told("kernel") if f["launcher"] == "graph"}
    found = Counter(kernel.name for kernel in run.find("kernel") if kernel.args.get("graph id"))
    return same_totals(expected, found, "kernels")


def nvtx_range(run: Run) -> Verdict:
    ranges = run.find("user_annotation", "launches")
    if len(ranges) != 1:
        return judge(False, "1 range", len(ranges))
    start_ns, end_ns = ranges[0].start_ns, ranges[0].end_ns + CLOCK_MARGIN_NS
    outcomes = [
        (start_ns <= kernel.start_ns and kernel.end_ns <= end_ns, f"{kernel.name} lies outside")
        for kernel in run.find("kernel")
    ]
    return every(outcomes, "kernels inside")


def one_cupti(run: Run) -> Verdict:
    paths = sorted({fact["path"] for fact in run.facts if fact["fact"] == "cupti"})
    return judge(len(paths) == 1, 1, len(paths), ", ".join(paths))


def nothing_missing(run: Run) -> Verdict:
    """Many machines refuse the counters of unified memory, which has checks of its own."""
    notes = [note for note in run.notes("GPU events") if note not in run.notes(UNIFIED_MEMORY)]
    found = f"{run.lost()} lost, {len(notes)} notes"
    return judge(not notes and not run.lost(), "0 lost, 0 notes", found, "; ".join(notes))


def paired(facts: list[Json], events: list[Event]) -> list[tuple[Json, Event]]:
    if len(facts) != len(events):
        raise Failed(f"the trace has {len(events)} of them, not {len(facts)}")
    return list(zip(facts, events))


def kernel_times(run: Run) -> Verdict:
    pairs = paired(run.told("timed"), run.find("kernel", "timed"))
    times = [(fact["events_ns"], kernel.duration_ns) for fact, kernel in pairs]
    return close_times(times, 0.01, EVENT_MARGIN_NS)


def kernels_on_host_clock(run: Run) -> Verdict:
    # Each anchor bounds the timeline's time minus the workload's. The tightest is used.
    anchors = paired(run.told("anchor"), run.find(None, "anchor", "i"))
    fact, mark = min(anchors, key=lambda pair: pair[0]["after_ns"] - pair[0]["before_ns"])
    shift_ns = mark.start_ns - (fact["before_ns"] + fact["after_ns"]) // 2
    worst_ns = max(
        max(
            fact["before_ns"] + shift_ns - kernel.start_ns,
            kernel.end_ns - shift_ns - fact["after_ns"],
        )
        for fact, kernel in paired(run.told("bracket"), run.find("kernel", "bracketed"))
    )
    found = f"{duration(abs(worst_ns))} {'outside' if worst_ns > 0 else 'inside'} at worst"
    return judge(worst_ns <= CLOCK_MARGIN_NS, f"<= {duration(CLOCK_MARGIN_NS)} outside", found)


def streams_overlap(run: Run) -> Verdict:
    least_ns = run.told("overlap")[0]["duration_ns"] // 2
    kernels = run.find("kernel", "overlapping")
    tracks = [kernel.track for kernel in kernels]
    if len(tracks) != 2 or tracks[0] == tracks[1]:
        return judge(False, "2 kernels on 2 tracks", tracks)
    overlap_ns = min(kernel.end_ns for kernel in kernels) - kernels[1].start_ns
    return judge(overlap_ns >= least_ns, f">= {duration(least_ns)}", duration(overlap_ns))


def syncs(run: Run) -> Verdict:
    """Other calls may wait too, such as one that loads a kernel."""
    expected = Counter(fact["call"] for fact in run.told("sync"))
    calls = calls_by_correlation(run)
    found = Counter(
        call.name
        for sync in run.find("cuda_sync")
        for call in calls.get(sync.args["correlation"], [])
        if call.name in expected
    )
    return same_totals(expected, found, "syncs")


def copy_kinds(run: Run) -> Verdict:
    expected = Counter(f"{fact['name']} of {fact['bytes']}" for fact in run.told("copy"))
    found = Counter(f"{copy.name} of {copy.args['bytes']}" for copy in run.find("gpu_memcpy"))
    return same_totals(expected, found, "copies")


def bytes_by_ends(rows: list[Json], src: str = "src", dst: str = "dst") -> Counter[str]:
    totals: Counter[str] = Counter()
    for row in rows:
        totals[f"{bare_uuid(row.get(src))} -> {bare_uuid(row.get(dst))}"] += row["bytes"]
    return totals


def between_devices(rows: list[Json]) -> list[Json]:
    return [row for row in rows if row["src"] != row["dst"]]


def copy_ends(run: Run) -> Verdict:
    found = bytes_by_ends([c.args for c in run.find("gpu_memcpy")], "src_device", "dst_device")
    return same_totals(bytes_by_ends(run.told("copy")), found, "bytes")


def host_memory(run: Run) -> Verdict:
    expected: Counter[str] = Counter()
    found: Counter[str] = Counter()
    for fact in between_devices(run.told("copy")):
        expected["pinned" if "Pinned" in fact["name"] else "pageable"] += fact["bytes"]
    for copy in run.find("gpu_memcpy"):
        if "host_memory" in copy.args:
            found[copy.args["host_memory"]] += copy.args["bytes"]
    return same_totals(expected, found, "bytes")


def copy_time(run: Run) -> Verdict:
    fact = next(fact for fact in run.told("copy") if "events_ns" in fact)
    copies = [copy for copy in run.find("gpu_memcpy") if copy.args["bytes"] == fact["bytes"]]
    times = [(fact["events_ns"], copy.duration_ns) for _, copy in paired([fact], copies)]
    return close_times(times, 0.05, EVENT_MARGIN_NS)


def host_links(run: Run) -> Verdict:
    expected = bytes_by_ends(between_devices(run.told("copy")))
    found = bytes_by_ends(between_devices(run.report["device_links"]))
    return same_totals(expected, found, "bytes")


def memsets(run: Run) -> Verdict:
    expected = Counter(f"of {fact['bytes']}" for fact in run.told("memset"))
    found = Counter(f"of {fill.args['bytes']}" for fill in run.find("gpu_memset"))
    return same_totals(expected, found, "memsets")


def allocations(run: Run) -> Verdict:
    """The driver allocates for itself too, so only the workload's sizes count."""
    sizes = [fact["bytes"] for fact in run.told("allocation")]
    expected = Counter(f"{name} {size}" for size in sizes for name in ("allocate", "free"))
    found = Counter(
        f"{mark.name} {mark.args['bytes']}"
        for mark in run.find("gpu_memory", phase="i")
        if mark.args.get("bytes") in sizes
    )
    return same_totals(expected, found, "marks")


def no_allocations(run: Run) -> Verdict:
    marks = run.find("gpu_memory", phase="i")
    return judge(not marks, "0 marks", len(marks))


def remote_fetches(run: Run, op: str) -> list[Event]:
    events = run.find("remote_fetch") + run.find("remote_fetch", phase="i")
    found = [event for event in events if event.args.get("op") == op]
    refusals = run.notes(UNIFIED_MEMORY)
    if not found and refusals:
        raise Skipped(f"refused cleanly: {refusals[0]}")
    return found


def migrations(run: Run) -> Verdict:
    """Every page goes to the GPU and comes back, and some may do so twice."""
    size = sum(fact["bytes"] for fact in run.told("managed"))
    moves = remote_fetches(run, "migrate")
    to_host = sum(move.args["bytes"] for move in moves if move.args.get("dst_device") == "host")
    to_gpu = sum(move.args["bytes"] for move in moves if move.args.get("src_device") == "host")
    good = all(size <= moved < 2 * size for moved in (to_gpu, to_host))
    return judge(good, f"{size} bytes each way", f"{to_gpu} in, {to_host} out")


def faults_stall_kernel(run: Run) -> Verdict:
    kernels = {kernel.args["correlation"] for kernel in run.find("kernel")}
    faults = remote_fetches(run, "fault")
    tied = sum(fault.args.get("stalled") in kernels for fault in faults)
    return judge(tied > 0, "some tied to the kernel", f"{tied} of {len(faults)}")


def no_faults(run: Run) -> Verdict:
    faults = remote_fetches(run, "fault")
    return judge(not faults, "0 faults", len(faults))


def peer_links(run: Run) -> Verdict:
    rows = [row for row in run.report["device_links"] if "host" not in (row["src"], row["dst"])]
    return same_totals(bytes_by_ends(run.told("peer")), bytes_by_ends(rows), "bytes")


def exit_is_prompt(run: Run) -> Verdict:
    fact = run.told("endless")[0]
    took_ns, limit_ns = run.ended_ns - fact["launched_ns"], fact["duration_ns"] // 4
    return judge(took_ns < limit_ns, f"< {duration(limit_ns)}", duration(took_ns))


def running_kernel_is_counted(run: Run) -> Verdict:
    shown = len(run.find("kernel", "endless"))
    return judge(run.lost() + shown == 1, "1 lost or shown", f"{run.lost()} lost, {shown} shown")


def flushed_before_kill(run: Run) -> Verdict:
    """The later kernels may share a buffer with the hung one, so they are only reported."""
    counts = {fact["name"]: fact["count"] for fact in run.told("kernel")}
    earlier, later = (len(run.find("kernel", name)) for name in ("earlier", "later"))
    found = f"{earlier}, and {later} of the last {counts['later']}"
    good = earlier == counts["earlier"] and later <= counts["later"]
    return judge(good, f"the first {counts['earlier']}", found)


def traced_or_told_why(run: Run) -> Verdict:
    notes = run.notes("one tool at a time")
    counts = kernel_counts(run)
    found = "a note" if notes else counts.found
    return judge(bool(notes) or not counts.reason, f"{counts.expected} or a note", found)


def launch_ns(run: Run, phase: str = "all") -> float:
    return float(median(fact["launch_ns"] for fact in run.told("round") if fact["phase"] == phase))


def launch_overhead(limit_ns: int, phase: str, run: Run) -> Verdict:
    before_ns, after_ns = launch_ns(run.baseline()), launch_ns(run, phase)
    return judge(
        after_ns - before_ns <= limit_ns,
        f"<= {duration(limit_ns)} more",
        f"{duration(before_ns)} -> {duration(after_ns)}",
    )


def doctor_is_content(run: Run) -> Verdict:
    """Any other exit status has failed the run."""
    lines = run.told("doctor")[0]["text"].splitlines()
    found = next(
        (words[2] for words in map(str.split, lines) if words[1:2] == ["CUPTI"]), "unnamed"
    )
    return judge(found == "ok", "exit 0, CUPTI ok", f"exit 0, CUPTI {found}")
