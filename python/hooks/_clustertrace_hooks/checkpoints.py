"""Records saving and loading checkpoints, as ranges that are named after the function."""

from __future__ import annotations

import functools
import io
import os
import sys
from types import FrameType
from typing import Any, NamedTuple

from . import patch, probe, watch
from .patch import torch
from .state import process

WHAT = "checkpoints"

# These call the same functions for each piece of a checkpoint, and to pickle any tensor.
INNER_CALLERS = "torch.distributed.checkpoint.", "torch.storage"


class Call(NamedTuple):
    begun: int
    file: Any  # a path, an open file or None
    position: int | None  # of an open file, before the call


def _is_inner_call() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(watch.PACKAGE):
        frame = frame.f_back
    return bool(frame and frame.f_globals.get("__name__", "").startswith(INNER_CALLERS))


def _position(file: Any) -> int | None:
    """Asks only Python's own kinds of file, so that none of the job's code runs."""
    kinds: Any = io.BytesIO, io.BufferedWriter, io.BufferedReader
    try:
        return next((kind.tell(file) for kind in kinds if isinstance(file, kind)), None)
    except (OSError, ValueError):
        return None


def _size_bytes(call: Call, is_saving: bool) -> int:
    """Returns -1 if it is unknown. Loading seeks, so the position then says nothing."""
    if isinstance(call.file, (str, os.PathLike)):
        try:
            return os.stat(call.file).st_size
        except OSError:
            return -1
    position = _position(call.file) if is_saving else None
    return -1 if position is None or call.position is None else position - call.position


def _hook(module: Any, function: str, name: str, keyword: str = "") -> None:
    """`keyword` names the file's parameter, which comes second when saving, and else first."""
    is_saving = "save" in function
    index = 1 if is_saving else 0

    def enter(args: Any, kwargs: Any) -> Call | None:
        if process.is_loader_worker or _is_inner_call():
            return None
        file = None
        if keyword:
            file = args[index] if len(args) > index else kwargs.get(keyword)
        begun = probe.begin(name.encode())
        return Call(begun, file, _position(file)) if begun else None

    def leave(call: Call, succeeded: bool) -> None:
        probe.end_with_bytes(call.begun, _size_bytes(call, is_saving) if succeeded else -1)

    if hasattr(module, function):
        patch.around(WHAT, module, function, enter, leave)


def _hook_distributed(source: str, functions: list[str]) -> None:
    """Runs before the package imports the functions from `source`, so it gets the hooks."""
    for function in functions:
        _hook(sys.modules[source], function, f"torch.distributed.checkpoint.{function}")


def hook_safetensors() -> None:
    for function in "save_file", "load_file":
        _hook(sys.modules["safetensors.torch"], function, f"safetensors.{function}", "filename")
    for function in "save", "load":
        _hook(sys.modules["safetensors.torch"], function, f"safetensors.{function}")


def hook_checkpoints() -> None:
    for function in "save", "load":
        _hook(torch.serialization, function, f"torch.{function}", "f")
        setattr(torch, function, getattr(torch.serialization, function))
    for module, functions in (
        ("state_dict_saver", ["save", "async_save", "save_state_dict"]),
        ("state_dict_loader", ["load", "load_state_dict"]),
    ):
        source = f"torch.distributed.checkpoint.{module}"
        watch.after_import(source, functools.partial(_hook_distributed, source, functions))
