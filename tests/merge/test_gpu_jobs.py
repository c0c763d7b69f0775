"""Process groups, messages, graphs and processes with several GPUs, in other tools' traces."""

import csv
import itertools

import pytest

import xspace
from foreign_traces import (
    BASE_NS,
    MS,
    Us,
    database,
    kernel,
    launch,
    naming,
    point,
    pytorch,
    save,
    span,
)
from gpu_program import SEND_RECV, US, Program, blocks, strides
from harness import report_of
from merging import SHARED, merged, needs_shared, only


@needs_shared
def test_the_cases_made_after_bug_reports_get_their_answers():
    folder = SHARED / "cases/traces"
    with (folder / "expected.tsv").open() as file:
        cases = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    assert cases
    for case in cases:
        assert eval(case["holds"], {"r": report_of(folder / case["input"])}), case["what"]


@needs_shared
@pytest.mark.parametrize(("name", "kernels"), [("934987a2fc2f", [150]), ("tw003", [60] + [25] * 7)])
def test_each_gpu_of_a_real_jax_process_has_its_own_kernels(name, kernels):
    report = report_of(SHARED / f"traces/jax/{name}.xplane.pb.gz")
    assert [rank["kernels"] for rank in report["ranks"]] == kernels


@pytest.mark.parametrize("skew_ns", [0, 3 * MS])
@pytest.mark.parametrize("group", ["tp", "dp", "default_pg"])
def test_a_kernel_without_arguments_gets_the_listed_group_that_fits(tmp_path, group, skew_ns):
    program = Program(8, {"tp": blocks(8, 2), "dp": strides(8, 2)})
    for step in range(8):
        with program.step(step):
            program.compute(MS, noise=200 * US)
            program.collective("ncclDevKernel_AllGather", MS, program.groups[group], scatter=5 * US)
            program.all_reduce()
    report = report_of(program.save(tmp_path, skew_ns=skew_ns))
    groups = {row["group"]: (row["name"], row["ranks"]) for row in report["groups"]}
    found = [groups[row["group"]] for row in report["collectives"] if row["op"] == "allgather"]
    assert sorted(found) == [(group, members) for members in program.groups[group]]
    assert report["unmatched"] == 0


@pytest.mark.parametrize(
    ("sent", "received", "share"),
    [
        ("[6, 2]", "[6, 2]", 0.25),
        ("[7, 1]", "[7, 7]", 0.5),
        ("[8, 0]", "[8, 0]", 0),
        ("[]", "[]", 0.5),
        ("[6, ..., 2]", "[6, ..., 2]", 0.5),
    ],
)
def test_an_all_to_all_moves_only_the_shares_of_other_ranks(tmp_path, sent, received, share):
    """The sizes are as a group's first rank has them. Those of its second are reversed."""
    program = Program(4, {"ep": strides(4, 2)})

    def args(rank):
        def own(sizes):
            return sizes if rank < 2 else f"[{', '.join(reversed(sizes[1:-1].split(', ')))}]"

        splits = {"In split size": own(sent), "Out split size": own(received)}
        return program.arguments("all_to_allv", rank, "ep", 250_000) | splits

    program.collective(SEND_RECV, MS, program.groups["ep"], args=args)
    rows = merged(program.save(tmp_path)).report["collectives"]
    assert [(row["alg_bytes_per_s"], row["bus_bytes_per_s"]) for row in rows] == [
        (10**9, share * 10**9)
    ] * 2


def pipelines(steps=8):
    """In two pipelines, each send ends most of a step before its receive begins."""
    program = Program(4, {"pp": strides(4, 2)})
    for step in range(steps):
        with program.step(step):
            program.compute(500 * US)
            for rank in (0, 1):
                program.buffered("send", rank, rank + 2, "pp", which=step)
            program.compute(3 * MS, noise=300 * US)
            for rank in (2, 3):
                program.buffered("recv", rank, rank - 2, "pp", which=step)
            program.all_reduce()
    return program


def without_steps(_rank, event):
    return not event["name"].startswith("ProfilerStep")


def counting_steps_apart(rank, event):
    if rank >= 2 and not without_steps(rank, event):
        event["name"] = f"ProfilerStep#{int(event['name'].split('#')[1]) + 1}"
    return True


