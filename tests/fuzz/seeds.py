"""seeds.py DIR: writes a folder of small inputs for each reader's fuzzer."""

import sys
import tempfile
from pathlib import Path

import samples
from harness import COLLECTOR, run

SEPARATOR = b"\n--next file--\n"


def main(out, scratch):
    seeds = {name: [samples.encoded(make())] for name, make in samples.DOCUMENTS.items()}
    for style in ("modern", "old", "bare", "gloo"):
        job = samples.Job(steps=range(2), style=style)
        seeds["kineto"].append(SEPARATOR.join(samples.encoded(job.trace(r)) for r in range(2)))
    seeds["paddle"] = seeds.pop("paddle_profiler") + seeds.pop("paddle_timeline")
    seeds["nsys"] = [
        SEPARATOR.join(samples.nsys(scratch / f"{r}.db", r).read_bytes() for r in range(2))
    ]
    seeds["nvprof"] = [samples.nvprof(scratch / "nvprof.db").read_bytes()]
    seeds["timeline"] = []
    for name, make in samples.DOCUMENTS.items():
        samples.save(scratch / name, make())
        run([COLLECTOR, "merge", name, "--out", f"{name}.json"], scratch)
        seeds["timeline"].append((scratch / f"{name}.json").read_bytes())
    for name, inputs in seeds.items():
        (out / name).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(inputs):
            (out / name / f"seed{number}").write_bytes(data)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
