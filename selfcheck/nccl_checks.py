"""Compares the traces of workloads/nccl_work.cu with its facts."""

from __future__ import annotations

from collections import Counter, defaultdict

from selfcheck.trace import Event, Run
from selfcheck.verdict import Skipped, Verdict, duration, every, judge, same_totals

# 2.27.0, as ncclGetVersion() spells it.
OLDEST_VERSION = 22700
# From 2.29, NCCL reports a broadcast only as a call.
BROADCASTS_UNREPORTED_VERSION = 22900

# The probe maps the GPU's clock to the host's apart from CUPTI.
FIT_MARGIN_NS = 100_000

DESTROY_LIMIT_NS = 5_000_000_000

MESSAGES = ("send", "recv")
OPS = (*MESSAGES, "allreduce", "allgather", "reduce_scatter", "broadcast", "reduce")


def need_plugin(run: Run) -> None:
    version = run.told("nccl")[0]["version"]
    if version < OLDEST_VERSION:
        raise Skipped(f"NCCL {version // 10000}.{version // 100 % 100} is older than 2.27")


def operations(run: Run) -> list[Event]:
    """Each one's run on the GPU."""
    need_plugin(run)
    return [e for e in run.find("nccl") if e.args.get("op") in OPS and e.name != "enqueue"]


def kernels_of_operations(run: Run) -> list[tuple[Event, list[Event]]]:
    """A graph's kernels all have the correlation of its launch."""
    kernels = defaultdict(list)
    for kernel in run.find("kernel"):
        if "nccl" in kernel.name:
            kernels[kernel.rank, kernel.args["correlation"]].append(kernel)
    return [(op, kernels[op.rank, op.args.get("correlation")]) for op in operations(run)]


def label(operation: Event) -> str:
    return key(operation.rank, operation.args["op"], operation.args.get("bytes"))


def key(rank: object, op: str, size: object) -> str:
    return f"rank {rank} {op} of {size}"


def communicators(run: Run) -> Verdict:
    need_plugin(run)
    expected = Counter(f"rank {fact['rank']}" for fact in run.told("nccl"))
    found = Counter(f"rank {mark.rank}" for mark in run.find("nccl", "communicator", "i"))
    return same_totals(expected, found, "communicators")


def ranges_balance(run: Run) -> Verdict:
    """A range whose end was missed would still be open at the workload's last mark."""
    ends = {mark.rank: mark.start_ns for mark in run.find(None, "workload ends", "i")}
    outcomes = [
        (
            not each.args.get("unfinished") and each.end_ns <= ends.get(each.rank, -1),
            f"{each.name} stayed open",
        )
        for each in run.find("user_annotation")
        if each.args.get("domain") == "NCCL"
    ]
    return every(outcomes, "closed")


def counts(mode: str, run: Run) -> Verdict:
    """What belongs to no mode counts against each."""
    expected, others = {}, set()
    for fact in run.told("operation"):
        if fact["mode"] == mode:
            expected[key(fact["rank"], fact["op"], fact["bytes"])] = fact["count"]
        else:
            others.add(key(fact["rank"], fact["op"], fact["bytes"]))
    found = Counter(label(op) for op in operations(run) if label(op) not in others)
    return same_totals(expected, found, "operations")


def told_operations(run: Run) -> list[Event]:
    """Leaves out those that the workload did not tell of, such as a framework's own."""
    told = {key(fact["rank"], fact["op"], fact["bytes"]) for fact in run.told("operation")}
    return [operation for operation in operations(run) if label(operation) in told]


def told_counts(run: Run) -> Verdict:
    expected = {key(f["rank"], f["op"], f["bytes"]): f["count"] for f in run.told("operation")}
    return same_totals(expected, Counter(map(label, told_operations(run))), "operations")


def matches(run: Run) -> Verdict:
    return whole_matches(operations(run), len(run.told("nccl")))


def told_matches(run: Run) -> Verdict:
    return whole_matches(told_operations(run), len(run.told("nccl")))


def whole_matches(chosen: list[Event], ranks: int) -> Verdict:
    groups = defaultdict(list)
    for operation in chosen:
        groups[operation.args.get("match")].append(operation)
    outcomes = [(False, f"{label(operation)} has no match") for operation in groups.pop(None, [])]
    for group in groups.values():
        ops = sorted(each.args["op"] for each in group)
        wanted = sorted(MESSAGES) if ops[0] in MESSAGES else [ops[0]] * ranks
        shared = {tuple(e.args.get(name) for name in ("group", "seq", "bytes")) for e in group}
        good = ops == wanted and len(shared) == 1 and len({e.rank for e in group}) == len(group)
        outcomes.append((good, f"one match joins {[label(each) for each in group]}"))
    return every(outcomes, "whole")


def algorithms(run: Run) -> Verdict:
    """NCCL names them only at a launch that it reports, which not every replay is."""
    unnamed = [*MESSAGES]
    if run.told("nccl")[0]["version"] >= BROADCASTS_UNREPORTED_VERSION:
        unnamed.append("broadcast")
    told = run.told("operation")
    replayed = {key(f["rank"], f["op"], f["bytes"]) for f in told if f["mode"] == "replayed"}
    outcomes = [
        (bool(op.args.get("algorithm") and op.args.get("protocol")), f"{label(op)} lacks them")
        for op in operations(run)
        if op.args["op"] not in unnamed and label(op) not in replayed
    ]
    return every(outcomes, "named")


