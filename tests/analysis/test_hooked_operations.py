"""Planted timelines of the operations that the hooks of --pytorch record."""

from planted_run import WORLD, Run

HOOKED = {"cat": "user_annotation", "group": WORLD, "group_size": 2, "members": "0-1"}


def test_a_rank_waits_for_a_partner_that_notices_the_all_reduce_only_after_it(tmp_path):
    job = Run(tmp_path)
    for rank, span in enumerate([(0, 5000), (5100, 5200)]):
        job.add(rank, *span, "gloo:all_reduce", op="allreduce", seq=0, bytes=4, **HOOKED)
    assert [row["wait_ns"] for row in job.report()["ranks"]] == [5_000_000, 0]


def test_a_stage_whose_steps_begin_after_their_first_receive_is_found(tmp_path):
    job = Run(tmp_path)
    for step in range(4):
        at = step * 10_000
        job.add(0, at, at + 9000, f"step {step}", "user_annotation", tid=2)
        job.add(1, at + 1200, at + 9000, f"step {step}", "user_annotation", tid=2)
        job.message(0, 1, 8, send=(at + 1000, at + 1100), receive=(at + 10, at + 1100))
        job.message(1, 0, 8, send=(at + 8000, at + 8100), receive=(at + 1100, at + 8100))
    assert [stage["ranks"] for stage in job.report()["stages"]] == ["0", "1"]
