"""Plants faults in jobs, and scores the verdicts. It exits with 1 if a target is missed.

A seed always stands for the same case. This uses the build that exists, in CLUSTERTRACE_BUILD or
else in build/.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from verdicts.cases import KINDS, Case, real_case, simulated_case
from verdicts.judge import ERRORS, Score, judge, ms
from verdicts.real_jobs import BUILD, run_real
from verdicts.simulator import Run
from verdicts.traces import write_trace
from verdicts.truth import Truth, truth_of

FOUND_TARGET = 0.99


@dataclass
class Result:
    case: Case
    truth: Truth
    score: Score
    verdict: str


def simulate(case: Case, directory: Path) -> tuple[Path, Truth]:
    run = Run(case, case.faults, records=True)
    return write_trace(run, directory), truth_of(run)


def try_case(case: Case, keep: Path | None) -> Result:
    with tempfile.TemporaryDirectory(prefix="verdicts.") as name:
        directory = Path(name)
        trace, truth = (run_real if case.job.is_real else simulate)(case, directory)
        command = [str(BUILD / "bin/collector"), "report", str(trace), "--format=json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if keep:
            kept = keep / f"{'real' if case.job.is_real else 'simulated'}{case.seed}"
            shutil.copytree(directory, kept, dirs_exist_ok=True)
    if done.returncode:
        failure = "missed", case.kind, f"the collector failed ({done.returncode}): {done.stderr}"
        return Result(case, truth, Score([case.kind], [failure]), "")
    report = json.loads(done.stdout)
    return Result(case, truth, judge(case, truth, report), report["verdict"])


def show(result: Result) -> None:
    truth = result.truth
    lines = [f"seed {result.case.seed}: {result.case}"]
    if truth.step_us:
        costs = [f"{cost.fault.kind} {ms(cost.first_us)}" for cost in truth.costs]
        costs += [f"{kind} {ms(cost_us)}" for kind, cost_us in truth.inherent_us.items()]
        lines.append(f"truth: a step takes {ms(truth.step_us)}; {', '.join(costs)}")
    lines.append(f"verdict: {result.verdict}")
    lines += [f"{error.upper()} {kind}: {text}" for error, kind, text in result.score.errors]
    print("\n    ".join(lines), file=sys.stderr, flush=True)


def tally(results: Iterable[Result]) -> dict[str, Counter[str]]:
    """By kind of fault, and for "all"."""
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in (*KINDS, "all")}
    for result in results:
        score = result.score
        marks = [(result.case.kind, "cases")] + [(result.case.kind, "right")] * (not score.errors)
        marks += [(kind, "faults") for kind in score.faults]
        marks += [(kind, error) for error, kind, _ in score.errors]
        for kind, column in marks:
            counts[kind][column] += 1
            counts["all"][column] += 1
    return counts


def print_board(results: list[Result]) -> bool:
    """Returns whether the targets are met."""
    counts, columns = tally(results), ("cases", "right", "faults", *ERRORS)
    print(f"| kind | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for kind, row in counts.items():
        if row:
            print(f"| {kind} | {' | '.join(str(row[column]) for column in columns)} |")
    total = counts["all"]
    found = total["faults"] - total["missed"] - total["saving"]
    is_met = found >= FOUND_TARGET * total["faults"] and not total["blamed"] + total["healthy"]
    print(
        f"\n{found} of {total['faults']} faults ({found / max(1, total['faults']):.1%}) head the "
        f"findings with their saving within 15%. Of {total['cases']} cases, {total['blamed']} "
        f"blame the innocent and {total['healthy']} call a faulty job healthy. The targets of 99%, "
        f"0 and 0 are {'met' if is_met else 'MISSED'}."
    )
    return is_met


def seeds_of(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        first, _, last = part.partition("-")
        seeds += range(int(first), int(last or first) + 1)
    return seeds


def parse(arguments: list[str]) -> argparse.Namespace:
    columns = "; ".join(f"{error}: {meaning}" for error, meaning in ERRORS.items())
    parser = argparse.ArgumentParser("bench/run verdicts", description=__doc__, epilog=columns)
    add = parser.add_argument
    add("--real", action="store_true", help="run PyTorch and MPI jobs instead of simulating")
    add("--seeds", type=seeds_of, help="such as 7 or 0-99,150; by default 0-399, or 0-39 if real")
    add("--kind", choices=KINDS, action="append", help="only the seeds with this fault")
    add("--alone", action="store_true", help="only the seeds without a second fault")
    add("--max-ranks", type=int, default=sys.maxsize, metavar="N", help="only jobs up to this size")
    add("--keep", type=Path, metavar="DIRECTORY", help="keep each case's trace there")
    add("--jobs", type=int, default=min(4, os.cpu_count() or 1), metavar="N", help="cases at once")
    add("--verbose", action="store_true", help="also describe the cases that are right")
    return parser.parse_args(arguments)


def chosen_cases(options: argparse.Namespace) -> Iterator[Case]:
    make, count = (real_case, 40) if options.real else (simulated_case, 400)
    for case in map(make, options.seeds or range(count)):
        has_kind = not options.kind or case.kind in options.kind or case.find(*options.kind)
        is_unwanted_pair = options.alone and len(case.faults) > 1
        if has_kind and not is_unwanted_pair and case.job.ranks <= options.max_ranks:
            yield case


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    if not (BUILD / "bin/collector").exists():
        sys.exit(f"error: {BUILD} has no collector; run scripts/build first")
    cases = list(chosen_cases(options))
    if not cases:
        sys.exit("error: none of these seeds has such a case")
    if "TORCH_PYTHON" not in os.environ and any(case.job.source == "pytorch" for case in cases):
        sys.exit("error: set TORCH_PYTHON to a Python that has PyTorch")
    results = []
    # Real jobs would disturb each other's timing.
    with ProcessPoolExecutor(1 if options.real else options.jobs) as pool:
        for result in pool.map(partial(try_case, keep=options.keep), cases):
            results.append(result)
            if result.score.errors or options.verbose or len(cases) == 1:
                show(result)
    return 0 if print_board(results) else 1
