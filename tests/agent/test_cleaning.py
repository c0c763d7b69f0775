"""Shared memory and $TMPDIR are emptied while a job runs, and recording goes on."""

import shlex

import pytest

from harness import (
    PROGRAMS,
    STOP_NODE_AGENT,
    TIMELINE,
    Timeline,
    lines_starting,
    need,
    on_rig,
    report_of,
    traced,
)
from steady_job import check_result, check_whole, kill, on, payloads, play, progress_of

CLEANERS = {
    "shared memory": "rm -rf /dev/shm/*",
    "its files": "find /dev/shm -mindepth 1 ! -type d -delete",
    "TMPDIR": 'rm -rf "${TMPDIR:?}"/*',
}

# A process that has made two events, and makes 100 more once descriptor 3 is closed.
HOLD = """mkfifo hold; $cases held 100 <hold >said & held=$!; exec 3>hold
    until [ -s said ]; do sleep 0.01; done"""
RELEASE = "exec 3>&-; wait $held"

AWAIT_DIRECTORY = "until [ -e $CLUSTERTRACE_DIR/journal ]; do sleep 0.02; done"


def alone(directory, script, options="", before=""):
    """Traces a script on a host whose shared memory and $TMPDIR are its own."""
    cases = need(PROGRAMS / "nvtx_cases")
    outer = f"""{before}
        cases={cases} gpuagent {options} bash -ec {shlex.quote(script)} || echo failed
        until [ -e {TIMELINE} ]; do sleep 0.02; done"""
    return traced(directory, on_rig(outer, directory, ["--nodes", "0"]))


def totals(result):
    (row,) = result.report["ranks"]
    return row["events"], row["lost"]


@pytest.mark.parametrize("cleaner", CLEANERS)
def test_processes_before_during_and_after_a_cleaning_lose_nothing(tmp_path, cleaner):
    clean = CLEANERS[cleaner]
    script = f"""{HOLD}
        for round in 1 2 3 4 5; do $cases many 10; {clean}; $cases many 10; done
        {AWAIT_DIRECTORY}; $cases many 10; {clean}; {RELEASE}"""
    result = alone(tmp_path, script)
    assert totals(result) == (102 + 110, 0)
    assert "failed" not in result.stdout and "not traced" not in result.stderr


@pytest.mark.parametrize("number", ["CONT", "KILL"])
def test_rings_outlast_a_cleaning_that_no_agent_sees(tmp_path, number):
    """One ring the agent has read from, one it has never seen, and one that never had a name."""
    script = f"""{HOLD}
        until collector report cluster_trace.store --format json 2>&1 | grep -q '"events": *2'
        do sleep 0.02; done
        {STOP_NODE_AGENT}
        $cases many 10; rm -rf /dev/shm/*; $cases many 20; kill -{number} $agent; {RELEASE}"""
    result = alone(tmp_path, script)
    assert totals(result) == (102 + 30, 0)
    assert not [note for note in result.report["notes"] if "missing" in note["text"]]


def test_a_rank_that_starts_after_a_cleaning_joins_the_same_agent(tmp_path):
    second = "CLUSTERTRACE_RANK=1 gpuagent sh -c '$cases many 7; pgrep -cf -- --node-agen[t]'"
    place = "export CLUSTERTRACE_JOB=late CLUSTERTRACE_SIZE=2 CLUSTERTRACE_RANK=0"
    result = alone(tmp_path, f"$cases many 5; rm -rf /dev/shm/*; {second}", before=place)
    assert [(row["events"], row["lost"]) for row in result.report["ranks"]] == [(5, 0), (7, 0)]
    assert result.stdout.split() == ["1"]


def test_a_probe_that_needs_a_link_gets_it_back(tmp_path):
    copy = """build=$(dirname $(command -v gpuagent))/..; mkdir 'odd place'
        cp -a $build/bin $build/lib 'odd place'; PATH="$PWD/odd place/bin:$PATH" """
    script = """rm -rf /dev/shm/*
        until [ -e $CLUSTERTRACE_DIR/*.so ]; do :; done; $cases many 5"""
    assert totals(alone(tmp_path, script, before=copy)) == (5, 0)


