"""Messages and segment files made byte by byte, to be what our programs never write."""

import ctypes
import struct
import subprocess

from harness import ROOT, need_program

KEPT_STORE = ROOT / "tests/fixtures/format2.store"
SEGMENT = "00000001.seg"
HEAD_BYTES = 16  # of a file, and of a frame


def varint(number):
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + varint(rest) if rest else bytes([low])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def fixed(number, value):
    return varint(number << 3 | 1) + struct.pack("<Q", value)


def fields(message):
    """The last value of each field, by its number."""
    found, data = {}, iter(message)

    def number(byte):
        return byte & 0x7F | (number(next(data)) << 7 if byte & 0x80 else 0)

    for byte in data:
        key = number(byte)
        if key & 7 == 0:
            found[key >> 3] = number(next(data))
        else:
            size = 8 if key & 7 == 1 else number(next(data))
            found[key >> 3] = bytes(next(data) for _ in range(size))
    return found


def greeting(job, version=2, stream=7):
    return field(1, version) + field(2, job) + fixed(3, stream)


def batch(job, rest=b"", version=2, stream=7, number=1):
    """From an agent whose commands have ended, so that no collector waits for more."""
    return greeting(job, version, stream) + field(4, number) + field(9, 1) + rest


def frame(data):
    checksum = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    checksum.restype = ctypes.c_uint64
    return (
        b"\xc7FRM"
        + struct.pack("<IQ", len(data), checksum(data, ctypes.c_size_t(len(data))))
        + data
    )


def frame_spans(segment):
    """Where each frame starts and ends."""
    start = HEAD_BYTES
    while start < len(segment):
        end = start + HEAD_BYTES + struct.unpack_from("<I", segment, start + 4)[0]
        yield start, end
        start = end


def save_store(directory, segment):
    store = directory / "copy.store"
    store.mkdir(exist_ok=True)
    (store / SEGMENT).write_bytes(segment)
    return store


def unzstd(data):
    command = [need_program("zstd"), "-dc"]
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout


def zstd_of_zeros(size, declared=None):
    """A frame of run-length blocks, which may lie about its size."""
    block = 1 << 17
    heads = [block << 3 | 2] * (size // block - 1) + [block << 3 | 3]
    blocks = b"".join(head.to_bytes(3, "little") + b"\0" for head in heads)
    return b"\x28\xb5\x2f\xfd\xc0\x38" + struct.pack("<Q", declared or size) + blocks