@pytest.mark.parametrize("skew_ns", [0, 5 * MS, -5 * MS])
@pytest.mark.parametrize("edit", [None, without_steps, counting_steps_apart])
def test_a_buffered_send_is_paired_with_its_own_receive(tmp_path, edit, skew_ns):
    result = merged(pipelines().save(tmp_path, skew_ns=skew_ns, edit=edit))
    messages = [match for match in result.collectives() if "which" in match[0]["args"]]
    assert len(messages) == 16
    assert all(a["args"]["which"] == b["args"]["which"] for a, b in messages)
    assert (result.report["unmatched"], result.report["reversed"], result.warnings) == (0, 0, [])


def test_peers_may_be_given_as_ranks_of_the_group(tmp_path):
    def in_group(_rank, event):
        for key in {"Dst Rank", "Src Rank"} & event["args"].keys():
            event["args"][key] //= 2
        return True

    report = report_of(pipelines().save(tmp_path, edit=in_group))
    assert (report["matches"], report["unmatched"]) == (24, 0)


@pytest.mark.parametrize("coalesced", [True, False])
def test_each_message_of_a_batch_is_matched(tmp_path, coalesced):
    program = Program(8, {"cp": strides(8, 2)})
    for step in range(6):
        with program.step(step):
            program.compute(2 * MS, {5: 3 * MS})
            for ring in program.groups["cp"]:
                starts = list(program.now)
                for at, rank in enumerate(ring):
                    before, after = ring[at - 1], ring[(at + 1) % 4]
                    calls = [("send", after, "cp"), ("recv", before, "cp")]
                    end = max(starts[before], starts[rank], starts[after]) + 200 * US
                    program.batch(rank, calls, end, coalesced)
            program.all_reduce()
    result = merged(program.save(tmp_path))
    ends = {(m[0]["args"]["src"], m[0]["args"]["dst"]) for m in result.collectives() if len(m) == 2}
    assert ends == {(rank, (rank + 2) % 8) for rank in range(8)}
    assert (result.report["matches"], result.report["unmatched"]) == (6 * 9, 0)
    assert result.column("kernels") == [18] * 8
    finding = result.report["findings"][0]
    assert (finding["kind"], finding["rank"]) == ("straggler", 5)
    assert finding["saving_ns"] == pytest.approx(3 * MS, rel=0.05)


def test_a_batch_of_one_message_is_paired_with_a_plain_receive(tmp_path):
    program = Program(3)
    for step in range(4):
        with program.step(step):
            program.batch(0, [("send", 2, "default_pg")], program.now[0] + 50 * US)
            program.compute(MS)
            program.buffered("recv", 2, 0)
            program.all_reduce()
    report = report_of(program.save(tmp_path))
    assert (report["matches"], report["unmatched"]) == (8, 0)


def test_an_all_to_all_is_no_batch_for_the_sends_that_carry_it(tmp_path):
    program = Program(3)
    for step in range(4):
        with program.step(step):
            for rank, name in itertools.product(program.ranks, ["nccl:send", "nccl:recv"]):
                program.events[rank].append(span("user_annotation", name, program.now[rank], US))
            program.collective(SEND_RECV, MS)
    row = only(report_of(program.save(tmp_path))["collectives"])
    assert (row["op"], row["count"]) == ("alltoall", 4)


def two_gpus(first_ns=MS):
    """For each step: its start, and each GPU's kernels. The second GPU is 3 ms late."""
    for step in range(5):
        start = first_ns + step * 7 * MS
        work = []
        for device, length in enumerate([MS, 4 * MS]):
            work.append((device, "gemm", start + 20 * US, length))
            work.append(
                (device, "ncclDevKernel_AllGather", start + 20 * US + length, 6 * MS - length)
            )
        yield step, start, [(4 * step + at + 1, *each) for at, each in enumerate(work)]


def as_jax(folder, name="node7", first_ns=MS):
    events = [naming(49, "/host:CPU")]
    for device in (0, 1):
        events += [naming(device + 1, f"/device:GPU:{device}"), naming(device + 1, "Stream #1", 1)]
    for step, start, work in two_gpus(first_ns):
        events.append(point("X", start, 49, name="train", dur=Us(7 * MS), args={"step_num": step}))
        for number, device, title, begin, length in work:
            args = {"correlation_id": number}
            events.append(
                point("X", start + number * 100, 49, name="launch", dur=Us(50), args=args)
            )
            events.append(point("X", begin, device + 1, name=title, dur=Us(length), args=args))
    return save(folder / f"{name}.trace.json", {"traceEvents": events})


def as_pytorch(folder):
    events = []
    for step, start, work in two_gpus():
        events.append(span("user_annotation", f"ProfilerStep#{step}", start, 7 * MS))
        for number, device, title, begin, length in work:
            ids = {"device": device, "stream": 7, "correlation": number}
            events.append(launch(start + number % 4 * 3 * US, number))
            events.append(span("kernel", title, begin, length, device, 7, **ids))
    return save(folder / "trace.json", pytorch(events))


