"""Records operators and their shapes, through the NVTX mode of PyTorch's profiler (CUDA builds).

emit_nvtx is the same mode, but it synchronises the GPU and so makes a context in every process.
The mode belongs to one thread and those that autograd runs for it, and excludes other profilers.
The probe decides when it is on (agent/probe/python/hook_operators.c).

The profiler must not stop inside a range that it has begun. There, it is muted instead.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
from typing import Any

from . import patch, probe, watch
from .patch import torch

WHAT = "operators"
JAGGED_MODULE = "torch.nested._internal.nested_tensor"
OFF, NAMES, SHAPES, MUTED = range(4)  # enum operator_detail


class Operators:
    owner: int | None = None  # the thread in which the mode is on
    detail = OFF
    can_read_shapes = True

    def is_ours(self) -> bool:
        return self.owner == threading.get_ident()

    def _note(self, detail: int) -> None:
        self.detail = detail
        probe.note_operators(detail)

    def switch_to(self, detail: int, is_inside_operator: int) -> None:
        if is_inside_operator:
            self.mute()
            return
        self.stop()
        if detail == OFF or self.owner is not None or torch.autograd._profiler_enabled():
            return
        profiler = torch._C._profiler
        mode, more = profiler.ProfilerState.NVTX, profiler._ExperimentalConfig()
        has_shapes = detail == SHAPES and self.can_read_shapes
        config = profiler.ProfilerConfig(mode, has_shapes, False, False, False, False, more)
        self._note(detail)
        torch._C._autograd._enable_profiler(config, set())
        self.owner = threading.get_ident()

    def mute(self) -> None:
        """Lasts until the probe next switches, which it does at the next batch or pass."""
        if self.is_ours() and self.detail != MUTED:
            torch.autograd._enable_record_function(False)
            self._note(MUTED)

    def stop(self, *_: Any) -> None:
        if not self.is_ours():
            return
        if self.detail == MUTED:
            torch.autograd._enable_record_function(True)
        self.owner = None
        self._note(OFF)
        torch._C._autograd._disable_profiler()

    def on_jagged_tensor(self, args: Any, kwargs: Any) -> None:
        """The profiler cannot read its shape. It would warn, and end a range of the script's."""
        if self.can_read_shapes:
            self.can_read_shapes = False
            probe.note(b"operators lack their shapes, which PyTorch cannot give for jagged tensors")
            self.mute()


operators = Operators()


def _hook_jagged_tensors() -> None:
    jagged = sys.modules[JAGGED_MODULE].NestedTensor
    patch.before(WHAT, jagged, "__init__", operators.on_jagged_tensor)


def hook_operators() -> None:
    choice = os.environ.get("CLUSTERTRACE_OPERATORS", "")
    if not torch.version.cuda or choice == "0":
        return
    # PyTorch allows one profiler at a time, and the script's comes first.
    for owner in torch.autograd.profiler, torch.autograd:
        for name in "_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy":
            if hasattr(owner, name):
                patch.before(WHAT, owner, name, operators.stop)
    watch.after_import(JAGGED_MODULE, patch.guarded(WHAT, _hook_jagged_tensors))
    atexit.register(patch.guarded(WHAT, operators.stop))
    probe.sample_operators(patch.guarded(WHAT, operators.switch_to), choice == "1")
