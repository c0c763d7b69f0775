"""Tokens that allow less than the collector's: one job's, and the one that a launcher is given."""

import base64
import json
import socket
import ssl
import threading
from contextlib import suppress

import pytest

import keys
from fleet import check_planted, play, shards
from harness import COLLECTOR, GPUAGENT, TIMELINE, TIMEOUT_S, report_of, run
from live import TOKEN, holding, service, status, wait_for_job
from serving import collector
from wire import batch, field, fields, greeting

OTHER = "rival-model"


def token_of(job, token=TOKEN):
    return run([COLLECTOR, "token", "--job", job], env={"CLUSTERTRACE_TOKEN": token}).stdout.strip()


def as_holder(serving, job):
    return serving.env | {"CLUSTERTRACE_TOKEN": token_of(job)}


def finish(directory, serving, job):
    run([GPUAGENT, "true"], directory, serving.env | {"CLUSTERTRACE_JOB": job})
    wait_for_job(directory, serving.env, job=job, state="finished")


def call(serving, holder, method, message):
    """The name of the status with its text, or the first reply."""
    with keys.channel_to(serving) as channel:
        stub = channel.unary_stream(f"/ct.Collector/{method}")
        try:
            return next(stub(message, TIMEOUT_S, keys.headers_of(serving.token, holder)))
        except keys.need_grpc().RpcError as error:
            return f"{error.code().name}: {error.details()}"


def test_a_jobs_token_sends_and_reads_that_job_and_shows_no_other(tmp_path):
    with (
        service(tmp_path) as serving,
        holding(tmp_path, serving.env | {"CLUSTERTRACE_JOB": OTHER}),
    ):
        finish(tmp_path, serving, f"{OTHER}-done")
        own = as_holder(serving, "mine")
        assert status(tmp_path, own)["jobs"] == []
        # The job takes its name from the token.
        with holding(tmp_path, own, 5) as job:
            shown = status(tmp_path, own)
            assert [row["job"] for row in shown["jobs"]] == ["mine"]
            assert OTHER not in json.dumps(shown)
            run([COLLECTOR, "capture", "--duration=50ms", "--out=part.json.gz"], tmp_path, own)
            assert report_of(tmp_path / "part.json.gz")["ranks"]
            assert run([COLLECTOR, "hang", "--job=mine"], tmp_path, own).stdout
            job.communicate()
        wait_for_job(tmp_path, own, state="finished")
        run([COLLECTOR, "download", "mine"], tmp_path, own)
        assert report_of(tmp_path / "mine.json.gz")["ranks"][0]["events"] == 7

        for name in OTHER, f"{OTHER}-done", "absent":
            for words in (
                ["status", "--job", name],
                ["capture", "--duration=50ms", "--job", name],
                ["hang", "--job", name],
                ["download", name],
            ):
                done = run([COLLECTOR, *words], tmp_path, own, check=False)
                assert done.returncode == 1 and done.stdout == ""
                assert f"the token is only for the job mine, and not for {name}" in done.stderr


def test_no_call_reaches_another_job(tmp_path):
    with (
        service(tmp_path) as serving,
        holding(tmp_path, serving.env | {"CLUSTERTRACE_JOB": OTHER}),
    ):
        named = field(1, OTHER)
        for method, message in [
            ("Greet", greeting(OTHER)),
            ("Upload", batch(OTHER)),
            ("StartCapture", named),
            ("FollowCapture", named),
            ("FlushGpus", named),
            ("Status", named),
            *(("Fetch", named + field(number, 1)) for number in (2, 3, 4, 5)),
        ]:
            assert call(serving, "mine", method, message).startswith("PERMISSION_DENIED"), method
        for method in "StartCapture", "FollowCapture", "FlushGpus":
            assert "no job mine is running" in call(serving, "mine", method, b"")
        everything, own = (call(serving, holder, "Shards", field(1, 1)) for holder in ("", "mine"))
        assert OTHER.encode() in everything and OTHER.encode() not in own
        assert fields(own)[9] != fields(everything)[9], "the secret of its pings is its own"

        sent = run(
            [GPUAGENT, "true"], tmp_path, as_holder(serving, "x") | {"CLUSTERTRACE_JOB": "y"}
        )
        assert "only for the job x, and not for y" in sent.stderr
        assert report_of(*tmp_path.glob("*.spool"))["ranks"][0]["end"] == "exit"


