"""Writes a simulated run as gpuagent's timeline, or as one torch.profiler trace for each rank."""

import json
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from verdicts.effects import COLLECTION, SAVE, UNMARKED
from verdicts.simulator import (
    COMPUTE_STREAM,
    LATENCY_US,
    LAUNCH_CALL_US,
    SYNCHRONIZE,
    Groups,
    Kernel,
    Run,
    Span,
    Stage,
    Transfer,
)

BASE_NS = 1_790_000_000 * 10**9
MAIN_THREAD, AUTOGRAD_THREAD, STEP_TRACK, PROXY_TRACK, NCCL_TRACKS = 1000, 1001, 1002, 1003, 100
TOKENS = 8192

# For each operation: NCCL's name, that of its kernel, and PyTorch's.
OPERATIONS = {
    "allreduce": ("AllReduce", "AllReduce_Sum_bf16_RING_LL", "allreduce"),
    "allgather": ("AllGather", "AllGather_RING_LL", "_allgather_base"),
    "reduce_scatter": ("ReduceScatter", "ReduceScatter_Sum_bf16_RING_LL", "_reduce_scatter_base"),
    "alltoall": ("AlltoAll", "SendRecv", "all_to_allv"),
    "send": ("Send", "SendRecv", "send"),
    "recv": ("Recv", "SendRecv", "recv"),
}

# What torch.profiler calls these ranges when it records Python.
PYTHON_FUNCTIONS = {COLLECTION: "Python GC", SAVE: "torch/serialization.py(945): save"}


def kernel_name(kernel: Kernel) -> str:
    if not kernel.transfer:
        return kernel.name
    return f"ncclDevKernel_{OPERATIONS[kernel.transfer.op][1]}(ncclDevKernelArgsStorage<4096ul>)"


def stream_of(kernel: Kernel) -> int:
    transfer = kernel.transfer
    return transfer.groups.stream + 4 * (transfer.op == "recv") if transfer else COMPUTE_STREAM


def thread_of(kernel: Kernel) -> int:
    return AUTOGRAD_THREAD if kernel.in_backward else MAIN_THREAD


def group_number(groups: Groups, members: range) -> int:
    return 0 if groups.name == "default_pg" else groups.stream * 100_000 + members.start


class RankWriter:
    """Formats one rank's events, on a clock that is `offset_us` ahead and runs at `rate`."""

    def __init__(self, stage: Stage, rank: int, offset_us: float, rate: float) -> None:
        self.stage, self.job, self.rank = stage, stage.job, rank
        self.at = rank - stage.ranks.start
        self.offset_us, self.rate = offset_us, rate
        self.device = rank % self.job.ranks_per_host
        self.pid = self.gpu_pid = rank + 1
        self.until_us = math.inf
        self.lines: list[str] = []

    def add(
        self, category: str, name: str, tid: int, start: float, end: float, args: str = ""
    ) -> None:
        if start >= self.until_us:
            return
        if end > self.until_us:
            # CUPTI reports only what has ended.
            if category in ("kernel", "cuda_runtime"):
                return
            end, args = self.until_us, args + "," * bool(args) + '"unfinished":true'
        pid = self.gpu_pid if category == "kernel" else self.pid
        self.lines.append(
            f'{{"ph":"X","cat":"{category}","name":"{name}","pid":{pid},"tid":{tid},'
            f'"ts":{start * self.rate + self.offset_us:.3f},"dur":{(end - start) * self.rate:.3f},'
            f'"args":{{{args}}}}}'
        )

    def add_kernel(self, kernel: Kernel, number: int, args: str = "") -> None:
        at, stream = self.at, stream_of(kernel)
        called = kernel.launches[at] - LAUNCH_CALL_US - 2
        thread = thread_of(kernel)
        link = f'"correlation":{number}'
        self.add("cuda_runtime", "cudaLaunchKernel", thread, called, called + LAUNCH_CALL_US, link)
        args = f'{link},"device":{self.device},"stream":{stream}{args}'
        self.add("kernel", kernel_name(kernel), stream, kernel.starts[at], kernel.ends[at], args)

    def add_step(self, step: int, start: float, end: float) -> None:
        raise NotImplementedError

    def add_span(self, span: Span, start: float, end: float) -> None:
        raise NotImplementedError

    def add_transfer(self, kernel: Kernel, transfer: Transfer, number: int) -> None:
        raise NotImplementedError

    def text(self) -> str:
        at, stage = self.at, self.stage
        for number, event in enumerate(stage.events, 1):
            if isinstance(event, Kernel):
                if event.transfer:
                    self.add_transfer(event, event.transfer, number)
                else:
                    self.add_kernel(event, number)
            elif event.name == SYNCHRONIZE:
                times = event.starts[at], event.ends[at]
                self.add(
                    "cuda_runtime", SYNCHRONIZE, MAIN_THREAD, *times, f'"correlation":{number}'
                )
            elif event.name != UNMARKED and event.ends[at] > event.starts[at]:
                self.add_span(event, event.starts[at], event.ends[at])
        starts = [each[stage.number][at] for each in stage.run.step_starts]
        for step, end in enumerate(self.step_ends(starts)):
            self.add_step(step, starts[step], end)
        return ",\n".join(self.lines)

    def step_ends(self, starts: list[float]) -> list[float]:
        return [*starts[1:], self.stage.host[self.at]]


