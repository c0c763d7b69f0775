"""The MFU, the waterfall and slow kernels, on traces with exact times and shapes."""

import json
import sqlite3
from contextlib import closing

import pytest

from faulty_job import FaultyJob
from foreign_traces import kernel, launch, nsys, pytorch, save, span
from harness import COLLECTOR, run

US, MS = 10**3, 10**6
STEP = 20 * MS
H100, V100 = "NVIDIA H100 80GB HBM3", "Tesla V100-SXM2-32GB"
BF16 = "nvjet_tst_192x192_64x4_2x1_v_bz_coopB_TNN"
SIDE = 10_000
FLOPS = 2 * SIDE**3
SQUARES = [[SIDE, SIDE], [SIDE, SIDE]]


def shapes(dims, dtype="c10::BFloat16"):
    return {"Input Dims": dims, "Input type": [dtype] * len(dims)} if dims else {}


def job(folder, name=BF16, length=4 * MS, dims=SQUARES, dtype="c10::BFloat16", gpu=H100, more=()):
    """Three steps, each with one product under autocast, 5 ms of another kernel, and `more`."""
    events = []
    for step in range(3):
        at, first = step * STEP, 10 * step + 1
        events += [
            span("user_annotation", f"ProfilerStep#{step}", at, STEP),
            span("cpu_op", "aten::linear", at, 30 * US, **shapes(dims, "float")),
            span("cpu_op", "aten::mm", at + US, 10 * US, **shapes(dims, dtype)),
            launch(at + 2 * US, first),
            kernel(name, at + MS, length, first),
        ]
        start = at + MS + length
        for number, (other, ns) in enumerate([("layer_norm", 5 * MS), *more], first + 1):
            events += [
                launch(at + 40 * US + 3 * US * number, number),
                kernel(other, start, ns, number),
            ]
            start += ns
    devices = [{"id": 0, "name": gpu}, {"id": 1, "name": "NVIDIA DGX Display"}] if gpu else []
    return save(folder / "0.json", pytorch(events, deviceProperties=devices))


def ask(path, command="advise"):
    return json.loads(run([COLLECTOR, command, path, "--format", "json"]).stdout)


def waterfall(answer):
    return {row["part"]: row["duration_ns"] for row in answer["waterfall"]}


def slow_kernels(answer):
    return [finding for finding in answer["findings"] if finding["kind"] == "slow_kernels"]


@pytest.mark.parametrize("command", ["advise", "report"])
def test_nested_operators_count_once_against_the_peak_of_their_gpu(tmp_path, command):
    use = ask(job(tmp_path), command)["utilization"]
    assert (use["flops_per_step"], use["flops_per_s"]) == (FLOPS, 100e12)
    assert (use["peak_flops_per_s"], use["precision"], use["note"]) == (989e12, "bf16", None)
    assert use["mfu"] == pytest.approx(100 / 989, rel=1e-5)
    assert "an MFU of 10.1%" in run([COLLECTOR, command, tmp_path / "0.json"]).stdout


def test_the_waterfall_adds_up_to_the_step_and_each_loss_has_a_fix(tmp_path):
    answer = ask(job(tmp_path))
    at_peak = round(FLOPS / 989e3)
    expected = {"peak": at_peak, "below_roofline": 4 * MS - at_peak, "other_kernels": 5 * MS}
    assert waterfall(answer) == pytest.approx(expected | {"idle": 11 * MS}, abs=2)
    assert sum(waterfall(answer).values()) == STEP
    assert [bool(row["fix"]) for row in answer["waterfall"]] == [False, True, True, True]
    assert not slow_kernels(answer)


def test_a_timeline_keeps_the_gpu_and_predict_uses_its_peak(tmp_path):
    run([COLLECTOR, "merge", job(tmp_path), "--out", tmp_path / "merged.json"])
    (peaks,) = ask(tmp_path / "merged.json", "predict")["peaks"]
    assert peaks["compute_share"] == pytest.approx(100 / 989, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "dtype", "gpu", "tflops"),
    [
        ("cutlass_80_tensorop_s1688gemm_128x256_32x3_tn_align4", "float", H100, 494.5),
        ("unheard_of", "float", H100, 494.5),  # it is too fast for anything else
        ("unheard_of", "c10::Float8_e4m3fn", "NVIDIA H100 PCIe", 1513),
        ("nvjet_sm90_qqtst_128x256_128x4_2x1_v_bz_coopA_TNT", "", H100, 1979),
        (BF16, "", "NVIDIA H20", 148),
        (BF16, "", "NVIDIA H200", 989),
        (BF16, "", "NVIDIA RTX A1000", None),
        (BF16, "", "NVIDIA H100 80GB HBM3 MIG 3g.40gb", None),
        (BF16, "", None, None),
    ],
)
def test_the_peak_is_that_of_the_model_and_the_precision(tmp_path, name, dtype, gpu, tflops):
    use = ask(job(tmp_path, name, dtype=dtype, gpu=gpu))["utilization"]
    assert use["peak_flops_per_s"] == (tflops and tflops * 1e12)
    assert use["flops_per_step"] == FLOPS and (use["mfu"] is None) == (tflops is None)


