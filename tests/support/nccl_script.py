"""Writes what NCCL would tell its profiler plugin about a planted job, for nccl_player.

Times are nanoseconds from the player's start. The order of calls is that of NCCL's
plugin/profiler.cc.
"""

import random
from collections import Counter
from functools import partial
from itertools import count
from typing import NamedTuple

NCCL_KERNEL = "ncclDevKernel_Generic"
SEND_GPU_WAIT, SEND_WAIT, SEND_PEER_WAIT, CHANNEL_STOP = 8, 9, 20, 22
RECV_WAIT, RECV_GPU_WAIT, GROUP_START_ENDS, GROUP_END_BEGINS = 10, 12, 23, 24
MAIN, PROXY, CALLBACKS = range(3)
WORLD = 1

# The player numbers collectives as NCCL does.
NEXT_EAGER, NEXT_REPLAYED = -1, -2

# A kernel begins and ends this far outside its channels' work.
MARGIN = 2000


class Operation(NamedTuple):
    """`report` is the event that follows its call: coll, p2p, copy_coll, or None."""

    function: str
    items: int
    datatype: str
    peer: int
    report: str | None
    method: tuple[str, str] = ("RING", "SIMPLE")

    @property
    def is_message(self):
        return self.function in ("Send", "Recv")


def collective(function, items, datatype="ncclFloat32", root=0, report="coll", **method):
    return Operation(function, items, datatype, root, report, **method)


def message(function, items, peer):
    return Operation(function, items, "ncclBfloat16", peer, "p2p")


