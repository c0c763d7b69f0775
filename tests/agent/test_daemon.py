"""gpuagent --daemon, with plain processes for pods. test_kubernetes.py has real containers."""

import json
import os
import shutil
import signal
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from harness import (
    BUILD,
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    TIMEOUT_S,
    Timeline,
    need,
    report_of,
    run,
    start,
    wait_until,
)

PROBE = "libclustertrace_probe.so"
TOKEN = {"CLUSTERTRACE_TOKEN": "a-token-for-this-test"}


class Host:
    def __init__(self, directory, stack):
        self.directory, self.stack = directory, stack
        self.home, self.log = directory / "home", directory / "log"
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.address = f"127.0.0.1:{spare.getsockname()[1]}"

    def start(self, command, env, **options):
        process = self.stack.enter_context(start(command, self.directory, env, **options))
        self.stack.callback(process.kill)
        return process

    def collector(self):
        options = ["--dir", "jobs", "--listen", self.address, "--http", "off"]
        with (self.directory / "collector.log").open("a") as log:
            return self.start([COLLECTOR, "serve", *options], TOKEN, stderr=log)

    def daemon_words(self, *options, program=GPUAGENT):
        places = ["--dir", self.home, "--spool", "spool", "--collector", self.address]
        return [program, "--daemon", *places, "--linger=0", "--no-samples", *options]

    def daemon(self, *options, program=GPUAGENT, name="node"):
        with self.log.open("a") as log:
            words = self.daemon_words(*options, program=program)
            process = self.start(words, TOKEN | {"CLUSTERTRACE_HOST": name}, stderr=log)
        wait_until(lambda: self.check().returncode == 0 or process.poll() is not None)
        assert process.poll() is None, self.log.read_text()
        return process

    def check(self):
        return run([GPUAGENT, "--daemon", "--check", "--dir", self.home], check=False)

    def pod(self, name):
        (self.home / "pods" / name).mkdir(parents=True, exist_ok=True)
        return self.home / "pods" / name

    def variables(self, job, pod=None):
        return {
            "CLUSTERTRACE_JOB": job,
            "RANK": 0,
            "WORLD_SIZE": 1,
            "CLUSTERTRACE_DIR": self.pod(pod or job),
            "CLUSTERTRACE_RING_BYTES": 1 << 20,
            "NVTX_INJECTION64_PATH": BUILD / "lib" / PROBE,
        }

    def run_job(self, job, ranges, pod=None):
        run([need(PROGRAMS / "nvtx_cases"), "many", ranges], env=self.variables(job, pod))

    def hold_job(self, job, pod=None, **env):
        """When its input closes, 100 ranges follow its first two."""
        words = [need(PROGRAMS / "nvtx_cases"), "held", 100]
        process = self.start(words, self.variables(job, pod) | env)
        assert process.stdout.readline() == "holding\n"
        return process

    def await_events(self, job, count=2):
        def have_arrived():
            store = self.directory / f"jobs/{job}.store"
            done = run([COLLECTOR, "report", store, "--format=json"], check=False)
            return done.returncode == 0 and json.loads(done.stdout)["ranks"][0]["events"] == count

        wait_until(have_arrived)

    def await_log(self, text):
        wait_until(lambda: text in self.log.read_text())

    def node_agents(self, job=""):
        pattern = f"--node-agent .* {self.home}/jobs/{job}"
        return [int(pid) for pid in run(["pgrep", "-f", "--", pattern], check=False).stdout.split()]

    def names(self, job):
        path = self.directory / f"jobs/{job}.json.gz"
        wait_until(path.exists)
        assert [(rank["end"], rank["lost"]) for rank in report_of(path)["ranks"]] == [("exit", 0)]
        return [event["name"] for event in Timeline(path).slices()]

    def assert_finishes_whole(self, process, job):
        process.communicate(timeout=TIMEOUT_S)
        assert self.names(job) == ["before", "held", *["work"] * 100]


@pytest.fixture
def host(tmp_path):
    with ExitStack() as stack:
        made = Host(tmp_path, stack)
        yield made
    # They are detached, but were started for this test's directory.
    for pid in made.node_agents():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    for log in tmp_path.glob("*log"):
        print(log.read_text())


def stop(daemon):
    daemon.terminate()
    assert daemon.wait(TIMEOUT_S) == 0


@pytest.mark.parametrize(
    ("library", "cause"), [("broken", "cannot load NVML"), ("standin", "NVML finds no driver")]
)
def test_missing_nvml_is_reported(host, tmp_path, library, cause):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libnvidia-ml.so.1").touch()
    folder = BUILD / "tests/lib/nvml-new" if library == "standin" else tmp_path / "lib"
    env = TOKEN | {"LD_LIBRARY_PATH": folder, "STANDIN_NVML_FAIL": "nvmlInit_v2=9"}
    host.collector()
    with host.log.open("a") as log:
        host.start(
            [word for word in host.daemon_words() if word != "--no-samples"], env, stderr=log
        )
    host.await_log("serving")
    assert ("warning: no GPU samples" in host.log.read_text()) == (library == "broken")
    host.hold_job("job")
    host.await_events("job")

    def gpu_notes():
        notes = report_of(tmp_path / "jobs/job.store")["notes"]
        return [note["text"] for note in notes if "no GPU samples" in note["text"]]

    (note,) = wait_until(gpu_notes)
    assert cause in note


