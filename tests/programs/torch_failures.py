"""Jobs that end with an exception, for test_exceptions.py. The first argument names the case."""

import contextlib
import os
import signal
import sys
import time

import torch
import torch.distributed as dist


def join(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/rendezvous", rank=rank, world_size=2)
    dist.barrier()


def fail_after_the_peer(rank):
    """Rank 1 closes its group, and raises only once rank 0 has an error of its own."""
    join(rank)
    if rank == 0:
        try:
            dist.barrier()
        finally:
            open("peer failed", "w").close()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    dist.destroy_process_group()
    while not os.path.exists("peer failed"):
        time.sleep(0.01)
    time.sleep(0.2)
    raise torch.OutOfMemoryError("out of memory.\nTried to allocate 2 GiB")


def spawn():
    with contextlib.suppress(torch.multiprocessing.ProcessRaisedException):
        torch.multiprocessing.start_processes(fail_after_the_peer, nprocs=2, start_method="fork")
    sys.exit(1)


def own_hook():
    """A child fails without harm. Then the job does, under a hook that calls no other."""
    child = torch.multiprocessing.get_context("fork").Process(target=int, args=["child"])
    child.start()
    child.join()
    sys.excepthook = lambda kind, error, _: print("hook:", error, file=sys.stderr)
    raise KeyError("shard")


globals()[sys.argv[1]]()
