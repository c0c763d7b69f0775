"""Each sentence of advise claims only what the trace shows. The traces have exact times."""

import json

import pytest

from foreign_traces import horovod, kernel, launch, pytorch, save, span
from harness import COLLECTOR, run

US, MS = 10**3, 10**6
STEP = 10 * MS
SIDE = 10_000
GEMM = "nvjet_tst_192x192_64x4_2x1_v_bz_coopB_TNN"
H100 = {"deviceProperties": [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}]}


def steps(make, **keys):
    """Three steps. `make` takes a step's start and its first correlation, and gives its events."""
    events = []
    for step in range(3):
        events.append(span("user_annotation", f"ProfilerStep#{step}", step * STEP, STEP))
        events += make(step * STEP, 1000 * step + 1)
    return pytorch(events, **keys)


def advise(folder, *traces):
    paths = [save(folder / f"{number}.json", trace) for number, trace in enumerate(traces)]
    return json.loads(run([COLLECTOR, "advise", *paths, "--format", "json"]).stdout)


def finding(answer, kind):
    (found,) = [each for each in answer["findings"] if each["kind"] == kind]
    return found


def waterfall(answer, key="duration_ns"):
    return {row["part"]: row[key] for row in answer["waterfall"]}


def product_and(name):
    """A product of 4 ms with known FLOPs, and 300 us of another kernel."""
    shapes = {"Input Dims": [[SIDE, SIDE]] * 2, "Input type": ["c10::BFloat16"] * 2}
    return lambda at, first: [
        span("cpu_op", "aten::mm", at, 10 * US, **shapes),
        launch(at + US, first),
        launch(at + 20 * US, first + 1),
        kernel(GEMM, at + MS, 4 * MS, first),
        kernel(name, at + 5 * MS, 300 * US, first + 1),
    ]


def test_the_embedding_kernels_of_fbgemm_are_no_products(tmp_path):
    answer = advise(tmp_path, steps(product_and("fbgemm_gpu::permute_indices"), **H100))
    assert answer["utilization"]["note"] is None
    assert waterfall(answer)["other_kernels"] == 300 * US


def test_products_without_flops_are_not_put_on_a_roofline(tmp_path):
    parts = waterfall(advise(tmp_path, steps(product_and("flash_fwd"), **H100)))
    assert parts["products"] == 300 * US and "memory_bound" not in parts
    assert parts["peak"] + parts["below_roofline"] == 4 * MS


@pytest.mark.parametrize("has_shapes", [False, True])
@pytest.mark.parametrize("call", ["cudaGraphLaunch", "cudaLaunchKernel"])
def test_eager_mode_is_advised_only_if_there_are_graphs(tmp_path, call, has_shapes):
    def make(at, first):
        hidden = [kernel("flash_fwd", at + n * MS, MS, first + 2) for n in (6, 7)]
        known = product_and("layer_norm")(at, first) if has_shapes else []
        return [*known, launch(at + 30 * US, first + 2, call), *hidden]

    note = advise(tmp_path, steps(make, **H100))["utilization"]["note"]
    assert ("eager mode" in note) == (call == "cudaGraphLaunch")


def copies(name, start, length, count):
    return [
        span("gpu_memcpy", name, start + n * length, length, 0, 7, device=0, stream=7, bytes=8)
        for n in range(count)
    ]


def test_short_copies_count_for_the_share_of_their_kind(tmp_path):
    def make(at, first):
        return [
            kernel("add", at, 6 * MS, first),
            *copies("Memcpy HtoD (Pinned -> Device)", at + 6 * MS, MS, 1),
            *copies("Memcpy DtoD (Device -> Device)", at + 7 * MS, 100 * US, 30),
        ]

    answer = advise(tmp_path, steps(make))
    assert "75% of that time is in 'Memcpy DtoD" in finding(answer, "exposed_copies")["evidence"]
    assert waterfall(answer, "fix")["copies"] == "Overlap them, or copy less."


def test_only_pageable_memory_is_to_be_pinned(tmp_path):
    def make(at, first):
        pageable = copies("Memcpy HtoD (Pageable -> Device)", at + 6 * MS, 4 * MS, 1)
        return [kernel("add", at, 6 * MS, first), *pageable]

    assert waterfall(advise(tmp_path, steps(make)), "fix")["copies"].startswith("Pin")


def test_a_launch_gap_that_a_transfer_fills_is_not_called_idle(tmp_path):
    def make(at, first):
        """Each kernel but the first follows a gap of 400 us. A transfer fills five of the gaps."""
        group = {"Collective name": "allreduce", "Group size": 2, "Process Group Name": "0"}
        events = [
            kernel("ncclDevKernel_AllReduce", at + 10 * US, 4040 * US, first + 99, 8, **group)
        ]
        for n in range(10):
            start = at + n * 800 * US
            events += [launch(start, first + n), kernel("add", start + 5 * US, 400 * US, first + n)]
        return events

    answer = advise(tmp_path, *(steps(make, rank=rank, world=2) for rank in range(2)))
    evidence = finding(answer, "launch_bound")["evidence"]
    assert evidence.startswith("Every rank computes nothing for at least 3.60 ms")
    assert waterfall(answer)["launches"] == pytest.approx(4 * 400 * US, abs=5 * US)


@pytest.mark.parametrize(
    "make",
    [
        lambda at, first: [kernel("ncclKernel_AllReduce", at, 8 * MS, first)],
        lambda at, first: [
            span("user_annotation", "gloo:all_reduce", at, 8 * MS, tid=4101),
            span("cpu_op", "aten::empty", 4 * STEP + at, US),
        ],
    ],
    ids=["no kernels", "no operators"],
)
def test_a_rank_whose_compute_is_not_recorded_is_not_said_to_compute_nothing(tmp_path, make):
    answer = advise(tmp_path, steps(make, world=2))
    assert (answer["outcome"], answer["findings"]) == ("inconclusive", [])


def test_a_horovod_timeline_cannot_show_a_lack_of_compute(tmp_path):
    events = [event | {"name": "2"} if event.get("name") == "1" else event for event in horovod()]
    result = run([COLLECTOR, "advise", save(tmp_path / "timeline.json", events)])
    assert result.stdout.startswith("Cannot tell whether the job is healthy: a Horovod timeline")
    assert "never names rank 1" in result.stderr and "files" not in result.stderr


def test_a_size_that_no_trace_gives_is_a_lower_bound(tmp_path):
    path = save(tmp_path / "rank-2.json", steps(product_and("add"), world=0))
    assert "lack ranks 0-1 of at least 3," in run([COLLECTOR, "advise", path]).stderr
