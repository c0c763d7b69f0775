"""Records sends and receives. PyTorch's own hooks do not give their tags, so they are wrapped.

The n-th send and the n-th receive with one source, destination and tag are one message.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, Callable

from . import collectives, patch, probe
from .collectives import Group, size_bytes
from .collectives_open import NONE, WHAT, Operation, fail
from .patch import torch


class LateReceive(Operation):
    """A receive from any rank, or one that was posted behind such a receive with the same tag. It
    is numbered when it ends, which is provably right if these end in the order of their posting."""

    is_in_order = True

    def join_queue(self, group: Group, tag: int) -> None:
        self.group = group
        queue = group.late_receives.setdefault(tag, [])
        self.is_in_order = all(other.is_in_order for other in queue[-1:])
        queue.append(self)

    def identify(self, work: Any) -> tuple[int, int]:
        group, (src, dst, tag) = self.group, self.envelope
        queue = group.late_receives[tag]
        if queue[0] is not self:
            for receive in queue:
                receive.is_in_order = False
        queue.remove(self)
        if not queue:
            del group.late_receives[tag]
        if src == NONE and work is not None:
            src = group.rank_of(work._source_rank())
        if src == NONE:
            group.uncounted_tags.add(tag)
            return NONE, NONE
        seq = group.count_message(b"recv", (src, dst, tag))
        return src, seq if self.is_in_order else NONE


def begin_message(
    op: bytes, their_group: Any, tensors: list[Any], peer: int, tag: int
) -> Operation | None:
    """`peer` is a rank in the group. Returns None if nothing more needs to be done."""
    group = collectives.find(their_group)
    backend = group and group.backends.get(tensors[0].device.type)
    if not group or not backend:
        return None
    own, other = group.rank_of(their_group.rank()), group.rank_of(peer)
    envelope = (own, other, tag) if op == b"send" else (other, own, tag)
    is_late = op == b"recv" and (other == NONE or tag in group.late_receives)
    seq = NONE if is_late else group.count_message(op, envelope)
    begun = 0
    if probe.is_recording():
        name, size = backend + b":" + op, size_bytes(tensors)
        begun = probe.begin_operation(group.handle, name, op, seq, size, NONE, *envelope, True)
    if not begun and not is_late:
        return None
    operation = (LateReceive if is_late else Operation)(group.handle, backend, seq, True, begun)
    operation.envelope = envelope
    if isinstance(operation, LateReceive):
        operation.join_queue(group, tag)
    return operation


def _follow(operation: Operation, work: Any) -> None:
    """Gloo shows the end of a message only to a wait. If the job drops the Work, none can come."""
    if work is None:
        operation.finish_unseen()
    else:
        dropped = patch.guarded(WHAT, operation.finish_unseen)
        operation.expect_wait_on(work, weakref.ref(work, dropped))


def _begin_send(group: Any, tensors: list[Any], dstRank: int, tag: int) -> Any:
    return begin_message(b"send", group, tensors, dstRank, tag)


def _begin_receive(group: Any, tensors: list[Any], srcRank: int, tag: int) -> Any:
    return begin_message(b"recv", group, tensors, srcRank, tag)


def _begin_any_receive(group: Any, tensors: list[Any], tag: int) -> Any:
    return begin_message(b"recv", group, tensors, NONE, tag)


def _wrap(name: str, begin: Callable[..., Any]) -> Any:
    original = getattr(torch.distributed.ProcessGroup, name)
    begin, follow = patch.guarded(WHAT, begin), patch.guarded(WHAT, _follow)

    @functools.wraps(original)
    def traced(group: Any, *args: Any, **kwargs: Any) -> Any:
        operation = None if patch.is_compiling() else begin(group, *args, **kwargs)
        if operation is None:
            return original(group, *args, **kwargs)
        try:
            work = original(group, *args, **kwargs)
        except BaseException:
            fail(operation)
            raise
        follow(operation, work)
        return work

    return traced


def hook_messages() -> None:
    calls: dict[str, Callable[..., Any]] = {
        "send": _begin_send,
        "recv": _begin_receive,
        "recv_anysource": _begin_any_receive,
    }
    for name, begin in calls.items():
        collectives.replace_method(name, _wrap(name, begin))
