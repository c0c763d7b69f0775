"""No command's output replaces an input, a trace or a part of a store."""

import gzip
import lzma
import shutil
import signal
from pathlib import Path

import pytest

import foreign_traces
from certificates import make_authority
from harness import COLLECTOR, GPUAGENT, PROGRAMS, TIMELINE, mpirun, need, run, start, wait_until
from live import TOKEN, holding, service

ANSWERS = ["report", "advise", "stragglers", "steps", "predict", "bandwidth", "top", "memory"]
STORE = "cluster_trace.store"
SEGMENT = f"{STORE}/00000001.seg"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    run([GPUAGENT, need(PROGRAMS / "nvtx_cases"), "held", 3], directory)
    foreign_traces.Job().save(directory / "in")
    trace = (directory / "in/0.json").read_bytes()
    (directory / "other.json").write_bytes(trace)
    (directory / "cut.json.gz").write_bytes(gzip.compress(trace)[:20])
    (directory / "cut.json").write_bytes(b'{"traceEvents": [{"na')
    (directory / "packed.xz").write_bytes(lzma.compress(trace))
    (directory / "hosts.json").write_text("a\nb\n")
    foreign_traces.nsys(directory / "nsys.sqlite")
    run([COLLECTOR, "merge", "in", "--split-ranks", "--out", "ranks"], directory)
    return directory


@pytest.fixture
def here(original, tmp_path):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    (tmp_path / "soft.json").symlink_to(TIMELINE)
    (tmp_path / "hard.json").hardlink_to(tmp_path / "hosts.json")
    (tmp_path / "into-store").symlink_to(STORE)
    return tmp_path


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def refusal(directory, words, env=None):
    done = run([COLLECTOR, *words], directory, env, check=False)
    assert done.returncode == 1, done.stderr
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize("command", [*ANSWERS, "hang", "merge"])
def test_no_command_replaces_an_input_a_trace_or_a_part_of_a_store(here, command):
    before = contents(here)
    for words, reason in [
        ("--out in/0.json in/1.json", "another tool's trace"),
        ("in --out in/1.json", "another tool's trace"),
        (f"{TIMELINE} --out soft.json", "is an input"),
        ("in --hosts hosts.json --out hard.json", "is an input"),
        (f"{TIMELINE} --out ./{TIMELINE}", "is an input"),
        ("ranks --out ranks/rank0.aligned.json.gz", "is an input"),
        ("in --out other.json", "another tool's trace"),
        (f"in --out {STORE}/new.json", "into the store"),
        ("in --out into-store/new.json", "into the store"),
    ]:
        line = refusal(here, [command, *words.split()])
        assert reason in line and "--out" in line, words
    assert contents(here) == before


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (f"report in --out {TIMELINE}", "is a timeline"),
        (f"report in --out {SEGMENT}", "into the store"),
        (f"report in --out {STORE}/lock", "into the store"),
        ("report in --out nsys.sqlite", "another tool's trace"),
        ("report in --out cut.json", "may be a trace"),
        ("report in --out cut.json.gz", "may be a trace"),
        ("report in --out packed.xz", "may be a trace"),
        ("bandwidth in --baseline hosts.json --out hosts.json", "is an input"),
        ("predict in --baseline hosts.json --out hosts.json", "is an input"),
        (f"top {STORE} --against {TIMELINE} --out {TIMELINE}", "is an input"),
        (f"merge {TIMELINE}", "is an input"),
        ("merge ranks --split-ranks --out ranks", "is an input"),
        ("merge ranks/rank0.aligned.json.gz --split-ranks --out ranks/", "is an input"),
        (f"merge in --split-ranks --out {STORE}/ranks", "into the store"),
        (f"merge in --logdir {STORE}", "give --logdir a place outside"),
        # No collector listens there, so these are refused before they ask one.
        ("download a --collector 127.0.0.1:1 --out into-store/a.json.gz", "into the store"),
        ("capture --collector 127.0.0.1:1 --out other.json", "another tool's trace"),
        ("hang --job a --collector 127.0.0.1:1 --out other.json", "another tool's trace"),
    ],
)
def test_every_kind_of_output_is_checked_before_the_work(here, words, reason):
    before = contents(here)
    assert reason in refusal(here, words.split(), {"CLUSTERTRACE_TOKEN": "t"})
    assert contents(here) == before


