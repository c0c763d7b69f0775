"""Profiles twice with the real torch.profiler, on the stand-in GPU, and prints the kernels that
each profile got. tests/fakes/gpu/torch_runtime.c must be preloaded."""

import ctypes

import torch
from torch.profiler import ProfilerActivity, profile, schedule

launch = ctypes.CDLL(None).launch_kernel
assert torch.cuda.is_available()
# It would make a context, which only a real driver can.
torch.cuda.synchronize = lambda device=None: None


def print_kernels(profiler):
    on_gpu = torch.autograd.DeviceType.CUDA
    print(*[event.name for event in profiler.events() if event.device_type == on_gpu])


BOTH = [ProfilerActivity.CPU, ProfilerActivity.CUDA]

launch(b"before")
with profile(activities=BOTH) as first:
    torch.ones(3).add_(1)
    launch(b"first")
print_kernels(first)
launch(b"between")

steps = schedule(wait=1, warmup=1, active=1, repeat=1)
with profile(activities=BOTH, schedule=steps, on_trace_ready=print_kernels) as second:
    for name in b"waiting", b"warming", b"second", b"after":
        launch(name)
        second.step()
