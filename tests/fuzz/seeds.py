"""seeds.py DIR: writes a folder of small inputs for each fuzzer, those of our own formats from real
runs of ./build."""

import re
import struct
import sys
import tempfile
from pathlib import Path

import foreign_traces
import wire
import xspace
from harness import BUILD, COLLECTOR, GPUAGENT, PROGRAMS, mpirun, run

SEPARATOR = b"\n--next file--\n"
STANDINS = BUILD / "tests/lib/standin"
PROBE = BUILD / "lib/libclustertrace_probe.so"
STANDIN_GPU = {"LD_LIBRARY_PATH": STANDINS, "CLUSTERTRACE_CUPTI": STANDINS / "libcupti.so.13"}
JOBS = [
    (1, "nvtx_cases", "held", 20),
    (1, "gpu_work", "kernels"),
    (1, "gpu_work", "copies"),
    (2, "gpu_mpi"),
    (4, "mpi_mix"),
]


def record(folder, job, prefix, env):
    ranks, program, *arguments = job
    folder.mkdir()
    if (PROGRAMS / program).exists():
        launcher = mpirun(ranks) if ranks > 1 else []
        run([*launcher, *prefix, PROGRAMS / program, *arguments], folder, STANDIN_GPU | env)
    return folder


def sparse(ring):
    """As ring.c takes it: the size, then each run of bytes that are not zero, after its place."""
    runs = re.finditer(rb"[^\0](?:\0{0,32}[^\0])*", ring)
    return struct.pack("<I", len(ring)) + b"".join(
        struct.pack("<IH", run.start(), len(run[0])) + run[0] for run in runs
    )


def rings(scratch):
    """With no agent to drain them, the probe's rings stay as they were written."""
    hooks = ("CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH", "LD_PRELOAD")
    prefix = ["env", *(f"{hook}={PROBE}" for hook in hooks)]
    for number, job in enumerate(JOBS):
        folder = scratch / f"rings{number}"
        record(
            folder, job, prefix, {"CLUSTERTRACE_DIR": folder, "CLUSTERTRACE_RING_BYTES": 1 << 18}
        )
        yield from (sparse(path.read_bytes()) for path in folder.rglob("*.ring"))


def segments(scratch):
    folders = [record(scratch / f"run{n}", job, [GPUAGENT], {}) for n, job in enumerate(JOBS)]
    return [path.read_bytes() for top in [wire.KEPT_STORE, *folders] for path in top.rglob("*.seg")]


def opened_batches(segment):
    """As batch.c takes them: each batch, and after it its events uncompressed."""
    for start, end in wire.frame_spans(segment):
        batch = segment[start + wire.HEAD_BYTES : end]
        if events := wire.fields(batch).get(15):
            batch = batch.replace(wire.field(15, events), b"") + b"--events--" + wire.unzstd(events)
        yield batch


def main(out, scratch):
    seeds = {
        name: [foreign_traces.encoded(make())] for name, make in foreign_traces.DOCUMENTS.items()
    }
    for style in ("modern", "old", "bare", "gloo"):
        job = foreign_traces.Job(steps=range(2), style=style)
        seeds["kineto"].append(
            SEPARATOR.join(foreign_traces.encoded(job.trace(r)) for r in range(2))
        )
    seeds["paddle"] = seeds.pop("paddle_profiler") + seeds.pop("paddle_timeline")
    seeds["nsys"] = [
        SEPARATOR.join(foreign_traces.nsys(scratch / f"{r}.db", r).read_bytes() for r in range(2))
    ]
    seeds["nvprof"] = [foreign_traces.nvprof(scratch / "nvprof.db").read_bytes()]
    seeds["xplane"] = [xspace.profile()]
    seeds["timeline"], seeds["pftrace"] = [], []
    for name, make in foreign_traces.DOCUMENTS.items():
        foreign_traces.save(scratch / name, make())
        run([COLLECTOR, "merge", name, "--out", f"{name}.json"], scratch)
        seeds["timeline"].append((scratch / f"{name}.json").read_bytes())
        run(
            [COLLECTOR, "merge", name, "--out", f"{name}.pftrace", "--logdir", f"{name}.tb"],
            scratch,
        )
        seeds["pftrace"].append((scratch / f"{name}.pftrace").read_bytes())
    seeds["xplane_export"] = [path.read_bytes() for path in scratch.rglob("*.xplane.pb")]
    seeds["ring"] = list(rings(scratch))
    seeds["segment"] = segments(scratch)
    seeds["batch"] = [b"--batch--".join(opened_batches(segment)) for segment in seeds["segment"]]
    for name, inputs in seeds.items():
        (out / name).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(inputs):
            (out / name / f"seed{number}").write_bytes(data)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
