"""What a default run shows to the network, and what peers of another kind are told."""

import json
import secrets
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import keys
from certificates import make_authority, send_to
from harness import (
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    ROOT,
    TIMELINE,
    TIMEOUT_S,
    Timeline,
    need,
    need_program,
    on_rig,
    report_of,
    run,
)
from live import TOKEN
from serving import STORE, collector
from wire import greeting

ZSTD_FRAME = b"\x28\xb5\x2f\xfd"
RANGE = "backslash"  # in a name of nvtx_cases


def readable(payload):
    """With all that is only compressed inside it."""
    command = [need_program("zstd"), "-dc"]
    starts = (ZSTD_FRAME + rest for rest in payload.split(ZSTD_FRAME)[1:])
    unpacked = (subprocess.run(command, input=s, capture_output=True, check=False) for s in starts)
    return payload + b"".join(done.stdout for done in unpacked)


def watch_job(directory, launch):
    """Which of a job's secrets show in any packet between any of its hosts, mpirun's included."""
    words = {"job": f"job-{secrets.token_hex(8)}", "host": f"host-{secrets.token_hex(8)}"}
    (directory / "rank").write_text(
        f"""export CLUSTERTRACE_JOB={words["job"]} CLUSTERTRACE_HOST={words["host"]}-$(hostname)
        exec gpuagent sh traced"""
    )
    (directory / "traced").write_text(
        f"""until grep -hs token= clustertrace.contact.* >>tokens; do sleep 0.05; done
        exec {need(PROGRAMS / "nvtx_cases")} odd_names"""
    )
    (directory / "launch").write_text(launch)
    script = f"""export MPIRUN job="-np 2 --map-by node sh rank"
        {sys.executable} {ROOT}/tests/tools/capture-packets packets.json sh -e launch"""
    on_rig(script, directory, ["--nodes", "2"])
    (token,) = set((directory / "tokens").read_text().split())
    words |= {"token": token.removeprefix("token="), "range": RANGE}

    timeline = Timeline(directory / TIMELINE)
    assert {event["rank"] for event in timeline.slices() if RANGE in event["name"]} == {0, 1}
    assert all(words["host"] in row["host"] for row in report_of(directory / STORE)["ranks"])
    capture = json.loads((directory / "packets.json").read_text())
    assert capture["dropped"] == 0
    assert {flow["protocol"] for flow in capture["flows"]} == {"tcp", "udp"}
    seen = b"".join(readable(bytes.fromhex(flow["payload"])) for flow in capture["flows"])
    return {kind for kind, word in words.items() if word.encode() in seen}


NAMED = """
    cat /proc/sys/kernel/random/uuid >secret
    export CLUSTERTRACE_TOKEN_FILE=$PWD/secret
    collector --out cluster_trace.json.gz --listen :7317 &
    $MPIRUN -x CLUSTERTRACE_TOKEN_FILE -x CLUSTERTRACE_COLLECTOR=head $job
    wait $!
    grep -qf secret tokens"""


@pytest.mark.parametrize(
    "launch",
    ["$MPIRUN $job", "collector -- $MPIRUN $job", NAMED],
    ids=["self-started", "launcher", "named"],
)
def test_a_default_run_shows_no_token_job_host_or_range_to_the_network(tmp_path, launch):
    assert watch_job(tmp_path, launch) == set()


def test_that_search_finds_them_all_where_they_are_sent_in_the_clear(tmp_path):
    """We send no token even then, so this has mpirun do it."""
    launch = f"$MPIRUN -x CLUSTERTRACE_TLS=off -x CLUSTERTRACE_TOKEN={TOKEN} $job"
    assert watch_job(tmp_path, launch) == {"token", "job", "host", "range"}


def shake_hands(serving, directory, identity, newest):
    """Returns the first bytes from gRPC."""
    context = ssl.create_default_context(cadata=keys.authority_of(serving.token).decode())
    context.maximum_version = newest
    if identity:
        (directory / "client.pem").write_bytes(b"".join(identity))
        context.load_cert_chain(directory / "client.pem")
    with (
        socket.create_connection(serving.address.split(":"), TIMEOUT_S) as plain,
        context.wrap_socket(plain, server_hostname="clustertrace") as secured,
    ):
        return secured.recv(100)


@pytest.mark.parametrize(
    ("token", "version"),
    [(TOKEN, ssl.TLSVersion.TLSv1_2), ("short, and so costly", ssl.TLSVersion.TLSv1_3)],
    ids=["generated", "short"],
)
def test_only_a_client_with_the_tokens_key_gets_past_the_handshake(tmp_path, token, version):
    """Python derives the keys by itself, which also shows that a short token takes scrypt."""
    with collector(tmp_path, {"CLUSTERTRACE_TOKEN": token}) as serving:
        assert shake_hands(serving, tmp_path, keys.client_of(token), version)
        for wrong in None, keys.client_of(TOKEN + "0"):
            with pytest.raises(ssl.SSLError, match="alert"):
                shake_hands(serving, tmp_path, wrong, version)
        assert "wrote" in send_to(serving, tmp_path / "away", {})


