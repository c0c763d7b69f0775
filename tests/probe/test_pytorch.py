"""gpuagent --pytorch. Most of these need PyTorch, in the Python that TORCH_PYTHON names."""

import json
import shlex
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from api_traces import MODULE, lies_in, names
from harness import (
    BUILD,
    ROOT,
    Timeline,
    on_rig,
    report_of,
    run,
    trace,
    traced,
)
from launchers import attempt, on_node, ranks_of, under_slurm
from torch_python import is_cuda_build, python, slow

pytestmark = pytest.mark.heavy

TRAIN = ROOT / "tests/programs/torch_train.py"
CASES = ROOT / "tests/programs/torch_cases.py"
PYTORCH = ["--pytorch", "-t", "nvtx,mpi"]
GLOO = {"GLOO_SOCKET_IFNAME": "eth0"}
ON_TWO_NODES = [(rank, f"node{1 + rank // 2}", "exit") for rank in range(4)]


def torchrun():
    return Path(python()).parent / "torchrun"


def on_head(directory, *command):
    """Gloo and torchrun look for a network, and get only the rig's."""
    script = "GLOO_SOCKET_IFNAME=lo " + shlex.join(map(str, command))
    return on_rig(script, directory, ["--nodes", "1"])


def steps_of(timeline, rank=0):
    return [event for event in timeline.slices(rank=rank) if event["name"].startswith("step ")]


def inside(timeline, outer, name):
    return [event for event in timeline.slices(name, rank=outer["rank"]) if lies_in(event, outer)]


STATE = "import sys; print(sys.path, sorted(sys.modules), getattr(sys, 'customised', None))"


@pytest.mark.parametrize("hidden", ["module", "package", "broken", "the system's"])
def test_a_python_without_pytorch_is_as_it_was_and_runs_its_own_sitecustomize(tmp_path, hidden):
    own = tmp_path / ("sitecustomize/__init__.py" if hidden == "package" else "sitecustomize.py")
    own.parent.mkdir(exist_ok=True)
    own.write_text("1 / 0" if hidden == "broken" else "import sys; sys.customised = __file__")
    env = {} if hidden == "the system's" else {"PYTHONPATH": tmp_path}
    text = STATE + "; print(getattr(sys.modules.get('sitecustomize'), '__file__', None))"
    plain = run([sys.executable, "-c", text], tmp_path, env)
    job = trace(tmp_path, [sys.executable, "-c", text], env=env, options=PYTORCH)
    assert job.stdout == plain.stdout
    assert (str(own) in job.stdout) == (hidden in ("module", "package"))
    assert ("ZeroDivisionError" in job.stderr) == (hidden == "broken")
    assert not job.timeline.slices()


def test_some_other_module_named_torch_only_gives_a_warning(tmp_path):
    (tmp_path / "torch.py").write_text("light = 'on'")
    text = "import torch; print(torch.light, type(torch.__loader__).__name__)"
    job = trace(tmp_path, [sys.executable, "-c", text], options=PYTORCH)
    assert job.stdout == "on SourceFileLoader\n"
    assert "warning: clustertrace cannot hook PyTorch" in job.stderr


def test_the_hooks_are_found_beside_the_probe_or_missed_with_a_remedy(tmp_path):
    home = tmp_path / "a:b c"
    shutil.copytree(BUILD / "lib/clustertrace/python", home / "lib/clustertrace/python")
    (home / "bin").mkdir()
    for name in "bin/gpuagent", "bin/collector", "lib/libclustertrace_probe.so":
        shutil.copy(BUILD / name, home / name)
    text = "import sys; print(type(sys.meta_path[0]).__name__)"
    command = [home / "bin/gpuagent", "--pytorch", sys.executable, "-c", text]
    assert run(command, tmp_path).stdout == "Watcher\n"
    shutil.rmtree(home / "lib/clustertrace")
    done = run(command, tmp_path, check=False)
    assert done.returncode == 1 and "take lib/ along with bin/" in done.stderr