@pytest.mark.parametrize(
    ("change", "said", "products"),
    [
        ({"dims": None}, "record_shapes=True", 4),
        ({"more": [("flash_fwd", MS)]}, "custom", 5),
        ({"more": [("CUDA graph", MS)]}, "CUDA graphs", 4),
    ],
)
def test_flops_that_the_trace_cannot_show_are_unknown(tmp_path, change, said, products):
    answer = ask(job(tmp_path, **change))
    use = answer["utilization"]
    assert (use["flops_per_step"], use["flops_per_s"], use["mfu"]) == (None, None, None)
    assert said in use["note"] and waterfall(answer)["products"] == products * MS


def test_a_graph_whose_kernels_are_missing_hides_its_flops(tmp_path):
    trace = json.loads(job(tmp_path).read_text())
    for step in range(3):
        trace["traceEvents"].append(launch(step * STEP + 11 * MS, 100 + step, "cudaGraphLaunch"))
    use = ask(save(tmp_path / "0.json", trace))["utilization"]
    assert use["mfu"] is None and "CUDA graphs" in use["note"]


def test_a_convolution_without_its_stride_gets_its_size_from_the_backward_pass(tmp_path):
    image, weight, out = [2, 3, 32, 32], [8, 3, 3, 3], [2, 8, 16, 16]
    events = [
        span("cpu_op", "aten::convolution", 0, MS, **shapes([image, weight])),
        span("cpu_op", "aten::convolution_backward", MS, MS, **shapes([out, image, weight])),
    ]
    use = ask(save(tmp_path / "0.json", pytorch(events)))["utilization"]
    # The image needs no gradient.
    assert use["flops_per_step"] == 2 * (2 * 2 * 8 * 16 * 16 * 27)


@pytest.mark.parametrize(
    ("name", "gpu", "speed", "remedy"),
    [
        ("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_ffma", H100, 494.5 / 67, "TF32"),
        ("volta_sgemm_128x64_nn", V100, 125 / 15.7, "float16"),
        ("ampere_sgemm_128x64_nn", None, 8, "TF32"),
    ],
)
def test_32_bit_products_beside_tensor_cores_are_a_finding(tmp_path, name, gpu, speed, remedy):
    (finding,) = slow_kernels(ask(job(tmp_path, name, 12 * MS, dims=None, gpu=gpu)))
    assert finding["where"] == name and remedy in finding["remedy"]
    assert finding["saving_ns"] == pytest.approx(12 * MS * (1 - 1 / speed), rel=1e-3)


@pytest.mark.parametrize(
    ("name", "gpu"),
    [("maxwell_sgemm_128x64_nn", "GeForce GTX TITAN X"), ("sm80_xmma_gemm_tf32f32_tf32f32", H100)],
)
def test_products_that_have_no_faster_way_are_no_finding(tmp_path, name, gpu):
    assert not slow_kernels(ask(job(tmp_path, name, 12 * MS, dims=None, gpu=gpu)))


def test_a_heavy_kernel_far_below_its_roofline_is_a_finding(tmp_path):
    (finding,) = slow_kernels(ask(job(tmp_path, length=12 * MS)))
    assert finding["where"] == BF16 and "167 TFLOP/s, which is 17%" in finding["evidence"]
    assert finding["saving_ns"] == pytest.approx(12 * MS - FLOPS / 989e3 / 0.8, rel=1e-3)


def test_a_product_that_memory_limits_is_on_its_roofline(tmp_path):
    side = 70_000
    answer = ask(job(tmp_path, dims=[[1, side], [side, side]]))
    assert not slow_kernels(answer)
    parts = waterfall(answer)
    assert parts["peak"] + parts["memory_bound"] == pytest.approx(2 * side**2 / 3350, rel=1e-3)


def test_nsight_systems_names_the_gpu(tmp_path):
    path = tmp_path / "0.sqlite"
    nsys(path)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"CREATE TABLE TARGET_INFO_GPU AS SELECT '{H100}' AS name")
    assert ask(path)["utilization"]["gpu"] == H100


def live_job(folder, *models, lag_us=0):
    """As gpuagent records it: only step 1 has operators, and the hosts' samples name the GPUs."""
    job = FaultyJob(["node1", "node2"], 1, slow_host=None, late_rank=None, kernels=(BF16,))
    step = next(event for event in job.events if event["name"] == "step 1")
    start, end = step["ts"], step["ts"] + step["dur"]
    for rank, model in enumerate(models):
        job._sample(rank, start, f"GPU model is {model}", 1)
        job._slice(rank, start, end, "sampled operators", "clustertrace", tid=4)
        job._slice(rank, start + 1, start + 9, "aten::mm", "cpu_op", **{"Input Dims": SQUARES})
    for number, event in enumerate([e for e in job.events if e["name"] == BF16], 1):
        event["args"]["correlation"] = number
        call = event["ts"] - 498, event["ts"] - 497
        job._slice(event["pid"] - 1, *call, "cudaLaunchKernel", "cuda_runtime", correlation=number)
        event["ts"] += lag_us
    return job.save(folder / "job.json")


@pytest.mark.parametrize("lag_us", [0, 30_000, 100_000])
def test_the_flops_of_a_sampled_step_stand_for_every_step(tmp_path, lag_us):
    use = ask(live_job(tmp_path, H100, H100, lag_us=lag_us))["utilization"]
    assert (use["flops_per_step"], use["gpu"], use["precision"]) == (FLOPS, H100, "bf16")
    assert use["mfu"] == pytest.approx(FLOPS / 989e3 / use["step_ns"], rel=1e-5)


def test_gpus_of_different_models_have_no_common_peak(tmp_path):
    use = ask(live_job(tmp_path, H100, V100))["utilization"]
    assert use["mfu"] is None and "different models" in use["note"]
