"""Checks that a capture window holds all of its kernels."""

from gpu_host import only


def check_window_is_whole(directory, timeline, name):
    """Against the job's own list of its kernels. The clocks' alignment may blur the edges."""
    lines = (directory / "busy.txt").read_text().splitlines()
    starts = dict(map(int, line.split()) for line in lines)
    window, kernels = only(timeline.slices(name)), timeline.slices("busy")
    assert kernels
    offset = kernels[0]["start"] - starts[kernels[0]["args"]["correlation"]]

    def within(margin):
        first, last = window["start"] - margin, window["end"] + margin
        return {launch for launch, start in starts.items() if first <= start + offset < last}

    assert within(-500_000) <= {k["args"]["correlation"] for k in kernels} <= within(500_000)
