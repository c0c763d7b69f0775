"""Writes a small timeline whose figures can be worked out by hand."""

import json

from harness import COLLECTOR, Timeline, report_of, run

MB = 10**6
WORLD = "000000000000ffff"


class Run:
    """One rank on each host. Times are microseconds."""

    def __init__(self, directory, hosts=2, error_ns=0):
        self.path = directory / "planted.json"
        names = hosts if isinstance(hosts, list) else [f"h{rank}" for rank in range(hosts)]
        self.header = {
            "schema": 1,
            "duration_ns": 10**9,
            "ranks": [{"rank": r, "host": name, "end": "exit"} for r, name in enumerate(names)],
            "clocks": [{"host": name, "method": "pings", "error_ns": error_ns} for name in names],
        }
        self.events = []
        self.sent = 0

    def add(self, rank, start, end, name="MPI_Wait", cat="mpi", tid=1, **args):
        event = {"ph": "X", "pid": rank + 1, "tid": tid, "name": name, "cat": cat, "args": args}
        self.events.append(event | {"ts": start, "dur": end - start})
        return args

    def message(self, src, dst, size, send, receive):
        self.sent += 1
        key = {"group": WORLD, "src": src, "dst": dst, "tag": 0, "seq": self.sent, "bytes": size}
        return self.add(src, *send, op="send", **key), self.add(dst, *receive, op="recv", **key)

    def collective(self, op, size, spans, seq=0):
        key = {"op": op, "group": WORLD, "group_size": len(self.header["ranks"]), "seq": seq}
        for rank, span in enumerate(spans):
            self.add(rank, *span, bytes=size, **key)

    def save(self):
        document = {"baseTimeNanoseconds": 0, "clustertrace": self.header}
        self.path.write_text(json.dumps(document | {"traceEvents": self.events}))
        return self.path

    def report(self, *options):
        return report_of(self.save(), options=options)

    def link(self):
        (link,) = self.report()["links"]
        return link["bytes_per_s"], link["basis"]

    def merged(self, *options):
        run([COLLECTOR, "merge", self.save(), "-o", self.path.parent / "out.json.gz", *options])
        return Timeline(self.path.parent / "out.json.gz")
