"""Seeded random faults under load. SOAK_SEED and SOAK_FAULTS choose which and how many."""

import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import harness
from harness import TIMELINE
from steady_job import (
    RANKS,
    STORE,
    check_nothing_is_lost,
    check_result,
    on,
    payloads,
    play,
    progress_of,
    send,
)

# The rig's nodes share this file system with the head.
DISK = Path("/run/disk")
LOST_AFTER_S = 1

# This node's spool always has its disk, so no fault can cost it an event.
SAFE_NODE = RANKS


def fill(directory):
    return f"cat /dev/zero >{directory}/other 2>/dev/null || true"


class Soak:
    """Each fault lasts a while, and others begin meanwhile. Each returns what ends it."""

    def __init__(self, job, chance):
        self.job, self.chance = job, chance
        self.repairs = {}
        self.stored = {}

    def start_collector(self, node=None):
        # Without room it could not start.
        self.repair("disk")
        options = ["--out", str(DISK / TIMELINE), "--lost-after", f"{LOST_AFTER_S}s"]
        self.job.start_collector(*options, node=node)

    def check_store(self):
        """All that a killed collector had acknowledged is in its files, and must stay there."""
        for path, earlier in self.stored.items():
            assert path.read_bytes().startswith(earlier), f"{path} has lost what it held"

    def kill_collector(self, _):
        self.job.kill_collector()
        self.check_store()
        self.stored = {path: path.read_bytes() for path in (DISK / STORE).glob("*.seg")}
        node = self.chance.choice([None, None, 1, 3])
        return lambda: self.start_collector(node)

    def stop_collector(self, _):
        self.job.collector.send_signal(signal.SIGSTOP)
        return lambda: self.job.collector.send_signal(signal.SIGCONT)

    def fill_disk(self, _):
        subprocess.run(fill(DISK), shell=True, check=True)
        return (DISK / "other").unlink

    def kill_agent(self, node):
        send(self.job.agents(node), signal.SIGKILL)

    def stop_agent(self, node):
        send(agents := self.job.agents(node), signal.SIGSTOP)
        return lambda: send(agents, signal.SIGCONT)

    def cut_off(self, node):
        self.job.cut_off(node)
        return lambda: self.job.reconnect(node)

    def cut_off_all_for_long(self, _):
        """With the collector on the head, so that it hears nobody for over --lost-after."""
        self.repair("collector")
        self.job.kill_collector()
        self.start_collector()
        for node in range(1, RANKS + 1):
            self.repair(f"link {node}")
            self.repairs[f"link {node}"] = self.cut_off(node)
        time.sleep(2 * LOST_AFTER_S)

    def empty_shared_memory(self, node):
        on(node, "rm -rf /dev/shm/* || true")

    def empty_tmpdir(self, node):
        on(node, 'rm -rf "${TMPDIR:?}"/* || true')

    def fill_tmpdir(self, node):
        on(node, fill("$TMPDIR"))
        return lambda: on(node, "rm -f $TMPDIR/other")

    def repair(self, victim):
        if repair := self.repairs.pop(victim, None):
            repair()

    def choose(self):
        """Every kind of fault, once before any comes again."""
        while True:
            faults = [
                (self.kill_collector, "collector"),
                (self.stop_collector, "collector"),
                (self.fill_disk, "disk"),
                *[(self.kill_agent, "agent {}")] * 3,
                (self.stop_agent, "agent {}"),
                (self.cut_off, "link {}"),
                (self.cut_off_all_for_long, "network"),
                *[(self.empty_shared_memory, "shared memory {}")] * 2,
                (self.empty_tmpdir, "tmpdir {}"),
                (self.fill_tmpdir, "tmpdir {}"),
            ]
            self.chance.shuffle(faults)
            yield from faults

    def strike(self, fault, victim):
        node = self.chance.randint(1, SAFE_NODE - 1 if "tmpdir" in victim else RANKS)
        victim = victim.format(node)
        for other in [name for name in self.repairs if self.chance.random() < 0.3] + [victim]:
            self.repair(other)
        self.repairs[victim] = fault(node)
        time.sleep(self.chance.uniform(0, 0.4))
        return fault.__name__


def soak(job, seed, faults):
    subprocess.run(["mount", "-o", "remount,size=256m", "/run"], check=True)
    for node in range(1, RANKS + 1):
        on(node, "mount -o remount,size=32m $TMPDIR")
    DISK.mkdir()
    Path(STORE).symlink_to(DISK / STORE)
    striker = Soak(job, random.Random(int(seed)))
    striker.start_collector()
    job.start("--delivery-wait", "2m", ranges=15)
    job.await_arrival()
    chosen = striker.choose()
    print(Counter(striker.strike(*next(chosen)) for _ in range(int(faults))))
    for victim in list(striker.repairs):
        striker.repair(victim)
    Path(TIMELINE).symlink_to(DISK / TIMELINE)
    job.finish()
    striker.check_store()
    for name in STORE, TIMELINE:
        os.unlink(name)
        shutil.move(DISK / name, name)


def test_under_random_faults_every_event_is_delivered_once_or_counted(tmp_path, monkeypatch):
    seed, faults = os.environ.get("SOAK_SEED", 1), os.environ.get("SOAK_FAULTS", 26)
    monkeypatch.setattr(harness, "TIMEOUT_S", harness.TIMEOUT_S + 2 * int(faults))
    result = play(soak, tmp_path, seed, faults)
    rows = result.report["ranks"]
    print(f"seed {seed}: {result.stdout}", [(row["events"], row["lost"]) for row in rows])
    check_result(result)
    for rank, row in enumerate(rows):
        made, found = progress_of(tmp_path, rank), payloads(result.timeline, rank)
        # A step, a send, a receive and an all-reduce each time; MPI_Init and MPI_Finalize.
        assert row["events"] + row["lost"] == made.ranges + 4 * made.steps + 2
        assert len(set(found)) == len(found)
        assert (row["end"], row["end_code"]) == ("exit", 0)
    check_nothing_is_lost(result, ranks=[SAFE_NODE - 1])
    causes = {gap["args"]["cause"] for gap in result.timeline.slices("lost events")}
    assert causes <= {"their batches are missing"}
    assert (result.report["reversed"], result.report["hangs"]) == (0, [])
    assert causes or result.report["unmatched"] == 0
