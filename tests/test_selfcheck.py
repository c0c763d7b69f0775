"""The self-check and the bundle, without a GPU.

Each check is given a planted run that is right, and then the same run with one fault in it.
"""

import json
import shutil
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from harness import BUILD, ROOT, TIMELINE, need, report_of, run, wait_until
from nccl_script import Script, collective, message
from test_nccl import play

sys.path.insert(0, str(ROOT))

from selfcheck.scenarios import SCENARIOS  # noqa: E402
from selfcheck.trace import Event, Run, read_timeline  # noqa: E402
from selfcheck.verdict import Failed, Skipped  # noqa: E402

SELFCHECK = BUILD / "bin/clustertrace-selfcheck"
WORKLOADS = BUILD / "libexec/selfcheck/workloads"
STANDINS = BUILD / "tests/lib/standin"
US, MS, MIB = 1000, 1000_000, 1 << 20

CHECKS = {(each.name, name): check for each in SCENARIOS for name, check in each.checks.items()}


def fact(kind, **members):
    return {"fact": kind, **members}


def event(name, category, start=0, end=0, rank=0, track="", phase="X", **args):
    return Event(name, category, start, end, args, rank, track, phase)


def planted(facts, events=(), untraced=None, **report):
    report = {"notes": [], "ranks": [{"lost": 0}], **report}
    return Run(facts, list(events), report, untraced=untraced and Run(untraced))


def kernels():
    shape = {"grid": [2, 1, 1], "block": [32, 1, 1]}
    facts = [fact("cupti", path="/lib/libcupti.so.13")] * 2
    events = [event("launches", "user_annotation", 0, MS)]
    calls = {
        "runtime": ("cudaLaunchKernel", "cuda_runtime"),
        "driver": ("cuLaunchKernel", "cuda_driver"),
        "graph": ("cudaGraphLaunch", "cuda_runtime"),
    }
    for number, (name, call) in enumerate(calls.items()):
        facts.append(fact("kernel", name=name, count=1, launcher=name, thread=12, **shape))
        events.append(event(*call, track="thread 12", correlation=number))
        events.append(event(name, "kernel", US, 2 * US, correlation=number, **shape))
    events[-1].args["graph id"] = 3
    return planted(facts, events)


def timing():
    raw = 10**12
    facts = [
        fact("timed", events_ns=4 * MS),
        fact("anchor", before_ns=raw - 50 * MS, after_ns=raw + US),
        fact("anchor", before_ns=raw + MS - 50, after_ns=raw + MS + 50),
        fact("bracket", before_ns=raw + 9 * MS, after_ns=raw + 9 * MS + 120 * US),
    ]
    return planted(
        facts,
        [
            *(event("anchor", "user_annotation", at, at, phase="i") for at in (0, MS)),
            event("timed", "kernel", 2 * MS, 6 * MS - 5 * US),
            event("bracketed", "kernel", 9 * MS + 10 * US, 9 * MS + 110 * US),
            *(event("GPU 0 power (W)", "", phase="C", value=watts) for watts in (70, 350)),
        ],
    )


def streams():
    return planted(
        [fact("overlap", duration_ns=100 * MS), fact("sync", call="cudaStreamSynchronize")],
        [
            event("overlapping", "kernel", 0, 100 * MS, track="GPU 0 stream 7"),
            event("overlapping", "kernel", MS, 101 * MS, track="GPU 0 stream 8"),
            event("cudaStreamSynchronize", "cuda_runtime", correlation=4),
            event("Stream Sync", "cuda_sync", correlation=4),
        ],
    )


def copies():
    name = "Memcpy HtoD (Pinned -> Device)"
    ends = {"src_device": "host", "dst_device": "GPU-aa", "host_memory": "pinned"}
    return planted(
        [
            fact("copy", name=name, bytes=MIB, src="host", dst="aa", events_ns=MS),
            fact("memset", bytes=512),
            fact("allocation", bytes=MIB),
        ],
        [
            event(name, "gpu_memcpy", 0, MS - 5 * US, bytes=MIB, **ends),
            event("Memset (Device)", "gpu_memset", bytes=512),
            *(event(name, "gpu_memory", phase="i", bytes=MIB) for name in ("allocate", "free")),
        ],
        device_links=[{"src": "host", "dst": "GPU-aa", "bytes": MIB}],
    )


