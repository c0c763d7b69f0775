"""Records torch.distributed's groups and collectives, on backends that the probe cannot see."""

from __future__ import annotations

import atexit
import ctypes
import functools
import hashlib
import inspect
import itertools
import os
import weakref
from types import CodeType
from typing import Any, Iterator

from . import collectives_open, patch, probe
from .collectives_open import NONE, WHAT, Operation
from .patch import torch
from .state import process

SEEN_BY_THE_PROBE = ("nccl", "mpi", "fake")
WORLD_MASK = 0xFFFF  # GROUP_WORLD_MASK of base/model/fields.h
HOOK_ID = int.from_bytes(b"cltrace", "big")
UNNAMED = ("", "undefined", "default_pg", "mesh_default")  # PyTorch's default descriptions

# Bounds the counters of a job that uses a new tag for each message.
MAX_CHANNELS = 1 << 16

# Maps the start of PyTorch's name for an operation to the report's name and the profiler's.
OPERATIONS = {
    "allreduce": ("allreduce", "all_reduce"),
    "allgather": ("allgather", "all_gather"),
    "all_gather": ("allgather", "all_gather"),
    "alltoall": ("alltoall", "all_to_all"),
    "all_to_all": ("alltoall", "all_to_all"),
    "reduce_scatter": ("reduce_scatter", "reduce_scatter"),
    "reduce": ("reduce", "reduce"),
    "broadcast": ("broadcast", "broadcast"),
    "gather": ("gather", "gather"),
    "scatter": ("scatter", "scatter"),
    "barrier": ("barrier", "barrier"),
}

# By id, so that a group that is recreated under its old name continues its counts.
_all_groups: dict[int, Group] = {}
_groups: weakref.WeakKeyDictionary[Any, Group] = weakref.WeakKeyDictionary()
_hooked: weakref.WeakSet[Any] = weakref.WeakSet()
renamed_codes: list[CodeType] = []  # of replace_method(), to be hidden from torch.compile


@functools.lru_cache(maxsize=None)
def operation_named(method: Any) -> str | None:
    """Takes the name of a method, or a HookOpName."""
    name = getattr(method, "name", method).lower().lstrip("_")
    return next((start for start in OPERATIONS if name.startswith(start)), None)


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def size_bytes(tensors: list[Any]) -> int:
    """Unknown for sparse tensors, whose sizes differ between the ranks without being a mismatch."""
    size = 0
    for tensor in tensors:
        if tensor.is_sparse:
            return NONE
        size += tensor.numel() * tensor.element_size()
    return size


