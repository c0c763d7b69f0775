"""The communication kernels of libraries other than NCCL."""

import itertools
import json

import pytest

from foreign_traces import MS, kernel, pytorch, save
from gpu_program import US, Program, blocks, strides
from harness import COLLECTOR, report_of, run
from merging import merged
from nccl_jobs import play_past
from nccl_script import Script

NOTIFY = "void deep_ep::intranode::notify_dispatch<8>(int const*)"
DISPATCH = "void deep_ep::intranode::dispatch<8, 768>(int4*)"
COMBINE = "void deep_ep::intranode::combine<__nv_bfloat16, 8>(__nv_bfloat16*)"

MOVES = {
    DISPATCH: "alltoall",
    "_ZN7deep_ep12internode_ll7combineILi3ELi10EEEvPv": "alltoall",
    "_ZN7deep_ep6legacy9internode8dispatchILb0ELi2": "alltoall",
    "void dpsk::ep::internode::combine<false, 4>(int4*)": "alltoall",
    "void deep_ep::elastic::hybrid_dispatch_impl<1>(ncclDevComm)": "alltoall",
    "void deep_ep::elastic::pp_send_impl<1>(void*)": "collective",
    "void hybrid_ep::combine_kernel<8>(params)": "alltoall",
    "ag_nvl_kernel(void const*)": "allgather",
    "void nccl_ep::internode_ll::dispatch<true>(void*)": "alltoall",
    "void fcollect_on_stream_kernel<float>(int)": "allgather",
    "_Z21rdxn_on_stream_kernelIfL9rdxn_ops0EEvi": "allreduce",
    "void (anonymous namespace)::two_shot_all_reduce_kernel_inplace<float, 16>()": "allreduce",
    "_ZN12_GLOBAL__N_126multimem_all_gather_kernelILi16EEEvPc": "allgather",
    "void (anonymous namespace)::multimem_one_shot_reduce_kernel<float, 16>(float*)": "reduce",
    "c10d::nvshmem_extension::allToAllV_2d(void*)": "alltoall",
    "void c10d::nccl_extension::reduce_scatter_offset_kernel<float>(int)": "reduce_scatter",
    "_ZN4vllm26cross_device_reduce_1stageI6__halfLi8EEEvPNS_8RankDataE.kd": "allreduce",
    "void kernels::ar_fusion::allreduce_fusion_kernel_twoshot_sync<(Pattern)1>()": "allreduce",
    "void flashinfer::trtllm_mnnvl_allreduce::oneshotAllreduceFusionKernel<2>()": "allreduce",
    "void flashinfer::trtllm_allreduce::twoShotAllReduceKernel<half, 2>()": "allreduce",
    "void moe_alltoall::moeA2ACombineKernel<half>(Params)": "alltoall",
    "void flashinfer::ulysses::exchange<4>(Params)": "alltoall",
    "void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop<8>(int)": "reduce_scatter",
    "void userbuffers_fp16_sum_inplace_gpu_mc_ag<8>(int)": "allgather",
    "void userbuffers_fp16_sum_inplace_gpu_rw<8>(int)": "allreduce",
    "kuserbuffers_pushsendrecv_atomic(int*)": "collective",
    "void mscclpp::collective::allreduceNvlsPacket<half>(half*)": "allreduce",
    "void allreduce7<half>(half*, mscclpp::MemoryChannelDeviceHandle*)": "allreduce",
    "void quickreduce::allreduce_prototype_twoshot<Codec, half>(half const*)": "allreduce",
    "void combineKernel<half, half, 8ul, true, true>(half*)": "alltoall",
    "ncclSymkDevKernel_AllGather_LLMC(ncclSymkDevWorkArgs4K)": "allgather",
}
WAITS = {
    NOTIFY: "barrier",
    "void dpsk::ep::internode::cached_notify<false>(int)": "barrier",
    "_ZN4c10d16symmetric_memoryL14barrier_kernelEPPjiiim": "barrier",
    "void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int)": "barrier",
    "c10d::symmetric_memory::wait_signal_kernel(unsigned int**)": "collective",
    "nvshmemi_signal_wait_until_on_stream_kernel(unsigned long*)": "collective",
    "kuserbuffers_pushrecv(int)": "collective",
}
COMPUTES = [
    "void deep_ep::layout::get_dispatch_layout<256>(long const*)",
    "void deep_ep::internode_ll::clean_mask_buffer<1024>(int*)",
    "void deep_ep::elastic::combine_reduce_epilogue_impl<1>(ncclDevComm)",
    "void hybrid_ep::permute_kernel<512>(half*)",
    "void nccl_ep::convert_topk_to_routing_map_kernel(long const*)",
    "void c10d::nvshmem_extension::writeOutputOffsets_2d(long*)",
    "void flashinfer::trtllm_allreduce::lamport_initialize_kernel<half>(half*)",
    "void moe_alltoall::moeA2APrepareDispatchKernel(int*)",
    "void mscclpp::fp8NvlsSupportProbeKernel(int*)",
    "kuserbuffers_dummy()",
    "triton_poi_fused_all_gather_into_tensor_wait_tensor_0",
    "void my::dispatch<deep_ep::Config>(deep_ep::intranode::combine*)",
    "barrier_kernel(int)",
    "_Z999999999999999999999999x",
]


