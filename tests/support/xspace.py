"""Encodes protobuf by hand, and with it an XSpace as TensorFlow's profiler lays one out."""

import struct

from foreign_traces import BASE_NS


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *values):
    if isinstance(values[0], int):
        return varint(number << 3) + varint(values[0])
    if isinstance(values[0], float):
        return varint(number << 3 | 1) + struct.pack("<d", values[0])
    data = b"".join(value.encode() if isinstance(value, str) else value for value in values)
    return varint(number << 3 | 2) + varint(len(data)) + data


class Plane:
    def __init__(self, name):
        self.name, self.events, self.keys = name, {}, {}

    def stat(self, number, key, value):
        """A tuple holds a string that is given by reference."""
        key = field(1, self.keys.setdefault(key, len(self.keys) + 1))
        if isinstance(value, tuple):
            return field(number, key, field(7, self.keys.setdefault(value[0], len(self.keys) + 1)))
        return field(number, key, field({float: 2, int: 4, str: 5, bytes: 6}[type(value)], value))

    def event(self, name, start_ns, length_ns, shown="", **stats):
        number = self.events.setdefault((name, shown), len(self.events) + 1)
        times = field(2, start_ns * 1000), field(3, length_ns * 1000)
        return field(4, field(1, number), *times, *(self.stat(4, *s) for s in stats.items()))

    def encoded(self, *lines, stats=b""):
        def entry(table, number, *members):
            return field(table, field(1, number), field(2, field(1, number), *members))

        events = [entry(4, n, field(2, a), field(4, b)) for (a, b), n in self.events.items()]
        keys = [entry(5, number, field(2, key)) for key, number in self.keys.items()]
        return field(1, field(1, 1), field(2, self.name), *lines, *events, *keys, stats)


def line(number, name, *events, start_ns=0):
    return field(3, field(1, number), field(2, name), field(3, start_ns), *events)


def profile(host="node7", malformed=b""):
    cpu, gpu, task = Plane("/host:CPU"), Plane("/device:GPU:1"), Plane("Task Environment")
    thread = line(
        5,
        "python",
        cpu.event("train", 0, 9000, step_num=7, rate=0.5, why=("warm",), program=b"\0\1"),
        malformed,
        cpu.event("cuLaunchKernel", 1000, 500, correlation_id=3),
        cpu.event("dense/MatMul:MatMul", 2000, 100, shown="MatMul"),
    )
    stream = line(
        14,
        "Stream #14(Compute)",
        gpu.event("volta_sgemm", 1000, 4321, correlation_id=3, kernel_details="regs:32"),
        gpu.event("MemcpyH2D", 6000, 1000, memcpy_details="kind_src:pinned size:64"),
        start_ns=1000,
    )
    start = task.stat(6, "profile_start_time", BASE_NS)
    return cpu.encoded(thread) + gpu.encoded(stream) + task.encoded(stats=start) + field(4, host)
