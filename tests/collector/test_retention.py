"""What `collector serve` deletes: its own old runs, and nothing else."""

import fcntl
import os
import random
import shutil
import time

from harness import COLLECTOR, GPUAGENT, PROGRAMS, need, report_of, run, wait_until
from live import holding, service, wait_for_job, wait_for_line

DAY_S = 86400


def named(serving, job):
    return serving.env | {"CLUSTERTRACE_JOB": job}


def run_job(directory, serving, job):
    run([GPUAGENT, need(PROGRAMS / "nvtx_cases"), "held", 3], directory, named(serving, job))


def run_job_with_capture(directory, serving, job):
    with holding(directory, named(serving, job)) as process:
        run([COLLECTOR, "capture", "--duration=1ms", "--job", job], directory, serving.env)
        process.communicate()


def visible(directory):
    return sorted(path.name for path in directory.iterdir() if not path.name.startswith("."))


def make_old(paths, days):
    for path in paths:
        os.utime(path, (time.time() - days * DAY_S,) * 2)


def contents(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def sweep(directory, *options):
    """Returns what it said. The status lists a finished job only after a sweep."""
    with service(directory, *options) as serving:
        wait_for_job(directory, serving.env, state="finished")
        return serving.said()


def test_old_jobs_go_by_age_and_then_by_size(tmp_path):
    jobs = tmp_path / "jobs"
    with service(tmp_path) as serving:
        run_job_with_capture(tmp_path, serving, "a")
        for job in "abcde":
            run_job(tmp_path, serving, job)
    assert "a.1.capture1.json.gz" in visible(jobs)
    for job, days in zip("abcde", (9, 8, 3, 2, 1), strict=True):
        # As a trim that was killed leaves it.
        (jobs / f"{job}.store/.trim").mkdir()
        (jobs / f"{job}.store/.trim/00000001.seg").touch()
        make_old(jobs.glob(f"{job}.*"), days)

    def left():
        return "".join(sorted({name[0] for name in visible(jobs)}))

    with (jobs / "b.store/lock").open() as in_use:
        fcntl.flock(in_use, fcntl.LOCK_EX)
        sweep(tmp_path)
        assert left() == "bcde"
    two_jobs = sum(len(data) for name, data in contents(jobs).items() if name[0] in "de")
    assert "removed c" in sweep(tmp_path, f"--keep-size={two_jobs}")
    assert left() == "de"
    with service(tmp_path, "--keep-size=1") as serving, holding(tmp_path, named(serving, "f")):
        wait_until(lambda: left() == "ef")


def test_runs_that_it_did_not_make_are_neither_deleted_nor_counted(tmp_path):
    jobs, elsewhere = tmp_path / "jobs", tmp_path / "elsewhere"
    elsewhere.mkdir()
    with service(elsewhere) as other:
        run_job(elsewhere, other, "moved")
    with service(tmp_path) as serving:
        for job in "own", "renamed", "restored", "young", "younger":
            run_job(tmp_path, serving, job)
    run([GPUAGENT, "-o", jobs / "alone.json.gz", "true"], elsewhere)
    for ending in "store", "json.gz":
        (other.jobs / f"moved.{ending}").rename(jobs / f"moved.{ending}")
        (jobs / f"renamed.{ending}").rename(jobs / f"kept.{ending}")
        run(["cp", "-a", f"own.{ending}", f"own.1.{ending}"], jobs)
        run(["cp", "-a", f"restored.{ending}", elsewhere], jobs)
        run(["rm", "-r", f"restored.{ending}"], jobs)
        run(["cp", "-a", elsewhere / f"restored.{ending}", jobs])
    shutil.copy(jobs / "alone.json.gz", jobs / "notes.json.gz")
    (jobs / "alone.store/large").write_bytes(bytes(2 << 20))
    (jobs / "young.capture1.json.gz").write_bytes(bytes(2 << 20))
    make_old([path for path in jobs.iterdir() if not path.name.startswith("young")], 30)

    others = {
        name: data
        for name, data in contents(jobs).items()
        if not name.startswith(("own.store", "own.json"))
    }
    said = sweep(tmp_path, "--keep-size=1M")
    assert contents(jobs) == others
    assert "removed own " in said and "leaves alone 5 runs" in said


def test_a_users_files_in_and_beside_a_run_outlast_it(tmp_path):
    jobs, chance = tmp_path / "jobs", random.Random(1)
    with service(tmp_path) as serving:
        run_job_with_capture(tmp_path, serving, "a")
        for job in "b", "young":
            run_job(tmp_path, serving, job)
    (jobs / "a.json.gz").unlink()
    (jobs / "a.store/more").mkdir()
    same_size = (jobs / "b.json.gz").stat().st_size
    mine = {
        name: chance.randbytes(same_size)
        for name in (
            *("a.json.gz", "b.json.gz", "a.capture2.json.gz", ".clustertrace-notes.tmp"),
            *("a.store/notes.txt", "a.store/00000099.seg", "a.store/more/notes.txt"),
        )
    }
    for name, data in mine.items():
        (jobs / name).write_bytes(data)
    make_old([path for path in jobs.iterdir() if not path.name.startswith("young")], 30)
    sweep(tmp_path)
    assert {n: data for n, data in contents(jobs).items() if not n.startswith("young")} == mine
    assert not (jobs / "b.store").exists()


def test_a_store_whose_timeline_is_due_is_kept(tmp_path):
    jobs = tmp_path / "jobs"
    with service(tmp_path, "--keep-for=1ms") as serving:
        with holding(tmp_path, named(serving, "due")) as job:
            (jobs / "due.json.gz").mkdir()
            job.communicate()
        run_job(tmp_path, serving, "later")
        wait_for_line(serving, "removed later")
        assert report_of(jobs / "due.store")["ranks"][0]["end"] == "exit"