# The backward passes and optimizers in each step.
LOOPS = {
    "two_optimizers": (2, 2),
    "accumulation": (4, 1),
    "idle_optimizer": (1, 1),
    "closure": (2, 1),
    "skipped_update": (1, 1),
    "compiled": (1, 1),
    "transformed": (1, 1),
    "faulty": (1, 1),
    "profiled": (1, 1),
}


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    return trace(tmp_path_factory.mktemp("loops"), [python(), CASES, *LOOPS], options=PYTORCH)


def test_no_result_changes_and_a_fault_in_a_hook_is_only_a_warning(loops, tmp_path):
    assert loops.stdout == run([python(), CASES, *LOOPS], tmp_path).stdout
    (failure,) = [line for line in loops.stderr.splitlines() if "failed to record" in line]
    assert "no parameters for you" in failure and "interrupted" in loops.stdout
    assert not [event for event in loops.timeline.slices() if "unfinished" in event["args"]]
    assert [step["step"] for step in loops.report["steps"]] == list(range(3 * len(LOOPS)))


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_of_this_shape_has_its_three_steps(loops, name):
    timeline, first = loops.timeline, 3 * list(LOOPS).index(name)
    begun, ended = timeline.slices(f"case {name}")
    steps = [step for step in steps_of(timeline) if begun["end"] < step["end"] < ended["start"]]
    assert names(steps) == [f"step {first + number}" for number in range(3)]
    for step in steps:
        counts = [len(inside(timeline, step, part)) for part in ("backward", "optimizer")]
        assert tuple(counts) == LOOPS[name]


def test_modules_have_their_parameter_counts_and_operators_their_shapes(tmp_path):
    options = [*PYTORCH, "--steps", "1:1"]
    timeline = trace(tmp_path, [python(), CASES, "accumulation"], options=options).timeline
    (step,) = steps_of(timeline)
    assert step["name"] == "step 1" and all(
        lies_in(event, step) for event in timeline.slices(cat="user_annotation")
    )
    forward = timeline.slices("forward")[0]
    modules = [e for e in timeline.slices() if "parameters" in e["args"] and lies_in(e, forward)]
    assert [(e["name"], e["args"].get("module"), e["args"]["parameters"]) for e in modules] == [
        ("Sequential", None, 1072),
        ("Linear", "0", 544),
        ("ReLU", "1", 0),
        ("Linear", "2", 528),
    ]
    assert [e["cat"] for e in timeline.slices("Optimizer.step#SGD.step")] == ["user_annotation"]
    if not is_cuda_build():
        assert not timeline.slices(cat="cpu_op")
        return
    (product,) = inside(timeline, modules[1], "aten::addmm")
    assert product["cat"] == "cpu_op"
    assert product["args"]["Input Dims"][:3] == [[32], [8, 16], [16, 32]]
    assert inside(timeline, timeline.slices("backward")[0], "aten::mm")


def test_layers_keep_their_paths_although_the_whole_model_is_never_called(tmp_path):
    text = """if True:
        import torch
        layers = torch.nn.ModuleList(torch.nn.Linear(2, 2) for _ in range(2))
        model = torch.nn.ModuleDict({"layers": layers})
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        for _ in range(3):
            layers[1](layers[0](torch.ones(2))).sum().backward()
            optimizer.step()
    """
    trace(tmp_path, [python(), "-c", text], options=PYTORCH)
    top = run(["collector", "top", "--by=scope", "--match=Linear.$", "--format=json"], tmp_path)
    calls = {row["name"]: row["calls"] for row in json.loads(top.stdout)["top"]}
    assert calls["forward/layers.0 (Linear)"] == calls["forward/layers.1 (Linear)"] == 3


