"""The operations of torch.distributed that have begun and not ended, and the waits for them.

A blocking collective is one slice on its thread. Any other operation is an asynchronous slice, and
the time for which it holds up a thread is a second slice, such as `gloo:wait`.
"""

from __future__ import annotations

import functools
import time
import weakref
from typing import Any, Callable

from . import patch, probe
from .patch import torch

WHAT = "collectives"
NONE = -1  # a rank, tag, number or size that is unknown or does not apply
SLACK_UNKNOWN = -1  # as in base/model/fields.h
MAX_OPEN = 4096
EXIT_WAIT_S = 2

# A shorter wait may have found its operation finished already.
BLOCKED_NS = 1_000_000

_open: dict[Operation, None] = {}  # the oldest first
_by_work: dict[int, Operation] = {}  # by the id of its Work
_by_storage: dict[int, Operation] = {}  # by the address of a result's storage
_callbacks_due: set[weakref.ref[Any]] = set()
_backward_waits: dict[int, BackwardWait] = {}  # by autograd's number for the pass


def storage_address(tensor: Any) -> int:
    """Asking for the storage itself would give it a Python object, which needs the GIL to die."""
    if tensor.is_sparse or not tensor.numel():
        return int(tensor._cdata)
    return int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size())


def begin_wait(
    handle: int, backend: bytes, seq: int = NONE, envelope: tuple[int, ...] = (NONE,) * 3
) -> int:
    """Without `seq` and `envelope`, the wait is for all open collectives of the group."""
    begun: int = probe.begin_operation(
        handle, backend + b":wait", b"wait", seq, NONE, NONE, *envelope, False
    )
    return begun


def end(begun: int, has_failed: bool) -> None:
    probe.end_operation(begun, probe.now_ns(), has_failed, 0, NONE, NONE)


class Operation:
    envelope: tuple[int, ...] = (NONE,) * 3  # a message's source, destination and tag
    work: Any = None  # its Work, or a weak reference to that
    work_id = 0
    future: Any = None
    storages: tuple[int, ...] = ()
    backward_wait: BackwardWait | None = None

    def __init__(self, handle: int, backend: bytes, seq: int, is_async: bool, begun: int) -> None:
        self.handle, self.backend, self.seq = handle, backend, seq
        self.is_async, self.begun = is_async, begun
        self.issued_ns = time.monotonic_ns()
        _open[self] = None
        if len(_open) > MAX_OPEN:
            next(iter(_open)).finish_unseen()

    def identify(self, work: Any) -> tuple[int, int]:
        """The source and number that only the end reveals. `work` is None unless it succeeded."""
        return NONE, NONE

    def finish(self, has_failed: bool = False, slack_ns: int = 0, work: Any = None) -> None:
        """Only the first call counts, from whichever thread. It reads the clock beforehand, since
        it may lose the GIL while the thread that came second goes on into the next step."""
        end_ns = probe.now_ns()
        if _open.pop(self, True):
            return
        if _by_work.get(self.work_id) is self:
            _by_work.pop(self.work_id, None)
        for address in self.storages:
            if _by_storage.get(address) is self:
                _by_storage.pop(address, None)
        self.work = self.future = None
        slack_ns = SLACK_UNKNOWN if has_failed else slack_ns
        probe.end_operation(self.begun, end_ns, has_failed, slack_ns, *self.identify(work))
        if self.backward_wait:
            self.backward_wait.on_finished(self, has_failed)

    def finish_unseen(self, *_: Any) -> None:
        self.finish(slack_ns=SLACK_UNKNOWN)

    def finish_with(self, future: Any) -> None:
        try:
            future.value()
        except RuntimeError:
            self.finish(has_failed=True)
        else:
            self.finish()

    def expect_wait_on(self, work: Any, reference: Any) -> None:
        self.work, self.work_id = reference, id(work)
        _by_work[id(work)] = self

    def expect_wait_for(self, tensors: list[Any]) -> None:
        self.storages = tuple(map(storage_address, tensors))
        for address in self.storages:
            _by_storage[address] = self

    def follow(self, work: Any, is_on_cpu: bool) -> None:
        """Arranges for the end of a collective that has been issued."""
        if work is None:
            self.finish()
            return
        self.expect_wait_on(work, work)
        if not self.is_async:
            return
        try:
            self.future = future = work.get_future()
        except RuntimeError:
            # Only on the CPU is every wait for it seen.
            if not is_on_cpu:
                self.finish_unseen()
            return
        _expect_wait_after_backward(self)
        callback = patch.guarded(WHAT, self.finish_with)
        # Due until Gloo's thread has released it, since that too takes the interpreter's lock.
        _callbacks_due.add(weakref.ref(callback, _callbacks_due.discard))
        future.add_done_callback(callback)

    def enter_wait(self) -> tuple[int, int]:
        begun = 0
        if self.is_async and self.begun:
            begun = begin_wait(self.handle, self.backend, self.seq, self.envelope)
        return begun, time.monotonic_ns()

    def leave_wait(self, entered: tuple[int, int], work: Any, has_failed: bool) -> None:
        begun, since_ns = entered
        future, slack_ns = self.future, 0
        if self.is_async and future is None and time.monotonic_ns() - since_ns < BLOCKED_NS:
            slack_ns = since_ns - self.issued_ns
        # A wait with a timeout can give up while its operation goes on.
        if not has_failed:
            self.finish(False, slack_ns, work)
        elif future is None or future.done():
            self.finish(True)
        end(begun, has_failed)


