"""Starts the probe's sampler of Python stacks, which agent/probe/python/sampler.h describes."""

from __future__ import annotations

import multiprocessing.util
import os
import sys

from . import probe


def _start(_: object = None) -> None:
    probe.sample_stacks(b"_start", sys._getframe().f_lineno)


def sample_stacks() -> None:
    _start()
    # Not in every forked child: one that is about to enter a namespace must have a single thread.
    multiprocessing.util.register_after_fork(probe, _start)
    if sys.version_info >= (3, 12):
        os.register_at_fork(before=probe.suspend_stacks, after_in_parent=probe.resume_stacks)
