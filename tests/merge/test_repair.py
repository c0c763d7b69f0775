"""Pairing the transfers of other tools' traces, and repairing their clocks from those."""

import gzip
import json
import shlex

import pytest

from foreign_traces import BASE_NS, MS, Job, kernel, launch, pytorch, save, span
from gpu_host import WORK, gpu_host
from harness import BUILD, ROOT, need, on_rig, trace
from merging import FIXTURES, merged, only, refusal
from torch_python import python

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
    assert "have different clocks" in only(merged(tmp_path, "--ranks-per-host=4").warnings)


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


def renumbered(document, by):
    """As from a profiler that began to count at another step. With None it marks no steps."""
    steps = [e for e in document["traceEvents"] if e["name"].startswith("ProfilerStep#")]
    for event in steps:
        number = int(event["name"].partition("#")[2])
        event["name"] = "step" if by is None else f"ProfilerStep#{number + by}"
    return document


def merged_documents(folder, *documents):
    for rank, document in enumerate(documents):
        save(folder / f"{rank}.json", document)
    return merged(folder)


@pytest.mark.parametrize("style", ["modern", "old", "gloo"])
@pytest.mark.parametrize("late_ns", [0, 5 * MS])
@pytest.mark.parametrize(("behind", "offset_ns"), [(1, 0), (1, HOUR), (-2, 3 * MS)])
def test_timing_overrules_steps_that_are_numbered_apart(
    tmp_path, style, late_ns, behind, offset_ns
):
    job = Job(steps=range(12), style=style, late={1: late_ns})
    own, other = range(3, 9), range(3 + behind, 9 + behind)
    result = merged_documents(
        tmp_path, job.trace(0, own), renumbered(job.trace(1, other, offset_ns), -behind)
    )
    assert [name for name, _ in pairs(result)] == names({*own} & {*other})
    assert result.warnings == []
    check_clocks(result, 5000)


@pytest.mark.parametrize("behind", [0, 1])
def test_a_rank_may_end_later_by_a_time_that_depends_on_the_size(tmp_path, behind):
    job = Job(steps=range(7), late={0: 5 * MS})
    other = renumbered(job.trace(1, range(behind, 6 + behind), HOUR), -behind)
    for event in other["traceEvents"]:
        event["dur"].ns += 200 * event["args"].get("In msg nelems", 0)
    result = merged_documents(tmp_path, job.trace(0, range(6)), other)
    assert ([name for name, _ in pairs(result)], result.warnings) == (names(range(behind, 6)), [])
    check_clocks(result, MS)


def test_the_clocks_overrule_the_numbers_of_steps_that_are_exactly_alike(tmp_path):
    job = Job(steps=range(7), noise=0)
    result = merged_documents(
        tmp_path, job.trace(0, range(6)), renumbered(job.trace(1, range(1, 7)), -1)
    )
    assert [name for name, _ in pairs(result)] == names(range(1, 6))
    assert max(errors(result, 1)) == 0


@pytest.mark.parametrize(("style", "by"), [("modern", -9), ("modern", None), ("gloo", None)])
@pytest.mark.parametrize("seed", range(4))
def test_windows_apart_are_not_paired_though_a_long_wait_would_allow_it(tmp_path, style, by, seed):
    job = Job(steps=range(15), style=style, late={1: 5 * MS}, seed=seed)
    result = merged_documents(
        tmp_path, job.trace(0, range(6)), renumbered(job.trace(1, range(9, 15)), by)
    )
    assert (pairs(result), max(errors(result, 1))) == ([], 0)
    assert "left unshifted" in only(result.warnings)


@pytest.mark.parametrize(("style", "noise"), [("bare", 0), ("gloo", 1)])
def test_a_pairing_that_timing_cannot_confirm_is_called_so_and_bounds_no_clock(
    tmp_path, style, noise
):
    job = Job(steps=range(15), style=style, late={1: 5 * MS}, noise=noise)
    result = merged_documents(
        tmp_path, job.trace(0, range(6)), renumbered(job.trace(1, range(9, 15)), -9)
    )
    assert "order alone" in only(result.warnings)
    assert result.report["clocks"][1]["error_ns"] is None


