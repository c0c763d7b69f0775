"""Runs an analysis with `collector`, and returns its JSON result."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from typing import Any, Sequence


class ReportError(RuntimeError):
    """`collector` was not found, or failed."""


def _find_collector() -> str:
    probe = os.environ.get("CLUSTERTRACE_PROBE")
    beside_probe = probe and os.path.join(os.path.dirname(probe), os.pardir, "bin", "collector")
    found = shutil.which("collector") or (beside_probe and shutil.which(beside_probe))
    if not found:
        raise ReportError("cannot find 'collector'; put it on PATH, or name it with collector=")
    return found


def load_report(
    *inputs: str | os.PathLike[str],
    command: str = "report",
    options: Sequence[str] = (),
    collector: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """What `collector COMMAND INPUT... --format json` prints, as a dictionary.

    The inputs are timelines, stores or other tools' traces. For example:
    load_report("run.json.gz", command="top", options=["--by", "line"])["top"]
    """
    if not inputs:
        raise TypeError("load_report() needs a timeline, a store or a trace")
    if isinstance(options, str):
        raise TypeError("options must be a list of words, such as ['--by', 'line']")
    program = os.fspath(collector) if collector else _find_collector()
    paths = [os.fspath(path) for path in inputs]
    words = [program, command, *options, "--format", "json", "--", *paths]
    try:
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise ReportError(f"cannot run {program}: {error.strerror}") from error
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise ReportError(said or f"{program} ended with status {done.returncode}")
    try:
        report: dict[str, Any] = json.loads(done.stdout)
    except ValueError as error:
        raise ReportError(f"'{program} {command}' printed no JSON: {error}") from error
    return report
