"""Hooks modules, backward passes, optimizers and record_function.

The probe records their calls itself (agent/probe/python/hooks.c). This is what it asks Python for.
"""

from __future__ import annotations

import json
import sys
import threading
import weakref
from collections import UserDict
from itertools import islice
from typing import Any, Callable

from . import patch, probe
from .patch import torch
from .state import process

# How deep in lists and dictionaries, and among how many of their items, a batch is looked for.
BATCH_DEPTH, BATCH_ITEMS = 3, 8
TOKEN_TYPES = (torch.int64, torch.int32)

_pack: Callable[[bytes, bytes, bool], bytes] = probe.describe_module

# These are by id: the module may define equality, and an attribute would end up in its pickle.
_descriptions: dict[int, bytes] = {}
_paths: dict[int, str] = {}


def _forget_module(key: int) -> None:
    _descriptions.pop(key, None)
    _paths.pop(key, None)


def _learn_paths(root: Any) -> None:
    for path, module in root.named_modules():
        if id(module) not in _paths:
            weakref.finalize(module, _forget_module, id(module)).atexit = False
        if not _paths.get(id(module)):
            _paths[id(module)] = path


def _find_model(module: Any) -> Any:
    """A script may call the parts of its model, and never the whole. Only its global variables are
    searched, since reading a frame's locals would keep their tensors alive."""
    model, size = module, 0
    if next(module.parameters(), None) is None:
        return model
    for value in list(vars(sys.modules["__main__"]).values()):
        if issubclass(type(value), torch.nn.Module) and id(value) not in _paths:
            parts = set(map(id, value.modules()))
            if id(module) in parts and len(parts) > size:
                model, size = value, len(parts)
    return model


def _describe(module: Any) -> bytes:
    name = probe.encode(type(module).__name__)
    if id(module) not in _paths:
        # A loss is often made anew for each call, and remembering it would cost more than this.
        if not module._parameters and not module._modules:
            return _pack(name, b'"parameters": 0', False)
        _learn_paths(_find_model(module))
    path = _paths[id(module)]
    parameters = list(module.parameters())
    # Under torch.jit.trace, a size is a tensor that becomes part of the graph.
    if torch._C._is_tracing() or any(map(torch.nn.parameter.is_lazy, parameters)):
        return _pack(name, b"", bool(parameters))
    # ZeRO-3 leaves its parameters empty between uses.
    count = sum(getattr(each, "ds_numel", None) or each.numel() for each in parameters)
    members = {"module": path, "parameters": count} if path else {"parameters": count}
    _descriptions[id(module)] = _pack(name, json.dumps(members)[1:-1].encode(), bool(parameters))
    return _descriptions[id(module)]


def _find_batch(value: Any, depth: int) -> Any:
    """Returns the tensor named input_ids, or else the first one."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, (dict, UserDict)):
        value = [value["input_ids"]] if "input_ids" in value else value.values()
    elif not isinstance(value, (list, tuple)):
        return None
    for item in islice(value, BATCH_ITEMS if depth else 0):
        found = _find_batch(item, depth - 1)
        if found is not None:
            return found
    return None


def _measure_batch(module: Any, /, *args: Any, **kwargs: Any) -> tuple[int, int]:
    """Returns the samples and tokens of a forward pass, or 0. It reads no tensor's contents."""
    try:
        batch = args[0] if args and type(args[0]) is torch.Tensor else None
        if batch is None:
            batch = _find_batch((args, kwargs), BATCH_DEPTH)
        if batch is None or batch.is_nested or torch._C._is_tracing():
            return 0, 0
        shape = batch.shape
        # A size may be symbolic, and reading its value would fix it in the graph.
        if not shape or type(shape[0]) is not int:
            return 0, 0
        has_tokens = len(shape) == 2 and batch.dtype in TOKEN_TYPES and type(shape[1]) is int
        return shape[0], shape[0] * shape[1] if has_tokens else 0
    except Exception as error:
        patch.report("the size of a batch", error)
        return 0, 0


def prepare() -> None:
    if not probe.prepare_hooks(
        _descriptions,
        patch.guarded("modules", _describe),
        _measure_batch,
        patch.guarded("garbage collections", process.on_training),
        torch.is_grad_enabled,
        threading.main_thread().ident,
    ):
        raise RuntimeError("this Python is not CPython")


def hook_modules() -> None:
    patch.divert(torch.nn.Module._call_impl, "module")


def hook_backward() -> None:
    patch.in_probe(torch.autograd, "backward", "backward")


def _on_new_optimizer(args: Any, kwargs: Any, result: None) -> None:
    probe.add_optimizer(id(args[0]))
    weakref.finalize(args[0], probe.remove_optimizer, id(args[0])).atexit = False


def hook_optimizers() -> None:
    base, what = torch.optim.Optimizer, "optimizers"
    add_profiling, add_hook = base.profile_hook_step, patch.guarded(what, patch.diverted)

    def add_profiling_and_hook(step: Any) -> Any:
        profiled = add_profiling(step)
        return add_hook(profiled, "optimizer") or profiled

    # PyTorch passes the step() of each class through this, when it first meets the class.
    base.profile_hook_step = staticmethod(add_profiling_and_hook)
    patch.after(what, base, "__init__", _on_new_optimizer)
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    patch.in_probe(scaler, "step", "scaler")


def hook_labels() -> None:
    label = torch.autograd.profiler.record_function
    patch.in_probe(label, "__enter__", "enter label")
    patch.in_probe(label, "__exit__", "exit label")