def test_a_token_whose_name_was_edited_is_refused(tmp_path):
    with service(tmp_path) as serving:
        edited = {"CLUSTERTRACE_TOKEN": token_of("mine").replace("mine", OTHER)}
        done = run([COLLECTOR, "status"], tmp_path, serving.env | edited, check=False)
        assert "refused the token" in done.stderr


def test_a_name_that_is_also_that_of_another_jobs_earlier_run_gives_nothing(tmp_path):
    with service(tmp_path) as serving:
        finish(tmp_path, serving, "twice")
        finish(tmp_path, serving, "twice")
        wait_for_job(tmp_path, serving.env, job="twice.1")
        run([COLLECTOR, "download", "twice.1", "--out=all.json.gz"], tmp_path, serving.env)
        own = as_holder(serving, "twice.1")
        assert status(tmp_path, own)["jobs"] == []
        for words in ["download", "twice.1"], ["hang", "--job=twice.1"]:
            assert run([COLLECTOR, *words], tmp_path, own, check=False).returncode == 1


def test_a_jobs_token_reads_its_earlier_runs_but_no_job_that_is_named_like_one(tmp_path):
    with (
        service(tmp_path) as serving,
        holding(tmp_path, serving.env | {"CLUSTERTRACE_JOB": "twice.3"}),
    ):
        for job in "twice", "twice", "twice.2":
            finish(tmp_path, serving, job)
        wait_for_job(tmp_path, serving.env, job="twice.1")
        own = as_holder(serving, "twice")
        assert sorted(row["job"] for row in status(tmp_path, own)["jobs"]) == ["twice", "twice.1"]
        run([COLLECTOR, "download", "twice.1"], tmp_path, own)
        assert report_of(tmp_path / "twice.1.json.gz")["job"] == "twice"
        for words in ["download"], ["hang", "--job"], ["status", "--job"], ["capture", "--job"]:
            answers = set()
            for name in "twice.2", "twice.3", "twice.4":
                done = run([COLLECTOR, *words, name], tmp_path, own, check=False)
                answers.add((done.returncode, done.stdout, done.stderr.replace(name, "")))
            assert [answer[:2] for answer in answers] == [(1, "")], "as for a job that is absent"


def test_the_longest_name_of_a_job_can_have_a_token(tmp_path):
    name = "x" * 95
    with service(tmp_path) as serving:
        own = as_holder(serving, name)
        run([GPUAGENT, "true"], tmp_path, own)
        wait_for_job(tmp_path, own, job=name, state="finished")
        run([COLLECTOR, "download", name, "--out=copy.json.gz"], tmp_path, own)
    assert report_of(tmp_path / "copy.json.gz")["job"] == name


def test_a_token_that_is_redirected_into_a_new_file_is_private(tmp_path):
    script = "umask 022; collector token --job a >job; collector token --authority >certificate"
    run(["sh", "-ec", script], tmp_path, {"CLUSTERTRACE_TOKEN": TOKEN})
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {"job": 0o600, "certificate": 0o644}


def test_a_jobs_token_works_across_shards(tmp_path):
    with shards(tmp_path, "--lost-after=1h") as three:
        three.play(3, "--hurry", f"--job={OTHER}")
        own = three.env | {"CLUSTERTRACE_TOKEN": token_of("fleet")}
        sent = play(tmp_path, 6, f"--collector={','.join(three.addresses)}", env=own)
        three.wait_until_sealed()
        assert [row["job"] for row in status(tmp_path, own)["jobs"]] == ["fleet"] * 3
        run([COLLECTOR, "download", "fleet"], tmp_path, own)
        assert run([COLLECTOR, "download", OTHER], tmp_path, own, check=False).returncode == 1
    check_planted(report_of(tmp_path / "fleet.store"), sent)


