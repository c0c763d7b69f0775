"""Runs the self-check's workloads on the stand-in GPU."""

import json
import shutil
import sys

from harness import BUILD, need, run
from planted_selfcheck import fact

SELFCHECK = BUILD / "bin/clustertrace-selfcheck"
WORKLOADS = BUILD / "libexec/selfcheck/workloads"
STANDINS = BUILD / "tests/lib/standin"


def selfcheck(directory, *arguments, program=SELFCHECK, env=None):
    """Returns how it ended, and each check's row by "scenario: check"."""
    done = run([sys.executable, program, "-o", "out", *arguments], directory, env, check=False)
    results = json.loads((directory / "out/results.json").read_text())
    assert (directory / "out/results.txt").read_text() == done.stdout
    return done, {f"{row['scenario']}: {row['check']}": row for row in results["checks"]}


def say(*facts):
    return "".join(f"echo '{json.dumps(each)}'; " for each in facts)


def on_stand_ins(directory, scenarios, *arguments, workloads=None):
    """Runs a copy of the self-check whose cuda_work is a shell command for each scenario.

    `workloads` has a shell command for each other workload.
    """
    need(STANDINS)
    prefix = directory / "prefix"
    shutil.copytree(BUILD / "libexec", prefix / "libexec", ignore=shutil.ignore_patterns("*_work"))
    (prefix / "bin").mkdir()
    for name in ("gpuagent", "collector"):
        (prefix / "bin" / name).symlink_to(BUILD / "bin" / name)
    cases = {"devices": say(fact("device", name="stand-in", uuid="aa", driver=13000)), **scenarios}
    arms = "".join(f"{name}) {command} ;;\n" for name, command in cases.items())
    for name, text in {"cuda_work": f"case $1 in\n{arms}esac", **(workloads or {})}.items():
        script = prefix / "libexec/selfcheck/workloads" / name
        script.write_text(f"#!/bin/sh\n{text}\n")
        script.chmod(0o755)
    env = {"LD_LIBRARY_PATH": STANDINS, "CLUSTERTRACE_CUPTI": STANDINS / "libcupti.so.13"}
    return selfcheck(directory, *arguments, program=shutil.copy(SELFCHECK, prefix / "bin"), env=env)
