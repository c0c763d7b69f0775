"""Plays a GPU job in true time, and writes each rank's trace as PyTorch's profiler would."""

import random
from contextlib import contextmanager

from foreign_traces import BASE_NS, MS, Us, kernel, launch, pytorch, save, span

US = 1000
SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"


class Program:
    """`groups` has the lists of ranks for each name of a process group. The host launches each
    kernel just in time."""

    def __init__(self, ranks, groups=None, seed=1):
        self.ranks = range(ranks)
        self.groups = {"default_pg": [list(self.ranks)], **(groups or {})}
        self.random = random.Random(seed)
        self.now = [MS] * ranks
        self.events = [[] for _ in self.ranks]
        self.launches = 0

    def run(self, rank, name, end, stream=7, **args):
        self.launches += 1
        start = self.now[rank] + 10 * US
        self.events[rank] += [
            launch(start - 4 * US, self.launches),
            kernel(name, start, end - start, self.launches, stream, **args),
        ]
        self.now[rank] = end

    def compute(self, length, late=None, noise=0):
        for rank in self.ranks:
            more = (late or {}).get(rank, 0) + self.random.randint(0, noise)
            self.run(rank, "gemm", self.now[rank] + 10 * US + length + more)

    def collective(self, name, length, groups=None, stream=20, scatter=0, args=None):
        for members in groups or [self.ranks]:
            end = max(self.now[rank] for rank in members) + 10 * US + length
            for rank in members:
                own_end = end + self.random.randint(0, scatter)
                self.run(rank, name, own_end, stream, **(args(rank) if args else {}))

    def members(self, group, rank):
        return next(members for members in self.groups[group] if rank in members)

    def number(self, group, rank):
        """PyTorch names the groups by counting all that were made."""
        made = [(name, members) for name, lists in self.groups.items() for members in lists]
        return str(made.index((group, self.members(group, rank))))

    def arguments(self, op, rank, group="default_pg", count=1000):
        members = self.members(group, rank)
        return {
            "Collective name": op,
            "In msg nelems": count,
            "Out msg nelems": count,
            "dtype": "Float",
            "Group size": len(members),
            "Process Group Name": self.number(group, rank),
            "Process Group Description": group,
            "Process Group Ranks": str(members),
        }

    def all_reduce(self, group="default_pg", stream=21):
        def args(rank):
            return self.arguments("allreduce", rank, group)

        self.collective("ncclDevKernel_AllReduce", 400 * US, self.groups[group], stream, args=args)

    def call(self, op, rank, peer, group="default_pg"):
        """The arguments of a send or a receive."""
        return self.arguments(op, rank, group) | {"Dst Rank" if op == "send" else "Src Rank": peer}

    def buffered(self, op, rank, peer, group="default_pg", **args):
        """One end of a message, which does not wait for the other."""
        end = self.now[rank] + 25 * US
        self.run(rank, SEND_RECV, end, 24, **self.call(op, rank, peer, group), **args)

    def batch(self, rank, calls, end, coalesced=True):
        for op, peer, group in calls:
            args = self.call(op, rank, peer, group)
            self.events[rank].append(
                span("cpu_op", "record_param_comms", self.now[rank], US, **args)
            )
            self.now[rank] += 2 * US
        if coalesced:
            self.events[rank].append(
                span("user_annotation", "nccl:coalesced", self.now[rank], 9 * US)
            )
        self.run(rank, SEND_RECV, end, 24)

    @contextmanager
    def step(self, number):
        starts = list(self.now)
        yield
        for rank, start in enumerate(starts):
            name = f"ProfilerStep#{number}"
            self.events[rank].append(span("user_annotation", name, start, self.now[rank] - start))

    def save(self, folder, lists_groups=True, skew_ns=0, edit=None):
        """With a skew, each rank has its own host and clock. `edit` gets a rank and an event, and
        returns whether to keep it."""
        for rank in self.ranks:
            events = [event for event in self.events[rank] if not edit or edit(rank, event)]
            events = [event | {"ts": Us(event["ts"].ns + rank * skew_ns)} for event in events]
            keys = {"baseTimeNanoseconds": BASE_NS, "host_name": f"node{rank if skew_ns else 0}"}
            document = pytorch(events, rank, len(self.ranks), **keys)
            if lists_groups:
                document["distributedInfo"]["pg_config"] = [
                    {
                        "pg_name": self.number(group, rank),
                        "pg_desc": group,
                        "pg_size": len(self.members(group, rank)),
                        "ranks": self.members(group, rank),
                    }
                    for group in self.groups
                ]
            save(folder / f"{rank}.json", document)
        return folder


def blocks(ranks, size):
    return [list(range(first, first + size)) for first in range(0, ranks, size)]


def strides(ranks, stride):
    return [list(range(first, ranks, stride)) for first in range(stride)]
