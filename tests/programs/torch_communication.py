"""Communicates over Gloo in every way that --pytorch records. The argument names one of JOBS.

The ranks are forked, so that PyTorch is imported only once.
"""

import contextlib
import os
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.profiler import record_function

DELAY_S = 0.5


def messages(rank):
    after, before = (rank + 1) % 4, (rank - 1) % 4
    received = torch.empty(3)
    ring = [
        dist.P2POp(dist.isend, torch.full((3,), float(rank)), after),
        dist.P2POp(dist.irecv, received, before),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert received[0] == before
    # Rank 0 takes a message of each other rank as they come, and then a second one by its source.
    for _ in range(2 if rank else 0):
        dist.send(torch.ones(5), 0, tag=7)
        dist.barrier()
    if rank == 0:
        assert {dist.recv(torch.empty(5), tag=7) for _ in range(3)} == {1, 2, 3}
        dist.barrier()
        for source in 1, 2, 3:
            dist.recv(torch.empty(5), source, tag=7)
        dist.barrier()


def newer_calls(rank):
    """Functional messages, here on a group that is split from another."""
    print("newer calls", flush=True)
    half = dist.split_group(split_ranks=[[0, 1, 2], [3]], group_desc="split")
    if rank == 0:
        functional.wait_tensor(
            torch.ops._c10d_functional.isend(torch.ones(2), 2, 9, half.group_name)
        )
    elif rank == 2:
        dist.recv(torch.empty(2), 0, group=half, tag=9)
    if rank < 3:
        dist.all_reduce(torch.ones(21), group=half)


def late_partner(rank, group):
    """Rank 1 comes late twice. Rank 0 first waits for it, and then works meanwhile."""
    with record_function("waits"):
        come_late(rank, "first")
        result = functional.all_reduce(torch.ones(11), "sum", group)
        Path("first").touch()
        assert (result + 1)[0] == 3
    with record_function("overlaps"):
        come_late(rank, "second")
        work = dist.all_reduce(torch.ones(13), group=group, async_op=True)
        Path("second").touch()
        while not work.is_completed():
            time.sleep(0.01)
        work.wait()


def come_late(rank, name):
    if rank == 1:
        wait_for_file(name)
        time.sleep(DELAY_S)


def wait_for_file(name):
    while not Path(name).exists():
        time.sleep(0.01)


def works(rank):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    init_device_mesh("cpu", (4,), mesh_dim_names=("pp",))
    ends = dist.new_group([0, 3], group_desc="EMBEDDING_GROUP")
    messages(rank)
    dist.monitored_barrier()
    if hasattr(functional, "isend_inplace"):
        newer_calls(rank)

    @torch.compile(backend="aot_eager", fullgraph=True)
    def gather(tensor):
        return functional.all_gather_tensor(tensor, 0, mesh["dp"].get_group()) * 2

    assert gather(torch.ones(17)).sum() == 68
    assert functional.reduce_scatter_tensor(torch.ones(38), "sum", 0, mesh["tp"]).sum() == 38
    if rank in (0, 3):
        dist.broadcast(torch.ones(9), 3, group=ends)
    if rank < 2:
        late_partner(rank, mesh["tp"].get_group())
    model = nn.parallel.DistributedDataParallel(nn.BatchNorm1d(2))
    with model.join():
        for _ in range(2 if rank else 3):
            model(torch.ones(2, 2)).sum().backward()
    dist.barrier()


def hangs(rank):
    """Each other rank waits for rank 1 in its own way, until that gives up."""
    pairs = {other: dist.new_group([1, other]) for other in (0, 2, 3, 4)}
    if rank in (0, 1):
        model = nn.parallel.DistributedDataParallel(nn.Linear(2, 2), process_group=pairs[0])
    dist.barrier()
    if rank == 0:
        model(torch.ones(2)).sum().backward()
    elif rank == 1:
        wait_for_file("enough")
    elif rank == 2:
        functional.all_reduce(torch.ones(2), "sum", pairs[2]).sum()
    elif rank == 3:
        dist.irecv(torch.empty(2), 1, group=pairs[3]).wait()
    else:
        dist.irecv(torch.empty(2), group=pairs[4]).wait(timedelta(seconds=4))


def mismatches(rank):
    """Gloo aborts a rank that gets more than it expects, and that is not rank 1."""
    dist.barrier()
    dist.all_reduce(torch.ones(3000 if rank == 1 else 3))


def listens(rank):
    """A thread of rank 0 waits throughout the steps, for a message that comes after them."""
    listener = threading.Thread(target=dist.recv, args=(torch.empty(1), 1))
    if rank == 0:
        listener.start()
    model = nn.Linear(2, 2)
    for _ in range(6):
        model(torch.ones(2))
        time.sleep(0.02)
    if rank == 0:
        listener.join()
    else:
        time.sleep(0.5)
        dist.send(torch.ones(1), 0)


def switches(rank):
    """Gloo's thread and the main thread race to end each all-reduce, and often lose the GIL."""
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    sys.setswitchinterval(1e-5)
    for _ in range(3000):
        model(torch.ones(4)).sum().backward()
        optimizer.step()


def main(rank, job, size):
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", init_method=f"file://{Path.cwd()}/store", rank=rank, world_size=size
    )
    with contextlib.suppress(() if job in SUCCEEDING else RuntimeError):
        job(rank)
    os._exit(int(job not in SUCCEEDING))


SUCCEEDING = works, listens, switches
JOBS = {
    "works": (works, 4),
    "hangs": (hangs, 5),
    "listens": (listens, 2),
    "mismatches": (mismatches, 3),
    "switches": (switches, 2),
}

if __name__ == "__main__":
    job, size = JOBS[sys.argv[1]]
    if job in (works, hangs):
        import torch._dynamo  # once, before the ranks are forked
    context = torch.multiprocessing.get_context("fork")
    ranks = [context.Process(target=main, args=(rank, job, size)) for rank in range(size)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(job in SUCCEEDING and any(process.exitcode for process in ranks))
