"""collector view, with a script for a browser. Nothing here leaves loopback."""

import http.client
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from foreign_traces import Job
from harness import COLLECTOR, TIMELINE, TIMEOUT_S, report_of, run, start, trace, wait_until
from live import logged, wait_for_line

PERFETTO = "https://ui.perfetto.dev"
NOBODY = 65534


@dataclass
class Served:
    process: subprocess.Popen
    address: str
    port: int
    path: str
    said: str

    def ask(self, path=None, method="GET", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_S)
        connection.request(method, path or self.path, headers=headers)
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response


@contextmanager
def viewing(directory, *arguments, **env):
    browser = directory / "browser"
    browser.write_text('#!/bin/sh\necho "$@" >"$0.tmp" && mv "$0.tmp" "$0.opened"\n')
    browser.chmod(0o755)
    log = directory / "view.log"
    with log.open("w") as stderr:
        command = [COLLECTOR, "view", *arguments]
        process = start(command, directory, {"BROWSER": browser} | env, stderr=stderr)
    try:
        address = process.stdout.readline().strip()
        assert address, log.read_text()
        port, path = re.search(r"serving http://127.0.0.1:(\d+)(\S+)", log.read_text()).groups()
        yield Served(process, address, int(port), path, log.read_text())
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT_S) == 0
    finally:
        process.kill()
        process.communicate()


@pytest.fixture
def job(tmp_path):
    run([COLLECTOR, "merge", Job().save(tmp_path / "in")], tmp_path)
    return tmp_path


@pytest.fixture
def served(job):
    with viewing(job, "--port", "0") as server:
        yield server


def hold_perfettos_port():
    try:
        return socket.create_server(("127.0.0.1", 9001))
    except OSError:
        return pytest.skip("port 9001 is in use")


def test_the_browser_is_sent_to_perfetto_and_the_timeline_is_served_as_it_is(job):
    hold_perfettos_port().close()
    with viewing(job, BROWSER=f"absent-browser:{job}/browser --tab %s --new") as server:
        assert server.address == f"{PERFETTO}/#!/?url=http://127.0.0.1:9001{server.path}"
        wait_until((job / "browser.opened").exists)
        assert (job / "browser.opened").read_text() == f"--tab {server.address} --new\n"
        assert "ssh -N -L 9001:127.0.0.1:9001 " in server.said
        for _ in range(2):
            response = server.ask(Origin=PERFETTO)
            assert response.body == (job / TIMELINE).read_bytes()
            assert response.getheader("Access-Control-Allow-Origin") == PERFETTO


def test_when_the_port_is_taken_ssh_can_forward_another(job):
    with hold_perfettos_port(), viewing(job) as server:
        assert "warning: port 9001 is in use" in server.said
        assert f"-L 9001:127.0.0.1:{server.port} " in server.said
        assert "open this in your browser" in server.said
        assert server.ask(Host="127.0.0.1:9001").status == 200


def test_no_browser_only_prints_the_address(job):
    hold_perfettos_port().close()
    with viewing(job, "--no-browser") as server:
        assert "open this in your browser" in server.said


def test_it_listens_on_loopback_alone(served):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = [row[1] for row in rows if row[3] == "0A" and row[1][9:] == f"{served.port:04X}"]
    assert listening == [f"0100007F:{served.port:04X}"]


def test_other_paths_sites_and_methods_get_nothing(served):
    secret = served.path.split("/")[1]
    wrong = [
        "/",
        f"/{TIMELINE}",
        f"/{secret}/",
        f"/{secret}/../view.log",
        f"/{'0' * 32}/{TIMELINE}",
    ]
    refused = [(served.ask(path), 404) for path in wrong]
    refused += [(served.ask("/status", "POST"), 404), (served.ask(method="POST"), 405)]
    refused += [(served.ask(Origin=o), 403) for o in ("null", f"{PERFETTO}.example")]
    refused += [(served.ask(Host="rebound.example"), 403)]
    for response, status in refused:
        assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (
            status,
            None,
        )
        assert len(response.body) < 300
    preflight = served.ask(method="OPTIONS", Origin=PERFETTO)
    assert (preflight.status, preflight.body) == (200, b"")
    assert preflight.getheader("Access-Control-Allow-Private-Network") == "true"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_who_knows_the_address_is_refused(served):
    script = f"""import http.client
connection = http.client.HTTPConnection("127.0.0.1", {served.port})
connection.request("GET", "{served.path}")
print(connection.getresponse().status)"""

    def status(user):
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, user=user, cwd="/", timeout=TIMEOUT_S).strip()

    assert (status(NOBODY), status(0)) == (b"403", b"200")


def test_a_download_that_is_broken_off_does_not_end_it(job):
    (job / "big.pftrace").write_bytes(b"\n" + bytes(30 << 20))
    with viewing(job, "big.pftrace", "--port", "0") as server:
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(f"GET {server.path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert connection.recv(12) == b"HTTP/1.1 200"
        assert server.ask().body == (job / "big.pftrace").read_bytes()


def test_idle_connections_neither_keep_the_browser_out_nor_flood_the_log(job):
    limited = ["prlimit", "--nofile=64", COLLECTOR, "view", "--no-browser", "--port=0"]
    with logged(limited, job, "view") as process, ExitStack() as held:
        port, path = wait_for_line(process, r"serving http://127.0.0.1:(\d+)(\S+)").groups()
        wait_for_line(process, "in your browser:\n")
        said = process.said()
        for _ in range(100):
            held.enter_context(socket.create_connection(("127.0.0.1", port), TIMEOUT_S))
        browser = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
        held.callback(browser.close)
        browser.request("GET", path)
        assert browser.getresponse().read() == (job / TIMELINE).read_bytes()
        assert process.said() == said


@pytest.mark.parametrize(
    "arguments", [["in"], [TIMELINE, "--ranks", "1"], ["job/cluster_trace.store"]]
)
def test_anything_else_is_merged_first_and_leaves_no_file(job, arguments):
    (job / "job").mkdir()
    (job / "temporary").mkdir()
    if "store" in arguments[0]:
        trace(job / "job", ["true"])
    with viewing(job, *arguments, "--port", "0", TMPDIR=job / "temporary") as server:
        assert server.path.endswith(".pftrace")
        assert not list((job / "temporary").iterdir())
        (job / "fetched").write_bytes(server.ask().body)
    assert report_of(job / "fetched") == report_of(job / arguments[0], options=arguments[1:])


def test_perfetto_is_told_to_zoom_in_on_a_time(job):
    with viewing(job, "--port", "0", "--at", "0.001234s", "--for", "2ms") as server:
        assert server.address.endswith(f"{server.path}&visStart=1234000&visEnd=3234000")


def test_a_copy_of_perfetto_of_ones_own_takes_its_place(job):
    with viewing(job, "--port", "0", "--ui", "http://localhost:10000/ui") as server:
        assert server.address.startswith("http://localhost:10000/ui/#!/?url=")
        assert server.ask(Origin="http://localhost:10000").status == 200
        assert server.ask(Origin=PERFETTO).status == 403


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "there is no cluster_trace.json.gz here"),
        (["absent.json"], 1, "cannot read absent.json"),
        (["x", "--port", "70000"], 2, "at most 65535"),
        (["x", "--for", "1s"], 2, "needs --at"),
        (["x", "--ui", "file:///x"], 2, "--ui takes an address"),
    ],
)
def test_a_wrong_request_is_refused(tmp_path, arguments, status, message):
    done = run([COLLECTOR, "view", *arguments], tmp_path, {"BROWSER": "false"}, check=False)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
