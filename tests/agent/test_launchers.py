"""torchrun, srun and plain processes. test_pytorch.py has the real torchrun."""

import json
import os
import shutil
import sys

import pytest

from harness import (
    BUILD,
    GPUAGENT,
    PROGRAMS,
    ROOT,
    TIMELINE,
    Timeline,
    Traced,
    need_program,
    on_rig,
    report_of,
    run,
    start,
    trace,
    wait_until,
)
from launchers import attempt, on_node, ranks_of, under_slurm

TORCHRUN = ROOT / "tests/programs/torchrun"
RANGES = f"{PROGRAMS / 'api_cases'} ranges"


def workers(*rounds, command=RANGES):
    return {"ROUNDS": json.dumps(rounds), "WORKER": command}


def together(directory, *lines):
    script = "".join(lines) + "for pid in $pids; do wait $pid; done"
    done = on_rig(script, directory, ["--nodes", "3"])
    assert sorted(os.listdir(directory)) == [TIMELINE, "cluster_trace.store"], done.stderr
    return Traced(directory, done.returncode, done.stdout, done.stderr)


ON_TWO_NODES = [(0, "node1", "exit"), (1, "node1", "exit"), (2, "node2", "exit")]


@pytest.mark.parametrize(
    "command",
    [
        [TORCHRUN, "--standalone", "--nnodes", "3", "train.py"],
        [TORCHRUN, "--nproc-per-node", "3", "train.py", "--nnodes", "2", "--node-rank", "1"],
        [sys.executable, "-u", "-W", "ignore", TORCHRUN, "--nnodes=1:1", "-m", "train"],
        [sys.executable, "-um", "torch.distributed.run", "train.py"],
    ],
    ids=["standalone", "the script's options", "through python", "as a module"],
)
def test_a_launcher_is_no_rank_even_if_it_is_given_one(tmp_path, command):
    (tmp_path / "torch/distributed").mkdir(parents=True)
    shutil.copy(TORCHRUN, tmp_path / "torch/distributed/run.py")
    for package in "torch", "torch/distributed":
        (tmp_path / package / "__init__.py").touch()
    job = trace(tmp_path, command, env=workers([0, 0, 3, 3]) | {"RANK": 5, "WORLD_SIZE": 8})
    assert [(rank["rank"], rank["end"]) for rank in job.report["ranks"]] == [
        (number, "exit") for number in range(3)
    ]
    assert [event["rank"] for event in job.timeline.slices("outer")].count(1) == 1
    assert not job.timeline.marks("in the launcher")


def test_workers_that_record_nothing_are_ranks_and_end_in_their_own_ways(tmp_path):
    # Rank 1 is a shell that becomes another program, and rank 2's child outlives it.
    command = f"""case $RANK in
        1) exec sh -c 'exec bash -c "exit 3"';;
        2) (while kill -0 $$; do sleep 0.01; done 2>/dev/null; {RANGES}) & kill -KILL $$;;
        3) bash -c '{RANGES}; exit 9'; exit 0;;
    esac"""
    env = workers([0, 0, 4, 4], command=command)
    job = trace(tmp_path, [TORCHRUN], env=env, options=["-t", "cuda"], check=False)
    ends = [(rank["end"], rank["end_code"]) for rank in job.report["ranks"]]
    assert job.returncode == 1 and "torchrun failed" in job.stderr
    assert [ends[0], ends[1], ends[3]] == [("exit", 0), ("exit", 3), ("exit", 0)]
    # Once its parent has collected a process, only recent kernels tell what killed it.
    assert ends[2] in [("signal", 9), ("unknown", None)]


