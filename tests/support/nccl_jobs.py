"""Plays a script of NCCL's calls to the real plugin under gpuagent."""

import json
import shlex

from harness import (
    BUILD,
    GPUAGENT,
    PROGRAMS,
    TIMELINE,
    lines_starting,
    mpirun,
    need,
    on_rig,
    run,
    trace,
    traced,
)
from nccl_transcript import read_transcript

STANDINS = BUILD / "tests/lib/standin"
GPU_HOST = {"LD_LIBRARY_PATH": STANDINS, "CLUSTERTRACE_CUPTI": STANDINS / "libcupti.so.13"}
TIMED = GPU_HOST | {"CLUSTERTRACE_NCCL_TIMING": 1}
NO_KERNELS = GPU_HOST | {"CLUSTERTRACE_CUPTI": "/absent"}
US, MS, S = 10**3, 10**6, 10**9

# Longer than the default of --hang-after.
HUNG_NS = 6 * S


def play(directory, script, version=5, env=GPU_HOST):
    script.save(directory)
    return trace(directory, [need(PROGRAMS / "nccl_player"), version], len(script.lines), env)


def play_on_rig(directory, script, version=5, env=GPU_HOST):
    script.save(directory)
    job = ["env", *(f"{name}={value}" for name, value in env.items()), "gpuagent"]
    job += [str(need(PROGRAMS / "nccl_player")), str(version)]
    result = traced(directory, on_rig(f"mpirun -np 8 {shlex.join(job)}", directory))
    assert not [line for line in warnings_of(result) if "capturing a CUDA graph" not in line]
    assert result.report["unmatched"] == 0
    assert {row["lost"] for row in result.report["ranks"]} == {0}
    return result


def play_past(directory, script, version=5, env=GPU_HOST, killed=False, ranks_per_host=None):
    """As a job that has just ended, or has been killed after hanging, so that nothing waits for the
    script's times. It runs on this host unless `ranks_per_host` asks for the rig."""
    ranks, last_ns = len(script.lines), script.last_time()
    for rank in range(ranks) if killed else ():
        script.add(rank, last_ns, "kill")
    script.save(directory)
    # A rank that is seen to fail would have mpirun wait before it ends the others.
    job = ["sh", "-c", '"$@"; [ $? = $0 ]', 137 if killed else 0, "env"]
    job += [*(f"{name}={value}" for name, value in env.items()), GPUAGENT, "-t", "cuda,nccl"]
    job += [need(PROGRAMS / "nccl_player"), version, last_ns + HUNG_NS * killed]
    if not ranks_per_host:
        return traced(directory, run([*mpirun(ranks), *job], directory))
    commands = f"mpirun -np {ranks} {shlex.join(map(str, job))}\n"
    commands += f"until [ -e {TIMELINE} ]; do sleep 0.02; done"
    hosts = ["--nodes", str(ranks // ranks_per_host), "--slots", str(ranks_per_host)]
    return traced(directory, on_rig(commands, directory, hosts))


def warnings_of(result):
    return lines_starting("warning:", result.stderr)


def players_of(result):
    """What each player that ended well printed: `rank`, `mask`, `callbacks`, `heap_bytes`."""
    return sorted(map(json.loads, result.stdout.splitlines()), key=lambda row: row["rank"])


def runs_of(result, rank=None):
    return [e for e in result.timeline.slices(cat="nccl", rank=rank) if "NCCL" in e["track"]]


def rows_of(result):
    return {(row["op"], row["bytes"]): row for row in result.report["collectives"]}


def link_bytes(result):
    return {(link["src"], link["dst"]): link["bytes"] for link in result.report["rank_links"]}


def slow_links(result, table="rank_links"):
    return sorted((link["src"], link["dst"]) for link in result.report[table] if link["slow"])


MODES = {"default": GPU_HOST, "timed": TIMED, "no_kernels": NO_KERNELS}


def replay(directory, name, mode, ranks_per_host=None):
    header, script = read_transcript(name)
    killed = header["ends"] == "killed"
    result = play_past(directory, script, header["interface"], MODES[mode], killed, ranks_per_host)
    assert {row["lost"] for row in result.report["ranks"]} == {0}
    if not killed:
        assert [row["mask"] for row in players_of(result)] == [95 if mode == "timed" else 31] * 4
    return result