NVML = [
    fact("nvml_device", cuda="aa", nvml="GPU-aa", nvlink=True),
    fact("nvml_call", name="PcieThroughput", median_ns=21 * MS),
]


def managed():
    move = {"op": "migrate", "bytes": MIB}
    return planted(
        [fact("kernel", name="touch", count=1), fact("managed", bytes=MIB)],
        [
            event("touch", "kernel", correlation=5),
            event("in", "remote_fetch", src_device="host", dst_device="GPU-aa", **move),
            event("out", "remote_fetch", src_device="GPU-aa", dst_device="host", **move),
            event("fault", "remote_fetch", op="fault", stalled=5),
        ],
    )


def peers():
    return planted(
        [fact("peer", src="aa", dst="bb", bytes=MIB, direct=1)],
        [event("GPU 0 NVLink sent (MB/s)", "", phase="C", value=900)],
        untraced=NVML,
        device_links=[{"src": "GPU-aa", "dst": "GPU-bb", "bytes": MIB}],
    )


def batches():
    facts = [fact("kernel", name=name, count=2) for name in ("earlier", "later")]
    facts += [fact("endless", duration_ns=20_000 * MS, launched_ns=0)]
    facts += [fact("round", launch_ns=4 * US)]
    events = [event(name, "kernel") for name in ("earlier", "earlier", "later", "later")]
    return planted(facts, events, [fact("round", launch_ns=2 * US)], ranks=[{"lost": 1}])


def nccl():
    facts, events = [fact("late", rank=1, bytes=4 * MIB, delay_ns=500 * MS)], []
    for rank in (0, 1):
        facts.append(fact("nccl", rank=rank, version=22809))
        events += [
            event("communicator", "nccl", rank=rank, phase="i"),
            event("ncclCommInitRank", "user_annotation", 0, US, rank, domain="NCCL"),
            event("communicator destroyed", "user_annotation", 9000 * MS, rank=rank, phase="i"),
        ]
        message = ("grouped", ("send", "recv")[rank])
        modes = ("plain", "grouped", "replayed", "late")
        for seq, (mode, op) in enumerate([*((mode, "allreduce") for mode in modes), message]):
            size, end = (seq + 1) * MIB, (seq + 1) * 1000 * MS
            start = end - (501 * MS if (mode, rank) == ("late", 0) else MS)
            args = {"op": op, "bytes": size, "group": "a1", "seq": seq, "correlation": seq}
            facts.append(fact("operation", rank=rank, mode=mode, op=op, bytes=size, count=1))
            events += [
                event("enqueue", "nccl", rank=rank, **args),
                event("network send", "nccl", rank=rank, op="network", bytes=size),
                event(mode, "nccl", start, end, rank, match=seq, **args),
                event("ncclDevKernel", "kernel", start - US, end + US, rank, correlation=seq),
            ]
            events[-2].args |= {"algorithm": "RING", "protocol": "LL"}
    return planted(
        facts,
        sorted(events, key=lambda each: each.start_ns),
        collectives=[{"op": "allreduce", "bytes": n * MIB, "count": 1} for n in (1, 2, 3, 4)],
        rank_links=[{"src": n, "bytes": 12 * MIB, "bytes_per_s": 10**9} for n in (0, 1)],
    )


def torch():
    def steps(profiler, step_ns):
        models = ("normal", "launch-bound")
        return [fact("step", model=name, profiler=profiler, step_ns=step_ns) for name in models]

    events = []
    for number, name in enumerate(("counted", "before", "after")):
        at = number * 10 * MS
        events.append(event(name, "user_annotation", at, at + 9 * MS))
        events.append(event("add<a<int>>", "kernel", at + MS, at + 2 * MS))
        events.append(event("long(int)", "kernel", at + 2 * MS, at + 3 * MS))
    seen = [fact("profiled", name=n, count=1, total_ns=MS) for n in ("add<a<int> >", "_Z4longi")]
    reference = [*seen, *steps(False, 100 * MS), *steps(True, 120 * MS)]
    return planted([*steps(False, 102 * MS), fact("done")], events, reference)


