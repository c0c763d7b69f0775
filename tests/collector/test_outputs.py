"""What the collecting commands write: never over another's file, and later if the disk is full."""

import os
import shlex
import signal
from pathlib import Path

import pytest

from harness import COLLECTOR, GPUAGENT, TIMELINE, report_of, run
from live import holding, service
from rig_jobs import play, ranks_in, timelines
from serving import STORE, collector, held_job

# A store lies on the small disk, which is filled once the job's events are in it.
FILL = """
mkdir disk; mount -t tmpfs -o size=8m disk disk
job() {
  gpuagent "$@" bash -c 'set -e; : | $0 held 100000; eval "$1"; await has_events disk/a.store 100002
    head -c $((($(df -k --output=avail disk | tail -1) - 100) * 1024)) /dev/zero >disk/other' \\
    $CASES "$(declare -f await has_events events_in)" 2>job.log
  grep -q 'No space left' job.log; test ! -e disk/a.json.gz
}
"""


def check_written_later(directory):
    (row,) = report_of(directory / "a.json.gz")["ranks"]
    assert (row["events"], row["end"]) == (100002, "exit")


@pytest.mark.parametrize("restarts", [False, True], ids=["at once", "after a restart"])
def test_serve_writes_a_timeline_when_there_is_room(tmp_path, restarts):
    script = f"""
        serve() {{ collector serve --dir disk 2>log & service=$!; await said log serving; }}
        serve; CLUSTERTRACE_JOB=a job --collector head
        collector status --collector head --format json | grep -q '"state": "blocked"'
        if collector download a --collector head; then exit 1; fi
        if {str(restarts).lower()}; then kill $service; wait $service; rm log; serve; fi
        rm disk/other; await said log wrote
        collector status --collector head --format json | grep -q '"state": "finished"'
        cp disk/a.json.gz ."""
    play(FILL + script, tmp_path, 1)
    check_written_later(tmp_path)


@pytest.mark.parametrize("by_user", [False, True], ids=["of an agent", "of the user"])
def test_a_collector_of_one_job_writes_the_timeline_when_there_is_room(tmp_path, by_user):
    start = "collector --out disk/a.json.gz 2>log & collector=$!; await said log waiting"
    script = f"""
        {start if by_user else ""}
        job -o disk/a.json.gz
        rm disk/other
        {"wait $collector" if by_user else ""}
        none() {{ ! pgrep -x collector; }}; await none
        test ! -e disk/a.store/unsealed; cp disk/a.json.gz ."""
    play(FILL + script, tmp_path, 1)
    check_written_later(tmp_path)


def test_a_collector_on_loopback_ends_after_its_agent_has_given_up_on_a_full_disk(tmp_path):
    """The spool cannot go beside the store, so the collector does not find it."""
    script = """
        mkdir disk; mount -t tmpfs -o size=8m disk disk; cd disk
        { await has_events cluster_trace.store 2; cat /dev/zero >other || true; } |
          CLUSTERTRACE_LOST_AFTER=1s gpuagent --delivery-wait 1s $CASES held 100000 2>../job.log
        spool=$(sed -n 's/.*store or alone: //p' ../job.log); rm other
        none() { ! pgrep -x collector; }; await none
        collector merge cluster_trace.store "$spool" --out ../a.json.gz"""
    play(script, tmp_path, 1)
    check_written_later(tmp_path)


def test_a_file_that_takes_the_timelines_name_during_the_job_is_kept(tmp_path):
    script = (
        f"until [ -e cluster_trace.store/unsealed ]; do sleep 0.01; done; echo mine >{TIMELINE}"
    )
    run([GPUAGENT, "sh", "-c", script], tmp_path)
    assert (tmp_path / "cluster_trace.1.json.gz").read_text() == "mine\n"
    assert report_of(tmp_path / TIMELINE)["ranks"][0]["end"] == "exit"


