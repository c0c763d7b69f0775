"""Writes what NCCL would tell its profiler plugin about a planted job, for tests/gpu/nccl_player.

Times are nanoseconds from the job's start. The order of calls is that of NCCL's plugin/profiler.cc.
"""

import random
from collections import Counter
from itertools import count

NCCL_KERNEL = "ncclDevKernel_Generic"
SEND_GPU_WAIT, SEND_WAIT, SEND_PEER_WAIT, CHANNEL_STOP = 8, 9, 20, 22

# A kernel begins and ends this far outside its channels' work.
MARGIN = 2000


def collective(function, items, datatype="ncclFloat32", root=0):
    return ("coll", function, items, root, datatype)


def message(function, items, peer):
    return ("p2p", function, "ncclBfloat16", items, peer)


class Script:
    def __init__(self, ranks):
        self.lines = [[] for _ in range(ranks)]
        self.members = {}
        self.names = count(1)
        self.sequences = Counter()
        self.chance = random.Random(1)
        self.reported = Counter()

    def add(self, rank, time, *words):
        self.lines[rank].append((time, " ".join(map(str, words))))

    def start(self, rank, time, kind, parent, group, *words, sender=None):
        name = next(self.names)
        place = self.members[group].index(rank if sender is None else sender)
        self.add(rank, time, kind, name, parent, group, place, *words)
        return name

    def communicator(self, group, members):
        self.members[group] = members
        for place, rank in enumerate(members):
            self.add(rank, 1000, "init", group, place, len(members))

    def call(self, rank, time, graph=False):
        correlation = next(self.names)
        self.add(rank, time, "call", int(graph), correlation)
        return correlation

    def kernel(self, rank, name, start, end, stream=7, correlation=None, node=0):
        correlation = correlation or self.call(rank, start - 5000)
        self.add(rank, end, "kernel", name, start, stream, correlation, node)

    def enqueue(self, rank, time, group, operations):
        launch = self.start(rank, time, "group", 0, group)
        names = []
        for kind, function, *words in operations:
            if kind == "coll":
                words = [self.sequences[rank, group, function], function, *words]
                self.sequences[rank, group, function] += 1
            else:
                words = [function, *words]
            names.append(self.start(rank, time, kind, launch, group, *words))
        for name in [*names, launch]:
            self.add(rank, time, "stop", name)
        return names

    def report(self, rank, time):
        """When the proxy thread tells of something: late, but for its first reports."""
        self.reported[rank] += 1
        return time + (self.chance.randrange(1000, 300_000) if self.reported[rank] > 2 else 1000)

    def work(self, rank, group, operation, start, end):
        """Two channels, of which one begins and the other ends the operation."""
        for first, last in (start, (start + end) // 2), ((3 * start + end) // 4, end):
            told = self.report(rank, first)
            channel = self.start(rank, told, "channel", operation, group, first)
            told = max(told, self.report(rank, last))
            self.add(rank, told, "state", channel, CHANNEL_STOP, last)
            self.add(rank, told, "stop", channel)

    def launch(self, rank, group, runs, stream=20, graph=None, node=0, stamps=None):
        """One kernel. `runs` holds (operation, start, end), and `graph` a replay's correlation.

        `stamps` are the times that NCCL reports for each, if not the true ones.
        """
        start, end = min(run[1] for run in runs), max(run[2] for run in runs)
        correlation = graph or self.call(rank, start - 4000)
        names = self.enqueue(rank, start - 4000, group, [run[0] for run in runs])
        for name, (_, first, last) in zip(names, runs, strict=True):
            if stamps:
                channel = self.start(rank, start, "channel", name, group, stamps[0])
                self.add(rank, start, "state", channel, CHANNEL_STOP, stamps[1])
                self.add(rank, start, "stop", channel)
            else:
                self.work(rank, group, name, first, last)
        self.kernel(rank, NCCL_KERNEL, start - MARGIN, end + MARGIN, stream, correlation, node)
        return names

    def launch_for_ever(self, rank, time, group, operations, started=True):
        """A kernel that never ends, and unless `started` never begins. CUPTI tells of neither."""
        self.call(rank, time)
        for name in self.enqueue(rank, time, group, operations):
            if started:
                self.start(rank, time + 5000, "channel", name, group, time + 4000)

    def hang(self, killed=()):
        """After its last line every rank stays alive, or is killed."""
        for rank, lines in enumerate(self.lines):
            self.add(
                rank, max((time for time, _ in lines), default=1000), "hang", 9 * (rank in killed)
            )

    def send_steps(self, rank, group, operation, channel, peer, size, steps, by=None):
        """`steps` holds when each was (posted, ready, sent, done). Rank `by` sends in its stead."""
        at, place = rank if by is None else by, self.members[group].index(peer)
        words = int(by is not None), channel, place
        proxy = self.start(at, steps[0][0], "proxy", operation, group, *words, 1, sender=rank)
        receiving = self.start(at, steps[0][0], "proxy", operation, group, *words, 0, sender=rank)
        for posted, ready, sent, done in steps:
            step = self.start(at, posted, "step", proxy, group, sender=rank)
            for time, state in (posted, SEND_GPU_WAIT), (ready, SEND_PEER_WAIT), (sent, SEND_WAIT):
                self.add(at, time, "state", step, state, size)
            self.add(at, done, "stop", step)
            self.add(
                at, done, "stop", self.start(at, posted, "step", receiving, group, sender=rank)
            )
        self.add(at, steps[-1][3], "stop", proxy)
        self.add(at, steps[-1][3], "stop", receiving)

    def save(self, directory):
        for rank, lines in enumerate(self.lines):
            ordered = sorted(lines, key=lambda line: line[0])
            (directory / f"script.{rank}").write_text("".join(f"{t} {s}\n" for t, s in ordered))