@pytest.mark.parametrize("env", [[], ["WITHOUT_GROUP_HOOKS=1"]], ids=["as it is", "unhooked"])
def test_spawned_ranks_have_their_collectives_matched(tmp_path, env):
    command = [python(), CASES, "spawned"]
    job = traced(tmp_path, on_head(tmp_path, "env", *env, "gpuagent", *PYTORCH, *command))
    assert job.stdout == on_head(tmp_path, *command).stdout
    assert [rank["rank"] for rank in job.report["ranks"]] == [0, 1, 2]
    assert job.report["unmatched"] == 0 and len(job.report["steps"]) == 3
    found = {(row["op"], row["ranks"], row["bytes"]): row for row in job.report["collectives"]}
    wanted = {("allreduce", 3, 4 * 1072): 3, ("allgather", 3, 60): 1, ("allreduce", 3, 28): 1}
    wanted |= {("broadcast", 2, 36): 1, ("barrier", 3, 0): 1}
    assert {key: found[key]["count"] for key in wanted} == wanted
    in_pair = [e for e in job.timeline.slices("gloo:broadcast") if e["args"]["group_size"] == 2]
    assert sorted((e["rank"], e["args"]["root"]) for e in in_pair) == [(1, 2), (2, 2)]


def test_the_programs_own_steps_replace_the_inferred_ones_and_compile_whole(tmp_path):
    text = """if True:
        import clustertrace, torch
        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        @torch.compile(backend="eager", fullgraph=True)
        def loss():
            with clustertrace.range("compiled away"):
                return model(torch.ones(2)).sum()
        for number in 10, 11:
            clustertrace.step(number)
            for _ in range(2):
                loss().backward()
                optimizer.step()
    """
    job = trace(tmp_path, [python(), "-c", text], env=MODULE, options=PYTORCH)
    assert names(steps_of(job.timeline)) == ["step 10", "step 11"]


def check_training(timeline, ranks, steps):
    for rank in range(ranks):
        own = steps_of(timeline, rank)
        assert names(own) == [f"step {number}" for number in range(steps)]
        for step in own:
            seen = Counter(e["name"] for e in timeline.slices(rank=rank) if lies_in(e, step))
            assert [seen[name] for name in ("forward", "loss", "backward", "optimizer")] == [1] * 4
            assert sum(seen[name] for name in seen if name.startswith("enumerate(DataL")) == 1
            assert seen["gloo:all_reduce"] == 1
        batches = timeline.slices("make batch", rank=rank)
        assert len(batches) == steps
        assert {event["track"] for event in batches} == {"loader worker 0", "loader worker 1"}
        assert timeline.slices("garbage collection", rank=rank)


@slow
def test_variables_alone_are_enough_with_spawned_loader_workers(tmp_path):
    hooks = f"PYTHONPATH={BUILD}/lib/clustertrace/python"
    command = ["env", "-u", "CLUSTERTRACE_PROBE", hooks, "CLUSTERTRACE_PYTORCH=1", python()]
    command += ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", TRAIN]
    command += ["--epochs=1", "--start-method=spawn"]
    job = traced(tmp_path, on_head(tmp_path, "gpuagent", "-t", "nvtx", *command))
    check_training(job.timeline, ranks=2, steps=6)
    assert [rank["end"] for rank in job.report["ranks"]] == ["exit"] * 2


@slow
def test_gpuagent_can_run_under_torchrun(tmp_path):
    command = [torchrun(), "--standalone", "--nproc-per-node=2", "--no-python"]
    done = on_head(tmp_path, *command, "gpuagent", *PYTORCH, python(), TRAIN)
    check_training(traced(tmp_path, done).timeline, ranks=2, steps=12)


def on_two_nodes(launcher_options, script_options, options=()):
    """`launcher_options` may hold {} for the node's number."""
    return [
        on_node(
            f"node{node + 1}",
            GLOO,
            *["gpuagent", *PYTORCH, *options, torchrun(), "--nnodes=2", "--nproc-per-node=2"],
            *launcher_options.format(node).split(),
            *[TRAIN, *script_options.split()],
        )
        for node in range(2)
    ]


def finish(directory, lines):
    done = on_rig("".join(lines) + "for p in $pids; do wait $p; done", directory, ["--nodes", "2"])
    return traced(directory, done)


STATIC = "--node-rank={} --master-addr=node1"
C10D = "--rdzv-backend=c10d --rdzv-endpoint=node2:29400 --rdzv-id=7"


