"""The line that long work shows on a terminal."""

import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios
import time
from contextlib import suppress

import pytest

from foreign_traces import pytorch, save, span
from harness import COLLECTOR, PROGRAMS, need, run, start, trace, wait_until

LINE = r"clustertrace: ([a-z ]+), (\d+)%, [\d,.]+ (?:events|.?B)/s, \d+:\d\d left *"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    events = [span("cpu_op", f"op{i % 9}", 1000 * i, 500) for i in range(20_000)]
    return save(tmp_path_factory.mktemp("progress") / "trace.json", pytorch(events))


def held_up(command, path, stderr):
    """Starts a command whose opening of `path` takes over a second, by a lease on that."""
    earlier = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with open(path, "rb") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            pytest.skip(f"this file system has no leases: {error}")
        process = start([COLLECTOR, *command], stderr=stderr, stdout=subprocess.DEVNULL)
        wait_until(lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        time.sleep(1.1)
    signal.signal(signal.SIGIO, earlier)
    return process


def on_terminal(command, path, columns=100):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    process, shown = held_up(command, path, theirs), b""
    os.close(theirs)
    with suppress(OSError):
        while more := os.read(ours, 4096):
            shown += more
    os.close(ours)
    process.communicate()
    assert process.returncode == 0, shown
    return shown.decode()


def screen(shown):
    """What is left to see, once each carriage return has had its effect."""
    lines = []
    for line in shown.split("\n"):
        seen = ""
        for piece in line.split("\r"):
            seen = piece + seen[len(piece) :]
        lines.append(seen.rstrip())
    return "\n".join(lines)


def stages(shown):
    found = [match for piece in shown.split("\r") if (match := re.fullmatch(LINE, piece))]
    assert all(int(match[2]) <= 100 for match in found)
    return list(dict.fromkeys(match[1] for match in found))


def test_each_stage_shows_its_rate_and_time_left_and_is_cleared(source, tmp_path):
    command = ["merge", source, "--out", tmp_path / "t.json.gz"]
    shown = on_terminal(command, source)
    assert stages(shown) == ["reading", "sorting", "writing"]
    assert screen(shown) == run([COLLECTOR, *command]).stderr


def test_a_store_and_a_timeline_show_it_too(tmp_path):
    timeline = trace(tmp_path, [need(PROGRAMS / "mpi_job"), "data", 0, 0, 1], ranks=2).path
    other = save(tmp_path / "notes.txt", b"A store is opened without waiting, unlike this.")
    shown = on_terminal(["report", tmp_path / "cluster_trace.store", other], other)
    assert stages(shown)[:2] == ["reading", "sorting"]
    assert "sorting" in stages(on_terminal(["report", timeline], timeline))


def test_the_line_fits_a_narrow_terminal(source, tmp_path):
    shown = on_terminal(["merge", source, "--out", tmp_path / "t.json"], source, columns=30)
    drawn = [piece for piece in shown.split("\n")[0].split("\r")[:-2] if piece]
    assert drawn and max(map(len, drawn)) == 29


def test_a_pipe_gets_none(source, tmp_path):
    command = ["merge", source, "--out", tmp_path / "t.json"]
    piped = held_up(command, source, subprocess.PIPE).communicate()[1]
    assert piped == run([COLLECTOR, *command]).stderr and " left" not in piped
