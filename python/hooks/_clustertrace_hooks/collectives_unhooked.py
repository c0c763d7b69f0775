"""Records collectives in PyTorch versions whose process groups do not support hooks.

Calls from Python are wrapped. DistributedDataParallel issues its buckets from C++, so they become
one all-reduce, from the end of the backward computation until the last of them is done.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

from . import collectives, collectives_functional, collectives_open, patch, probe
from .collectives import Group, size_bytes, tensors_in
from .collectives_open import NONE, WHAT, Operation
from .patch import torch

# The models whose next backward pass reduces, by id: the group, the device and the bytes.
_armed: dict[int, tuple[Group, str, int]] = {}
_gradient_bytes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def _begin_call(operation: str, group: Any, args: tuple[Any, ...]) -> tuple[Operation, bool] | None:
    ours = collectives.find(group)
    if not ours or not ours.backends:
        return None
    parts = [tensors_in(argument) for argument in args]
    tensors = [tensor for part in parts for tensor in part]
    options = args[-1] if args else None
    place = tensors[0].device if tensors else getattr(options, "device", None)
    device = place.type if place else "cpu"
    if ours.skips(device):
        return None
    size, root = max(map(size_bytes, parts), default=0), getattr(options, "rootRank", NONE)
    issued = ours.begin(operation, device, size, root, getattr(options, "asyncOp", True))
    return issued, device == "cpu"


def _wrap_call(operation: str, original: Any) -> Any:
    begin, follow = patch.guarded(WHAT, _begin_call), patch.guarded(WHAT, Operation.follow)

    @functools.wraps(original)
    def traced(group: Any, *args: Any, **kwargs: Any) -> Any:
        begun = None if patch.is_compiling() else begin(operation, group, (*args, *kwargs.values()))
        if begun is None:
            return original(group, *args, **kwargs)
        issued, is_on_cpu = begun
        try:
            work = original(group, *args, **kwargs)
        except BaseException:
            collectives_open.fail(issued)
            raise
        follow(issued, work, is_on_cpu)
        return work

    return traced


def _enter_broadcast(args: Any, kwargs: Any) -> Operation | None:
    """DistributedDataParallel broadcasts a model's parameters and buffers in C++, in pieces."""
    ours, tensors = collectives.find(args[0]), tensors_in(args[1:2])
    if not ours or not tensors or ours.skips(tensors[0].device.type):
        return None
    root = args[3] if len(args) > 3 else kwargs.get("src", 0)
    return ours.begin("broadcast", tensors[0].device.type, size_bytes(tensors), root, False)


def _after_forward(args: Any, kwargs: Any, result: Any) -> None:
    model = args[0]
    # If the script has a communication hook, that calls the group from Python instead.
    if not torch.is_grad_enabled() or not model.require_backward_grad_sync or model._comm_hooks:
        return
    ours = collectives.find(model.process_group)
    if ours and model.device_type in ours.backends:
        _armed[id(model)] = ours, model.device_type, _reduced_bytes(model)


def _enter_joined(args: Any, kwargs: Any) -> Operation | None:
    """A rank that has run out of data under join() reduces zeroes in place of a backward pass."""
    model = args[0]
    ours = collectives.find(model.process_group)
    if not ours or model._comm_hooks or ours.skips(model.device_type):
        return None
    return ours.begin("allreduce", model.device_type, _reduced_bytes(model), NONE, False)


def _reduced_bytes(model: Any) -> int:
    if model not in _gradient_bytes:
        _hook_backward()
        collectives.note_limit(
            "has no process-group hooks, so the trace cannot show DistributedDataParallel's "
            "buckets or their overlap with the backward pass: they are one all-reduce after it"
        )
        _gradient_bytes[model] = size_bytes([p for p in model.parameters() if p.requires_grad])
    return _gradient_bytes[model]


class Reduction:
    def __init__(self, loss: Any) -> None:
        self.models = list(_armed.values())
        self.issued: list[Operation] = []
        _armed.clear()
        self.hook = loss.register_hook(patch.guarded(WHAT, self.queue))

    def queue(self, gradient: Any) -> None:
        # The model queues its own callback, which waits, later.
        collectives_open.queue_after_backward(self.begin)

    def begin(self) -> None:
        for group, device, size in self.models:
            if not group.skips(device):
                self.issued.append(group.begin("allreduce", device, size, NONE, False))

    def end(self, succeeded: bool) -> None:
        self.hook.remove()
        for issued in reversed(self.issued):
            issued.finish(not succeeded)


def _enter_backward(args: Any, kwargs: Any) -> Reduction | None:
    if not _armed or probe.is_in_backward():
        return None
    losses = tensors_in(args[0] if args else kwargs.get("tensors"))
    return Reduction(losses[0]) if losses and losses[0].requires_grad else None


@functools.lru_cache(maxsize=None)
def _hook_backward() -> None:
    """Only once a model needs it, since it adds to every step."""
    patch.around(WHAT, torch.autograd, "backward", _enter_backward, Reduction.end)


def hook_calls() -> None:
    group = torch.distributed.ProcessGroup
    for name in list(vars(group)):
        operation = collectives.operation_named(name)
        if operation:
            collectives.replace_method(name, _wrap_call(operation, getattr(group, name)))
    parallel = torch.nn.parallel.DistributedDataParallel
    patch.after(WHAT, parallel, "forward", _after_forward)
    patch.around(
        WHAT, parallel, "_match_all_reduce_for_bwd_pass", _enter_joined, collectives.leave_call
    )
    patch.around(
        WHAT, torch.distributed, "_broadcast_coalesced", _enter_broadcast, collectives.leave_call
    )
    collectives_functional.hook_collectives()
