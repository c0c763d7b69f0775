"""Collectors that share the nodes of a job: under the load generator, and on the rig."""

import json
import re

import pytest

from fleet import check_planted, fleet_command, shards
from harness import (
    COLLECTOR,
    GPUAGENT,
    PROGRAMS,
    TIMELINE,
    TIMEOUT_S,
    Timeline,
    lines_starting,
    need,
    on_rig,
    report_of,
    run,
    start,
)
from live import LIVE_JOB, TOKEN, at_least, status, wait_for_job
from true_time import check_against_truth, check_alignment
from wire import (
    HEAD_BYTES,
    KEPT_STORE,
    SEGMENT,
    batch,
    field,
    fields,
    fixed,
    frame,
    frame_spans,
    save_store,
)


def hosts_in(*stores):
    return {row["host"] for row in report_of(*stores)["clocks"]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """No shard may end the job for its silence."""
    with shards(tmp_path_factory.mktemp("shards"), "--lost-after=1h") as three:
        three.sent = three.play(12, "--cut-every=3")
        three.wait_until_sealed()
        yield three


def test_the_stores_of_the_shards_give_the_answers_of_the_whole_job(finished):
    report = report_of(*reversed(finished.stores))

    check_planted(report, finished.sent)
    assert report["notes"] == []
    assert report["reference_host"] == status(finished.directory, finished.env)["shards"][0]["host"]
    assert all("the job has ended" in process.said() for process in finished.processes)


def test_a_node_belongs_to_the_same_shard_in_every_release(finished):
    numbers = [sorted(int(host[4:]) for host in hosts_in(store)) for store in finished.stores]

    assert numbers == [[2, 4, 6, 11], [0, 5, 7, 9], [1, 3, 8, 10]]


def test_a_download_from_any_shard_is_the_merge_of_all_in_any_order(finished, tmp_path):
    done = finished.command(
        "download", "fleet", f"--collector={finished.addresses[2]}", f"--out={tmp_path}/a.json.gz"
    )
    finished.command("merge", *reversed(finished.stores), f"--out={tmp_path}/b.json.gz")

    assert "48 ranks on 12 hosts" in done.stderr and "warning" not in done.stderr
    assert Timeline(tmp_path / "a.json.gz").document == Timeline(tmp_path / "b.json.gz").document
    assert report_of(tmp_path / "a.store") == report_of(*finished.stores)


def test_a_missing_shard_is_named_with_the_command_that_completes_the_timeline(finished, tmp_path):
    done = run([COLLECTOR, "merge", *finished.stores[::2]], tmp_path)
    ranks, shard = lines_starting("warning:", done.stderr)

    assert "lacks all or the end of ranks" in ranks and "spools" not in ranks
    assert f"lacks the store of shard 1 ({finished.addresses[1]})" in shard
    assert "lost" not in {row["end"] for row in report_of(tmp_path / TIMELINE)["ranks"]}
    run(shard.partition("run: ")[2].split(), tmp_path, {"CLUSTERTRACE_TOKEN": TOKEN})
    check_planted(report_of(tmp_path / "fleet.json.gz"), finished.sent)


def test_the_status_has_the_rows_of_every_shard(finished):
    found = status(finished.directory, finished.env, ["--job=fleet"])

    assert [row["address"] for row in found["shards"]] == finished.addresses
    assert [(row["shard"], row["state"]) for row in found["jobs"]] == [
        (k, "finished") for k in range(3)
    ]
    assert sum(row["events"] for row in found["nodes"]) == finished.sent["events"]
    assert "Each row covers one shard's nodes" in finished.command("status").stdout
    assert "no shard has a job x" in finished.command("status", "--job=x", check=False).stderr
    assert "no job named x" in finished.command("download", "x", check=False).stderr


def test_a_shard_that_is_killed_and_started_again_loses_nothing(tmp_path):
    with shards(tmp_path, "--lost-after=1h") as three:
        command = fleet_command(12, f"--collector={three.addresses[0]}", "--steps=3")
        with start(command, tmp_path, three.env) as job:
            wait_for_job(tmp_path, three.env, shard=1, events=at_least(1))
            three.kill(1)
            assert "does not answer" in status(tmp_path, three.env)["shards"][1]["problem"]
            assert "shard 1 is left out" in three.command("download", "fleet").stderr
            three.start(1)
            sent = json.loads(job.communicate(timeout=TIMEOUT_S)[0])
        three.wait_until_sealed()
        assert "the earlier run is now" in three.command("download", "fleet").stderr
    check_planted(report_of(tmp_path / "fleet.json.gz"), sent)


def test_what_a_shard_still_has_of_an_earlier_run_of_the_name_is_not_mixed_in(tmp_path):
    with shards(tmp_path) as three:
        three.play(12, "--hurry", "--steps=1")
        three.wait_until_sealed()
        sent = three.play(2, "--hurry", "--steps=1")
        three.wait_until_sealed()
        mixed = three.command("report", *three.stores, check=False)
        three.command("download", "fleet")

    assert mixed.returncode == 1 and "holds an earlier run of the job" in mixed.stderr
    assert (
        sum(row["events"] for row in report_of(tmp_path / "fleet.store")["ranks"])
        == (sent["events"])
    )


def test_the_excerpt_for_a_capture_keeps_of_earlier_times_only_what_changed(tmp_path):
    def sint(number, seconds):
        return field(number, 2 * seconds * 10**9)

    def made_at(second):
        launch = field(10, fixed(1, 5) + field(3, 1 + (second >= 5)))
        window = field(19, field(1, 1) + sint(2, 28) + sint(3, 29)) * (second == 30)
        return frame(batch("j", sint(7, second) + launch + field(15, "x") + window, number=second))

    head = (KEPT_STORE / SEGMENT).read_bytes()[:HEAD_BYTES]
    store = save_store(tmp_path, head + b"".join(map(made_at, range(1, 31))))
    run([COLLECTOR, "--for-writer", store, "part.seg", "", "1 0 0 0 0 0 0"], tmp_path)
    excerpt = (tmp_path / "part.seg").read_bytes()
    kept = [fields(excerpt[start + HEAD_BYTES : end]) for start, end in frame_spans(excerpt)]

    assert [each[7] // (2 * 10**9) for each in kept] == [1, 5, *range(18, 31)]
    assert [each[4] for each in kept] == list(range(1, 16))
    assert [15 in each for each in kept] == [False] * 12 + [True] * 3


def test_the_doctor_names_a_shard_that_its_node_needs(tmp_path):
    with shards(tmp_path) as three:
        three.kill(0)
        found = run([GPUAGENT, "--doctor"], tmp_path, three.env, check=False).stdout
    assert "it is shard 0, which this node needs for its" in " ".join(found.split())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--shard=0"], "needs the list"),
        (["--shards=a"], "at least two"),
        (["--shards=a,b,a"], "names a twice"),
        (["--shards=a,,b"], "HOST or HOST:PORT for each"),
        (["--shards=a.invalid,b.invalid"], "give its index in the list with --shard"),
        (["--shards=a,b", "--shard=2"], "from 0 to 1"),
        (["--shards=" + ",".join(f"h{k}" for k in range(65))], "at most 64"),
        (["--shards=a,b", "--shard=0"], "the same CLUSTERTRACE_TOKEN"),
    ],
)
def test_a_wrong_list_of_shards_is_refused(tmp_path, options, words):
    done = run([COLLECTOR, "serve", "--dir=jobs", *options], tmp_path, check=False)

    assert done.returncode == 2 and words in done.stderr
    assert not list(tmp_path.iterdir())


