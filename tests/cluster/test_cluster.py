"""Whole jobs on the rig: four hosts whose clocks are 1 to 4 ms ahead and 50 to 200 ppm fast."""

import re
from collections import Counter

import pytest

from harness import (
    BUILD,
    PROGRAMS,
    ROOT,
    TIMELINE,
    Timeline,
    is_open_mpi_4,
    lines_starting,
    need,
    need_program,
    on_rig,
    report_of,
    run,
    traced,
)
from true_time import check_alignment

pytestmark = pytest.mark.alone

NODES = [f"node{k}" for k in range(1, 5)]
SLOW_LINK = ["--slow", "node3:100mbit"]
SLOW_BYTES_PER_S = 12.5e6

# Prints whatever of ours is left on any host. An exited process is left to the rig to reap.
LEFTOVERS = """
ps -eo stat=,comm= | grep -v ^Z | grep -E 'gpuagent|collector|witness' | sed 's/^/left: /' || true
for node in node1 node2 node3 node4; do
  on $node 'find /dev/shm $TMPDIR -mindepth 1 -maxdepth 1 ! -name "ompi.*" -printf "left: %p\\n"'
done
"""

COLLECTOR_FIRST = """
collector --out cluster_trace.json.gz & collector=$!
until [ -e clustertrace.contact ]; do sleep 0.01; done
%s
wait $collector
"""

# Each node has a /run/node of its own, so the third shares no directory.
WAYS = {
    "no set-up": "mpirun -np 8 gpuagent train --steps 40",
    "collector first": COLLECTOR_FIRST % "mpirun -np 8 gpuagent train --steps 40",
    "collector as launcher": "collector --out cluster_trace.json.gz -- "
    "$MPIRUN -np 8 --wdir /run/node gpuagent train --steps 40",
}


@pytest.fixture(autouse=True)
def needs_mpi():
    need(BUILD / "bin/train")


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_starting_leaves_one_complete_timeline_and_nothing_else(tmp_path, way):
    result = traced(tmp_path, on_rig(f"{WAYS[way]}\ntest -s {TIMELINE}\n{LEFTOVERS}", tmp_path))
    assert not lines_starting("left:", result.stdout)
    assert sorted(path.name for path in tmp_path.iterdir()) == [TIMELINE, "cluster_trace.store"]
    assert re.search(r"8 ranks on 4 hosts, .* 0 lost, 0 unmatched", result.stderr)

    report = result.report
    assert [(row["host"], row["end"]) for row in report["ranks"]] == [
        (node, "exit") for node in NODES for _ in range(2)
    ]
    assert report["reference_host"] == ("node1" if way == "no set-up" else "head")
    assert {(link["src"], link["dst"]) for link in report["links"]} == {
        (src, dst) for src in NODES for dst in NODES
    }
    assert [row["count"] for row in report["collectives"] if row["bytes"] > 10000] == [40]
    assert Counter(event["rank"] for event in result.timeline.slices("MPI_Init")) == dict.fromkeys(
        range(8), 1
    )


def test_perfetto_loads_every_slice_and_binds_every_arrow_to_its_match(tmp_path):
    sql = ROOT.parent / "shared/tools/perfetto-sql"
    if not sql.exists():
        pytest.skip("Perfetto's trace processor is not beside this checkout")
    need_program("node")
    need_program("micromamba")
    result = traced(tmp_path, on_rig(WAYS["no set-up"] + " --fetch auto", tmp_path))
    run([sql, result.path])
    query = """select (select count(*) from slice), (select count(*) from flow),
        (select count(*) from flow
         where extract_arg((select arg_set_id from slice where id = slice_out), 'args.match')
             = extract_arg((select arg_set_id from slice where id = slice_in), 'args.match')),
        (select count(*) from counter_track)"""
    flows = len(result.timeline.flows())
    counters = {(e["pid"], e["name"]) for e in result.timeline.events if e["ph"] == "C"}
    assert len([name for _, name in counters if " -> " in name]) == 16
    assert [int(cell) for cell in run([sql, result.path, query]).stdout.split()] == [
        len(result.timeline.slices()),
        flows,
        flows,
        len(counters),
    ]


def test_every_rank_is_aligned_to_the_true_clock_within_its_bound(tmp_path):
    hosts = "head:1,node1:2,node2:2,node3:2,node4:2"
    job = f"-np 9 -H {hosts} gpuagent {PROGRAMS}/mpi_truth rounds 400"
    on_rig(
        f"unset OMPI_MCA_orte_default_hostfile; collector -o {TIMELINE} -- $MPIRUN {job}", tmp_path
    )
    clocks = check_alignment(tmp_path, 0, within_ns=10_000, bound_ns=100_000)
    assert clocks.pop("head")["method"] == "reference"
    for k, node in enumerate(NODES, 1):
        assert clocks[node]["method"] == "pings"
        assert clocks[node]["drift_ppb"] == pytest.approx(k * 50_000, abs=3000)


