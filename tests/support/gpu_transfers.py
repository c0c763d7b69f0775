"""Feeds the stand-in CUPTI's transfer records to the probe."""

from gpu_host import (
    gpu_host,
)
from harness import BUILD, need, trace

TRANSFERS = BUILD / "tests/bin/gpu_transfers"


def feed(directory, scenario, major=13, **env):
    return trace(directory, [need(TRANSFERS), scenario], env=gpu_host(major) | env)
