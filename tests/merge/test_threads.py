"""The output does not depend on the number of threads."""

import hashlib
import json
import os
import random
import subprocess

import pytest

from foreign_traces import kernel, launch, pytorch, save, span
from harness import COLLECTOR, Timeline, run, start
from merging import FIXTURES

EVENTS = 12_000
NAMES = [f'op "{i}" \N{SNOWMAN}\n' for i in range(700)]


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """Enough for dozens of pieces, with more names than the writer remembers."""
    folder, chance = tmp_path_factory.mktemp("threads"), random.Random(8)
    for rank in range(3):
        events = []
        for i in range(EVENTS // 3):
            noise = f"{chance.getrandbits(2000):x}"
            events += [
                span(
                    "cpu_op", NAMES[i % 700], 10_000 * i, 5000, noise=noise, number=-(7 ** (i % 23))
                ),
                launch(10_000 * i + 1000, i + 1),
                kernel("gemm", 10_000 * i + 4000, chance.randrange(5000), i + 1),
            ]
        save(folder / f"rank{rank}.json.gz", pytorch(events, rank, 3))
    return folder


def written(folder, *arguments):
    folder.mkdir()
    run([COLLECTOR, "merge", *arguments], folder)
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return {p.relative_to(folder): hashlib.sha256(p.read_bytes()).hexdigest() for p in files}


@pytest.mark.parametrize(
    "options",
    [
        "--out t.json.gz --split-ranks",
        "--out t.json --memory 1M",
        "--out t.pftrace",
        "-o t.json.gz --max-size 1M",
    ],
)
def test_any_number_of_threads_writes_the_same_bytes(traces, tmp_path, options):
    one = written(tmp_path / "1", traces, *options.split(), "--threads=1")
    for threads in 2, 5, 64:
        assert (
            written(tmp_path / str(threads), traces, *options.split(), "--threads", threads) == one
        )


def test_the_pieces_make_one_member_with_every_event(traces, tmp_path):
    run([COLLECTOR, "merge", traces, "--out", "t.json.gz", "--threads=4"], tmp_path)
    run(["gzip", "--test", "t.json.gz"], tmp_path)
    timeline = Timeline(tmp_path / "t.json.gz")
    assert (len(timeline.slices()), len(timeline.flows())) == (3 * EVENTS, EVENTS)
    assert [(e["name"], e["args"]["number"]) for e in timeline.slices(cat="cpu_op", rank=1)] == [
        (NAMES[i % 700], -(7 ** (i % 23))) for i in range(EVENTS // 3)
    ]


def test_threads_are_used_and_can_be_limited(traces, tmp_path):
    """The writer is held up by a pipe that is read no further."""
    for threads in 1, 3:
        command = [COLLECTOR, "merge", traces, "--out", "out.json", "--threads", threads]
        (tmp_path / "out.json").unlink(missing_ok=True)
        os.mkfifo(tmp_path / "out.json")
        process = start(command, tmp_path, stderr=subprocess.DEVNULL)
        with open(tmp_path / "out.json", "rb") as pipe:
            head = pipe.read(1)
            running = len(os.listdir(f"/proc/{process.pid}/task"))
            assert json.loads(head + pipe.read())["traceEvents"]
        process.communicate()
        # The thread sanitizer adds one of its own to the first that starts.
        assert running == 1 if threads == 1 else 1 < running <= threads + 1


@pytest.mark.parametrize("fault", ["cut short", "wrong checksum"])
def test_damage_is_found_by_the_thread_that_reads_ahead(traces, tmp_path, fault):
    data = (traces / "rank0.json.gz").read_bytes()
    assert len(data) > 10**6
    path = tmp_path / "damaged.json.gz"
    path.write_bytes(data[:-200_000] if fault == "cut short" else data[:-8] + bytes(8))
    one, two = (
        written(tmp_path / str(threads), path, "-o", "t.json", "--threads", threads)
        for threads in (1, 2)
    )
    assert one == two and b"damaged.json.gz" in (tmp_path / "2/t.json").read_bytes()[:4000]


def test_a_full_disk_stops_all_threads(traces, tmp_path):
    (tmp_path / "t.json.gz").symlink_to("/dev/full")
    done = run(
        [COLLECTOR, "merge", traces, "-o", "t.json.gz", "--threads=4"], tmp_path, check=False
    )
    assert done.returncode == 1 and "No space left on device" in done.stderr


def test_too_many_threads_are_refused(tmp_path):
    done = run([COLLECTOR, "merge", FIXTURES / "gloo", "--threads=65"], tmp_path, check=False)
    assert done.returncode == 1 and "--threads is at most 64" in done.stderr
