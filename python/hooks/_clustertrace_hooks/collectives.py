"""Records torch.distributed's collectives on backends that the probe cannot see, such as Gloo."""

from __future__ import annotations

import atexit
import hashlib
import inspect
import itertools
import os
import time
import weakref
from typing import Any, Iterator

from . import patch, probe
from .patch import torch
from .state import process

WHAT = "collectives"
SEEN_BY_THE_PROBE = ("nccl", "mpi", "fake")
WORLD_MASK = 0xFFFF  # GROUP_WORLD_MASK of base/model/fields.h
EXIT_WAIT_S = 2
HOOK_ID = int.from_bytes(b"cltrace", "big")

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

# By group id, so that a group that is recreated under its old name continues its count.
_counters: dict[int, Iterator[int]] = {}
_running: dict[int, Any] = {}  # futures, by their ranges
_callbacks_due: set[weakref.ref[Any]] = set()
_hooked: weakref.WeakSet[Any] = weakref.WeakSet()
groups: dict[str, Group] = {}


def operation_named(name: str) -> str | None:
    name = name.lower().lstrip("_")
    return next((start for start in OPERATIONS if name.startswith(start)), None)


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def size_bytes(tensors: list[Any]) -> int:
    dense = (tensor._values() if tensor.is_sparse else tensor for tensor in tensors)
    return sum(tensor.numel() * tensor.element_size() for tensor in dense)


class Group:
    def __init__(self, name: str, members: list[int], is_world: bool, backends: dict[str, str]):
        digest = hashlib.blake2b(repr((name, members)).encode(), digest_size=8).digest()
        number = int.from_bytes(digest, "little")
        self.id = number | WORLD_MASK if is_world else number & ~1
        self.members = members
        self.backends = backends  # by device type, of those that are recorded
        self.counter = _counters.setdefault(self.id, itertools.count())
        self.issuing: dict[int, int] = {}

    def begin(self, operation: str, device: str, size: int, root: int, is_async: bool) -> int:
        """Counts while paused too, so that the ranks' numbers agree whenever they record."""
        if device not in self.backends:
            return 0
        sequence = next(self.counter)
        op, title = OPERATIONS[operation]
        name = f"{self.backends[device]}:{title}".encode()
        root = self.members[root] if 0 <= root < len(self.members) else -1
        begun: int = probe.begin_collective(
            name, op.encode(), self.id, len(self.members), sequence, size, root, is_async
        )
        return begun

    def before_issue(self, call: Any) -> None:
        operation = operation_named(call.name.name)
        if operation:
            inputs, outputs = call.input_tensors, call.output_tensors
            device = (inputs or outputs or [call])[0].device
            size = max(size_bytes(inputs), size_bytes(outputs))
            self.issuing[call.op_id] = self.begin(
                operation, device.type if device else "cpu", size, call.root, call.async_op
            )

    def after_issue(self, call: Any) -> None:
        end_when_done(self.issuing.pop(call.op_id, 0), call.work)


def end_when_done(begun: int, work: Any) -> None:
    def finish(_: Any) -> None:
        _end_once(begun)

    if not begun or work is None:
        probe.end(begun)
        return
    try:
        future = work.get_future()
    except RuntimeError:
        probe.end_unseen(begun)
        return
    _running[begun] = future
    # Due until Gloo's thread has released it, since that too takes the interpreter's lock.
    _callbacks_due.add(weakref.ref(finish, _callbacks_due.discard))
    future.add_done_callback(finish)


def _end_once(begun: int) -> None:
    if _running.pop(begun, None) is not None:
        probe.end(begun)


def end_finished() -> None:
    """A callback needs the GIL, which the waiting thread may have taken first."""
    for begun, future in list(_running.items()):
        if future.done():
            _end_once(begun)


def _forget_parents() -> None:
    _running.clear()
    _callbacks_due.clear()


def _let_go() -> None:
    """A group can outlive Python, and would crash the process if it then touched our functions."""
    for group in list(_hooked):
        group.unregister_pre_hook(HOOK_ID)
        group.unregister_post_hook(HOOK_ID)
    deadline = time.monotonic() + EXIT_WAIT_S
    while _callbacks_due and time.monotonic() < deadline:
        time.sleep(0.001)


def has_own_hooks() -> bool:
    return hasattr(torch.distributed.ProcessGroup, "register_post_hook")


def _recorded_backends(group: Any) -> dict[str, str]:
    config = torch.distributed.distributed_c10d._world.pg_backend_config[group]
    pairs = (pair.split(":", 1) for pair in config.split(","))
    return {device: name for device, name in pairs if not name.startswith(SEEN_BY_THE_PROBE)}


def _on_new_group(given: dict[str, Any], group: Any) -> None:
    if not isinstance(group, torch.distributed.ProcessGroup):
        return
    members = list(given["global_ranks_in_group"] or [])
    backends = _recorded_backends(group)
    if not members and "fake" not in str(given["backend"]):
        process.on_training()
        # The only source of the rank without a launcher, as under torch.multiprocessing.spawn.
        if probe.set_rank(group.rank(), group.size()):
            os.environ["CLUSTERTRACE_RANK"] = str(group.rank())
            os.environ["CLUSTERTRACE_SIZE"] = str(group.size())
    if not backends:
        return
    name = str(given["group_name"])
    ours = groups[name] = Group(name, members or list(range(group.size())), not members, backends)
    if has_own_hooks():
        _hooked.add(group)
        group.register_pre_hook(HOOK_ID, patch.guarded(WHAT, ours.before_issue))
        group.register_post_hook(HOOK_ID, patch.guarded(WHAT, ours.after_issue))


def hook_groups() -> None:
    c10d = torch.distributed.distributed_c10d
    signature = inspect.signature(c10d._new_process_group_helper)

    def on_made(args: Any, kwargs: Any, result: Any) -> None:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        _on_new_group(dict(given.arguments), result[0])

    patch.after(WHAT, c10d, "_new_process_group_helper", on_made)
    patch.after(WHAT, torch.autograd, "backward", lambda *_: end_finished())
    atexit.register(patch.guarded(WHAT, _let_go))
    os.register_at_fork(after_in_child=_forget_parents)