@pytest.mark.parametrize("rounds", [1, 300])
def test_so_it_is_when_a_skewed_node_is_the_reference_even_in_a_short_job(tmp_path, rounds):
    on_rig(f"mpirun -np 8 gpuagent {PROGRAMS}/mpi_truth rounds {rounds}", tmp_path)
    check_alignment(tmp_path, 50_000, within_ns=10_000, bound_ns=100_000)


def test_where_udp_is_blocked_pings_go_over_grpc_and_the_bound_still_holds(tmp_path):
    # By port, since Open MPI 5 asks for its routes as if for UDP.
    rule = "ip rule add ipproto udp dport 1024-65534 blackhole"
    block = f"for k in 2 3 4; do on node$k {rule} || exit 77; done"
    job = f"mpirun -np 8 gpuagent {PROGRAMS}/mpi_truth long_rounds 200"
    done = on_rig(f"{block}\n{job}", tmp_path, check=False)
    if done.returncode == 77:
        pytest.skip("this kernel has no routing rules")
    assert done.returncode == 0, done.stderr
    clocks = check_alignment(tmp_path, 50_000, within_ns=10**6, bound_ns=10**6)
    assert [clocks[node]["method"] for node in NODES] == ["reference", "pings", "pings", "pings"]


def links_of(directory, job):
    on_rig(job, directory, options=SLOW_LINK)
    links = report_of(directory / TIMELINE)["links"]
    return {(link["src"], link["dst"]): link for link in links if link["src"] != link["dst"]}


def one_per_node(case):
    return f"mpirun -np 4 --map-by node gpuagent {PROGRAMS}/mpi_links {case}"


@pytest.mark.parametrize(
    "job",
    [
        "mpirun -np 8 gpuagent train --steps 20",
        one_per_node("late_receivers 0"),
        one_per_node("late_receivers 300"),
    ],
    ids=["gets of the example", "messages", "messages to late receivers"],
)
def test_exactly_the_links_of_the_slow_host_are_slow_at_its_rate(tmp_path, job):
    # Over TCP, Open MPI 5 puts three times a get's payload on the wire.
    by_messages = "train" in job and not is_open_mpi_4()
    links = links_of(tmp_path, job + " --fetch messages" * by_messages)
    assert len(links) == 12
    print(
        {f"{src}>{dst}": round(link["bytes_per_s"] / 1e6, 1) for (src, dst), link in links.items()}
    )
    for pair, link in links.items():
        assert link["slow"] == ("node3" in pair), link
        if link["slow"]:
            assert link["bytes_per_s"] == pytest.approx(SLOW_BYTES_PER_S, rel=0.15), link

    table = run(["collector", "bandwidth", TIMELINE], tmp_path).stdout
    assert len(re.findall(r"MB/s !", table)) == 6
    samples = [e for e in Timeline(tmp_path / TIMELINE).events if e["name"] == "node3 -> node1"]
    moved = sum(
        a["args"]["MB/s"] * (b["ts"] - a["ts"]) for a, b in zip(samples, samples[1:], strict=False)
    )
    assert float(moved) == pytest.approx(links["node3", "node1"]["bytes"], rel=1e-3)


def test_a_receiver_that_computes_meanwhile_gives_only_a_lower_bound(tmp_path):
    links = links_of(tmp_path, one_per_node("busy_receivers 300"))
    assert {(link["basis"], link["slow"]) for link in links.values()} == {("lower_bound", False)}


def test_a_wait_that_a_slow_link_prolongs_does_not_make_another_look_slow(tmp_path):
    links = links_of(tmp_path, one_per_node("shared_waits"))
    assert {pair: link["slow"] for pair, link in links.items()} == {
        ("node2", "node1"): False,
        ("node3", "node1"): True,
        ("node2", "node3"): True,
        ("node4", "node2"): False,
    }


@pytest.mark.parametrize("collector", [False, True], ids=["no collector", "one collector"])
def test_two_jobs_at_once_in_one_directory_do_not_mix(tmp_path, collector):
    # Neither trains before both have started.
    meet = "touch here.$0; until [ -e here.11 -a -e here.12 ]; do sleep 0.01; done"
    jobs = f"""
        both() {{ mpirun -np 8 gpuagent sh -c '{meet}; exec train --steps $0 --epochs 1' $1; }}
        both 11 & first=$!
        until [ -e here.11 ]; do sleep 0.01; done
        both 12; wait $first"""
    done = on_rig((COLLECTOR_FIRST % jobs if collector else jobs) + LEFTOVERS, tmp_path)
    assert not lines_starting("left:", done.stdout)
    steps = []
    for path in tmp_path.glob("*.json.gz"):
        report = report_of(path)
        assert (len(report["ranks"]), report["unmatched"]) == (8, 0)
        assert len({row["events"] for row in report["ranks"]}) == 1
        steps += [row["count"] for row in report["collectives"] if row["bytes"] > 10000]
    assert sorted(steps) == [11, 12]


