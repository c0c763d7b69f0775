"""The HTTP port of `collector serve`: who sees what, and that no client can take it over."""

import http.client
import os
import resource
import socket
import ssl
import struct
from contextlib import ExitStack, contextmanager

import pytest

from harness import (
    COLLECTOR,
    GPUAGENT,
    TIMEOUT_S,
    need_program,
    on_rig,
    run,
    wait_until,
)
from live import TOKEN, get, holding, logged, read_only_token, service, status, wait_for_line

SECRETS = {"CLUSTERTRACE_JOB": "secret-model", "CLUSTERTRACE_HOST": "secret-host"}
OPEN_FILES = 256


def connect(serving, source="127.0.0.1"):
    address = ("127.0.0.1", int(serving.url.rpartition(":")[2]))
    return socket.create_connection(address, TIMEOUT_S, (source, 0))


def request(path, token):
    return f"GET {path} HTTP/1.1\r\nauthorization: Bearer {token}\r\n\r\n".encode()


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply


def encrypted(connection, authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authority)
    context.set_alpn_protocols(["h2", "http/1.1"])
    return context.wrap_socket(connection, server_hostname="clustertrace")


def open_files(process):
    return len(os.listdir(f"/proc/{process.pid}/fd"))


@contextmanager
def limited_service(directory):
    command = [need_program("prlimit"), f"--nofile={OPEN_FILES}", COLLECTOR, "serve", "--dir=jobs"]
    command += ["--listen=127.0.0.1:0", "--http=127.0.0.1:0"]
    with logged(command, directory, "serve", {"CLUSTERTRACE_TOKEN": TOKEN}) as process:
        process.url = wait_for_line(process, r"(http://\S+)\n")[1]
        address = wait_for_line(process, r"serving jobs on (\S+),")[1]
        process.env = {"CLUSTERTRACE_TOKEN": TOKEN, "CLUSTERTRACE_COLLECTOR": address}
        assert get(f"{process.url}/healthz")[0] == 200
        yield process


def test_without_a_token_there_are_totals_and_no_names(tmp_path):
    with service(tmp_path) as serving, holding(tmp_path, serving.env | SECRETS):
        code, totals = get(f"{serving.url}/metrics")
        assert code == 200 and b"\nclustertrace_jobs_running 1\n" in totals
        assert b"secret" not in totals and b"{" not in totals
        code, everything = get(f"{serving.url}/metrics?format=text", read_only_token())
        assert code == 200 and b'{job_name="secret-model",host="secret-host"}' in everything
        assert b"secret" not in get(f"{serving.url}/metrics")[1]


def test_only_the_read_only_token_tells_whether_a_job_exists(tmp_path):
    with service(tmp_path) as serving:
        (serving.jobs / "a.json.gz").write_text("a timeline")
        assert get(f"{serving.url}/jobs/a.json.gz", TOKEN)[0] == 401
        job_token = run([COLLECTOR, "token", "--job=a"], env=serving.env).stdout.strip()
        token = read_only_token()
        for wrong in None, TOKEN, job_token, read_only_token("another"), token[:-1], token + "0":
            present, absent = (get(f"{serving.url}/jobs/{job}.json.gz", wrong) for job in "ab")
            assert present == absent and present[0] == 401 and b"--read-only" in present[1]
            assert wrong is None or get(f"{serving.url}/metrics", wrong) == present
        assert get(f"{serving.url}/jobs/a.json.gz", token) == (200, b"a timeline")


def test_the_read_only_token_sends_no_events_and_asks_for_no_capture(tmp_path):
    with (
        service(tmp_path) as serving,
        holding(tmp_path, serving.env | {"CLUSTERTRACE_JOB": "watched"}),
    ):
        env = serving.env | {
            "CLUSTERTRACE_TOKEN": read_only_token(),
            "CLUSTERTRACE_JOB": "unwelcome",
        }
        capture = run([COLLECTOR, "capture", "--duration=10ms"], tmp_path, env, check=False)
        job = run([GPUAGENT, "--delivery-wait=100ms", "true"], tmp_path, env)
        assert capture.returncode == 1 and "refused the token" in capture.stderr
        assert ".spool" in job.stderr
        assert [row["job"] for row in status(tmp_path, serving.env)["jobs"]] == ["watched"]


def test_another_host_gets_names_and_timelines_only_under_tls(tmp_path):
    need_program("curl")
    script = """
        export CLUSTERTRACE_TOKEN=t
        collector serve --dir jobs 2>log & service=$!
        CLUSTERTRACE_JOB=secret gpuagent --collector head true
        ask() { on node1 curl -s --noproxy "'*'" -w "'%{http_code} '" "$@"; }
        ask -o $PWD/totals head:7318/metrics
        echo "Authorization: Bearer $(collector token --read-only)" >header
        collector token --authority >ca.pem
        CLUSTERTRACE_TOKEN=other collector token --authority >other.pem
        ask -o $PWD/plain-metrics -H @$PWD/header head:7318/metrics
        ask -o $PWD/plain-timeline -H @$PWD/header head:7318/jobs/secret.json.gz
        tls="-H @$PWD/header --connect-to clustertrace::head: --cacert"
        ask -o $PWD/metrics $tls $PWD/ca.pem https://clustertrace:7318/metrics
        ask -o $PWD/timeline $tls $PWD/ca.pem https://clustertrace:7318/jobs/secret.json.gz
        ask -o /dev/null $tls $PWD/other.pem https://clustertrace:7318/metrics || true
        kill $service; wait $service; rm log
        collector serve --dir jobs --tls off 2>log & service=$!
        until grep -qs healthz log; do sleep 0.05; done
        ask -o $PWD/asked-plain -H @$PWD/header head:7318/jobs/secret.json.gz
        kill $service; wait $service"""
    codes = on_rig(script, tmp_path, ["--nodes", "1"]).stdout.split()
    timeline = (tmp_path / "jobs/secret.json.gz").read_bytes()

    assert b"secret" not in (tmp_path / "totals").read_bytes()
    assert codes == ["200", "403", "403", "200", "200", "000", "200"]
    assert "https://" in (tmp_path / "plain-metrics").read_text()
    assert 'job_name="secret"' in (tmp_path / "metrics").read_text()
    assert (tmp_path / "timeline").read_bytes() == timeline
    assert (tmp_path / "asked-plain").read_bytes() == timeline


