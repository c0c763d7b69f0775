"""Small traces as other profilers write them, with known contents."""

import gzip
import json
import random
import re
import sqlite3
from dataclasses import dataclass, field

BASE_NS = 1_759_320_000_000_000_000
MS = 1_000_000


class Us:
    """Nanoseconds, written as microseconds with every digit."""

    def __init__(self, ns):
        self.ns = ns


def encoded(document, **options):
    def digits(value):
        return f"@@{'-' * (value.ns < 0)}{abs(value.ns) // 1000}.{abs(value.ns) % 1000:03}@@"

    text = json.dumps(document, default=digits, **options)
    return re.sub('"@@(.*?)@@"', r"\1", text).encode()


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = document if isinstance(document, bytes) else encoded(document)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def span(cat, name, start, length, pid=4100, tid=4100, **args):
    times = {"ts": Us(start), "dur": Us(length)}
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, **times, "args": args}


def kernel(name, start, length, correlation, stream=7, **args):
    ids = {"device": 0, "stream": stream, "correlation": correlation}
    return span("kernel", name, start, length, 0, stream, **ids, **args)


def launch(start, correlation, name="cudaLaunchKernel", pid=4100, **args):
    return span("cuda_runtime", name, start, 2000, pid, pid, correlation=correlation, **args)


def point(phase, time, pid=1, tid=1, **members):
    return {"ph": phase, "ts": Us(time), "pid": pid, "tid": tid, **members}


def naming(pid, name, tid=None):
    kind = "process_name" if tid is None else "thread_name"
    return {"ph": "M", "name": kind, "pid": pid, "tid": tid or 0, "args": {"name": name}}


def pytorch(events, rank=0, world=1, **keys):
    info = {"distributedInfo": {"rank": rank, "world_size": world}} if world else {}
    return {"schemaVersion": 1, **info, "traceEvents": events, **keys}


@dataclass
class Job:
    """A data-parallel job in true time. Each step has a broadcast and three all-reduces of all
    ranks, and one all-reduce in each of `groups`. A collective is named by its step and place.

    `style` is what its traces say of collectives: "modern" has arguments on the kernels, "old" only
    ranges around the launches, "bare" only kernels without steps, and "gloo" runs on the CPU."""

    ranks: int = 2
    steps: range = range(3, 9)
    style: str = "modern"
    groups: tuple = ()
    pause_ns: int = 0
    late: dict = field(default_factory=dict)  # more compute for some ranks
    noise: int = 1
    seed: int = 1
    pid: int = 4100

    def __post_init__(self):
        self.random = random.Random(self.seed)
        self.work = {rank: [] for rank in range(self.ranks)}
        self.step_times = {}
        now, everyone = MS, range(self.ranks)
        for step in self.steps:
            begun = now
            plan = [("broadcast", 64), ("allreduce", 1000), *[("allreduce", 4000)] * 2]
            for place, (op, count) in enumerate(plan):
                now = self._collective((step, place), op, count, everyone, now)
            ends = [self._collective((step, 9), "allreduce", 500, g, now) for g in self.groups]
            now = max([now, *ends]) + 50_000
            self.step_times[step] = (begun, now)
            now += 1000 + self.pause_ns

    def _collective(self, name, op, count, members, now):
        def noise(ns):
            return self.random.randrange(ns) * self.noise

        starts = {rank: now + MS + noise(MS) + self.late.get(rank, 0) for rank in members}
        end = max(starts.values()) + 100_000 + count * 20
        for rank, start in starts.items():
            self.work[rank].append((name, op, count, list(members), now, start, end + noise(6000)))
        return end + 10_000

    def _events_of(self, number, work):
        (step, place), op, count, members, begun, start, end = work
        label, compute, launched = {"which": f"{step}.{place}"}, 2 * number + 1, begun + 20_000
        shapes = {"Input Dims": [[count]], "Input type": ["float"]}
        backend_op = op.replace("allr", "all_r")
        if self.style == "gloo":
            name = f"gloo:{backend_op}"
            yield span("user_annotation", name, start, end - start, self.pid, 1, **shapes, **label)
            return
        world = len(members) == self.ranks
        if self.style == "modern":
            label |= {"Collective name": op, "In msg nelems": count, "Out msg nelems": count}
            label |= {"dtype": "Float", "Group size": len(members)}
            label |= {"Process Group Name": "0" if world else "1"}
            label |= {"Process Group Ranks": str(members)}
        name = {"broadcast": "Broadcast", "allreduce": "AllReduce"}[op]
        yield kernel("gemm", begun + 10_000, start - begun - 20_000, compute)
        yield kernel(
            f"ncclKernel_{name}_RING", start, end - start, compute + 1, 20 + world, **label
        )
        if self.style != "bare":
            yield launch(begun + 1000, compute, pid=self.pid)
            yield launch(launched + 1000, compute + 1, pid=self.pid)
            name = f"nccl:{backend_op}"
            yield span("user_annotation", name, launched, 5000, self.pid, self.pid, **shapes)

    def trace(self, rank, steps=None, offset_ns=0, ppm=0, drop=(), **keys):
        steps, events = steps or self.steps, []
        for step in steps if self.style != "bare" else ():
            start, end = self.step_times[step]
            name = f"ProfilerStep#{step}"
            events.append(span("user_annotation", name, start, end - start, self.pid, self.pid))
        for number, work in enumerate(self.work[rank]):
            if work[0][0] in steps and work[0] not in drop:
                events += self._events_of(number, work)
        for event in events:
            event["args"]["true_ns"] = event["ts"].ns
            event["ts"].ns += offset_ns + event["ts"].ns * ppm // 10**6
            event["dur"].ns += event["dur"].ns * ppm // 10**6
        random.Random(rank).shuffle(events)
        return pytorch(events, rank, self.ranks, **{"baseTimeNanoseconds": BASE_NS} | keys)

    def save(self, folder, **by_rank):
        """Each option of trace() is given as a list, with a value for each rank."""
        for rank in range(self.ranks):
            options = {name: values[rank] for name, values in by_rank.items()}
            save(folder / f"{rank}.json", self.trace(rank, **options))
        return folder