class Group:
    """Counts operations while paused too, so that the ranks' numbers agree whenever they record."""

    def __init__(self, number: int, members: list[int]) -> None:
        listed = (ctypes.c_int * len(members))(*members)
        self.handle: int = probe.add_group(number, listed, len(members))
        self.members = members
        self.description = ""
        self.backends: dict[str, bytes] = {}  # by device type, of those that are recorded
        self.collectives = itertools.count()
        self.channels: dict[Any, Iterator[int]] = {}
        self.late_receives: dict[int, list[Any]] = {}  # by tag
        self.uncounted_tags: set[int] = set()  # a receive has taken a message from an unknown rank
        self.issuing: dict[int, tuple[Operation, bool]] = {}
        self.last_blocking: Operation | None = None

    def describe(self, description: str) -> None:
        self.description = description
        probe.name_group(self.handle, probe.encode(description))

    def rank_of(self, member: int) -> int:
        return self.members[member] if 0 <= member < len(self.members) else NONE

    def count_message(self, op: bytes, envelope: tuple[int, ...]) -> int:
        key = op, envelope
        if op == b"recv" and envelope[2] in self.uncounted_tags:
            return NONE
        if key not in self.channels and len(self.channels) >= MAX_CHANNELS:
            return NONE
        return next(self.channels.setdefault(key, itertools.count()))

    def skips(self, device: str) -> bool:
        """Whether the collective that is being issued goes unrecorded. If so, it is counted."""
        if device not in self.backends:
            return True
        if probe.is_recording():
            return False
        next(self.collectives)
        return True

    def begin(self, operation: str, device: str, size: int, root: int, is_async: bool) -> Operation:
        """Begins a collective that skips() has let through."""
        # C++ code may have waited for the previous one.
        if self.last_blocking:
            work = self.last_blocking.work
            if work is not None and work.is_completed():
                self.last_blocking.finish_unseen()
        seq, backend = next(self.collectives), self.backends[device]
        op, title = OPERATIONS[operation]
        name, root = backend + b":" + title.encode(), self.rank_of(root)
        begun = probe.begin_operation(
            self.handle, name, op.encode(), seq, size, root, NONE, NONE, NONE, is_async
        )
        issued = Operation(self.handle, backend, seq, is_async, begun)
        self.last_blocking = None if is_async else issued
        return issued

    def before_issue(self, call: Any) -> None:
        operation = operation_named(call.name)
        if not operation:
            return
        inputs, outputs = call.input_tensors, call.output_tensors
        place = (inputs or outputs or [call])[0].device
        device = place.type if place else "cpu"
        if self.skips(device):
            return
        size = max(size_bytes(inputs), size_bytes(outputs))
        issued = self.begin(operation, device, size, call.root, call.async_op)
        if issued.is_async:
            issued.expect_wait_for(outputs or inputs)
        self.issuing[call.op_id] = issued, device == "cpu"

    def after_issue(self, call: Any) -> None:
        issued, is_on_cpu = self.issuing.pop(call.op_id, (None, False))
        if issued:
            issued.follow(call.work, is_on_cpu)


def has_own_hooks() -> bool:
    return hasattr(torch.distributed.ProcessGroup, "register_post_hook")


@functools.lru_cache(maxsize=None)
def note_limit(text: str) -> None:
    probe.note(probe.encode(f"PyTorch {torch.__version__} {text}"))


def replace_method(name: str, wrapper: Any) -> None:
    """pybind11 would take the wrapper for an override, unless its code has the method's name."""
    wrapper.__code__ = wrapper.__code__.replace(co_name=name)
    renamed_codes.append(wrapper.__code__)
    setattr(torch.distributed.ProcessGroup, name, wrapper)


def _recorded_backends(config: str) -> dict[str, bytes]:
    pairs = (pair.split(":", 1) for pair in config.split(",") if ":" in pair)
    return {
        device: name.encode() for device, name in pairs if not name.startswith(SEEN_BY_THE_PROBE)
    }


def _adopt(group: Any, members: list[int], is_world: bool) -> Group:
    world = torch.distributed.distributed_c10d._world
    name = str(world.pg_names[group])
    digest = hashlib.blake2b(repr((name, members)).encode(), digest_size=8).digest()
    number = int.from_bytes(digest, "little")
    number = number | WORLD_MASK if is_world else number & ~1
    if number not in _all_groups:
        _all_groups[number] = Group(number, members)
    ours = _groups[group] = _all_groups[number]
    config = world.pg_backend_config[group]
    ours.backends = _recorded_backends(config)
    ours.describe(getattr(group, "group_desc", ""))
    if "nccl" in config and ours.description not in UNNAMED and not has_own_hooks():
        note_limit("does not pass the names of its groups to NCCL, so the trace lacks them")
    if ours.backends and has_own_hooks():
        _hooked.add(group)
        group.register_pre_hook(HOOK_ID, patch.guarded(WHAT, ours.before_issue))
        group.register_post_hook(HOOK_ID, patch.guarded(WHAT, ours.after_issue))
    return ours


def find(group: Any) -> Group | None:
    """Adopts a group that was split or shrunk from another, if this is its first use."""
    ours = _groups.get(group)
    if ours:
        return ours
    world = torch.distributed.distributed_c10d._world
    ranks = world.pg_group_ranks.get(group)
    if not ranks or group not in world.pg_backend_config:
        return None
    return _adopt(group, sorted(ranks, key=ranks.get), False)


