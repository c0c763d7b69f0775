"""Training loops of several shapes, by name. Each prints its weights, which tracing must keep."""

import contextlib
import copy
import os
import pickle
import pickletools
import signal
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.profiler import record_function

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def network():
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 16))
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def loss_of(model):
    return model(torch.ones(8, 16)).square().mean()


def train(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()


@case
def accumulation():
    model, optimizer = network()
    with record_function("epoch"):
        for _ in range(3):
            for _ in range(4):
                loss_of(model).backward()
            optimizer.step()
            with torch.no_grad():
                loss_of(model)
    return model


@case
def two_optimizers():
    (first, one), (second, other) = network(), network()
    for _ in range(3):
        train(first, one, 1)
        train(second, other, 1)
    return first


@case
def idle_optimizer():
    (model, optimizer), _unused = network(), network()
    train(model, optimizer, 3)
    return model


@case
def closure():
    model, _ = network()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)

    def evaluate():
        optimizer.zero_grad()
        loss = loss_of(model)
        loss.backward()
        return loss

    for _ in range(3):
        optimizer.step(evaluate)
    return model


@case
def skipped_update():
    model, optimizer = network()
    scaler = torch.amp.GradScaler("cpu")
    for factor in 1, float("inf"), 1:
        optimizer.zero_grad()
        scaler.scale(loss_of(model) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    return model


@case
def compiled():
    graphs = []

    def backend(graph, inputs):
        graphs.append([str(node.op) for node in graph.graph.nodes])
        return graph.forward

    class Labelled(nn.Module):
        def forward(self, values):
            with record_function("inside the graph"):
                return values.sin()

    model, optimizer = network()
    model.append(Labelled())
    train(torch.compile(model, backend=backend, fullgraph=True), optimizer, 1)
    whole_step = torch.compile(lambda: train(model, optimizer, 1), backend=backend)
    whole_step()
    whole_step()
    print(graphs)
    return model


def labelled(values):
    with record_function("scripted"):
        return values + 1


@case
def transformed():
    script = getattr(torch.jit, "script", lambda unchanged: unchanged)  # gone from recent versions
    model, optimizer = network()
    if hasattr(torch.jit, "trace"):
        torch.jit.trace(nn.Linear(2, 2), torch.ones(2))
    train(model, optimizer, 1)
    # Not its length: a pickled tensor holds its address, whose digits vary from run to run.
    pickled = pickletools.genops(pickle.dumps(copy.deepcopy(model)))
    print([operation.name for operation, _, _ in pickled], script(labelled)(torch.ones(1)))
    train(script(model), optimizer, 1)
    train(torch.fx.symbolic_trace(model), optimizer, 1)
    return model


@case
def profiled():
    model, optimizer = network()
    train(model, optimizer, 1)
    with torch.profiler.profile(schedule=lambda _: torch.profiler.ProfilerAction.RECORD) as profile:
        train(model, optimizer, 1)
        profile.step()
    print([event.count for event in profile.key_averages() if event.key == "aten::addmm"])
    train(model, optimizer, 1)
    return model


@case
def faulty():
    class Secretive(nn.ReLU):
        def parameters(self, recurse=True):
            raise OSError("no parameters for you")

    def on_alarm(number, frame):
        raise TimeoutError

    class Interrupted(nn.Module):
        """The signal comes while the hooks look at it, or else as it runs."""

        def forward(self, *_):
            signal.raise_signal(signal.SIGALRM)

        def parameters(self, recurse=True):
            if not hasattr(self, "was_asked"):
                self.was_asked, self.forward = True, lambda: None
                signal.raise_signal(signal.SIGALRM)
            return []

    model, optimizer = network()
    model[1] = Secretive()
    signal.signal(signal.SIGALRM, on_alarm)
    try:
        Interrupted()()
    except TimeoutError:
        print("interrupted")
    with contextlib.suppress(RuntimeError):
        model(torch.ones(3))
    train(model, optimizer, 3)
    return model


@case
def inference():
    """A transform, a model that is called through a subclass, and a loss. It has no optimizer."""

    class Typed(nn.Linear):
        def __call__(self, values):
            return super().__call__(values)

    transform, model, loss = nn.Tanh(), Typed(4, 4), nn.MSELoss()
    with torch.inference_mode():
        for size in range(1, 6):
            values = transform(torch.ones(size, 4))
            loss(model(values), values)
    return model


@case
def language():
    """Step N has two micro-batches, each of 3 sequences of N + 1 tokens. It mostly sleeps."""

    class Model(nn.Embedding):
        def forward(self, mask, input_ids):
            time.sleep(0.02)
            return super().forward(input_ids).sum(1) @ mask

    model, loss = Model(10, 4), nn.MSELoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for length in range(1, 7):
        for _ in range(2):
            tokens = torch.ones(3, length, dtype=torch.long)
            loss(model(mask=torch.ones(4, 4), input_ids=tokens), torch.ones(3, 4)).backward()
        optimizer.step()
    return model


@case
def unreadable_shapes():
    """Symbolic shapes in step 0, and jagged ones in step 1, within ranges of the script's own."""
    model, optimizer = network()
    compiled = torch.compile(model, backend="aot_eager")
    for step in range(4):
        loss = loss_of(model)
        with torch.cuda.nvtx.range("outer"):
            if step == 0:
                loss += compiled(torch.ones(2, 16)).sum() + compiled(torch.ones(3, 16)).sum()
            else:
                parts = [torch.ones(2, 16), torch.ones(3, 16)]
                loss += model(torch.nested.nested_tensor(parts, layout=torch.jagged)).values().sum()
            loss.backward()
            optimizer.step()
            mark("last")
    return model


def spawned_rank(rank, path):
    if os.environ.get("WITHOUT_GROUP_HOOKS"):
        hooks = sys.modules["_clustertrace_hooks.collectives"]
        if hooks.has_own_hooks():
            hooks.has_own_hooks = lambda: False
            sys.modules["_clustertrace_hooks.collectives_unhooked"].hook_calls()
    torch.manual_seed(0)
    dist.init_process_group("gloo", init_method=f"file://{path}", rank=rank, world_size=3)
    pair = dist.new_group([1, 2])
    model, optimizer = network()
    parallel = nn.parallel.DistributedDataParallel(model)
    for _ in range(3):
        with parallel.no_sync():
            loss_of(parallel).backward()
        (loss_of(parallel) * (rank + 1)).backward()
        optimizer.step()
    dist.all_gather([torch.empty(5) for _ in range(3)], torch.ones(5))
    dist.all_reduce(torch.ones(7), async_op=True).wait()
    if rank:
        dist.broadcast(torch.ones(9), src=2, group=pair)
    dist.barrier()
    # The groups are left to outlive Python, as in many scripts.
    if rank == 0:
        show(model)


@case
def spawned():
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(spawned_rank, (f"{folder}/store",), nprocs=3)


def mark(name):
    with record_function(f"case {name}"):
        pass


def show(model):
    print([each.double().sum().item().hex() for each in model.parameters()], flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:]:
        torch.manual_seed(0)
        mark(name)
        result = CASES[name]()
        mark(name)
        if result is not None:
            show(result)
