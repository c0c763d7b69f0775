"""clustertrace.h and the Python module."""

import json
import os
import shutil
import sys
import textwrap
import zipfile

import pytest

from api_traces import MODULE, lies_in, names
from harness import BUILD, COLLECTOR, PROGRAMS, ROOT, need_program, run, trace

CASES = PROGRAMS / "api_cases"


def script(directory, text):
    (directory / "job.py").write_text("import clustertrace as ct\n" + textwrap.dedent(text))
    return [sys.executable, "job.py"]


def check_ranges(timeline):
    handed_over, outer, inner, unnamed = timeline.slices()
    assert names([handed_over, outer, inner, unnamed]) == ["handed over", "outer", "inner", ""]
    assert lies_in(inner, outer) and inner["track"] == outer["track"] != handed_over["track"]
    assert not any("unfinished" in event["args"] for event in timeline.slices())
    assert names(timeline.marks()) == ['"here"']


@pytest.mark.parametrize("options", [[], ["-t", "cuda"]], ids=["preloaded", "loaded by the header"])
def test_the_header_records_ranges_and_marks(tmp_path, options):
    check_ranges(trace(tmp_path, [CASES, "ranges"], options=options).timeline)


def test_the_header_is_cpp_too(tmp_path):
    source = ["-x", "c++", ROOT / "tests/programs/api_cases.c", "-I", ROOT / "include"]
    strict = ["-std=c++11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    run([need_program("c++"), *strict, *source, "-pthread", "-ldl", "-o", "cases"], tmp_path)
    check_ranges(trace(tmp_path, ["./cases", "ranges"]).timeline)


@pytest.mark.unsanitized("an untraced program opens the probe without the runtime", only="thread")
def test_the_header_is_strict_c99_and_can_be_compiled_away(tmp_path):
    (tmp_path / "a.c").write_text(
        "#include <clustertrace.h>\nint main(void) { return clustertrace_is_recording(); }\n"
    )
    compile_it = ["cc", "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "a.c", "-ldl"]
    for define, status in ("-DOTHER", 1), ("-DCLUSTERTRACE_DISABLE", 0):
        run([*compile_it, "-I", ROOT / "include", define], tmp_path)
        probe = {"CLUSTERTRACE_PROBE": BUILD / "lib/libclustertrace_probe.so"}
        assert run(["./a.out"], tmp_path, probe, check=False).returncode == status


@pytest.mark.parametrize("env", [{}, {"CLUSTERTRACE_PROBE": "/nowhere/probe.so"}])
@pytest.mark.parametrize("case", ["ranges", "steps", "windows"])
def test_the_header_does_nothing_untraced(tmp_path, case, env):
    done = run([CASES, case], tmp_path, env)
    assert set(done.stdout) == {"0"} and not done.stderr and not list(tmp_path.iterdir())


def test_each_step_lasts_until_the_next_and_the_last_until_the_exit(tmp_path):
    job = trace(tmp_path, [CASES, "steps"])
    for number in range(6):
        (step,) = job.timeline.slices(f"step {number}")
        assert lies_in(job.timeline.slices(f"work {number}")[0], step)
        assert "unfinished" not in step["args"]
    assert [step["step"] for step in job.report["steps"]] == list(range(6))


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (["--steps", "2:3"], ["step 2", "work 2", "inner", "step 3", "work 3", "inner"]),
        (["--capture-range", "work 4"], ["work 4", "inner"]),
    ],
)
def test_the_headers_steps_and_ranges_choose_what_is_captured(tmp_path, options, kept):
    timeline = trace(tmp_path, [CASES, "steps"], options=options).timeline
    assert names(timeline.slices(cat="user_annotation")) == kept


@pytest.mark.parametrize(("options", "said"), [([], "10"), (["--paused"], "00")])
def test_the_header_starts_stops_and_resets(tmp_path, options, said):
    job = trace(tmp_path, [CASES, "windows"], options=options)
    assert job.stdout == said
    assert names(job.timeline.marks()) == ["kept", "resumed"]


EVERY_FORM = """
    import asyncio, inspect, threading

    @ct.range
    def plain(a, b=2):
        "Adds."
        return a + b

    @ct.range("fails")
    def fails():
        raise KeyError("mine")

    @ct.range("generator")
    def generator():
        try:
            got = yield 1
            yield got
        except ValueError:
            yield "caught"
        return "done"

    @ct.range("coroutine")
    async def coroutine(mine, other):
        async with ct.range("awaiting"):
            mine.set()
            await other.wait()
        return 7

    @ct.range("stream")
    async def stream():
        yield 1
        yield 2

    async def tasks():
        a, b = asyncio.Event(), asyncio.Event()
        assert await asyncio.gather(coroutine(a, b), coroutine(b, a)) == [7, 7]
        assert [item async for item in stream()] == [1, 2]

    class Model:
        @ct.range("static")
        @staticmethod
        def static(value):
            return value

    assert (plain(1), plain.__name__, plain.__doc__) == (3, "plain", "Adds.")
    assert Model().static(5) == 5
    assert inspect.isgeneratorfunction(generator) and inspect.iscoroutinefunction(coroutine)
    try:
        fails()
    except KeyError:
        ct.mark("raised \\0 \\udc80 é")
    running = generator()
    assert (next(running), running.send("x"), running.throw(ValueError())) == (1, "x", "caught")
    ct.mark("suspended")
    try:
        next(running)
    except StopIteration as finished:
        assert finished.value == "done"
    asyncio.run(tasks())

    shared, barrier = ct.range("shared"), threading.Barrier(2)
    def use():
        with shared, shared:
            barrier.wait()
    other = threading.Thread(target=use)
    other.start(), use(), other.join()
    print(ct.is_traced(), ct.is_recording())
"""