RIGHT = {
    "doctor": lambda: planted([fact("doctor", text="node1  CUPTI  ok  13.0")]),
    "kernels": kernels,
    "timing": timing,
    "streams": streams,
    "nvml": lambda: planted([dict(each) for each in NVML]),
    "managed": managed,
    "peers": peers,
    **dict.fromkeys(("copies", "visible"), copies),
    **dict.fromkeys(("reset", "fork", "rival", "nsys", "launches", "exit", "killed"), batches),
    **dict.fromkeys(("nccl-alone", "nccl-direct", "nccl-sockets"), nccl),
    **dict.fromkeys(("torch", "torch-both"), torch),
}


def first(right, name):
    return next(each for each in right.events if name in (each.name, each.category))


def drop(name):
    return lambda right: right.events.remove(first(right, name))


def repeat(name):
    return lambda right: right.events.append(first(right, name))


def alter(name, /, **args):
    return lambda right: first(right, name).args.update(args)


def become(name, /, **members):
    return lambda right: vars(first(right, name)).update(members)


def move(name, start, end):
    def fault(right):
        slice_ = first(right, name)
        slice_.start_ns, slice_.end_ns = slice_.start_ns + start, slice_.end_ns + end
        right.events.sort(key=lambda each: each.start_ns)

    return fault


def retell(kind, /, **members):
    return lambda right: [each.update(members) for each in right.facts if each["fact"] == kind]


def misreport(key, **members):
    return lambda right: right.report[key][0].update(members)


def note(text):
    return lambda right: right.report["notes"].append({"text": text})


# By the name of the check, or by that with its scenario.
FAULTS = {
    "finds nothing wrong": [retell("doctor", text="node1  CUPTI  skipped  no driver")],
    "counts and names": [drop("driver"), repeat("driver"), become("driver", name="runtime")],
    "grid and block": [alter("graph", grid=[1, 2, 1]), alter("graph", block=[1, 1, 1])],
    "runtime, driver, graph": [drop("cudaGraphLaunch"), alter("driver", correlation=0)],
    "launching threads": [become("cuLaunchKernel", track="thread 123")],
    "graph ids": [alter("graph", **{"graph id": 0}), alter("driver", **{"graph id": 1})],
    "NVTX range": [drop("launches"), move("driver", MS, 2 * MS)],
    "copies of libcupti": [lambda right: right.facts.append(fact("cupti", path="/other"))],
    "nothing missing": [misreport("ranks", lost=1), note("GPU events are missing (copies): no")],
    ("timing", "against CUDA events"): [move("timed", 0, 100 * US), drop("timed")],
    "against the host's clock": [move("bracketed", n * US, n * US) for n in (-40, 40)],
    "power samples": [drop("GPU 0 power (W)"), alter("GPU 0 power (W)", value=70_000)],
    "overlap": [move("overlapping", 101 * MS, 101 * MS), drop("overlapping")],
    "syncs": [drop("cuda_sync"), alter("cuda_sync", correlation=9)],
    "kinds and bytes": [alter("gpu_memcpy", bytes=1), become("gpu_memcpy", name="Memcpy DtoH")],
    "pinned and pageable": [alter("gpu_memcpy", host_memory="pageable")],
    ("copies", "against CUDA events"): [move("gpu_memcpy", 0, -100 * US)],
    "report's device_links": [
        misreport("device_links", bytes=1),
        misreport("device_links", dst=""),
    ],
    "memsets": [alter("gpu_memset", bytes=128)],
    "allocations": [drop("free"), repeat("allocate")],
    "UUID of the chosen GPU": [alter("gpu_memcpy", dst_device="GPU 0")],
    "UUIDs": [retell("nvml_device", nvml="")],
    "slowest call": [retell("nvml_call", median_ns=200 * MS)],
    "kernel is traced": [drop("touch")],
    "migrations": [drop("out"), repeat("in")],
    "faults": [drop("fault"), alter("fault", stalled=6)],
    "NVLink samples": [alter("GPU 0 NVLink sent (MB/s)", value=0)],
    "kernels on both sides": [drop("later")],
    "no kernel twice": [repeat("earlier")],
    "another CUPTI client": [drop("earlier")],
    "both at once": [drop("earlier")],
    "overhead per launch": [retell("round", launch_ns=8 * US)],
    "counts": [drop("later")],
    "plugin is initialised": [drop("communicator")],
    "NVTX ranges": [
        alter("ncclCommInitRank", unfinished=True),
        move("ncclCommInitRank", 0, 10**10),
    ],
    "plain operations": [drop("plain"), alter("plain", bytes=7)],
    "grouped operations": [drop("grouped")],
    "replayed operations": [repeat("replayed")],
    "matches": [alter("plain", match=None), alter("plain", seq=9), alter("plain", match=1)],
    "algorithm and protocol": [alter("plain", protocol="")],
    "tied to kernels": [alter("replayed", correlation=99)],
    "times fit the kernels": [move("plain", 0, MS), alter("plain", correlation=1)],
    "report's collectives": [misreport("collectives", count=2)],
    "late rank": [move("late", 499 * MS, 0), retell("late", rank=0)],
    "rank_links": [misreport("rank_links", bytes=MIB), misreport("rank_links", bytes_per_s=None)],
    "kernel count": [drop("kernel"), drop("counted")],
    "kernel names": [become("kernel", name="_Z3add")],
    "summed kernel time": [move("kernel", 0, MS)],
    "overhead, normal": [retell("step", step_ns=110 * MS)],
    "overhead, launch-bound": [retell("step", step_ns=130 * MS)],
    "program survives": [lambda right: right.facts.pop()],
    "loss is told": [drop("kernel")],
    "does not wait": [lambda right: setattr(right, "ended_ns", 20_000 * MS)],
    "finished kernels": [drop("earlier")],
    "running kernel": [misreport("ranks", lost=0)],
    "kernels kept": [drop("earlier")],
}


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


