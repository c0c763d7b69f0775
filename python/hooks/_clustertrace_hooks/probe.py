"""The probe's functions, which agent/probe/api and agent/probe/python describe."""

from __future__ import annotations

import ctypes
import os
from ctypes import c_char_p, c_int, c_int64, c_uint64, c_ulong, c_void_p, c_wchar_p, py_object
from pathlib import Path
from typing import Any

# PyDLL keeps the GIL, so that a hook never causes a thread switch.
_library = ctypes.PyDLL(
    os.environ.get("CLUSTERTRACE_PROBE")
    or str(Path(__file__).parents[3] / "libclustertrace_probe.so")
)


def _bind(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(_library, "clustertrace_probe_" + name)
    function.restype, function.argtypes = result, arguments
    return function


is_recording = _bind("is_recording", c_int)
begin = _bind("begin", c_uint64, c_char_p)
begin_with = _bind("begin_with", c_uint64, c_char_p, c_char_p)
end = _bind("end", None, c_uint64)
end_with_bytes = _bind("end_with_bytes", None, c_uint64, c_int64)
uncaught_exception = _bind("uncaught_exception", None, c_char_p)
prepare_hooks = _bind("prepare_hooks", c_int, *[py_object] * 5, c_ulong)
describe_module = _bind("describe_module", py_object, c_char_p, c_char_p, c_int)
hook = _bind("hook", c_int, py_object, c_char_p)
add_optimizer = _bind("add_optimizer", None, c_void_p)
remove_optimizer = _bind("remove_optimizer", None, c_void_p)
become_loader_worker = _bind("become_loader_worker", None)
set_compiling = _bind("set_compiling", None, c_int)
is_in_backward = _bind("is_in_backward", c_int)
sample_operators = _bind("sample_operators", None, py_object, c_int)
note_operators = _bind("note_operators", None, c_int)
add_group = _bind("add_group", c_void_p, c_uint64, c_void_p, c_int)
name_group = _bind("name_group", None, c_void_p, c_char_p)
begin_operation = _bind(
    "begin_operation", c_uint64, c_void_p, c_char_p, c_char_p, c_int64, c_int64, *[c_int] * 5
)
now_ns = _bind("now_ns", c_int64)
end_operation = _bind("end_operation", None, c_uint64, c_int64, c_int, c_int64, c_int, c_int64)
on_collection = _bind("on_collection", None, c_wchar_p, py_object)
set_rank = _bind("set_rank", c_int, c_int, c_int)
name_thread = _bind("name_thread", None, c_char_p)
note = _bind("note", None, c_char_p)
sample_stacks = _bind("sample_stacks", None, c_char_p, c_int)
suspend_stacks = _bind("suspend_stacks", None)
resume_stacks = _bind("resume_stacks", None)


def encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")
