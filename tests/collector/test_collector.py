"""The collector as a server, on loopback."""

import signal
import socket
import struct
from contextlib import contextmanager

import pytest

from harness import (
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    TIMELINE,
    Timeline,
    growing_report,
    lines_starting,
    need,
    report_of,
    run,
    start,
    wait_until,
)

STORE = "cluster_trace.store"
LOOPBACK = ["--listen", "127.0.0.1:0"]


@contextmanager
def collector(directory, options=LOOPBACK, env=None):
    with start([COLLECTOR, "--out", TIMELINE, *options], directory, env) as process:
        try:
            assert "the timeline will be" in process.stderr.readline()
            text = (directory / "clustertrace.contact").read_text()
            process.contact = dict(line.split("=", 1) for line in text.splitlines())
            yield process
        finally:
            process.kill()


@contextmanager
def held_job(directory, ranges=0):
    """A job whose first events have reached the store, and which ends when its input closes."""

    def has_arrived():
        report = growing_report(directory)
        return report and report["ranks"][0]["events"] == 2

    with start([GPUAGENT, need(PROGRAMS / "nvtx_cases"), "held", ranges], directory) as job:
        wait_until(has_arrived)
        yield job


def test_events_reach_the_store_while_the_job_runs(tmp_path):
    with collector(tmp_path) as serving, held_job(tmp_path) as job:
        assert report_of(tmp_path / STORE)["ranks"][0]["end"] == "running"
        assert TIMELINE in job.communicate()[1]
        assert serving.wait() == 0
    assert [event["args"] for event in Timeline(tmp_path / TIMELINE).slices()] == [{}, {}]


def test_the_token_is_private_and_gone_once_the_store_is_sealed(tmp_path):
    with collector(tmp_path) as serving:
        assert (tmp_path / "clustertrace.contact").stat().st_mode & 0o777 == 0o600
        said = run([GPUAGENT, "true"], tmp_path).stderr + serving.communicate()[1]
    token = serving.contact["token"]
    assert len(token) == 32 and token not in said
    assert not list(tmp_path.glob("clustertrace.contact*"))
    assert not [
        path for path in (tmp_path / STORE).iterdir() if token.encode() in path.read_bytes()
    ]


def test_a_wrong_token_is_refused_and_the_job_runs_on_and_keeps_its_events(tmp_path):
    away = tmp_path / "away"
    away.mkdir()
    with collector(tmp_path, env={"CLUSTERTRACE_TOKEN": "secret"}) as serving:
        command = [GPUAGENT, "--collector", serving.contact["addresses"], "echo", "ran"]
        for wrong in "secreT", "secre", "secrets":
            done = run(command, away, {"CLUSTERTRACE_TOKEN": wrong})
            assert done.stdout == "ran\n" and "refused the token" in done.stderr
        assert not list((tmp_path / STORE).glob("*.seg"))
        assert [report_of(spool)["ranks"][0]["end"] for spool in away.iterdir()] == ["exit"] * 3

        run(command, away, {"CLUSTERTRACE_TOKEN": "secret\n", "http_proxy": "http://127.0.0.1:1"})
        assert serving.wait() == 0


def test_a_ping_without_the_key_gets_no_answer(tmp_path):
    with collector(tmp_path) as serving, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.connect(("127.0.0.1", int(serving.contact["addresses"].split(":")[1])))
        udp.send(struct.pack("<5Q", 0x43545001, 0, 1, 0, 0))
        udp.settimeout(0.5)
        with pytest.raises(TimeoutError):
            udp.recv(100)


def test_a_restarted_collector_resumes_and_no_event_is_lost_or_doubled(tmp_path):
    with collector(tmp_path) as first, held_job(tmp_path, ranges=50000) as job:
        first.kill()
        first.wait()
        with collector(tmp_path, options=[]) as second:
            assert second.contact["token"] == first.contact["token"]
            assert second.contact["addresses"] == first.contact["addresses"]
            job.communicate()
            assert second.wait() == 0
    slices = Timeline(tmp_path / TIMELINE).slices()
    assert [event["args"].get("payload") for event in slices] == [None, None, *range(50000)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_makes_it_write_what_it_has(tmp_path, number):
    with collector(tmp_path) as serving, held_job(tmp_path) as job:
        serving.send_signal(number)
        assert "stops before the end of rank 0" in serving.communicate()[1]
        assert serving.returncode == 0
        assert "were not delivered" in job.communicate()[1]
    assert Timeline(tmp_path / TIMELINE).slices("held")[0]["args"] == {"unfinished": True}

    run([COLLECTOR, "merge", tmp_path, "--out", TIMELINE], tmp_path)
    assert Timeline(tmp_path / TIMELINE).slices("held")[0]["args"] == {}


def test_a_stale_contact_file_does_not_stop_a_job(tmp_path):
    with collector(tmp_path):
        pass
    assert "wrote cluster_trace.json.gz" in run([GPUAGENT, "true"], tmp_path).stderr


def test_a_port_in_use_gets_one_error_and_changes_nothing(tmp_path):
    (tmp_path / TIMELINE).write_text("an earlier run")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = run([COLLECTOR, "--listen", address, "--", "touch", "ran"], tmp_path, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and address in line and "already in use" in line
    assert [path.name for path in tmp_path.iterdir()] == [TIMELINE]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--out", "absent/x.json.gz", "--", "touch", "ran"], 1, "cannot write absent/x.json.gz"),
        (["--out", TIMELINE, "--", "no-such-launcher"], 127, "command not found"),
        (["--out"], 2, "needs a value"),
        ([], 2, "give --out FILE"),
        (["bandwith", TIMELINE], 2, "'bandwith' is not a command"),
        (["report"], 2, "name an input"),
        (["report", TIMELINE, "--format", "xml"], 2, "text|json"),
        (["report", TIMELINE], 1, f"cannot read {TIMELINE}"),
        (["report", "."], 1, "holds no trace, store, spool or timeline"),
    ],
)
def test_a_wrong_start_gets_one_error_before_any_work(tmp_path, arguments, status, words):
    done = run([COLLECTOR, *arguments], tmp_path, check=False)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line[:6]) == (status, "error:") and words in line
    assert list(tmp_path.iterdir()) == []


def test_it_ends_as_its_launcher_did_after_writing_the_timeline(tmp_path):
    command = [COLLECTOR, *LOOPBACK, "--", GPUAGENT, "sh", "-c", "cat; exit 7"]
    done = run(command, tmp_path, check=False, stdin="fed")
    assert (done.returncode, done.stdout) == (7, "fed")
    assert len(lines_starting("clustertrace: wrote", done.stderr)) == 1
    assert report_of(tmp_path / TIMELINE)["ranks"][0]["end_code"] == 7


def test_a_launcher_without_gpuagent_is_told_so(tmp_path):
    done = run([COLLECTOR, *LOOPBACK, "--", "true"], tmp_path, check=False)
    assert done.returncode == 1 and "put gpuagent before the program" in done.stderr
    assert list(tmp_path.iterdir()) == []
