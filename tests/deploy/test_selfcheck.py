"""The self-check and the bundle, without a GPU.

Each check is given a planted run that is right, and then the same run with one fault in it.
"""

import subprocess
import sys
import tarfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from selfcheck.scenarios import SCENARIOS
from selfcheck.trace import Run, read_timeline
from selfcheck.verdict import Failed, Skipped

from harness import BUILD, ROOT, TIMELINE, need, report_of, run, wait_until
from nccl_jobs import play, replay
from nccl_script import Script, collective, message
from planted_selfcheck import FAULTS, MIB, MS, RIGHT, fact, managed, note
from selfcheck_workloads import SELFCHECK, STANDINS, WORKLOADS, on_stand_ins, say, selfcheck

CHECKS = {(each.name, name): check for each in SCENARIOS for name, check in each.checks.items()}


def status_of(key, planted_run):
    try:
        return CHECKS[key](planted_run).status
    except Failed:
        return "FAIL"
    except Skipped:
        return "SKIP"


@pytest.mark.parametrize("key", CHECKS, ids=": ".join)
def test_a_check_passes_a_right_run_and_fails_each_wrong_one(key):
    assert status_of(key, RIGHT[key[0]]()) == "PASS"
    for number, fault in enumerate(FAULTS.get(key) or FAULTS[key[1]]):
        wrong = RIGHT[key[0]]()
        fault(wrong)
        assert status_of(key, wrong) == "FAIL", f"fault {number}"


def test_refused_unified_memory_is_skipped_and_fails_nothing_else():
    refused = replace(managed(), events=[])
    note("GPU events are missing (unified memory): not supported")(refused)

    assert status_of(("managed", "migrations"), refused) == "SKIP"
    assert status_of(("kernels", "nothing missing"), refused) == "PASS"


