"""Runs a job that hangs on the rig, and asks about it while it does and after it is killed."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

from harness import COLLECTOR, PROGRAMS, TIMELINE, need, on_rig, report_of, run, wait_until

AFTER = ("--hang-after", "400ms")
AFTER_NS = 400_000_000
STORE = "cluster_trace.store"

# Before a rank's command: keeps mpirun from ending the job when that fails.
UNNOTICED_DEATH = ("sh", "-c", '"$@" || sleep 1000', "sh")

# The head runs each file order.N as it appears, and kills the job when there is one named `end`.
HEAD = f"""
n=1
until [ -e end ]; do
  if [ -e order.$n ]; then . ./order.$n; touch done.$n; n=$((n + 1)); else sleep 0.02; fi
done
kill $job 2>/dev/null || true; wait $job || true
until [ -e {TIMELINE} ] || [ -e failed ]; do sleep 0.02; done
"""


def write_mpi_scripts(directory, scripts):
    """A script is calls between semicolons, whose numbers default to 0."""
    for rank, script in enumerate(scripts):
        calls = [call.split() for call in script.split(";") if call.strip()]
        lines = [" ".join([*words, "0", "0"][:3]) + "\n" for words in calls]
        (directory / f"script.{rank}").write_text("".join(lines))
    return [str(need(PROGRAMS / "mpi_player"))]


def outline(answer):
    """What a test plants: each hang's operation, cause, waiting ranks and missing ranks."""
    return sorted(
        (row["op"], row["cause"], row["waiting_ranks"], row["missing_ranks"])
        for row in answer["hangs"]
    )


def hang_of(answer, rank):
    (row,) = [row for row in answer["hangs"] if rank in row["waiting_ranks"]]
    return row


class HungJob:
    def __init__(self, directory, running):
        self.directory, self.running = directory, running
        self.orders = count(1)

    def until(self, condition):
        """Fails at once if the rig has."""
        return wait_until(lambda: condition() or (self.running.done() and self.fail()))

    def fail(self):
        raise AssertionError(f"the rig ended early: {self.running.result()}")

    def order(self, command):
        number = next(self.orders)
        (self.directory / "draft").write_text(command)
        (self.directory / "draft").rename(self.directory / f"order.{number}")
        self.until((self.directory / f"done.{number}").exists)

    def reach(self, verbs):
        """Waits until the ranks of mpi_player say that they are in these calls."""
        paths = [self.directory / f"at.{rank}" for rank in range(len(verbs))]
        self.until(lambda: [path.exists() and path.read_text() for path in paths] == verbs)

    def ask(self, *options):
        return run([COLLECTOR, "hang", *AFTER, *options], self.directory, check=False)

    def answer(self):
        """None while no rank has reported."""
        done = self.ask("--format=json")
        return json.loads(done.stdout) if done.returncode == 0 else None

    def await_death(self):
        """Until the store has a rank's death, and something of every rank."""

        def has_both():
            answer = self.answer()
            return answer and answer["first_failure"] and all(r["last"] for r in answer["activity"])

        self.until(has_both)

    def settle(self, expected):
        """The live answer, once it is as expected. Until then ranks are late, or not yet known."""
        seen = {"hangs": []}

        def is_expected():
            seen.update(self.answer() or {})
            return outline(seen) == sorted(expected)

        try:
            self.until(is_expected)
        except AssertionError as error:
            raise AssertionError(f"{error}: the last answer was {outline(seen)}") from None
        return seen

    def kill(self):
        """The report of the timeline, which must equal that of the store."""
        (self.directory / "end").touch()
        self.running.result()
        report = report_of(self.directory / TIMELINE, options=AFTER)
        assert report == report_of(self.directory / STORE, options=AFTER)
        return report


@contextmanager
def hung_job(directory, command, ranks=8):
    """`command` is a rank's, with gpuagent."""
    script = f'"$MPIRUN" -np {ranks} {shlex.join(command)} </dev/null & job=$!' + HEAD
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(on_rig, script, directory, ["--nodes", str((ranks + 1) // 2)])
        try:
            yield HungJob(directory, running)
        finally:
            (directory / "failed").touch()
            (directory / "end").touch()
