"""Characters that reorder text or hide in it are spelled out wherever a name is shown."""

import json
import os
import subprocess

import pytest

from faulty_job import FaultyJob
from foreign_traces import save
from harness import COLLECTOR, run
from merging import refusal

HIDDEN = "\u061c\u200b\u200e\u200f\u2028\u2029\u202a\u202e\u2066\u2069\ufeff\U000e0041\xad\x9b\x7f"
SPELLED = (
    r"\u061c\u200b\u200e\u200f\u2028\u2029\u202a\u202e\u2066\u2069\ufeff\U000e0041\xad\x9b\x7f"
)
# The Persian word has a zero width non-joiner.
READABLE = "层é_שכבה_نیم\u200cفاصله_🚀"


@pytest.fixture(scope="module")
def timeline(tmp_path_factory):
    names = [f"a{HIDDEN}b", READABLE, "c", "d"]
    job = FaultyJob(names, 1, slow_host=0, late_rank=1, kernels=names[:2], name=names[0])
    return job.save(tmp_path_factory.mktemp("text") / "job.json")


@pytest.mark.parametrize(
    "command",
    ["report", "bandwidth", "top", "top --format=csv", "top --format=folded --gpu", "advise"],
)
def test_text_spells_them_out_and_keeps_other_scripts(timeline, command):
    done = run([COLLECTOR, *command.split(), timeline])
    assert not set(HIDDEN) & set(done.stdout + done.stderr)
    assert f"a{SPELLED}b" in done.stdout and READABLE in done.stdout


@pytest.mark.parametrize("command", ["report --format=html", "merge"])
def test_pages_and_timelines_hold_only_their_escapes(timeline, tmp_path, command):
    run([COLLECTOR, *command.split(), timeline, "--out", tmp_path / "out.json"])
    text = (tmp_path / "out.json").read_text()
    assert not set(HIDDEN) & set(text) and r"\u202a\u202e" in text and READABLE in text


def test_json_escapes_them_and_means_the_same(timeline):
    text = run([COLLECTOR, "report", timeline, "--format=json"]).stdout
    assert not set(HIDDEN) & set(text)
    assert [row["host"] for row in json.loads(text)["ranks"][:2]] == [f"a{HIDDEN}b", READABLE]


def test_a_printed_command_names_the_very_file(tmp_path):
    path = tmp_path / os.fsdecode(f"it's \\n\n1{HIDDEN}{READABLE}".encode() + b"\xff.nsys-rep")
    message = refusal(save(path, b"NVIDIA Tegra Profiler Report 1.\n\0"))
    assert SPELLED in message and not set(HIDDEN) & set(message)
    word = message.partition("--type sqlite ")[2]
    shown = subprocess.run(["bash", "-c", f"printf %s {word}"], capture_output=True, check=True)
    assert shown.stdout == os.fsencode(path)
