"""The command line, and the loop that keeps each scenario and each check apart from the others."""

from __future__ import annotations

import argparse
import math
import os
import signal
import sys
import time
import traceback
from dataclasses import asdict
from pathlib import Path

from selfcheck.machine import Machine, survey
from selfcheck.results import Results
from selfcheck.runner import BUDGET_SPENT, Runner
from selfcheck.scenarios import SCENARIOS, Scenario
from selfcheck.verdict import FAIL, SKIP, Failed, Skipped, Verdict

SURVEY_LIMIT_S = 60
# Leaves a minute of ten for unpacking the bundle and packing the results.
BUDGET_S = 540


def seconds(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    names = [scenario.name for scenario in SCENARIOS]
    parser = argparse.ArgumentParser(
        prog="clustertrace-selfcheck",
        description="Runs known CUDA, NCCL and PyTorch work under gpuagent, and compares the "
        "traces with it. Exits with 1 if a check failed, and with 77 if none could run.",
    )
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"of {', '.join(names)} (all)")
    add("-o", "--out", metavar="DIR", help="a new or empty folder (selfcheck-DATE-TIME)")
    add("--nccl", metavar="FILE", type=os.path.abspath, help="the libnccl.so.2 to use")
    add("--soak", metavar="S", type=seconds, default=5, help="how long to compare clocks (5)")
    add("--limit", metavar="S", type=seconds, help="for each scenario (30 to 150)")
    add("--budget", metavar="S", type=seconds, help=f"for all ({BUDGET_S} + soak)")
    arguments = parser.parse_args()
    for name in arguments.scenarios:
        if name not in names:
            parser.error(f"there is no scenario '{name}'; choose from {', '.join(names)}")
    arguments.out = Path(arguments.out or time.strftime("selfcheck-%Y%m%d-%H%M%S")).absolute()
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        if any(arguments.out.iterdir()):
            parser.error(f"{arguments.out} is not empty; name another folder with --out")
        (arguments.out / "results.txt").touch()
    except OSError as error:
        parser.error(f"cannot use {arguments.out}: {error.strerror}; name another with --out")
    return arguments


def verdict_of(error: Exception, folder: Path) -> Verdict:
    if isinstance(error, (Skipped, Failed)):
        return Verdict(SKIP if isinstance(error, Skipped) else FAIL, reason=str(error))
    folder.mkdir(exist_ok=True)
    with (folder / "traceback.txt").open("a") as log:
        traceback.print_exc(file=log)
    return Verdict(FAIL, reason=f"{error!r}; see {folder.name}/traceback.txt")


def run_scenario(scenario: Scenario, machine: Machine, runner: Runner) -> dict[str, Verdict]:
    """A trace can be wrong in ways that no check foresees, so any exception is a verdict."""
    try:
        if time.monotonic() >= runner.budget_end:
            raise Skipped(BUDGET_SPENT)
        run = scenario.perform(machine, runner)
    except Exception as error:
        return dict.fromkeys(scenario.checks, verdict_of(error, runner.folder))
    verdicts = {}
    for name, check in scenario.checks.items():
        try:
            verdicts[name] = check(run)
        except Exception as error:
            verdicts[name] = verdict_of(error, runner.folder)
    return verdicts


def check_machine(prefix: Path, arguments: argparse.Namespace) -> int:
    def runner(name: str, limit_s: int, budget_end: float = math.inf) -> Runner:
        return Runner(prefix / "bin", arguments.out / name, time.monotonic() + limit_s, budget_end)

    results = Results(arguments.out)
    end = time.monotonic() + (arguments.budget or BUDGET_S + arguments.soak)
    try:
        machine = survey(runner("machine", SURVEY_LIMIT_S), arguments.nccl, arguments.soak)
    except Skipped as obstacle:
        return results.conclude(str(obstacle))
    except Failed as error:
        results.add("machine", "programs start", Verdict(FAIL, reason=str(error)))
        return results.conclude()
    results.describe(asdict(machine))
    for scenario in SCENARIOS:
        if arguments.scenarios and scenario.name not in arguments.scenarios:
            continue
        limit_s = arguments.limit or scenario.limit_s
        verdicts = run_scenario(scenario, machine, runner(scenario.name, limit_s, end))
        for name, verdict in verdicts.items():
            results.add(scenario.name, name, verdict)
    return results.conclude()


def main(prefix: Path) -> int:
    """`prefix` holds bin/gpuagent."""
    # The workloads have sessions of their own, and are ended as the exception unwinds.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    return check_machine(prefix, parse_arguments())
