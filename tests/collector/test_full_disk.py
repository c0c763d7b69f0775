"""A disk that something else fills for a while costs the collector's stores nothing."""

import pytest

from harness import PROGRAMS, TIMELINE, need, on_rig, report_of

RANGES = 20000

COLLECTORS = {
    "serve": "collector serve --dir disk --http off",
    "one job": f"collector --out disk/{TIMELINE}",
}
FILL = {
    "blocks": "cat /dev/zero >disk/other/all 2>/dev/null || true",
    "inodes": "i=0; while true 2>/dev/null >disk/other/$i; do i=$((i + 1)); done",
}

PROLOGUE = """
    export CLUSTERTRACE_TOKEN=t CLUSTERTRACE_JOB=cluster_trace
    await() {{ until "$@"; do sleep 0.02; done; }}
    mkdir disk; mount -t tmpfs -o size=4m,nr_inodes=100 disk disk; mkdir disk/other
    {collector} --listen 127.0.0.1:7400 2>log & collector=$!
    await grep -q 127.0.0.1 log
    touch rounds
    start_job() {{
      gpuagent --collector 127.0.0.1:7400 --delivery-wait 2m sh -c '
        until [ -e stop ]; do {cases} held {ranges} </dev/null; sleep 0.02; done' >>rounds & job=$!
    }}
"""
EPILOGUE = f"""
    rm -r disk/other; touch stop; wait $job
    await test -e disk/{TIMELINE}; cp disk/{TIMELINE} ."""


def play(directory, collector, script):
    cases = need(PROGRAMS / "nvtx_cases")
    prologue = PROLOGUE.format(collector=COLLECTORS[collector], cases=cases, ranges=RANGES)
    # The timeline gets room, which is not what this is about.
    epilogue = "\nmount -o remount,size=256m disk" + EPILOGUE
    on_rig(prologue + script + epilogue, directory, ["--nodes", "1"])
    (row,) = report_of(directory / TIMELINE)["ranks"]
    rounds = (directory / "rounds").read_text().count("holding")
    assert (row["events"], row["lost"], row["end"]) == ((RANGES + 2) * rounds, 0, "exit")


@pytest.mark.parametrize(
    ("collector", "what"), [("serve", "blocks"), ("one job", "blocks"), ("serve", "inodes")]
)
def test_nothing_is_trimmed_because_something_else_has_filled_the_disk(tmp_path, collector, what):
    script = f"""
        start_job; await test -e disk/cluster_trace.store/00000003.seg
        {FILL[what]}
        await grep -q 'No space left on device' log
        # A trim would have begun by the time that the collector answers again.
        collector status --collector 127.0.0.1:7400 >status"""
    play(tmp_path, collector, script)


@pytest.mark.parametrize(("collector", "what"), [("serve", "inodes"), ("one job", "blocks")])
def test_a_job_that_begins_on_a_full_disk_is_stored_once_there_is_room(tmp_path, collector, what):
    script = f"""
        {FILL[what]}
        start_job; until [ "$(grep -c holding rounds)" -ge 5 ]; do sleep 0.02; done"""
    play(tmp_path, collector, script)
