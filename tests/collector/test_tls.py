"""TLS and mutual TLS between agents and a collector, with certificates from openssl."""

import re
import socket
import ssl
from contextlib import suppress

import pytest

from certificates import issue, make_authority, send_to
from harness import (
    COLLECTOR,
    GPUAGENT,
    ROOT,
    TIMELINE,
    lines_starting,
    need_program,
    on_rig,
    report_of,
    run,
    start,
)
from serving import STORE, collector


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """Makes the variables of one end. Both `own` and `ca` are names of files without ending."""
    need_program("openssl")
    folder = tmp_path_factory.mktemp("tls")
    make_authority(folder, "ca")
    make_authority(folder, "other-ca")
    issue(folder, "server", "ca", "DNS:collector,DNS:head,IP:127.0.0.1")
    issue(folder, "elsewhere", "ca", "DNS:elsewhere")
    issue(folder, "agent", "ca", "DNS:agent")
    issue(folder, "stranger", "other-ca", "DNS:agent")
    issue(folder, "expired", "ca", "IP:127.0.0.1", days=-1)
    lock = ["-in", "agent.key", "-aes128", "-passout", "pass:word", "-out", "locked.key"]
    run(["openssl", "pkey", *lock], folder)

    def variables(own=None, ca=None, key=None, **others):
        files = {"ca": ca and f"{ca}.pem", "cert": own and f"{own}.pem"}
        files["key"] = key or (own and f"{own}.key")
        values = {name: folder / file for name, file in files.items() if file} | others
        return {f"CLUSTERTRACE_TLS_{name.upper()}": value for name, value in values.items()}

    variables.folder = folder
    return variables


MUTUAL = {"own": "server", "ca": "ca"}
AGENT = {"own": "agent", "ca": "ca"}


@pytest.mark.parametrize(
    ("server", "client"),
    [
        ({"own": "server"}, {"ca": "ca"}),
        (MUTUAL, AGENT),
        (MUTUAL | {"mutual": "no"}, {"ca": "ca"}),
        ({"own": "elsewhere"}, {"ca": "ca", "name": "elsewhere"}),
    ],
)
def test_a_job_is_delivered(tmp_path, tls, server, client):
    with collector(tmp_path, tls(**server)) as serving:
        assert "wrote" in send_to(serving, tmp_path / "away", tls(**client))
        assert serving.wait() == 0
    assert report_of(tmp_path / TIMELINE)["ranks"][0]["end"] == "exit"


def test_another_implementation_finds_tls_on_the_port(tmp_path, tls):
    context = ssl.create_default_context(cafile=tls.folder / "ca.pem")
    context.set_alpn_protocols(["h2"])
    with collector(tmp_path, tls("server")) as serving:
        plain = socket.create_connection(serving.address.split(":"))
        with context.wrap_socket(plain, server_hostname="collector") as secured:
            assert secured.version() in ("TLSv1.2", "TLSv1.3")


MISMATCHES = [
    (MUTUAL, {}, "it uses TLS with an authority's certificate, and this end does not"),
    ({}, AGENT, "it does not use TLS"),
    ({"own": "server"}, {"ca": "other-ca"}, "certificate is not trusted"),
    ({"own": "elsewhere"}, {"ca": "ca"}, "is not for the name '127.0.0.1'"),
    ({"own": "server"}, {"ca": "ca", "name": "elsewhere"}, "is not for the name 'elsewhere'"),
    (MUTUAL, {"ca": "ca"}, "requires a client certificate"),
    (MUTUAL, {"own": "stranger", "ca": "ca"}, "refused this end's TLS certificate"),
]


@pytest.mark.parametrize(("server", "client", "words"), MISMATCHES)
def test_a_mismatch_is_named_and_the_events_are_kept(tmp_path, tls, server, client, words):
    with collector(tmp_path, tls(**server)) as serving:
        assert words in send_to(serving, tmp_path / "away", tls(**client))
        assert not list((tmp_path / STORE).glob("*.seg"))
    (spool,) = (tmp_path / "away").iterdir()
    assert report_of(spool)["ranks"][0]["end"] == "exit"


def test_tls_does_not_replace_the_token(tmp_path, tls):
    with collector(tmp_path, tls(**MUTUAL)) as serving:
        serving.token = "wrong"
        assert "refused the token" in send_to(serving, tmp_path / "away", tls(**AGENT))


