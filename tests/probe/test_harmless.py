"""No program that succeeds untraced fails traced, and gpuagent never holds up a job's end."""

import os
import platform
import shlex
import signal
from collections import Counter

import pytest

from harness import (
    GPUAGENT,
    PROGRAMS,
    STOP_NODE_AGENT,
    TIMELINE,
    TIMEOUT_S,
    Timeline,
    lines_starting,
    mpirun,
    need,
    run,
    start,
    trace,
    wait_until,
)

pytestmark = pytest.mark.unsanitized("a sanitizer needs the system calls and the address space")

NO_DESCRIPTORS, NO_FILE_SIZE, OTHER_USER = range(3)
OBSTACLES = {
    NO_DESCRIPTORS: "Too many open files",
    NO_FILE_SIZE: "File too large",
}


@pytest.fixture
def cases():
    return need(PROGRAMS / "footprint_cases")


def both_ways(directory, command, options=()):
    (directory / "untraced").mkdir()
    run(command, directory / "untraced")
    return trace(directory, command, options=options)


def names(result):
    return Counter(event["name"] for event in result.timeline.slices(cat="user_annotation"))


def notes(result, words):
    return [note for note in result.report["notes"] if words in note["text"]]


@pytest.mark.parametrize(
    ("options", "expected"), [([], {"parent": 1, "child": 10}), (["--paused"], {})]
)
def test_children_of_a_raw_clone_get_rings_of_their_own(tmp_path, cases, options, expected):
    result = both_ways(tmp_path, [cases, "raw_forks"], options)
    assert names(result) == expected
    assert len({event["tid"] for event in result.timeline.slices("child")}) == len(expected)
    assert result.report["ranks"][0]["lost"] == 0


@pytest.mark.parametrize("options", [[], ["--steps", "0:0"]], ids=["always", "by steps"])
@pytest.mark.parametrize("sandbox", range(3), ids=["prctl", "system call", "strict"])
def test_under_seccomp_the_probe_stays_off_and_says_so(tmp_path, cases, sandbox, options):
    result = both_ways(tmp_path, [cases, "sandboxed", sandbox], options)
    assert names(result) == ({} if options else {"parent": 2, "before": 1})
    assert notes(result, "entered a sandbox") and "entered a sandbox" in result.stderr
    assert "--ring-size" not in result.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 can forbid its clock")
def test_a_process_that_forbids_reading_the_clock_is_left_alone(tmp_path, cases):
    assert names(both_ways(tmp_path, [cases, "sandboxed", 3])) == {"parent": 2, "before": 1}


@pytest.mark.parametrize(
    "case", [["sandboxed_at_once"], *(["sandboxed_program", call] for call in (1, 2, 3))], ids=str
)
def test_the_probe_is_not_loaded_into_a_sandbox(tmp_path, cases, case):
    result = both_ways(tmp_path, [cases, *case])
    assert not names(result) and notes(result, "entered a sandbox")


@pytest.mark.parametrize("call", [0, 4, 5], ids=["reboot", "socket", "sendmsg"])
def test_a_filter_that_spares_the_calls_that_the_probe_needs_is_no_obstacle(tmp_path, cases, call):
    result = both_ways(tmp_path, [cases, "sandboxed_program", call])
    assert names(result) == {"work": 3} and not notes(result, "sandbox")


def test_a_process_that_cannot_see_the_rings_is_traced_through_gpuagent(tmp_path, cases):
    command = ["env", "CLUSTERTRACE_DIR=/dev/shm/none", cases, "plain", 1]
    assert names(trace(tmp_path, command)) == {"work": 1}


def test_a_process_that_can_reach_neither_the_rings_nor_gpuagent_says_so(tmp_path, cases):
    elsewhere = ["CLUSTERTRACE_DIR=/dev/shm/none", "CLUSTERTRACE_RING_HOLDER=1"]
    said = trace(tmp_path, ["env", *elsewhere, cases, "plain", 1]).stderr
    assert "footprint_cases is not traced: /dev/shm/none does not exist" in said


