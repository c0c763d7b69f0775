"""Forward and backward passes, optimizers and record_function."""

from __future__ import annotations

import json
import threading
import weakref
from typing import Any

from . import collectives, patch, probe
from .operators import operators
from .patch import torch
from .state import process, thread
from .steps import steps

# These are by id: the module may define equality, and an attribute would end up in its pickle.
_descriptions: dict[int, tuple[bytes, bytes]] = {}
_paths: dict[int, str] = {}
_open_labels: dict[int, int] = {}
_stepping_thread: list[int] = []


def _forget_module(key: int) -> None:
    _descriptions.pop(key, None)
    _paths.pop(key, None)


def _learn_paths(root: Any) -> None:
    for path, module in root.named_modules():
        if id(module) not in _paths:
            weakref.finalize(module, _forget_module, id(module)).atexit = False
        if not _paths.get(id(module)):
            _paths[id(module)] = path


def _describe(module: Any) -> tuple[bytes, bytes]:
    if id(module) not in _paths:
        _learn_paths(module)
    name, path = probe.encode(type(module).__name__), _paths[id(module)]
    parameters = list(module.parameters())
    if any(map(torch.nn.parameter.is_lazy, parameters)):
        return name, b""
    # ZeRO-3 leaves its parameters empty between uses.
    count = sum(getattr(each, "ds_numel", None) or each.numel() for each in parameters)
    members = {"module": path, "parameters": count} if path else {"parameters": count}
    _descriptions[id(module)] = name, json.dumps(members)[1:-1].encode()
    return _descriptions[id(module)]


def on_work() -> None:
    """A batch is asked for, or a forward pass begins."""
    process.on_training()
    if process.backwards or process.optimizer is not None:
        return
    # A thread that prefetches batches is ahead of the steps.
    ours = _stepping_thread[0] if _stepping_thread else threading.main_thread().ident
    if threading.get_ident() == ours:
        if torch.is_grad_enabled():
            steps.on_work()
        if not thread.modules:
            operators.follow_capture()


def _enter_module(args: Any, kwargs: Any) -> tuple[int, int] | None:
    if thread.skips_modules or process.is_loader_worker:
        return None
    name, members = _descriptions.get(id(args[0])) or _describe(args[0])
    forward = 0
    if not thread.modules and not process.backwards:
        on_work()
        forward = probe.begin(b"forward")
        thread.skips_modules = not forward
    thread.modules += 1
    return forward, probe.begin_with(name, members)


def _leave_module(begun: tuple[int, int], succeeded: bool) -> None:
    thread.modules -= 1
    thread.skips_modules = False
    probe.end(begun[1])
    if begun[0]:
        probe.end(begun[0])


def _enter_backward(args: Any, kwargs: Any) -> int | None:
    if process.is_loader_worker:
        return None
    process.on_training()
    # Without an optimizer nothing would ever end the step.
    if not process.backwards and process.optimizer is None and steps.expected:
        _stepping_thread[:] = [threading.get_ident()]
        steps.on_backward()
    process.backwards += 1
    begun: int = probe.begin(b"backward")
    return begun


def _leave_backward(begun: int, succeeded: bool) -> None:
    process.backwards -= 1
    collectives.end_finished()
    probe.end(begun)


def _enter_optimizer(args: Any, kwargs: Any) -> int | None:
    optimizer = args[0] if args else kwargs["optimizer"]
    if process.is_loader_worker:
        return None
    if process.optimizer is not None:
        steps.on_inner_optimizer(optimizer, process.optimizer)
        return None
    process.on_training()
    steps.on_optimizer(optimizer)
    process.optimizer = optimizer
    begun: int = probe.begin(b"optimizer")
    return begun


def _leave_optimizer(begun: int, succeeded: bool) -> None:
    optimizer, process.optimizer = process.optimizer, None
    probe.end(begun)
    steps.on_optimizer_done(optimizer)


def _enter_label(args: Any, kwargs: Any) -> None:
    name = args[0].name
    # These would be a second set of steps, and only for as long as the script profiles.
    is_step = name.startswith("ProfilerStep#") and steps.expected
    _open_labels[id(args[0])] = 0 if is_step else probe.begin(probe.encode(name))
    operators.on_label(id(args[0]))


def _leave_label(key: int, succeeded: bool) -> None:
    operators.labels.discard(key)
    probe.end(_open_labels.pop(key, 0))


def hook_modules() -> None:
    patch.around("modules", torch.nn.Module, "__call__", _enter_module, _leave_module)


def hook_backward() -> None:
    patch.around("backward passes", torch.autograd, "backward", _enter_backward, _leave_backward)


def hook_optimizers() -> None:
    base, what = torch.optim.Optimizer, "optimizers"
    add_profiling = base.profile_hook_step

    def add_profiling_and_hook(step: Any) -> Any:
        return patch.wrap(what, add_profiling(step), _enter_optimizer, _leave_optimizer)

    # PyTorch passes the step() of each class through this, when it first meets the class.
    base.profile_hook_step = staticmethod(add_profiling_and_hook)
    patch.after(what, base, "__init__", lambda args, *_: steps.on_new_optimizer(args[0]))
    # A step counts even if the scaler skips its update, as the script's own count does.
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    patch.around(
        what, scaler, "step", lambda args, kw: _enter_optimizer(args[1:], kw), _leave_optimizer
    )


def hook_labels() -> None:
    label, what = torch.autograd.profiler.record_function, "record_function"
    patch.before(what, label, "__enter__", _enter_label)
    patch.around(what, label, "__exit__", lambda args, _: id(args[0]), _leave_label)