def test_a_server_whose_certificate_has_expired_is_refused(tmp_path, tls):
    """A collector does not start with one, so this server stands for one that has run too long."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls.folder / "expired.pem", tls.folder / "expired.key")
    context.set_alpn_protocols(["h2"])
    env = tls(ca="ca") | {"CLUSTERTRACE_TOKEN": "secret"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(0.05)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        with start([GPUAGENT, "--collector", address, "true"], tmp_path, env) as job:
            while job.poll() is None:
                with suppress(OSError), context.wrap_socket(listener.accept()[0], True) as peer:
                    assert peer.recv(100) == b""
            assert "has expired" in job.stderr.read()


@pytest.mark.parametrize(("server", "client", "words"), MISMATCHES[:2])
def test_a_mismatch_through_a_contact_file_starts_no_other_collector(
    tmp_path, tls, server, client, words
):
    with collector(tmp_path, tls(**server)):
        assert words in run([GPUAGENT, "true"], tmp_path, tls(**client)).stderr
    assert not list(tmp_path.glob("*.json.gz"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"own": "absent", "ca": "ca"}, "absent.pem, which CLUSTERTRACE_TLS_CERT names"),
        ({"own": "expired", "ca": "ca"}, "expired.pem expired on"),
        (AGENT | {"key": "server.key"}, "is not the key of"),
        (AGENT | {"key": "locked.key"}, "without a passphrase"),
        (AGENT | {"key": "agent.pem"}, "holds no private key"),
        (AGENT | {"key": "."}, "not a PEM file"),
        (AGENT | {"mutual": "0"}, "takes yes or no"),
        ({"ca": "ca", "key": "agent.key"}, "needs both"),
        ({"own": "agent"}, "set CLUSTERTRACE_TLS_CA"),
        ({"name": "collector"}, "set CLUSTERTRACE_TLS_C"),
    ],
)
def test_bad_settings_get_one_error_before_the_job_starts(tmp_path, tls, settings, words):
    for program in GPUAGENT, COLLECTOR:
        done = run([program, "--", "touch", "ran"], tmp_path, tls(**settings), check=False)
        (line,) = done.stderr.splitlines()
        assert done.returncode and line.startswith("error:") and words in line
        assert list(tmp_path.iterdir()) == []


def test_a_self_started_collector_without_a_certificate_does_not_fall_back(tmp_path, tls):
    done = run([GPUAGENT, "--delivery-wait", "1s", "true"], tmp_path, tls(ca="ca"))
    assert "needs a certificate of its own" in done.stderr
    assert not (tmp_path / TIMELINE).exists()


def test_the_manuals_recipe_serves_all_three_ways_to_start(tmp_path):
    """Each rank also asks the collector's port, as a stranger, whether it speaks TLS."""
    need_program("openssl")
    recipe = re.search(
        r"```sh\n(openssl req.*?)```", (ROOT / "docs/operating.md").read_text(), re.S
    )
    (tmp_path / "rank").write_text(
        """#!/bin/sh -e
        until address=$(grep -hos '10[.]77[.0-9]*:[0-9]*' clustertrace.contact.*)
        do sleep 0.1; done
        openssl s_client -connect $address </dev/null 2>&1 | grep -q 'CN *= *clustertrace'
        """
    )
    (tmp_path / "rank").chmod(0o700)
    script = f"""{recipe[1]}
        job="-np 2 --map-by node gpuagent"
        forward=$(env | sed -n 's/^\\(CLUSTERTRACE_TLS_[A-Z]*\\)=.*/-x \\1/p')
        mpirun $forward $job -o self.json.gz ./rank
        collector --out launched.json.gz -- "$MPIRUN" $job ./rank
        collector --out found.json.gz &
        until [ -e clustertrace.contact ]
        do sleep 0.1; done
        mpirun $forward $job ./rank
        wait $!"""
    assert not lines_starting("error:", on_rig(script, tmp_path, ["--nodes", "2"]).stderr)
    for name in "self", "launched", "found":
        ranks = report_of(tmp_path / f"{name}.json.gz")["ranks"]
        assert [(r["host"], r["end"]) for r in ranks] == [("node1", "exit"), ("node2", "exit")]


def test_flags_stand_for_the_variables(tmp_path, tls):
    def flags(own):
        files = {"ca": "ca.pem", "cert": f"{own}.pem", "key": f"{own}.key"}
        return [f"--tls-{name}={tls.folder / file}" for name, file in files.items()]

    command = [COLLECTOR, "--listen=127.0.0.1:0", *flags("server"), "--", GPUAGENT]
    done = run([*command, *flags("stranger"), "true"], tmp_path, check=False)
    assert "refused this end's TLS certificate" in done.stderr
    run([*command, *flags("agent"), "--tls-name=head", "true"], tmp_path)
    assert report_of(tmp_path / TIMELINE)["ranks"][0]["end"] == "exit"
