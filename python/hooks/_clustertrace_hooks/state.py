"""The hooks' state for this process and for each thread."""

from __future__ import annotations

import gc
import threading
from typing import Any

from . import probe


class Thread(threading.local):
    modules = 0  # how many of their calls it is inside
    skips_modules = False  # it is inside a forward pass that began while paused


class Process:
    is_loader_worker = False
    backwards = 0  # in any thread, since autograd has threads of its own
    optimizer: Any = None  # the one that is stepping
    records_collections = False

    def on_training(self) -> None:
        """Until now it may have been a launcher, which imports PyTorch too and is no rank."""
        if not self.records_collections:
            self.records_collections = True
            # A C function: Python code here would swallow the exceptions of signal handlers.
            gc.callbacks.append(probe.on_collection)

    def become_loader_worker(self) -> None:
        self.is_loader_worker = True
        if probe.on_collection in gc.callbacks:
            gc.callbacks.remove(probe.on_collection)


thread = Thread()
process = Process()
