"""Records collectives in PyTorch versions whose process groups do not support hooks.

Calls from Python are wrapped. DistributedDataParallel issues its buckets from C++, so they become
one all-reduce, from the end of the backward computation until the last of them is done.
"""

from __future__ import annotations

import functools
from typing import Any

from . import collectives, patch, probe
from .collectives import WHAT, Group, size_bytes, tensors_in
from .patch import torch

# The models whose next backward pass reduces, by id: the group, the device and the bytes.
_armed: dict[int, tuple[Group, str, int]] = {}


def _find(group: Any) -> Group | None:
    return collectives.groups.get(torch.distributed.distributed_c10d._world.pg_names.get(group))


def _begin_call(operation: str, group: Any, args: tuple[Any, ...]) -> int:
    ours = _find(group)
    if not ours:
        return 0
    parts = [tensors_in(argument) for argument in args]
    tensors = [tensor for part in parts for tensor in part]
    options = args[-1] if args else None
    device = tensors[0].device if tensors else getattr(options, "device", None)
    size, root = max(map(size_bytes, parts), default=0), getattr(options, "rootRank", -1)
    return ours.begin(operation, device.type if device else "cpu", size, root, True)


def _wrap_call(operation: str, original: Any) -> Any:
    begin, end = patch.guarded(WHAT, _begin_call), patch.guarded(WHAT, collectives.end_when_done)

    @functools.wraps(original)
    def traced(group: Any, *args: Any, **kwargs: Any) -> Any:
        begun, work = begin(operation, group, (*args, *kwargs.values())), None
        try:
            work = original(group, *args, **kwargs)
            return work
        finally:
            end(begun or 0, work)

    return traced


def _after_forward(args: Any, kwargs: Any, result: Any) -> None:
    model = args[0]
    # If the script has a communication hook, that calls the group from Python instead.
    if not torch.is_grad_enabled() or not model.require_backward_grad_sync or model._comm_hooks:
        return
    ours = _find(model.process_group)
    if ours and model.device_type in ours.backends:
        trained = [each for each in model.parameters() if each.requires_grad]
        _armed[id(model)] = ours, model.device_type, size_bytes(trained)


class Reduction:
    def __init__(self, loss: Any) -> None:
        self.models = list(_armed.values())
        self.begun: list[int] = []
        _armed.clear()
        self.hook = loss.register_hook(patch.guarded(WHAT, self.queue))

    def queue(self, gradient: Any) -> None:
        # Callbacks run in order after the computation, and the model's own, which waits, is later.
        torch.autograd.Variable._execution_engine.queue_callback(patch.guarded(WHAT, self.begin))

    def begin(self) -> None:
        for group, device, size in self.models:
            self.begun.append(group.begin("allreduce", device, size, -1, False))

    def end(self, succeeded: bool) -> None:
        self.hook.remove()
        for begun in reversed(self.begun):
            probe.end(begun)


def _enter_backward(args: Any, kwargs: Any) -> Reduction | None:
    losses = tensors_in(args[0] if args else kwargs.get("tensors"))
    if not _armed or probe.is_in_backward() or not losses or not losses[0].requires_grad:
        return None
    return Reduction(losses[0])


def hook_calls() -> None:
    group = torch.distributed.ProcessGroup
    for name in list(vars(group)):
        operation = collectives.operation_named(name)
        if operation:
            setattr(group, name, _wrap_call(operation, getattr(group, name)))
    patch.after(WHAT, torch.nn.parallel.DistributedDataParallel, "forward", _after_forward)
    patch.around(WHAT, torch.autograd, "backward", _enter_backward, Reduction.end)