@pytest.mark.parametrize("which", ["derived", "client"])
def test_the_holder_of_a_jobs_token_cannot_pose_as_the_collector(tmp_path, which):
    """A server with the collector's names, and a key that the job's token gives."""
    token = token_of("mine")
    held = base64.b64decode(token.split(":")[2])
    assert keys.derive(keys.secret_of(TOKEN), "collector") not in held
    key = keys.derive(held[:32], "collector") if which == "derived" else held[32:64]
    (tmp_path / "pem").write_bytes(b"".join(keys.identity(key, "/CN=clustertrace token")))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pem")
    context.set_alpn_protocols(["h2"])
    heard = []

    def serve():
        with suppress(OSError):
            while peer := listener.accept()[0]:
                heard.append(b"")
                with peer, suppress(OSError), context.wrap_socket(peer, True) as secured:
                    heard.append(secured.recv(100))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := threading.Thread(target=serve)).start()
        command = [COLLECTOR, "status", f"--collector=127.0.0.1:{listener.getsockname()[1]}"]
        said = [
            run(command, tmp_path, {"CLUSTERTRACE_TOKEN": each}, check=False).stderr
            for each in (token, TOKEN)
        ]
        listener.shutdown(socket.SHUT_RDWR)
        server.join()
    assert all("refused the token" in text for text in said)
    assert heard and not any(heard)


def test_a_jobs_token_makes_no_other_token_and_serves_nobody(tmp_path):
    env = {"CLUSTERTRACE_TOKEN": token_of("mine")}
    serve = ["serve", "--dir=jobs", "--listen=127.0.0.1:0", "--http=off"]
    for words in ["token", "--job=other"], ["token", "--read-only"], serve:
        done = run([COLLECTOR, *words], tmp_path, env, check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert "only for the job mine" in done.stderr and "--listen" not in done.stderr
    # A collector for one run makes a token of its own.
    run([GPUAGENT, "true"], tmp_path, env)
    assert report_of(tmp_path / TIMELINE)["ranks"][0]["end"] == "exit"


def test_the_token_command_finds_a_token_that_serve_has_made(tmp_path):
    (away := tmp_path / "away").mkdir()
    assert (
        "set CLUSTERTRACE_TOKEN" in run([COLLECTOR, "token", "--job=a"], away, check=False).stderr
    )
    with service(tmp_path, env={"CLUSTERTRACE_TOKEN": ""}) as serving:
        token = run([COLLECTOR, "token", "--job=a", "--dir", serving.jobs], away).stdout
        assert token == run([COLLECTOR, "token", "--job=a"], tmp_path).stdout
        assert status(away, serving.env | {"CLUSTERTRACE_TOKEN": token})["jobs"] == []


def test_the_read_only_token_opens_no_call(tmp_path):
    with service(tmp_path) as serving:
        token = run([COLLECTOR, "token", "--read-only"], tmp_path, serving.env).stdout
        assert token.strip() == keys.derive(keys.secret_of(TOKEN), "http").hex()[:32]
        assert status(tmp_path, serving.env | {"CLUSTERTRACE_TOKEN": token}) is None


def test_what_a_launcher_passes_on_only_sends_and_only_to_its_own_kind_of_collector(tmp_path):
    script = f"""
        env | grep CLUSTERTRACE_ >given
        {GPUAGENT} sh -c 'until {COLLECTOR} status >seen; do sleep 0.02; done'"""
    env = {"CLUSTERTRACE_TOKEN": TOKEN}
    run([COLLECTOR, "--listen=127.0.0.1:0", "--", "sh", "-c", script], tmp_path, env)
    given = dict(line.split("=", 1) for line in (tmp_path / "given").read_text().splitlines())
    assert TOKEN not in str(given)
    assert "The collector on" in (tmp_path / "seen").read_text(), "by way of the contact file"
    assert report_of(tmp_path / TIMELINE)["ranks"][0]["end"] == "exit"

    holder = given["CLUSTERTRACE_TOKEN"].split(":")[1]
    with service(tmp_path) as serving:
        assert call(serving, holder, "Greet", greeting("a")).startswith("PERMISSION_DENIED")
    (tmp_path / "again").mkdir()
    with collector(tmp_path / "again", env) as serving:
        assert fields(call(serving, holder, "Greet", greeting(OTHER)))[1]
        for method in "StartCapture", "FollowCapture", "FlushGpus", "Fetch", "Status":
            assert call(serving, holder, method, field(1, OTHER)).startswith("PERMISSION_DENIED")
        assert call(serving, holder, "Status", b"").startswith("PERMISSION_DENIED")
        assert OTHER.encode() not in call(serving, holder, "Shards", field(1, 1))
