"""Answers about many events, steps, ranks and links: the same from disk as from memory, and within
bounds."""

import csv
import json
import sys
from itertools import pairwise

import pytest

from browser import page_of, report_in
from harness import BUILD, COLLECTOR, ROOT, need, run
from planted_run import MB, Run

PATTERN = next((ROOT / "tests/fixtures/gloo").glob("node1_*.json.gz"))
WITHOUT_DISK = ["sh", "-c", 'trap "" XFSZ; ulimit -f 0; exec "$@"', "sh"]
PEAK_KIB = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def made(path, events, *options):
    """A job of eight ranks unless told otherwise, whose middle rank plus one is late."""
    run([need(BUILD / "bench/make_store"), "--events", events, *options, PATTERN, path])
    return path


def output(command, source, *options):
    return run([COLLECTOR, *command.split(), source, *options]).stdout


def ask(command, source, *options):
    return json.loads(output(command, source, "--format=json", *options))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return made(tmp_path_factory.mktemp("volume") / "job.store", 50_000, "--step-events", 12)


@pytest.mark.parametrize(
    "command", ["report", "steps", "predict", "bandwidth", "top --by=scope", "memory"]
)
def test_an_answer_from_disk_is_the_one_from_memory(store, command):
    words = [COLLECTOR, *command.split(), store, "--format=json"]
    in_memory = run([*WITHOUT_DISK, *words, "--memory=1G"]).stdout
    assert run([*words, "--memory=1K"]).stdout == in_memory

    refused = run([*WITHOUT_DISK, *words, "--memory=1K"], check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "cannot use a temporary file" in refused.stderr


def test_steps_that_are_found_from_collectives_are_the_same_from_disk(tmp_path):
    store = made(tmp_path / "job.store", 50_000, "--no-steps")
    answer = ask("report", store)
    assert answer["step_source"] == "collectives"
    assert (answer["unmatched"], answer["stragglers"][0]["rank"]) == (0, 5)
    assert ask("report", store, "--memory=1K") == answer


@pytest.mark.unsanitized("the sanitizers' own memory follows the allocations")
def test_memory_follows_neither_the_events_nor_the_steps(tmp_path):
    def peak_kib(command, store):
        words = [COLLECTOR, *command.split(), store, "--memory=4M"]
        return int(run([sys.executable, "-c", PEAK_KIB, *words]).stdout)

    # Over 30,000 steps and 250,000 ends of transfers, against a fifth of those.
    small, large = (
        made(tmp_path / f"{events}.store", events, "--ranks=2", "--step-events=12")
        for events in (220_000, 1_100_000)
    )
    for command in "report --format=html", "steps --format=csv":
        assert peak_kib(command, large) < peak_kib(command, small) + 6 * 1024, command


def test_every_format_has_all_rows_of_a_long_table(tmp_path):
    store = made(tmp_path / "job.store", 100_000, "--ranks=2", "--step-events=12")
    answer = ask("steps", store)
    count = len(answer["steps"])
    assert count > 2500
    assert not [key for key in answer if " " in key]
    assert [row["step"] for row in answer["steps"]] == list(range(count))
    assert [(row["rank"], row["step"]) for row in answer["rank_steps"]] == [
        (rank, step) for rank in range(2) for step in range(count)
    ]
    rows = csv.DictReader(output("steps", store, "--format=csv").splitlines())
    numbers = [{key: int(value) if value else None for key, value in row.items()} for row in rows]
    assert numbers == answer["rank_steps"]
    assert f"and {count - 32} more" in output("steps", store)
    assert report_in(page_of(store))["steps"] == answer["steps"]


def test_the_text_of_a_large_job_lists_the_ranks_that_stand_out(tmp_path):
    store = made(tmp_path / "job.store", 40_000, "--ranks=512")
    lines = output("report", store).splitlines()
    first_rank = lines.index("Ranks that failed or lost events, then those that wait least") + 2
    assert lines[first_rank].split()[:2] == ["257", "node128"]
    assert lines[first_rank + 32] == "  and 480 more, which --format json lists"
    assert lines[lines.index("Clocks, worst first") + 34].startswith("  and 224 more")
    assert len(lines) < 400


def test_of_too_many_links_the_slow_ones_are_kept(tmp_path):
    job = Run(tmp_path, hosts=260)
    for src in range(260):
        for dst in set(range(260)) - {src}:
            busy_ns = 10**8 if (src, dst) == (7, 259) else 10**6 + src + dst * 7 % 260
            step = {"op": "network", "src": src, "dst": dst, "bytes": MB, "busy_ns": busy_ns}
            job.add(src, dst, dst + 1, "network send", "nccl", **step)
    path = job.save()
    answer, page = ask("bandwidth", path), report_in(page_of(path))

    def slow(links):
        return [(link["src"], link["dst"]) for link in links if link["slow"]]

    assert len(answer["links"]) == 260 * 259
    assert len(answer["rank_links"]) == len(page["links"]) == 260 * 252
    assert slow(answer["rank_links"]) == [(7, 259)]
    assert slow(page["links"]) == slow(answer["links"]) == [("h7", "h259")]
    # The rest are spread out, so that one slow sender does not look like a few slow receivers.
    receivers = [link["dst"] for link in answer["rank_links"] if link["src"] == 0]
    assert max(after - before for before, after in pairwise([0, *receivers, 260])) <= 2
    lacks = " ".join(lack["text"] for lack in page["lacks"])
    assert "Of 67340 links between ranks, only 252 from each" in lacks
    assert "Of 67340 links between hosts, this page has only 252 from each" in lacks


def test_ranks_that_seem_to_wait_for_each_other_in_a_circle_are_still_replayed(tmp_path):
    """By these clocks each receives before the other has sent. Rank 0 ends its receive first, so it
    goes on at 10 us and sends at 30. Rank 1 waits for that, and so takes 120 us."""
    job = Run(tmp_path)
    for rank in 0, 1:
        job.add(rank, 0, 100, "step", "user_annotation", tid=2)
        job.message(rank, 1 - rank, 8, (30, 30), (10, 10))
    (fit,) = ask("predict", job.save())["fit"]
    assert (fit["measured_ns"], fit["replayed_ns"]) == (100_000, 110_000)


def test_the_text_finds_the_ranks_that_stand_out_among_the_spilled_rows(tmp_path):
    store = made(tmp_path / "job.store", 200_000, "--ranks=4608")
    lines = output("report", store).splitlines()
    first_rank = lines.index("Ranks that failed or lost events, then those that wait least") + 2
    assert lines[first_rank].split()[0] == "2305"
    assert lines[first_rank + 32] == "  and 4576 more, which --format json lists"
