"""The sampler of Python stacks. STACK_PYTHONS may list more interpreters, separated by spaces."""

import json
import os
import re
import signal
import sys

import pytest

from harness import (
    COLLECTOR,
    GPUAGENT,
    ROOT,
    TIMELINE,
    mpirun,
    run,
    start,
    trace,
    wait_until,
)
from serving import STORE
from torch_python import python as torch_python

CASES = ROOT / "tests/programs/python_stack_cases.py"
PYTHONS = [sys.executable, *os.environ.get("STACK_PYTHONS", "").split()]


def answer(command, path, *options):
    done = run([COLLECTOR, command, path, "--format=json", *options], check=False)
    return json.loads(done.stdout or "{}")


def sampled(job):
    return {event["name"] for event in job.timeline.slices(cat="python_sample")}


@pytest.fixture(scope="module", params=PYTHONS)
def places(request, tmp_path_factory):
    return trace(tmp_path_factory.mktemp("places"), [request.param, CASES, "places"])


@pytest.mark.parametrize("place", ["lock held", "unicode", "generator", "constructor", "far"])
def test_a_sample_is_the_stack_that_python_itself_gives(places, place):
    assert ";".join(json.loads(places.stdout)[place]) in sampled(places)


def test_top_by_line_has_the_time_of_each_line_once_and_no_sleeping_thread(places):
    expected = json.loads(places.stdout)
    top = answer("top", places.path, "--by=line", "--limit=0")
    rows = {row["name"]: row for row in top["top"]}
    assert top["top"] == answer("top", places.directory / STORE, "--by=line", "--limit=0")["top"]
    assert rows[expected["lock held"][0]]["self_ns"] == pytest.approx(
        expected["tokenize_ns"], rel=0.3
    )
    assert rows[expected["lock held"][-1]]["share"] > 0.9
    folded = run([COLLECTOR, "top", places.path, "--by=line", "--format=folded"]).stdout
    assert ";".join(reversed(expected["lock held"])) + " " in folded


def test_stacks_are_in_no_other_result_and_hold_no_variables(places):
    for by in "op", "scope", "device":
        assert not answer("top", places.path, f"--by={by}")["top"]
    assert places.report["ranks"][0]["events"] == 1
    assert answer("hang", places.path)["activity"][0]["stack"] is None
    assert "own data" not in str(places.timeline.events)


@pytest.mark.parametrize("python", PYTHONS)
def test_threads_and_code_that_come_and_go_give_only_real_frames(tmp_path, python):
    frames = {
        frame
        for stack in sampled(trace(tmp_path, [python, CASES, "churn"]))
        for frame in stack.split(";")
    }
    files = {frame.split(":")[0] for frame in frames}
    assert CASES.name in files
    assert files <= {CASES.name, "threading.py", "brief.py", "_weakrefset.py"}


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.unsanitized("it counts threads, and the sanitizer has one", only="thread")
def test_the_sampler_makes_way_for_a_fork_and_comes_back(tmp_path, python):
    job = trace(tmp_path, [python, CASES, "fork"])
    assert ";".join(json.loads(job.stdout)["after forks"]) in sampled(job)


def test_a_sandbox_that_forbids_reading_memory_does_not_kill_the_job(tmp_path):
    job = trace(tmp_path, [sys.executable, CASES, "sandbox"])
    assert "Python stacks end where the process entered a sandbox" in job.stderr


@pytest.mark.unsanitized("it counts threads, and the sanitizer has one", only="thread")
def test_stacks_are_sampled_in_such_a_sandbox_if_it_is_inherited(tmp_path):
    outside = [sys.executable, CASES, "inherit_sandbox"]
    env = {"CLUSTERTRACE_PROBE": "libc.so.6"}
    unset = ["env", "-u", "CLUSTERTRACE_PROBE"]
    done = run([*outside, *unset, GPUAGENT, sys.executable, CASES, "fork"], tmp_path, env)
    line = json.loads(done.stdout)["after forks"][0]
    assert line in run([COLLECTOR, "top", TIMELINE, "--by=line"], tmp_path).stdout