def test_a_queued_signal_keeps_its_value(tmp_path, cases):
    assert trace(tmp_path, [cases, "queued_signal"]).stdout == "42\n"


@pytest.mark.parametrize("earlier", [0, 1], ids=["limit first", "event first"])
def test_the_ring_leaves_a_job_its_address_space(tmp_path, cases, earlier):
    row = both_ways(tmp_path, [cases, "tight_address_space", earlier]).report["ranks"][0]
    assert row["events"] > 5000 and row["events"] + row["lost"] == 100000 + earlier


def test_locking_all_memory_does_not_fill_the_ring(tmp_path, cases):
    locked = both_ways(tmp_path, [cases, "locked_memory"]).stdout
    if not locked:
        pytest.skip("memory cannot be locked here")
    assert int(locked) < 512 << 10


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_process_that_becomes_another_user_is_traced(tmp_path, cases):
    result = both_ways(tmp_path, [cases, "without_ring", OTHER_USER])
    assert names(result) == {"work": 3} and "not traced" not in result.stderr


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_process_that_can_have_no_ring_says_why(tmp_path, cases, obstacle):
    result = both_ways(tmp_path, [cases, "without_ring", obstacle])
    (warning,) = lines_starting("warning: a process of footprint_cases is not", result.stderr)
    assert OBSTACLES[obstacle] in warning


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_no_warning_lands_in_a_file_that_has_descriptor_2(tmp_path, cases, obstacle):
    result = both_ways(tmp_path, [cases, "data_on_descriptor_2", obstacle])
    assert (tmp_path / "data").read_text() == "payload"
    assert notes(result, OBSTACLES[obstacle])


def test_a_ring_that_comes_late_counts_what_came_before_it(tmp_path, cases):
    result = both_ways(tmp_path, [cases, "ring_comes_late"])
    assert names(result) == {"late": 3} and result.report["ranks"][0]["lost"] == 7


def test_a_signal_handler_may_record_at_any_moment(tmp_path, cases):
    assert names(both_ways(tmp_path, [cases, "signals"])) == {"work": 1 + 100 * 200}


def test_a_cancelled_thread_and_one_with_the_least_stack_can_make_the_ring(tmp_path, cases):
    result = both_ways(tmp_path, [cases, "awkward_threads"])
    assert names(result) == {"work": 3, "cancelled": 1, "small stack": 1}


def test_registered_strings_take_bounded_memory_and_keep_their_names(tmp_path, cases):
    result = trace(tmp_path, [cases, "registered_strings", 1_000_000])
    assert int(result.stdout) < 8 << 20
    requests = [f"request {i}" for i in range(0, 1_000_000, 1000)]
    assert [event["name"] for event in result.timeline.slices()] == [
        *requests,
        "first",
        "registered string (forgotten)",
    ]
    assert notes(result, "some NVTX ranges lack their names")


