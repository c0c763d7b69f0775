"""Damaged stores as a user meets them. unit/segment_test.c tries every byte."""

import json
import random

import pytest

import wire
from harness import COLLECTOR, lines_starting, run
from wire import HEAD_BYTES, KEPT_STORE, SEGMENT

WHOLE = (KEPT_STORE / SEGMENT).read_bytes()
SPANS = list(wire.frame_spans(WHOLE))


def read(directory, segment, name=""):
    """The number of events, or None if the store is refused, and what was said."""
    store = wire.save_store(directory, segment)
    done = run([COLLECTOR, "report", store / name, "--format", "json"], check=False)
    if done.returncode:
        assert done.returncode == 1 and lines_starting("error:", done.stderr)
        return None, done.stderr
    events = sum(rank["events"] for rank in json.loads(done.stdout)["ranks"])
    return events, "\n".join(lines_starting("warning:", done.stderr))


@pytest.mark.parametrize(("start", "end"), SPANS)
def test_a_flipped_byte_costs_no_more_than_its_batch(tmp_path, start, end):
    flipped = bytearray(WHOLE)
    flipped[random.Random(start).randrange(start, end)] ^= 0xFF
    events, said = read(tmp_path, flipped)
    assert events and f"is damaged or cut short at byte {start};" in said
    assert events == read(tmp_path, WHOLE[:start] + WHOLE[end:])[0]


@pytest.mark.parametrize("name", ["", SEGMENT])
def test_a_flipped_byte_in_the_files_head_costs_nothing(tmp_path, name):
    for at in range(0, HEAD_BYTES, 3):
        flipped = bytearray(WHOLE)
        flipped[at] ^= 0xFF
        events, said = read(tmp_path, flipped, name)
        assert events == 46 and "is damaged" in said


@pytest.mark.parametrize(("start", "end"), SPANS)
def test_a_cut_keeps_what_lies_before_it_and_is_noticed_even_between_frames(tmp_path, start, end):
    before, said = read(tmp_path, WHOLE[:start])
    assert said, "a cut between frames passes in silence"
    events, said = read(tmp_path, WHOLE[: random.Random(start).randrange(start + 1, end)])
    assert events == before and (events is None or f"cut short at byte {start};" in said)
    # The collector's own batch comes first, and names no rank.
    assert (events is None) == (start <= SPANS[1][0])


def test_an_emptied_segment_is_noticed(tmp_path):
    (wire.save_store(tmp_path, WHOLE) / "00000002.seg").touch()
    events, said = read(tmp_path, WHOLE)
    assert events == 46 and "00000002.seg is damaged or cut short at byte 0" in said
