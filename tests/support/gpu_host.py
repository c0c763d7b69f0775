"""Runs programs on the stand-in CUDA driver and CUPTI."""

import pytest

from harness import BUILD, need, trace

WORK = BUILD / "tests/bin/gpu_work"
LAUNCHES = BUILD / "tests/bin/gpu_launches"
STANDINS = BUILD / "tests/lib/standin"
GPU_0 = "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf"
GPU_1 = "GPU-b0b1b2b3-b4b5-b6b7-b8b9-babbbcbdbebf"
MIG = "MIG-10111213-1415-1617-1819-1a1b1c1d1e1f"
each_version = pytest.mark.parametrize("major", [12, 13])


def standin(major=13):
    return STANDINS / f"libcupti.so.{major}"


def gpu_host(major=13):
    """The environment of a host whose driver and CUPTI are the stand-ins."""
    return {
        "LD_LIBRARY_PATH": STANDINS,
        "CLUSTERTRACE_CUPTI": standin(major),
        "CUDA_VISIBLE_DEVICES": "0,1,2",
    }


def only(items):
    assert len(items) == 1, items
    return items[0]


def names(run, category):
    return sorted(event["name"] for event in run.timeline.slices(cat=category))


def recorded(run, category):
    return [event for event in run.timeline.slices(cat=category) if "derived" not in event["args"]]


def rank_row(run):
    return only(run.report["ranks"])


def gpu_warnings(run):
    return [line for line in run.stderr.splitlines() if "GPU events" in line]


def check_window_is_whole(directory, timeline, name):
    """Against the job's own list of its kernels. The clocks' alignment may blur the edges."""
    lines = (directory / "busy.txt").read_text().splitlines()
    starts = dict(map(int, line.split()) for line in lines)
    window, kernels = only(timeline.slices(name)), timeline.slices("busy")
    assert kernels
    offset = kernels[0]["start"] - starts[kernels[0]["args"]["correlation"]]

    def within(margin):
        first, last = window["start"] - margin, window["end"] + margin
        return {launch for launch, start in starts.items() if first <= start + offset < last}

    assert within(-500_000) <= {k["args"]["correlation"] for k in kernels} <= within(500_000)


TRANSFERS = BUILD / "tests/bin/gpu_transfers"


def feed(directory, scenario, major=13, **env):
    return trace(directory, [need(TRANSFERS), scenario], env=gpu_host(major) | env)
