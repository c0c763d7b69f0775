"""The probe in containers that are older than the host that built it.

To run it under a real glibc 2.28, name one's root, such as conda-forge's sysroot_linux-64=2.28:
OLD_GLIBC_ROOT=PREFIX/x86_64-conda-linux-gnu/sysroot.
"""

import os
import re
from pathlib import Path

import pytest

from harness import BUILD, PROGRAMS, ROOT, need, need_program, run, trace

PROBE = BUILD / "lib/libclustertrace_probe.so"

pytestmark = pytest.mark.unsanitized("its runtime needs the glibc of this host")


def test_the_probe_needs_nothing_newer_than_glibc_2_28():
    objdump = need_program("objdump")
    headers = run([objdump, "-p", PROBE]).stdout
    symbols = run([objdump, "-T", PROBE]).stdout.splitlines()
    versions = set(re.findall(r"GLIBC_(\S+)", headers))
    too_new = {
        version
        for version in versions
        if not version[0].isdigit() or [int(part) for part in version.split(".")] > [2, 28]
    }
    culprits = [line for line in symbols if any(version in line for version in too_new)]

    assert versions
    assert not too_new, f"avoid these, or define them in base/old_glibc/functions.c: {culprits}"
    needed = set(re.findall(r"NEEDED +(\S+)", headers))
    assert needed <= {"libc.so.6", "libpthread.so.0", "libdl.so.2", "libm.so.6"}
    assert "PATH" not in headers


def cached(name):
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


@pytest.fixture
def old_cc(tmp_path):
    """Builds a program or library that the old glibc's own loader runs."""
    if "OLD_GLIBC_ROOT" not in os.environ:
        pytest.skip("OLD_GLIBC_ROOT is not set")
    root = Path(os.environ["OLD_GLIBC_ROOT"])
    loader = next(root.rglob("ld-2.28.so"))
    startup = next(root.rglob("crt1.o")).parent

    def compile_it(name, *words):
        places = [f"--sysroot={root}", f"-B{startup}", f"-L{startup}", f"-L{loader.parent}"]
        headers = [
            f"-I{ROOT}",
            *(f"-idirafter{cached(n)}" for n in ("NVTX_INCLUDE", "CUPTI_INCLUDE")),
        ]
        linking = (
            f"-Wl,--dynamic-linker={loader},--disable-new-dtags,-rpath={loader.parent}:{tmp_path}"
        )
        run(
            ["cc", "-D_GNU_SOURCE", "-fPIC", *places, *headers, linking, "-o", name, *words],
            tmp_path,
        )
        return tmp_path / name

    return compile_it


def assert_runs_on_the_old_glibc(program):
    listing = run([program], env={"LD_TRACE_LOADED_OBJECTS": 1, "LD_PRELOAD": PROBE}).stdout
    found = re.findall(r"lib(?:c|pthread|dl)\.so\.\d => (\S+)", listing)

    assert sorted(Path(path).resolve().name for path in found) == [
        f"lib{name}-2.28.so" for name in ("c", "dl", "pthread")
    ]


@pytest.mark.parametrize("sources", ["nvtx", "nvtx,mpi"], ids=["opened", "preloaded"])
def test_ranges_of_threads_are_recorded_under_glibc_2_28(old_cc, tmp_path, sources):
    need(PROGRAMS / "nvtx_cases")
    files = [ROOT / "tests/programs" / name for name in ("nvtx_cases.c", "nvtx_module.c")]
    program = old_cc("ranges", *files, "-pthread", "-ldl")

    done = trace(
        tmp_path, [program, "across_threads"], env={"LD_BIND_NOW": 1}, options=["-t", sources]
    )

    assert_runs_on_the_old_glibc(program)
    assert {event["name"] for event in done.timeline.slices()} == {
        "handed over",
        "kept",
        "in the thread",
    }


def test_kernels_are_recorded_under_glibc_2_28(old_cc, tmp_path):
    need(PROGRAMS / "gpu_work")
    gpu, libraries = (
        ROOT / "tests/fakes/gpu",
        ["-pthread", "-ldl", f"-idirafter{cached('CUDA_INCLUDE')}"],
    )
    driver = old_cc("libcuda.so.1", "-shared", gpu / "libcuda.c", *libraries)
    cupti = old_cc(
        "libcupti.so.13",
        "-shared",
        "-DSTANDIN_MAJOR=13",
        f"-I{BUILD / 'tests/fakes/gpu'}",
        gpu / "libcupti.c",
        gpu / "queue.c",
        *libraries,
    )
    program = old_cc("work", gpu / "gpu_work.c", driver, *libraries)

    done = trace(
        tmp_path,
        [program, "kernels"],
        env={"LD_BIND_NOW": 1, "CLUSTERTRACE_CUPTI": cupti, "CUDA_VISIBLE_DEVICES": "0,1,2"},
    )

    assert_runs_on_the_old_glibc(program)
    assert "saxpy(int, float, float*, float*)" in {
        e["name"] for e in done.timeline.slices(cat="kernel")
    }
