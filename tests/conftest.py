import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "merging", "serving", "steady_job", "wire")

# scripts/sanitize sets this to "address" or "thread".
SANITIZER = os.environ.get("CLUSTERTRACE_SANITIZER")


def restore_default_signals():
    """A shell's `&` and nohup ignore some signals, which a test's programs would inherit."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Python ignores these two itself, and restores them for its children.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            is_interrupt = number == signal.SIGINT
            signal.signal(number, signal.default_int_handler if is_interrupt else signal.SIG_DFL)


def pytest_configure(config):
    restore_default_signals()
    config.addinivalue_line(
        "markers", "alone: measures real links or delays, so no other runs beside it"
    )
    config.addinivalue_line("markers", "heavy: starts a framework that keeps a core busy")
    config.addinivalue_line(
        "markers", "unsanitized(reason, only=None): skipped under the sanitizers, or only one"
    )


def pytest_runtest_setup(item):
    for mark in item.iter_markers("unsanitized"):
        if SANITIZER and mark.kwargs.get("only", SANITIZER) == SANITIZER:
            pytest.skip(f"not under the {SANITIZER} sanitizer: {mark.args[0]}")


@pytest.fixture(autouse=bool(SANITIZER))
def sanitizer_reports():
    """The folder of reports. The test during which one appears fails, and in any case the run."""
    if not SANITIZER:
        pytest.skip("only scripts/sanitize runs this")
    folder = Path(os.environ["CLUSTERTRACE_BUILD"]) / "reports"
    earlier = set(folder.iterdir())
    yield folder
    for report in set(folder.iterdir()) - earlier:
        # With several workers, test_sanitizers.py may be planting and removing its own meanwhile.
        with suppress(FileNotFoundError):
            text = report.read_text(errors="replace")
            if "#1" in text and "sanitize/faults.c" not in text:
                pytest.fail(f"{report}:\n{text[:4000]}", pytrace=False)
