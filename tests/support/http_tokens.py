"""The read-only token of a collector's HTTP port."""

from harness import COLLECTOR, run
from live import TOKEN


def read_only_token(token=TOKEN):
    done = run([COLLECTOR, "token", "--read-only"], env={"CLUSTERTRACE_TOKEN": token})
    return done.stdout.strip()