def test_each_kernel_is_known_by_its_name_mangled_or_not(tmp_path):
    names = [*MOVES, *WAITS, *COMPUTES]
    events = [kernel(name, MS * (at + 1), 100 * US, at + 1) for at, name in enumerate(names)]
    result = merged(save(tmp_path / "rank0.json", pytorch(events, 0, 2)))
    written = result.timeline.document["traceEvents"]
    ops = {e["name"]: e["args"].get("op") for e in written if e.get("cat") == "kernel"}
    assert ops == MOVES | WAITS | dict.fromkeys(COMPUTES)
    assert result.column("compute_ns") == [len(COMPUTES) * 100 * US]
    assert result.column("wait_ns") == [len(WAITS) * 100 * US]
    assert result.report["steps"][0]["wait_ns"] == len(WAITS) * 100 * US


def experts(ranks=4, groups=None, late=None, names=(NOTIFY, DISPATCH, COMBINE), scatter=0):
    program = Program(ranks, groups)
    for step in range(6):
        with program.step(step):
            program.compute(2 * MS, late, noise=300 * US if groups else 0)
            for name in names:
                is_barrier = name == NOTIFY
                length, spread = (20 * US, 0) if is_barrier else (2 * MS, scatter)
                program.collective(name, length, groups and groups["ep"], 30, spread)
            program.all_reduce()
    return program


@pytest.mark.parametrize("skew_ns", [0, 7 * MS])
@pytest.mark.parametrize("first", [NOTIFY, DISPATCH, "kuserbuffers_pushrecv(int)"])
def test_waiting_in_a_librarys_kernel_points_to_the_late_rank(tmp_path, first, skew_ns):
    report = report_of(experts(late={2: 3 * MS}, names=[first]).save(tmp_path, skew_ns=skew_ns))
    assert [straggler["rank"] for straggler in report["stragglers"]] == [2]
    assert [rank["wait_ns"] for rank in report["ranks"]] == [18 * MS, 18 * MS, 0, 18 * MS]


@pytest.mark.parametrize("lists_groups", [True, False])
@pytest.mark.parametrize("layout", [blocks(8, 4), strides(8, 4), blocks(8, 8)])
def test_expert_groups_in_lockstep_are_told_apart(tmp_path, layout, lists_groups):
    program = experts(8, {"tp": blocks(8, 2), "ep": layout}, scatter=10 * US)
    report = report_of(program.save(tmp_path, lists_groups))
    assert (report["matches"], report["unmatched"]) == (6 + 18 * len(layout), 0)
    assert all(members in [group["ranks"] for group in report["groups"]] for members in layout)


def test_ranks_of_one_all_to_all_may_end_far_apart(tmp_path):
    program = experts(8, {"tp": blocks(8, 2), "ep": blocks(8, 8)}, scatter=400 * US)
    report = report_of(program.save(tmp_path))
    assert (report["matches"], report["unmatched"]) == (24, 0)


def test_signals_that_do_not_end_together_stay_unmatched(tmp_path):
    program = Program(2)
    for step in range(6):
        with program.step(step):
            program.compute(MS, {1: MS})
            program.collective("kuserbuffers_pushsend(int)", 100 * US, [[0], [1]])
            program.all_reduce()
    report = report_of(program.save(tmp_path))
    assert (report["matches"], report["unmatched"]) == (6, 12)


def report_with(table, folder, check=True):
    env = {"CLUSTERTRACE_COMM_KERNELS": str(table)}
    return run([COLLECTOR, "report", folder, "--format=json"], env=env, check=check)


def test_a_users_rows_come_before_the_built_in_ones(tmp_path):
    folder = experts(names=["_ZN2my5routeILi4EEEvPf", DISPATCH]).save(tmp_path / "traces")
    table = tmp_path / "kernels"
    table.write_text("# ours\n\nmine\talltoall my::rou*  # routes\r\nmine compute dispatch")
    report = json.loads(report_with(table, folder).stdout)
    assert {c["op"]: c["count"] for c in report["collectives"]} == {"alltoall": 6, "allreduce": 6}
    assert report["ranks"][0]["compute_ns"] == 24 * MS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nalltoall route\n", "line 2: write a library, a kind and a pattern"),
        ("mine get route\n", "line 1: 'get' is no kind of kernel"),
        ("x" * 5000, "line 1: it is too long"),
        (None, "which CLUSTERTRACE_COMM_KERNELS names"),
    ],
    ids=["short", "kind", "long", "absent"],
)
def test_a_wrong_table_is_refused_with_its_line(tmp_path, text, message):
    if text:
        (tmp_path / "kernels").write_text(text)
    done = report_with(tmp_path / "kernels", experts(2).save(tmp_path / "traces"), check=False)
    assert done.returncode == 1
    assert message in done.stderr


def test_a_live_jobs_kernels_are_matched_although_one_is_lost(tmp_path):
    """Ranks 0-1 and 2-3 are groups in lockstep, and rank 3 is 3 ms late."""
    script = Script(4)
    for step, rank in itertools.product(range(8), range(4)):
        start = MS + step * 10 * MS
        arrival = start + MS + 3 * MS * (rank == 3)
        end = start + (5 if rank >= 2 else 2) * MS + step * (rank // 2) * 50 * US
        script.add(rank, arrival, "kernel", "gemm", start, 7, 2 * step + 1, 0)
        if (step, rank) != (3, 0):
            name = "_ZN7deep_ep9intranode8dispatchILi2EEEvPv"
            script.add(rank, end, "kernel", name, arrival, 7, 2 * step + 2, 0)
    report = play_past(tmp_path, script).report
    assert (report["matches"], report["unmatched"]) == (15, 1)
    assert [group["ranks"] for group in report["groups"]] == [[0, 1], [2, 3]]
    assert [round(rank["wait_ns"] / MS) for rank in report["ranks"]] == [0, 0, 24, 0]
    assert report_of(tmp_path / "cluster_trace.store")["matches"] == 15