def test_jobs_from_before_and_after_its_start_are_traced_and_leave_nothing(host):
    host.run_job("early", 3)
    host.collector()
    host.daemon()
    host.run_job("late", 5)

    assert host.names("early") == ["work"] * 3
    assert host.names("late") == ["work"] * 5
    host.await_log("job early: ended")
    host.await_log("job late: ended")
    wait_until(lambda: not host.node_agents())
    assert [path.name for path in host.home.glob("[jp]o*s/**/*") if path.is_file()] == [".alive"]
    assert not list((host.directory / "spool").iterdir())
    assert "warning" not in host.log.read_text()


def test_a_later_process_joins_its_job_while_that_lingers(host):
    host.collector()
    daemon = host.daemon("--linger=1h")
    host.run_job("twice", 3)
    host.await_log("job twice: began")
    wait_until(lambda: not list(host.home.rglob("*.ring")))
    host.run_job("twice", 4, pod="another")
    stop(daemon)

    assert host.names("twice") == ["work"] * 7


def test_what_is_no_proper_ring_is_refused_and_harms_nothing(host):
    host.run_job("the-name", 1, pod="source")
    (source,) = host.pod("source").iterdir()
    ring = source.read_bytes()
    outside = source.rename(host.directory / "outside")

    def named(name):
        at = ring.index(b"the-name")
        return lambda path: path.write_bytes(ring[:at] + name + ring[at + len(name) :])

    cases = {
        "link": (lambda path: path.symlink_to(outside), "not a regular file"),
        "fifo": (os.mkfifo, "not a regular file"),
        "folder": (Path.mkdir, "not a regular file"),
        "short": (lambda path: path.write_bytes(ring[:20]), "not a ring"),
        "newer": (lambda path: path.write_bytes(ring[:8] + b"\x63" + ring[9:]), "version 99"),
        "climbing": (named(b"a/../../../out\0"), "no usable name"),
        "parent": (named(b"..\0"), "no usable name"),
        "empty": (named(b"\0"), "no usable name"),
        "endless": (named(b"x" * 200), "no usable name"),
    }
    for pod, (make, _) in cases.items():
        make(host.pod(pod) / "\x1b[2J.ring")
    (host.directory / "elsewhere").mkdir()
    shutil.copy(outside, host.directory / "elsewhere/a.ring")
    (host.home / "pods/linked").symlink_to(host.directory / "elsewhere")
    host.collector()
    host.daemon()
    host.run_job("good", 2)

    assert host.names("good") == ["work"] * 2
    log = host.log.read_text()
    for pod, (_, reason) in cases.items():
        (line,) = (line for line in log.splitlines() if f"pod {pod}:" in line)
        assert "\\x1b[2J.ring is refused" in line
        assert reason in line
    assert log.count("began") == 1
    assert outside.read_bytes() == (host.directory / "elsewhere/a.ring").read_bytes() == ring


def test_a_ring_that_is_cut_short_under_its_reader_costs_no_other_job(host):
    host.collector()
    host.daemon()
    good, bad = host.hold_job("good"), host.hold_job("bad")
    host.await_events("bad")
    os.truncate(next(host.home.glob("jobs/bad/*/*.ring")), 0)
    bad.kill()

    host.await_log("job bad: ended")
    host.assert_finishes_whole(good, "good")


def test_a_job_past_the_limit_waits_for_a_place(host):
    host.collector()
    host.daemon("--max-jobs=1")
    first = host.hold_job("first")
    host.await_log("job first: began")
    host.run_job("second", 4)
    host.await_log("has to wait: this host has 1 job already; raise --max-jobs")

    assert "job second" not in host.log.read_text()
    host.assert_finishes_whole(first, "first")
    assert host.names("second") == ["work"] * 4


def test_one_pod_cannot_take_every_place(host):
    for number in range(10):
        host.hold_job(f"greedy{number}", pod="greedy")
    host.collector()
    host.daemon("--max-jobs=9")
    host.run_job("modest", 1)

    assert host.names("modest") == ["work"]
    assert host.log.read_text().count("job greedy") == 8
    assert "give its processes one CLUSTERTRACE_JOB" in host.log.read_text()


def test_a_node_agent_that_dies_gets_a_successor(host):
    host.collector()
    host.daemon()
    job = host.hold_job("job")
    host.await_events("job")
    (agent,) = host.node_agents("job")
    os.kill(agent, signal.SIGKILL)

    host.await_log("its node agent has died")
    host.assert_finishes_whole(job, "job")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_the_next_daemon_takes_up_a_running_job(host, how):
    host.collector()
    old = host.daemon()
    job = host.hold_job("job")
    host.await_events("job")
    old.send_signal(how)
    old.wait(TIMEOUT_S)
    wait_until(lambda: not host.node_agents())

    assert "no daemon serves" in host.check().stderr
    host.daemon()
    host.assert_finishes_whole(job, "job")


