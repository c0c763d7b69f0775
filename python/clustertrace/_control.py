"""Starting, stopping and steps."""

from __future__ import annotations

import operator
from typing import Any, Callable, overload

from ._decorate import Function, Span, decorate
from ._probe import is_active, probe

_NEXT_STEP = -1
_MAX_STEP = 10**18 - 1


def is_traced() -> bool:
    """Whether this process runs under clustertrace, paused or not."""
    return probe is not None


def is_recording() -> bool:
    """Whether this process runs under clustertrace, and recording is not paused."""
    return is_active() and bool(probe.is_recording())


def start() -> None:
    """Resumes recording in this process."""
    if is_active():
        probe.start()


def stop() -> None:
    """Pauses recording in this process, and ends the current step."""
    if is_active():
        probe.stop()


def reset() -> None:
    """Discards what this process has recorded so far."""
    if is_active():
        probe.reset()


def _begin_step(number: int = _NEXT_STEP) -> None:
    if is_active():
        probe.step(number)


def _end_step(_: object = None) -> None:
    if is_active():
        probe.step_end()


class Capture:
    def __enter__(self) -> None:
        start()

    def __exit__(self, *exception: object) -> None:
        stop()

    def __call__(self, function: Function) -> Function:
        span = Span(start, lambda _: stop())
        return decorate(function, span, span)


def capture() -> Capture:
    """A context manager or decorator that calls start() before and stop() after."""
    return Capture()


class Step:
    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _end_step()


@overload
def step(number: int | None = None, /) -> Step: ...
@overload
def step(function: Function, /) -> Function: ...
def step(number: int | Callable[..., Any] | None = None, /) -> Any:
    """Begins a step. It lasts until the next one or, in `with step():`, until the block ends.

    The default number is one more than the last step's, or 0 for the first. As a decorator,
    `@step` makes each call of the function a step.
    """
    if callable(number):
        span = Span(_begin_step, _end_step)
        return decorate(number, span, span)
    if number is not None and not 0 <= operator.index(number) <= _MAX_STEP:
        raise ValueError(f"a step's number must be from 0 to {_MAX_STEP}, not {number}")
    _begin_step(_NEXT_STEP if number is None else operator.index(number))
    return Step()
