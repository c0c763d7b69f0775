"""Who can see what: the token, the environment, files, and contact files."""

import gzip
import os
import secrets
import stat
import sys

import pytest

import wire
from harness import COLLECTOR, GPUAGENT, PROGRAMS, TIMELINE, need, on_rig, report_of, run, start
from serving import CONTACT, STORE, collector

NOBODY = 65534


def contents(path):
    """Also of what is compressed inside it."""
    data = path.read_bytes()
    if path.suffix == ".gz":
        return gzip.decompress(data)
    if path.suffix == ".seg":
        for begin, end in list(wire.frame_spans(data)):
            if events := wire.fields(data[begin + wire.HEAD_BYTES : end]).get(15):
                data += wire.unzstd(events)
    return data


@pytest.mark.parametrize(
    "launch",
    [
        "mpirun $job",
        'collector -- "$MPIRUN" $job',
        "collector --listen :7317 --out cluster_trace.json.gz &\n"
        "mpirun -x CLUSTERTRACE_TOKEN -x CLUSTERTRACE_COLLECTOR=head:7317 $job; wait $!",
    ],
    ids=["self-started", "launcher", "named"],
)
def test_neither_the_token_nor_the_environment_shows_anywhere(tmp_path, launch):
    """The rig has its own process list, which each rank reads while the whole job runs."""
    work, seen = tmp_path / "work", tmp_path / "seen"
    work.mkdir()
    seen.mkdir()
    (tmp_path / "rank").write_text(
        f"""until grep -h token= {CONTACT}.* >>{seen}/tokens; do sleep 0.05; done 2>/dev/null
        cat /proc/[0-9]*/cmdline >>{seen}/processes 2>/dev/null
        echo "$PRIVATE" >>{seen}/private
        exec {need(PROGRAMS / "mpi_job")} halo 0 1 2"""
    )
    (tmp_path / "private").write_text(private := secrets.token_hex(16))
    script = f"""job="-np 2 --map-by node -x PRIVATE gpuagent sh ../rank"
        export PRIVATE=$(cat ../private)
        {"export CLUSTERTRACE_TOKEN=$(cat /proc/sys/kernel/random/uuid)" * ("-x" in launch)}
        {launch}
        collector report {STORE} --format html --out report.html"""
    done = on_rig(script, work, ["--nodes", "2"])

    (token,) = {line.removeprefix("token=") for line in (seen / "tokens").read_text().split()}
    assert (seen / "private").read_text().split() == [private] * 2
    processes = (seen / "processes").read_bytes()
    assert b"--node-agent" in processes and (b"orted" in processes or b"prted" in processes)
    left = b"".join(contents(path) for path in work.rglob("*") if path.is_file())
    assert b"MPI_Sendrecv" in contents(work / STORE / wire.SEGMENT)
    for text in processes, left, (done.stdout + done.stderr).encode():
        assert token.encode() not in text and private.encode() not in text


LIST_MODES = """
import glob, os, subprocess, sys, time
rings = os.environ["CLUSTERTRACE_DIR"]
with subprocess.Popen([sys.argv[1], "held", "1"], stdin=subprocess.PIPE):
    while not all(map(glob.glob, ["clustertrace.contact.*", "*.store/*.seg", "*.store/unsealed"])):
        time.sleep(0.02)
    while not glob.glob(rings + "/*.ring"):
        time.sleep(0.02)
    subprocess.run(["find", ".", rings, "-printf", "mode %y %m %p\\\\n"])
"""


@pytest.mark.parametrize("umask", [0o000, 0o022])
def test_all_that_a_run_makes_is_private(tmp_path, umask):
    work = tmp_path / "work"
    work.mkdir(0o700)

    def make(*command, **env):
        with start(command, work, env | {"TMPDIR": work}, umask=umask) as process:
            out, _ = process.communicate()
        assert process.returncode == 0
        return out

    out = make(GPUAGENT, sys.executable, "-c", LIST_MODES, need(PROGRAMS / "nvtx_cases"))
    rows = [line.split(" ", 3)[1:] for line in out.splitlines() if line.startswith("mode ")]
    # The agent's socket can be reached only through its directory.
    during = {path: int(mode, 8) for kind, mode, path in rows if kind in "fd"}
    for part in ".ring", ".seg", "unsealed", CONTACT:
        assert [path for path in during if part in path]
    assert not [path for path, mode in during.items() if mode & 0o077]

    make(COLLECTOR, "merge", STORE, "--out", "merged.json")
    make(COLLECTOR, "report", STORE, "--format", "html", "--out", "report.html")
    unreachable = ["--collector", "127.0.0.1:0", "--delivery-wait", "100ms"]
    make(GPUAGENT, *unreachable, "true", CLUSTERTRACE_TOKEN="unused")
    assert list(work.glob("*.spool/*.seg")) and (work / TIMELINE).exists()
    assert not [path for path in work.rglob("*") if path.stat().st_mode & 0o077]


def give_away(path):
    try:
        os.chown(path, NOBODY, NOBODY)
    except OSError:
        pytest.skip("only root can give a file to another user")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (give_away, "belongs to another user"),
        (lambda path: path.chmod(0o620), "other users can write"),
        (lambda path: path.chmod(0o602), "other users can write"),
    ],
)
def test_a_contact_file_that_another_could_have_written_gets_no_trace(tmp_path, spoil, words):
    with collector(tmp_path):
        spoil(tmp_path / CONTACT)
        done = run([GPUAGENT, "-o", "own.json.gz", "true"], tmp_path)
        assert not list((tmp_path / STORE).glob("*.seg"))
    assert done.stderr.count(words) == 1
    assert report_of(tmp_path / "own.json.gz")["ranks"][0]["end"] == "exit"


@pytest.mark.parametrize("plant", [lambda path: path.symlink_to("precious"), os.mkfifo])
def test_the_token_goes_through_no_link_or_pipe_in_the_contact_files_place(tmp_path, plant):
    (tmp_path / "precious").write_text("untouched")
    plant(tmp_path / CONTACT)
    with collector(tmp_path):
        assert (tmp_path / CONTACT).lstat().st_mode == stat.S_IFREG | 0o600
    assert (tmp_path / "precious").read_text() == "untouched"
