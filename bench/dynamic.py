#!/usr/bin/env python3
"""Time symbolic beside static sizes under torch.compile, on the large workloads.

The two take turns in one process, since the difference is smaller than that between two runs.
"""

import functools
import statistics
from typing import Any

import torch
from compare import median_seconds
from workers import keep_freed_memory
from workloads import SUITE, Workload

TURNS, SECONDS = 5, 0.05


def cost_of_symbols(work: Workload) -> float:
    # Dynamo keeps compiled code by function, so each setting needs its own.
    def static(*inputs: Any) -> Any:
        return work.torch_fn(*inputs)

    def symbolic(*inputs: Any) -> Any:
        return work.torch_fn(*inputs)

    torch.compiler.reset()
    first, second = (
        functools.partial(
            torch.compile(fn, backend="fusec", fullgraph=True, dynamic=fn is symbolic), *work.inputs
        )
        for fn in (static, symbolic)
    )
    ratios: list[float] = [
        median_seconds(second, SECONDS) / median_seconds(first, SECONDS) for _ in range(TURNS)
    ]
    return statistics.median(ratios)


def main() -> None:
    keep_freed_memory()
    torch.set_grad_enabled(False)
    print("| workload | symbolic over static |\n|---|---:|")
    for name, make in SUITE.items():
        print(f"| {name} | {cost_of_symbols(make('large')):.2f} |", flush=True)


if __name__ == "__main__":
    main()