class Script:
    def __init__(self, ranks, first_correlation=1):
        self.lines = [[] for _ in range(ranks)]
        self.members = {}
        self.names = count(1)
        self.correlations = (n for n in count(first_correlation) if n % 2**32)
        self.chance = random.Random(1)
        self.reported = Counter()
        self.captured = {}

    def add(self, rank, time, *words, thread=MAIN):
        self.lines[rank].append((time, " ".join(map(str, (thread, *words)))))

    def start(self, rank, time, kind, parent, group, *words, sender=None, thread=MAIN):
        name = next(self.names)
        place = self.members[group].index(rank if sender is None else sender)
        self.add(rank, time, kind, name, parent, group, place, *words, thread=thread)
        return name

    def communicator(self, group, members, time=1000, shared_id=None):
        self.members[group] = members
        for place, rank in enumerate(members):
            self.add(rank, time, "init", group, shared_id or group, place, len(members))

    def call(self, rank, time, graph=False, thread=MAIN):
        correlation = next(self.correlations)
        self.add(rank, time, "call", int(graph), correlation, thread=thread)
        return correlation

    def kernel(self, rank, name, start, end, stream=7, correlation=None, node=0):
        correlation = correlation or self.call(rank, start - 5000)
        self.add(rank, end, "kernel", name, start, stream, correlation, node and 1 << 32 | node)

    def enter_group(self, rank, time, group, operations, captured=False):
        """The job's calls, up to where ncclGroupEnd connects. Returns the group and each call."""
        outer = self.start(rank, time, "group_api", 0, group)
        self.add(rank, time, "state", outer, GROUP_START_ENDS, 0)
        calls = []
        for each in operations:
            kind, words = "coll_api", (each.items, each.peer, each.datatype)
            if each.is_message:
                kind, words = "p2p_api", (each.datatype, each.items)
            words = each.function, *words, int(captured)
            calls.append(self.start(rank, time, kind, outer, group, *words))
            self.add(rank, time, "stop", calls[-1])
        self.add(rank, time, "state", outer, GROUP_END_BEGINS, 0)
        return outer, calls

    def tell(self, rank, time, group, operations, calls, thread=MAIN, seq=NEXT_EAGER, only=""):
        """The report of a launch. Returns each operation's event, or 0."""
        in_kernel = any(each.report in ("coll", "p2p") for each in operations)
        launch = in_kernel and self.start(rank, time, only + "group", 0, group, thread=thread)
        names = []
        for each, call in zip(operations, calls, strict=True):
            words = seq, each.function, each.items, each.peer, each.datatype, 2, *each.method
            if each.is_message:
                words = each.function, each.datatype, each.items, each.peer
            names.append(
                self.start(rank, time, only + each.report, call, group, *words, thread=thread)
                if each.report
                else 0
            )
        for name in filter(None, [*names, launch]):
            self.add(rank, time, "stop", name, thread=thread)
        return names

    def enqueue(self, rank, time, group, operations, told_by=None):
        """Returns the operations' events and the kernel's correlation id.

        With `told_by`, the report comes after the group's end: from a thread that also launches,
        as for a non-blocking communicator, or from CALLBACKS, as behind a graph's replay.
        """
        outer, calls = self.enter_group(rank, time, group, operations)
        has_kernel = any(each.report != "copy_coll" for each in operations)
        if told_by is None or told_by == CALLBACKS:
            correlation = has_kernel and self.call(rank, time)
        if told_by is not None:
            self.add(rank, time, "stop", outer)
        if told_by not in (None, CALLBACKS):
            correlation = self.call(rank, time, thread=told_by)
        names = self.tell(rank, time, group, operations, calls, told_by or MAIN)
        if told_by is None:
            self.add(rank, time, "stop", outer)
        return names, correlation

    def capture(self, rank, time, group, operations, node):
        outer, self.captured[rank, node] = self.enter_group(rank, time, group, operations, True)
        self.call(rank, time)
        self.add(rank, time, "stop", outer)

    def replay(self, rank, time, group, operations, node, network=True):
        """Without the network, NCCL has no callback in the graph unless it times its channels."""
        if (rank, node) not in self.captured:
            self.capture(rank, 2000, group, operations, node)
        calls, only = self.captured[rank, node], "" if network else "timed "
        return self.tell(rank, time, group, operations, calls, CALLBACKS, NEXT_REPLAYED, only)

    def report(self, rank, time):
        """When the proxy thread tells of something: late, but for its first reports."""
        self.reported[rank] += 1
        return time + (self.chance.randrange(1000, 300_000) if self.reported[rank] > 2 else 1000)

    def channel(self, rank, group, operation, told, stamp):
        return self.start(rank, told, "channel", operation, group, stamp, thread=PROXY)

    def end_channel(self, rank, channel, told, stamp):
        self.add(rank, told, "state", channel, CHANNEL_STOP, stamp, thread=PROXY)
        self.add(rank, told, "stop", channel, thread=PROXY)

    def work(self, rank, group, operation, start, end):
        """Two channels, of which one begins and the other ends the operation."""
        for first, last in (start, (start + end) // 2), ((3 * start + end) // 4, end):
            told = self.report(rank, first)
            channel = self.channel(rank, group, operation, told, first)
            self.end_channel(rank, channel, max(told, self.report(rank, last)), last)

    def use_network(self, rank, group, operation, name, posted, start=None, end=None):
        """One small step each way that the operation needs. Without a `start` the GPU never writes
        or reads it, and without an `end` it is never done."""
        place, size = self.members[group].index(rank), len(self.members[group])
        ways = [(0, (place - 1) % size), (1, (place + 1) % size)]
        if operation.is_message:
            ways = [(int(operation.function == "Send"), operation.peer)]
        for sends, peer in ways:
            if peer == place or not name:
                continue
            words = 0, 0, peer, sends, 1, 4096
            proxy = self.start(rank, posted, "proxy", name, group, *words, thread=PROXY)
            step = self.start(rank, posted, "step", proxy, group, 0, thread=PROXY)
            states = [(posted, SEND_GPU_WAIT), (start, SEND_PEER_WAIT), (start, SEND_WAIT)]
            for time, state in states if sends else [(posted, RECV_WAIT), (end, RECV_GPU_WAIT)]:
                if time:
                    self.add(rank, time, "state", step, state, 4096, thread=PROXY)
            for event in (step, proxy) if end else ():
                self.add(rank, end, "stop", event, thread=PROXY)

    def launch(
        self,
        rank,
        group,
        runs,
        stream=20,
        graph=None,
        node=0,
        stamps=None,
        network=False,
        channels=True,
        told_by=None,
    ):
        """One kernel. `runs` holds (operation, start, end), and `graph` a replay's correlation.

        `stamps` are the times that NCCL reports for each, if not the true ones.
        """
        start, end = min(run[1] for run in runs), max(run[2] for run in runs)
        operations, told, correlation = [run[0] for run in runs], start - 4000, graph
        if graph:
            names = self.replay(rank, told, group, operations, node, network)
        else:
            names, correlation = self.enqueue(rank, told, group, operations, told_by)
        for name, (operation, first, last) in zip(names, runs, strict=True):
            if stamps:
                channel = self.channel(rank, group, name, start, stamps[0])
                self.end_channel(rank, channel, start, stamps[1])
            elif channels and operation.report in ("coll", "p2p"):
                self.work(rank, group, name, first, last)
            if network:
                self.use_network(rank, group, operation, name, told, first, last)
        if correlation:
            self.kernel(rank, NCCL_KERNEL, start - MARGIN, end + MARGIN, stream, correlation, node)
        return names

    def launch_for_ever(self, rank, time, group, operations, started=True, network=False, node=0):
        """A kernel that never ends, and unless `started` never begins. CUPTI tells of neither."""
        if node:
            names = self.replay(rank, time, group, operations, node, network)
        else:
            names, _ = self.enqueue(rank, time, group, operations)
        for name, operation in zip(names, operations, strict=True):
            if started and name:
                self.channel(rank, group, name, time + 5000, time + 4000)
            if network:
                self.use_network(rank, group, operation, name, time, started and time + 5000)
        return names

    def last_time(self):
        return max((time for lines in self.lines for time, _ in lines), default=1000)

    def hang(self, killed=()):
        """After its last line every rank stays alive, or is killed."""
        for rank, lines in enumerate(self.lines):
            self.add(
                rank, max((time for time, _ in lines), default=1000), "hang", 9 * (rank in killed)
            )

    def send_steps(self, rank, group, operation, channel, peer, size, steps, by=None):
        """`steps` holds when each was (posted, ready, sent, done). Rank `by` sends in its stead.
        `size` is that of every step, or a list."""
        at, place = rank if by is None else by, self.members[group].index(peer)
        sizes = [size] * len(steps) if isinstance(size, int) else size
        start = partial(self.start, at, sender=rank, thread=PROXY)
        add = partial(self.add, at, thread=PROXY)
        words = operation, group, int(by is not None), channel, place
        proxy = start(steps[0][0], "proxy", *words, 1, len(steps), max(sizes))
        receiving = start(steps[0][0], "proxy", *words, 0, len(steps), max(sizes))
        for number, (posted, ready, sent, done) in enumerate(steps):
            step = start(posted, "step", proxy, group, number)
            for time, state in (posted, SEND_GPU_WAIT), (ready, SEND_PEER_WAIT), (sent, SEND_WAIT):
                add(time, "state", step, state, sizes[number])
            add(done, "stop", step)
            add(done, "stop", start(posted, "step", receiving, group, number))
        add(steps[-1][3], "stop", proxy)
        add(steps[-1][3], "stop", receiving)

    def save(self, directory):
        for rank, lines in enumerate(self.lines):
            ordered = sorted(lines, key=lambda line: line[0])
            (directory / f"script.{rank}").write_text("".join(f"{t} {s}\n" for t, s in ordered))


def job_of(ranks):
    """A script whose ranks are all in the communicator WORLD."""
    script = Script(ranks)
    script.communicator(WORLD, list(range(ranks)))
    return script
