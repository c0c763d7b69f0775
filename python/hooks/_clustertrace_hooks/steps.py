"""Infers where training steps begin and end.

A step ends with the last of its optimizers, and the next begins with the first batch or forward
pass after that. It is recorded only once a backward pass or optimizer shows that it trains, so
nothing after the last one counts as a step.
"""

from __future__ import annotations

import weakref
from typing import Any

from . import probe


class Steps:
    def __init__(self) -> None:
        self.number = 0  # of the next step to be recorded
        self.is_drawn = False  # one is, and more of it may come
        self.has_start = False  # the probe holds the time at which the next may have begun
        self.expected: set[int] = set()  # the optimizers that a step consists of, by id
        self.stepped: set[int] = set()

    def on_new_optimizer(self, optimizer: Any) -> None:
        self.expected.add(id(optimizer))
        weakref.finalize(optimizer, self._forget, id(optimizer))

    def _forget(self, key: int) -> None:
        self.expected.discard(key)

    def on_work(self) -> None:
        """A batch is asked for, or a forward pass begins."""
        if self.has_start or (self.is_drawn and not self.stepped):
            return
        if not self.is_drawn:
            probe.announce_step(self.number)
        probe.note_step_start()
        self.has_start = True

    def on_no_batch(self) -> None:
        """An epoch is over, and whatever follows it is no part of the next step."""
        self.has_start = False

    def on_backward(self) -> None:
        self.on_work()
        if not self.is_drawn:
            self._draw()

    def on_optimizer(self, optimizer: Any) -> None:
        self.expected.add(id(optimizer))
        self.on_backward()
        if id(optimizer) in self.stepped:
            # The other optimizers skipped that step, so it ended when this one's work began.
            self.expected, self.stepped = self.stepped, set()
            probe.announce_step(self.number)
            self._draw()

    def on_optimizer_done(self, optimizer: Any) -> None:
        self.stepped.add(id(optimizer))
        self.has_start = False
        is_complete = self.stepped >= self.expected
        probe.note_step_end(is_complete)
        if is_complete:
            self.is_drawn, self.stepped = False, set()

    def on_inner_optimizer(self, optimizer: Any, outer: Any) -> None:
        """An optimizer that is called by another one does not end a step."""
        if optimizer is not outer:
            self.expected.discard(id(optimizer))

    def _draw(self) -> None:
        probe.confirm_step(self.number)
        self.number += 1
        self.is_drawn, self.has_start = True, False


steps = Steps()
