"""The self-check's workloads, as they were recorded on an H200."""

import json

from harness import COLLECTOR, run
from merging import FIXTURES, only

MIB = 1 << 20


def ask(command, name, *options):
    source = FIXTURES / "h200" / name
    return json.loads(run([COLLECTOR, command, source, "--format=json", *options]).stdout)


def test_a_transformer_has_the_flops_of_its_layers_and_is_told_to_use_tensor_cores():
    layers, width, length, tokens = 4, 1024, 512, 8 * 512
    # The first product's input needs no gradient. Attention's backward pass repeats a product.
    linear = (3 * 24 * layers - 6) * tokens * width**2
    attention = 14 * layers * tokens * length * width
    report = ask("report", "pytorch.store")
    use = report["utilization"]

    assert (len(report["steps"]), use["flops_per_step"]) == (15, linear + attention)
    assert (use["gpu"], use["precision"]) == ("NVIDIA H200", "fp32")
    assert "32-bit floats" in only(report["findings"])["title"]
    assert "Record all ranks" not in json.dumps(report)


def test_plain_grouped_and_replayed_nccl_operations_are_all_matched():
    report = ask("report", "nccl.store")
    counts = {(row["op"], row["bytes"]): row["count"] for row in report["collectives"]}

    assert report["unmatched"] == 0
    assert counts == {
        **{("allreduce", size * MIB): 1 for size in (1, 2, 3, 15)},
        **{("allreduce", MIB // part): 20 for part in (2, 4)},
        ("allreduce", 16 * MIB): 4,
        **{(op, 2 * MIB): 1 for op in ("allgather", "reduce_scatter")},
        **{(op, 3 * MIB): 1 for op in ("broadcast", "reduce")},
    }


def test_the_absent_rank_is_named_with_its_own_last_call_and_not_cuptis():
    answer = ask("hang", "hang.json.gz", "--hang-after=2s")

    assert (only(answer["hangs"])["cause"], answer["culprit_ranks"]) == ("never_called", [1])
    assert "last activity was cudaStreamSynchronize" in json.dumps(answer)
