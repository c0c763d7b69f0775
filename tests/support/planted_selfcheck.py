"""For each scenario of the self-check a planted run that is right, and for each check the faults
that it must notice."""

from selfcheck.trace import Event, Run

US, MS, MIB = 1000, 1000_000, 1 << 20


def fact(kind, **members):
    return {"fact": kind, **members}


def event(name, category, start=0, end=0, rank=0, track="", phase="X", **args):
    return Event(name, category, start, end, args, rank, track, phase)


def planted(facts, events=(), untraced=None, parts=(), **report):
    report = {"notes": [], "ranks": [{"lost": 0}], **report}
    return Run(facts, list(events), report, untraced=untraced and Run(untraced), parts=list(parts))


def kernels():
    shape = {"grid": [2, 1, 1], "block": [32, 1, 1]}
    facts = [fact("cupti", path="/lib/libcupti.so.13")] * 2
    events = [event("launches", "user_annotation", 0, MS)]
    calls = {
        "runtime": ("cudaLaunchKernel", "cuda_runtime"),
        "driver": ("cuLaunchKernel", "cuda_driver"),
        "graph": ("cudaGraphLaunch", "cuda_runtime"),
    }
    for number, (name, call) in enumerate(calls.items()):
        facts.append(fact("kernel", name=name, count=1, launcher=name, thread=12, **shape))
        events.append(event(*call, track="thread 12", correlation=number))
        events.append(event(name, "kernel", US, 2 * US, correlation=number, **shape))
    events[-1].args["graph id"] = 3
    return planted(facts, events)


def timing():
    raw = 10**12
    facts = [
        fact("timed", events_ns=4 * MS),
        fact("anchor", before_ns=raw - 50 * MS, after_ns=raw + US),
        fact("anchor", before_ns=raw + MS - 50, after_ns=raw + MS + 50),
        fact("bracket", before_ns=raw + 9 * MS, after_ns=raw + 9 * MS + 120 * US),
    ]
    return planted(
        facts,
        [
            *(event("anchor", "user_annotation", at, at, phase="i") for at in (0, MS)),
            event("timed", "kernel", 2 * MS, 6 * MS - 5 * US),
            event("bracketed", "kernel", 9 * MS + 10 * US, 9 * MS + 110 * US),
            *(event("GPU 0 power (W)", "", phase="C", value=watts) for watts in (70, 350)),
        ],
    )


def streams():
    return planted(
        [fact("overlap", duration_ns=100 * MS), fact("sync", call="cudaStreamSynchronize")],
        [
            event("overlapping", "kernel", 0, 100 * MS, track="GPU 0 stream 7"),
            event("overlapping", "kernel", MS, 101 * MS, track="GPU 0 stream 8"),
            event("cudaStreamSynchronize", "cuda_runtime", correlation=4),
            event("Stream Sync", "cuda_sync", correlation=4),
        ],
    )


def copies():
    name = "Memcpy HtoD (Pinned -> Device)"
    ends = {"src_device": "host", "dst_device": "GPU-aa", "host_memory": "pinned"}
    return planted(
        [
            fact("copy", name=name, bytes=MIB, src="host", dst="aa", events_ns=MS),
            fact("memset", bytes=512),
            fact("allocation", bytes=MIB),
        ],
        [
            event(name, "gpu_memcpy", 0, MS - 5 * US, bytes=MIB, **ends),
            event("Memset (Device)", "gpu_memset", bytes=512),
            *(event(name, "gpu_memory", phase="i", bytes=MIB) for name in ("allocate", "free")),
        ],
        device_links=[{"src": "host", "dst": "GPU-aa", "bytes": MIB}],
    )


NVML = [
    fact("nvml_device", cuda="aa", nvml="GPU-aa", nvlink=True),
    fact("nvml_call", name="PcieThroughput", median_ns=21 * MS),
    fact("nvml_field", name="power", status=0, median_ns=MS),
    fact("nvml_field", name="NVLink sent", status=0, median_ns=MS),
]


