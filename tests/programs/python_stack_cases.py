"""Jobs for the sampler of Python stacks. They run on Python 3.8, and need nothing installed.

Each prints, as JSON, the stacks that Python itself gives for the places where it will stand.
"""

import ctypes
import json
import os
import re
import struct
import sys
import threading
import time
import warnings

probe = ctypes.PyDLL(os.environ["CLUSTERTRACE_PROBE"])
expected = {}


def start():
    probe.clustertrace_probe_sample_stacks(b"start", sys._getframe().f_lineno)
    probe.clustertrace_probe_mark(b"started")


def expect(place, result):
    """Notes the caller's stack, and returns `result` for use on the same line."""
    frame, lines = sys._getframe(1), []
    while frame:
        code = frame.f_code
        lines.append(f"{os.path.basename(code.co_filename)}:{frame.f_lineno} {code.co_name}")
        frame = frame.f_back
    expected[place] = lines
    return result


def say_expected():
    print(json.dumps(expected), flush=True)


def größe_读():
    time.sleep(expect("unicode", 0.3))


def generate():
    yield time.sleep(expect("generator", 0.3))


class Built:
    def __init__(self, seconds):
        if seconds:
            time.sleep(expect("constructor", seconds))


def tokenize():
    secret = "the job's own data"
    began = time.monotonic()
    ctypes.PyDLL(None).usleep(expect("lock held", 1_000_000))
    expected["tokenize_ns"] = (time.monotonic() - began) * 1e9
    return secret


def places():
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    tokenize()
    größe_读()
    sum(1 for _ in generate())
    for seconds in [0] * 200 + [0.3]:
        Built(seconds)
    far = (
        "\n" * 700 + "x = 1\n" * 900 + "for _ in [0]:\n" + "\n" * 300 + " sleep(expect('far', .3))"
    )
    exec(compile(far, "far.py", "exec"), {"sleep": time.sleep, "expect": expect})
    say_expected()


def churn():
    """Threads, frames and code objects come and go while they are being read."""

    def recurse(depth):
        return recurse(depth - 1) if depth else eval(compile("sum(range(99))", "brief.py", "eval"))

    until = time.monotonic() + 1
    while time.monotonic() < until:
        threads = [threading.Thread(target=recurse, args=[depth]) for depth in range(0, 800, 10)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        recurse(500)


def fork():
    warnings.simplefilter("error")
    os.register_at_fork(
        before=probe.clustertrace_probe_suspend_stacks,
        after_in_parent=probe.clustertrace_probe_resume_stacks,
    )
    counts = []
    os.register_at_fork(after_in_child=lambda: os._exit(0))
    for _ in range(20):
        os.waitpid(os.fork(), 0)
        probe.clustertrace_probe_suspend_stacks()
        counts.append(len(os.listdir("/proc/self/task")))
        probe.clustertrace_probe_resume_stacks()
    assert set(counts) == {1}, counts
    time.sleep(expect("after forks", 0.3))
    say_expected()


def forbid_reading_memory():
    """Installs a seccomp filter on all threads, which kills for process_vm_readv()."""
    seccomp, readv = {"x86_64": (317, 310), "aarch64": (277, 270)}[os.uname().machine]
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, readv), (6, 0, 0, 0x80000000), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.syscall(seccomp, 1, 1, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


def sandbox():
    time.sleep(0.1)
    forbid_reading_memory()
    time.sleep(0.3)


def spin():
    while True:
        json.loads(json.dumps(expected))


def prefetch():
    threading.Event().wait()


def hang(how):
    threading.Thread(target=prefetch, daemon=True).start()
    print(os.getpid(), flush=True)
    if how == "regex":
        re.match("(a*)*b", "a" * 99)
    spin()


def miss_barrier():
    """Rank 1 is busy until the file `stop` exists. MPI_Init starts the sampler."""
    ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
    mpi = ctypes.CDLL(None)
    world = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world"))
    mpi.MPI_Init(None, None)
    mpi.MPI_Barrier(world)
    threading.Thread(target=prefetch, daemon=True).start()
    while os.environ["OMPI_COMM_WORLD_RANK"] == "1" and not os.path.exists("stop"):
        sum(range(1000))
    mpi.MPI_Barrier(world)
    mpi.MPI_Finalize()


if sys.argv[1] == "inherit_sandbox":
    forbid_reading_memory()
    os.execvp(sys.argv[2], sys.argv[2:])
if sys.argv[1] == "miss_barrier":
    miss_barrier()
elif sys.argv[1] == "misread":
    probe.clustertrace_probe_sample_stacks(b"<module>", 1)
    probe.clustertrace_probe_mark(b"started")
    time.sleep(0.2)
else:
    start()
    globals()[sys.argv[1]](*sys.argv[2:])
