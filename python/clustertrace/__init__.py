"""Controls a clustertrace recording from inside the program, and loads its reports.

    import clustertrace

    for batch in loader:
        clustertrace.step()
        with clustertrace.range("augment"):
            ...

Unless the job is traced, everything but load_report() does nothing.
"""

from ._control import capture, is_recording, is_traced, reset, start, step, stop
from ._ranges import Range, mark, range, record_source_lines
from ._report import ReportError, load_report

__all__ = [
    "Range",
    "ReportError",
    "capture",
    "is_recording",
    "is_traced",
    "load_report",
    "mark",
    "range",
    "record_source_lines",
    "reset",
    "start",
    "step",
    "stop",
]
