"""The load generator of bench/fleet, what its report must say, and sharded collectors."""

import json
import random
from contextlib import ExitStack, contextmanager

from harness import BUILD, COLLECTOR, ROOT, need, run, wait_until
from live import TOKEN, logged, wait_for_line

FLEET = BUILD / "bench/fleet"
RECORDED = min((ROOT / "tests/fixtures/gloo").glob("*.gz"))


def fleet_command(nodes, *options):
    return [need(FLEET), "--nodes", nodes, "--ranks-per-node=4", "--steps=4", *options, RECORDED]


def play(directory, nodes, *options, env=None):
    return json.loads(run(fleet_command(nodes, *options), directory, env).stdout)


def check_planted(report, sent):
    ranks, nodes = report["ranks"], len(sent["drift_ppb"])
    assert len(ranks) == sent["ranks"]
    assert sum(row["events"] for row in ranks) == sent["events"]
    assert {(row["lost"], row["end"]) for row in ranks} == {(0, "exit")}
    assert report["unmatched"] == 0
    assert report["stragglers"][0]["rank"] == sent["late_rank"]
    assert {row["method"] for row in report["clocks"]} == {"pings"}
    assert len(report["clocks"]) == len(report["links"]) == nodes
    assert len(report["collectives"]) == 1 + nodes + sent["ranks"] // nodes
    assert {row["count"] for row in report["collectives"]} == {sent["steps"]}


class Shards:
    """Three, each on a loopback address that no other test has."""

    def __init__(self, directory, stack, options):
        net = "127.{}.{}".format(*random.SystemRandom().choices(range(1, 255), k=2))
        self.addresses = [f"{net}.{k + 1}:17317" for k in range(3)]
        self.directory, self.stack, self.options = directory, stack, options
        self.env = {"CLUSTERTRACE_TOKEN": TOKEN, "CLUSTERTRACE_COLLECTOR": ",".join(self.addresses)}
        self.stores = [directory / f"jobs/shard{k}/fleet.store" for k in range(3)]
        self.processes = [None] * 3
        for k in range(3):
            self.start(k)

    def start(self, k):
        command = [COLLECTOR, "serve", "--dir=jobs", "--http=off", f"--listen={self.addresses[k]}"]
        command += [f"--shards={','.join(self.addresses)}", f"--shard=pod-{k}", *self.options]
        process = self.stack.enter_context(logged(command, self.directory, f"shard{k}", self.env))
        wait_for_line(process, f"this is shard {k} of 3")
        self.processes[k] = process

    def kill(self, k):
        self.processes[k].kill()
        self.processes[k].wait()

    def play(self, nodes, *options):
        given = f"--collector={self.env['CLUSTERTRACE_COLLECTOR']}"
        return play(self.directory, nodes, given, *options, env=self.env)

    def wait_until_sealed(self):
        wait_until(lambda: not any((store / "unsealed").exists() for store in self.stores))

    def command(self, *words, check=True):
        return run([COLLECTOR, *words], self.directory, self.env, check)


@contextmanager
def shards(directory, *options):
    with ExitStack() as stack:
        yield Shards(directory, stack, options)
