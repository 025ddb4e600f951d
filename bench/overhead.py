#!/usr/bin/env python3
"""Time calls whose kernels do next to nothing, so that only the cost of a call is left.

The contenders take turns in one process, since no such kernel wakes a thread. A figure is the best
round's mean. compare.py gives the time of a first call.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import timeit
import types
from collections.abc import Callable
from typing import Any

from workers import keep_freed_memory, require_fair_inductor, worker_environment

ADD = """
func.func @main(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  %sum = arith.addf %x, %y : tensor<8xf32>
  return %sum : tensor<8xf32>
}"""
ROUNDS, SECONDS = 40, 0.01


def add_pairs(*tensors: Any) -> list[Any]:
    return [x + y for x, y in zip(tensors[::2], tensors[1::2], strict=True)]


def microseconds(calls: list[Callable[[], Any]]) -> list[float]:
    for call in calls:
        call()
    counts = [int(SECONDS * 20 / timeit.timeit(call, number=20)) + 1 for call in calls]
    rounds = [
        [timeit.timeit(call, number=n) / n for call, n in zip(calls, counts, strict=True)]
        for _ in range(ROUNDS)
    ]
    return [min(seconds) * 1e6 for seconds in zip(*rounds, strict=True)]


def time_program() -> None:
    import fusec
    import torch

    program = fusec.compile(ADD)
    x, y = torch.randn(8), torch.randn(8)
    a, b = x.numpy(), y.numpy()
    arrays, tensors = microseconds([lambda: program(a, b), lambda: program(x, y)])
    print("| `program(x, y)` on | microseconds |\n|---|---:|")
    print(f"| NumPy arrays | {arrays:.2f} |\n| PyTorch tensors | {tensors:.2f} |")


def time_backends() -> None:
    import torch

    def call_of(backend: str, inputs: list[torch.Tensor]) -> Callable[[], Any]:
        # Dynamo keeps compilations with the code, and would try the other backend's first.
        own = types.FunctionType(add_pairs.__code__.replace(), globals())
        compiled = torch.compile(own, backend=backend, fullgraph=True, dynamic=False)
        return lambda: compiled(*inputs)

    require_fair_inductor()
    torch.set_grad_enabled(False)
    print("\n| `torch.compile`, microseconds | fusec | Inductor |\n|---|---:|---:|")
    for sums in (1, 8, 64):
        inputs = [torch.randn(8) for _ in range(2 * sums)]
        ours, theirs = microseconds([call_of(name, inputs) for name in ("fusec", "inductor")])
        print(f"| {2 * sums} tensors in, {sums} out | {ours:.1f} | {theirs:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    if parser.parse_args().worker:
        keep_freed_memory()
        time_program()
        return time_backends()
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, __file__, "--worker"]
        subprocess.run(command, env=worker_environment(scratch), check=True)


if __name__ == "__main__":
    main()