def test_a_job_on_two_nodes_has_its_ranks_and_steps_and_its_slow_loader_is_named(tmp_path):
    job = finish(tmp_path, on_two_nodes(STATIC, "--slow-rank=2 --delay=0.25"))
    assert ranks_of(job.report) == ON_TWO_NODES
    check_training(job.timeline, ranks=4, steps=12)
    assert [step["step"] for step in job.report["steps"]] == list(range(12))
    assert job.report["unmatched"] == 0
    assert [(row["rank"], row["cause"]) for row in job.report["stragglers"]] == [(2, "input")]


@slow
def test_after_a_worker_is_killed_and_restarted_both_attempts_are_right(tmp_path):
    job = finish(tmp_path, on_two_nodes(C10D + " --max-restarts=1", "--kill-rank=3"))
    assert job.timeline.header["attempt"] == 1 and job.report["unmatched"] == 0
    assert ranks_of(job.report) == ON_TWO_NODES
    check_training(job.timeline, ranks=4, steps=12)

    first = attempt(tmp_path, 0)
    assert [rank[:2] for rank in ranks_of(first)] == [rank[:2] for rank in ON_TWO_NODES]
    assert not [rank for rank in first["ranks"] if (rank["end"], rank["end_code"]) == ("exit", 0)]
    assert (first["ranks"][3]["end"], first["ranks"][3]["end_code"]) in [
        ("signal", 9),
        ("unknown", None),  # only recent kernels tell, once torchrun has collected it
    ]
    run(["collector", "merge", "cluster_trace.store", "--attempt=0", "-o", "0.json"], tmp_path)
    killed = steps_of(Timeline(tmp_path / "0.json"), rank=3)
    assert [(step["name"], "unfinished" in step["args"]) for step in killed] == [
        (f"step {number}", number == 3) for number in range(4)
    ]


@slow
def test_two_captures_on_demand_each_start_all_ranks_within_a_millisecond(tmp_path):
    script = """
        until [ -e training.0 -a -e training.1 -a -e training.2 -a -e training.3 ]; do
            sleep 0.1
        done
        for number in 1 2; do collector capture --duration 3s --out $number.json.gz; done
        touch enough
    """
    lines = on_two_nodes(STATIC, "--until=enough --epochs=100000", ["--paused"])
    finish(tmp_path, [*lines, script])
    numbers = []
    for number in 1, 2:
        timeline = Timeline(tmp_path / f"{number}.json.gz")
        windows = timeline.slices(f"capture {number}")
        assert {window["rank"] for window in windows} == {0, 1, 2, 3}
        assert windows[-1]["start"] - windows[0]["start"] < 1_000_000
        for window in windows:
            assert timeline.slices(rank=window["rank"])[0]["start"] >= windows[0]["start"]
            assert steps_of(timeline, window["rank"])
        assert any(len(match) == 4 for match in timeline.matches())
        numbers.append([int(step["name"].split()[1]) for step in steps_of(timeline)])
    assert numbers[0][0] >= 6 and numbers[0][-1] < numbers[1][0]


def test_the_slurm_script_traces_torchrun_under_a_real_slurm(tmp_path, tmp_path_factory):
    script = f"GLOO_SOCKET_IFNAME=eth0 PATH=$PATH:{shlex.quote(str(torchrun().parent))} "
    script += f"sbatch --wait {ROOT}/deploy/slurm/torchrun.sbatch --nproc-per-node=2 {TRAIN}"
    under_slurm(script, tmp_path, tmp_path_factory.mktemp("slurm"))
    assert ranks_of(report_of(tmp_path / "trace-1.store")) == ON_TWO_NODES
    check_training(Timeline(tmp_path / "trace-1.json.gz"), ranks=4, steps=12)


def test_top_counts_the_work_of_a_step_once(tmp_path):
    job = trace(tmp_path, [python(), CASES, "accumulation"], options=PYTORCH)
    rows = json.loads(run(["collector", "top", "--format=json", "--limit=1000"], tmp_path).stdout)
    slices = job.timeline.slices()
    assert len(steps_of(job.timeline)) == 3
    assert {"forward", "backward"} <= {row["name"] for row in rows["top"]}
    assert "step" not in {row["name"] for row in rows["top"]}
    span_ns = max(e["end"] for e in slices) - min(e["start"] for e in slices)
    assert sum(row["self_ns"] for row in rows["top"]) <= span_ns
