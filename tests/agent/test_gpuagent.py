"""gpuagent as a parent: the command must not notice it, and nothing of it may stay behind."""

import os
import pty
import shutil
import signal
import sys
from pathlib import Path

import pytest

from harness import (
    BUILD,
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    TIMELINE,
    environment,
    lines_starting,
    need,
    report_of,
    run,
    start,
    trace,
    wait_until,
)

# Prints each signal as it arrives. SIGRTMAX tells that no more are to come.
LISTENER = """
import signal
watched = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGRTMIN, signal.SIGRTMAX}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
print("ready", flush=True)
while (number := signal.sigwait(watched)) != signal.SIGRTMAX:
    print("got", int(number), flush=True)
"""


def processes_in(directory):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if (entry / "cwd").readlink() == directory:
                found.append((entry / "comm").read_text().strip())
        except OSError:
            pass
    return found


def test_the_streams_and_arguments_pass_through_untouched(tmp_path):
    script = 'cat; printf "<%s>" "$@"; echo complaint >&2'
    command = [GPUAGENT, "sh", "-c", script, "sh", "--help", "", "a b", "-o"]
    done = run(command, tmp_path, stdin="fed\n")
    assert done.stdout == "fed\n<--help><><a b><-o>"
    assert "complaint" in done.stderr.splitlines()


@pytest.mark.unsanitized("the sanitizers add variables of their own")
def test_the_command_has_no_descriptor_blocked_signal_or_variable_that_it_should_not(tmp_path):
    script = "ls /proc/$$/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status; env | cut -d= -f1 | sort"
    plain = run(["nohup", "sh", "-c", script], tmp_path).stdout.splitlines()
    under = run(["nohup", GPUAGENT, "sh", "-c", script], tmp_path).stdout.splitlines()
    ours = (
        "CLUSTERTRACE_",
        "CUDA_INJECTION",
        "NVTX_INJECTION",
        "NCCL_PROFILER",
        "LD_PRELOAD",
        "ASAN_OPTIONS",
    )
    assert [line for line in under if not line.startswith(ours)] == plain


@pytest.mark.parametrize(
    ("script", "status", "end"),
    [("exit 0", 0, "exit"), ("exit 42", 42, "exit"), ("kill -SEGV $$", -11, "signal")],
)
def test_it_ends_as_its_command_did_and_leaves_nothing_behind(tmp_path, script, status, end):
    work, temporary = tmp_path / "work", tmp_path / "tmp"
    work.mkdir()
    temporary.mkdir()
    command = ["sh", "-c", f"ulimit -c 0; echo $CLUSTERTRACE_DIR; {script}"]
    result = trace(work, command, env={"TMPDIR": temporary}, check=False)
    assert result.returncode == status
    if status:
        wait_until(lambda: not processes_in(work))
    assert not processes_in(work)
    assert not Path(result.stdout.strip()).exists()
    assert list(temporary.iterdir()) == []
    assert sorted(path.name for path in work.iterdir()) == [TIMELINE, "cluster_trace.store"]
    assert [(row["end"], row["end_code"]) for row in result.report["ranks"]] == [(end, abs(status))]


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to gpuagent", "to its group"])
def test_each_signal_reaches_the_command_exactly_once(tmp_path, send):
    # Real-time signals queue, so one that came twice would show.
    sent = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, *[signal.SIGRTMIN] * 3]
    with start([GPUAGENT, sys.executable, "-c", LISTENER], tmp_path, start_new_session=True) as job:
        assert job.stdout.readline() == "ready\n"
        wait_until(lambda: "signal-witness" in processes_in(tmp_path))
        for number in sent:
            send(job.pid, number)
            assert job.stdout.readline() == f"got {int(number)}\n"
        os.kill(job.pid, signal.SIGRTMAX)
        assert job.stdout.read() == ""
        assert job.wait() == 0


def test_a_terminal_stays_the_commands_own(tmp_path):
    pid, terminal = pty.fork()
    if pid == 0:
        os.chdir(tmp_path)
        script = 'read line </dev/tty; test -t 1 && echo "read $line."; exec sleep 1000'
        os.execve(GPUAGENT, ["gpuagent", "sh", "-c", script], environment())
    os.write(terminal, b"this\n")
    seen = b""
    while b"read this." not in seen:
        seen += os.read(terminal, 1000)
    os.write(terminal, b"\x03")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGINT
    os.close(terminal)
    wait_until((tmp_path / TIMELINE).exists)