def test_with_its_standard_streams_closed_a_command_still_gets_its_signals(tmp_path):
    script = """trap 'exit 7' TERM; [ ! -e /dev/fd/0 ] && [ ! -e /dev/fd/2 ] || exit 1
        touch ready; while sleep 0.01; do :; done"""
    job = start(["sh", "-c", 'exec gpuagent sh -c "$0" <&- >&- 2>&-', script], tmp_path)
    try:
        wait_until(lambda: (tmp_path / "ready").exists() or job.poll() is not None)
        job.terminate()
        assert job.wait(TIMEOUT_S // 4) == 7
    finally:
        job.kill()


def leave_stuck(directory, script, pid_file):
    """Runs a command that stops a process, which goes on only once gpuagent has left."""
    job = start([GPUAGENT, "--delivery-wait", "1s", "bash", "-c", script], directory)
    try:
        assert job.wait(TIMEOUT_S // 4) == 0
    finally:
        os.kill(int((directory / pid_file).read_text()), signal.SIGCONT)
    return job.communicate()[1]


def test_gpuagent_leaves_a_stuck_node_agent_which_then_still_delivers(tmp_path, cases):
    said = leave_stuck(tmp_path, f"{STOP_NODE_AGENT}; {cases} plain 5", "agent.pid")
    assert lines_starting("warning: the node agent is stuck", said)
    wait_until((tmp_path / TIMELINE).exists)
    assert len(Timeline(tmp_path / TIMELINE).slices("work")) == 5


def test_gpuagent_leaves_a_collector_that_is_stuck_in_writing_the_timeline(tmp_path, cases):
    # A pipe that nobody reads holds its writer as a hung file system does.
    script = f"""
        until [ -e cluster_trace.store/unsealed ]; do sleep 0.01; done
        mkfifo {TIMELINE}; {cases} plain 5"""
    job = start([GPUAGENT, "--delivery-wait", "1s", "bash", "-c", script], tmp_path)
    try:
        assert job.wait(TIMEOUT_S // 4) == 0
    finally:
        assert (tmp_path / TIMELINE).read_bytes()
    assert "from which 'collector merge' makes the timeline" in job.communicate()[1]


def test_gpuagent_outwaits_its_limit_for_a_collector_that_is_not_stuck(tmp_path, cases):
    collector = start(["collector", "--lost-after", "5s", "--listen", "127.0.0.1:0"], tmp_path)
    wait_until((tmp_path / "clustertrace.contact").exists)
    alone = {"RANK": 0, "WORLD_SIZE": 2}
    result = trace(tmp_path, [cases, "plain", 5], env=alone, options=["--delivery-wait", "1s"])
    assert f"wrote {tmp_path / TIMELINE}" in result.stderr
    assert collector.wait(TIMEOUT_S) == 0


@pytest.mark.parametrize(
    ("typed", "advised"),
    [
        ("mpirun -np 4 --host head true 'a b'", "mpirun -np 4 --host head GPUAGENT true 'a b'"),
        (
            "mpiexec.hydra -l -genv A true -n 2 true",
            "mpiexec.hydra -l -genv A true -n 2 GPUAGENT true",
        ),
        (
            "srun -N2 -p test --gres=gpu:8 -l true",
            "srun -N2 -p test '--gres=gpu:8' -l GPUAGENT true",
        ),
        ("mpirun -np 2 gpuagent true", "mpirun -np 2 gpuagent true"),
        ("mpirun -n 1 true : -n 2 true", "mpirun -n 1 GPUAGENT true : -n 2 GPUAGENT true"),
        ("timeout 9 mpirun -np 2 true", "timeout 9 mpirun -np 2 GPUAGENT true"),
        ("srun --unknown-flag true data.txt", "srun OPTION... gpuagent PROGRAM"),
    ],
)
def test_before_a_launcher_gpuagent_says_what_to_type(tmp_path, typed, advised):
    command = shlex.split(typed)
    for launcher in "mpirun", "mpiexec.hydra", "srun":
        (tmp_path / launcher).symlink_to("/bin/true")
    (tmp_path / "data.txt").touch()
    path = {"PATH": f"{tmp_path}:{GPUAGENT.parent}:/bin:/usr/bin"}
    said = run(["gpuagent", "-t", "nvtx", *command], tmp_path, path).stderr
    (warning,) = lines_starting("warning: gpuagent comes before", said)
    assert warning.endswith(": " + advised.replace("GPUAGENT", "gpuagent -t nvtx"))


def test_the_advised_command_traces_every_rank(tmp_path, cases):
    said = run([GPUAGENT, *mpirun(2), cases, "plain", 3], tmp_path).stderr
    (warning,) = lines_starting("warning: gpuagent comes before", said)
    (tmp_path / "again").mkdir()
    run(shlex.split(warning.partition("before the program: ")[2]), tmp_path / "again")
    timeline = Timeline(tmp_path / "again" / TIMELINE)
    assert Counter(event["rank"] for event in timeline.slices("work")) == {0: 3, 1: 3}
