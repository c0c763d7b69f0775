"""Trains a tiny model with DistributedDataParallel over Gloo, under torch.profiler.

usage: torch_ddp.py FOLDER STEPS PAUSE_S [GROWTH_S], once for each rank, with torchrun's
variables set.

Beside its trace each rank leaves RANK.clock.json: its own Unix time and the true one at two
instants, which on the test cluster differ.
"""

import ctypes
import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn, profiler


def true_time_ns():
    """libc's own function, which no preloaded library replaces."""
    reading = (ctypes.c_long * 2)()
    ctypes.CDLL("libc.so.6").clock_gettime(time.CLOCK_REALTIME, reading)
    return reading[0] * 10**9 + reading[1]


def clock_pair():
    readings = [(time.time_ns(), true_time_ns(), time.time_ns()) for _ in range(50)]
    before, true, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return {"own_ns": (before + after) // 2, "true_ns": true}


def main(folder, steps, pause_s, growth_s=0):
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(nn.Linear(64, 64, bias=False))
    pairs = [clock_pair()]
    with profiler.profile(
        schedule=profiler.schedule(wait=1, warmup=1, active=steps, repeat=1),
        record_shapes=True,
        on_trace_ready=profiler.tensorboard_trace_handler(folder, use_gzip=True),
    ) as profile:
        for step in range(steps + 2):
            loss = model(torch.ones(8, 64)).sum()
            loss.backward()
            dist.all_reduce(loss.detach())
            time.sleep(pause_s + step * growth_s)
            profile.step()
    pairs.append(clock_pair())
    Path(folder, f"{dist.get_rank()}.clock.json").write_text(json.dumps(pairs))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), *map(float, sys.argv[3:]))
