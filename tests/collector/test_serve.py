"""`collector serve`, with `status` and `download`."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from harness import (
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    ROOT,
    Timeline,
    lines_starting,
    need,
    need_program,
    on_rig,
    report_of,
    run,
    start,
)
from live import (
    LIVE_JOB,
    TOKEN,
    at_least,
    get,
    holding,
    payloads,
    read_only_token,
    service,
    status,
    wait_for_job,
    wait_for_line,
)


def named(serving, job):
    return serving.env | {"CLUSTERTRACE_JOB": job}


def run_job(directory, serving, job, ranges=3):
    return run(
        [GPUAGENT, need(PROGRAMS / "nvtx_cases"), "held", ranges], directory, named(serving, job)
    )


def visible(directory):
    return sorted(path.name for path in directory.iterdir() if not path.name.startswith("."))


def samples(text):
    """As Prometheus's own client library parses them."""
    parser = pytest.importorskip("prometheus_client.parser", reason="its parser is not installed")
    found = [s for family in parser.text_string_to_metric_families(text) for s in family.samples]
    assert len({(s.name, *sorted(s.labels.items())) for s in found}) == len(found)
    return found


def value(found, name, **labels):
    (sample,) = (
        s for s in found if s.name == f"clustertrace_{name}" and labels.items() <= s.labels.items()
    )
    return sample.value


def test_jobs_that_run_at_once_each_get_their_own_store_and_timeline(tmp_path):
    with (
        service(tmp_path) as serving,
        holding(tmp_path, named(serving, "a"), 100) as a,
        holding(tmp_path, named(serving, "b"), 200) as b,
    ):
        b.communicate()
        assert f"wrote {serving.jobs}/b.json.gz" in b.said()
        assert len(lines_starting("warning:", b.said())) <= 1
        rows = status(tmp_path, serving.env)["jobs"]
        assert [(row["job"], row["state"], row["lost"]) for row in rows] == [
            ("a", "running", 0),
            ("b", "finished", 0),
        ]
        assert rows[1]["timeline_bytes"] == (serving.jobs / "b.json.gz").stat().st_size
        a.communicate()
    assert visible(serving.jobs) == ["a.json.gz", "a.store", "b.json.gz", "b.store"]
    for job, count in ("a", 100), ("b", 200):
        assert payloads(Timeline(serving.jobs / f"{job}.json.gz")) == list(range(count))
    assert not [
        p for p in serving.jobs.rglob("*") if p.is_file() and TOKEN.encode() in p.read_bytes()
    ]


def test_a_name_that_comes_again_moves_the_earlier_run_and_its_captures_aside(tmp_path):
    with service(tmp_path) as serving:
        with holding(tmp_path, named(serving, "a"), 5) as job:
            run([COLLECTOR, "capture", "--duration=10ms"], tmp_path, serving.env)
            job.communicate()
        run_job(tmp_path, serving, "a", 7)
    assert visible(serving.jobs) == [
        *("a.1.capture1.json.gz", "a.1.json.gz", "a.1.store"),
        *("a.json.gz", "a.store"),
    ]
    assert payloads(Timeline(serving.jobs / "a.1.json.gz")) == list(range(5))
    assert payloads(Timeline(serving.jobs / "a.json.gz")) == list(range(7))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_restarted_service_resumes_its_jobs(tmp_path, number):
    with service(tmp_path) as first, holding(tmp_path, named(first, "a"), 20000) as job:
        first.send_signal(number)
        assert first.wait() == (0 if number == signal.SIGTERM else -number)
        assert visible(first.jobs) == ["a.store"]
        with service(tmp_path, listen=first.address) as second:
            wait_for_job(tmp_path, second.env, job="a", state="running", events=at_least(2))
            job.communicate()
            wait_for_job(tmp_path, second.env, job="a", state="finished")
    assert visible(first.jobs) == ["a.json.gz", "a.store"]
    assert payloads(Timeline(first.jobs / "a.json.gz")) == list(range(20000))


