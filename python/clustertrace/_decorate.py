"""Wraps functions, coroutines and generators, so that a span covers the time when they run."""

from __future__ import annotations

import functools
import inspect
from typing import Any, AsyncGenerator, Callable, Generator, NamedTuple, TypeVar, cast

from ._probe import probe

Function = TypeVar("Function", bound=Callable[..., Any])


class Span(NamedTuple):
    begin: Callable[[], Any]
    end: Callable[[Any], None]  # takes what `begin` returned


def _around_call(function: Callable[..., Any], span: Span) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        begun = span.begin()
        try:
            return function(*args, **kwargs)
        finally:
            span.end(begun)

    return call


def _around_await(function: Callable[..., Any], span: Span) -> Callable[..., Any]:
    async def call(*args: Any, **kwargs: Any) -> Any:
        begun = span.begin()
        try:
            return await function(*args, **kwargs)
        finally:
            span.end(begun)

    return call


def _around_resumptions(function: Callable[..., Any], span: Span) -> Callable[..., Any]:
    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        send, throw = _around_call(inner.send, span), _around_call(inner.throw, span)
        resume, value = send, None
        while True:
            try:
                # In a list, so that this frame does not keep a batch alive beside its consumer.
                item = [resume(value)]
            except StopIteration as finished:
                return finished.value
            try:
                resume, value = send, (yield item.pop())
            except GeneratorExit:
                inner.close()
                raise
            except BaseException as error:
                resume, value = throw, error

    return generate


def _around_async_resumptions(function: Callable[..., Any], span: Span) -> Callable[..., Any]:
    async def generate(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        send, throw = _around_await(inner.asend, span), _around_await(inner.athrow, span)
        resume, value = send, None
        while True:
            try:
                item = [await resume(value)]
            except StopAsyncIteration:
                return
            try:
                resume, value = send, (yield item.pop())
            except GeneratorExit:
                await inner.aclose()
                raise
            except BaseException as error:
                resume, value = throw, error

    return generate


def decorate(function: Function, nested: Span, overlapping: Span) -> Function:
    """Uses `overlapping` for async code, since other tasks run on its thread while it awaits."""
    if probe is None:
        return function
    if isinstance(function, (staticmethod, classmethod)):
        return cast(Function, type(function)(decorate(function.__func__, nested, overlapping)))
    if inspect.isasyncgenfunction(function):
        wrapper = _around_async_resumptions(function, overlapping)
    elif inspect.iscoroutinefunction(function):
        wrapper = _around_await(function, overlapping)
    elif inspect.isgeneratorfunction(function):
        wrapper = _around_resumptions(function, nested)
    else:
        wrapper = _around_call(function, nested)
    return cast(Function, functools.wraps(function)(wrapper))
