"""Records the time that torch.compile takes, and keeps the other hooks out of its way."""

from __future__ import annotations

import json
import sys
from typing import Any

from . import patch, probe, watch
from .operators import operators

WHAT = "compilation"
CALLBACKS_MODULE = "torch._dynamo.callback"


class Compilation:
    """PyTorch reports only the outermost, so there is one at a time."""

    begun = 0

    def start(self, args: Any, kwargs: Any) -> None:
        # It reads FRAME/COUNT, where COUNT is how often this frame has been compiled before.
        compile_id = str(getattr(args[-1], "compile_id", ""))
        is_repeat = "/" in compile_id and not compile_id.endswith("/0")
        members = json.dumps({"compile_id": compile_id})[1:-1] if compile_id else ""
        self.begun = probe.begin_with(b"recompile" if is_repeat else b"compile", members.encode())
        probe.set_compiling(True)
        # The compiler's tensors have symbolic shapes, which the profiler cannot read.
        operators.mute()

    def end(self, args: Any, kwargs: Any) -> None:
        probe.set_compiling(False)
        probe.end(self.begun)


def _hook_callbacks() -> None:
    """Registered callbacks would not do, since torch.compiler.reset() removes them."""
    handler, compilation = sys.modules[CALLBACKS_MODULE].CompilationCallbackHandler, Compilation()
    patch.before(WHAT, handler, "run_start_callbacks", compilation.start)
    patch.before(WHAT, handler, "run_end_callbacks", compilation.end)


def hook_compiler() -> None:
    watch.after_import(CALLBACKS_MODULE, patch.guarded(WHAT, _hook_callbacks))
