"""Named ranges and marks."""

from __future__ import annotations

import inspect
import os
import sys
import threading
from types import CodeType
from typing import Any, Callable, overload

from ._decorate import Function, Span, decorate
from ._probe import encode, is_active, is_compiling, probe

_records_lines = os.environ.get("CLUSTERTRACE_SOURCE_LINES", "0") not in ("", "0")


def record_source_lines(enabled: bool = True) -> None:
    """Makes each later range record its source line, for `collector top --by line`."""
    global _records_lines
    _records_lines = enabled


def mark(name: str) -> None:
    """Records an instant."""
    _check_name(name)
    if is_active():
        probe.mark(encode(name))


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {type(name).__name__}")


def _begin_line(code: CodeType | None, line: int) -> int:
    """Begins a range that is named as PyTorch's profiler names a Python function."""
    if code is None:
        return 0
    begun: int = probe.begin_line(encode(f"{code.co_filename}({line}): {code.co_name}"))
    return begun


def _end(begun: tuple[int, ...]) -> None:
    for range_id in reversed(begun):
        probe.end(range_id)


class Range:
    """The result of range(). It is reentrant, and threads may share it."""

    def __init__(self, name: str) -> None:
        _check_name(name)
        self.name = name
        self._open: dict[object, list[tuple[int, ...]]] = {}

    def _keep(self, owner: object, begun: tuple[int, ...]) -> None:
        self._open.setdefault(owner, []).append(begun)

    def _finish(self, owner: object) -> None:
        # A generator that holds a range open may be resumed by another thread.
        if owner not in self._open and len(self._open) == 1:
            (owner,) = self._open
        stack = self._open.get(owner)
        if stack:
            _end(stack.pop())
            if not stack:
                del self._open[owner]

    def __enter__(self) -> None:
        if not is_active():
            return
        line = 0
        if _records_lines:
            caller = sys._getframe(1)
            line = _begin_line(caller.f_code, caller.f_lineno)
        begun = probe.begin(encode(self.name))
        self._keep(threading.get_ident(), (line, begun) if line else (begun,))

    def __exit__(self, *exception: object) -> None:
        if self._open:
            self._finish(threading.get_ident())

    async def __aenter__(self) -> None:
        if is_active():
            self._keep(sys._getframe(1), (probe.begin_async(encode(self.name)),))

    async def __aexit__(self, *exception: object) -> None:
        if self._open:
            self._finish(sys._getframe(1))

    def __call__(self, function: Function) -> Function:
        name = encode(self.name)
        code = getattr(inspect.unwrap(function), "__code__", None)
        line = code.co_firstlineno if code else 0

        def begin() -> tuple[int, ...]:
            if not is_active():
                return ()
            if _records_lines:
                return _begin_line(code, line), probe.begin(name)
            return (probe.begin(name),)

        def begin_async() -> tuple[int, ...]:
            return (probe.begin_async(name),)

        return decorate(function, Span(begin, _end), Span(begin_async, _end))


class _Unrecorded:
    """Older versions of torch.compile can trace only a context manager without arguments."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

    def __call__(self, function: Function) -> Function:
        return function


@overload
def range(name: str, /) -> Range: ...
@overload
def range(function: Function, /) -> Function: ...
def range(name: str | Callable[..., Any], /) -> Any:
    """A named range, for `with`, `async with` or as a decorator. `@range` uses the function's name.

    A generator gets a range for each time that it runs, and not while it is suspended.
    """
    if callable(name):
        return Range(getattr(name, "__qualname__", type(name).__name__))(name)
    return _Unrecorded() if is_compiling() else Range(name)
