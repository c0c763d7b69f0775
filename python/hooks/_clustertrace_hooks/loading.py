"""Hooks data loaders. The wait for a batch is recorded through PyTorch's own record_function."""

from __future__ import annotations

from typing import Any

from . import patch, probe
from .operators import operators
from .patch import torch
from .state import process


def _enter_worker(args: Any, kwargs: Any) -> None:
    process.become_loader_worker()
    operators.stop()


class Fetches:
    is_named = False

    def enter(self, args: Any, kwargs: Any) -> int | None:
        if not process.is_loader_worker:
            return None
        begun: int = probe.begin(b"make batch")
        if begun and not self.is_named:
            self.is_named = True
            probe.name_thread(b"loader worker %d" % torch.utils.data.get_worker_info().id)
        return begun


def hook_loaders() -> None:
    data, what = torch.utils.data, "data loaders"
    fetches = Fetches()
    patch.in_probe(data.DataLoader, "__iter__", "begin epoch")
    patch.in_probe(data.dataloader._BaseDataLoaderIter, "__next__", "fetch batch")
    patch.before(what, data._utils.worker, "_worker_loop", _enter_worker)
    for fetcher in data._utils.fetch._MapDatasetFetcher, data._utils.fetch._IterableDatasetFetcher:
        patch.around(what, fetcher, "fetch", fetches.enter, patch.end_range)