def managed():
    move = {"op": "migrate", "bytes": MIB}
    return planted(
        [fact("kernel", name="touch", count=1), fact("managed", bytes=MIB)],
        [
            event("touch", "kernel", correlation=5),
            event("in", "remote_fetch", src_device="host", dst_device="GPU-aa", **move),
            event("out", "remote_fetch", src_device="GPU-aa", dst_device="host", **move),
            event("fault", "remote_fetch", op="fault", stalled=5),
        ],
    )


def without(make, name):
    def right():
        run = make()
        run.events = [each for each in run.events if name not in (each.name, each.category)]
        return run

    return right


def peers():
    return planted(
        [fact("peer", src="aa", dst="bb", bytes=MIB, direct=1)],
        [event("GPU 0 NVLink sent (MB/s)", "", phase="C", value=900)],
        untraced=NVML,
        device_links=[{"src": "GPU-aa", "dst": "GPU-bb", "bytes": MIB}],
    )


def batches():
    facts = [fact("kernel", name=name, count=2) for name in ("earlier", "later")]
    facts += [fact("endless", duration_ns=20_000 * MS, launched_ns=0)]
    facts += [fact("round", phase="all", launch_ns=4 * US)]
    events = [event(name, "kernel") for name in ("earlier", "earlier", "later", "later")]
    return planted(
        facts, events, [fact("round", phase="all", launch_ns=2 * US)], ranks=[{"lost": 1}]
    )


