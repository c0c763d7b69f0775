"""Every analysis finds the run in the current directory, or copies it from a running collector."""

import json
import os
import shutil

import pytest

from harness import COLLECTOR, GPUAGENT, PROGRAMS, TIMELINE, need, run
from live import holding, service
from serving import STORE, collector, held_job

COMMANDS = [
    "report",
    "advise",
    "stragglers",
    "steps",
    "predict",
    "bandwidth",
    "top",
    "memory",
    "hang",
]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recorded")
    job = [GPUAGENT, need(PROGRAMS / "nvtx_cases"), "held", 3]
    run([COLLECTOR, "--listen", "127.0.0.1:0", "--", *job], directory)
    return directory


@pytest.fixture
def here(recorded, tmp_path):
    shutil.copytree(recorded, tmp_path, dirs_exist_ok=True)
    return tmp_path


def result_of(directory, *words, env=None):
    return json.loads(run([COLLECTOR, *words, "--format=json"], directory, env).stdout)


def refusal(directory, *words, status):
    done = run([COLLECTOR, *words], directory, {"CLUSTERTRACE_TOKEN": "t"}, check=False)
    assert (done.returncode, done.stdout) == (status, "")
    return done.stderr.splitlines()[-1]


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("command", COMMANDS)
def test_without_an_input_it_reads_the_store_here_or_else_the_timeline(here, command):
    for name in STORE, TIMELINE:
        done = run([COLLECTOR, command, "--format=json"], here)
        assert f"clustertrace: reading {name}\n" in done.stderr
        assert json.loads(done.stdout) == result_of(here, command, name)
        (here / name).rename(here / f"{name}.away")
    line = refusal(here, command, status=2)
    assert f"there is no *.store or {TIMELINE} here; name an input" in line


def test_of_several_stores_it_reads_the_one_written_last(here):
    shutil.copytree(here / STORE, here / "other.store")
    for older, newer in (STORE, "other.store"), ("other.store", STORE):
        for name, seconds in (older, 1000), (newer, 2000):
            for segment in (here / name).glob("*.seg"):
                os.utime(segment, (seconds, seconds))
        assert f"reading {newer}\n" in run([COLLECTOR, "top"], here).stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_out_does_not_replace_an_input_that_was_found(here, command):
    def check(out, reason):
        before = contents(here)
        assert reason in refusal(here, command, "--out", out, status=1)
        assert contents(here) == before

    check(f"{STORE}/00000001.seg", "into the store")
    check(f"{STORE}/new.txt", "into the store")
    check(TIMELINE, "is a timeline")
    shutil.rmtree(here / STORE)
    check(TIMELINE, "is an input")
    # Even a file that does not look like a trace, and so could otherwise be replaced.
    (here / TIMELINE).write_text("plain text\n")
    check(TIMELINE, "is an input")


@pytest.mark.parametrize(
    "words", ["bandwidth --baseline", "predict --baseline", "top --against", "report --hosts"]
)
@pytest.mark.parametrize("source", [[], ["--job=a", "--collector=127.0.0.1:1"]])
def test_out_does_not_replace_a_file_that_an_option_names(here, words, source):
    (here / "kept.txt").write_text("a\n")
    line = refusal(here, *words.split(), "kept.txt", *source, "--out=kept.txt", status=1)
    assert "is an input" in line and (here / "kept.txt").read_text() == "a\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_a_job_excludes_inputs_and_a_collector_needs_a_job(here, command):
    for words in [STORE, "--job=a"], ["--job=a/b"]:
        assert "give either inputs" in refusal(here, command, *words, status=2)
    line = refusal(here, command, "--collector=127.0.0.1:1", status=2)
    assert "--collector needs --job NAME" in line


def test_every_analysis_reads_the_job_that_runs_here(tmp_path):
    with collector(tmp_path), held_job(tmp_path) as job:
        job_name = result_of(tmp_path, "report", STORE)["job"]
        for command in COMMANDS:
            assert result_of(tmp_path, command)["job"] == job_name
        (rank,) = result_of(tmp_path, "report")["ranks"]
        assert (rank["end"], rank["events"]) == ("running", 2)
        job.communicate()


def test_every_analysis_copies_a_running_job_from_its_collector_and_removes_the_copy(tmp_path):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    with service(tmp_path) as serving:
        env = {"CLUSTERTRACE_TOKEN": serving.token, "TMPDIR": str(elsewhere)}
        source = ["--collector", serving.address, "--job", "live"]
        with holding(tmp_path, serving.env | {"CLUSTERTRACE_JOB": "live"}, 5) as job:
            for command in COMMANDS:
                assert result_of(elsewhere, command, *source, env=env)["job"] == "live"
            (rank,) = result_of(elsewhere, "report", *source, env=env)["ranks"]
            assert (rank["end"], rank["events"]) == ("running", 2)
            job.communicate()
        absent = run([COLLECTOR, "top", *source[:3], "absent"], elsewhere, env, check=False)
        assert absent.returncode == 1 and "absent" in absent.stderr
    assert list(elsewhere.iterdir()) == []
