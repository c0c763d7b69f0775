"""Turns a log of the calls that a real NCCL made to a profiler plugin into a player's script.

The logs are in ../shared/nccl, whose README gives their format.
"""

import gzip
import json

import pytest

from harness import ROOT
from nccl_script import CHANNEL_STOP, NCCL_KERNEL, Script

FOLDER = ROOT.parent / "shared/nccl"

# A log's GPU clock is this far ahead of its host's.
GPU_AHEAD = 10**12

# For each type of event: its verb, and the keys that give that verb's words.
STARTS = {
    1: ("group", ""),
    2: ("coll", "seq func count root dtype channels algo proto"),
    4: ("p2p", "func dtype count peer"),
    8: ("proxy", "foreign channel peer send steps chunk"),
    16: ("step", "step"),
    64: ("channel", "gpu"),
    256: ("group_api", ""),
    512: ("coll_api", "func count root dtype captured"),
    1024: ("p2p_api", "func dtype count captured"),
}


def words_of(call):
    kind = call["call"]
    if kind == "init":
        return kind, call["ctx"], int(call["id"], 16), call["rank"], call["ranks"]
    if kind == "start":
        verb, keys = STARTS[call["type"]]
        values = call | {"foreign": 1 - call.get("own", 1)}
        return verb, *(values[key] for key in f"h parent ctx rank {keys}".split())
    if kind == "state":
        is_stamp = call["state"] == CHANNEL_STOP
        return kind, call["h"], call["state"], call["gpu"] if is_stamp else call.get("bytes", 0)
    if kind in ("stop", "finalize"):
        return kind, call["h" if kind == "stop" else "ctx"]
    if kind in ("launch", "capture", "replay"):
        return "call", int(kind == "replay"), call["corr"]
    name = NCCL_KERNEL if kind == "kernel" else "compute"
    return "kernel", name, call["start"], call["stream"], call["corr"], call["node"]


def read_transcript(name):
    """Returns the log's first line, and the script."""
    path = FOLDER / f"{name}.jsonl.gz"
    if not path.exists():
        pytest.skip(f"{path} is missing")
    header, *calls = map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
    script = Script(header["ranks"])
    for call in calls:
        if "gpu" in call:
            call["gpu"] -= GPU_AHEAD
        if call["call"] != "thread":
            script.add(call["r"], call["t"], *words_of(call), thread=call["th"] - 1)
    return header, script