class TimelineRank(RankWriter):
    """As gpuagent --pytorch records it, with NCCL's channel timing."""

    def step_ends(self, starts: list[float]) -> list[float]:
        spans = (event for event in self.stage.events if event.name == "optimizer")
        return [span.ends[self.at] for span in spans]

    def tokens(self, step: int, microbatch: int) -> int:
        """Every second job packs its sequences, so that their lengths do not show."""
        run = self.stage.run
        if not run.effects.lengths or run.case.seed % 2:
            return TOKENS
        return round(TOKENS * run.effects.lengths[step][microbatch][self.at // self.job.tensor])

    def add_step(self, step: int, start: float, end: float) -> None:
        count = self.job.microbatches
        args = f'"async":true,"microbatches":{count},"samples":{count}'
        if self.stage.number == 0:
            args += f',"tokens":{sum(self.tokens(step, each) for each in range(count))}'
        self.add("user_annotation", f"step {step}", STEP_TRACK, start, end, args)

    def add_span(self, span: Span, start: float, end: float) -> None:
        args = f'"module":"{span.module}"' if span.module else ""
        if span.name == "forward":
            args = f'"microbatch":{span.microbatch},"samples":1'
            if self.stage.number == 0:
                args += f',"tokens":{self.tokens(span.step, span.microbatch)}'
        self.add("user_annotation", span.name, MAIN_THREAD, start, end, args)

    def add_transfer(self, kernel: Kernel, transfer: Transfer, number: int) -> None:
        at, rank, groups = self.at, self.rank, transfer.groups
        members = groups.members[groups.index[at]]
        place, peer = members.index(rank), rank + transfer.peer_offset
        group = f'"group":"{zlib.crc32(b"%d" % group_number(groups, members)):08x}00000000"'
        args = (
            f'"op":"{transfer.op}","bytes":{transfer.size_bytes},{group},"group_size":{len(members)},'
            f'"seq":{transfer.seq},"group_rank":{place},"operation":{number << 16},'
            f'"group_name":"{groups.name}"'
        )
        if transfer.peer_offset:
            source, target = (rank, peer) if transfer.op == "send" else (peer, rank)
            args += f',"src":{source},"dst":{target},"peer":{members.index(peer)}'
        else:
            peer = members[(place + 1) % len(members)]

        name, stream = OPERATIONS[transfer.op][0], stream_of(kernel)
        thread = thread_of(kernel)
        told, start, end = kernel.launches[at] - 1, kernel.starts[at], kernel.ends[at]
        self.add_kernel(kernel, number)
        self.add(
            "nccl", "enqueue", thread, told, told, f'{args},"enqueued":true,"function":"{name}"'
        )
        args += f',"correlation":{number},"device":{self.device},"stream":{stream}'
        self.add("nccl", name, NCCL_TRACKS + stream, start, end, args)
        per_host = self.job.ranks_per_host
        if transfer.op != "recv" and peer // per_host != rank // per_host and end < self.until_us:
            self.add_network_send(
                transfer, members, peer, end, f'{group},"operation":{number << 16}'
            )

    def add_network_send(
        self, transfer: Transfer, members: range, peer: int, end: float, args: str
    ) -> None:
        """A ring moves at the pace of its slowest hop, but a hop is busy only for its own time."""
        run = self.stage.run
        healthy_us = run.transfer_us(transfer)
        busy_us = 2 + healthy_us * run.slowness_of((self.rank, peer)) * (0.9 + end % 0.05)
        pace = run.slowness_of((self.rank, peer) if transfer.peer_offset else members)
        length_us = max(busy_us, 0.9 * healthy_us * pace) + LATENCY_US / 2
        calls = 1 + int(transfer.sent_bytes) // 2**19
        args += (
            f',"op":"network","async":true,"bytes":{math.ceil(transfer.sent_bytes)},'
            f'"src":{self.rank},"dst":{peer},"channel":0,"calls":{calls},'
            f'"busy_ns":{busy_us * 1000:.0f},"slack_ns":{length_us * 1000 / calls:.0f},"wait_ns":0'
        )
        self.add("nccl", "network send", PROXY_TRACK, end - length_us, end, args)


class ProfilerRank(RankWriter):
    """As torch.profiler records it, with a record_function around each layer."""

    def add_step(self, step: int, start: float, end: float) -> None:
        self.add("user_annotation", f"ProfilerStep#{step}", MAIN_THREAD, start, end)

    def add_span(self, span: Span, start: float, end: float) -> None:
        if span.name in PYTHON_FUNCTIONS:
            self.add("python_function", PYTHON_FUNCTIONS[span.name], MAIN_THREAD, start, end)
        else:
            name = "Optimizer.step#AdamW.step" if span.name == "optimizer" else span.name
            self.add("user_annotation", span.module or name, MAIN_THREAD, start, end)

    def add_transfer(self, kernel: Kernel, transfer: Transfer, number: int) -> None:
        groups, op = transfer.groups, transfer.op
        members = groups.members[groups.index[self.at]]
        items, share = transfer.size_bytes // 2, transfer.size_bytes // 2 // len(members)
        # The profiler shortens long lists.
        listed = list(members) if len(members) <= 30 else [*members[:29], "...", members[-1]]
        args = (
            f',"Collective name":"{OPERATIONS[op][2]}","dtype":"BFloat16",'
            f'"In msg nelems":{share if op == "allgather" else items},'
            f'"Out msg nelems":{share if op == "reduce_scatter" else items},'
            f'"Group size":{len(members)},"In split size":"[]","Out split size":"[]",'
            f'"Process Group Name":"{group_number(groups, members)}",'
            f'"Process Group Description":"{groups.name}",'
            f'"Process Group Ranks":"[{", ".join(map(str, listed))}]"'
        )
        title = OPERATIONS[op][2].replace("allreduce", "all_reduce").removesuffix("v")
        if transfer.peer_offset:
            # The argument has the peer's rank in the job, and the title its rank in the group.
            peer = self.rank + transfer.peer_offset
            key, arrow = ("Dst", "->") if op == "send" else ("Src", "<-")
            args += f',"{key} Rank":{peer}'
            title = f"{op} {members.index(self.rank)}{arrow}{members.index(peer)}"
        end = kernel.launches[self.at]
        start = end - LAUNCH_CALL_US - 4
        self.add("user_annotation", f"nccl:{title}", thread_of(kernel), start, end - 1)
        self.add_kernel(kernel, number, args)

    def header(self) -> dict[str, Any]:
        stage = self.stage
        configs = []
        for groups in stage.world, stage.data, stage.tensor, stage.expert, *stage.pipes.values():
            members = groups.members[groups.index[self.at]]
            if len(members) > 1:
                config = {"pg_name": str(group_number(groups, members)), "pg_desc": groups.name}
                sizes = {"pg_size": len(members), "ranks": list(members)}
                configs.append({**config, "backend_config": "cuda:nccl", **sizes})
        distributed = {"backend": "nccl", "rank": self.rank, "world_size": self.job.ranks}
        return {
            "schemaVersion": 1,
            "distributedInfo": {**distributed, "pg_count": len(configs), "pg_config": configs},
            "host_name": self.job.host_of(self.rank),
            "baseTimeNanoseconds": BASE_NS,
        }


def ranks_of(run: Run) -> Iterator[tuple[Stage, int]]:
    return ((stage, rank) for stage in run.stages for rank in stage.ranks)


def opening(header: dict[str, Any]) -> str:
    return json.dumps(header)[:-1] + ',"traceEvents":[\n'


def write_profiler_traces(run: Run, directory: Path) -> Path:
    """The hosts' clocks differ by up to 20 ms and 20 ppm, as under a poor NTP."""
    traces = directory / "traces"
    traces.mkdir()
    for stage, rank in ranks_of(run):
        clock = Random(f"clock {run.case.seed} {run.job.host_of(rank)}")
        offset_us, rate = 10**6 + clock.uniform(0, 20000), 1 + clock.uniform(-1e-5, 1e-5)
        writer = ProfilerRank(stage, rank, offset_us, rate)
        writer.pid, writer.gpu_pid = 4000 + writer.device, writer.device
        (traces / f"rank{rank}.json").write_text(f"{opening(writer.header())}{writer.text()}]}}")
    return traces


def last_time(run: Run) -> float:
    times = (time for stage in run.stages for event in stage.events for time in event.ends)
    return max(time for time in times if time < math.inf)


def rank_ends(run: Run) -> list[dict[str, Any]]:
    """How each rank ended, as the timeline's header says it."""
    job, fault = run.job, run.case.find("hang", "crash")
    if not fault:
        end_ns = round(run.step_ends[-1] * 1000) + 10**9
        return [{"end": "exit", "end_code": 0, "heard_ns": end_ns}] * job.ranks
    quiet_ns = round(last_time(run) * 1000)
    if fault.kind == "hang":
        return [{"end": "running", "heard_ns": quiet_ns + 30 * 10**9}] * job.ranks

    # The launcher notices the crash, and stops the others.
    stopped = {"end": "signal", "end_code": 15, "stopped": True, "heard_ns": quiet_ns + 2 * 10**9}
    ends: list[dict[str, Any]] = [stopped] * job.ranks
    ends[fault.rank] = {"end": "signal", "end_code": 9, "heard_ns": quiet_ns}
    if fault.place == "exception":
        raised = {"exception": "OutOfMemoryError: CUDA out of memory", "raised_ns": quiet_ns}
        ends[fault.rank] = {"end": "exit", "end_code": 1, "heard_ns": quiet_ns + 10**9, **raised}
    return ends


def write_timeline(run: Run, directory: Path) -> Path:
    """Its clocks have been aligned, and are still up to 5 us off."""
    job, ends = run.job, rank_ends(run)
    hosts = [job.host_of(rank) for rank in range(0, job.ranks, job.ranks_per_host)]
    chance = Random(f"clock {run.case.seed}")
    errors_us = {host: chance.uniform(-5, 5) for host in hosts}
    header = {
        "schema": 1,
        "duration_ns": max(end["heard_ns"] for end in ends),
        "world_size": job.ranks,
        "ranks": [
            {"rank": rank, "host": job.host_of(rank), **end} for rank, end in enumerate(ends)
        ],
        "clocks": [{"host": host, "method": "pings", "error_ns": 5000} for host in hosts],
    }
    path = directory / "timeline.json"
    with path.open("w") as file:
        file.write(opening({"baseTimeNanoseconds": BASE_NS, "clustertrace": header}))
        for stage, rank in ranks_of(run):
            writer = TimelineRank(stage, rank, errors_us[job.host_of(rank)], 1)
            writer.until_us = ends[rank]["heard_ns"] / 1000 - 5
            file.write(writer.text() + (",\n" if rank < job.ranks - 1 else "]}\n"))
    return path


def write_trace(run: Run, directory: Path) -> Path:
    write = write_timeline if run.job.source == "timeline" else write_profiler_traces
    return write(run, directory)
