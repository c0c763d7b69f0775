"""Replays NCCL's recorded callbacks into the plugin."""

from nccl_jobs import (
    GPU_HOST,
    NO_KERNELS,
    TIMED,
    play_past,
    players_of,
)
from nccl_transcript import read_transcript

MODES = {"default": GPU_HOST, "timed": TIMED, "no_kernels": NO_KERNELS}


def replay(directory, name, mode, ranks_per_host=None):
    header, script = read_transcript(name)
    killed = header["ends"] == "killed"
    result = play_past(directory, script, header["interface"], MODES[mode], killed, ranks_per_host)
    assert {row["lost"] for row in result.report["ranks"]} == {0}
    if not killed:
        assert [row["mask"] for row in players_of(result)] == [95 if mode == "timed" else 31] * 4
    return result