def kineto():
    strides = {"Input Dims": [[8, 16], []], "big": 10159970886766084423, "op": "send", "match": 5}
    copy = {"device": 0, "stream": 7, "correlation": 2}
    events = [
        span("cpu_op", "aten::mm", 1000, 9000, **strides),
        launch(2000, 1),
        kernel("gemm", 5001, 7003, 1, grid=[4, 1, 1]),
        launch(5000, 2, "hipMemcpyAsync", size="4096", src="0x7f00", stream="0x0"),
        span("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 13_000, 1000, 0, 7, **copy),
        span("cpu_op", "MmBackward", 20_000, 3000, tid=4101),
        span("gpu_user_annotation", "forward", 5001, 8999, 0, 7),
        span("Trace", "PyTorch Profiler (0)", 0, 30_000, "Spans", "PyTorch Profiler"),
        point("s", 1000, 4100, 4100, id=1, cat="fwdbwd", name="fwdbwd"),
        point("f", 20_000, 4100, 4101, id=1, cat="fwdbwd", name="fwdbwd", bp="e"),
        point("f", 5001, 0, 7, id=1, cat="ac2g", name="ac2g", bp="e"),
        point("i", 3000, 4100, 4100, name="[memory]", s="t", args={"Bytes": 512}),
        naming(4100, "thread 4101 (autograd)", 4101),
    ]
    return pytorch(events, baseTimeNanoseconds=BASE_NS, deviceProperties=[{"name": "a GPU"}])


def chrome():
    return [
        point("E", 9000, args={"result": "done"}),
        point("B", 1000, name="outer", cat="app", args={"why": "first"}),
        point("B", 2000, name="inner", cat="app"),
        point("E", 3000),
        point("b", 1500, name="request", cat="net", id="0x1"),
        point("e", 12_000, tid=2, name="request", cat="net", id="0x1"),
        point("X", 4000, 2, name="served", dur=Us(2000), tts=17),
        point("s", 2500, name="call", cat="flow", id=7),
        point("f", 3500, 2, name="call", cat="flow", id=7),
        point("s", 2600, name="to nowhere", cat="flow", id=8),
        point("C", 1000, name="queue", args={"depth": 3, "value": 0.5}),
        point("N", 1200, name="object", id="0x2"),
        naming(1, "client"),
        naming(2, "server"),
    ]


def tensorflow1():
    def op(name, start, length, pid):
        return span("Op", name, BASE_NS + start, length, pid, 0, op=name)

    size = {"snapshot": {"tensor_description": "requested_bytes: 4096\n"}}
    devices = ["/job:ps/replica:0/task:0/cpu:0", "/job:worker/replica:0/task:0/cpu:0"]
    devices += ["/gpu:1/stream:all", "/gpu:1/stream:12", "/gpu:1/memcpy"]
    events = [naming(pid, f"{device} Compute") for pid, device in enumerate(devices)]
    events += [
        op("Variable", 0, 2000, 0),
        op("RecvTensor", 1000, 9000, 1),
        op("Add", 11_000, 1000, 1),
    ]
    events += [op("MatMul", 12_000, 5000, 2), op("MatMul", 12_000, 5000, 3)]
    events += [op("MEMCPYHtoD", 10_000, 1000, 4), op("MEMCPYHtoD", 10_000, 1000, 3)]
    events += [point("O", BASE_NS + 10_000, 1, 0, name="RecvTensor", id=1, args=size)]
    events += [point("s", BASE_NS + 10_000, 1, 0, cat="DataFlow", name="w", id=0)]
    events += [point("t", BASE_NS + 11_000, 1, 0, cat="DataFlow", name="w", id=0)]
    return {"traceEvents": events}


def tensorflow2():
    def work(name, start, length, pid, tid, **args):
        return point("X", start, pid, tid, name=name, dur=Us(length), args=args)

    events = [naming(49, "/host:CPU"), naming(1, "/device:GPU:1")]
    events += [naming(1, "Stream #14(Compute)", 14), naming(1, "TensorFlow Ops", 99)]
    events += [
        work("train 7", 0, 9000, 49, 5, step_name="7", group_id="0"),
        work("volta_sgemm", 1000, 500, 49, 5, correlation_id="3"),
        work("volta_sgemm", 2000, 4321, 1, 14, correlation_id="3"),
        work("MemcpyH2D", 7000, 1000, 1, 14, memcpy_details="kind_src:pinned size:64 dest:1"),
        work("MatMul", 2000, 4321, 1, 99),
    ]
    return {
        "displayTimeUnit": "ns",
        "metadata": {"highres-ticks": True},
        "traceEvents": [*events, {}],
    }


def paddle_profiler():
    ids = {"correlation id": 2, "device": 0, "stream": 7}
    events = [
        span("ProfileStep", "ProfileStep#2[1.800 ms]", 0, 1_800_000, tid="4100(Python)"),
        span(
            "CudaRuntime", "launch[4.000 us]", 1000, 4000, tid="4100(C++)", **{"correlation id": 2}
        ),
        span("Kernel", "fold[3][35.125 us]", 9000, 35_125, 0, 7, **ids),
    ]
    return {"schemaVersion": "1.0.1", "span_indx": "0", "traceEvents": [*events, {}]}


def paddle_timeline():
    def op(name, pid, start, length, **args):
        return {"ph": "X", "cat": "Op", "name": name, "pid": pid, "tid": 7} | {
            "ts": BASE_NS + start,
            "dur": float(length),
            "args": args,
        }

    events = [
        naming(0, "trainer1:gpu:0"),
        naming(1, "trainer0:gpu:2"),
        naming(2, "trainer0:cpu:block:0"),
    ]
    events += [op("fold", 0, 700, 41_501), op("fold", 1, 0, 8250), op("mul", 2, 0, 900)]
    return {"traceEvents": [*events, op("MEMCPY_HtoD", 1, 9000, 3000, mem_bytes=4096)]}


def horovod():
    def at(phase, us, name=None, **members):
        return {"ph": phase, "ts": us, "pid": 1, **({"name": name} if name else {}), **members}

    return [
        naming(1, "grad.w"),
        at("B", 500, "NEGOTIATE_ALLREDUCE"),
        at("X", 502, "0", dur=0),
        at("X", 530, "1", dur=0),
        at("E", 540),
        at("B", 550, "ALLREDUCE"),
        at("B", 560, "NCCL_ALLREDUCE"),
        at("E", 590),
        at("E", 600, args={"dtype": "float32", "shape": "[256, 10]"}),
    ]


DOCUMENTS = {
    make.__name__: make
    for make in (
        kineto,
        chrome,
        tensorflow1,
        tensorflow2,
        paddle_profiler,
        paddle_timeline,
        horovod,
    )
}


def database(path, tables):
    """Each table is a list of rows, as dictionaries."""
    path.unlink(missing_ok=True)
    connection = sqlite3.connect(path)
    connection.execute("PRAGMA page_size = 512")
    for name, rows in tables.items():
        columns = list(dict.fromkeys(column for row in rows for column in row))
        connection.execute(f"CREATE TABLE {name} ({', '.join(f'[{c}]' for c in columns)})")
        marks = ", ".join("?" * len(columns))
        values = [[row.get(column) for column in columns] for row in rows]
        connection.executemany(f"INSERT INTO {name} VALUES ({marks})", values)
    connection.commit()
    connection.close()
    return path


def nsys(path, rank=0):
    """One of two ranks, with an all-to-all on the GPU, and an MPI message and barrier."""
    process = 1 << 48 | (100 + rank) << 24
    thread = {"globalTid": process | 7}
    gpu = {"globalPid": process, "deviceId": rank, "streamId": 7}
    strings = [
        "_Z4gemmPf",
        "ncclDevKernel_SendRecv(x)",
        "cudaLaunchKernel_v7000",
        "cudaLaunchKernel",
    ]
    strings += ["poll", ["MPI_Send", "MPI_Recv"][rank], "MPI_Barrier", "MPI_Init"]
    call = {"start": 1000, "end": 2000, "correlationId": 5, **thread}
    mpi = {"commHandle": 77 + rank, **thread}
    ranges = [
        {"start": 500, "end": 2500, "eventType": 59, "text": "forward", "color": 255},
        {"start": 600, "eventType": 34, "text": "a mark"},
        {"start": 700, "eventType": 59, "text": "never popped"},
    ]
    tables = {
        "StringIds": [{"id": i, "value": text} for i, text in enumerate(strings)],
        "TARGET_INFO_SESSION_START_TIME": [{"utcEpochNs": BASE_NS}],
        "TARGET_INFO_SYSTEM_ENV": [{"name": "Hostname", "value": f"node{rank}"}],
        "CUPTI_ACTIVITY_KIND_KERNEL": [
            {
                "start": 3000,
                "end": 4234,
                "demangledName": 0,
                "correlationId": 5,
                "gridId": 9,
                **gpu,
            },
            {"start": 5000 + rank * 900, "end": 7000, "demangledName": 1, **gpu},
        ],
        "CUPTI_ACTIVITY_KIND_MEMCPY": [
            {
                "start": 8000,
                "end": 9000,
                "bytes": 64,
                "copyKind": 1,
                "srcKind": 0,
                "dstKind": 2,
                **gpu,
            }
        ],
        "CUPTI_ACTIVITY_KIND_RUNTIME": [
            {"eventClass": 0, "nameId": 2, **call},
            {"eventClass": 67, "nameId": 3, **call},
        ],
        "NVTX_EVENTS": [row | thread for row in ranges],
        "OSRT_API": [{"start": 100, "end": 400, "nameId": 4, **thread}],
        "MPI_RANKS": [{"rank": rank, **thread}],
        "MPI_COMMUNICATORS": [
            {"rank": rank, "commHandle": 77 + rank, "localRank": rank, "size": 2}
        ],
        "MPI_OTHER_EVENTS": [{"start": 10, "end": 90, "textId": 7, **thread}],
        "MPI_P2P_EVENTS": [
            {
                "start": 9100,
                "end": 9500,
                "textId": 5,
                "tag": 3,
                "remoteRank": 1 - rank,
                "size": 8,
                **mpi,
            }
        ],
        "MPI_COLLECTIVES_EVENTS": [{"start": 9600, "end": 9900, "textId": 6, **mpi}],
    }
    return database(path, tables)


def nvprof(path):
    def times(start, end):
        return {"start": BASE_NS + start, "end": BASE_NS + end}

    thread = {"objectId": bytes([9, 0, 0, 0, 0xFE, 0xFF, 0xFF, 0xFF]), "id": 1}
    gpu = {"deviceId": 0, "streamId": 13}
    tables = {
        "StringTable": [{"_id_": 1, "value": "_Z4gemmPf"}, {"_id_": 2, "value": "forward"}],
        "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL": [
            {**times(3000, 4234), "name": 1, "correlationId": 5, **gpu}
        ],
        "CUPTI_ACTIVITY_KIND_MEMCPY": [
            {**times(5000, 6000), "copyKind": 2, "srcKind": 3, "dstKind": 2, "bytes": 4, **gpu}
        ],
        "CUPTI_ACTIVITY_KIND_RUNTIME": [
            {**times(1000, 2000), "cbid": 211, "processId": 9, "threadId": -2, "correlationId": 5}
        ],
        "CUPTI_ACTIVITY_KIND_MARKER": [
            {"flags": 2, "timestamp": BASE_NS, "name": 2, **thread},
            {"flags": 4, "timestamp": BASE_NS + 2500, "name": 0, **thread},
        ],
    }
    return database(path, tables)
