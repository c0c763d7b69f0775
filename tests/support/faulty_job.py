"""The timeline of a training job of any size, with one slow host and one late rank."""

import itertools
import json
import random
from dataclasses import dataclass

WORLD = "000000000000ffff"
GB = 10**9
SHARD_BYTES = 20 * 10**6
LINK_BYTES_PER_US = 10_000
SLOW_BYTES_PER_US = 1000


@dataclass
class FaultyJob:
    """Each step computes, all-reduces, sends shards to other hosts and ends in a barrier. Over all
    steps each host sends to every other. Times are microseconds."""

    hosts: list
    ranks_per_host: int
    slow_host: int
    late_rank: int
    steps: int = 8
    kernels: tuple = ("gemm", "attention")
    name: str = "planted"

    def __post_init__(self):
        self.ranks = range(len(self.hosts) * self.ranks_per_host)
        self.random = random.Random(1)
        self.shifts = itertools.cycle(range(1, len(self.hosts)))
        self.events, self.seq, now = [], itertools.count(), 1000
        for step in range(self.steps):
            now = self._step(step, now) + 100
        self.duration_us = now

    def _slice(self, rank, start, end, name, cat, tid=1, **args):
        event = {"ph": "X", "pid": rank + 1, "tid": tid, "name": name, "cat": cat, "args": args}
        self.events.append(event | {"ts": start, "dur": end - start})

    def _compute(self, rank, now):
        for place, name in enumerate(self.kernels):
            length = 40_000 // (place + 1) + self.random.randrange(400)
            length += length // 2 * (rank == self.late_rank)
            self._slice(rank, now, now + length, name, "kernel", tid=2, device=0, stream=7)
            now += length
        return now

    def _collective(self, op, size, seq, arrivals):
        end = max(arrivals) + 20 + size // LINK_BYTES_PER_US
        key = {"op": op, "group": WORLD, "group_size": len(self.ranks), "seq": seq, "bytes": size}
        for rank in self.ranks:
            self._slice(rank, arrivals[rank], end, f"MPI_{op.title()}", "mpi", **key)
        return [end] * len(self.ranks)

    def _exchange(self, size, ready):
        """Each rank sends to its like on another host, and receives from one on a third."""
        shifts = [next(self.shifts) * self.ranks_per_host for _ in range(self.ranks_per_host)]
        done, seq = list(ready), next(self.seq)
        for src in self.ranks:
            dst = (src + shifts[src % self.ranks_per_host]) % len(self.ranks)
            is_slow = self.slow_host in (src // self.ranks_per_host, dst // self.ranks_per_host)
            rate = SLOW_BYTES_PER_US if is_slow else LINK_BYTES_PER_US
            end = max(ready[src], ready[dst]) + size // rate + self.random.randrange(10, 30)
            key = {"group": WORLD, "src": src, "dst": dst, "tag": 0, "seq": seq, "bytes": size}
            self._slice(src, ready[src], end, "MPI_Sendrecv", "mpi", op="send", **key)
            self._slice(dst, ready[dst], end, "MPI_Sendrecv", "mpi", op="recv", **key)
            done[src], done[dst] = max(done[src], end), max(done[dst], end)
        return done

    def _allocate(self, rank, time, name, size):
        place = {"pid": rank + 1, "tid": 3, "ts": time, "args": {"device": 0, "bytes": size}}
        self.events.append({"ph": "i", "cat": "gpu_memory", "name": name, **place})

    def _sample(self, host, time, name, value):
        place = {"pid": len(self.ranks) + 2 + host, "tid": 0, "ts": time}
        self.events.append({"ph": "C", "name": name, "args": {"value": value}, **place})

    def _step(self, step, start):
        ready = [self._compute(rank, start + 500) for rank in self.ranks]
        ready = self._collective("allreduce", 10**6 << step % 4, 2 * step, ready)
        for _ in range(2):
            ready = self._exchange(SHARD_BYTES, ready)
        end = self._collective("barrier", 0, 2 * step + 1, ready)[0]
        for rank in self.ranks:
            self._slice(rank, start, end, f"step {step}", "user_annotation")
            self._allocate(rank, start, "allocate", 9 * GB + GB * (rank == self.late_rank))
            self._allocate(rank, (start + end) // 2, "free", 8 * GB)
        for host, time in itertools.product(range(len(self.hosts)), (start, end)):
            self._sample(host, time, "GPU 0 power (W)", 400)
            self._sample(host, time, "GPU 0 energy (J)", 400 * time / 10**6)
        return end

    def save(self, path):
        hosts = [self.hosts[rank // self.ranks_per_host] for rank in self.ranks]
        clock = {"method": "pings", "drift_ppb": 1500}
        header = {
            "schema": 1,
            "job": self.name,
            "duration_ns": self.duration_us * 1000,
            "ranks": [{"rank": r, "host": host, "end": "exit"} for r, host in enumerate(hosts)],
            "clocks": [
                {"host": host, "error_ns": 2000 + 10 * i, **clock}
                for i, host in enumerate(self.hosts)
            ],
        }
        document = {"baseTimeNanoseconds": 0, "clustertrace": header, "traceEvents": self.events}
        path.write_text(json.dumps(document))
        return path
