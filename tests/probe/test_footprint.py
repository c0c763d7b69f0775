"""Rings and kept detail take what they need of shared memory, and at most a quarter."""

import shlex
from collections import Counter

import pytest

from harness import PROGRAMS, STOP_NODE_AGENT, TIMELINE, Timeline, need, on_rig, report_of

MIB = 1 << 20
QUARTER = 16 * MIB

pytestmark = pytest.mark.unsanitized("it forks too slowly")


def with_small_shm(directory, script):
    """As in a container with Docker's default. Returns the numbers that the script prints."""
    prologue = f"""
        mount -t tmpfs -o size=64m shm /dev/shm
        cases={need(PROGRAMS / "footprint_cases")}; export cases
        used() {{ df --output=used -B1 /dev/shm | tail -1; }}
        export -f used
    """
    done = on_rig(prologue + script, directory, ["--nodes", "0"])
    return [int(line) for line in done.stdout.split()]


def undrained(command):
    """A traced command whose rings fill, since their agent is stopped meanwhile."""
    return "bash -c " + shlex.quote(f"{STOP_NODE_AGENT}; {command}; kill -CONT $agent")


def totals(path):
    (row,) = report_of(path)["ranks"]
    return row["events"], row["lost"]


def test_idle_workers_take_a_few_pages_each(tmp_path):
    (peak,) = with_small_shm(tmp_path, "gpuagent $cases workers 200 </dev/null")
    assert peak < 200 * 16 * 1024
    assert totals(tmp_path / TIMELINE) == (201, 0)


@pytest.mark.parametrize(("workers", "ranges"), [(1, 500_000), (8, 100_000), (100, 5000)])
def test_full_rings_stay_within_a_quarter_and_count_what_they_drop(tmp_path, workers, ranges):
    command = undrained(f"$cases workers {workers} {ranges} </dev/null")
    (peak,) = with_small_shm(tmp_path, f"gpuagent {command}")
    events, lost = totals(tmp_path / TIMELINE)
    assert QUARTER / 3 < peak <= QUARTER
    assert lost > 0 and events + lost == 1 + workers * ranges


def test_more_processes_than_fit_are_left_out_with_a_note(tmp_path):
    command = undrained("$cases workers 400 </dev/null")
    (peak,) = with_small_shm(tmp_path, f"mount -o remount,size=4m /dev/shm; gpuagent {command}")
    assert peak <= MIB
    notes = [note["text"] for note in report_of(tmp_path / TIMELINE)["notes"]]
    assert [text for text in notes if "only a quarter of the free shared memory" in text]


def test_jobs_share_the_quarter(tmp_path):
    script = f"""
        mkfifo hold; exec 3<>hold
        for job in a b c; do
            mkdir $job; cd $job
            gpuagent {undrained("$cases workers 4 100000")} <../hold >peak 3>&- &
            until [ -s peak ]; do sleep 0.01; done
            cd ..
        done
        used; exec 3>&-; wait"""
    (used,) = with_small_shm(tmp_path, script)
    assert used <= QUARTER
    for job in "abc":
        events, lost = totals(tmp_path / job / TIMELINE)
        assert events > 1000 and events + lost == 400_001


def test_the_quarter_is_of_what_the_job_leaves_free(tmp_path):
    command = undrained("$cases workers 4 100000 </dev/null")
    (peak,) = with_small_shm(tmp_path, f"fallocate -l 48m /dev/shm/batches; gpuagent {command}")
    assert 2 * MIB < peak - 48 * MIB <= 4 * MIB


def test_a_ring_gives_back_what_a_burst_took(tmp_path):
    burst = shlex.quote(f"""{STOP_NODE_AGENT}
        mkfifo hold; $cases workers 1 70000 <hold >peak & exec 3>hold
        until [ -s peak ]; do sleep 0.01; done
        kill -CONT $agent; cat peak
        until [ $(used) -lt {MIB} ]; do sleep 0.05; done""")
    (peak,) = with_small_shm(tmp_path, f"gpuagent bash -c {burst}")
    assert peak > 4 * MIB
    assert totals(tmp_path / TIMELINE) == (70_001, 0)


def test_rings_that_have_lost_their_names_keep_to_the_quarter(tmp_path):
    command = shlex.quote("rm -rf /dev/shm/*; $cases workers 8 300000 </dev/null")
    (peak,) = with_small_shm(tmp_path, f"gpuagent bash -c {command}")
    assert peak <= QUARTER
    assert sum(totals(tmp_path / TIMELINE)) == 8 * 300_000 + 1


def test_kept_detail_and_rings_share_the_quarter(tmp_path):
    script = f"""mount -o remount,size=16m /dev/shm
        gpuagent --keep-last 10m --ring-size 1M $cases random_names {2 * MIB}"""
    (peak,) = with_small_shm(tmp_path, script)
    assert peak <= 4 * MIB


def test_a_thousand_short_processes_are_all_traced_in_little_memory(tmp_path):
    command = undrained("$cases short_processes 1000; used")
    (used,) = with_small_shm(tmp_path, f"gpuagent {command}")
    assert used < 1001 * 13 * 1024
    names = Counter(event["name"] for event in Timeline(tmp_path / TIMELINE).slices())
    assert names == {"work": 1, "child": 1000}


def test_a_pods_ring_grows_by_the_share_that_the_daemon_grants(tmp_path):
    script = f"""
        fallocate -l 40m /dev/shm/other
        CLUSTERTRACE_TOKEN=test gpuagent --daemon --collector 127.0.0.1:1 --no-samples 2>log &
        until grep -qs serving log; do sleep 0.01; done
        home=/dev/shm/clustertrace; before=$(used); mkdir $home/pods/a; mkfifo hold
        CLUSTERTRACE_JOB=job CLUSTERTRACE_DIR=$home/pods/a \\
            NVTX_INJECTION64_PATH=$home/probe/libclustertrace_probe.so \\
            {need(PROGRAMS / "nvtx_cases")} held 300000 <hold >/dev/null &
        pod=$!; exec 3>hold
        until grep -qsr nvtx_cases $TMPDIR/*.spool; do sleep 0.01; done
        # The agent grants after each drain, so by its next batch it has.
        spooled() {{ cat $TMPDIR/*.spool/*.seg | wc -c; }}; first=$(spooled)
        until [ $(spooled) -gt $first ]; do sleep 0.01; done
        kill -STOP $(pgrep -f -- "--node-agent job $home")
        exec 3>&-; wait $pod
        echo $before; used"""
    before, after = with_small_shm(tmp_path, script)
    assert MIB < after - before <= (64 * MIB - before) / 4
