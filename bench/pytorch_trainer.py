"""usage: pytorch_trainer.py small|gpt2 cpu|cuda STEPS [--profile]

Trains a model so small that nearly all of its step is Python, dispatch and, on a GPU, launches. For
each line of its input it makes STEPS steps. It then prints the nanoseconds that they took, and a
digest of their losses and of the last gradients.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

torch: Any = importlib.import_module("torch")


def small(device: str) -> tuple[Any, Callable[[], Any]]:
    layers = [each for _ in range(20) for each in (torch.nn.Linear(16, 16), torch.nn.Tanh())]
    model, batch = torch.nn.Sequential(*layers).to(device), torch.ones(8, 16, device=device)
    return model, lambda: model(batch).sum()


def gpt2(device: str) -> tuple[Any, Callable[[], Any]]:
    transformers: Any = importlib.import_module("transformers")
    config = transformers.GPT2Config(vocab_size=256, n_positions=16, n_embd=32, n_layer=4, n_head=2)
    model = transformers.GPT2LMHeadModel(config).to(device)
    tokens = torch.randint(256, (2, 16), device=device)
    return model, lambda: model(input_ids=tokens, labels=tokens).loss


def main(name: str, device: str, steps: int, profiles: bool) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, compute_loss = {"small": small, "gpt2": gpt2}[name](device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for _ in sys.stdin:
        losses = []
        # The profiler's start, and its gathering at the end, are not timed.
        with torch.profiler.profile() if profiles else contextlib.nullcontext():
            start_ns = time.perf_counter_ns()
            for _ in range(steps):
                optimizer.zero_grad()
                loss = compute_loss()
                loss.backward()
                optimizer.step()
                losses.append(loss.detach())
            if device == "cuda":
                torch.cuda.synchronize()
            took_ns = time.perf_counter_ns() - start_ns
        results = [*losses, *(each.grad for each in model.parameters())]
        values = torch.cat([each.flatten() for each in results]).cpu().numpy()
        print(took_ns, hashlib.sha256(values.tobytes()).hexdigest(), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), "--profile" in sys.argv)