def test_a_job_goes_on_under_a_daemon_with_another_host_name(host):
    host.collector()
    old = host.daemon()
    job = host.hold_job("job")
    host.await_events("job")
    stop(old)
    host.daemon(name="renamed")
    job.communicate(timeout=TIMEOUT_S)

    host.await_events("job", 102)


def test_what_no_collector_took_before_the_stop_is_delivered_by_the_next_daemon(host):
    old = host.daemon("--stop-wait=0")
    host.run_job("job", 6)
    host.await_log("job job: began")
    wait_until(lambda: not list(host.home.rglob("*.ring")))
    stop(old)
    # As the end of its container does.
    for agent in host.node_agents():
        os.kill(agent, signal.SIGKILL)

    assert "not all delivered" in host.log.read_text()
    host.collector()
    host.daemon()
    assert host.names("job") == ["work"] * 6


def test_an_upgrade_replaces_the_probe_but_alters_none_that_is_in_use(host):
    newer = host.directory / "newer"
    for folder in ("bin", "lib/clustertrace/python/package"):
        (newer / folder).mkdir(parents=True)
    shutil.copy(GPUAGENT, newer / "bin")
    probe, built = host.home / "probe" / PROBE, (BUILD / "lib" / PROBE).read_bytes()
    (newer / "lib" / PROBE).write_bytes(built + b"newer")
    (newer / "lib/clustertrace/python/package/hook.py").write_text("pass")
    host.collector()
    stop(host.daemon())
    job = host.hold_job("job", NVTX_INJECTION64_PATH=probe)

    with probe.open("rb") as in_use:
        stop(host.daemon())
        assert probe.stat().st_ino == os.fstat(in_use.fileno()).st_ino
        host.daemon(program=newer / "bin/gpuagent")
        assert in_use.read() == built
    assert probe.read_bytes() == built + b"newer"
    assert (host.home / "probe/clustertrace/python/package/hook.py").read_text() == "pass"
    host.assert_finishes_whole(job, "job")


def test_only_a_pods_directory_that_is_long_unused_is_removed(host):
    host.run_job("waiting", 2)
    for name in ("waiting", "old"):
        os.utime(host.pod(name), (0, 0))
    os.utime(host.pod("dormant"), (time.time() - 86400,) * 2)
    host.pod("new")
    host.collector()
    host.daemon()
    wait_until(lambda: not (host.home / "pods/old").exists())
    host.run_job("woken", 1, pod="dormant")

    assert {path.name for path in (host.home / "pods").iterdir()} == {"new", "waiting", "dormant"}
    assert host.names("waiting") == ["work"] * 2
    assert host.names("woken") == ["work"]


def test_a_second_daemon_is_refused(host):
    host.daemon()
    done = run(host.daemon_words(), host.directory, TOKEN, check=False)

    assert done.returncode == 1
    assert "another daemon serves" in done.stderr
    assert host.check().returncode == 0


def test_a_directory_that_another_user_has_prepared_is_refused(host):
    if os.geteuid() != 0:
        pytest.skip("giving a directory away takes root")
    (host.home / "probe").mkdir(parents=True)
    os.chown(host.home / "probe", 1234, 0)
    done = run(host.daemon_words(), host.directory, TOKEN, check=False)

    assert done.returncode == 1
    assert "probe belongs to user 1234" in done.stderr
    assert not list((host.home / "probe").iterdir())


@pytest.mark.parametrize(
    ("words", "env", "message"),
    [
        ([], TOKEN, "name the collector"),
        (["--collector=127.0.0.1"], {}, "set CLUSTERTRACE_TOKEN"),
        (["--collector=127.0.0.1:x"], TOKEN, "127.0.0.1:x"),
        (["--collector=127.0.0.1", "--tls-ca=absent.pem"], TOKEN, "absent.pem"),
        (["--max-jobs=0"], TOKEN, "at least 1"),
        (["./train"], TOKEN, "runs no command"),
    ],
)
def test_wrong_usage_is_explained_before_anything_is_made(tmp_path, words, env, message):
    done = run([GPUAGENT, "--daemon", "--dir=home", *words], tmp_path, env, check=False)

    assert done.returncode == 2
    assert message in done.stderr
    assert not list(tmp_path.iterdir())


def test_after_its_home_is_removed_a_job_goes_on_and_the_next_is_served(host):
    host.collector()
    host.daemon()
    process = host.hold_job("first")
    host.await_events("first")
    shutil.rmtree(host.home)
    host.await_log("has been recreated")
    host.run_job("second", 5)
    assert host.names("second") == ["work"] * 5 and (host.home / "probe" / PROBE).exists()
    host.assert_finishes_whole(process, "first")