@pytest.mark.parametrize("style", STYLES)
def test_ranks_are_paired_without_one_whose_longer_window_lies_apart(tmp_path, style):
    job = Job(3, range(20), style)
    windows = [range(6), range(6), range(9, 20)]
    result = merged(job.save(tmp_path, steps=windows, offset_ns=[0, HOUR, 0]))
    assert pairs(result) == [(name, [0, 1]) for name in names(range(6))]
    assert result.column("method", "clocks") == ["reference", "transfers", "none"]
    assert max(errors(result, 1)) <= min(5000, result.report["clocks"][1]["error_ns"])


@pytest.mark.parametrize("style", ["modern", "old", "bare"])
def test_what_lies_outside_one_ranks_window_stays_unmatched(tmp_path, style):
    job = Job(3, range(17), style, pause_ns=20 * MS)
    windows = [range(6), range(6), range(4, 17)]
    result = merged(job.save(tmp_path, steps=windows, offset_ns=[0, HOUR, -MS]))
    assert pairs(result) == [(name, [0, 1, 2]) for name in names(range(4, 6))]
    check_clocks(result, 5000)


def test_a_rank_is_aligned_through_one_that_links_it_to_the_others(tmp_path):
    windows = [range(12), range(10, 16), range(14, 19)]
    check_clocks(
        merged(Job(3, range(19)).save(tmp_path, steps=windows, offset_ns=[0, HOUR, -HOUR])), 5000
    )


@pytest.mark.parametrize("groups", [([0, 1], [2, 3]), ([0, 2],), ([1, 2, 3],)], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_gloos_smaller_groups_are_not_taken_for_all_ranks(tmp_path, groups, seed):
    job = Job(4, style="gloo", groups=groups, seed=seed)
    result = merged(job.save(tmp_path, offset_ns=[0, MS, HOUR, -MS]))
    assert pairs(result) == [(name, [0, 1, 2, 3]) for name in names(job.steps)]
    assert result.report["unmatched"] == len(job.steps) * sum(map(len, groups))
    assert "smaller groups" in only(result.warnings)
    check_clocks(result, 5000)


@pytest.mark.parametrize("seed", range(4))
def test_gloo_groups_that_only_run_side_by_side_are_kept_apart(tmp_path, seed):
    job = Job(4, style="gloo", groups=([0, 1], [2, 3]), seed=seed)
    of_all_ranks = [(step, place) for step in job.steps for place in range(4)]
    result = merged(job.save(tmp_path, drop=[of_all_ranks] * 4))
    assert pairs(result) == [(name, g) for name in names(job.steps, [9]) for g in job.groups]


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


def recorded_gloo_job():
    documents = [json.loads(gzip.decompress(p.read_bytes())) for p in FIXTURES.glob("gloo/*.gz")]
    return sorted(documents, key=lambda document: document["distributedInfo"]["rank"])


def test_a_recorded_gloo_job_is_matched_though_a_rank_numbers_its_steps_apart(tmp_path):
    first, second, third = recorded_gloo_job()
    result = merged_documents(tmp_path, first, renumbered(second, 1), third)
    assert (result.report["unmatched"], result.warnings) == (0, [])
    assert result.report["clocks"] == merged(FIXTURES / "gloo").report["clocks"]


@pytest.mark.parametrize("by", [0, None], ids=["steps", "no steps"])
def test_a_recorded_gloo_job_is_matched_without_its_list_of_groups(tmp_path, by):
    documents = recorded_gloo_job()
    for document in documents:
        del document["distributedInfo"]["pg_config"]
    result = merged_documents(tmp_path, *(renumbered(document, by) for document in documents))
    assert (result.column("count", "collectives"), result.warnings) == ([16, 16], [])
    assert max(result.column("error_ns", "clocks")) < MS


@pytest.mark.alone
def test_a_gloo_job_on_the_rig_is_aligned_within_its_bound(tmp_path):
    """The pauses grow, so that no other pairing of the steps fits their times."""
    job = "GLOO_SOCKET_IFNAME=eth0 MASTER_ADDR=10.77.0.1 MASTER_PORT=29500 WORLD_SIZE=3 "
    job += shlex.join(
        [python(), str(ROOT / "tests/programs/torch_ddp.py"), "out", "20", "0.05", "0.02"]
    )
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