def test_without_a_token_it_makes_one_and_keeps_it_and_jobs_find_it_by_the_contact_file(tmp_path):
    tokens = []
    for job in "ab":
        with service(tmp_path, env={"CLUSTERTRACE_TOKEN": ""}) as serving:
            tokens.append((tmp_path / "clustertrace.contact").read_text().splitlines()[1])
            run([GPUAGENT, "true"], tmp_path, {"CLUSTERTRACE_JOB": job})
            serving.terminate()
            serving.wait()
    assert tokens[0] == tokens[1] and len(tokens[0]) == len("token=") + 32
    assert visible(serving.jobs) == ["a.json.gz", "a.store", "b.json.gz", "b.store"]
    assert visible(tmp_path) == ["jobs", "serve.log"]


def test_no_job_name_leads_out_of_the_directory_or_hides_in_it(tmp_path):
    names = ["..", ".", ".lock", "-rf", "../../x"]
    with service(tmp_path) as serving:
        for name in names:
            run_job(tmp_path, serving, name)
        run([COLLECTOR, "download", "..", "-o", "dots.json.gz"], tmp_path, serving.env)
    assert len(visible(serving.jobs)) == 2 * len(names)
    assert all(name.startswith("job-") for name in visible(serving.jobs))
    assert report_of(tmp_path / "dots.json.gz")["job"] == ".."


# Its names hold 1.6 MB of random bits, which no compression can take out.
NOISY_JOB = """
import clustertrace, random
chance = random.Random(1)
for _ in range(200):
    clustertrace.mark(chance.randbytes(8000).hex())
"""


def test_a_timeline_is_downloaded_only_with_the_token(tmp_path):
    """The timeline is larger than one message of a download."""
    with service(tmp_path) as serving, holding(tmp_path, named(serving, "running")):
        env = named(serving, "a") | {"PYTHONPATH": ROOT / "python"}
        run([GPUAGENT, sys.executable, "-B", "-c", NOISY_JOB], tmp_path, env)
        timeline = (serving.jobs / "a.json.gz").read_bytes()
        assert len(timeline) > 1 << 20
        run([COLLECTOR, "download", "a"], tmp_path, serving.env)
        assert (tmp_path / "a.json.gz").read_bytes() == timeline
        assert get(f"{serving.url}/jobs/a.json.gz", read_only_token()) == (200, timeline)
        for path in "../a.json.gz", "%2e%2e/a.json.gz", "a.store/lock", "running.json.gz", "":
            assert get(f"{serving.url}/jobs/{path}", read_only_token())[0] == 404

        (tmp_path / "a.json.gz").write_text("another run")
        for arguments, env, words in [
            (["a"], {}, "is there already"),
            (["a", "-o", "b.json.gz"], {"CLUSTERTRACE_TOKEN": "wrong"}, "refused the token"),
            (["running"], {}, "has not finished"),
            (["absent"], {}, "no timeline of absent"),
        ]:
            done = run([COLLECTOR, "download", *arguments], tmp_path, serving.env | env, False)
            assert done.returncode == 1 and words in done.stderr
    assert [path.read_text() for path in tmp_path.glob("*.json.gz")] == ["another run"]


def test_an_authority_of_ones_own_serves_https_and_downloads(tmp_path):
    certify = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=c"]
    files = ["-keyout", "key", "-out", "cert", "-addext", "subjectAltName=IP:127.0.0.1"]
    run([need_program("openssl"), *certify, *files], tmp_path)
    with service(tmp_path, "--tls-cert=cert", "--tls-key=key") as serving:
        serving.env["CLUSTERTRACE_TLS_CA"] = tmp_path / "cert"
        run_job(tmp_path, serving, "a")
        curl = [need_program("curl"), "--noproxy", "*", "--fail", "--cacert", "cert", "-o", "copy"]
        url = serving.url.replace("http:", "https:") + "/jobs/a.json.gz"
        run([*curl, "-H", f"Authorization: Bearer {read_only_token()}", url], tmp_path)
        assert (tmp_path / "copy").read_bytes() == (serving.jobs / "a.json.gz").read_bytes()
        assert get(f"{serving.url}/healthz") == (200, b"ok\n")
        del serving.env["CLUSTERTRACE_TLS_CA"]
        assert status(tmp_path, serving.env) is None
        run([COLLECTOR, "download", "a", "--tls-ca=cert"], tmp_path, serving.env)
    assert payloads(Timeline(tmp_path / "a.json.gz")) == [0, 1, 2]


