"""A PyTorch job on Gloo whose layers sleep for as long as planRANK.json says.

real_jobs.py writes those. mpirun only starts the ranks, which it does much sooner than torchrun.
"""

import gc
import importlib
import io
import json
import os
import select
import signal
import time
from pathlib import Path
from typing import Any

# The imports are most of this job's time, and are faster without collections.
gc.disable()
torch: Any = importlib.import_module("torch")
dist, nn = torch.distributed, torch.nn
Module: Any = nn.Module

RANK = int(os.environ["OMPI_COMM_WORLD_RANK"])
PLAN = json.loads(Path(f"plan{RANK}.json").read_text())
WIDTH = 32
SHAPE = 8, WIDTH


class Progress:
    """Where the job is, and its process groups."""

    step = 0
    microbatch = 0
    groups: dict[str, Any] = {}


def sleep_us(length_us: float) -> None:
    """time.sleep() would take longer on a test node, whose clock is ahead of the kernel's."""
    select.select([], [], [], length_us / 1e6)


def note_time(name: str) -> None:
    with open(name, "a") as file:
        print(time.monotonic(), file=file)


class SlowGarbage:
    """Only the garbage collector can free it, and that takes long."""

    def __init__(self, length_us: float) -> None:
        self.length_us, self.cycle = length_us, self

    def __del__(self) -> None:
        sleep_us(self.length_us)


class SlowDisk(io.BytesIO):
    length_us = 0.0

    def write(self, data: Any) -> int:
        if not self.tell():
            sleep_us(self.length_us)
        return super().write(data)


def stop(how: str) -> None:
    note_time("stopped.txt")
    if how == "signal":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "exception":
        raise torch.OutOfMemoryError("CUDA out of memory")
    time.sleep(3600)


def pause(place: str) -> None:
    if Progress.microbatch:
        return
    for name, length_us in PLAN["pauses"][Progress.step][place]:
        if length_us is None:
            stop(PLAN["stop"])
        elif name == "garbage collection":
            SlowGarbage(length_us)
            gc.collect()
        elif name == "torch.save":
            disk = SlowDisk()
            disk.length_us = length_us
            torch.save({"step": Progress.step}, disk)
        elif name:
            with torch.profiler.record_function(name):
                sleep_us(length_us)
        else:
            sleep_us(length_us)


def exchange(name: str) -> None:
    if group := Progress.groups.get(name):
        if name == "ep":
            dist.all_to_all_single(torch.empty(SHAPE), torch.zeros(SHAPE), group=group)
        else:
            dist.all_reduce(torch.zeros(SHAPE), group=group)


class Samples:
    def __len__(self) -> int:
        return len(PLAN["kernels"]) * len(PLAN["kernels"][0])

    def __getitem__(self, index: int) -> Any:
        pause("input")
        return torch.ones(SHAPE)


class Block(Module):  # type: ignore[misc]
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number, self.linear = number, nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Any) -> Any:
        times = PLAN["kernels"][Progress.step][Progress.microbatch][self.number]
        attention_us, product_us, gradient_us = times

        def backward(_: Any) -> None:
            sleep_us(gradient_us)
            exchange("ep")
            exchange("tp")

        pause(f"layer {self.number}")
        sleep_us(attention_us)
        exchange("ep")
        sleep_us(product_us)
        exchange("ep")
        exchange("tp")
        y = self.linear(x)
        y.register_hook(backward)
        return y.tanh()


class Model(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        blocks = {str(layer): Block(number) for number, layer in enumerate(PLAN["layers"])}
        self.layers = nn.ModuleDict(blocks)

    def forward(self, x: Any) -> Any:
        for block in self.layers.values():
            x = block(x)
        return x


def build_model() -> Any:
    names = "pp", "dp", "tp"
    mesh = dist.device_mesh.init_device_mesh("cpu", tuple(PLAN["mesh"]), mesh_dim_names=names)
    Progress.groups = {name: mesh.get_group(name) for name in names if mesh[name].size() > 1}
    if PLAN["experts"] > 1:
        Progress.groups["ep"] = dist.new_subgroups(PLAN["experts"], group_desc="ep")[0]
    model = Model()
    if PLAN["is_sharded"]:
        fully_shard = importlib.import_module("torch.distributed.fsdp").fully_shard
        for module in *model.layers.values(), model:
            fully_shard(module, mesh=mesh["dp"])
    elif "pp" not in Progress.groups:
        return nn.parallel.DistributedDataParallel(model, process_group=Progress.groups["dp"])
    return model


def received_from(peer: int) -> Any:
    tensor = torch.empty(SHAPE)
    dist.recv(tensor, peer)
    return tensor


def run_passes(model: Any, batches: Any) -> None:
    before, after = PLAN["neighbours"]
    passes, sends = {}, []
    for direction, microbatch in PLAN["schedule"]:
        Progress.microbatch = microbatch
        if direction > 0:
            x = next(batches) if before is None else received_from(before).requires_grad_()
            y = model(x)
            passes[microbatch] = x, y
            if after is not None:
                sends.append(dist.isend(y.detach(), after))
        else:
            x, y = passes.pop(microbatch)
            y.backward(torch.ones(SHAPE) if after is None else received_from(after))
            if before is not None:
                sends.append(dist.isend(x.grad, before))
    Progress.microbatch = 0
    for send in sends:
        send.wait()


def main() -> None:
    size = int(os.environ["OMPI_COMM_WORLD_SIZE"])
    dist.init_process_group("gloo", "tcp://node1:29500", rank=RANK, world_size=size)
    model = build_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = iter(torch.utils.data.DataLoader(Samples(), batch_size=None))
    payload = torch.zeros(PLAN["payload_bytes"] // 4)
    # A collection then takes only the time that was planted.
    gc.freeze()
    gc.enable()
    dist.barrier()
    for step in range(len(PLAN["kernels"])):
        Progress.step = step
        run_passes(model, batches)
        if "pp" in Progress.groups:
            exchange("dp")
        dist.all_reduce(payload)
        if RANK == 0:
            note_time("step_ends.txt")
        optimizer.step()
        optimizer.zero_grad()
        pause("end")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