def tied_to_kernels(run: Run) -> Verdict:
    pairs = kernels_of_operations(run)
    return every([(bool(kernels), f"{label(op)} has no kernel") for op, kernels in pairs], "tied")


def fit_in_kernels(run: Run) -> Verdict:
    outcomes = []
    for op, kernels in kernels_of_operations(run):
        if kernels:
            out_ns = min(max(k.start_ns - op.start_ns, op.end_ns - k.end_ns) for k in kernels)
            outcomes.append((out_ns <= FIT_MARGIN_NS, f"{label(op)} is {duration(out_ns)} outside"))
    return every(outcomes, "inside")


def have_own_times(run: Run) -> Verdict:
    """An operation whose channels gave no usable times is exactly as long as its kernel."""
    tied = [(op, kernels) for op, kernels in kernels_of_operations(run) if kernels]
    own = sum(all(op.duration_ns != k.duration_ns for k in kernels) for op, kernels in tied)
    return judge(own > 0, "some", f"{own} of {len(tied)}")


def report_rows(run: Run) -> Verdict:
    need_plugin(run)
    expected = {
        f"{fact['op']} of {fact['bytes']}": fact["count"]
        for fact in run.told("operation")
        if fact["rank"] == 0 and fact["op"] not in MESSAGES
    }
    found: Counter[str] = Counter()
    for row in run.report["collectives"]:
        found[f"{row['op']} of {row['bytes']}"] += row["count"]
    return same_totals(expected, found, "collectives")


def late_rank(run: Run) -> Verdict:
    fact = run.told("late")[0]
    calls = [op for op in operations(run) if op.args.get("bytes") == fact["bytes"]]
    expected = f"rank {fact['rank']} by {duration(fact['delay_ns'])}"
    if len(calls) < 2:
        return judge(False, expected, f"{len(calls)} slices")
    delay_ns = calls[-1].start_ns - calls[-2].start_ns
    good = calls[-1].rank == fact["rank"] and delay_ns >= fact["delay_ns"] / 2
    return judge(good, expected, f"rank {calls[-1].rank} by {duration(delay_ns)}")


def rank_links(run: Run) -> Verdict:
    """Whichever algorithm NCCL chooses, a rank sends half of an all-reduce's bytes or more. No
    algorithm sends an operation's bytes over four times, counting the flags of its protocol."""
    need_plugin(run)
    outcomes = []
    for rank in range(len(run.told("nccl"))):
        own = [fact for fact in run.told("operation") if fact["rank"] == rank]
        least = sum(f["bytes"] * f["count"] for f in own if f["op"] == "allreduce") // 2
        most = 4 * sum(fact["bytes"] * fact["count"] for fact in own)
        rows = [row for row in run.report["rank_links"] if row["src"] == rank]
        sent = sum(row["bytes"] for row in rows)
        outcomes.append((least <= sent <= most, f"rank {rank} sent {sent}, not {least} to {most}"))
        outcomes += [(bool(row["bytes_per_s"]), f"rank {rank}'s link has no rate") for row in rows]
    return every(outcomes, "with bytes and rate")


def destroyed_promptly(run: Run) -> Verdict:
    """A rank that hangs or crashes there has failed the run."""
    times_ns = [fact["took_ns"] for fact in run.told("destroyed")]
    ranks = len(run.told("nccl"))
    return judge(
        len(times_ns) == ranks and max(times_ns) <= DESTROY_LIMIT_NS,
        f"{ranks} ranks, <= {duration(DESTROY_LIMIT_NS)}",
        f"{len(times_ns)} ranks, {duration(max(times_ns))}",
    )


def allgatherv_is(expected: str, run: Run) -> Verdict:
    found = sorted({fact["allgatherv"] for fact in run.told("destroyed")})
    return judge(found == [expected], f"ALLGATHERV_ENABLE {expected}", ", ".join(found))


def absent_rank_is_blamed(run: Run) -> Verdict:
    answer = run.parts[0].report
    expected = f"never_called by {[fact['rank'] for fact in run.told('absent')]}"
    causes = sorted({row["cause"] for row in answer["hangs"]}) or ["no hang"]
    found = f"{', '.join(causes)} by {answer['culprit_ranks']}"
    return judge(found == expected, expected, found)


def hung_kernels_are_told_once(run: Run) -> Verdict:
    """A forced flush uses up a running kernel's record, so no second one comes when it ends."""
    marks = run.find(None, "unfinished GPU work", "i")
    unfinished = [(mark.rank, mark.args["correlation"]) for mark in marks]
    ended = {(kernel.rank, kernel.args["correlation"]) for kernel in run.find("kernel")}
    expected = {f"rank {fact['rank']}": 1 for fact in run.told("finished")}
    found = Counter(f"rank {rank}" for rank, _ in unfinished)
    found.update(f"rank {rank} again" for rank, _ in ended.intersection(unfinished))
    return same_totals(expected, found, "kernels")


def finished_kernels(run: Run) -> tuple[dict[str, int], Counter[str]]:
    """For each rank, how many ended before the hang, and how many of those the trace has."""
    facts = run.told("finished")
    found = Counter(f"rank {kernel.rank}" for kernel in run.find("kernel", facts[0]["name"]))
    return {f"rank {fact['rank']}": fact["count"] for fact in facts}, found


def finished_kernels_arrive(run: Run) -> Verdict:
    return same_totals(*finished_kernels(run.parts[0]), "kernels")
