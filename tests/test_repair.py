"""Pairing the transfers of other tools' traces, and repairing their clocks from those."""

import json
import os
import shlex

import pytest

from harness import BUILD, ROOT, need, on_rig, trace
from merging import FIXTURES, merged, only, refusal
from samples import BASE_NS, MS, Job, kernel, launch, pytorch, save, span
from test_gpu import WORK, gpu_host

HOUR = 3600 * 10**9
STYLES = ["modern", "old", "bare", "gloo"]


def pairs(result):
    """Checks that each match joins what belongs together, and returns their names and ranks."""
    return sorted(
        (only(list({e["args"]["which"] for e in match})), sorted(e["rank"] for e in match))
        for match in result.collectives()
    )


def names(steps, places=range(4)):
    return sorted(f"{step}.{place}" for step in steps for place in places)


def errors(result, rank):
    """Of each of a rank's events, against the truth."""
    events = result.timeline.slices(rank=rank)
    return [abs(result.unix_ns(e) - BASE_NS - e["args"]["true_ns"]) for e in events]


def check_clocks(result, limit_ns):
    for row in result.report["ranks"][1:]:
        clock = result.report["clocks"][row["clock"]]
        assert clock["method"] == "transfers"
        assert max(errors(result, row["rank"])) <= min(limit_ns, clock["error_ns"])


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("offset_ns", [MS, -7 * MS, HOUR])
def test_shifted_ranks_are_matched_and_come_back(tmp_path, style, offset_ns):
    job = Job(3, style=style)
    result = merged(job.save(tmp_path, offset_ns=[0, offset_ns, -offset_ns // 2]))
    assert pairs(result) == [(name, [0, 1, 2]) for name in names(job.steps)]
    assert (result.report["unmatched"], result.warnings) == (0, [])
    assert result.column("drift_ppb", "clocks") == [0, None, None]
    check_clocks(result, 5000)
    sizes = {None} if style == "bare" else {256, 4000, 16_000}
    assert set(result.column("bytes", "collectives")) == sizes
    assert set(result.column("library", "collectives")) == {"gloo" if style == "gloo" else "nccl"}


def test_a_communication_kernel_has_its_launch_and_its_partners(tmp_path):
    timeline = merged(Job(steps=range(1)).save(tmp_path)).timeline
    arrivals = [start["cat"] for start, end in timeline.flows() if "nccl" in end["name"]]
    assert sorted(arrivals) == ["cuda_runtime"] * 8 + ["kernel"] * 4


def test_clocks_that_agree_are_left_alone(tmp_path):
    result = merged(Job(3).save(tmp_path))
    assert [max(errors(result, rank)) for rank in range(3)] == [0, 0, 0]


def test_ranks_of_one_host_move_together(tmp_path):
    result = merged(Job(4).save(tmp_path, offset_ns=[0, 0, HOUR, HOUR]), "--ranks-per-host=2")
    assert (len(result.report["clocks"]), max(errors(result, 1))) == (2, 0)
    assert len({*errors(result, 2), *errors(result, 3)}) == 1
    assert "do not share a clock" in only(merged(tmp_path, "--ranks-per-host=4").warnings)


def test_no_align_matches_but_shifts_nothing(tmp_path):
    result = merged(Job().save(tmp_path, offset_ns=[0, HOUR]), "--no-align")
    assert (set(errors(result, 1)), len(pairs(result))) == ({HOUR}, 24)
    assert result.column("method", "clocks") == ["reference", "none"]


@pytest.mark.parametrize("ppm", [-200, 30])
def test_drift_is_found_in_a_long_trace(tmp_path, ppm):
    job = Job(steps=range(40), pause_ns=250 * MS)
    result = merged(job.save(tmp_path, offset_ns=[0, 5 * MS], ppm=[0, ppm]))
    assert result.report["clocks"][1]["drift_ppb"] == pytest.approx(ppm * 1000, abs=1000)
    check_clocks(result, 5000)


def test_windows_far_apart_are_aligned_one_by_one(tmp_path):
    job = Job(steps=range(4), pause_ns=HOUR)
    for step, offset_ns in enumerate([MS, 40 * MS, -9 * MS, 0]):
        save(tmp_path / f"0.{step}.json", job.trace(0, [step]))
        save(tmp_path / f"1.{step}.json", job.trace(1, [step], offset_ns))
    check_clocks(merged(tmp_path), 5000)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("seed", range(3))
def test_windows_that_overlap_are_paired_only_there(tmp_path, style, seed):
    job = Job(steps=range(12), style=style, seed=seed)
    result = merged(job.save(tmp_path, steps=[range(8), range(4, 12)], offset_ns=[0, HOUR]))
    assert [name for name, _ in pairs(result)] == names(range(4, 8))
    assert result.report["unmatched"] == 32
    check_clocks(result, 5000)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("seed", range(3))
def test_windows_that_do_not_overlap_are_neither_paired_nor_laid_over_each_other(
    tmp_path, style, seed
):
    job = Job(steps=range(12), style=style, seed=seed)
    result = merged(job.save(tmp_path, steps=[range(6), range(6, 12)]))
    assert (pairs(result), max(errors(result, 1))) == ([], 0)
    assert result.report["clocks"][1]["error_ns"] is None
    assert "left unshifted" in only(result.warnings)


def test_steps_that_are_exactly_alike_are_paired_by_the_clocks_or_the_same_window(tmp_path):
    job = Job(steps=range(9), style="bare", noise=0)
    overlapping = merged(job.save(tmp_path / "a", steps=[range(6), range(3, 9)]))
    assert [name for name, _ in pairs(overlapping)] == names(range(3, 6))
    assert len(pairs(merged(job.save(tmp_path / "b", offset_ns=[0, HOUR])))) == 36
    unprovable = job.save(tmp_path / "c", steps=[range(6), range(2, 9)], offset_ns=[0, HOUR])
    assert pairs(merged(unprovable)) == []


@pytest.mark.parametrize("style", STYLES)
def test_a_dropped_record_shifts_no_pair(tmp_path, style):
    job = Job(steps=range(30), style=style)
    result = merged(job.save(tmp_path, drop=[[(20, 2)], [(24, 1)]], offset_ns=[0, HOUR]))
    assert [name for name, _ in pairs(result)] == sorted({*names(range(30))} - {"20.2", "24.1"})


def test_sequence_numbers_pair_what_has_no_steps(tmp_path):
    job = Job(steps=range(9), style="bare", noise=0)
    for rank, steps in enumerate([range(6), range(2, 9)]):
        document = job.trace(rank, steps, rank * HOUR)
        for event in [e for e in document["traceEvents"] if "nccl" in e["name"]]:
            start, number = event["ts"].ns - 50_000, event["args"]["correlation"]
            args = {"Collective name": "allreduce", "Concrete Inputs": ["", str(number // 2), ""]}
            document["traceEvents"] += [launch(start + 1000, number)]
            document["traceEvents"] += [span("cpu_op", "record_param_comms", start, 5000, **args)]
        save(tmp_path / f"{rank}.json", document)
    assert [name for name, _ in pairs(merged(tmp_path))] == names(range(2, 6))


@pytest.mark.parametrize("style", ["modern", "old", "bare"])
def test_groups_are_kept_apart_whether_or_not_they_are_named(tmp_path, style):
    job = Job(4, style=style, groups=([0, 2], [1, 3]))
    result = merged(job.save(tmp_path, offset_ns=[0, MS, HOUR, -MS]))
    in_groups = [(name, ranks) for name in names(job.steps, [9]) for ranks in ([0, 2], [1, 3])]
    assert pairs(result) == sorted(in_groups + [(name, [0, 1, 2, 3]) for name in names(job.steps)])
    assert len(result.warnings) == (style != "modern")
    check_clocks(result, 5000)


def test_without_a_rank_the_others_are_matched_and_rates_are_lower_bounds(tmp_path):
    (Job(3).save(tmp_path, offset_ns=[0, 0, HOUR]) / "1.json").unlink()
    result = merged(tmp_path)
    assert {tuple(ranks) for _, ranks in pairs(result)} == {(0, 2)}
    assert {(r["ranks"], r["basis"]) for r in result.report["collectives"]} == {(3, "lower_bound")}
    check_clocks(result, 5000)


def test_a_pipelines_messages_are_joined_and_bound_the_clocks(tmp_path):
    for rank in range(2):
        events, offset = [], rank * HOUR
        for step in range(4):
            start = step * 10 * MS + offset
            events.append(span("user_annotation", f"ProfilerStep#{step}", start, 9 * MS))
            for sender in range(2):
                name = f"nccl:send {rank}->{1 - rank}"
                if sender != rank:
                    name = f"nccl:recv {rank}<-{sender}"
                begin, number = start + (1 + 4 * sender) * MS, 1 + 2 * step + sender
                shapes = {"Input Dims": [[500, 1000]], "Input type": ["c10::BFloat16"]}
                events += [
                    span("user_annotation", name, begin, 5000, **shapes),
                    launch(begin + 1000, number),
                ]
                events.append(kernel("ncclDevKernel_SendRecv", begin + 9000, 100_000, number))
        save(tmp_path / f"{rank}.json", pytorch(events, rank, 2, host_name=f"node{rank}"))
    result = merged(tmp_path)
    assert (len(result.timeline.messages()), result.report["reversed"]) == (8, 0)
    assert [(link["src"], link["bytes"]) for link in result.report["links"]] == [
        ("node0", 4e6),
        ("node1", 4e6),
    ]
    assert 100_000 <= result.report["clocks"][1]["error_ns"] < 130_000
    assert result.report["duration_ns"] == 39 * MS


def check_against_true_clocks(folder):
    """Each rank's clock is a line through its two readings, and rank 0's is the reference."""

    def convert(time_ns, rank, source, target):
        a, b = json.loads((folder / f"{rank}.clock.json").read_text())
        return a[target] + (time_ns - a[source]) * (b[target] - a[target]) // (
            b[source] - a[source]
        )

    aligned, recorded = merged(folder), merged(folder, "--no-align")
    assert aligned.column("host") == ["node1", "node2", "node3"]
    assert (aligned.report["unmatched"], sorted(aligned.column("bytes", "collectives"))) == (
        0,
        [4, 16384],
    )
    for rank in (1, 2):
        worst = 0
        for after, before in zip(
            *(r.timeline.slices(rank=rank) for r in (aligned, recorded)), strict=True
        ):
            true_ns = convert(recorded.unix_ns(before), rank, "own_ns", "true_ns")
            worst = max(
                worst, abs(aligned.unix_ns(after) - convert(true_ns, 0, "true_ns", "own_ns"))
            )
        print(
            f"rank {rank}: off by {worst} ns, within {aligned.report['clocks'][rank]['error_ns']}"
        )
        assert worst <= aligned.report["clocks"][rank]["error_ns"]
    return aligned


def test_a_recorded_gloo_job_on_skewed_nodes_is_aligned_within_its_bound():
    result = check_against_true_clocks(FIXTURES / "gloo")
    assert result.column("count", "collectives") == [16, 16]
    # The nodes' clocks are further off than this.
    assert max(result.column("error_ns", "clocks")) < MS


def test_a_gloo_job_on_the_rig_is_aligned_within_its_bound(tmp_path):
    python = os.environ.get("TORCH_PYTHON") or pytest.skip(
        "TORCH_PYTHON names no Python with PyTorch"
    )
    job = "GLOO_SOCKET_IFNAME=eth0 MASTER_ADDR=10.77.0.1 MASTER_PORT=29500 WORLD_SIZE=3 "
    job += shlex.join([python, str(ROOT / "tests/programs/torch_ddp.py"), "out", "20", "0.2"])
    script = f"for r in 0 1 2; do on node$((r + 1)) RANK=$r {shlex.quote(job)} & done; wait"
    on_rig(script, tmp_path, ["--nodes", "3"])
    check_against_true_clocks(tmp_path / "out")


def test_a_pytorch_trace_and_the_store_of_its_rank_are_one_rank(tmp_path):
    need(BUILD / "tests/bin/gpu_work")
    live = trace(tmp_path, [WORK, "kernels"], env=gpu_host())
    base = live.timeline.document["baseTimeNanoseconds"]
    kernels = live.timeline.slices(cat="kernel")
    events = [kernel(e["name"], base + e["start"], e["end"] - e["start"], 1) for e in kernels]
    after = base + kernels[-1]["end"] + 50 * MS
    events += [
        span("cpu_op", "aten::mm", base - MS, 2 * MS),
        kernel("after the takeover", after, 7, 2),
    ]
    save(tmp_path / "torch.json", pytorch(events))
    result = merged(tmp_path)
    before = only(live.report["ranks"])
    row = only(result.report["ranks"])
    assert (row["host"], row["end"]) == (before["host"], "exit")
    assert (row["kernels"], row["kernel_ns"]) == (before["kernels"] + 1, before["kernel_ns"] + 7)
    assert result.unix_ns(only(result.timeline.slices("aten::mm"))) == pytest.approx(
        base - MS, abs=MS
    )
    assert result.unix_ns(result.timeline.slices(cat="kernel")[0]) == base + kernels[0]["start"]
    save(tmp_path / "torch.json", pytorch([kernel("last week", base - 168 * HOUR, 7, 2)]))
    assert "not recorded while" in refusal(tmp_path)