def test_an_interpreter_that_is_misread_gets_a_note_and_no_samples(tmp_path):
    job = trace(tmp_path, [sys.executable, CASES, "misread"])
    assert "Python stacks are not recorded" in job.stderr and not sampled(job)


def test_a_paused_job_that_does_not_hang_leaves_no_stack(tmp_path):
    job = trace(tmp_path, [sys.executable, CASES, "places"], options=["--paused"])
    assert not job.timeline.slices()


def test_a_variable_turns_the_sampler_off(tmp_path):
    job = trace(tmp_path, [sys.executable, CASES, "fork"], env={"CLUSTERTRACE_STACKS": 0})
    assert not sampled(job) and "Python stacks" not in job.stderr


@pytest.mark.parametrize("options", [[], ["--paused"], ["--keep-last=30s"]], ids=str)
@pytest.mark.parametrize(("how", "function"), [("regex", "match"), ("loop", "spin")])
def test_a_hung_thread_has_its_stack_while_it_hangs_and_once_it_is_killed(
    tmp_path, options, how, function
):
    def functions(path):
        rows = answer("hang", tmp_path / path).get("activity") or [{}]
        return [line.split()[-1] for line in (rows[0].get("stack") or "").splitlines()]

    with start([GPUAGENT, *options, sys.executable, CASES, "hang", how], tmp_path) as job:
        pid = int(job.stdout.readline())
        try:
            wait_until(lambda: functions(STORE)[-3:] == [function, "hang", "<module>"])
        finally:
            os.kill(pid, signal.SIGKILL)
    wait_until((tmp_path / TIMELINE).exists)
    assert functions(TIMELINE) == functions(STORE)
    assert functions(TIMELINE)[-3:] == [function, "hang", "<module>"]
    assert "Python stack of rank 0" in run([COLLECTOR, "hang", TIMELINE], tmp_path).stdout


def test_a_busy_culprit_has_a_line_and_its_other_threads_are_listed(tmp_path):
    def complete_answer():
        found = answer("hang", tmp_path / STORE, "--hang-after=1s")
        return found.get("other_threads") and found["activity"][0]["stack"] and found

    command = [*mpirun(2), GPUAGENT, sys.executable, CASES, "miss_barrier"]
    with start([COLLECTOR, "--listen=127.0.0.1:0", "--", *command], tmp_path) as job:
        try:
            found = wait_until(complete_answer)
        finally:
            (tmp_path / "stop").touch()
        job.communicate()
    assert found["culprit_ranks"] == [1]
    for row in found["activity"]:
        assert re.search(r"cases.py:\d+ miss_barrier\n.* <module>$", row["stack"])
    (other,) = found["other_threads"]
    assert other["rank"] == 1 and " prefetch\n" in other["stack"]


LOADING = """
import time, torch

def tokenize(batch):
    time.sleep(0.3)
    return torch.ones(4)

class Slow(torch.nn.Module):
    def forward(self, x):
        time.sleep(0.3)

model = Slow()
model(None)
for batch in torch.utils.data.DataLoader(range(4), num_workers=1, collate_fn=tokenize):
    model(batch)
"""


@pytest.mark.heavy
def test_the_hooks_of_pytorch_sample_ranks_and_loader_workers_but_not_themselves(tmp_path):
    (tmp_path / "train.py").write_text(LOADING)
    stacks = sampled(trace(tmp_path, [torch_python(), "train.py"], options=["--pytorch"]))
    assert any(stack.startswith("train.py:5 tokenize;") for stack in stacks)
    forward = [stack for stack in stacks if stack.startswith("train.py:10 forward;")]
    files = {frame.split(":")[0] for stack in forward for frame in stack.split(";")}
    assert files == {"train.py", "module.py"}
