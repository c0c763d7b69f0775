"""Wraps PyTorch's functions so that an exception in a hook never reaches the job."""

from __future__ import annotations

import functools
import importlib
import signal
import traceback
from types import FunctionType
from typing import Any, Callable, Iterable

from . import probe

torch: Any = importlib.import_module("torch")

Enter = Callable[..., Any]
Leave = Callable[[Any, bool], None]

_reported: set[str] = set()


def _never() -> bool:
    return False


_compiler = getattr(torch, "compiler", None)
# True only while Dynamo traces the code, which then sees nothing but the original function.
is_compiling: Callable[[], bool] = getattr(
    _compiler, "is_dynamo_compiling", getattr(torch._utils, "is_compiling", _never)
)


def came_from_handler(error: Exception, signals: Iterable[int]) -> bool:
    handlers = [signal.getsignal(number) for number in signals]
    handlers = [getattr(handler, "func", handler) for handler in handlers]
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def report(what: str, error: Exception) -> None:
    """Notes a failure in the trace, once. Re-raises exceptions from the job's signal handlers."""
    if came_from_handler(error, signal.valid_signals()):
        raise error
    if what not in _reported:
        _reported.add(what)
        probe.note(probe.encode(f"--pytorch failed to record {what}: {error!r:.300}"))


def guarded(what: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns None instead of failing."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            report(what, error)
            return None

    return call


def wrap(what: str, original: Any, enter: Enter, leave: Leave) -> Any:
    """Calls enter(arguments) before, and leave(its result, succeeded) after unless that is None."""

    @functools.wraps(original)
    def traced(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        entered, succeeded = None, False
        try:
            entered = enter(args, kwargs)
        except Exception as error:
            report(what, error)
        try:
            result = original(*args, **kwargs)
            succeeded = True
            return result
        finally:
            try:
                if entered is not None:
                    leave(entered, succeeded)
            except Exception as error:
                report(what, error)

    return traced


def divert(function: Any, hook: str) -> None:
    """Sends the function's calls through one of the hooks of agent/probe/python/hooks.c."""
    if type(function) is not FunctionType or not probe.hook(function, hook.encode()):
        raise TypeError(f"cannot hook {function!r}")


def diverted(function: Any, hook: str) -> Any:
    """Like divert(), for a function with plain callers: Python 3.11 inlines those past the hook."""
    divert(function, hook)

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return traced


def in_probe(owner: Any, name: str, hook: str) -> None:
    setattr(owner, name, diverted(getattr(owner, name), hook))


def around(what: str, owner: Any, name: str, enter: Enter, leave: Leave) -> None:
    setattr(owner, name, wrap(what, getattr(owner, name), enter, leave))


def before(what: str, owner: Any, name: str, act: Callable[..., None]) -> None:
    """Calls act(args, kwargs) first."""
    around(what, owner, name, act, end_range)


def after(what: str, owner: Any, name: str, act: Callable[[Any, Any, Any], None]) -> None:
    """Calls act(args, kwargs, result) once the original has succeeded."""
    original, safe_act = getattr(owner, name), guarded(what, act)

    @functools.wraps(original)
    def traced(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if not is_compiling():
            safe_act(args, kwargs, result)
        return result

    setattr(owner, name, traced)


def end_range(begun: int, succeeded: bool) -> None:
    probe.end(begun)