@pytest.mark.parametrize(
    "options",
    [
        lambda node: ["--nnodes", 2, "--node_rank", node, "--master_addr=node1", "-r", 3, "a.py"],
        lambda node: ["--nnodes=1:2", "--rdzv-backend=c10d", "--rdzv-endpoint", "node2:29400"],
        lambda node: ["--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-conf=is_host={node}"],
    ],
    ids=["static", "c10d", "is_host"],
)
def test_launchers_on_two_nodes_make_one_timeline(tmp_path, options):
    job = together(
        tmp_path,
        on_node("node1", workers([0, 0, 2, 3]), "gpuagent", TORCHRUN, *options(0)),
        on_node("node2", workers([0, 2, 1, 3]), "gpuagent", TORCHRUN, *options(1)),
    )
    assert ranks_of(job.report) == ON_TWO_NODES
    assert len(job.timeline.slices("outer")) == 3


def slurm_task(rank, size):
    return {"SLURM_JOB_ID": 41, "SLURM_STEP_ID": 2, "SLURM_PROCID": rank} | {
        "SLURM_STEP_NUM_TASKS": size
    }


def test_a_launcher_under_srun_takes_the_steps_name_and_not_its_rank(tmp_path):
    pet = {"PET_NNODES": 2, "PET_RDZV_BACKEND": "etcd", "PET_RDZV_ENDPOINT": "head:2379"}
    job = together(
        tmp_path,
        on_node("node1", workers([0, 0, 2, 3]) | slurm_task(1, 2) | pet, "gpuagent", TORCHRUN),
        on_node("node2", workers([0, 2, 1, 3]) | slurm_task(0, 2) | pet, "gpuagent", TORCHRUN),
    )
    assert ranks_of(job.report) == ON_TWO_NODES
    assert job.timeline.header["job"] == "slurm-41.2"


@pytest.mark.parametrize(
    "variables",
    [
        lambda rank: slurm_task(rank, 3),
        lambda rank: {"RANK": rank, "WORLD_SIZE": 3, "MASTER_ADDR": "node1", "MASTER_PORT": 1},
        lambda rank: {"RANK": rank, "WORLD_SIZE": 3},
    ],
    ids=["srun", "a rendezvous", "only RANK"],
)
def test_processes_with_a_rank_make_one_timeline(tmp_path, variables):
    lines = [
        on_node(host, variables(rank), "gpuagent", *RANGES.split())
        for rank, host, _ in ON_TWO_NODES
    ]
    assert ranks_of(together(tmp_path, *lines).report) == ON_TWO_NODES


def meeting(size):
    """Like a rendezvous: no worker leaves its round before all have come."""
    return f"touch $M/$R.$RANK; until (($(ls $M | grep -c ^$R) == {size})); do sleep 0.01; done"


def test_a_restart_is_one_attempt_on_nodes_that_count_restarts_differently(tmp_path_factory):
    directory, met = tmp_path_factory.mktemp("job"), {"M": tmp_path_factory.mktemp("met")}
    command = f"R=$ROUND; for ((i = 0; i <= R; i++)); do {RANGES}; done; {meeting(3)}"
    command += "; exit $((R == 0 && RANK == 2 ? 5 : 0))"
    first = workers([0, 0, 2, 3], [0, 0, 2, 3], command=command) | met
    second = workers([0, 2, 1, 3], [1, 2, 1, 3], command=command) | met
    launcher = ["gpuagent", TORCHRUN, "--nnodes=2", "--master-addr=node1", "--node-rank"]
    job = together(
        directory, on_node("node1", first, *launcher, 0), on_node("node2", second, *launcher, 1)
    )
    assert job.timeline.header["attempt"] == 1
    for number, codes in enumerate([[0, 0, 5], [0, 0, 0]]):
        report = attempt(directory, number)
        assert ranks_of(report) == ON_TWO_NODES
        assert [rank["end_code"] for rank in report["ranks"]] == codes
        assert [rank["events"] for rank in report["ranks"]] == [5 * (number + 1)] * 3


