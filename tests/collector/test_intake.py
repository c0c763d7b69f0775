"""What a collector acknowledges, and when it takes a job to have ended."""

import queue
import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from harness import (
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    TIMELINE,
    TIMEOUT_S,
    Timeline,
    need,
    need_program,
    on_rig,
    report_of,
    run,
    wait_until,
)
from keys import channel_to, headers_of, need_grpc
from live import (
    TOKEN,
    get,
    holding,
    logged,
    payloads,
    read_only_token,
    service,
    status,
    wait_for_job,
    wait_for_line,
)
from serving import STORE, collector
from wire import field, fields, fixed, greeting

EXIT, SIGNAL = 1, 2
DURABLE, IS_QUIET, CAPTURE = 1, 5, 6


def launch(number, rank=0, size=0, is_launcher=False, end=0):
    told = field(2, rank) + field(3, size) + field(5, end) + field(8, int(is_launcher))
    return field(10, fixed(1, number) + told)


def worker(number, launcher, rank, size, attempt=0, end=0):
    told = field(5, 2 * rank) + field(6, size) + field(7, attempt) + field(8, end)
    return field(11, fixed(1, number) + fixed(2, launcher) + told)


def batch(stream, number, idle):
    head = greeting("job", stream=stream) + field(4, number) + field(9, int(idle))
    return head + field(5, f"host{stream}") + fixed(6, stream)


class Agent:
    """An upload whose batches the test composes."""

    def __init__(self, channel, token, stream):
        self.stream, self.number, self.outbox = stream, 0, queue.SimpleQueue()
        upload = channel.stream_stream("/ct.Collector/Upload")
        self.receipts = upload(iter(self.outbox.get, None), TIMEOUT_S, headers_of(token))

    def post(self, *parts, idle=False):
        self.number += 1
        self.outbox.put(batch(self.stream, self.number, idle) + b"".join(parts))

    def receipt(self, fits=None):
        fits = fits or (lambda receipt: receipt.get(DURABLE) == self.number)
        return next(filter(fits, map(fields, self.receipts)))

    def send(self, *parts, **options):
        self.post(*parts, **options)
        return self.receipt()


@contextmanager
def agents(serving, count):
    with channel_to(serving) as line:
        made = [Agent(line, serving.token, stream) for stream in range(1, count + 1)]
        try:
            yield made
        finally:
            for agent in made:
                agent.outbox.put(None)


def counts(directory):
    (row,) = status(directory)["jobs"]
    return row["attempt"], row["world_size"], row["ranks"], row["ended_ranks"]


def test_under_a_launcher_the_ranks_are_its_processes_and_the_job_lasts_as_long_as_it(tmp_path):
    with collector(tmp_path) as serving, agents(serving, 2) as (a, b):
        left, right = launch(1, is_launcher=True), launch(2, rank=1, is_launcher=True)
        a.send(left, worker(10, 1, 0, 2), worker(11, 1, 0, 2))
        b.send(right, worker(20, 2, 1, 2))
        assert CAPTURE not in a.send(left, worker(11, 1, 0, 2, end=SIGNAL))
        assert counts(tmp_path) == (0, 2, 2, 0)

        b.send(right, worker(20, 2, 1, 2, end=SIGNAL))
        # Capture 1 recalls the latest, and waits 0.5 s for the GPUs: a sint64 is stored doubled.
        order = fields(a.receipt(lambda receipt: CAPTURE in receipt)[CAPTURE])
        assert order == {1: 1, 4: 1, 5: 2 * 500_000_000}
        assert IS_QUIET not in a.send(left, worker(10, 1, 0, 2, end=EXIT))
        assert counts(tmp_path) == (0, 2, 2, 2)

        a.send(left, worker(12, 1, 0, 2, attempt=1))
        assert counts(tmp_path) == (1, 2, 1, 0)
        b.send(launch(2, 1, 0, True, EXIT), worker(21, 2, 1, 2, attempt=1, end=EXIT), idle=True)
        a.send(launch(1, 0, 0, True, EXIT), worker(12, 1, 0, 2, attempt=1, end=EXIT), idle=True)
        assert serving.wait() == 0
    ranks = report_of(tmp_path / TIMELINE)["ranks"]
    assert [(row["attempt"], row["end"]) for row in ranks] == [(1, "exit")] * 2


def test_a_late_node_that_ends_before_the_restart_is_heard_of_still_counts(tmp_path):
    with collector(tmp_path) as serving, agents(serving, 2) as (a, b):
        left = launch(1, is_launcher=True)
        a.send(left, worker(10, 1, 0, 1, end=EXIT))
        b.send(launch(2, 1, 0, True, EXIT), worker(20, 2, 1, 2, end=EXIT), idle=True)
        a.send(left, worker(11, 1, 0, 2, attempt=1))
        assert counts(tmp_path) == (1, 2, 2, 1)
        a.send(launch(1, 0, 0, True, EXIT), worker(11, 1, 0, 2, attempt=1, end=EXIT), idle=True)
        assert serving.wait() == 0