def test_a_host_name_stays_text_in_the_status_and_the_metrics(tmp_path):
    host = 'a"b\\c\n\033[2J{d}'
    with (
        service(tmp_path, "--private-metrics") as serving,
        holding(tmp_path, named(serving, "a") | {"CLUSTERTRACE_HOST": host}),
    ):
        text = run([COLLECTOR, "status"], tmp_path, serving.env).stdout
        assert get(f"{serving.url}/metrics")[0] == 401
        code, body = get(f"{serving.url}/metrics", read_only_token())
    shown = r'a"b\c\x0a\x1b[2J{d}'
    assert shown in text and "\033" not in text and code == 200
    assert value(samples(body.decode()), "host_events_total", job_name="a", host=shown) == 2


def test_watching_prints_the_status_again_and_again(tmp_path):
    with (
        service(tmp_path) as serving,
        start([COLLECTOR, "status", "--watch"], tmp_path, serving.env) as watching,
    ):
        assert any("has no job yet" in line for line in watching.stdout)
        run_job(tmp_path, serving, "latecomer")
        assert any("latecomer" in line for line in watching.stdout)
        watching.terminate()


def test_the_metrics_of_a_running_job_show_its_slow_link(tmp_path):
    script = f"""
        export CLUSTERTRACE_TOKEN=t OMPI_CLUSTERTRACE_TOKEN=t OMPI_CLUSTERTRACE_JOB=ring
        collector serve --dir jobs --measure-every 1s 2>log & service=$!
        until collector status >/dev/null 2>&1; do sleep 0.05; done
        mpirun -np 3 gpuagent --collector head {need(LIVE_JOB)} 1048576 & job=$!
        echo "Authorization: Bearer $(collector token --read-only)" >header
        until curl -s --noproxy '*' -H @header localhost:7318/metrics >metrics &&
              [ $(grep -c '^clustertrace_link_bandwidth.*measured' metrics) -ge 2 ]; do
          sleep 0.2
        done
        collector status --format json >status
        touch stop; wait $job; kill $service; wait $service"""
    need_program("curl")
    on_rig(script, tmp_path, ["--nodes", "3", "--slots", "1", "--slow", "node3:100mbit"])
    found, true_rate = samples((tmp_path / "metrics").read_text()), 12.5e6
    rate = value(found, "link_bandwidth_bytes_per_second", src="node2", dst="node3")
    assert 0.2 * true_rate < rate < 1.3 * true_rate
    into = {"host": "node3", "direction": "receive"}
    assert value(found, "host_bandwidth_bytes_per_second", **into) == pytest.approx(rate)
    assert 0 < value(found, "host_throughput_bytes_per_second", **into) < rate
    assert value(found, "job_nodes") == value(found, "job_ranks") == 3

    nodes = json.loads((tmp_path / "status").read_text())["nodes"]
    assert [(row["host"], row["state"]) for row in nodes] == [
        (f"node{k}", "running") for k in (1, 2, 3)
    ]
    assert all(row["events"] > 0 and 0 < row["clock_error_ns"] < 1e8 for row in nodes)
    assert report_of(tmp_path / "jobs/ring.json.gz")["unmatched"] == 0


def test_a_node_that_returns_after_its_job_was_given_up_completes_the_timeline(tmp_path):
    script = f"""
        export CLUSTERTRACE_TOKEN=t
        collector serve --dir jobs --lost-after 1s 2>log & service=$!
        mkfifo input
        on node1 CLUSTERTRACE_TOKEN=t CLUSTERTRACE_JOB=a gpuagent --collector head \\
          {need(PROGRAMS / "nvtx_cases")} held 50 <input & job=$!
        exec 3>input
        until collector status --format json 2>&1 | grep -q '"events": [2-9]'; do sleep 0.05; done
        ip link set v1 down
        until grep -q wrote log; do sleep 0.05; done
        cp jobs/a.json.gz early.json.gz
        kill $service; wait $service
        collector serve --dir jobs 2>log 3>&- & service=$!
        ip link set v1 up
        until collector status 2>&1 | grep -q running; do sleep 0.05; done
        exec 3>&-; wait $job
        until grep -q wrote log; do sleep 0.05; done"""
    on_rig(script, tmp_path, ["--nodes", "1"])
    assert report_of(tmp_path / "early.json.gz")["ranks"][0]["end"] == "lost"
    assert visible(tmp_path / "jobs") == ["a.json.gz", "a.store"]
    assert payloads(Timeline(tmp_path / "jobs/a.json.gz")) == list(range(50))
    assert report_of(tmp_path / "jobs/a.json.gz")["ranks"][0]["end"] == "exit"