def find_by_name(name: Any) -> Group | None:
    """Functional collectives take a group's name, and in later versions also the group."""
    if isinstance(name, str):
        return find(torch.distributed.distributed_c10d._resolve_process_group(name))
    return find(name)


def _on_new_group(given: dict[str, Any], group: Any) -> None:
    if not isinstance(group, torch.distributed.ProcessGroup):
        return
    members = list(given["global_ranks_in_group"] or [])
    if not members and "fake" not in str(given["backend"]):
        process.on_training()
        # The only source of the rank without a launcher, as under torch.multiprocessing.spawn.
        if probe.set_rank(group.rank(), group.size()):
            os.environ["CLUSTERTRACE_RANK"] = str(group.rank())
            os.environ["CLUSTERTRACE_SIZE"] = str(group.size())
    _adopt(group, members or list(range(group.size())), not members)


def _on_registered(args: Any, kwargs: Any, result: Any) -> None:
    find(args[0] if args else kwargs["pg"])


def _on_mesh(args: Any, kwargs: Any, result: Any) -> None:
    """A dimension that spans all ranks uses the default group, which does not have its name."""
    mesh = args[0]
    for dimension, name in zip(mesh.mesh_dim_names or (), getattr(mesh, "_dim_group_names", ())):
        ours = find_by_name(name)
        if ours and ours.description in UNNAMED:
            ours.describe(dimension)


def _enter_helper(args: Any, kwargs: Any) -> int | None:
    ours = find(args[0]) if args and has_own_hooks() else None
    if not ours or "cpu" not in ours.backends:
        return None
    tensors = tensors_in(args[1:2])
    if not tensors or tensors[0].device.type != "cpu":
        return None
    return collectives_open.begin_wait(ours.handle, ours.backends["cpu"])


def _leave_helper(begun: int, succeeded: bool) -> None:
    collectives_open.end(begun, not succeeded)


def _enter_monitored_barrier(args: Any, kwargs: Any) -> Operation | None:
    """It fires no hook, and returns only when it is over."""
    ours = find(args[0])
    if not ours or ours.skips("cpu"):
        return None
    return ours.begin("barrier", "cpu", 0, NONE, False)


def leave_call(issued: Operation, succeeded: bool) -> None:
    issued.finish(not succeeded)


def _let_go() -> None:
    """A group can outlive Python, and would crash the process if it then touched our functions."""
    for group in list(_hooked):
        group.unregister_pre_hook(HOOK_ID)
        group.unregister_post_hook(HOOK_ID)
    if any(group.backends for group in _all_groups.values()):
        collectives_open.let_backend_finish()


def hook_groups() -> None:
    c10d = torch.distributed.distributed_c10d
    signature = inspect.signature(c10d._new_process_group_helper)

    def on_made(args: Any, kwargs: Any, result: Any) -> None:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        _on_new_group(dict(given.arguments), result[0])

    patch.after(WHAT, c10d, "_new_process_group_helper", on_made)
    atexit.register(patch.guarded(WHAT, _let_go))
    os.register_at_fork(after_in_child=collectives_open.forget_parents)
    collectives_open.hook_waits()
    if hasattr(c10d, "_register_pg_in_world"):
        patch.after(WHAT, c10d, "_register_pg_in_world", _on_registered)
    patch.after(WHAT, torch.distributed.device_mesh.DeviceMesh, "__init__", _on_mesh)
    group = torch.distributed.ProcessGroup
    patch.around(WHAT, group, "monitored_barrier", _enter_monitored_barrier, leave_call)
    # DistributedDataParallel calls these, which wait in C++ for the collectives that they issue.
    for name in "_broadcast_coalesced", "_verify_params_across_processes":
        patch.around(WHAT, torch.distributed, name, _enter_helper, _leave_helper)
