"""Stores and timelines as they come back from other hands: saved again, doubled or damaged."""

import gzip
import json
import shutil
import struct

import pytest

from harness import (
    BUILD,
    COLLECTOR,
    TIMELINE,
    Timeline,
    lines_starting,
    need,
    report_of,
    run,
    trace,
)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    command = [need(BUILD / "bin/train"), "--steps", "30", "--fetch", "messages"]
    return trace(tmp_path_factory.mktemp("recorded"), command, ranks=3)


@pytest.fixture
def store(recorded, tmp_path):
    return shutil.copytree(recorded.directory / "cluster_trace.store", tmp_path / "copy.store")


def refusal(*arguments):
    done = run([COLLECTOR, *arguments], check=False)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    return line


def test_merge_rebuilds_the_same_timeline_from_the_store(recorded, store, tmp_path):
    run([COLLECTOR, "merge", store], tmp_path)
    assert (tmp_path / TIMELINE).read_bytes() == recorded.path.read_bytes()


def test_merging_a_timeline_again_changes_no_slice_or_answer(recorded, tmp_path):
    run([COLLECTOR, "merge", recorded.path, "--out", tmp_path / "again.json"])
    again = Timeline(tmp_path / "again.json")

    def essence(timeline):
        return sorted(
            (e["rank"], e["start"], e["end"], e["name"], e["track"]) for e in timeline.slices()
        )

    assert essence(again) == essence(recorded.timeline)
    assert report_of(tmp_path / "again.json") == recorded.report


def test_a_batch_that_comes_twice_counts_once(recorded, store):
    assert report_of(store, recorded.directory, next(store.glob("*.seg"))) == recorded.report


def saved_by_another_program(text):
    document = json.loads(text)
    document["traceEvents"].reverse()
    return json.dumps(dict(reversed(document.items())), indent=2).encode()


SAVINGS = {
    "unpacked": lambda text: text,
    "from Windows": lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
    "in two members": lambda text: gzip.compress(text[:999]) + gzip.compress(text[999:]),
    "by another program": saved_by_another_program,
    "in UTF-16": lambda text: text.decode().encode("utf-16"),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_timeline_is_known_by_its_content_however_it_was_saved(recorded, tmp_path, saving):
    (tmp_path / "file").write_bytes(SAVINGS[saving](gzip.decompress(recorded.path.read_bytes())))
    assert report_of(tmp_path / "file") == recorded.report


def test_a_timeline_that_is_cut_short_gives_what_it_has_and_a_warning(recorded, tmp_path):
    data = recorded.path.read_bytes()
    (tmp_path / "cut.json.gz").write_bytes(data[: len(data) // 2])
    done = run([COLLECTOR, "report", "cut.json.gz", "--format", "json"], tmp_path)
    assert "cut short" in lines_starting("warning: cut.json.gz", done.stderr)[0]
    events = [row["events"] for row in json.loads(done.stdout)["ranks"]]
    assert events[0] == recorded.report["ranks"][0]["events"] and events[2] == 0


def test_a_damaged_store_gives_the_rest_and_a_warning(recorded, store):
    segment = next(store.glob("*.seg"))
    data = bytearray(segment.read_bytes())
    data[-1] ^= 1
    segment.write_bytes(data)
    done = run([COLLECTOR, "report", store, "--format", "json"])
    assert lines_starting(f"warning: {segment} is damaged", done.stderr)
    assert json.loads(done.stdout)["collectives"] == recorded.report["collectives"]


def test_a_newer_store_or_timeline_is_refused_with_the_remedy(recorded, store, tmp_path):
    segment = next(store.glob("*.seg"))
    segment.write_bytes(b"CLTSTORE" + struct.pack("<Ii", 2, ~2) + segment.read_bytes()[16:])
    (tmp_path / "newer.json").write_text('{"clustertrace": {"schema": 2}}')
    assert "upgrade" in refusal("report", store)
    assert "upgrade" in refusal("report", tmp_path / "newer.json")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"\x89PNG\r\n", "is not a trace"),
        (b'{"traceEvents": []}', "holds no events"),
        (b'{"clustertrace": {"ranks": [', "cut short"),
        (b'{"a":' + b"[" * 10**6, "nested deeper than the limit"),
    ],
    ids=["empty", "a picture", "without events", "cut in its header", "deep"],
)
def test_what_is_no_input_is_refused_by_name(tmp_path, content, words):
    (tmp_path / "given").write_bytes(content)
    line = refusal("merge", tmp_path / "given", "--out", tmp_path / "out.json")
    assert "given" in line and words in line
    assert [path.name for path in tmp_path.iterdir()] == ["given"]


def test_two_jobs_are_never_mixed_nor_one_overwritten_by_the_other(store, tmp_path):
    other = trace(tmp_path, ["true"], env={"CLUSTERTRACE_JOB": "other"})
    assert "2 jobs" in refusal("report", store, tmp_path / "cluster_trace.store")
    run([COLLECTOR, "merge", store, "--out", other.path])
    assert report_of(tmp_path / "cluster_trace.1.json.gz")["job"] == "other"


def test_two_runs_of_one_name_are_never_mixed(tmp_path):
    for _ in range(2):
        trace(tmp_path, ["true"], ranks=2, env={"CLUSTERTRACE_JOB": "same"})
    earlier, later = tmp_path / "cluster_trace.1.store", tmp_path / "cluster_trace.store"
    assert f"{earlier} and {later} hold two runs" in refusal("report", earlier, later)
    assert "two runs of the job same" in refusal("advise", tmp_path)
    copy = shutil.copytree(later, tmp_path / "copy.store")
    assert report_of(later, copy) == report_of(later)


def test_a_real_number_in_a_timeline_is_read_as_its_field(tmp_path):
    """Fields are written before other arguments, so the order shows which it has become."""
    trace(tmp_path, [need(BUILD / "tests/bin/api_cases"), "ranges"])
    document = Timeline(tmp_path / TIMELINE).document
    event = next(event for event in document["traceEvents"] if event["ph"] == "X")
    event["args"] = {"other": 1, "payload_real": 0.1}
    (tmp_path / "in.json").write_text(json.dumps(document, default=float))
    run([COLLECTOR, "merge", "in.json", "--out", "out.json"], tmp_path)
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    (args,) = (event["args"] for event in events if "other" in event.get("args", {}))
    assert list(args.items()) == [("payload_real", 0.1), ("other", 1)]


def test_a_report_never_replaces_its_input(recorded):
    assert "is an input" in refusal("report", recorded.path, "--out", recorded.path)
