"""Installs each hook separately, so that one which this PyTorch cannot support spares the rest."""

from __future__ import annotations

import importlib
import sys
from types import CodeType, FunctionType
from typing import Any, Iterator

from . import (
    checkpoints,
    collectives,
    collectives_functional,
    collectives_messages,
    collectives_unhooked,
    compiling,
    exceptions,
    loading,
    operators,
    patch,
    stacks,
    training,
    watch,
)
from .patch import torch


def _codes_within(value: Any) -> Iterator[CodeType]:
    if isinstance(value, CodeType):
        yield value
        for constant in value.co_consts:
            yield from _codes_within(constant)
    elif isinstance(value, FunctionType) and value.__module__.startswith(watch.PACKAGE):
        yield from _codes_within(value.__code__)
    elif isinstance(value, type) and value.__module__.startswith(watch.PACKAGE):
        for member in vars(value).values():
            yield from _codes_within(member)


def _hide_from_compiler() -> None:
    """Between its graphs, torch.compile would otherwise try to compile the hooks as they run."""
    skip_code = importlib.import_module("torch._dynamo.eval_frame").skip_code
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith(watch.PACKAGE) else ():
            for code in _codes_within(value):
                skip_code(code)
    for code in collectives.renamed_codes:
        skip_code(code)


def _hook_distributed() -> None:
    if torch.distributed.is_available():
        collectives.hook_groups()
        collectives_messages.hook_messages()
        patch.guarded("functional collectives", collectives_functional.hook_waits_and_messages)()
        if not collectives.has_own_hooks():
            collectives_unhooked.hook_calls()


HOOKS = {
    "Python stacks": stacks.sample_stacks,
    "modules": training.hook_modules,
    "backward passes": training.hook_backward,
    "optimizers": training.hook_optimizers,
    "record_function": training.hook_labels,
    "data loaders": loading.hook_loaders,
    "checkpoints": checkpoints.hook_checkpoints,
    "uncaught exceptions": exceptions.hook_exceptions,
    "collectives": _hook_distributed,
    "operators": operators.hook_operators,
    "compilation": compiling.hook_compiler,
}


def install() -> None:
    training.prepare()
    for what, hook in HOOKS.items():
        patch.guarded(what, hook)()
    watch.after_import("torch._dynamo", _hide_from_compiler)
