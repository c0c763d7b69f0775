"""Finds the GPUs, and the libraries that the workloads need."""

from __future__ import annotations

import ctypes.util
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Sequence

from selfcheck.runner import Command, Runner
from selfcheck.trace import Json, Run
from selfcheck.verdict import Failed, Skipped

WORKLOADS = Path(__file__).resolve().parent / "workloads"
CUDA_WORK = WORKLOADS / "cuda_work"
CUPTI_WORK = WORKLOADS / "cupti_work"
NCCL_WORK = WORKLOADS / "nccl_work"


@dataclass
class Machine:
    gpus: list[Json]
    cupti: str | None
    nccl: str | None
    # For the compiled workloads. PyTorch brings its own CUPTI, which the probe must find unaided.
    cuda_env: dict[str, str]
    soak_s: int
    # On "cpu" the PyTorch scenarios show only that they run.
    torch_device: str = "cuda"
    # Why two NCCL ranks cannot share one GPU. Empty if they can, and None until that was tried.
    sharing_obstacle: str | None = None

    def need_two_gpus(self) -> None:
        if len(self.gpus) < 2:
            raise Skipped("needs two GPUs")

    def gpu_selectors(self) -> list[str]:
        """What names each GPU in CUDA_VISIBLE_DEVICES."""
        given = os.environ.get("CUDA_VISIBLE_DEVICES")
        selectors = given.split(",") if given else [str(i) for i in range(len(self.gpus))]
        return selectors[: len(self.gpus)]


# What a scenario does. Its checks get the result.
Perform = Callable[[Machine, Runner], Run]


def python_workload(name: str, *arguments: str) -> Command:
    start = (
        f"import sys; sys.path.insert(0, {str(WORKLOADS.parent.parent)!r}); "
        f"from selfcheck.workloads.{name} import main; main(*sys.argv[1:])"
    )
    return [sys.executable, "-B", "-c", start, *arguments]


def toolkit_folders() -> list[Path]:
    """Where the probe looks by itself."""
    roots = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    roots += ["/usr/local/cuda", "/opt/cuda"]
    folders = ("lib64", "extras/CUPTI/lib64", "lib")
    return [Path(root, folder) for root in roots if root for folder in folders]


def package_folders() -> list[Path]:
    """Of NVIDIA's wheels and of a conda environment."""
    wheels = [folder for root in sys.path for folder in sorted(Path(root).glob("nvidia/*/lib"))]
    return [*wheels, Path(sys.prefix, "lib")]


def first_file(folders: Sequence[Path], names: Sequence[str]) -> str | None:
    paths = (folder / name for name in names for folder in folders)
    return next((str(path.absolute()) for path in paths if os.path.isfile(path)), None)


def find_cupti(driver: int) -> tuple[str | None, dict[str, str]]:
    """Returns the library, and the variables without which the probe would miss it."""
    given = os.environ.get("CLUSTERTRACE_CUPTI")
    if given:
        return given, {}
    # A CUPTI that is newer than the driver fails.
    for name in (f"libcupti.so.{major}" for major in (13, 12) if major <= driver // 1000):
        if path := first_file(toolkit_folders(), [name]):
            return path, {}
        if path := first_file(package_folders(), [name]):
            return path, {"CLUSTERTRACE_CUPTI": path}
    return ctypes.util.find_library("cupti"), {}


def find_nccl() -> str | None:
    """PyTorch's comes first, since that is the one which training uses."""
    folders = [*package_folders(), *toolkit_folders()]
    return first_file(folders, ["libnccl.so.2"]) or ctypes.util.find_library("nccl")


def survey(runner: Runner, nccl: str | None, soak_s: int) -> Machine:
    """Raises Skipped if nothing can be checked here, and Failed if clustertrace does not start."""
    try:
        runner.execute("version", [runner.programs / "gpuagent", "--version"])
    except Failed as error:
        raise Failed(
            f"gpuagent does not start ({error}); if this system is older than the one that built "
            "it, build it or its bundle on one that is as old"
        ) from error
    if not CUDA_WORK.exists():
        raise Skipped("this build has no workloads; build it again with nvcc of CUDA 12 or later")
    try:
        gpus = runner.untraced([CUDA_WORK, "devices"]).told("device")
    except Skipped as error:
        raise Skipped(f"no usable GPU: {error}; check nvidia-smi") from error
    cupti, cuda_env = find_cupti(gpus[0]["driver"])
    return Machine(gpus, cupti, nccl or find_nccl(), cuda_env, soak_s)
