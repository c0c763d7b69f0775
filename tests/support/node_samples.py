"""Reads a node's samples from a timeline or a running job."""

import json
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from harness import COLLECTOR, run, wait_until


def tracks_of(events, host=None):
    """Each counter as its (seconds, value) in order."""
    hosts = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "C" and (not host or hosts[event["pid"]] == f"host {host}"):
            tracks[event["name"]].append((float(event["ts"]) / 1e6, float(event["args"]["value"])))
    return {name: sorted(points) for name, points in tracks.items()}


def peek(directory, host=None):
    out = Path(directory) / "peek.json"
    out.unlink(missing_ok=True)
    done = run([COLLECTOR, "merge", "cluster_trace.store", "--out", out], directory, check=False)
    return {} if done.returncode else tracks_of(json.loads(out.read_text())["traceEvents"], host)


def area(points):
    return sum(value * (end - begin) for (begin, value), (end, _) in pairwise(points))


def write(directory, files):
    """Each file changes at one instant."""
    for name, value in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name(".new").write_text(f"{value}\n")
        path.with_name(".new").replace(path)


def await_megabytes(host, way, megabytes):
    name = f"eth0 {way} (MB/s)"
    wait_until(lambda: (points := peek(".", host).get(name)) and area(points) >= megabytes)