def selfcheck(directory, *arguments, program=SELFCHECK, env=None):
    """Returns how it ended, and each check's row by "scenario: check"."""
    done = run([sys.executable, program, "-o", "out", *arguments], directory, env, check=False)
    results = json.loads((directory / "out/results.json").read_text())
    assert (directory / "out/results.txt").read_text() == done.stdout
    return done, {f"{row['scenario']}: {row['check']}": row for row in results["checks"]}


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


@pytest.mark.parametrize("name", ["cuda_work", "nccl_work"])
def test_a_build_with_cuda_has_workloads_that_need_no_nvidia_library_to_start(name):
    settings = (BUILD / "CMakeCache.txt").read_text()
    need(STANDINS)
    if "CMAKE_CUDA_COMPILER:FILEPATH=/" not in settings.replace(":STRING=", ":FILEPATH="):
        pytest.skip("this build has no nvcc")
    if name == "nccl_work" and "NCCL_INCLUDE-NOTFOUND" in settings:
        pytest.skip("this build has no nccl.h")

    assert run([WORKLOADS / name], check=False).stderr.startswith(f"usage: {name}")
    libraries = run(["ldd", WORKLOADS / name]).stdout
    assert "libcuda" not in libraries and "libnccl" not in libraries


def say(*facts):
    return "".join(f"echo '{json.dumps(each)}'; " for each in facts)


def on_stand_ins(directory, scenarios, *arguments):
    """Runs a copy of the self-check whose cuda_work is a shell command for each scenario."""
    need(STANDINS)
    prefix = directory / "prefix"
    shutil.copytree(BUILD / "libexec", prefix / "libexec", ignore=shutil.ignore_patterns("*_work"))
    (prefix / "bin").mkdir()
    for name in ("gpuagent", "collector"):
        (prefix / "bin" / name).symlink_to(BUILD / "bin" / name)
    cases = {"devices": say(fact("device", name="stand-in", uuid="aa", driver=13000)), **scenarios}
    script = prefix / "libexec/selfcheck/workloads/cuda_work"
    arms = "".join(f"{name}) {command} ;;\n" for name, command in cases.items())
    script.write_text(f"#!/bin/sh\ncase $1 in\n{arms}esac\n")
    script.chmod(0o755)
    env = {"LD_LIBRARY_PATH": STANDINS, "CLUSTERTRACE_CUPTI": STANDINS / "libcupti.so.13"}
    return selfcheck(directory, *arguments, program=shutil.copy(SELFCHECK, prefix / "bin"), env=env)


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
def test_a_bundle_over_the_limit_is_not_written(tmp_path):
    command = [ROOT / "scripts/bundle", "--build", BUILD, "--limit", "1", "packed.tar.gz"]
    done = run(command, tmp_path, check=False)

    assert done.returncode == 1
    assert "the limit is 1" in done.stderr
    assert not list(tmp_path.iterdir())
