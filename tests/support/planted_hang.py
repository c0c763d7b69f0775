"""Writes the timeline of a job that still runs, with calls that have not returned.

Times are seconds. Each rank has its own host, and was heard until the end.
"""

import json

END = 100
WORLD = "000000000001ffff"


class PlantedHang:
    def __init__(self, ranks):
        self.events = []
        self.ranks = [
            {"rank": rank, "host": f"node{rank}", "end": "running", "heard_ns": END * 10**9}
            for rank in range(ranks)
        ]

    def add(self, rank, name, category="mpi", start=1, end=None, **args):
        """Without `end` it is unfinished."""
        args |= {} if end else {"unfinished": True}
        place = {"pid": rank + 1, "tid": 1, "ts": start * 1e6, "dur": ((end or END) - start) * 1e6}
        self.events.append({"ph": "X", "name": name, "cat": category, **place, "args": args})

    def collective(self, rank, seq, **times):
        args = {"op": "allreduce", "group": WORLD, "group_size": len(self.ranks), "seq": seq}
        self.add(rank, "MPI_Allreduce", **times, **args)

    def receive(self, rank, source, **times):
        """From any rank if `source` is None."""
        args = {"op": "recv", "group": WORLD, "dst": rank, "tag": 0}
        self.add(rank, "MPI_Recv", **times, **args, **({} if source is None else {"src": source}))

    def save(self, directory):
        clocks = [{"host": row["host"], "method": "pings", "error_ns": 1000} for row in self.ranks]
        header = {"schema": 1, "duration_ns": END * 10**9, "clocks": clocks, "ranks": self.ranks}
        document = {"baseTimeNanoseconds": 10**18, "clustertrace": header}
        path = directory / "planted.json"
        path.write_text(json.dumps(document | {"traceEvents": self.events}))
        return path
