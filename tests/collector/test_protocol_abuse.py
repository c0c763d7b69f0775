"""A collector and an agent whose peer is gRPC's Python library, and does not keep to the rules."""

import hmac
import re
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import wire
from harness import GPUAGENT, ROOT, TIMELINE, TIMEOUT_S, Timeline, report_of, run
from keys import channel_to, headers_of, need_grpc
from serving import STORE, collector, held_job
from wire import batch, field, fixed, greeting

grpc = need_grpc()

JOB = "job"
MIB = 1 << 20
PING_PORT, PING_KEY, PING_SECRET = 4, 5, 10
CALLS = re.findall(r"\brpc (\w+)\(", (ROOT / "proto/collector.proto").read_text())
Code = grpc.StatusCode


def call(serving, method, message, headers=None, **options):
    """The status, its text, and the first reply."""
    headers = headers_of(serving.token) if headers is None else headers
    with channel_to(serving) as channel:
        stub = channel.unary_stream(f"/ct.Collector/{method}")
        try:
            replies = list(stub(message, TIMEOUT_S, headers, **options))
        except grpc.RpcError as error:
            return error.code(), error.details(), None
    return Code.OK, "", replies[0] if replies else None


def test_every_call_needs_the_token(tmp_path):
    assert {"Greet", "Upload", "Ping"} <= set(CALLS)
    with collector(tmp_path) as serving:
        ((key, right),) = headers_of(serving.token)
        wrong = ["", ":", serving.token, right[:-1], f"{right}0", f"{JOB}{right}", "x" * 300]
        for method in [*CALLS, "Unknown"]:
            for headers in [[], *([(key, value)] for value in wrong)]:
                assert call(serving, method, batch(JOB), headers)[0] == Code.PERMISSION_DENIED
        assert not list((tmp_path / STORE).glob("*.seg"))
        assert call(serving, "Ping", b"")[0] == Code.OK


def signed_ping(welcome, nonce, secret=None):
    request = struct.pack("<Q8s3Q", 0x43545001, welcome[PING_KEY], nonce, 0, 0)
    return request + hmac.digest(secret or welcome[PING_SECRET], request, "sha256")[:16]


def test_only_a_ping_that_is_signed_with_the_secret_of_a_welcome_is_answered(tmp_path):
    with collector(tmp_path) as serving, socket.socket(type=socket.SOCK_DGRAM) as udp:
        welcome = wire.fields(call(serving, "Greet", greeting(JOB))[2])
        udp.connect(("127.0.0.1", welcome[PING_PORT]))
        udp.settimeout(TIMEOUT_S)
        right = signed_ping(welcome, 1)
        for at in range(len(right)):
            udp.send(right[:at] + bytes([right[at] ^ 1]) + right[at + 1 :])
        udp.send(right[:40])
        udp.send(signed_ping(welcome, 2, secret=welcome[PING_KEY]))
        udp.send(signed_ping(welcome, 777))
        reply = udp.recv(100)
    assert struct.unpack_from("<Q8sQ", reply) == (0x43545002, welcome[PING_KEY], 777)
    assert reply[40:] == hmac.digest(welcome[PING_SECRET], reply[:40], "sha256")[:16]


@pytest.mark.parametrize(("method", "make"), [("Greet", greeting), ("Upload", batch)])
def test_a_newer_agent_is_refused(tmp_path, method, make):
    with collector(tmp_path) as serving:
        code, text, _ = call(serving, method, make(JOB, version=99))
        assert code == Code.UNIMPLEMENTED and "99" in text and "upgrade" in text
        assert not list((tmp_path / STORE).glob("*.seg"))