@pytest.mark.parametrize("form", ["text", "json", "csv", "html"])
def test_an_answer_replaces_an_earlier_answer_even_among_the_inputs(here, form):
    out = here / f"in/report.{form}"
    run([COLLECTOR, "report", STORE, "--format", form, "--out", out], here)
    earlier, names = out.read_text(), set(contents(here))
    run([COLLECTOR, "report", "in", "--format", form, "--out", out], here)
    assert out.read_text() != earlier and set(contents(here)) == names


def test_standard_output_is_written_as_the_shell_opened_it(here):
    text = run([COLLECTOR, "top", "in"], here).stdout
    assert run([COLLECTOR, "top", "in", "--out", "/dev/stdout"], here).stdout == text
    run(["sh", "-c", "echo first >log; collector top in --out /dev/stdout >>log"], here)
    assert (here / "log").read_text() == "first\n" + text


@pytest.mark.parametrize("launcher", [False, True], ids=["alone", "mpirun"])
def test_merge_gives_an_earlier_timeline_a_number_unless_it_writes_the_same(here, launcher):
    merge = [*(mpirun(2) if launcher else []), COLLECTOR, "merge", "in", "--out", "t.json.gz"]
    run(merge, here)
    whole = (here / "t.json.gz").read_bytes()
    run(merge, here)
    assert [path.name for path in here.glob("t.*")] == ["t.json.gz"]
    assert "the earlier run is now t.1.json.gz" in run([*merge, "--steps=4"], here).stderr
    assert (here / "t.1.json.gz").read_bytes() == whole != (here / "t.json.gz").read_bytes()


def test_merging_a_store_to_its_own_timeline_leaves_no_copy(here):
    before = contents(here)
    run([COLLECTOR, "merge", STORE], here)
    assert contents(here) == before


def test_merge_keeps_a_damaged_file_and_the_target_of_a_link(here):
    damaged = (here / "cut.json.gz").read_bytes()
    (here / "latest.json.gz").symlink_to("cut.json.gz")
    run([COLLECTOR, "merge", "in", "--out", "latest.json.gz"], here)
    assert (here / "cut.1.json.gz").read_bytes() == damaged
    assert (here / "latest.json.gz").is_symlink()


def has_socket(process):
    try:
        return any(link.is_socket() for link in Path(f"/proc/{process.pid}/fd").iterdir())
    except FileNotFoundError:
        return False


def test_a_trace_that_appears_while_the_command_runs_is_kept(here):
    trace, timeline = (here / "other.json").read_bytes(), (here / TIMELINE).read_bytes()

    def race(words, content):
        """The command has made its first check once it calls the collector, which is stopped."""
        serving.send_signal(signal.SIGSTOP)
        with start([COLLECTOR, *words, "--out", "late.json.gz"], here, serving.env) as command:
            try:
                wait_until(lambda: has_socket(command))
                (here / "late.json.gz").write_bytes(content)
            finally:
                serving.send_signal(signal.SIGCONT)
            said = command.communicate()[1]
        kept = [path for path in here.glob("late.*") if path.read_bytes() == content]
        assert len(kept) == 1, said
        for path in here.glob("late.*"):
            path.unlink()
        return command.returncode, kept[0].name

    with service(here) as serving:
        with holding(here, serving.env | {"CLUSTERTRACE_JOB": "raced"}) as job:
            assert race(["hang", "--job=raced"], timeline) == (1, "late.json.gz")
            assert race(["capture", "--duration=10ms"], timeline) == (0, "late.1.json.gz")
            job.communicate()
        assert race(["download", "raced"], trace) == (1, "late.json.gz")
        assert race(["download", "raced"], timeline) == (0, "late.1.json.gz")
    assert not list(here.glob(".clustertrace-*"))


def test_no_answer_replaces_a_token_or_a_key(tmp_path):
    make_authority(tmp_path, "ca")
    (tmp_path / "secret").write_text(TOKEN)
    with service(tmp_path) as serving:
        env = serving.env | {"CLUSTERTRACE_TOKEN": "", "CLUSTERTRACE_TOKEN_FILE": "secret"}
        own = ["--tls-ca=ca.pem", "--tls-cert=ca.pem", "--tls-key=ca.key"]
        for name in "secret", "ca.pem", "ca.key", "clustertrace.contact":
            before = (tmp_path / name).read_bytes()
            line = refusal(tmp_path, ["hang", "--job=a", *own, "--out", name], env)
            assert f"{name} holds a token, key or certificate" in line
            assert (tmp_path / name).read_bytes() == before
