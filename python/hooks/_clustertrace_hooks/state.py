"""The hooks' state for this process."""

from __future__ import annotations

import gc

from . import probe


class Process:
    is_loader_worker = False
    records_collections = False

    def on_training(self) -> None:
        """Until now it may have been a launcher, which imports PyTorch too and is no rank."""
        if not self.records_collections:
            self.records_collections = True
            # A C function: Python code here would swallow the exceptions of signal handlers.
            gc.callbacks.append(probe.on_collection)

    def become_loader_worker(self) -> None:
        self.is_loader_worker = True
        probe.become_loader_worker()
        if probe.on_collection in gc.callbacks:
            gc.callbacks.remove(probe.on_collection)


process = Process()
