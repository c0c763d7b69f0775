"""Asks NVML for the GPUs with CUDA's UUIDs, and times the calls that a sampler makes."""

from __future__ import annotations

import ctypes
import sys
import time
from statistics import median
from typing import Callable

from selfcheck.runner import EXIT_SKIPPED
from selfcheck.trace import print_fact

# Each follows "nvmlDeviceGet", with its arguments between the device and the result.
CALLS = {
    "PowerUsage": (),
    "TotalEnergyConsumption": (),
    "UtilizationRates": (),
    "MemoryInfo": (),
    "ClockInfo": (1,),
    "CurrentClocksEventReasons": (),
    "PcieThroughput": (0,),
}

# The id and scope of each field that the sampler asks for in every round, a call for each.
ALL_LINKS = 0xFFFFFFFF
FIELDS = {"power": (186, 0), "NVLink sent": (138, ALL_LINKS), "NVLink received": (139, ALL_LINKS)}


class FieldValue(ctypes.Structure):
    """nvmlFieldValue_t."""

    _fields_ = [
        ("id", ctypes.c_uint),
        ("scope", ctypes.c_uint),
        ("time_us", ctypes.c_longlong),
        ("latency_us", ctypes.c_longlong),
        ("type", ctypes.c_uint),
        ("result", ctypes.c_uint),
        ("value", ctypes.c_ulonglong),
    ]


def timed(function: Callable[..., int], *arguments: object) -> tuple[int, float]:
    """Returns the last status, and the median time in nanoseconds."""
    times_ns = []
    for _ in range(5):
        start_ns = time.perf_counter_ns()
        status = function(*arguments)
        times_ns.append(time.perf_counter_ns() - start_ns)
    return status, median(times_ns)


def time_calls(nvml: ctypes.CDLL, device: ctypes.c_void_p) -> None:
    """An old driver lacks some of them."""
    result = (ctypes.c_uint64 * 8)()
    for name, arguments in CALLS.items():
        if function := getattr(nvml, f"nvmlDeviceGet{name}", None):
            status, median_ns = timed(function, device, *arguments, result)
            print_fact("nvml_call", name=name, status=status, median_ns=median_ns)
    if function := getattr(nvml, "nvmlDeviceGetFieldValues", None):
        for name, (number, scope) in FIELDS.items():
            field = FieldValue(id=number, scope=scope)
            status, median_ns = timed(function, device, 1, ctypes.byref(field))
            print_fact("nvml_field", name=name, status=status or field.result, median_ns=median_ns)


def describe(nvml: ctypes.CDLL, uuid: str) -> ctypes.c_void_p:
    device, text, active = ctypes.c_void_p(), ctypes.create_string_buffer(96), ctypes.c_uint()
    for name in (f"GPU-{uuid}", f"MIG-{uuid}"):
        if nvml.nvmlDeviceGetHandleByUUID(name.encode(), ctypes.byref(device)) == 0:
            nvml.nvmlDeviceGetUUID(device, text, len(text))
            nvml.nvmlDeviceGetNvLinkState(device, 0, ctypes.byref(active))
            break
    print_fact("nvml_device", cuda=uuid, nvml=text.value.decode(), nvlink=bool(active.value))
    return device


def main(*uuids: str) -> None:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError as error:
        print(f"NVML is not installed: {error}", file=sys.stderr)
        sys.exit(EXIT_SKIPPED)
    if status := nvml.nvmlInit_v2():
        sys.exit(f"NVML does not start (nvmlInit_v2 gave {status}); check nvidia-smi")
    devices = [describe(nvml, uuid) for uuid in uuids]
    if devices[0]:
        time_calls(nvml, devices[0])
