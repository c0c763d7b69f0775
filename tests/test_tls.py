"""TLS and mutual TLS between agents and a collector, with certificates from openssl."""

import socket
import ssl
from contextlib import suppress

import pytest

from harness import (
    GPUAGENT,
    TIMELINE,
    need_program,
    report_of,
    run,
    start,
)
from serving import STORE, collector

NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]


def make_authority(folder, name):
    names = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    run(["openssl", "req", "-x509", *NEW_KEY, "-days", 2, *names], folder)


def issue(folder, name, authority, names, days=2):
    (folder / "extensions").write_text(f"subjectAltName={names}\n")
    subject = ["-subj", "/CN=unused", "-keyout", f"{name}.key"]
    request = run(["openssl", "req", *NEW_KEY, *subject], folder).stdout
    signer = ["-CA", f"{authority}.pem", "-CAkey", f"{authority}.key", "-set_serial", 1]
    terms = ["-days", days, "-extfile", "extensions", "-out", f"{name}.pem"]
    run(["openssl", "x509", "-req", *signer, *terms], folder, stdin=request)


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


def send_to(serving, directory, env):
    directory.mkdir(exist_ok=True)
    command = [GPUAGENT, "--collector", serving.address, "echo", "ran"]
    done = run(command, directory, env | {"CLUSTERTRACE_TOKEN": serving.token})
    assert done.stdout == "ran\n"
    return done.stderr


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
    (MUTUAL, {}, "it uses TLS, and this end does not"),
    ({}, AGENT, "it does not use TLS"),
    ({"own": "server"}, {"ca": "other-ca"}, "certificate is not trusted"),
    ({"own": "elsewhere"}, {"ca": "ca"}, "is not for the name '127.0.0.1'"),
    ({"own": "server"}, {"ca": "ca", "name": "elsewhere"}, "is not for the name 'elsewhere'"),
    (MUTUAL, {"ca": "ca"}, "demands a client certificate"),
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
