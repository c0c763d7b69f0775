"""Under a launcher, several processes write the same timeline as one."""

import hashlib
import os
import signal

import pytest

from foreign_traces import kernel, launch, point, pytorch, save, span
from harness import (
    BUILD,
    COLLECTOR,
    Timeline,
    lines_starting,
    mpirun,
    need,
    need_program,
    on_rig,
    run,
    start,
    wait_until,
)
from merging import FIXTURES, only

STORE = FIXTURES / "format2.store"


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def place(index, size):
    return {"SLURM_PROCID": index, "SLURM_STEP_NUM_TASKS": size}


def task(index, size, folder, *arguments):
    """As srun would start it."""
    return start([COLLECTOR, "merge", "-o", "t.json.gz", *arguments], folder, place(index, size))


def check_same(folder, launcher, name, *arguments):
    for each in "one", "many":
        (folder / each).mkdir()
    one = run([COLLECTOR, "merge", *arguments, "-o", name], folder / "one")
    many = run([*launcher, COLLECTOR, "merge", *arguments, "-o", name], folder / "many")
    assert digest(folder / "many" / name) == digest(folder / "one" / name)
    assert os.listdir(folder / "many") == [name]
    assert many.stderr == one.stderr
    return Timeline(folder / "many" / name)


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """Five ranks, each long enough for several pieces."""
    folder = tmp_path_factory.mktemp("shared")
    for rank in range(5):
        events = []
        for i in range(1000 + 500 * rank):
            events += [
                span("cpu_op", f"op {i % 97}", 10_000 * i, 5000, number=i * rank),
                launch(10_000 * i + 1000, i + 1),
                kernel("gemm", 10_000 * i + 4000, 9000 + 1000 * rank, i + 1),
            ]
        save(folder / f"rank{rank}.json", pytorch(events, rank, 5))
    return folder


@pytest.mark.parametrize(
    "processes, name, options",
    [(2, "t.json.gz", ""), (3, "t.json", ""), (7, "t.json.gz", "--ranks 1,3-4 --memory 1M")],
)
def test_mpirun_gives_the_bytes_and_words_of_one_process(
    traces, tmp_path, processes, name, options
):
    timeline = check_same(tmp_path, mpirun(processes), name, traces, *options.split())
    assert {e["rank"] for e in timeline.slices()} == ({1, 3, 4} if options else set(range(5)))


def test_mpich_can_launch_it_too(tmp_path):
    launcher = [need_program("mpirun.mpich"), "-launcher", "fork", "-hosts", "127.0.0.1", "-np", 2]
    assert check_same(tmp_path, launcher, "t.json.gz", STORE).matches()


def test_the_hosts_of_a_cluster_share_a_real_job(tmp_path):
    need(BUILD / "bin/train")
    script = """
        mpirun -np 8 gpuagent train --steps 10
        mkdir one; collector merge cluster_trace.store -o one/t.json.gz
        mpirun -np 4 --map-by node collector merge cluster_trace.store -o t.json.gz"""
    on_rig(script, tmp_path)
    assert digest(tmp_path / "t.json.gz") == digest(tmp_path / "one/t.json.gz")
    assert len({e["rank"] for e in Timeline(tmp_path / "t.json.gz").slices()}) == 8


def test_another_tools_arrows_between_ranks_are_kept_only_with_both_ends(tmp_path):
    events = [span("cpu_op", f"op {i}", 9000 * i, 5000) for i in range(3)]
    for rank in 0, 1:
        save(tmp_path / f"in/rank{rank}.json", pytorch(events, rank, 2))
    run([COLLECTOR, "merge", "in", "-o", "plain.json"], tmp_path)
    rows = {e["rank"]: (e["pid"], e["tid"]) for e in Timeline(tmp_path / "plain.json").slices()}
    added = [
        point(phase, time_ns, *rows[rank], id=number, cat="theirs", name="arrow", bp="e")
        for number, end_ns in ((1, 10_000), (2, 90_000))
        for phase, rank, time_ns in (("s", 0, 1000), ("f", 1, end_ns))
    ]
    text = (tmp_path / "plain.json").read_bytes()
    extra = save(tmp_path / "extra.json", added).read_bytes()[1:-1]
    path = save(tmp_path / "arrows.json", text.replace(b"}\n]", b"},\n" + extra + b"\n]", 1))
    flows = check_same(tmp_path, mpirun(2), "t.json", path).flows()
    assert [(a["rank"], a["name"], b["rank"], b["name"]) for a, b in flows] == [
        (0, "op 0", 1, "op 1")
    ]


