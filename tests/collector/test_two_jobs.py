"""Jobs that look alike stay two, and one job stays one."""

import json
import shlex

import pytest

from harness import COLLECTOR, GPUAGENT, PROGRAMS, ROOT, mpirun, report_of, run, start, wait_until
from live import service, wait_for_job
from rig_jobs import play, ranks_in, timelines

TORCHRUN = ROOT / "tests/programs/torchrun"

SERVE = """
mkdir jobs; collector serve --dir jobs --lost-after ${LOST:-1h} 2>log & service=$!
await said log serving
"""

# Job a has ranks 0 and 1 on node1, and job b the same on node $B. Both run at once.
TWO_JOBS = """
for rank in 0 1; do hold a$rank node1 $((1 + rank)) "RANK=$rank WORLD_SIZE=2 $A_ENV" $OPTIONS; done
await arrived 4
for rank in 0 1; do hold b$rank node$B $((3 + rank)) "RANK=$rank WORLD_SIZE=2 $B_ENV" $OPTIONS; done
await arrived 8
touch a0.end a1.end b0.end b1.end; for job in a0 a1 b0 b1; do release $job; done
"""


def jobs_in(directory):
    return sorted(ranks_in(directory / name) for name in timelines(directory))


def on(host, *counts):
    return [(host, "exit", count) for count in counts]


@pytest.mark.parametrize(
    ("variables", "node"),
    [
        ("MASTER_ADDR=localhost MASTER_PORT=29500", 2),
        ("MASTER_ADDR=master MASTER_PORT=29500", 2),
        ("CLUSTERTRACE_JOB=x", 1),
        ("", 2),
    ],
    ids=["loopback", "one endpoint", "one name on one host", "no variable"],
)
def test_serve_keeps_two_jobs_apart(tmp_path, variables, node):
    settings = f"A_ENV='{variables}' B_ENV='{variables}' B={node} OPTIONS='--collector head'\n"
    play(settings + SERVE + TWO_JOBS, tmp_path)
    assert jobs_in(tmp_path / "jobs") == [on("node1", 1, 2), on(f"node{node}", 3, 4)]


def test_each_of_two_jobs_in_one_folder_gets_a_collector_and_keeps_it(tmp_path):
    script = """
        job='WORLD_SIZE=2 CLUSTERTRACE_JOB=x MASTER_ADDR=node1'
        hold a0 node1 1 "RANK=0 $job MASTER_PORT=1" -o a.json.gz; await arrived 2
        hold b0 node1 3 "RANK=0 $job MASTER_PORT=2" -o b.json.gz; await arrived 4
        hold a1 node2 2 "RANK=1 $job MASTER_PORT=1"; hold b1 node2 4 "RANK=1 $job MASTER_PORT=2"
        await arrived 8
        touch a0.end a1.end b0.end b1.end; for job in a0 a1 b0 b1; do release $job; done"""
    play(script, tmp_path)
    assert ranks_in(tmp_path / "a.json.gz") == on("node1", 1) + on("node2", 2)
    assert ranks_in(tmp_path / "b.json.gz") == on("node1", 3) + on("node2", 4)
    assert not list(tmp_path.glob("clustertrace.*"))


@pytest.mark.parametrize("ranks", [0, 2], ids=["alone", "under mpirun"])
def test_two_runs_of_one_name_on_one_host_can_each_be_asked_for(tmp_path, ranks):
    launcher = mpirun(ranks) if ranks else []
    held = '{ until [ -e end ]; do sleep 0.02; done; } | "$0" held $1'
    with service(tmp_path) as serving:
        env, jobs = serving.env | {"CLUSTERTRACE_JOB": f"twice{ranks}"}, []
        names = [f"twice{ranks}", f"twice{ranks}.1"]
        try:
            for count in 1, 2:
                command = [GPUAGENT, "sh", "-c", held, PROGRAMS / "nvtx_cases", count]
                jobs.append(start([*launcher, *command], tmp_path, env))
                assert jobs[-1].stdout.readline() == "holding\n"
                wait_until(lambda count=count: len(list(serving.jobs.glob("*/*.seg"))) == count)
            wait_for_job(tmp_path, serving.env, job=names[1], state="running")
            run([COLLECTOR, "capture", "--job", names[1], "--duration=1ms"], tmp_path, serving.env)
        finally:
            (tmp_path / "end").touch()
        assert [(job.communicate(), job.returncode)[1] for job in jobs] == [0, 0]
        for count, name in enumerate(names, 1):
            run([COLLECTOR, "download", name], tmp_path, serving.env)
            found = ranks_in(tmp_path / f"{name}.json.gz")
            assert [row[1:] for row in found] == [("exit", count)] * max(ranks, 1)
    assert (serving.jobs / f"{names[1]}.capture1.json.gz").exists()