def test_a_timeline_can_be_a_link_to_the_collectors_standard_output(tmp_path):
    (tmp_path / "piped.json").symlink_to("/dev/stdout")
    command = [COLLECTOR, "--out=piped.json", "--listen=127.0.0.1:0", "--", GPUAGENT, "true"]
    (tmp_path / "copy.json").write_text(run(command, tmp_path).stdout)
    assert report_of(tmp_path / "copy.json")["ranks"][0]["end"] == "exit"


def test_the_writer_of_one_job_has_its_priority_and_its_death_leaves_the_store(tmp_path):
    """A pipe holds the writer."""
    os.mkfifo(tmp_path / TIMELINE)
    with collector(tmp_path) as serving, held_job(tmp_path, 50000) as job:
        job.stdin.close()
        with (tmp_path / TIMELINE).open("rb") as timeline:
            timeline.read(1)
            writer = int(Path(f"/proc/{serving.pid}/task/{serving.pid}/children").read_text())
            assert os.getpriority(os.PRIO_PROCESS, writer) == os.getpriority(os.PRIO_PROCESS, 0)
            os.kill(writer, signal.SIGKILL)
        said = serving.communicate()[1]
        assert serving.returncode == 1 and "was killed" in said and "collector merge" in said
        assert "collector merge" in job.stderr.read()
    assert report_of(tmp_path / STORE)["ranks"][0]["events"] == 50002


def test_serve_keeps_such_a_file_too(tmp_path):
    with (
        service(tmp_path) as serving,
        holding(tmp_path, serving.env | {"CLUSTERTRACE_JOB": "a"}, 3) as job,
    ):
        (serving.jobs / "a.json.gz").write_text("mine")
        job.communicate()
    assert timelines(serving.jobs) == ["a.1.json.gz", "a.json.gz"]
    assert (serving.jobs / "a.1.json.gz").read_text() == "mine"
    assert ranks_in(serving.jobs / "a.json.gz")[0][1:] == ("exit", 3)


def test_a_folder_that_only_has_a_stores_name_is_left_alone(tmp_path):
    (tmp_path / "cluster_trace.store").mkdir()
    (tmp_path / "cluster_trace.store/weights").touch()
    assert "cluster_trace.1.json.gz" in run([GPUAGENT, "true"], tmp_path).stderr
    assert [path.name for path in (tmp_path / "cluster_trace.store").iterdir()] == ["weights"]


def test_a_resumed_store_stays_although_nothing_in_it_can_be_read(tmp_path):
    store = tmp_path / "cluster_trace.store"
    run([GPUAGENT, "true"], tmp_path)
    (segment,) = store.glob("*.seg")
    damaged = segment.read_bytes()[:16] + bytes(1000)
    segment.write_bytes(damaged)
    (store / "unsealed").write_text(f"addresses=127.0.0.1:0\ntoken={'0' * 32}\njob=a\n")
    (store / "unsealed").chmod(0o600)
    run([COLLECTOR, "--out", TIMELINE, "--lost-after", "1ms"], tmp_path)
    assert segment.read_bytes() == damaged


@pytest.mark.parametrize("name", ["my run $(date);it's.json.gz", "./-x.json.gz", "a\nb\t*.json"])
def test_the_command_that_is_printed_for_a_timeline_can_be_typed(tmp_path, name):
    last = run([GPUAGENT, "-o", name, "true"], tmp_path).stderr.splitlines()[-1]
    typed = last.split("or run: ")[1] + " --format json"
    assert '"ranks"' in run(["bash", "-c", typed], tmp_path).stdout


def test_the_command_that_is_printed_for_a_timeline_that_failed_can_be_typed(tmp_path):
    name = "it's $(x) y"
    script = f'until [ -e {shlex.quote(name)}.store/unsealed ]; do sleep 0.01; done; mkdir "$0"'
    said = run(
        [GPUAGENT, "-o", f"{name}.json", "sh", "-c", script, f"{name}.json"], tmp_path
    ).stderr
    run(["bash", "-c", said.split("run: ")[-1]], tmp_path)
    assert report_of(tmp_path / TIMELINE)["ranks"][0]["end"] == "exit"