def test_each_job_gets_the_size_limit_and_the_exports(tmp_path):
    options = ["--max-size=20K", "--logdir=logs", "--split-ranks", "--threads=2"]
    with service(tmp_path, *options) as serving:
        for job in "a", "..":
            assert "wrote" in run_job(tmp_path, serving, job, 20000).stderr
    stems = [path.stem for path in sorted(serving.jobs.glob("*.store"))]
    assert visible(tmp_path / "logs") == stems and len(stems) == 2
    for stem in stems:
        assert (serving.jobs / f"{stem}.json.gz").stat().st_size <= 20 << 10
        assert len(list(tmp_path.glob(f"logs/{stem}/plugins/profile/*/rank0*.xplane.pb"))) == 1
        (whole,) = (serving.jobs / f"{stem}.ranks").iterdir()
        assert whole.stat().st_size > 20 << 10


def test_a_capture_gets_neither_the_size_limit_nor_the_exports(tmp_path):
    with (
        service(tmp_path, "--max-size=1", "--logdir=logs") as serving,
        holding(tmp_path, named(serving, "a")),
    ):
        run([COLLECTOR, "capture", "--duration=10ms"], tmp_path, serving.env)
        assert visible(serving.jobs) == ["a.capture1.json.gz", "a.store"]
        assert not (tmp_path / "logs").exists()


def test_the_writer_of_a_timeline_starts_no_more_threads_than_asked(tmp_path):
    """A pipe holds the writer, whose threads have started once the first bytes arrive."""

    def threads_of_writer(asked):
        with (
            service(tmp_path, f"--threads={asked}") as serving,
            holding(tmp_path, named(serving, f"t{asked}"), 200000) as job,
        ):
            os.mkfifo(pipe := serving.jobs / f"t{asked}.json.gz")
            job.stdin.close()
            with pipe.open("rb") as timeline:
                timeline.read(100000)
                children = Path(f"/proc/{serving.pid}/task/{serving.pid}/children")
                (writer,) = children.read_text().split()
                return len(list(Path(f"/proc/{writer}/task").iterdir()))

    assert threads_of_writer(1) + 4 <= threads_of_writer(8)


def test_two_services_do_not_share_a_directory(tmp_path):
    with service(tmp_path) as serving:
        command = [COLLECTOR, "serve", "--dir=jobs", "--listen=127.0.0.1:0", "--http=off"]
        done = run(command, tmp_path, check=False)
        assert done.returncode == 1 and "another collector serves jobs" in done.stderr
        assert (tmp_path / "clustertrace.contact").exists()
        run_job(tmp_path, serving, "a")
        wait_for_line(serving, r"\[a\] clustertrace: wrote")


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["serve"], 2, "--dir"),
        (["serve", "--dir=a", "--store-size=5K"], 2, "from 1M"),
        (["serve", "--dir=a", "--http=a:b"], 2, "not an address"),
        (["serve", "--dir=a/b"], 1, "cannot use a/b"),
        (["serve", "--dir=a", "--threads=1000"], 2, "--threads is at most"),
        (["serve", "--dir=a", "--logdir=/dev/null/x"], 2, "give --logdir a place"),
        (["serve", "--dir=a", "--shards=x,y", "--max-size=1G"], 2, "a shard writes no timeline"),
        (["status"], 1, "no collector has left a contact file"),
        (["status", "--collector=127.0.0.1"], 1, "set CLUSTERTRACE_TOKEN"),
        (["download"], 2, "name one job"),
        (["download", "../x"], 2, "no job's name"),
        (["capture", "--duration=0"], 2, "above 0"),
        (["capture", "--out=x.txt"], 1, "cannot write x.txt"),
    ],
)
def test_a_wrong_command_gets_one_error_and_leaves_nothing(tmp_path, arguments, code, words):
    done = run([COLLECTOR, *arguments], tmp_path, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == code and words in line
    assert list(tmp_path.iterdir()) == []