def test_the_nccl_checks_pass_a_trace_that_came_through_the_plugin(tmp_path):
    script, group = Script(2), 0x1234ABCD00000001
    script.communicator(group, [0, 1])
    facts = [fact("late", rank=1, bytes=4 * MIB, delay_ns=8 * MS)]
    for rank in (0, 1):
        work = [
            ("plain", "allreduce", MIB, collective("AllReduce", MIB // 4)),
            ("plain", "allgather", 2 * MIB, collective("AllGather", MIB, "ncclInt8")),
            ("grouped", ("send", "recv")[rank], 2, message(("Send", "Recv")[rank], 1, 1 - rank)),
            ("replayed", "allreduce", 400, collective("AllReduce", 100)),
            ("late", "allreduce", 4 * MIB, collective("AllReduce", MIB)),
        ]
        facts.append(fact("nccl", rank=rank, version=22809))
        for number, (mode, op, size, operation) in enumerate(work):
            at = (1 + 10 * number) * MS
            start = at + (8 * MS if (mode, rank) == ("late", 1) else 0)
            (name,) = script.launch(rank, group, [(operation, start, at + 9 * MS)])
            steps = [(start, start, start, start + MS // 2)]
            script.send_steps(rank, group, name, 0, 1 - rank, size, steps)
            facts.append(fact("operation", rank=rank, mode=mode, op=op, bytes=size, count=1))
    traced = play(tmp_path, script)
    played = Run(facts, read_timeline(traced.path), traced.report)

    verdicts = [check(played) for key, check in CHECKS.items() if key[0] == "nccl-sockets"]
    assert [verdict for verdict in verdicts if verdict.status != "PASS"] == []


# What the logged jobs did on each of four ranks: the mode, operation, bytes and count.
COLLECTIVES = [
    *(("plain", op, 4 * MIB, 3) for op in ("allreduce", "allgather", "reduce_scatter")),
    ("plain", "allreduce", 1024, 3),
    ("plain", "reduce", MIB, 3),
    ("plain", "broadcast", 2 * MIB, 3),
]
MIXED = [("plain", "allreduce", MIB, 6), ("replayed", "allreduce", 2 * MIB, 5)]
GROUPED = [("grouped", "allreduce", size, 3) for size in (MIB, 2 * MIB, 4096)]
GROUPED += [("grouped", "allgather", 4 * MIB, 3)]


@pytest.mark.parametrize(
    ("log", "version", "timing", "work"),
    [
        ("collectives_2_28", 22809, "default", COLLECTIVES),
        ("collectives_2_28", 22809, "timed", COLLECTIVES),
        ("collectives", 23007, "default", COLLECTIVES),
        ("graph_mixed_mask31", 23007, "default", MIXED),
        ("graph_mixed", 23007, "timed", MIXED),
        ("grouped", 23007, "default", GROUPED),
    ],
)
def test_the_nccl_checks_pass_what_a_real_nccl_told_the_plugin(
    tmp_path, log, version, timing, work
):
    facts = [fact("nccl", rank=rank, version=version) for rank in range(4)]
    for rank, (mode, op, size, count) in product(range(4), work):
        facts.append(fact("operation", rank=rank, mode=mode, op=op, bytes=size, count=count))
    traced = replay(tmp_path, log, timing)
    played = Run(facts, read_timeline(traced.path), traced.report)

    absent = {f"{mode} operations" for mode in ("plain", "grouped", "replayed")}
    absent -= {f"{mode} operations" for mode, *_ in work}
    scenario = "nccl-timing" if timing == "timed" else "nccl-sockets"
    verdicts = {
        name: check(played)
        for (owner, name), check in CHECKS.items()
        if owner == scenario and name not in {*absent, "late rank"}
    }
    assert {name: verdict for name, verdict in verdicts.items() if verdict.status != "PASS"} == {}


def test_without_a_gpu_it_says_so_and_does_not_pass(tmp_path):
    done, rows = selfcheck(tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})

    cause = "no usable GPU" if (WORKLOADS / "cuda_work").exists() else "this build has no workloads"
    assert (done.returncode, rows) == (77, {})
    assert done.stdout.startswith(f"nothing was checked: {cause}")


def test_it_refuses_unknown_scenarios_and_a_used_folder(tmp_path):
    (tmp_path / "kept").touch()

    for arguments, fault in ((["kernel"], "no scenario 'kernel'"), (["-o", "."], "is not empty")):
        done = run([sys.executable, SELFCHECK, *arguments], tmp_path, check=False)
        assert done.returncode == 2
        assert fault in done.stderr


@pytest.mark.parametrize("name", ["cuda_work", "cupti_work", "nccl_work"])
def test_a_build_with_cuda_has_workloads_that_need_no_nvidia_library_to_start(name):
    settings = (BUILD / "CMakeCache.txt").read_text()
    need(STANDINS)
    if "CMAKE_CUDA_COMPILER:FILEPATH=/" not in settings.replace(":STRING=", ":FILEPATH="):
        pytest.skip("this build has no nvcc")
    if name == "nccl_work" and "NCCL_INCLUDE-NOTFOUND" in settings:
        pytest.skip("this build has no nccl.h")

    assert run([WORKLOADS / name], check=False).stderr.startswith(f"usage: {name}")
    libraries = run(["ldd", WORKLOADS / name]).stdout
    assert not [name for name in ("libcuda", "libcupti", "libnccl") if name in libraries]


def stand_in_kernels(saxpy_count=1):
    counts = {
        "saxpy(int, float, float*, float*)": saxpy_count,
        "void nn::reduce<float, 256>(float*)": 1,
        "plain_c_kernel": 1,
        "unknown kernel": 1,
    }
    facts = (fact("kernel", name=name, count=count) for name, count in counts.items())
    return f"{say(*facts)} exec '{BUILD}/tests/bin/gpu_work' kernels"


def test_it_passes_a_true_trace_and_keeps_its_timeline(tmp_path):
    done, rows = on_stand_ins(tmp_path, {"reset": stand_in_kernels()}, "reset", "peers")

    assert done.returncode == 0, done.stdout
    assert [row["status"] for row in rows.values()] == ["SKIP", "SKIP", "PASS"]
    assert "1 passed, 0 failed, 2 skipped" in done.stdout
    assert report_of(tmp_path / "out/reset" / TIMELINE)["ranks"][0]["kernels"] == 4


def test_skips_alone_are_no_pass(tmp_path):
    done, rows = on_stand_ins(tmp_path, {"reset": "echo too old >&2; exit 77"}, "reset")

    assert done.returncode == 77
    assert [(row["status"], row["reason"]) for row in rows.values()] == [("SKIP", "too old")]


def test_a_crash_a_broken_check_and_a_wrong_count_hide_nothing_else(tmp_path):
    scenarios = {
        # These facts lack the shapes that one check reads.
        "kernels": stand_in_kernels(),
        "streams": "echo out of memory >&2; exit 3",
        "reset": stand_in_kernels(saxpy_count=2),
        "fork": stand_in_kernels(),
    }
    done, rows = on_stand_ins(tmp_path, scenarios, *scenarios)

    assert done.returncode == 1
    assert "KeyError('grid')" in rows["kernels: grid and block"]["reason"]
    assert rows["kernels: nothing missing"]["status"] == "PASS"
    assert rows["streams: overlap"]["reason"] == "rank0 exited with 3: out of memory"
    assert rows["reset: kernels on both sides"]["reason"].endswith("float*): 1, not 2")
    assert rows["fork: no kernel twice"]["status"] == "PASS"


def test_a_hung_workload_fails_and_is_ended(tmp_path):
    hang = "echo $$ >pid; exec sleep 1000"
    done, rows = on_stand_ins(tmp_path, {"reset": hang}, "reset", "--limit", "1")

    def has_ended(pid):
        return run(["ps", "-o", "stat=", pid], check=False).stdout[:1] in ("", "Z")

    assert done.returncode == 1
    assert "did not end within the time limit" in rows["reset: kernels on both sides"]["reason"]
    # On a very busy machine it is ended before it has written this.
    for file in tmp_path.glob("out/reset/pid"):
        wait_until(lambda file=file: all(map(has_ended, file.read_text().split())))


def test_the_budget_ends_the_scenario_that_runs_and_skips_the_rest(tmp_path):
    scenarios = dict.fromkeys(("reset", "fork"), "exec sleep 1000")
    done, rows = on_stand_ins(tmp_path, scenarios, *scenarios, "--budget", "1", "--limit", "1000")

    assert done.returncode == 77
    assert [(row["status"], row["reason"]) for row in rows.values()] == [
        ("SKIP", "--budget was spent")
    ] * 2
    assert not (tmp_path / "out/fork").exists()


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    directory = tmp_path_factory.mktemp("another place")
    run([ROOT / "scripts/bundle", "--build", BUILD, "packed.tar.gz"], directory)
    assert (directory / "packed.tar.gz").stat().st_size < 50 * MIB
    with tarfile.open(directory / "packed.tar.gz") as archive:
        assert all(member.isfile() or member.isdir() for member in archive)
    subprocess.run(["tar", "-xzf", "packed.tar.gz"], cwd=directory, check=True)
    return directory / "clustertrace"


@pytest.mark.unsanitized("a bundle cannot hold the sanitizer's runtime")
def test_the_bundle_traces_with_its_own_libraries_and_keeps_them_from_the_job(bundle, tmp_path):
    script = 'cat /proc/$PPID/maps >agent; cat /proc/$$/maps >job; echo "$LD_LIBRARY_PATH"'
    done = run([bundle / "bin/gpuagent", "sh", "-c", script], tmp_path, {"LD_LIBRARY_PATH": "/x"})

    lines = (tmp_path / "agent").read_text().splitlines()
    mapped = {Path(line.split(maxsplit=5)[5]) for line in lines if ".so" in line}
    foreign = {path.name.split(".so")[0] for path in mapped if bundle not in path.parents}
    assert any(path.name.startswith("libgrpc") for path in mapped)
    assert not [name for name in foreign if name.startswith(("libgrpc", "libabsl", "libssl"))]
    assert (
        f"=> {bundle}/bin/../lib/bundled/libgrpc" in run(["ldd", bundle / "bin/collector"]).stdout
    )
    assert "lib/bundled" not in (tmp_path / "job").read_text()
    assert done.stdout == "/x\n"
    assert report_of(tmp_path / TIMELINE)["ranks"][0]["end"] == "exit"


@pytest.mark.unsanitized("a bundle cannot hold the sanitizer's runtime")
def test_the_bundle_has_a_working_self_check(bundle, tmp_path):
    program = bundle / "bin/clustertrace-selfcheck"
    done, _ = selfcheck(tmp_path, program=program, env={"CUDA_VISIBLE_DEVICES": ""})

    assert done.returncode == 77
    for workload in WORKLOADS.glob("*_work"):
        assert (bundle / workload.relative_to(BUILD)).exists()


@pytest.mark.unsanitized("a bundle cannot hold the sanitizer's runtime")
def test_the_bundle_has_its_own_hooks_for_pytorch(bundle, tmp_path):
    script = "import os; print(os.environ['PYTHONPATH'].split(':')[0])"
    done = run([bundle / "bin/gpuagent", "--pytorch", sys.executable, "-c", script], tmp_path)

    def modules(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.py")}

    hooks = Path(done.stdout.strip())
    assert bundle in hooks.parents and "cannot hook" not in done.stderr
    assert modules(hooks) == modules(ROOT / "python/hooks")
    assert modules(bundle / "libexec/selfcheck") == modules(ROOT / "selfcheck")


@pytest.mark.unsanitized("a bundle cannot hold the sanitizer's runtime")
def test_a_bundle_over_the_limit_is_not_written(tmp_path):
    command = [ROOT / "scripts/bundle", "--build", BUILD, "--limit", "1", "packed.tar.gz"]
    done = run(command, tmp_path, check=False)

    assert done.returncode == 1
    assert "the limit is 1" in done.stderr
    assert not list(tmp_path.iterdir())
