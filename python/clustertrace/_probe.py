"""Loads the probe's functions through ctypes. `probe` is None unless the job is traced."""

from __future__ import annotations

import os
import sys
import warnings
from typing import Any


def _load() -> Any:
    path = os.environ.get("CLUSTERTRACE_PROBE")
    if not path:
        return None
    try:
        import ctypes

        # PyDLL keeps the GIL, so that recording a range never causes a thread switch.
        library = ctypes.PyDLL(path)
        text, range_id = ctypes.c_char_p, ctypes.c_uint64
        signatures: dict[str, tuple[Any, ...]] = {
            "is_recording": (ctypes.c_int,),
            "start": (None,),
            "stop": (None,),
            "reset": (None,),
            "step": (None, ctypes.c_int64),
            "step_end": (None,),
            "begin": (range_id, text),
            "begin_async": (range_id, text),
            "begin_line": (range_id, text),
            "end": (None, range_id),
            "mark": (None, text),
        }
        for name, (result, *arguments) in signatures.items():
            function = getattr(library, "clustertrace_probe_" + name)
            function.restype, function.argtypes = result, arguments
            setattr(library, name, function)
    except (ImportError, OSError, AttributeError) as error:
        message = f"clustertrace records nothing: {error}; check CLUSTERTRACE_PROBE"
        warnings.warn(message, stacklevel=1)
        return None
    return library


probe = _load()


def is_compiling() -> bool:
    """Whether torch.compile is tracing the caller, whose graph a probe call would break."""
    compiler = sys.modules.get("torch.compiler")
    return bool(compiler and hasattr(compiler, "is_compiling") and compiler.is_compiling())


def is_active() -> bool:
    return probe is not None and not is_compiling()


def encode(name: str) -> bytes:
    return name.encode("utf-8", "backslashreplace").replace(b"\0", b"\\x00")