def test_kept_detail_that_was_removed_is_counted_when_it_is_needed(tmp_path):
    script = f"""$cases many 40
        while compgen -G "$CLUSTERTRACE_DIR/*.ring" >/dev/null; do sleep 0.02; done
        rm -rf /dev/shm/*; {AWAIT_DIRECTORY}; $cases many 7; exit 1"""
    result = alone(tmp_path, script, "--keep-last 1h")
    events, lost = totals(result)
    # Of a range that is drained between its beginning and its end, nothing is held back.
    assert events + lost in (46, 47) and lost in (39, 40)
    assert [
        note for note in result.report["notes"] if "removed from its shared memory" in note["text"]
    ]


@pytest.mark.parametrize("status", [0, 1], ids=["success", "failure"])
def test_a_window_that_memory_cannot_hold_is_reported(tmp_path, status):
    many = f"{need(PROGRAMS / 'footprint_cases')} random_names 0"
    small = "mount -t tmpfs -o size=8m shm /dev/shm"
    result = alone(tmp_path, f"{many} >/dev/null; exit {status}", "--keep-last 1h", small)
    assert lines_starting("warning: --keep-last was shortened from", result.stderr)
    notes = [note for note in result.report["notes"] if "was shortened" in note["text"]]
    causes = {gap["args"]["cause"] for gap in result.timeline.slices("lost events")}
    assert bool(notes) == ("--keep-last could not keep them" in causes) == bool(status)


def spools_are_removed(job, kills):
    job.start_collector()
    job.start()
    job.await_arrival()
    job.kill_collector()
    job.advance(200)
    for node in 2, 3:
        on(node, 'rm -rf "${TMPDIR:?}"/clustertrace*')
    if kills == "yes":
        kill(job.agents(2))
    job.advance(50)
    job.start_collector()
    job.finish()


def test_a_spool_that_is_removed_is_still_delivered(tmp_path):
    check_whole(play(spools_are_removed, tmp_path, "no"))


def test_a_spool_that_is_removed_and_loses_its_agent_too_is_counted(tmp_path):
    result = play(spools_are_removed, tmp_path, "yes")
    check_result(result)
    for rank, row in enumerate(result.report["ranks"]):
        made, found = progress_of(tmp_path, rank), payloads(result.timeline, rank)
        assert row["events"] + row["lost"] == made.ranges + 4 * made.steps + 2
        assert len(set(found)) == len(found) and found[-1] == made.ranges - 1
        assert bool(row["lost"]) == (rank == 1)
    (gap,) = result.timeline.slices("lost events")
    assert gap["args"]["cause"] == "their batches are missing"
    assert "--ring-size" not in (tmp_path / "collector.log").read_text()


@pytest.mark.parametrize("directory", ["writable", "read-only"])
def test_a_removed_spool_is_kept_when_no_collector_comes(tmp_path, directory):
    script = """$cases many 40
        while compgen -G "$CLUSTERTRACE_DIR/*.ring" >/dev/null; do sleep 0.02; done
        rm -rf "${TMPDIR:?}"/*; $cases many 2"""
    mount = "mount -t tmpfs -o ro none job" if directory == "read-only" else ""
    done = on_rig(
        f"""mkdir job; {mount}
        export cases={need(PROGRAMS / "nvtx_cases")} CLUSTERTRACE_TOKEN=made-up-for-this-test
        (cd job; gpuagent --collector 127.0.0.1:1 --delivery-wait 0 bash -ec {shlex.quote(script)})
        collector merge $(find job $TMPDIR -name '*.spool') --out {TIMELINE}""",
        tmp_path,
        ["--nodes", "0"],
    )
    assert "they are kept" in done.stderr
    assert report_of(tmp_path / TIMELINE)["ranks"][0]["lost"] == 0
    assert len(Timeline(tmp_path / TIMELINE).slices("work")) == 42
