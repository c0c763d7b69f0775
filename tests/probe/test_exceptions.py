"""gpuagent --pytorch records uncaught exceptions, and they decide which rank failed first."""

import shlex

import pytest

from harness import COLLECTOR, ROOT, TIMELINE, on_rig, run, trace, traced
from torch_python import python

pytestmark = pytest.mark.heavy

JOBS = ROOT / "tests/programs/torch_failures.py"


def test_a_spawned_worker_that_raises_after_its_peer_lost_it_failed_first_even_if_paused(tmp_path):
    command = shlex.join(map(str, ["gpuagent", "--pytorch", "--paused", python(), JOBS, "spawn"]))
    script = f"GLOO_SOCKET_IFNAME=lo {command} || until [ -f {TIMELINE} ]; do sleep 0.1; done"
    job = traced(tmp_path, on_rig(script, tmp_path, ["--nodes", "1"]))
    failure, ranks = job.report["first_failure"], job.report["ranks"]
    exception = "torch.OutOfMemoryError: out of memory. Tried to allocate 2 GiB"
    assert (failure["rank"], failure["exception"], failure["certain"]) == (1, exception, True)
    assert "by peer" in ranks[0]["exception"]
    assert ranks[0]["raised_ns"] < ranks[1]["raised_ns"] == failure["at_ns"] <= ranks[1]["heard_ns"]
    assert f"raised '{exception}' at" in run([COLLECTOR, "report", job.path]).stdout


def test_the_jobs_own_hook_and_tracebacks_are_kept_and_a_helpers_exception_is_ignored(tmp_path):
    options = ["--pytorch", "--keep-last=1s", "-t", "nvtx"]
    job = trace(tmp_path, [python(), JOBS, "own_hook"], options=options, check=False)
    assert job.returncode == 1 and "hook: 'shard'\n" in job.stderr
    assert "ValueError: invalid literal" in job.stderr and "_clustertrace" not in job.stderr
    failure = job.report["first_failure"]
    assert (failure["exception"], failure["how"], failure["code"]) == (
        "KeyError: 'shard'",
        "exit",
        1,
    )