def test_a_node_that_joins_late_joins_the_attempt_that_it_causes(tmp_path_factory):
    directory, met = tmp_path_factory.mktemp("job"), tmp_path_factory.mktemp("met")
    command = f"R=$WORLD_SIZE; {RANGES}; {meeting('R')}"
    launcher = [
        "gpuagent",
        TORCHRUN,
        "--nnodes=1:2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=node1",
    ]
    first = workers([0, 0, 2, 2], [0, 0, 2, 3], command=command) | {"M": met}
    late = workers([0, 2, 1, 3], command=command) | {"M": met}
    together(
        directory,
        on_node("node1", first, *launcher),
        f"until [ -e {met}/3.0 ]; do sleep 0.01; done\n",
        on_node("node2", late, *launcher),
    )
    assert ranks_of(attempt(directory, 0)) == ON_TWO_NODES[:2]
    assert ranks_of(attempt(directory, 1)) == ON_TWO_NODES


def test_gpuagent_under_the_launcher_numbers_the_attempts_alike(tmp_path):
    env = workers([0, 0, 2, 2], [0, 0, 2, 2], command=f"exec gpuagent {RANGES}")
    run(["collector", "--out", TIMELINE, "--", TORCHRUN], tmp_path, env)
    for number in 0, 1:
        assert [rank["events"] for rank in attempt(tmp_path, number)["ranks"]] == [5, 5]


def test_two_lone_launchers_in_one_folder_are_two_jobs(tmp_path):
    command = "touch $ME; until [ -e a -a -e b ]; do sleep 0.01; done"
    jobs = [
        start([GPUAGENT, "-o", f"{name}.json", TORCHRUN], tmp_path, env | {"ME": name})
        for name, env in [
            ("a", workers([0, 0, 1, 1], command=command)),
            ("b", workers([0, 0, 2, 2], command=command)),
        ]
    ]
    assert [(job.communicate(), job.returncode)[1] for job in jobs] == [0, 0]
    assert [len(report_of(tmp_path / f"{name}.json")["ranks"]) for name in "ab"] == [1, 2]


def test_the_workers_of_a_launcher_that_is_stopped_count_as_stopped(tmp_path):
    command = "touch $RANK; while kill -0 $PPID; do sleep 0.01; done 2>/dev/null"
    job = start([GPUAGENT, TORCHRUN], tmp_path, workers([0, 0, 2, 2], command=command))
    wait_until(lambda: (tmp_path / "0").exists() and (tmp_path / "1").exists())
    job.terminate()
    assert "torchrun was stopped" in job.communicate()[1]
    wait_until((tmp_path / TIMELINE).exists)
    assert [rank["stopped"] for rank in report_of(tmp_path / TIMELINE)["ranks"]] == [True, True]


def test_a_launcher_that_starts_no_worker_ends_and_says_so(tmp_path):
    env = workers([0, 0, 0, 0])
    assert "no rank has reported" in trace(tmp_path, [TORCHRUN, "--nnodes"], env=env).stderr


def test_systemd_accepts_the_unit(tmp_path):
    unit = ROOT / "deploy/systemd/clustertrace-collector.service"
    # It checks that the program exists.
    text = unit.read_text().replace("/usr/bin/", f"{BUILD}/bin/")
    (tmp_path / unit.name).write_text(text)
    done = run([need_program("systemd-analyze"), "verify", "--man=no", tmp_path / unit.name])
    assert unit.name not in done.stderr


def test_the_slurm_script_traces_the_tasks_of_a_real_slurm(tmp_path, tmp_path_factory):
    script = f"sbatch --wait --ntasks-per-node=2 {ROOT}/deploy/slurm/trace.sbatch {RANGES}"
    under_slurm(script, tmp_path, tmp_path_factory.mktemp("slurm"))
    timeline = Timeline(tmp_path / "trace-1.json.gz")
    assert timeline.header["job"] == "slurm-1.0"
    assert ranks_of(timeline.header) == [*ON_TWO_NODES, (3, "node2", "exit")]
    assert len(timeline.slices("outer")) == 4