@pytest.mark.unsanitized("it preloads a library")
@pytest.mark.parametrize(("agent_s", "collector_s"), [(5, 1 << 33), (1 << 33, 5)])
def test_no_clock_is_too_far_off(tmp_path, agent_s, collector_s):
    def clock_at(seconds):
        source = f"long time(long *t) {{ if (t) *t = {seconds}; return {seconds}; }}"
        build = [need_program("cc"), "-shared", "-fPIC", "-xc", "-", "-o", f"{seconds}.so"]
        run(build, tmp_path, stdin=source)
        return {"LD_PRELOAD": tmp_path / f"{seconds}.so"}

    wrong_clock = clock_at(agent_s)
    with collector(tmp_path, clock_at(collector_s)) as serving:
        assert "wrote" in send_to(serving, tmp_path / "away", wrong_clock)
    # An ordinary certificate shows that OpenSSL does read that clock.
    make_authority(tmp_path, "ca")
    files = ["--tls-ca=ca.pem", "--tls-cert=ca.pem", "--tls-key=ca.key"]
    said = run([GPUAGENT, *files, "true"], tmp_path, wrong_clock, check=False).stderr
    assert "is not valid before" in said or "expired on" in said


@pytest.mark.parametrize(
    ("text", "words"),
    [(None, "cannot read"), ("", "1 to 256"), ("x" * 5000, "1 to 256")],
    ids=["absent", "empty", "long"],
)
def test_a_bad_token_file_is_named(tmp_path, text, words):
    if text is not None:
        (tmp_path / "secret").write_text(text)
    for command in [GPUAGENT, "--collector=127.0.0.1:0", "true"], [COLLECTOR, "--", "true"]:
        done = run(command, tmp_path, {"CLUSTERTRACE_TOKEN_FILE": "secret"}, check=False)
        assert done.returncode and "secret" in done.stderr and words in done.stderr


@pytest.mark.parametrize(
    "form",
    ["{}", "{}\r\n", "\ufeff{}\n", " \t{} \n\n", "addresses=head:1\ntoken={}\njob=\n"],
    ids=repr,
)
def test_a_token_file_is_read_however_it_was_saved(tmp_path, form):
    (tmp_path / "secret").write_bytes(form.format(TOKEN).encode())
    (tmp_path / "secret").chmod(0o600)
    done = run([COLLECTOR, "token", "--read-only"], tmp_path, {"CLUSTERTRACE_TOKEN_FILE": "secret"})
    assert done.stdout.strip() == keys.derive(keys.secret_of(TOKEN), "http").hex()[:32]


def test_the_authority_that_is_printed_is_the_one_in_use(tmp_path):
    make_authority(tmp_path, "ca")
    env = {"CLUSTERTRACE_TOKEN": TOKEN, "CLUSTERTRACE_TLS_CA": "ca.pem"}
    printed = run([COLLECTOR, "token", "--authority"], tmp_path, env).stdout
    assert printed == (tmp_path / "ca.pem").read_text()


OFF = {"CLUSTERTRACE_TLS": "off"}


@pytest.mark.parametrize(
    ("server", "client", "words"),
    [(OFF, OFF, "wrote"), (OFF, {}, "it does not use TLS"), ({}, OFF, "it takes only TLS")],
)
def test_a_plain_connection_takes_the_option_at_both_ends(tmp_path, server, client, words):
    with collector(tmp_path, server) as serving:
        assert words in send_to(serving, tmp_path / "away", client)
        assert bool(list((tmp_path / STORE).glob("*.seg"))) == (server == client)


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--tls=no"], "take on or off"), (["--tls=off", "--tls-name=a"], "TLS is turned off")],
)
def test_an_unclear_choice_is_an_error(tmp_path, options, words):
    for program in GPUAGENT, COLLECTOR:
        done = run([program, *options, "--", "true"], tmp_path, check=False)
        assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize("env", [{}, OFF], ids=["default", "off"])
def test_an_agent_that_sends_the_token_itself_is_told_to_upgrade(tmp_path, env):
    grpc = keys.need_grpc()
    with (
        collector(tmp_path, env) as serving,
        grpc.insecure_channel(f"ipv4:{serving.address}", [("grpc.enable_http_proxy", 0)]) as line,
        pytest.raises(grpc.RpcError, match="upgrade gpuagent") as refusal,
    ):
        headers = [("authorization", f"Bearer {serving.token}")]
        line.unary_unary("/ct.Collector/Greet")(greeting("job"), TIMEOUT_S, headers)
    assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED


@pytest.mark.parametrize("env", [{}, OFF], ids=["default", "off"])
def test_a_collector_that_expects_the_token_itself_is_named_as_too_old(tmp_path, env):
    grpc, heard = keys.need_grpc(), []

    def refuse(_request, context):
        heard.append(context.invocation_metadata())
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "it refused the token")

    calls = dict.fromkeys(["Greet", "Status"], grpc.unary_unary_rpc_method_handler(refuse))
    handler = grpc.method_handlers_generic_handler("ct.Collector", calls)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    given = env | {"CLUSTERTRACE_TOKEN": TOKEN, "CLUSTERTRACE_COLLECTOR": address}
    server.start()
    try:
        for command in [GPUAGENT, "true"], [COLLECTOR, "status"]:
            assert "upgrade the collector" in run(command, tmp_path, given, check=False).stderr
    finally:
        server.stop(None).wait()
    assert bool(heard) == (env == OFF) and TOKEN not in str(heard)
    assert report_of(*tmp_path.glob("*.spool"))["ranks"][0]["end"] == "exit"
