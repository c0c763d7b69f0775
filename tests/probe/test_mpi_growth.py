"""What tracing MPI takes from the job's heap is bounded, and a bound never pairs wrongly."""

from collections import Counter

import pytest

from harness import PROGRAMS, mpirun, need, report_of, run, trace

MIB = 1 << 20

pytestmark = pytest.mark.unsanitized("its runtime has a heap of its own")


def growth(done):
    return max(map(int, done.stdout.split()))


@pytest.mark.parametrize(
    ("name", "count", "limit", "matched_tags", "unmatched", "note"),
    [
        ("freed_communicators", 50_000, MIB, [0], 0, None),
        ("kept_communicators", 40_000, 9 * MIB, [0], 40, "too many communicators"),
        ("consecutive_tags", 400_000, 2 * MIB, [0, 400_000], 0, None),
        ("scattered_tags", 400_000, 9 * MIB, [0], 40, "combinations of communicator, peer and tag"),
        ("open_wildcard", 100_000, 4 * MIB, [0], 0, "an earlier wildcard receive"),
        ("open_requests", 100_000, 18 * MIB, [0], 40, "too many requests"),
        ("open_puts", 1_000_000, 2 * MIB, [0], 0, None),
    ],
)
def test_the_jobs_heap_stays_bounded(tmp_path, name, count, limit, matched_tags, unmatched, note):
    command = [need(PROGRAMS / "mpi_growth"), name, count]
    result = trace(tmp_path, command, ranks=2, options=["--capture-range", "afterwards"])
    # Only in these does MPI itself keep something for each.
    untraced = 0
    if name in ("kept_communicators", "open_requests"):
        untraced = growth(run([*mpirun(2), *command]))

    assert growth(result) - untraced < limit
    pairs = result.timeline.messages()
    assert Counter(send["args"]["tag"] for send, _ in pairs) == dict.fromkeys(matched_tags, 20)
    assert all(send["args"]["bytes"] == receive["args"]["bytes"] for send, receive in pairs)
    assert result.report["unmatched"] == unmatched
    if note:
        assert note in result.stderr
    else:
        assert "not matched" not in result.stderr


def test_only_the_oldest_receives_behind_a_wildcard_lose_their_pairing(tmp_path):
    held, dropped = 16384, 100
    trace(tmp_path, [need(PROGRAMS / "mpi_growth"), "open_wildcard", held + dropped - 20], ranks=2)
    report = report_of(tmp_path / "cluster_trace.store")

    # Both ends of each, and of the wildcard's own message.
    assert report["unmatched"] == 2 * (dropped + 1)
    assert [link["transfers"] for link in report["links"]] == [held]