def test_killing_gpuagent_kills_the_command_and_the_trace_survives(tmp_path):
    with start([GPUAGENT, need(PROGRAMS / "nvtx_cases"), "held"], tmp_path) as job:
        assert job.stdout.readline() == "holding\n"
        job.kill()
        wait_until(lambda: not processes_in(tmp_path))
    (row,) = report_of(tmp_path / TIMELINE)["ranks"]
    assert (row["events"], row["end"], row["end_code"]) == (2, "signal", 9)


def test_a_process_that_outlives_the_command_does_not_hold_up_the_end(tmp_path):
    os.mkfifo(tmp_path / "hold")
    script = '"$0" held <hold >said 2>&1 & until [ -s said ]; do sleep 0.01; done'
    hold = os.open(tmp_path / "hold", os.O_RDWR)
    result = trace(tmp_path, ["sh", "-c", script, need(PROGRAMS / "nvtx_cases")])
    os.close(hold)
    assert [event["name"] for event in result.timeline.slices()] == ["before", "held"]
    assert "a process of nvtx_cases outlived the command" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["no-such-program"], 127, "command not found"),
        (["./data"], 126, "not an executable file"),
        (["-o", "absent/x.json.gz", "touch", "ran"], 1, "cannot write absent/x.json.gz"),
        (["-o", ".", "touch", "ran"], 1, "is a directory"),
        (["-o", "x.txt", "touch", "ran"], 1, "must end in .json.gz or .json"),
        ([], 2, "name the command"),
        (["--fast", "touch", "ran"], 2, "unknown option --fast"),
        (["-t", "mpi,cpu", "touch", "ran"], 2, "not 'cpu'"),
        (["--ring-size", "lots", "touch", "ran"], 2, "a size such as"),
        (["--collector", "localhost:x", "touch", "ran"], 2, "is not an address"),
        (["--collector", "localhost", "touch", "ran"], 2, "CLUSTERTRACE_TOKEN"),
    ],
)
def test_a_wrong_start_gets_one_error_before_any_work(tmp_path, arguments, status, words):
    (tmp_path / "data").touch()
    done = run([GPUAGENT, *arguments], tmp_path, check=False)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line[:6]) == (status, "error:") and words in line
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this host has a GPU")
def test_without_a_gpu_one_line_says_why_there_are_no_gpu_events(tmp_path):
    need(PROGRAMS / "mpi_messages")
    result = trace(tmp_path, ["true"], ranks=4)
    assert len([line for line in result.stderr.splitlines() if "no GPU events" in line]) == 1
    assert [note["ranks"] for note in result.report["notes"]] == ["0-3"]
    assert not result.timeline.slices()


def test_an_earlier_run_is_renamed_and_never_overwritten(tmp_path):
    for job in "first", "second", "third":
        trace(tmp_path, ["true"], env={"CLUSTERTRACE_JOB": job}, options=["-o", "my run.json"])
    for job, name in [("first", "my run.1"), ("second", "my run.2"), ("third", "my run")]:
        assert report_of(tmp_path / f"{name}.json")["job"] == job
        assert report_of(tmp_path / f"{name}.store")["job"] == job


def test_plain_processes_with_rank_variables_make_one_job(tmp_path):
    job = {
        "WORLD_SIZE": 2,
        "LOCAL_WORLD_SIZE": 2,
        "MASTER_ADDR": "localhost",
        "MASTER_PORT": os.getpid(),
    }
    ranks = [start([GPUAGENT, "true"], tmp_path, job | {"RANK": rank}) for rank in (0, 1)]
    summary = ranks[0].communicate()[1]
    ranks[1].communicate()
    assert lines_starting("clustertrace: 2 ranks on 1 host", summary)


@pytest.mark.parametrize("place", ["my tools", "x" * 250], ids=["a space", "too long for NCCL"])
def test_it_works_from_an_awkward_path(tmp_path, place):
    program = need(PROGRAMS / "mpi_messages")
    home = tmp_path / place
    for folder in "bin", "lib":
        shutil.copytree(BUILD / folder, home / folder)
    done = run([home / "bin/gpuagent", program, "polling", 0], tmp_path, {"OMPI_MCA_btl": "self"})
    assert "LD_PRELOAD" not in done.stderr
    assert report_of(tmp_path / TIMELINE)["ranks"][0]["events"] == 2
    script = 'test -f "$NCCL_PROFILER_PLUGIN" -a ${#NCCL_PROFILER_PLUGIN} -le 254'
    run([home / "bin/gpuagent", "sh", "-c", script], tmp_path)


@pytest.mark.parametrize("program", [GPUAGENT, COLLECTOR])
def test_help_and_version_go_to_standard_output(program):
    assert run([program, "--help"]).stdout.startswith(f"Usage: {program.name}")
    assert run([program, "--version"]).stdout.startswith("clustertrace 0.")
