"""Choosing time, steps, ranks and categories, from any input."""

import pytest

from foreign_traces import BASE_NS, MS, Job, kernel, launch, pytorch, save, span
from harness import BUILD, COLLECTOR, need, run, trace
from merging import merged, only, refusal


@pytest.fixture(scope="module", params=["traces", "timeline"])
def job(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    Job(3).save(folder / "traces", offset_ns=[0, 10**9, -MS])
    run([COLLECTOR, "merge", "traces", "--out", "timeline.json"], folder)
    return folder / ("traces" if request.param == "traces" else "timeline.json")


@pytest.mark.parametrize(
    ("steps", "wanted"), [("4", [4]), ("4-5,8", [4, 5, 8]), ("7:", [7, 8]), (":3", [3])]
)
def test_steps(job, steps, wanted):
    result = merged(job, "--steps", steps)
    found = {int(e["args"]["which"][0]) for match in result.collectives() for e in match}
    assert (sorted(found), result.report["unmatched"]) == (wanted, 0)
    assert result.column("kernels") == [8 * len(wanted)] * 3
    first = result.timeline.slices(rank=0)[0]
    assert result.unix_ns(first) == BASE_NS + first["args"]["true_ns"]


def test_gpu_work_goes_with_the_step_that_launched_it(tmp_path):
    events = []
    for step in range(3):
        events += [span("user_annotation", f"ProfilerStep#{step}", step * MS, MS)]
        events += [
            launch(step * MS, step + 1),
            kernel(f"of {step}", (step + 1) * MS + 5, 7, step + 1),
        ]
    result = merged(save(tmp_path / "t", pytorch(events)), "--steps", "1")
    assert only(result.timeline.slices(cat="kernel"))["name"] == "of 1"


def test_what_lies_between_two_selected_steps_stays(tmp_path):
    events = []
    for step in range(4):
        events += [span("user_annotation", f"step {step}", 3 * step * MS, MS)]
        events += [span("user_annotation", f"after {step}", (3 * step + 2) * MS, 10)]
    result = merged(save(tmp_path / "t", pytorch(events)), "--steps", "0-1,3")
    assert [e["name"] for e in result.timeline.slices()] == [
        "step 0",
        "after 0",
        "step 1",
        "step 3",
    ]


def test_time_keeps_what_reaches_into_it(job):
    whole = merged(job).timeline.slices()
    result = merged(job, "--from", "10ms", "--to", "20000us")
    wanted = [e for e in whole if e["end"] > 10 * MS and e["start"] < 20 * MS]
    assert 0 < len(result.timeline.slices()) == len(wanted) < len(whole)
    assert result.report["duration_ns"] == max(e["end"] for e in wanted) - wanted[0]["start"]


def test_ranks_are_still_aligned_and_matched(job):
    result = merged(job, "--ranks", "1-2")
    assert (result.column("rank"), result.warnings, len(result.collectives())) == ([1, 2], [], 24)
    assert result.report["duration_ns"] < 100 * MS


def test_categories(job):
    def categories(*options):
        return {event["cat"] for event in merged(job, *options).timeline.slices()}

    assert categories("--categories", "kernel,cuda_runtime") == {"kernel", "cuda_runtime"}
    assert categories("--skip-categories", "kernel") == {"user_annotation", "cuda_runtime"}


def test_a_store_with_steps_that_have_no_numbers(tmp_path):
    trace(tmp_path, [need(BUILD / "bin/train"), "--steps", "6", "--fetch", "messages"], ranks=2)
    need(BUILD / "tests/bin/nvtx_cases")
    result = merged(tmp_path / "cluster_trace.store", "--steps", "2-3", "--ranks", "1")
    assert [event["rank"] for event in result.timeline.slices("step")] == [1, 1]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--steps", "99"], 1, "its steps are 3 to 8"),
        (["--ranks", "7"], 1, "no rank 7"),
        (["--from", "1h"], 1, "it lasts"),
        (["--categories", "Kernel"], 1, "cuda_runtime"),
        (["--ranks", "3-1"], 2, "such as 0-3,8"),
        (["--steps", "4,"], 2, "such as 9"),
        (["--from", "2", "--to", "1"], 2, "later than"),
    ],
)
def test_a_choice_that_leaves_nothing_says_what_there_is(job, options, status, words):
    assert words in refusal(job, *options, status=status)


def test_a_part_never_replaces_the_whole(tmp_path):
    run([COLLECTOR, "merge", Job().save(tmp_path / "in")], tmp_path)
    done = run([COLLECTOR, "merge", "cluster_trace.json.gz", "--ranks", "0"], tmp_path, check=False)
    assert done.returncode == 1 and "is an input" in done.stderr
