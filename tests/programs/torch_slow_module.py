"""Ten steps on two ranks. A batch takes 30 ms to load, and rank 1's module "1" takes 200 ms."""

import os
import time

import torch
import torch.distributed as dist
from torch import nn


class Sleep(nn.Module):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def forward(self, x):
        time.sleep(self.seconds)
        return x


def collate(samples):
    time.sleep(0.03)
    return torch.stack(samples)


def train(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/rendezvous", rank=rank, world_size=2)
    model = nn.Sequential(Sleep(0.01), Sleep(0.2 if rank == 1 else 0.01), nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    dist.barrier()
    for x in torch.utils.data.DataLoader(torch.ones(10, 4), collate_fn=collate):
        model(x).sum().backward()
        dist.all_reduce(model[2].weight.grad)
        optimizer.step()
    # This would pass for the cause, if it lay in a step.
    with torch.profiler.record_function("afterwards"):
        time.sleep(1.2 * rank)
    dist.destroy_process_group()


torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