@pytest.mark.parametrize("option", ["--max-size=1M", "--split-ranks", "--out=t.pftrace"])
def test_what_cannot_be_shared_is_done_once_with_a_warning(tmp_path, option):
    done = run([*mpirun(3), COLLECTOR, "merge", FIXTURES / "gloo", option], tmp_path)
    assert "only the first of the 3" in only(lines_starting("warning:", done.stderr))
    assert done.stderr.count("wrote ") == len(os.listdir(tmp_path)) == 1


def test_a_command_that_a_rank_runs_works_alone(tmp_path):
    script = (
        f'[ $OMPI_COMM_WORLD_RANK = 0 ] || "{COLLECTOR}" merge "{STORE}" --patience 1ms; exit $?'
    )
    run([*mpirun(2), "sh", "-c", script], tmp_path)
    assert os.listdir(tmp_path) == ["cluster_trace.json.gz"]


def test_bad_input_is_reported_once(tmp_path):
    done = run([*mpirun(3), COLLECTOR, "merge", "absent.store"], tmp_path, check=False)
    assert done.returncode and "absent.store" in only(lines_starting("error:", done.stderr))
    assert not os.listdir(tmp_path)


def outcome(*tasks):
    """The leader's status and errors, once all have ended. The others must say nothing."""
    results = [(each.communicate()[1], each.returncode) for each in tasks]
    assert results[1:] == [("", 0)] * (len(tasks) - 1)
    return results[0][1], "".join(lines_starting("error:", results[0][0]))


@pytest.mark.parametrize("index", [0, 1])
def test_a_process_that_never_comes_is_named(tmp_path, index):
    status, error = outcome(task(index, 2, tmp_path, STORE, "--patience=50ms"))
    assert status == 1 and f"process {1 - index} of 2 did not join" in error and "--alone" in error
    assert not os.listdir(tmp_path)
    assert outcome(task(index, 2, tmp_path, STORE, "--alone")) == (0, "")
    assert os.listdir(tmp_path) == ["t.json.gz"]


@pytest.mark.parametrize(
    "theirs, message",
    [("absent.store", "process 1: cannot"), (FIXTURES / "gloo", "has read different input")],
)
def test_another_process_with_other_input_spoils_nothing(tmp_path, theirs, message):
    status, error = outcome(task(0, 2, tmp_path, STORE), task(1, 2, tmp_path, theirs))
    assert status == 1 and message in error
    assert not os.listdir(tmp_path)


def test_a_process_that_dies_is_named(tmp_path):
    """It dies once it has shown itself, while the leader still waits for a third. On a busy machine
    they may need more patience to meet at all."""

    def merge(patience):
        leader, doomed = (task(index, 3, tmp_path, STORE, patience) for index in (0, 1))
        wait_until(lambda: (tmp_path / ".t.json.gz.parts/1.pulse").exists() or leader.poll())
        doomed.kill()
        third = task(2, 3, tmp_path, STORE, patience)
        error = leader.communicate()[1]
        for each in doomed, third:
            each.communicate()
        return leader.returncode, error

    tries = (merge(f"--patience={seconds}s") for seconds in (0.3, 3, 30))
    status, error = next(each for each in tries if "did not join" not in each[1])
    assert status == 1 and "process 1 has given no sign of life" in error
    assert not os.listdir(tmp_path)


def test_what_a_killed_merge_has_left_is_not_used(traces, tmp_path):
    folder = tmp_path / ".t.json.gz.parts"
    leader, second = task(0, 3, tmp_path, traces), task(1, 3, tmp_path, traces)
    wait_until((folder / "1.pulse").exists)
    second.send_signal(signal.SIGSTOP)
    third = task(2, 3, tmp_path, traces)
    assert third.communicate()[1] == "" and (folder / "2.receipt").exists()
    for each in leader, second:
        each.kill()
        each.communicate()

    others = [task(index, 3, tmp_path, STORE) for index in (1, 2)]
    assert outcome(task(0, 3, tmp_path, STORE), *others) == (0, "")
    run([COLLECTOR, "merge", STORE, "-o", "one.json.gz"], tmp_path)
    assert digest(tmp_path / "t.json.gz") == digest(tmp_path / "one.json.gz")
    assert not folder.exists()
