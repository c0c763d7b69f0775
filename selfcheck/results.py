"""Prints the verdicts as a table, and keeps them as text and JSON."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from selfcheck.runner import EXIT_SKIPPED
from selfcheck.trace import Json
from selfcheck.verdict import FAIL, PASS, SKIP, Verdict

# Longer reasons are whole in the JSON.
REASON_CHARACTERS = 300


class Results:
    """Both files are current after every row, in case the run is cut short."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rows: list[Json] = []
        self._document: Json = {"outcome": "unfinished", "machine": None, "checks": self._rows}
        self._last_reason = ""

    def describe(self, machine: Json) -> None:
        self._document["machine"] = machine
        for gpu in machine["gpus"]:
            cuda = f"{gpu['driver'] // 1000}.{gpu['driver'] % 1000 // 10}"
            self._say(f"GPU    {gpu['name']}, {gpu['uuid']}, driver for CUDA {cuda}")
        self._say(f"CUPTI  {machine['cupti'] or 'not found'}")
        self._say(f"NCCL   {machine['nccl'] or 'not found'}\n")
        self._say_row("", "check", "expected", "found")

    def add(self, scenario: str, check: str, verdict: Verdict) -> None:
        self._rows.append({"scenario": scenario, "check": check, **asdict(verdict)})
        self._say_row(verdict.status, f"{scenario}: {check}", verdict.expected, verdict.found)
        if verdict.reason and f"{scenario} {verdict.reason}" != self._last_reason:
            self._say(f"      ^ {verdict.reason[:REASON_CHARACTERS]}")
        self._last_reason = f"{scenario} {verdict.reason}"

    def conclude(self, obstacle: str = "") -> int:
        """Returns the exit status. The obstacle is why no check could run."""
        counts = Counter(row["status"] for row in self._rows)
        outcome, status = "nothing checked", EXIT_SKIPPED
        if counts[FAIL]:
            outcome, status = "failed", 1
        elif counts[PASS]:
            outcome, status = "passed with skips" if counts[SKIP] else "passed", 0
        self._document.update(outcome=outcome, obstacle=obstacle or None)
        if obstacle:
            self._say(f"nothing was checked: {obstacle}")
        else:
            self._say(
                f"\n{counts[PASS]} passed, {counts[FAIL]} failed, {counts[SKIP]} skipped and so "
                f"not confirmed; logs and timelines are in {self._folder}"
            )
        return status

    def _say_row(self, status: str, check: str, expected: str, found: str) -> None:
        self._say(f"{status:4}  {check:44} {expected:24} {found}".rstrip())

    def _say(self, line: str) -> None:
        print(line, flush=True)
        with (self._folder / "results.txt").open("a", errors="replace") as text:
            print(line, file=text)
        (self._folder / "results.json").write_text(json.dumps(self._document, indent=1) + "\n")