def test_the_module_records_every_form_of_range(tmp_path):
    job = trace(tmp_path, script(tmp_path, EVERY_FORM), env=MODULE, options=["-t", "cuda"])
    timeline = job.timeline
    counts = {"plain": 1, "static": 1, "fails": 1, "generator": 4, "coroutine": 2, "awaiting": 2}
    counts |= {"stream": 3, "shared": 4}
    assert job.stdout == "True True\n"
    assert sorted(names(timeline.slices())) == sorted(n for n in counts for _ in range(counts[n]))
    assert not any("unfinished" in event["args"] for event in timeline.slices())
    raised, suspended = timeline.marks()
    assert raised["name"] == "raised \\x00 \\udc80 é"
    assert not any(lies_in(suspended, event) for event in timeline.slices())
    first, second = timeline.slices("coroutine")
    assert second["start"] < first["end"]
    assert len({event["track"] for event in timeline.slices("shared")}) == 2


def test_the_module_does_nothing_untraced(tmp_path):
    text = EVERY_FORM + "    assert ct.range(use) is use and ct.step(use) is use\n"
    text += "    ct.start(), ct.step(), ct.reset(), ct.stop()\n"
    done = run(script(tmp_path, text), tmp_path, MODULE)
    assert (done.stdout, done.stderr, os.listdir(tmp_path)) == ("False False\n", "", ["job.py"])


def test_a_missing_probe_is_a_warning(tmp_path):
    env = MODULE | {"CLUSTERTRACE_PROBE": "/nowhere/probe.so"}
    done = run(script(tmp_path, "ct.step(); print(ct.is_traced())"), tmp_path, env)
    assert done.stdout == "False\n" and "check CLUSTERTRACE_PROBE" in done.stderr


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("ct.range(3)", "TypeError: a name must be a str"),
        ("ct.step(-2)", "ValueError: a step's number must be from 0"),
        ("ct.step(1.5)", "TypeError"),
        ("ct.load_report()", "TypeError: load_report() needs"),
        ("ct.load_report('-missing')", "ReportError: error: cannot "),
        ("ct.load_report('x', collector='/nowhere')", "ReportError: cannot run /nowhere"),
    ],
)
def test_wrong_use_fails_untraced_too(tmp_path, call, error):
    assert error in run(script(tmp_path, call), tmp_path, MODULE, check=False).stderr


def test_the_module_steers_the_capture(tmp_path):
    text = """
        @ct.step
        def train():
            ct.mark("trains")

        train()
        with ct.capture():
            train()
            ct.reset()
            train()
            with ct.step(7):
                pass
            ct.mark("between")
            ct.step()
        ct.mark("paused")
        ct.capture()(ct.mark)("decorated")
    """
    timeline = trace(tmp_path, script(tmp_path, text), env=MODULE, options=["--paused"]).timeline
    steps = timeline.slices(cat="user_annotation")
    assert names(steps) == ["step 2", "step 7", "step 8"]
    assert names(timeline.marks()) == ["trains", "between", "decorated"]
    assert [sum(lies_in(mark, step) for step in steps) for mark in timeline.marks()] == [1, 0, 0]


def test_top_shows_ranges_by_their_source_lines_and_the_module_loads_it(tmp_path):
    text = """\
        ct.record_source_lines()
        @ct.range("a")
        def work():
            with ct.range("b"):
                pass
        for _ in range(3):
            work()
    """
    job = trace(tmp_path, script(tmp_path, text), env=MODULE)
    text = """
        import json, pathlib
        path = pathlib.Path("cluster_trace.json.gz")
        top = ct.load_report(path, command="top", options=["--by", "line"])
        print(json.dumps([top["top"], ct.load_report(path)]))
    """
    top, report = json.loads(run(script(tmp_path, text), tmp_path, MODULE).stdout)
    lines = [(row["name"].rpartition("/")[2], row["calls"]) for row in top]
    assert lines == [("job.py(3): work", 3), ("job.py(5): work", 3)]
    assert report == job.report


def test_pip_builds_a_typed_wheel_of_this_version(tmp_path):
    if run([sys.executable, "-c", "import setuptools, wheel, pip"], check=False).returncode:
        pytest.skip("pip, setuptools or wheel is not installed")
    shutil.copytree(ROOT / "python", tmp_path / "source")
    offline = ["--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    run([sys.executable, "-m", "pip", "wheel", *offline, "./source"], tmp_path)
    version = run([COLLECTOR, "--version"]).stdout.split(" (")[0].split()[-1]
    with zipfile.ZipFile(tmp_path / f"clustertrace-{version}-py3-none-any.whl") as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "python/clustertrace").iterdir() if path.is_file())
    assert packed == {f"clustertrace/{path.name}" for path in files}
    assert "clustertrace/py.typed" in packed
