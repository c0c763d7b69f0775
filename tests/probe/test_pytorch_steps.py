"""What --pytorch records about a step: sampled operators, batches and compilation."""

import json

import pytest

from api_traces import lies_in, names
from harness import ROOT, report_of, run, trace
from torch_python import is_cuda_build, python

pytestmark = pytest.mark.heavy

CASES = ROOT / "tests/programs/torch_cases.py"
PYTORCH = ["--pytorch", "-t", "nvtx"]


def steps_of(timeline):
    return [event for event in timeline.slices() if event["name"].startswith("step ")]


def with_operators(timeline, steps):
    operators = timeline.slices(cat="cpu_op")
    return [step["name"] for step in steps if any(lies_in(each, step) for each in operators)]


def rank_steps(directory, *options):
    answer = run(["collector", "steps", "--format=json", *options], directory)
    return json.loads(answer.stdout)["rank_steps"]


def need_operators():
    if not is_cuda_build():
        pytest.skip("this PyTorch has no NVTX")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """It evaluates before it has an optimizer."""
    directory = tmp_path_factory.mktemp("trained")
    job = trace(directory, [python(), CASES, "inference", "language"], options=PYTORCH)
    return job, directory


def test_without_an_optimizer_each_pass_of_the_model_is_a_step(tmp_path):
    job = trace(tmp_path, [python(), CASES, "inference"], options=PYTORCH)
    found = [(row["step"], row["samples"]) for row in rank_steps(tmp_path)]
    assert found == [(number, number + 1) for number in range(5)]
    for step, call in zip(steps_of(job.timeline), job.timeline.slices("Typed"), strict=True):
        assert lies_in(call, step)


def test_a_loop_that_marks_its_own_steps_keeps_them_without_an_optimizer(tmp_path):
    need_operators()
    text = """if True:
        import torch
        model = torch.nn.Linear(2, 2)
        for _ in range(3):
            with torch.cuda.nvtx.range("step"):
                for _ in range(4):
                    model(torch.ones(2))
    """
    job = trace(tmp_path, [python(), "-c", text], options=[*PYTORCH, "--steps", "1:1"])
    assert [step["step"] for step in job.report["steps"]] == [1]
    assert len(job.timeline.slices("Linear")) == 4


def test_a_step_has_the_size_of_its_batch_and_earlier_passes_are_no_steps(trained):
    job, directory = trained
    keys = "step", "microbatches", "samples", "tokens"
    found = [tuple(row[key] for key in keys) for row in rank_steps(directory)]
    assert found == [(number, 2, 6, 6 * (number + 1)) for number in range(6)]
    passes = [event["args"] for event in job.timeline.slices("forward")]
    found = [(args["microbatch"], args["tokens"]) for args in passes if "tokens" in args]
    assert found == [(number, 3 * length) for length in range(1, 7) for number in (0, 1)]


def test_selecting_a_step_takes_the_training_step_of_that_number(trained):
    _, directory = trained
    found = [(row["step"], row["tokens"]) for row in rank_steps(directory, "--steps=3")]
    assert found == [(3, 24)]


def test_only_a_sampled_step_has_operators_and_no_mean_includes_it(trained):
    need_operators()
    job, directory = trained
    said = run(["collector", "top"], directory)
    assert "sampled" in said.stdout + said.stderr
    training = [step for step in steps_of(job.timeline) if "forward_only" not in step["args"]]
    assert with_operators(job.timeline, training) == ["step 1"]
    steps, (rank,) = job.report["steps"], job.report["step_ranks"]
    assert [step["step"] for step in steps if step["sampled"]] == [1]
    timed = [step["duration_ns"] for step in steps if not step["sampled"] and not step["warm_up"]]
    assert rank["steps"] == len(timed)
    assert rank["duration_ns"] == pytest.approx(sum(timed) / len(timed), abs=10)
    assert rank["compute_ns"] == rank["duration_ns"]


def test_a_capture_samples_its_first_steps_and_says_so_if_it_has_no_others(tmp_path):
    need_operators()
    job = trace(tmp_path, [python(), CASES, "language"], options=[*PYTORCH, "--steps", "2:5"])
    assert with_operators(job.timeline, steps_of(job.timeline)) == ["step 2", "step 3"]
    assert [rank["steps"] for rank in job.report["step_ranks"]] in ([2], [1])
    (peak,) = json.loads(run(["collector", "predict", "--format=json"], tmp_path).stdout)["peaks"]
    step_flops = 2 * 2 * (2 * 3 * 4 * 4)  # two micro-batches, forward and backward
    step_s = job.report["step_ranks"][0]["duration_ns"] / 1e9
    assert peak["rank_flops_per_s"] == pytest.approx(step_flops / step_s, rel=0.01)
    sampled = report_of(tmp_path / "cluster_trace.store", "--steps=2-3")
    assert [rank["steps"] for rank in sampled["step_ranks"]] == [2]
    assert "Every step recorded PyTorch's operators" in json.dumps(sampled)
    assert "Every step recorded" not in json.dumps(job.report)


def test_operators_disturb_neither_the_compiler_nor_jagged_tensors_nor_own_ranges(tmp_path):
    need_operators()
    options = [*PYTORCH, "--all-operators", "--steps", "0:"]
    job = trace(tmp_path, [python(), CASES, "unreadable_shapes"], options=options)
    timeline = job.timeline
    assert "RecordFunction" not in job.stderr and "failed to record" not in job.stderr
    assert with_operators(timeline, steps_of(timeline)) == names(steps_of(timeline))
    pairs = list(zip(timeline.slices("outer"), timeline.slices("case last"), strict=True))
    assert len(pairs) == 4 and all(lies_in(last, outer) for outer, last in pairs)
    first, second = timeline.slices("compile")[0], timeline.slices("recompile")[0]
    assert (first["args"]["compile_id"], second["args"]["compile_id"]) == ("0/0", "0/1")
    assert not [each for each in timeline.slices("Linear") if lies_in(each, first)]
