"""NVTX through the real probe, agent and collector."""

import signal
from collections import Counter

import pytest

from harness import PROGRAMS, STOP_NODE_AGENT, lines_starting, need, trace


@pytest.fixture
def cases():
    return need(PROGRAMS / "nvtx_cases")


def test_pushed_ranges_nest_across_modules_and_keep_the_text_they_began_with(tmp_path, cases):
    timeline = trace(tmp_path, [cases, "nesting"]).timeline
    outer, inner, module = timeline.slices(cat="user_annotation")
    assert [outer["name"], inner["name"], module["name"]] == ["outer", "inner", "in the module"]
    assert outer["tid"] == inner["tid"] == module["tid"]
    assert outer["end"] >= inner["end"] >= module["end"]
    assert [mark["name"] for mark in timeline.marks()] == ["first"]


def test_domains_have_stacks_of_their_own_and_attributes_are_kept(tmp_path, cases):
    result = trace(tmp_path, [cases, "domains"])
    default, read = result.timeline.slices()
    assert (default["name"], default["args"]) == ("default", {})
    assert (read["name"], read["args"]) == ("read", {"domain": "io", "category": 7, "payload": -5})
    assert default["start"] < read["start"] < default["end"] < read["end"]
    assert read["track"] == default["track"] + " (2)"
    assert [mark["args"] for mark in result.timeline.marks()] == [
        {"domain": "io", "payload_real": 0.25},
        {"payload_real": "nan"},
    ]
    assert result.report["ranks"][0]["events"] == 4


def test_a_started_range_can_end_on_another_thread_which_has_its_name(tmp_path, cases):
    handed, kept, inside = trace(tmp_path, [cases, "across_threads"]).timeline.slices()
    assert (handed["name"], kept["name"], inside["track"]) == ("handed over", "kept", "loader")
    assert inside["end"] <= handed["end"] <= kept["end"]
    assert "unfinished" not in handed["args"]


def test_names_that_differ_in_one_letter_are_told_apart(tmp_path, cases):
    names = [("a" * at + "b").ljust(size, "a") for size in range(1, 61) for at in range(size)]
    slices = trace(tmp_path, [cases, "similar_names"]).timeline.slices()
    assert [event["name"] for event in slices] == [name for name in names for _ in range(2)] * 2


def test_any_name_stays_text(tmp_path, cases):
    result = trace(tmp_path, [cases, "odd_names"])
    assert [event["name"] for event in result.timeline.slices()] == [
        'quote " backslash \\ newline \n escape \x1b[31m </script>',
        "not \ufffd UTF-8",
        "",
        "",
        "x" * 16384,
        "wide \u00e9 \U0001f600",
    ]
    assert result.report["ranks"][0]["events"] == 6


def test_no_range_is_lost_or_doubled_across_many_batches(tmp_path, cases):
    result = trace(tmp_path, [cases, "many", 100000])
    assert [event["args"]["payload"] for event in result.timeline.slices()] == list(range(100000))
    assert result.report["ranks"][0]["lost"] == 0


def test_threads_that_end_give_their_chunks_back(tmp_path, cases):
    result = trace(tmp_path, [cases, "many_threads", 3])
    payloads = Counter(event["args"]["payload"] for event in result.timeline.slices())
    assert payloads == {0: 1600, 1: 1600, 2: 1600}


def test_what_a_full_ring_drops_is_counted_exactly_and_reported(tmp_path, cases):
    script = STOP_NODE_AGENT + '; "$0" marks 50000; kill -CONT $agent'
    result = trace(tmp_path, ["sh", "-c", script, cases], options=["--ring-size", "256K"])
    row = result.report["ranks"][0]
    assert row["events"] + row["lost"] == 50000
    assert 0 < row["events"] < 10000
    assert lines_starting("warning: events were lost on rank 0;", result.stderr)


def test_a_forked_child_is_a_track_of_its_rank_and_does_not_set_its_end(tmp_path, cases):
    result = trace(tmp_path, [cases, "forking"])
    parent, child = result.timeline.slices()
    assert (parent["name"], child["name"]) == ("parent", "child")
    assert parent["pid"] == child["pid"] and parent["tid"] != child["tid"]
    assert [mark["name"] for mark in result.timeline.marks()] == ["registered before the fork"] * 2
    assert [(row["end"], row["end_code"]) for row in result.report["ranks"]] == [("exit", 0)]


def test_a_killed_process_keeps_its_ranges_and_the_open_one_is_marked(tmp_path, cases):
    result = trace(tmp_path, [cases, "killed"], check=False)
    assert result.returncode == -signal.SIGKILL
    assert "cluster_trace.json.gz" in result.stderr
    assert [(event["name"], event["args"]) for event in result.timeline.slices()] == [
        ("finished", {}),
        ("cut off", {"unfinished": True}),
    ]
    assert [(row["end"], row["end_code"]) for row in result.report["ranks"]] == [("signal", 9)]


def test_a_source_that_is_not_asked_for_is_not_recorded(tmp_path, cases):
    result = trace(tmp_path, [cases, "many", 5], options=["-t", "mpi"])
    assert result.report["ranks"][0]["events"] == 0
    assert not lines_starting("warning:", result.stderr)