def as_nsys(folder):
    process = 1 << 48 | 100 << 24
    tables = {
        "CUPTI_ACTIVITY_KIND_KERNEL": [],
        "CUPTI_ACTIVITY_KIND_RUNTIME": [],
        "NVTX_EVENTS": [],
    }
    kernels, calls, ranges = tables.values()
    for step, start, work in two_gpus():
        thread = {"globalTid": process | 7}
        ranges.append({"start": start, "end": start + 7 * MS, "text": f"step {step}", **thread})
        for number, device, title, begin, length in work:
            times = {"start": start + number * 100, "end": start + number * 100 + 50}
            calls.append({**times, "correlationId": number, "nameId": "cudaLaunchKernel", **thread})
            ids = {"globalPid": process, "deviceId": device, "streamId": 7, "correlationId": number}
            kernels.append({"start": begin, "end": begin + length, "demangledName": title, **ids})
    return database(folder / "run.sqlite", tables)


@pytest.mark.parametrize("write", [as_jax, as_pytorch, as_nsys])
def test_each_gpu_of_a_process_is_a_rank(tmp_path, write):
    result = merged(write(tmp_path))
    assert result.column("overlap_ns") == [0, 0]
    assert result.column("wait_ns") == [15 * MS, 0]
    assert result.column("events") == [25, 25]
    assert result.column("duration_ns", "steps") == [7 * MS] * 5
    assert only(result.report["stragglers"])["rank"] == 1


def test_a_gpu_that_is_only_touched_is_no_rank(tmp_path):
    events = [kernel("gemm", MS * at, 900 * US, at) for at in range(1, 40)]
    events.append(span("kernel", "fill", MS, US, 3, 7, device=3, stream=7))
    assert len(report_of(save(tmp_path / "trace.json", pytorch(events)))["ranks"]) == 1


def test_jax_processes_with_several_gpus_and_their_own_times_are_one_run(tmp_path):
    for rank in (0, 1):
        folder = tmp_path / f"rank{rank}/plugins/profile/2025_10_01_12_00_00"
        as_jax(folder, first_ns=MS + rank * 20 * MS)
    report = report_of(tmp_path)
    assert [rank["wait_ns"] for rank in report["ranks"]] == [15 * MS, 0] * 2
    assert only(report["collectives"])["ranks"] == 4


def jax_on_cpu(rank):
    """Rank 1 sleeps 20 ms longer in each step."""
    host = xspace.Plane("/host:CPU")
    main, pool = [], []
    for step in range(6):
        start, own = step * 40 * MS, (10 + 20 * rank) * MS
        args = {"hlo_op": "psum.7", "device_ordinal": 2048 * rank}
        main.append(host.event("train", start, 40 * MS, step_num=step))
        main.append(host.event("$api.py:1 block_until_ready", start + own, 40 * MS - own))
        pool.append(host.event("psum.7", start + own, 39 * MS - own, **args))
    task = xspace.Plane("Task Environment")
    unix_time = task.stat(6, "profile_start_time", BASE_NS)
    lines = xspace.line(1, "python", *main), xspace.line(2, "pool", *pool)
    return host.encoded(*lines) + task.encoded(stats=unix_time)


@pytest.mark.parametrize("folders", [("rank0", "rank1"), ("a", "b")])
def test_the_files_of_jax_processes_on_one_host_are_one_run(tmp_path, folders):
    for rank, folder in enumerate(folders):
        save(tmp_path / folder / "plugins/profile/now/node7.xplane.pb", jax_on_cpu(rank))
    report = report_of(tmp_path)
    assert (report["matches"], report["unmatched"]) == (6, 0)
    assert [rank["wait_ns"] for rank in report["step_ranks"]] == [20 * MS, 0]
    assert only(report["stragglers"])["rank"] == 1


def test_a_graph_that_is_one_row_keeps_the_gpu_busy(tmp_path):
    ids = {"globalPid": 1 << 48 | 100 << 24, "deviceId": 0, "streamId": 7, "graphId": 3}
    rows = [{"start": at * 10 * MS, "end": at * 10 * MS + 9 * MS, **ids} for at in range(1, 4)]
    tables = {"StringIds": [{"id": 1, "value": ""}], "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": rows}
    rank = only(report_of(database(tmp_path / "run.sqlite", tables))["ranks"])
    assert (rank["compute_ns"], rank["idle_ns"]) == (27 * MS, 2 * MS)
