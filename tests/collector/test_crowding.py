"""A collector with more connections than descriptors, or with too few threads."""

import resource
import socket
import ssl
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import keys
from harness import (
    COLLECTOR,
    GPUAGENT,
    TIMEOUT_S,
    Timeline,
    need_program,
    report_of,
    run,
    start,
    wait_until,
)
from live import TOKEN, holding, logged, payloads, status, wait_for_job, wait_for_line

LIMIT = 256
HTTP2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"


@contextmanager
def limited_service(directory, env=None):
    command = [COLLECTOR, "serve", "--dir=jobs", "--listen=127.0.0.1:0", "--http=off"]
    limited = ["bash", "-c", f'ulimit -n {LIMIT}; exec "$@"', "-", *command]
    given = {"CLUSTERTRACE_TOKEN": TOKEN} | (env or {})
    with logged(limited, directory, "serve", given) as serving:
        serving.address = wait_for_line(serving, r"serving jobs on (\S+),")[1]
        serving.env = given | {"CLUSTERTRACE_COLLECTOR": serving.address}
        yield serving


def connect(serving):
    return socket.create_connection(serving.address.split(":"), TIMEOUT_S)


def open_files(process):
    return len(list(Path(f"/proc/{process.pid}/fd").iterdir()))


def deliver(directory, serving, name):
    env = serving.env | {"CLUSTERTRACE_JOB": name}
    assert "wrote" in run([GPUAGENT, "--delivery-wait=1m", "true"], directory, env).stderr
    assert report_of(directory / f"jobs/{name}.json.gz")["ranks"][0]["end"] == "exit"


def check_beside(directory, serving, make_connection, count):
    """A job that ran before them, one that starts among them, and one after them all arrive."""
    with holding(directory, serving.env | {"CLUSTERTRACE_JOB": "before-crowd"}, 100) as job:
        with ExitStack() as crowd:
            for _ in range(count):
                crowd.enter_context(make_connection())
            deliver(directory, serving, "in-crowd")
            assert open_files(serving) <= LIMIT - LIMIT // 8
            assert len(status(directory, serving.env)["jobs"]) == 2
            job.communicate()
            wait_for_job(directory, serving.env, job="before-crowd", state="finished")
        deliver(directory, serving, "after-crowd")
    assert payloads(Timeline(directory / "jobs/before-crowd.json.gz")) == list(range(100))
    assert all("-crowd]" in line for line in serving.said().splitlines()[1:])
    wait_until(lambda: open_files(serving) < 40)


@pytest.mark.parametrize("tls", ["on", "off"])
def test_connections_without_a_token_keep_no_agent_out(tmp_path, tls):
    """They send nothing, the start of a handshake, the start of plain HTTP/2, or nonsense."""
    openings = iter([b"", b"\x16\3\1\2\0", HTTP2, b"GET / HTTP/1.1\r\n\r\n"] * 100)

    def make_connection():
        connection = connect(serving)
        connection.sendall(next(openings))
        return connection

    with limited_service(tmp_path, {"CLUSTERTRACE_TLS": tls}) as serving:
        check_beside(tmp_path, serving, make_connection, 400)


def test_nor_do_idle_connections_with_the_token(tmp_path):
    (tmp_path / "client.pem").write_bytes(b"".join(keys.client_of(TOKEN)))
    context = ssl.create_default_context(cadata=keys.authority_of(TOKEN).decode())
    context.load_cert_chain(tmp_path / "client.pem")

    def make_connection():
        return context.wrap_socket(connect(serving), server_hostname="clustertrace")

    with limited_service(tmp_path) as serving:
        check_beside(tmp_path, serving, make_connection, 100)


def test_the_doctor_says_when_a_further_node_would_be_turned_away(tmp_path):
    def examine():
        command = [GPUAGENT, "--doctor", "--trace=nvtx"]
        lines = run(command, tmp_path, serving.env, check=False).stdout.splitlines()
        return next(line for line in lines if line.split()[1] == "collector")

    with limited_service(tmp_path) as serving, ExitStack() as jobs:
        assert "answers" in examine()
        resource.prlimit(serving.pid, resource.RLIMIT_NOFILE, (96, LIMIT))
        for number in range(32):
            if "answers" not in (line := examine()):
                break
            env = serving.env | {"CLUSTERTRACE_JOB": f"crowd{number}"}
            job = [GPUAGENT, "--delivery-wait=100ms", "cat"]
            jobs.enter_context(start(job, tmp_path, env))
            wait_for_line(serving, rf"\[crowd{number}\]|turns further nodes away")
        resource.prlimit(serving.pid, resource.RLIMIT_NOFILE, (LIMIT, LIMIT))
        assert "FAILED" in line and "limit of 96 open files" in line


def test_a_moment_without_any_descriptor_does_not_end_the_listening(tmp_path):
    with limited_service(tmp_path) as serving:
        resource.prlimit(serving.pid, resource.RLIMIT_NOFILE, (3, LIMIT))
        assert (
            "wrote"
            not in run([GPUAGENT, "--delivery-wait=300ms", "true"], tmp_path, serving.env).stderr
        )
        resource.prlimit(serving.pid, resource.RLIMIT_NOFILE, (LIMIT, LIMIT))
        deliver(tmp_path, serving, "after-shortage")
        assert len(serving.said().splitlines()) < 10


@pytest.mark.parametrize("failing", ["1+", "4", "5", "6"])
def test_a_collector_ends_although_a_thread_could_not_be_started(tmp_path, failing):
    """gRPC starts its threads first, and says nothing of one that fails."""
    strace = [need_program("strace"), "-o", "calls", "-e", "trace=clone,clone3"]
    if run([*strace, "true"], tmp_path, check=False).returncode:
        pytest.skip("strace cannot trace here")
    # Only threads, which glibc makes with clone3().
    fail = ["-e", f"inject=clone3:error=EAGAIN:when={failing}"]
    command = [*strace, *fail, COLLECTOR, "--listen=127.0.0.1:0", "--", "true"]
    done = run(command, tmp_path, {"ASAN_OPTIONS": "detect_leaks=0"}, check=False)
    if "INJECTED" not in (tmp_path / "calls").read_text():
        pytest.skip("threads are made in another way here")
    assert done.returncode > 0 and done.stderr.startswith("error:")