# The first shard shares the skewed clock of rank 0, and none of the four nodes falls to the second.
# Each finds its place by its host's name.
ON_THE_RIG = """
export CLUSTERTRACE_TOKEN=t CLUSTERTRACE_COLLECTOR=node1,node3,node4 CLUSTERTRACE_JOB=j
serve() {
  on $1 "echo \\$\\$ >$1.pid; CLUSTERTRACE_TOKEN=t exec collector serve --dir jobs --http off \\
    --shards $CLUSTERTRACE_COLLECTOR $OPTIONS" 2>$1.log &
  until grep -qs 'this is shard' $1.log; do sleep 0.02; done
}
gone() { ! kill -0 $1 2>/dev/null; }
crash() { kill -KILL $(<$1.pid); await gone $(<$1.pid); rm $1.log; }
job() { mpirun -x CLUSTERTRACE_TOKEN -x CLUSTERTRACE_COLLECTOR -x CLUSTERTRACE_JOB "$@"; }
running() { [ $(collector status 2>&1 | grep -c 'node[0-9] *running') = $1 ]; }
calls() { cat truth.0 2>/dev/null | wc -l; }
reaches() { [ $(calls) -ge $1 ]; }
go_on() { await reaches $(($(calls) + 240)); }
await() { until "$@"; do sleep 0.05; done; }
sealed() { ! compgen -G 'jobs/*/j.store/unsealed' >/dev/null; }
for host in $SERVED; do serve $host; done
"""


def rig_with_shards(directory, script, options, served="node1 node3 node4"):
    return on_rig(f"OPTIONS='{options}' SERVED='{served}'\n{ON_THE_RIG}{script}", directory)


