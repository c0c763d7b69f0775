"""Under scripts/sanitize: a planted fault leaves a report, wherever our code can run."""

import os
import sys

import pytest

from harness import BUILD, GPUAGENT, PROGRAMS, run

FAULTS = {
    "address": [("heap", "heap-buffer-overflow"), ("overflow", "signed integer overflow")],
    "thread": [("race", "data race")],
}
LIBRARY = BUILD / "tests/lib/libplanted_library.so"
BARE = ["env", "-i", f"PATH={os.defpath}"]
LOAD = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"

# Each is started without an environment, as on another node.
PLACES = {
    "program": [PROGRAMS / "planted_program"],
    "preloaded": [GPUAGENT, "sh", "-c", f'LD_PRELOAD="$LD_PRELOAD:{LIBRARY}" env true'],
    "opened": [GPUAGENT, sys.executable, "-c", LOAD, LIBRARY],
}


@pytest.mark.parametrize("place", PLACES)
def test_a_planted_fault_is_reported(tmp_path, sanitizer_reports, place):
    for fault, words in FAULTS[os.environ["CLUSTERTRACE_SANITIZER"]]:
        earlier = set(sanitizer_reports.iterdir())
        run([*BARE, f"PLANTED_FAULT={fault}", *PLACES[place]], tmp_path, check=False)
        (report,) = (
            path
            for path in set(sanitizer_reports.iterdir()) - earlier
            if "faults.c" in path.read_text()
        )
        assert words in report.read_text()
        report.unlink()
