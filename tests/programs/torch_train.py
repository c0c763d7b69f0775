"""An ordinary training script for torchrun, which knows nothing of clustertrace."""

import argparse
import gc
import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset):
    def __init__(self, count, delay_s):
        self.count, self.delay_s = count, delay_s

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(self.delay_s)
        return torch.full((16,), index / self.count), index % 4


def parse():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batches", type=int, default=6)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--start-method", default="fork")
    parser.add_argument("--slow-rank", type=int)
    parser.add_argument("--delay", type=float, default=0.1, help="of each sample of the slow rank")
    parser.add_argument("--kill-rank", type=int, help="dies in its fourth step, the first time")
    parser.add_argument("--until", type=Path, help="train on until this file exists")
    return parser.parse_args()


def join():
    """The launcher's store outlives a restart, and would give Gloo the addresses of the dead."""
    store, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(str(Path("killed").exists()), store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    return rank


def is_told_to_end(path):
    told = torch.tensor(int(path.exists()))
    dist.all_reduce(told)
    return bool(told)


def main(options):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rank = join()
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
    model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = DataLoader(
        Samples(4 * options.batches, options.delay if rank == options.slow_rank else 0),
        batch_size=4,
        num_workers=options.workers,
        multiprocessing_context=options.start_method if options.workers else None,
    )
    for _ in range(options.epochs):
        for number, (inputs, labels) in enumerate(loader):
            optimizer.zero_grad()
            outputs = model(inputs)
            with torch.profiler.record_function("loss"):
                loss = nn.functional.cross_entropy(outputs, labels)
            loss.backward()
            if rank == options.kill_rank and number == 3 and not Path("killed").exists():
                Path("killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            optimizer.step()
        gc.collect(0)
        Path(f"training.{rank}").touch()
        if options.until and is_told_to_end(options.until):
            break
    with torch.no_grad():
        model(torch.ones(1, 16))
    dist.barrier()
    if rank == 0:
        print("weights", sum(each.double().sum().item() for each in model.parameters()).hex())
    dist.destroy_process_group()


if __name__ == "__main__":
    main(parse())