def test_all_hosts_get_one_clock_although_each_shard_has_its_own_and_is_restarted(tmp_path):
    script = f"""
        job -np 4 --map-by node gpuagent {need(PROGRAMS / "mpi_truth")} until_stopped & job=$!
        await running 4
        for host in node4 node1; do crash $host; serve $host; await running 4; done
        go_on
        touch stop; wait $job; await sealed
        collector download j --out {TIMELINE}"""
    done = rig_with_shards(tmp_path, script, "--lost-after 1h")
    clocks = check_alignment(tmp_path, 50_000, within_ns=10_000, bound_ns=100_000)

    assert len(list(tmp_path.glob("jobs/*/j.store"))) == 2
    assert [clocks[f"node{k}"]["method"] for k in range(1, 5)] == ["reference", *["pings"] * 3]
    assert {(row["end"], row["lost"]) for row in report_of(tmp_path / TIMELINE)["ranks"]} == {
        ("exit", 0)
    }
    assert not [line for line in lines_starting("warning:", done.stderr) if "GPU" not in line]


def test_the_clock_holds_when_the_first_shard_moves_to_another_host(tmp_path):
    script = f"""
        export CLUSTERTRACE_COLLECTOR=first,node4
        hosts=$(</etc/hosts)
        move_to() {{
          printf '%s\\n10.77.0.%s first\\n' "$hosts" $1 1<>/etc/hosts
          OPTIONS="$OPTIONS --shard 0" serve node$1
        }}
        move_to 2; serve node4
        job -np 4 --map-by node gpuagent {need(PROGRAMS / "mpi_truth")} until_stopped & job=$!
        await running 4; go_on
        crash node2; move_to 3
        await running 4; go_on
        touch stop; wait $job; await sealed
        collector download j --out {TIMELINE}"""
    rig_with_shards(tmp_path, script, "--lost-after 1h", served="")

    check_against_truth(tmp_path, Timeline(tmp_path / TIMELINE), report_of(tmp_path / TIMELINE))


def test_the_nodes_of_a_shard_that_stays_down_keep_spools_on_the_same_clock(tmp_path):
    script = f"""
        job -np 4 --map-by node gpuagent --delivery-wait 1s \\
          {need(PROGRAMS / "mpi_truth")} rounds 100
        await sealed
        collector download j
        collector merge j.store *.spool"""
    done = rig_with_shards(tmp_path, script, "--lost-after 1s", served="node1 node3")
    check_alignment(tmp_path, 50_000, within_ns=10_000, bound_ns=100_000)

    assert done.stderr.count("the trace lacks the store of shard 2 (node4)") == 1
    assert [row["end"] for row in report_of(tmp_path / TIMELINE)["ranks"]] == ["exit"] * 4


def test_a_capture_and_a_hang_cover_the_nodes_of_all_shards(tmp_path):
    script = f"""
        job -np 4 --map-by node gpuagent --paused {need(LIVE_JOB)} 8 2>job.log & job=$!
        await running 4
        collector capture --duration 200ms
        touch stop; wait $job; rm stop; await sealed

        job -np 4 --map-by node gpuagent {LIVE_JOB} 8 2>job.log & job=$!
        await running 4
        collector capture --duration 1ms --out first.json
        touch stall
        await grep -q 'run: collector hang' job.log
        hangs() {{
          $(grep -om1 'collector hang .*' job.log) --hang-after 200ms --format json >hang.json
          grep -q missing_ranks hang.json
        }}
        await hangs
        rm stall; touch stop; wait $job"""
    done = rig_with_shards(tmp_path, script, "--hang-after 500ms")
    windows = Timeline(tmp_path / "j.capture1.json.gz").slices("capture 1")

    assert "on 4 nodes" in done.stderr
    assert not re.search("missing|lacks|no part", done.stderr), done.stderr
    assert sorted(window["rank"] for window in windows) == [0, 1, 2, 3]
    assert max(window["start"] for window in windows) < min(window["end"] for window in windows)
    assert json.loads((tmp_path / "hang.json").read_text())["culprit_ranks"] == [1]


def test_a_shard_waits_for_the_ranks_of_others_and_only_a_silent_node_is_lost(tmp_path):
    script = """
        rank() {
          on node$1 "CLUSTERTRACE_TOKEN=t CLUSTERTRACE_JOB=j CLUSTERTRACE_RANK=$((($1 + 2) % 4)) \\
            CLUSTERTRACE_SIZE=4 exec gpuagent --collector node4 $2"
        }
        for k in 1 2 3 4; do
          rank $k "sh -c 'until [ -e stop$k ]; do sleep 0.05; done; [ $k != 1 ]'" &
          ranks[k]=$!
        done
        await running 4
        touch stop1 stop3 stop4; wait ${ranks[1]} ${ranks[3]} ${ranks[4]}
        sleep 2.5
        ls jobs/*/j.store/unsealed | wc -l
        ip link set v2 down
        await sealed"""
    done = rig_with_shards(tmp_path, script, "--lost-after 2s")
    report = report_of(*tmp_path.glob("jobs/*/j.store"))

    assert int(done.stdout) == len(list(tmp_path.glob("jobs/*/j.store"))) == 2
    assert [row["end"] for row in report["ranks"]] == ["lost", "exit", "exit", "exit"]
    # The failure on the last shard's node has asked the first one's for what they hold back.
    assert (tmp_path / "jobs/shard0/j.store/captures").exists()