def test_a_run_that_follows_a_killed_one_is_a_new_run(tmp_path):
    """Its first rank is one that the killed run never had, and a process of that run lives on."""
    script = """
        job='WORLD_SIZE=2 CLUSTERTRACE_JOB=x'
        hold old node1 0 "RANK=0 $job" --collector head; await arrived 2
        agents=$(pgrep -x gpuagent); kill -STOP $agents; kill -KILL $agents || true
        is_silent() { collector status --collector head | grep -q silent; }; await is_silent
        hold b node2 2 "RANK=1 $job" --collector head; await arrived 4
        hold a node1 1 "RANK=0 $job" --collector head; await arrived 6
        touch b.end; release a; release b"""
    play(SERVE + script, tmp_path)
    assert ranks_in(tmp_path / "jobs/x.1.json.gz") == on("node1", 1) + on("node2", 2)
    assert [row["events"] for row in report_of(tmp_path / "jobs/x.store")["ranks"]] == [2, 0]


FAILING = """
job='WORLD_SIZE=2 MASTER_ADDR=node1 MASTER_PORT=29500'
echo '"$@"; exit 3' >failing
agents() { pgrep -f '^[^ ]*gpuagent --node-agent'; }
"""


def test_a_rerun_right_after_a_failure_is_a_new_run(tmp_path):
    """The first job's agents are stopped, and so still there, when the second starts."""
    script = """
        for k in 1 2; do
          hold a$k node$k 1 "RANK=$((k - 1)) $job" --collector head sh failing
        done
        await arrived 4
        agents=$(agents); kill -STOP $agents
        release a1 || true; release a2 || true
        for k in 1 2; do hold b$k node$k 2 "RANK=$((k - 1)) $job" --collector head; done
        kill -CONT $agents
        touch b2.end; release b1; release b2; await said log wrote 2"""
    play(SERVE + FAILING + script, tmp_path)
    assert jobs_in(tmp_path / "jobs") == [on("node1", n) + on("node2", n) for n in (1, 2)]
    codes = (
        [row["end_code"] for row in report_of(path)["ranks"]]
        for path in (tmp_path / "jobs").glob("*.json.gz")
    )
    assert sorted(codes) == [[0, 0], [3, 3]]


def test_a_rerun_is_a_new_run_while_a_rank_of_the_failed_one_lives_on(tmp_path):
    script = """
        hold old node2 3 "RANK=1 $job" --collector head; await arrived 2
        hold a node1 1 "RANK=0 $job" --collector head sh failing; release a || true
        has_one_agent() { (($(agents | wc -l) == 1)); }; await has_one_agent
        for k in 1 2; do hold b$k node$k 2 "RANK=$((k - 1)) $job" --collector head; done
        touch b2.end; release b1; release b2; release old; await said log wrote 2"""
    play(SERVE + FAILING + script, tmp_path)
    assert jobs_in(tmp_path / "jobs") == [
        on("node1", 1) + on("node2", 3),
        on("node1", 2) + on("node2", 2),
    ]


def test_nodes_that_return_after_their_name_was_used_again_complete_their_own_run(tmp_path):
    """One of them has never been in touch, and the collector is restarted meanwhile."""
    script = """
        job='WORLD_SIZE=2 CLUSTERTRACE_JOB=x'
        cut 2; hold a1 node2 2 "RANK=1 $job" --collector head
        hold a0 node1 1 "RANK=0 $job" --collector head; await arrived 2
        cut 1; await said log wrote
        kill $service; wait $service; rm log
        collector serve --dir jobs --lost-after 1h 2>log & await said log serving
        hold b0 node3 3 "RANK=0 $job" --collector head
        hold b1 node3 4 "RANK=1 $job" --collector head
        await arrived 6
        mend 2; await arrived 8; mend 1
        touch a0.end a1.end b0.end b1.end; for job in a0 a1 b0 b1; do release $job; done
        sealed() { ! compgen -G 'jobs/*/unsealed'; }; await sealed"""
    play("LOST=1s" + SERVE + script, tmp_path, nodes=3)
    assert timelines(tmp_path / "jobs") == ["x.1.json.gz", "x.json.gz"]
    assert ranks_in(tmp_path / "jobs/x.1.json.gz") == on("node1", 1) + on("node2", 2)
    assert ranks_in(tmp_path / "jobs/x.json.gz") == on("node3", 3, 4)