@pytest.mark.parametrize(
    "sent", [b"", b"GET /heal", b"\x16\x03\x01", b"GET /metrics HTTP/1.1\r\n\r\n"], ids=repr
)
def test_idle_connections_take_few_descriptors_and_keep_nobody_out(tmp_path, sent):
    with limited_service(tmp_path) as serving, ExitStack() as held:
        before, said = open_files(serving), serving.said()
        patient = held.enter_context(connect(serving, "127.0.0.2"))
        for _ in range(OPEN_FILES + 44):
            held.enter_context(connect(serving)).sendall(sent)
        with connect(serving) as last:
            last.settimeout(20)
            last.sendall(b"GET /healthz HTTP/1.0\n\n")
            assert reply_on(last).status == 200
        patient.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        assert reply_on(patient).status == 200
        assert open_files(serving) <= before + OPEN_FILES // 16
        assert serving.said() == said
        run([GPUAGENT, "true"], tmp_path, serving.env | {"CLUSTERTRACE_JOB": "crowded"})
    assert (tmp_path / "jobs/crowded.json.gz").exists()


@pytest.mark.parametrize("uses_tls", [False, True])
def test_slow_downloads_leave_room_for_scrapes_and_outlast_a_crowd(tmp_path, uses_tls):
    timeline = os.urandom(1 << 20) * 16
    with limited_service(tmp_path) as serving, ExitStack() as held:
        (tmp_path / "jobs/big.json.gz").write_bytes(timeline)
        authority = run([COLLECTOR, "token", "--authority"], env=serving.env).stdout
        before, token, replies = open_files(serving), read_only_token(), []
        for _ in range(20):
            connection = encrypted(connect(serving), authority) if uses_tls else connect(serving)
            held.enter_context(connection).sendall(request("/jobs/big.json.gz", token))
            replies.append(held.enter_context(reply_on(connection)))
        for _ in range(50):
            held.enter_context(connect(serving))

        assert [reply.status for reply in replies] == [200] * 4 + [503] * 16
        assert replies[-1].getheader("Retry-After")
        assert get(f"{serving.url}/metrics", token)[0] == 200
        assert open_files(serving) <= before + OPEN_FILES // 16
        assert replies[0].read() == timeline
        held.close()
        wait_until(lambda: open_files(serving) <= before)
        assert get(f"{serving.url}/jobs/big.json.gz", token) == (200, timeline)


def test_a_malformed_request_gets_an_error_and_harms_no_other(tmp_path):
    with service(tmp_path) as serving:
        for sent, code in [
            (b"\r\n\r\n", 400),
            (b"GET\r\n\r\n", 400),
            (b"GET /healthz\r\n\r\n", 400),
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
            (b"GET /healthz HTTP/1.1\r\nA: " + b"a" * 50_000 + b"\r\n\r\n", 400),
            (bytes(20_000), 400),
            (b"GET /" + b"a" * 8000 + b" HTTP/1.1\r\n\r\n", 404),
            (b"GET /metrics HTTP/1.1\r\nAuthorization:\r\n:\r\nx\r\n\r\n", 401),
            (b"POST /healthz HTTP/1.1\r\nContent-Length: 90000\r\n\r\n" + bytes(90_000), 405),
            (b"GET /livez HTTP/1.1\r\n\r\n", 200),
        ]:
            with connect(serving) as connection:
                connection.sendall(sent)
                assert reply_on(connection).status == code, sent[:40]
        with connect(serving) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        with connect(serving) as connection, connection.makefile("rb") as stream:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for byte in b"HEAD /healthz HTTP/1.1\r\n\r\n":
                connection.sendall(bytes([byte]))
            head = stream.read()
        assert head.startswith(b"HTTP/1.1 200 OK\r\n") and head.endswith(b"\r\n\r\n")


def test_health_fails_while_there_is_no_descriptor_for_an_agent(tmp_path):
    with limited_service(tmp_path) as serving:
        limit = open_files(serving) + 8
        resource.prlimit(serving.pid, resource.RLIMIT_NOFILE, (limit, OPEN_FILES))
        wait_until(lambda: get(f"{serving.url}/healthz")[0] == 503)
        assert b"open files" in get(f"{serving.url}/healthz")[1]
        assert get(f"{serving.url}/livez")[0] == 200
        resource.prlimit(serving.pid, resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
        wait_until(lambda: get(f"{serving.url}/healthz")[0] == 200)


def test_health_fails_while_the_disk_is_full(tmp_path):
    need_program("curl")
    script = """
        mkdir disk; mount -t tmpfs -o size=4m disk disk
        collector serve --dir disk/jobs 2>log & service=$!
        await() {
          until curl -s --noproxy '*' -w ' %{http_code}' localhost:7318/$1 | xargs | grep $2; do
            sleep 0.05
          done
        }
        await healthz 200
        cat /dev/zero >disk/other 2>/dev/null || true
        await healthz 503; await livez 200
        rm disk/other
        await healthz 200
        kill $service; wait $service"""
    lines = on_rig(script, tmp_path, ["--nodes", "1"]).stdout.splitlines()
    assert "No space left on device" in lines.pop(1) and lines == ["ok 200"] * 3