def test_a_job_of_a_thousand_nodes_is_listed_and_ends_with_the_last(tmp_path):
    count, headers = 1024, headers_of(TOKEN)
    with (
        service(tmp_path, "--lost-after=1h") as serving,
        channel_to(serving) as line,
    ):

        def send(rank, number, end):
            message = batch(rank + 1, number, end) + launch(rank + 1, rank, count, end=end)
            list(line.unary_stream("/ct.Collector/Upload")(message, TIMEOUT_S, headers))

        for rank in range(count - 1):
            send(rank, 1, EXIT)
        wait_for_job(tmp_path, serving.env, state="waiting", ended_ranks=count - 1)
        send(count - 1, 1, 0)
        nodes = status(tmp_path, serving.env)["nodes"]
        assert [row["host"] for row in nodes] == [f"host{k + 1}" for k in range(count)]
        send(count - 1, 2, EXIT)
        wait_for_job(tmp_path, serving.env, state="finished")
        metrics = get(f"{serving.url}/metrics", read_only_token())[1]
        assert metrics.count(b"\nclustertrace_host_events_total") == count
    assert [row["end"] for row in report_of(serving.jobs / "job.json.gz")["ranks"]] == [
        "exit"
    ] * count


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (field(5, "h" * 256), "host names of at most 255 bytes"),
        (field(9, 3), "only from node agents"),
        (fixed(3, 99), "one stream in one upload"),
        (field(2, "other"), "one stream in one upload"),
    ],
    ids=["long host", "as a collector", "another stream", "another job"],
)
def test_a_batch_that_no_agent_makes_is_refused_and_not_stored(tmp_path, part, words):
    with collector(tmp_path) as serving, agents(serving, 1) as (agent,):
        agent.send(launch(1, 0, 1))
        (segment,) = (tmp_path / STORE).glob("*.seg")
        before = segment.read_bytes()
        with pytest.raises(need_grpc().RpcError, match=words):
            agent.send(part)
        assert segment.read_bytes() == before and serving.poll() is None


def test_what_a_failed_synchronisation_may_have_lost_is_asked_for_again(tmp_path):
    strace = [need_program("strace"), "-fqqo", "calls", "-e", "trace=fdatasync,truncate"]
    if run([*strace, "true"], tmp_path, check=False).returncode:
        pytest.skip("strace cannot trace here")
    fail = ["-e", "inject=fdatasync:error=EIO:when=2..3"]
    command = [*strace, *fail, COLLECTOR, "--listen=127.0.0.1:0"]
    with logged(command, tmp_path, "collector", {"ASAN_OPTIONS": "detect_leaks=0"}) as serving:
        wait_for_line(serving, "waiting for a job")
        with holding(tmp_path, {}, 30000) as job:
            wait_for_line(serving, "Input/output error; the nodes keep their events")
            job.communicate()
        assert serving.wait() == 0 and "takes events again" in serving.said()
    assert " truncate(" in (tmp_path / "calls").read_text()
    assert payloads(Timeline(tmp_path / TIMELINE)) == list(range(30000))
    assert "missing" not in serving.said() and "damage" not in serving.said()


def test_a_disk_that_the_job_itself_fills_is_trimmed_and_every_loss_is_counted(tmp_path):
    script = f"""
        mkdir disk; mount -t tmpfs -o size=512k disk disk
        collector --out disk/{TIMELINE} --listen 127.0.0.1:0 --linger 0 2>log & collector=$!
        until [ -e clustertrace.contact ]; do sleep 0.01; done
        gpuagent --delivery-wait 5m sh -c '
          until grep -q "takes events again" log; do
            {need(PROGRAMS / "nvtx_cases")} held 20000 </dev/null; sleep 0.1
          done' >rounds
        wait $collector || true
        cp -a disk/{STORE} ."""
    on_rig(script, tmp_path, ["--nodes", "1"])
    (row,) = report_of(tmp_path / STORE)["ranks"]
    assert row["end"] == "exit" and row["events"] and row["lost"]
    assert row["events"] + row["lost"] == 20002 * (tmp_path / "rounds").read_text().count("holding")
    assert "No space left on device" in (tmp_path / "log").read_text()


def test_a_collector_that_listened_on_one_address_resumes_on_another_host(tmp_path):
    script = f"""
        on node1 'echo $$ >pid; exec collector --out {TIMELINE} --listen 10.77.0.1:7400' &
        until [ -e clustertrace.contact ]; do sleep 0.01; done
        mkfifo input
        on node3 gpuagent {need(PROGRAMS / "nvtx_cases")} held 50 <input & job=$!
        exec 3>input
        until collector status 2>&1 | grep -q 'node3 *running'; do sleep 0.05; done
        kill -KILL $(cat pid)
        until flock -n {STORE}/lock true; do sleep 0.01; done
        on node2 collector --out {TIMELINE} 3>&- & collector=$!
        until collector status 2>&1 | grep -q 'node3 *running'; do sleep 0.05; done
        cat clustertrace.contact.* | grep addresses
        exec 3>&-; wait $job; wait $collector"""
    done = on_rig(script, tmp_path, ["--nodes", "3"])
    assert "10.77.0.2:7400" in done.stdout and "resuming the unfinished job" in done.stderr
    assert payloads(Timeline(tmp_path / TIMELINE)) == list(range(50))
    assert not list(tmp_path.glob("clustertrace.contact*"))


def test_further_signals_while_it_writes_leave_the_timeline_whole(tmp_path):
    held = f"{need(PROGRAMS / 'nvtx_cases')} held 100000 </dev/null; cat"
    with ExitStack() as stack:
        serving = stack.enter_context(collector(tmp_path))
        job = stack.enter_context(logged([GPUAGENT, "sh", "-c", held], tmp_path, "job"))
        wait_for_job(tmp_path, state="running", ranks=1)
        wait_until(lambda: report_of(tmp_path / STORE)["ranks"][0]["events"] == 100002)
        while serving.poll() is None:
            for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
                serving.send_signal(number)
            time.sleep(0.01)
        job.communicate()
    assert serving.returncode == 0 and not list(tmp_path.glob(".*"))
    assert report_of(tmp_path / TIMELINE)["ranks"][0]["events"] == 100002