@pytest.mark.parametrize("first", ["sleep 0.$((OMPI_COMM_WORLD_RANK + 1))", "true"])
def test_a_script_that_runs_gpuagent_twice_neither_hangs_nor_loses_the_second(tmp_path, first):
    job = f"mpirun -np 8 sh -c 'gpuagent {first}; gpuagent train --steps 7 --epochs 1'"
    done = on_rig(job + LEFTOVERS, tmp_path)
    assert not lines_starting("left:", done.stdout) and not list(tmp_path.glob("*.spool"))
    report = report_of(tmp_path / TIMELINE)
    assert [row["count"] for row in report["collectives"] if row["bytes"] > 10000] == [7]
    assert not [note for note in report["notes"] if "missing" in note["text"]]


def test_the_timeline_is_complete_when_mpirun_returns_although_rank_0_ended_long_before(tmp_path):
    job = "mpirun -np 8 gpuagent sh -c '[ $OMPI_COMM_WORLD_RANK != 5 ] || sleep 5'"
    done = on_rig(f"{job}; test -s {TIMELINE}", tmp_path)
    assert len(lines_starting("clustertrace: 8 ranks on 4 hosts", done.stderr)) == 1


def test_a_read_only_working_directory_needs_only_another_place_for_the_timeline(tmp_path):
    script = "mkdir ro; mount -t tmpfs -o ro ro ro; cd ro; mpirun -np 8 gpuagent -o ../t.json true"
    on_rig(script, tmp_path)
    assert [row["end"] for row in report_of(tmp_path / "t.json")["ranks"]] == ["exit"] * 8


def test_a_node_that_reaches_no_collector_keeps_a_spool_that_completes_the_timeline(tmp_path):
    (tmp_path / "apart").mkdir()
    job = """sh -c '[ $(hostname) = node4 ] && cd apart
        exec gpuagent --delivery-wait 1s train --steps 5 --epochs 1'"""
    script = f"""
        collector --out {TIMELINE} --lost-after 3s 2>said & collector=$!
        until [ -e clustertrace.contact ]; do sleep 0.01; done
        mpirun -np 8 {job}; wait $collector"""
    done = on_rig(script, tmp_path)
    assert "the events of node4 were not delivered" in done.stderr
    assert [row["end"] for row in report_of(tmp_path / TIMELINE)["ranks"][5:]] == [
        "exit",
        "lost",
        "lost",
    ]

    first = lines_starting("warning:", (tmp_path / "said").read_text())[0]
    assert "lacks all or the end of ranks 6-7" in first
    run(["sh", "-c", "mv apart/*.spool . && " + first.split("run: ")[1]], tmp_path)
    report = report_of(tmp_path / TIMELINE)
    assert {row["end"] for row in report["ranks"]} == {"exit"}
    assert report["unmatched"] == 0
    assert report["clocks"][3] == {
        "host": "node4",
        "name": "node4",
        "method": "none",
        "error_ns": None,
        "drift_ppb": None,
    }


def test_a_timeline_opens_whole_although_a_wall_clock_that_was_never_set_placed_a_host(tmp_path):
    (tmp_path / "apart").mkdir()
    job = """sh -c '[ $(hostname) = node4 ] && cd apart
        exec gpuagent --delivery-wait 1s train --steps 2 --epochs 1'"""
    script = f"""
        step node4 0 $((1000000000000000 - $(date +%s%N)))
        collector --out {TIMELINE} --lost-after 3s & collector=$!
        until [ -e clustertrace.contact ]; do sleep 0.01; done
        mpirun -np 8 {job}; wait $collector"""
    on_rig(script, tmp_path)
    parts = [*tmp_path.glob("*.store"), *tmp_path.glob("apart/*.spool")]
    run(["collector", "merge", *parts, "--out", "all.json"], tmp_path)
    stored, written = report_of(*parts), report_of(tmp_path / "all.json")

    assert stored["duration_ns"] > 50 * 365 * 86400 * 10**9
    assert all(row["events"] for row in stored["ranks"])
    for key in "events", "heard_ns":
        assert [row[key] for row in written["ranks"]] == [row[key] for row in stored["ranks"]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("./absent", "./absent: no such file"),
        ("--collector head true", "needs its token"),
        ("-o no/such/x.json.gz touch ran", "no/such/x.json.gz"),
    ],
)
def test_a_fault_that_every_rank_has_is_reported_once_before_any_work(tmp_path, arguments, cause):
    done = on_rig(f"mpirun -np 8 gpuagent {arguments} || echo failed\n{LEFTOVERS}", tmp_path)
    (error,) = lines_starting("error:", done.stderr)
    assert cause in error
    assert done.stdout.strip().endswith("failed")
    assert list(tmp_path.iterdir()) == []
