"""Records the exception that ends a process. Nothing here appears in the job's traceback."""

from __future__ import annotations

import functools
import multiprocessing.process
import signal
import sys
import threading
from typing import Any

from . import patch, probe
from .state import process

WHAT = "uncaught exceptions"

# A long message keeps this much of each end. A loader worker's has the real error last.
END_LENGTH = 200

STOP_SIGNALS = signal.SIGHUP, signal.SIGINT, signal.SIGTERM


def _describe(error: Exception) -> str:
    kind = type(error)
    name = kind.__qualname__
    if kind.__module__ not in ("builtins", "__main__", "__mp_main__"):
        name = f"{kind.__module__}.{name}"
    try:
        message = " ".join(str(error).replace("\0", " ").split())
    except Exception:
        message = ""
    if len(message) > 2 * END_LENGTH:
        message = f"{message[:END_LENGTH]} ... {message[-END_LENGTH:]}"
    return f"{name}: {message}" if message else name


def _record(error: BaseException | None) -> None:
    """An exit, Ctrl-C and the answer to any other request to stop are not failures."""
    if not isinstance(error, Exception) or process.is_loader_worker:
        return
    if not patch.came_from_handler(error, STOP_SIGNALS):
        probe.uncaught_exception(probe.encode(_describe(error)))


record = patch.guarded(WHAT, _record)


def _hook_main_thread() -> None:
    is_recorded = False

    def record_last(args: Any, kwargs: Any) -> None:
        # Python sets this before it calls sys.excepthook. A job that calls the hook itself has
        # caught the exception, and an interactive session goes on after one.
        nonlocal is_recorded
        error = getattr(sys, "last_value", None)
        if error is not None and not is_recorded and not hasattr(sys, "ps1"):
            is_recorded = True
            record(error)

    patch.before(WHAT, sys, "excepthook", record_last)
    # The job may replace that hook. This comes next, before threads are joined and atexit runs.
    patch.before(WHAT, threading, "_shutdown", record_last)


def _hook_child_processes() -> None:
    """multiprocessing prints a child's exception itself, without sys.excepthook."""
    base: Any = multiprocessing.process.BaseProcess
    original = base.run

    @functools.wraps(original)
    def run(self: Any) -> Any:
        try:
            return original(self)
        except BaseException as error:
            # torch.multiprocessing.spawn catches the exception, and calls sys.exit(1).
            is_exit = isinstance(error, SystemExit) and error.code
            record(error.__context__ if is_exit else error)
            if error.__traceback__:
                error.__traceback__ = error.__traceback__.tb_next
            raise

    base.run = run


def hook_exceptions() -> None:
    _hook_main_thread()
    _hook_child_processes()
