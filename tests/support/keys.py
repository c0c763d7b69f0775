"""The keys that a token stands for, derived without our code, and a gRPC client with them."""

import hashlib
import hmac
import os
import re
import ssl
import tempfile
from functools import cache
from pathlib import Path

import pytest

from harness import need_program, run

# Its handlers for fork() would hold up every later subprocess of the suite.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

SALT = b"clustertrace token 1"
ED25519_KEY_HEAD = bytes.fromhex("302e020100300506032b657004220420")


def need_grpc():
    return pytest.importorskip("grpc", reason="python3-grpcio is not installed")


def derive(secret, purpose):
    return hmac.digest(secret, purpose.encode(), "sha256")


@cache
def secret_of(token, job=""):
    if job:
        return derive(secret_of(token), f"job:{job}")
    if re.fullmatch("[0-9a-f]{32,}", token):
        return derive(SALT, token)
    return hashlib.scrypt(token.encode(), salt=SALT, n=1 << 15, r=8, p=1, maxmem=1 << 26, dklen=32)


def headers_of(token, job=""):
    """What every call carries."""
    return [("clustertrace-pass", f"{job}:{derive(secret_of(token, job), 'pass').hex()}")]


@cache
def identity(key, subject):
    """An Ed25519 key and its self-signed certificate, as PEM."""
    pem = ssl.DER_cert_to_PEM_cert(ED25519_KEY_HEAD + key).replace("CERTIFICATE", "PRIVATE KEY")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "key").write_text(pem)
        made = run([need_program("openssl"), "req", "-x509", "-key=key", "-subj", subject], folder)
    return pem.encode(), made.stdout.encode()


def authority_of(token):
    return identity(derive(secret_of(token), "collector"), "/CN=clustertrace token")[1]


def client_of(token):
    return identity(derive(secret_of(token), "client"), "/CN=client")


def channel_to(serving):
    grpc = need_grpc()
    key, certificate = client_of(serving.token)
    credentials = grpc.ssl_channel_credentials(authority_of(serving.token), key, certificate)
    options = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", "clustertrace")]
    return grpc.secure_channel(f"ipv4:{serving.address}", credentials, options)
