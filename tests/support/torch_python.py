"""Finds the Python that has PyTorch."""

import os
from functools import cache

import pytest

from harness import run

# For the longest of the tests that start PyTorch, which CI has no time for.
slow = pytest.mark.skipif("SKIP_SLOW_TESTS" in os.environ, reason="SKIP_SLOW_TESTS is set")


def python():
    return os.environ.get("TORCH_PYTHON") or pytest.skip(
        "TORCH_PYTHON names no Python with PyTorch"
    )


@cache
def is_cuda_build():
    return run([python(), "-c", "import torch; print(torch.version.cuda)"]).stdout != "None\n"
