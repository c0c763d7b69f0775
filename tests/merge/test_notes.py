"""A warning appears once in a command's output, and names the ranks that it applies to."""

import json
from pathlib import Path

import pytest

from harness import COLLECTOR, PROGRAMS, ROOT, TIMELINE, on_rig, run
from launchers import on_node

pytestmark = pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this host has a GPU")

TORCHRUN = ROOT / "tests/programs/torchrun"
RANGES = f"{PROGRAMS / 'api_cases'} ranges"
STORE = "cluster_trace.store"


def launcher(node, rounds, met, *options):
    """Each round is [restarts, first rank, workers, world size], and ends when all have come."""
    meet = "touch $M/$R.$RANK; until (($(ls $M | grep -c ^$R) == WORLD_SIZE)); do sleep 0.01; done"
    variables = {"ROUNDS": json.dumps(rounds), "WORKER": f"R=$WORLD_SIZE; {RANGES}; {meet}"}
    elastic = ["--nnodes=1:3", "--rdzv-backend=c10d", "--rdzv-endpoint=node1"]
    return on_node(node, variables | {"M": met}, "gpuagent", *options, TORCHRUN, *elastic)


def together(directory, *lines):
    script = "".join(lines) + "for pid in $pids; do wait $pid; done"
    return on_rig(script, directory, ["--nodes", "3"])


def gpu_warnings(done):
    """What precedes each such warning on its line."""
    lines = done.stdout.splitlines() + done.stderr.splitlines()
    return [line.split("no GPU events")[0] for line in lines if "no GPU events" in line]


def reported(directory, *arguments):
    return gpu_warnings(run([COLLECTOR, *arguments], directory))


def test_a_launchers_warning_names_its_workers_in_each_attempt(tmp_path_factory):
    directory, met = tmp_path_factory.mktemp("job"), tmp_path_factory.mktemp("met")
    done = together(
        directory,
        launcher("node1", [[0, 0, 4, 4], [0, 0, 4, 7]], met),
        f"until [ -e {met}/7.0 ]; do sleep 0.01; done\n",
        launcher("node2", [[0, 4, 2, 7]], met),
        launcher("node3", [[0, 6, 1, 7]], met),
    )
    assert gpu_warnings(done) == ["warning: "]
    for given in STORE, TIMELINE:
        assert reported(directory, "report", given) == ["warning: ranks 0-6: "]
    assert reported(directory, "merge", STORE, "--out", "again.json") == ["warning: ranks 0-6: "]
    assert reported(directory, "report", STORE, "--attempt", "0") == ["warning: ranks 0-3: "]


def test_what_the_first_launcher_has_printed_is_not_repeated_if_rank_0_is_elsewhere(
    tmp_path_factory,
):
    directory, met = tmp_path_factory.mktemp("job"), tmp_path_factory.mktemp("met")
    done = together(
        directory,
        launcher("node1", [[0, 4, 2, 6]], met),
        launcher("node2", [[0, 2, 2, 6]], met),
        launcher("node3", [[0, 0, 2, 6]], met, "--trace", "nvtx"),
    )
    assert gpu_warnings(done) == ["warning: "]
    assert reported(directory, "report", STORE) == ["warning: ranks 2-5: "]


def test_a_restart_of_gpuagent_under_the_launcher_does_not_repeat_the_warning(tmp_path):
    env = {"ROUNDS": json.dumps([[0, 0, 4, 4]] * 2), "WORKER": f"exec gpuagent {RANGES}"}
    done = run([COLLECTOR, "--out", TIMELINE, "--", TORCHRUN], tmp_path, env)
    assert [text.lstrip("1") for text in gpu_warnings(done)] == ["warning: "]
    assert reported(tmp_path, "report", STORE) == ["warning: ranks 0-3: "]


def test_the_summary_warns_of_ranks_whose_launcher_has_printed_nothing(tmp_path_factory):
    directory, met = tmp_path_factory.mktemp("job"), tmp_path_factory.mktemp("met")
    done = together(
        directory,
        launcher("node1", [[0, 0, 2, 6]], met, "--trace", "nvtx"),
        launcher("node2", [[0, 2, 2, 6]], met),
        launcher("node3", [[0, 4, 2, 6]], met),
    )
    assert gpu_warnings(done) == ["warning: ranks 2-5: "]
