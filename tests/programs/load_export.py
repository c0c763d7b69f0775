"""load_export.py xprof|hta|jax PATH: runs the real consumer of an export, and prints JSON."""

import json
import sys
from pathlib import Path


def xprof(logdir):
    from xprof.convert import raw_to_tool_data

    def tool(name, paths):
        data, _ = raw_to_tool_data.xspace_to_tool_data(
            [str(path) for path in paths], name, {"use_saved_result": False}
        )
        return json.loads(data)

    files = sorted(Path(logdir).glob("plugins/profile/*/*.xplane.pb"))
    events = {}
    for path in files:
        # What it derives from the events lies on lines whose ids start here.
        shown = tool("trace_viewer", [path])["traceEvents"]
        shown = [e for e in shown if e.get("ph") in ("X", "i") and e["tid"] < 0xDEADBEEF]
        events[path.name] = [[e["name"], round(e["ts"] * 1000)] for e in shown]
    table = tool("kernel_stats", files)
    table = table[0] if isinstance(table, list) else table
    keys = [column["id"] for column in table["cols"]]
    rows = [[cell["v"] for cell in row["c"]] for row in table.get("rows", [])]
    return {"events": events, "kernels": [dict(zip(keys, row, strict=True)) for row in rows]}


def hta(folder):
    from hta.common.trace import Trace
    from hta.trace_analysis import TraceAnalysis

    # An analysis drops the last step, so the events are counted before that.
    trace = Trace(trace_dir=folder)
    trace.parse_traces(use_multiprocessing=False)
    analysis = TraceAnalysis(trace_dir=folder)
    return {
        "events": {rank: len(frame) for rank, frame in trace.traces.items()},
        "breakdown": analysis.get_temporal_breakdown(visualize=False).to_dict("records"),
        "overlap": analysis.get_comm_comp_overlap(visualize=False).to_dict("records"),
    }


def jax(logdir):
    """Writes a profile there, and reads it with JAX's own reader."""
    import jax

    square = jax.jit(lambda x: x @ x)
    with jax.profiler.trace(logdir):
        for step in range(3):
            with jax.profiler.StepTraceAnnotation("train", step_num=step):
                square(jax.numpy.ones((64, 64))).block_until_ready()
    (path,) = Path(logdir).glob("plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(path)).planes
    return [[e.name, e.duration_ns] for p in planes for line in p.lines for e in line.events]


if __name__ == "__main__":
    result = {"xprof": xprof, "hta": hta, "jax": jax}[sys.argv[1]](sys.argv[2])
    print("\n" + json.dumps(result))