def test_an_agent_passes_on_that_a_collector_is_too_old_and_keeps_its_events(tmp_path):
    def greet(_request, context):
        context.abort(Code.UNIMPLEMENTED, "it speaks protocol 0 and the agent 1; upgrade it")

    calls = {"Greet": grpc.unary_unary_rpc_method_handler(greet)}
    handler = grpc.method_handlers_generic_handler("ct.Collector", calls)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        done = run(
            [GPUAGENT, "--tls=off", "--collector", address, "true"],
            tmp_path,
            {"CLUSTERTRACE_TOKEN": 1},
        )
    finally:
        server.stop(None).wait()
    assert f"{address}: it speaks protocol 0 and the agent 1; upgrade it" in done.stderr
    assert report_of(*tmp_path.glob("*.spool"))["ranks"][0]["end"] == "exit"


@pytest.mark.parametrize(
    "name", ["", "../outside", "a/b", "a\nb", pytest.param("x" * 5000, id="long")]
)
def test_a_job_name_that_could_be_a_path_is_refused(tmp_path, name):
    (work := tmp_path / "work").mkdir()
    with collector(work) as serving:
        before = set(tmp_path.rglob("*"))
        for method, message in ("Greet", greeting(name)), ("Upload", batch(name)):
            assert call(serving, method, message)[0] == Code.INVALID_ARGUMENT
        assert set(tmp_path.rglob("*")) == before


@contextmanager
def beside_a_job(directory):
    """A collector whose real job must come through whole, whatever else it is sent."""
    with collector(directory) as serving:
        with held_job(directory, 1000, {"CLUSTERTRACE_JOB": JOB}) as job:
            yield serving
            job.communicate()
        serving.said = serving.communicate()[1]
        assert serving.returncode == 0
    slices = Timeline(directory / TIMELINE).slices()
    assert [event["args"].get("payload") for event in slices] == [None, None, *range(1000)]


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


def test_absurd_numbers_are_refused(tmp_path):
    absurd = {
        "no protobuf": b"\xff" * 100,
        "a length past the end": batch(JOB) + b"\x7a" + wire.varint(1 << 31),
        "no number": batch(JOB, number=0),
        "a time": batch(JOB, field(7, (1 << 64) - 2)),
        "a rank": batch(JOB, field(10, field(2, 1 << 31))),
        "a job's size": batch(JOB, field(10, field(3, 1 << 31))),
        "a process's rank": batch(JOB, field(11, field(5, 1 << 31))),
        "pings of three stamps": batch(JOB, field(14, field(2, b"\2\2"))),
    }
    with beside_a_job(tmp_path) as serving:
        for name, message in absurd.items():
            assert call(serving, "Upload", message)[0] == Code.INVALID_ARGUMENT, name


@pytest.mark.unsanitized("it measures memory")
def test_absurd_sizes_are_refused_in_bounded_memory(tmp_path):
    with beside_a_job(tmp_path) as serving:
        # Each of these notes takes 2 bytes to send, and 100 to hold.
        assert (
            call(serving, "Upload", batch(JOB, b"\x62\0" * (30 * MIB)))[0] == Code.INVALID_ARGUMENT
        )
        for size in 65 * MIB, 520 * MIB:
            message = batch(JOB, field(15, bytes(size)))
            assert call(serving, "Upload", message)[0] == Code.RESOURCE_EXHAUSTED
        code, *_ = call(serving, "Upload", message, compression=grpc.Compression.Gzip)
        assert code == Code.UNIMPLEMENTED
        assert call(serving, "Upload", message, [])[0] == Code.PERMISSION_DENIED
        assert peak_bytes(serving) < 500 * MIB


def test_events_that_would_inflate_without_end_are_left_out_with_a_warning(tmp_path):
    bombs = [
        wire.zstd_of_zeros(8 << 30),
        wire.zstd_of_zeros(8 << 30, declared=MIB),
        wire.zstd_of_zeros(MIB, declared=1 << 62),
    ]
    with beside_a_job(tmp_path) as serving:
        for number, bomb in enumerate(bombs, 1):
            rest = field(5, "../../host") + fixed(6, 1) + field(15, bomb)
            call(serving, "Upload", batch(JOB, rest, number=number))
    assert "damaged" in serving.said
    assert {path.name for path in tmp_path.iterdir()} == {TIMELINE, STORE}