def numbered(number, start=0):
    shape = {"grid": [1 + number // 256, 1, 1], "block": [1 + number % 256, 1, 1]}
    return event("numbered", "kernel", start, start + MS, **shape)


def steps():
    return planted(
        [fact("step", number=number, kernels=2) for number in range(8)],
        [
            event("step 5", "user_annotation", 8 * MS, 9 * MS),
            *(numbered(number, 2 * number * MS) for number in (4, 4, 5, 5, 3)),
            *(event("cudaLaunchKernel", "cuda_runtime", correlation=number) for number in (1, 3)),
        ],
    )


def captures():
    """Of each capture's last two marks, the kernels ran after its window."""

    def capture(first):
        marks = [event("launch", "", phase="i", payload=first + n) for n in range(5)]
        return planted([], [*(numbered(first + n) for n in range(3)), *marks])

    facts = [
        fact("ready", queued=2),
        fact("kernel", name="numbered", count=1),
        fact("capture", duration_ns=1000 * MS, took_ns=2500 * MS),
        fact("records", paused=0, enabled=1),
        *(fact("round", phase=phase, launch_ns=2300) for phase in ("before", "after")),
    ]
    untraced = [fact("round", phase="all", launch_ns=2 * US)]
    return planted(facts, [numbered(0)], untraced, [capture(254), capture(900)])


def windows():
    facts = [fact("kernel", name="by_graph", count=2)]
    facts += [fact("window", start_took_ns=2 * MS, nodes=1) for _ in range(2)]
    events = [event("by_graph", "kernel", correlation=number) for number in (1, 2)]
    events += [event("cudaGraphLaunch", "cuda_runtime", correlation=number) for number in (1, 2)]
    return planted(facts, events)


def calls():
    return planted(
        [fact("call", name="cudaFree"), fact("kernel", name="brief", launcher="runtime")],
        [
            event("cudaFree", "cuda_runtime", correlation=1),
            event("cudaLaunchKernel", "cuda_runtime", correlation=2),
            event("brief", "kernel", correlation=2),
        ],
    )


def graphs():
    return planted(
        [
            fact("graph", replays=1, nodes=4, node_ns=MS),
            *(fact("free", bytes=size * MIB) for size in (1000, 996)),
        ],
        [
            event("cudaGraphLaunch", "cuda_runtime", correlation=1),
            event("CUDA graph", "kernel", 0, 4 * MS + 9 * US, correlation=1, **{"graph id": 2}),
            event("brief", "kernel", correlation=2),
        ],
        ranks=[{"lost": 0, "kernels": 4}],
    )


def hang():
    facts = [fact("absent", rank=1), fact("finished", rank=0, name="earlier", count=2)]
    facts += nccl().facts
    answer = {"hangs": [{"cause": "never_called"}], "culprit_ranks": [1]}
    finished = [event("earlier", "kernel", correlation=number) for number in (1, 2)]
    hung = event("unfinished GPU work", "", phase="i", correlation=3)
    return planted(facts, [*finished, hung], parts=[planted(facts, finished, **answer)])


def nccl(allgatherv="unset"):
    facts, events = [fact("late", rank=1, bytes=4 * MIB, delay_ns=500 * MS)], []
    for rank in (0, 1):
        facts.append(fact("nccl", rank=rank, version=22809))
        facts.append(fact("destroyed", rank=rank, took_ns=100 * MS, allgatherv=allgatherv))
        events += [
            event("communicator", "nccl", rank=rank, phase="i"),
            event("ncclCommInitRank", "user_annotation", 0, US, rank, domain="NCCL"),
            event("workload ends", "user_annotation", 9000 * MS, rank=rank, phase="i"),
        ]
        message = ("grouped", ("send", "recv")[rank])
        modes = ("plain", "grouped", "replayed", "late")
        for seq, (mode, op) in enumerate([*((mode, "allreduce") for mode in modes), message]):
            size, end = (seq + 1) * MIB, (seq + 1) * 1000 * MS
            start = end - (501 * MS if (mode, rank) == ("late", 0) else MS)
            args = {"op": op, "bytes": size, "group": "a1", "seq": seq, "correlation": seq}
            facts.append(fact("operation", rank=rank, mode=mode, op=op, bytes=size, count=1))
            events += [
                event("enqueue", "nccl", rank=rank, **args),
                event("network send", "nccl", rank=rank, op="network", bytes=size),
                event(mode, "nccl", start, end, rank, match=seq, **args),
                event("ncclDevKernel", "kernel", start - US, end + US, rank, correlation=seq),
            ]
            events[-2].args |= {"algorithm": "RING", "protocol": "LL"}
    return planted(
        facts,
        sorted(events, key=lambda each: each.start_ns),
        collectives=[{"op": "allreduce", "bytes": n * MIB, "count": 1} for n in (1, 2, 3, 4)],
        rank_links=[{"src": n, "bytes": 12 * MIB, "bytes_per_s": 10**9} for n in (0, 1)],
    )


def torch():
    def step_times(profiler, step_ns):
        models = ("normal", "launch-bound")
        return [fact("step", model=name, profiler=profiler, step_ns=step_ns) for name in models]

    events = [
        event("counted", "user_annotation", 0, 9 * MS),
        event("add<a<int>>", "kernel", MS, 2 * MS),
        event("long(int)", "kernel", 2 * MS, 3 * MS),
    ]
    seen = [fact("profiled", name=n, count=1, total_ns=MS) for n in ("add<a<int> >", "_Z4longi")]
    reference = [*seen, *step_times(False, 100 * MS), *step_times(True, 120 * MS)]
    return planted(step_times(False, 102 * MS), events, reference)


def training_step(number, rank=0):
    """Its kernels run after it has ended, and autograd's thread launches the second."""
    at = number * 10 * MS
    events = [event(f"step {number}", "user_annotation", at, at + 5 * MS, rank)]
    for name in ("forward", "backward", "optimizer"):
        events.append(event(name, "user_annotation", at + US, at + 2 * US, rank))
    for index, (name, track) in enumerate([("aten::linear", "main"), ("aten::mm", "autograd")]):
        start, ids = at + index * MS, {"correlation": 2 * number + index}
        events += [
            event(name, "cpu_op", start, start + MS // 2, rank, track, **{"Input Dims": [[2]]}),
            event("cudaLaunchKernel", "cuda_runtime", start + US, start + US, rank, track, **ids),
            event("gemm", "kernel", start + 6 * MS, start + 7 * MS, rank, **ids),
        ]
    return events


def hooked():
    def events():
        return training_step(12) + training_step(13)

    return planted([fact("trained", rank=0, steps=2)], events(), parts=[planted([], events())])


def distributed():
    run = nccl()
    for rank in (0, 1):
        run.facts.append(fact("trained", rank=rank, steps=1))
        run.events += training_step(0, rank)
    return run


def profiles():
    events = [event("no GPU events", "clustertrace", 10 * MS - US, 19 * MS + US)]
    for number, name in enumerate(("before", "profile 1", "after profile 1")):
        events.append(event(name, "user_annotation", number * 10 * MS, (number * 10 + 9) * MS))
    events += [event("early", "kernel", MS, 2 * MS), event("late", "kernel", 21 * MS, 22 * MS)]
    return planted([fact("profile", number=1, kernels=1)], events)


def compiled():
    def facts(loss):
        return [fact("compiled", graphs=2, breaks=0, loss=loss)]

    seen = [fact("profiled", name=name, count=1) for name in ("triton_a", "triton_b")]
    events = [
        event("counted", "user_annotation", 0, 9 * MS),
        event("cuLaunchKernel", "cuda_driver", correlation=1),
        event("cudaGraphLaunch", "cuda_runtime", correlation=2),
        event("triton_a", "kernel", MS, MS, correlation=1),
        event("triton_b", "kernel", MS, MS, correlation=2, **{"graph id": 1}),
    ]
    return planted(facts(0.70001), events, facts(0.7) + seen)


RIGHT = {
    "doctor": lambda: planted([fact("doctor", text="node1  CUPTI  ok  13.0")]),
    "kernels": kernels,
    "timing": timing,
    "streams": streams,
    "nvml": lambda: planted([dict(each) for each in NVML]),
    "managed": without(managed, "fault"),
    **dict.fromkeys(("page-faults", "managed-windows"), managed),
    "no-allocations": without(copies, "gpu_memory"),
    "peers": peers,
    **dict.fromkeys(("copies", "visible", "mapped"), copies),
    **dict.fromkeys(("reset", "fork", "rival", "nsys", "launches", "exit", "killed"), batches),
    "steps": steps,
    **dict.fromkeys(("capture", "capture-idle", "paused"), captures),
    "windows": windows,
    "calls": calls,
    **dict.fromkeys(("long-graph", "whole-graph"), graphs),
    "hang": hang,
    **dict.fromkeys(("nccl-alone", "nccl-direct", "nccl-sockets", "nccl-teardown"), nccl),
    **dict.fromkeys(("nccl-timing", "nccl-timing-teardown"), lambda: nccl(allgatherv="0")),
    "torch": torch,
    "pytorch": hooked,
    "pytorch-ddp": distributed,
    "pytorch-compile": compiled,
    **dict.fromkeys(("torch-both", "pytorch-both", "torch-teardown"), profiles),
}


def first(right, name):
    return next(each for each in right.events if name in (each.name, each.category))


def drop(name):
    return lambda right: right.events.remove(first(right, name))


def repeat(name):
    return lambda right: right.events.append(first(right, name))


def alter(name, /, **args):
    return lambda right: first(right, name).args.update(args)


def become(name, /, **members):
    return lambda right: vars(first(right, name)).update(members)


def move(name, start, end):
    def fault(right):
        slice_ = first(right, name)
        slice_.start_ns, slice_.end_ns = slice_.start_ns + start, slice_.end_ns + end
        right.events.sort(key=lambda each: each.start_ns)

    return fault


def retell(kind, /, **members):
    return lambda right: [each.update(members) for each in right.facts if each["fact"] == kind]


def misreport(key, **members):
    return lambda right: right.report[key][0].update(members)


def note(text):
    return lambda right: right.report["notes"].append({"text": text})


def add(planted_event):
    return lambda right: right.events.append(planted_event)


def in_part(index, fault):
    return lambda right: fault(right.parts[index])


def slow_rounds(phase):
    return lambda right: [
        f.update(launch_ns=4 * US) for f in right.facts if f.get("phase") == phase
    ]


def as_long_as_kernels(right):
    for each in right.events:
        if "match" in each.args:
            each.start_ns, each.end_ns = each.start_ns - US, each.end_ns + US


# By the name of the check, or by that with its scenario.
FAULTS = {
    "finds nothing wrong": [retell("doctor", text="node1  CUPTI  skipped  no driver")],
    "counts and names": [drop("driver"), repeat("driver"), become("driver", name="runtime")],
    "grid and block": [alter("graph", grid=[1, 2, 1]), alter("graph", block=[1, 1, 1])],
    "runtime, driver, graph": [drop("cudaGraphLaunch"), alter("driver", correlation=0)],
    "launching threads": [become("cuLaunchKernel", track="thread 123")],
    "graph ids": [alter("graph", **{"graph id": 0}), alter("driver", **{"graph id": 1})],
    "NVTX range": [drop("launches"), move("driver", MS, 2 * MS)],
    "copies of libcupti": [lambda right: right.facts.append(fact("cupti", path="/other"))],
    "nothing missing": [misreport("ranks", lost=1), note("GPU events are missing (copies): no")],
    ("timing", "against CUDA events"): [move("timed", 0, 100 * US), drop("timed")],
    "against the host's clock": [move("bracketed", n * US, n * US) for n in (-40, 40)],
    "power samples": [drop("GPU 0 power (W)"), alter("GPU 0 power (W)", value=70_000)],
    "overlap": [move("overlapping", 101 * MS, 101 * MS), drop("overlapping")],
    "syncs": [drop("cuda_sync"), alter("cuda_sync", correlation=9)],
    "kinds and bytes": [alter("gpu_memcpy", bytes=1), become("gpu_memcpy", name="Memcpy DtoH")],
    "pinned and pageable": [alter("gpu_memcpy", host_memory="pageable")],
    ("copies", "against CUDA events"): [move("gpu_memcpy", 0, -100 * US)],
    "report's device_links": [
        misreport("device_links", bytes=1),
        misreport("device_links", dst=""),
    ],
    "memsets": [alter("gpu_memset", bytes=128)],
    "allocations": [drop("free"), repeat("allocate")],
    "UUID of the chosen GPU": [alter("gpu_memcpy", dst_device="GPU 0")],
    "UUIDs": [retell("nvml_device", nvml="")],
    "slowest call": [retell("nvml_call", median_ns=200 * MS)],
    "kernel is traced": [drop("touch")],
    "migrations": [drop("out"), repeat("in")],
    "faults": [drop("fault"), alter("fault", stalled=6)],
    "NVLink samples": [alter("GPU 0 NVLink sent (MB/s)", value=0)],
    "kernels on both sides": [drop("later")],
    "no kernel twice": [repeat("earlier")],
    "another CUPTI client": [drop("earlier")],
    "both at once": [drop("earlier")],
    "overhead per launch": [retell("round", launch_ns=8 * US)],
    "counts": [drop("later")],
    "plugin is initialised": [drop("communicator")],
    "NVTX ranges": [
        alter("ncclCommInitRank", unfinished=True),
        move("ncclCommInitRank", 0, 10**10),
    ],
    "plain operations": [drop("plain"), alter("plain", bytes=7)],
    "grouped operations": [drop("grouped")],
    "replayed operations": [repeat("replayed")],
    "matches": [alter("plain", match=None), alter("plain", seq=9), alter("plain", match=1)],
    "algorithm and protocol": [alter("plain", protocol="")],
    "tied to kernels": [alter("replayed", correlation=99)],
    "times fit the kernels": [move("plain", 0, MS), alter("plain", correlation=1)],
    "report's collectives": [misreport("collectives", count=2)],
    "late rank": [move("late", 499 * MS, 0), retell("late", rank=0)],
    "rank_links": [misreport("rank_links", bytes=MIB), misreport("rank_links", bytes_per_s=None)],
    "kernel count": [drop("kernel"), drop("counted")],
    "kernel names": [become("kernel", name="_Z3add")],
    "summed kernel time": [move("kernel", 0, MS)],
    "overhead, normal": [retell("step", step_ns=110 * MS)],
    "overhead, launch-bound": [retell("step", step_ns=130 * MS)],
    "steps and their parts": [
        drop("backward"),
        move("optimizer", 6 * MS, 6 * MS),
        retell("trained", steps=3),
    ],
    "operators' shapes": [alter("aten::linear", **{"Input Dims": []})],
    "kernels under operators": [
        in_part(0, drop("aten::mm")),
        in_part(0, become("aten::mm", track="main")),
        in_part(0, move("aten::linear", 2 * US, 0)),
        in_part(0, drop("cudaLaunchKernel")),
    ],
    "kernels under --steps": [in_part(0, drop(name)) for name in ("gemm", "step 13")],
    "the profiler gets its kernels": [retell("profile", kernels=0), drop("early")],
    "tracing resumes": [drop("late"), repeat("late")],
    "the gaps are shown": [drop("no GPU events"), move("no GPU events", 0, -MS)],
    "same graphs and loss": [
        retell("compiled", graphs=3),
        retell("compiled", breaks=1),
        retell("compiled", loss=0.71),
    ],
    "Triton's and replayed kernels": [drop("cuLaunchKernel"), drop("triton_b"), drop("triton_a")],
    "every kernel of each step": [drop("numbered"), repeat("numbered")],
    "the GPU ran behind": [move("step 5", 0, 2 * MS)],
    "other steps": [add(numbered(2)), add(numbered(6))],
    "every kernel of each window": [
        in_part(0, drop("numbered")),
        in_part(1, repeat("numbered")),
        in_part(1, lambda part: part.events.clear()),
    ],
    "time to the timeline": [retell("capture", took_ns=6500 * MS)],
    ("capture", "counts"): [drop("numbered")],
    ("capture-idle", "counts"): [drop("numbered")],
    ("windows", "counts"): [drop("by_graph"), add(event("brief", "kernel"))],
    "each replay's own call": [alter("by_graph", correlation=2), drop("cudaGraphLaunch")],
    "time to open one": [retell("window", start_took_ns=60 * MS)],
    "correlation ids": [alter("cudaLaunchKernel", correlation=4)],
    "no kernel is mistimed": [misreport("ranks", lost=1)],
    "the hung kernel": [
        drop("unfinished GPU work"),
        repeat("unfinished GPU work"),
        add(event("ncclDevKernel", "kernel", correlation=3)),
    ],
    "nothing outside them": [add(event("brief", "kernel"))],
    "CUPTI makes no records": [retell("records", paused=2), retell("records", enabled=0)],
    "overhead before": [slow_rounds("before")],
    "overhead after": [slow_rounds("after")],
    "work and waits": [drop("cudaFree")],
    "the launch": [drop("cudaLaunchKernel")],
    "no idle calls": [
        add(event("cuKernelGetAttribute", "cuda_driver")),
        lambda right: right.events.clear(),
    ],
    "every kernel has times": [misreport("ranks", kernels=3, lost=1)],
    "GPU memory": [lambda right: right.facts[-1].update(bytes=979 * MIB)],
    "a slice for each replay": [drop("CUDA graph"), repeat("CUDA graph")],
    "launch and length": [move("CUDA graph", 0, -MS), drop("cudaGraphLaunch")],
    "other kernels": [drop("brief")],
    "none is recorded": [add(event("allocate", "gpu_memory", phase="i"))],
    "no faults": [add(event("fault", "remote_fetch", phase="i", op="fault"))],
    "field values": [retell("nvml_field", median_ns=11 * MS)],
    "communicator ends": [
        retell("destroyed", took_ns=6000 * MS),
        lambda right: right.facts.remove(right.told("destroyed")[0]),
    ],
    "told operations": [drop("plain"), repeat("replayed")],
    "their matches": [alter("replayed", match=None)],
    "NCCL is left as it was": [retell("destroyed", allgatherv="0")],
    "the guard is set": [retell("destroyed", allgatherv="unset")],
    "times of their own": [as_long_as_kernels],
    "culprit": [
        in_part(0, lambda part: part.report.update(culprit_ranks=[0])),
        in_part(0, lambda part: part.report.update(hangs=[])),
        in_part(0, misreport("hangs", cause="stalled")),
    ],
    "kernels are forced out": [in_part(0, drop("earlier"))],
    "does not wait": [lambda right: setattr(right, "ended_ns", 20_000 * MS)],
    "finished kernels": [drop("earlier")],
    "running kernel": [misreport("ranks", lost=0)],
    "kernels kept": [drop("earlier")],
}