def test_two_jobs_of_one_name_end_each_by_itself_on_shards(tmp_path):
    script = """
        mkdir jobs
        for host in node1 node2; do
          on $host CLUSTERTRACE_TOKEN=$CLUSTERTRACE_TOKEN exec collector serve --dir jobs \\
            --shards node1,node2 --lost-after 1h 2>$host.log &
          await said $host.log serving
        done
        for k in 1 2 3; do
          hold j$k node1 $k "CLUSTERTRACE_JOB=x CLUSTERTRACE_HOST=h$k" --collector node1
        done
        await arrived 6
        for k in 1 2 3; do
          release j$k
          left() { (($(compgen -G 'jobs/*/*/unsealed' | wc -l) == 3 - k)); }; await left
        done"""
    play(script, tmp_path)
    stores = list(tmp_path.glob("jobs/*/*.store"))
    assert len({store.parent for store in stores}) == 2
    assert sorted(report_of(store)["ranks"][0]["events"] for store in stores) == [3, 4, 5]


def launcher_on(node, first_rank, size, words, variables=""):
    """Its workers wait until four have started in all."""
    worker = f"{PROGRAMS / 'api_cases'} ranges; touch up.$(hostname).$RANK"
    worker += "; until [ $(ls up.* | wc -l) = 4 ]; do sleep 0.02; done"
    rounds = json.dumps([[0, first_rank, 2, size]])
    settings = shlex.join([f"ROUNDS={rounds}", f"WORKER={worker}", *variables.split()])
    line = f"CLUSTERTRACE_TOKEN=$T env {settings} gpuagent --collector head {words}"
    return f'on node{node} T=$CLUSTERTRACE_TOKEN\\; {shlex.quote(line)} & pids="${{pids-}} $!"\n'


def hosts_by_job(directory, *lines):
    play(SERVE + "".join(lines) + "for pid in $pids; do wait $pid; done", directory)
    reports = [report_of(directory / "jobs" / name) for name in timelines(directory / "jobs")]
    return sorted([row["host"] for row in report["ranks"]] for report in reports)


@pytest.mark.parametrize("variables", ["", "CLUSTERTRACE_JOB=x"], ids=["unnamed", "of one name"])
def test_elastic_launchers_that_meet_on_loopback_are_a_job_on_each_host(tmp_path, variables):
    words = f"{TORCHRUN} --nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint localhost:29400"
    lines = [launcher_on(node, 0, 2, words, variables) for node in (1, 2)]
    assert hosts_by_job(tmp_path, *lines) == [["node1"] * 2, ["node2"] * 2]


@pytest.mark.parametrize(
    ("first", "second", "variables"),
    [
        ("{run} --rdzv-endpoint localhost:1", "{run} --rdzv-endpoint node1:1", ""),
        (
            "{run} --rdzv-endpoint node1:1",
            "{run} --rdzv-endpoint 10.77.0.1:1",
            "CLUSTERTRACE_JOB=x",
        ),
        ("bash start.sh", "bash start.sh", "CLUSTERTRACE_JOB=x"),
    ],
    ids=["its host as localhost", "its host as a number", "inside a script"],
)
def test_launchers_that_differ_in_form_are_one_job(tmp_path, first, second, variables):
    launcher = f"{TORCHRUN} --nnodes 2 --rdzv-backend c10d"
    (tmp_path / "start.sh").write_text(f"{launcher}\n")
    lines = [
        launcher_on(1, 0, 4, first.format(run=launcher), variables),
        launcher_on(2, 2, 4, second.format(run=launcher), variables),
    ]
    assert hosts_by_job(tmp_path, *lines) == [["node1", "node1", "node2", "node2"]]


def test_further_commands_and_attempts_of_a_rank_stay_in_its_run(tmp_path):
    script = """
        job='WORLD_SIZE=2 CLUSTERTRACE_JOB=x'
        hold long node2 0 "RANK=0 $job" --collector head; await arrived 2
        for k in 1 2; do hold c$k node1 0 "RANK=1 $job" --collector head; release c$k; done
        job="$job CLUSTERTRACE_ATTEMPT=1"
        hold a node1 1 "RANK=0 $job" --collector head; hold b node2 2 "RANK=1 $job" --collector head
        await arrived 4
        touch a.end b.end; release long; release a; release b"""
    play(SERVE + script, tmp_path)
    assert jobs_in(tmp_path / "jobs") == [on("node1", 1) + on("node2", 2)]
    first = report_of(tmp_path / "jobs/x.store", options=["--attempt", "0"])
    assert [row["events"] for row in first["ranks"]] == [2, 4]


def test_jobs_that_come_in_an_order_that_cannot_be_told_from_one_job_get_a_warning(tmp_path):
    script = """
        job='WORLD_SIZE=2 CLUSTERTRACE_JOB=x'
        hold a0 node1 0 "RANK=0 $job" --collector head
        hold b1 node2 0 "RANK=1 $job" --collector head
        await arrived 4; if said log 'two jobs'; then exit 1; fi
        hold a1 node1 0 "RANK=1 $job" --collector head; await said a0.log 'two jobs'"""
    play(SERVE + script, tmp_path)
    assert "also started on node1, so this trace may mix" in (tmp_path / "log").read_text()
