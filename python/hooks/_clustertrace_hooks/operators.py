"""Records operators and their shapes, through the NVTX mode of PyTorch's profiler (CUDA builds).

emit_nvtx is the same mode, but it synchronises the GPU and so makes a context in every process.
The mode belongs to one thread and those that autograd runs for it, and excludes other profilers.
"""

from __future__ import annotations

import atexit
import os
import threading
from typing import Any

from . import patch, probe
from .patch import torch


class Operators:
    def __init__(self) -> None:
        self.is_wanted = False
        self.owner: int | None = None  # the thread in which the mode is on
        self.labels: set[int] = set()  # the open record_functions that began while it was

    def on_label(self, key: int) -> None:
        if self.owner == threading.get_ident():
            self.labels.add(key)

    def follow_capture(self) -> None:
        """Keeps the mode off while paused. It must not end inside a range that it has begun."""
        if not self.is_wanted or self.labels:
            return
        if not probe.is_recording():
            self.turn_off()
        elif self.owner is None and not torch.autograd._profiler_enabled():
            self._turn_on()

    def _turn_on(self) -> None:
        profiler = torch._C._profiler
        self.is_wanted = False
        if probe.take_operators():
            mode, more = profiler.ProfilerState.NVTX, profiler._ExperimentalConfig()
            config = profiler.ProfilerConfig(mode, True, False, False, False, False, more)
            torch._C._autograd._enable_profiler(config, set())
            self.is_wanted, self.owner = True, threading.get_ident()

    def turn_off(self) -> None:
        if self.owner == threading.get_ident():
            self.owner = None
            torch._C._autograd._disable_profiler()

    def give_way(self, args: Any, kwargs: Any) -> None:
        if self.is_wanted:
            self.is_wanted = False
            self.turn_off()
            probe.note(b"--pytorch records no operators once the script's own profiler has started")


operators = Operators()


def hook_operators() -> None:
    if not torch.version.cuda or os.environ.get("CLUSTERTRACE_OPERATORS") == "0":
        return
    profiler, what = torch.autograd.profiler, "operators"
    for owner in profiler, torch.autograd:
        for name in "_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy":
            if hasattr(owner, name):
                patch.before(what, owner, name, operators.give_way)
    atexit.register(patch.guarded(what, operators.turn_off))
    operators.is_wanted = True
