"""Records functional collectives and the waits for them, which DTensor and compiled code use.

They run in C++, so each operator gets a CPU kernel that calls PyTorch's own. torch.compile traces
above that level, and never sees it. On a GPU these waits do not block the thread.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

from . import collectives, collectives_open, patch
from .collectives import size_bytes, tensors_in
from .collectives_messages import begin_message
from .collectives_open import NONE, WHAT, Operation
from .patch import torch

NAMESPACE = "_c10d_functional"

# Maps each operator to its key in collectives.OPERATIONS.
OPERATORS = {
    "all_reduce": "allreduce",
    "all_reduce_": "allreduce",
    "all_reduce_coalesced": "allreduce",
    "all_reduce_coalesced_": "allreduce",
    "all_gather_into_tensor": "allgather",
    "all_gather_into_tensor_out": "allgather",
    "all_gather_into_tensor_coalesced": "allgather",
    "reduce_scatter_tensor": "reduce_scatter",
    "reduce_scatter_tensor_out": "reduce_scatter",
    "reduce_scatter_tensor_coalesced": "reduce_scatter",
    "all_to_all_single": "alltoall",
    "broadcast": "broadcast",
    "broadcast_": "broadcast",
}

_libraries: list[Any] = []  # a kernel lasts as long as its library


def _add_kernel(name: str, make: Callable[[Any, Any], Any]) -> None:
    """Registers make(operator, PyTorch's kernel), if that kernel is the same for all devices."""
    operator = getattr(getattr(getattr(torch.ops, NAMESPACE), name, None), "default", None)
    shared = torch._C.DispatchKey.CompositeExplicitAutograd
    if operator is None:
        return
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    if not has_kernel(shared) or has_kernel(torch._C.DispatchKey.CPU):
        raise NotImplementedError(f"{operator} has unexpected kernels")
    library = torch.library.Library(NAMESPACE, "IMPL")
    _libraries.append(library)
    # Library.impl() would make it an error for the job to register a kernel of its own.
    library.m.impl(name, "CPU", make(operator, functools.partial(operator._op_dk, shared)))


def _make_wait(operator: Any, original: Any) -> Any:
    find = patch.guarded(WHAT, collectives_open.writing_to)

    def kernel(awaited: Any) -> Any:
        wait = functools.partial(original, awaited)
        for operation in dict.fromkeys(map(find, tensors_in(awaited))):
            if operation:
                wait = functools.partial(collectives_open.wait_for, operation, None, wait)
        return wait()

    return kernel


def _begin_collective(operation: str, group_name: Any, args: Any) -> list[Operation | None]:
    group = collectives.find_by_name(group_name)
    if not group or group.skips("cpu"):
        return []
    size = size_bytes(tensors_in(args[0]))
    size *= len(group.members) if operation == "allgather" else 1
    root = args[1] if operation == "broadcast" else NONE
    return [group.begin(operation, "cpu", size, root, True)]


def _begin_messages(name: str, group_name: Any, args: Any) -> list[Operation | None]:
    group = torch.distributed.distributed_c10d._resolve_process_group(group_name)
    batch = zip(*args[:4]) if name == "batch_p2p_ops" else [(name, args[1], args[2], args[0])]
    return [
        begin_message(b"send" if op == "isend" else b"recv", group, [tensor], peer, tag)
        for op, peer, tag, tensor in batch
    ]


def _expect_waits(issued: list[Operation | None], result: Any) -> None:
    """Either one operation has all the results, or each has one."""
    tensors = tensors_in(result)
    for place, operation in enumerate(issued):
        if operation:
            operation.expect_wait_for(tensors if len(issued) == 1 else [tensors[place]])


def _make_issue(begin: Callable[..., Any], name: str, operator: Any, original: Any) -> Any:
    place = [argument.name for argument in operator._schema.arguments].index("group_name")
    begin, expect_waits = patch.guarded(WHAT, begin), patch.guarded(WHAT, _expect_waits)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        issued = begin(name, args[place], args) or []
        try:
            result = original(*args, **kwargs)
        except BaseException:
            for operation in filter(None, issued):
                collectives_open.fail(operation)
            raise
        expect_waits(issued, result)
        return result

    return kernel


def hook_waits_and_messages() -> None:
    for name in "wait_tensor", "wait_tensors":
        _add_kernel(name, _make_wait)
    for name in "isend", "irecv", "batch_p2p_ops":
        _add_kernel(name, functools.partial(_make_issue, _begin_messages, name))


def hook_collectives() -> None:
    """For versions whose groups have no hooks. Such a collective ends when its wait does."""
    for name, operation in OPERATORS.items():
        _add_kernel(name, functools.partial(_make_issue, _begin_collective, operation))