_enter_wait = patch.guarded(WHAT, Operation.enter_wait)
_leave_wait = patch.guarded(WHAT, Operation.leave_wait)


def fail(operation: Operation) -> None:
    patch.guarded(WHAT, operation.finish)(has_failed=True)


def wait_for(operation: Operation, work: Any, wait: Callable[[], Any]) -> Any:
    entered, has_failed = _enter_wait(operation), False
    try:
        return wait()
    except RuntimeError:
        has_failed = True
        raise
    finally:
        if entered:
            _leave_wait(operation, entered, work, has_failed)


def writing_to(tensor: Any) -> Operation | None:
    return _by_storage.get(storage_address(tensor)) if _by_storage else None


def queue_after_backward(callback: Callable[[], None]) -> None:
    """Autograd runs these in order, once it has computed all gradients."""
    torch.autograd.Variable._execution_engine.queue_callback(patch.guarded(WHAT, callback))


class BackwardWait:
    """DistributedDataParallel waits for its buckets in C++, in a callback that it queues after it
    has issued the last. So the wait lies between one callback queued earlier and one later."""

    def __init__(self, number: int) -> None:
        self.number, self.begun = number, 0
        self.operations: set[Operation] = set()
        queue_after_backward(self.begin)

    def begin(self) -> None:
        _backward_waits.pop(self.number, None)
        self.finish_done()
        for operation in list(self.operations)[:1]:
            self.begun = begin_wait(operation.handle, operation.backend)
            queue_after_backward(self.end)

    def finish_done(self) -> None:
        """A future's callback needs the GIL, which this thread may have taken first."""
        for operation in list(self.operations):
            future = operation.future
            if future is not None and future.done():
                operation.finish_with(future)

    def on_finished(self, operation: Operation, has_failed: bool) -> None:
        self.operations.discard(operation)
        if not self.operations:
            self.close(has_failed)

    def end(self) -> None:
        self.finish_done()
        self.close(False)

    def close(self, has_failed: bool) -> None:
        """As in Operation.finish(), the clock is read before this thread claims the end."""
        end_ns = probe.now_ns()
        begun, self.begun = self.begun, 0
        probe.end_operation(begun, end_ns, has_failed, 0, NONE, NONE)


def _expect_wait_after_backward(operation: Operation) -> None:
    number = torch._C._current_graph_task_id()
    if number < 0:
        return
    if number not in _backward_waits:
        # A pass that fails never runs its callbacks.
        if len(_backward_waits) >= MAX_OPEN:
            _backward_waits.clear()
        _backward_waits[number] = BackwardWait(number)
    operation.backward_wait = _backward_waits[number]
    operation.backward_wait.operations.add(operation)


def hook_waits() -> None:
    original = torch.distributed.Work.wait

    # By this name and first argument, pybind11 knows not to call it back as an override.
    @functools.wraps(original)
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        operation = None if patch.is_compiling() else _by_work.get(id(self))
        if operation is None:
            return original(self, *args, **kwargs)
        return wait_for(operation, self, functools.partial(original, self, *args, **kwargs))

    torch.distributed.Work.wait = wait


def forget_parents() -> None:
    """The operations stay referenced, since a child cannot safely destroy its parent's Work."""
    for operation in _open:
        operation.begun = 0
    _callbacks_due.clear()


def let_backend_finish() -> None:
    """Gloo's threads take the GIL to release a callback or tensor, and abort if Python is gone."""
    deadline = time.monotonic() + EXIT_WAIT_S
    time.sleep(0.002)
    while _callbacks_due and time.monotonic() < deadline:
        time.sleep(0.001)
