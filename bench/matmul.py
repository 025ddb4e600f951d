#!/usr/bin/env python3
"""Time f32 matmuls beside oneDNN, both with weights packed in advance.

The two take turns in one process, on the same OpenMP threads. A figure is the best turn's median.
"""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import fusec
import torch

# Rows, depth and columns.
SHAPES = {
    "BERT-base projection": (128, 768, 768),
    "BERT-base up": (1024, 768, 3072),
    "BERT-base down": (1024, 3072, 768),
    "Llama-1B decoding": (1, 2048, 8192),
    "Llama-1B up": (128, 2048, 8192),
    "Llama-1B down": (128, 8192, 2048),
}
TURNS, CALLS = 9, 3


def compile_linear(m: int, k: int, n: int, threads: int) -> fusec.Program:
    x, w, y = (f"tensor<{rows}x{columns}xf32>" for rows, columns in ((m, k), (n, k), (m, n)))
    text = f"""func.func @main(%x: {x}, %w: {w} {{fuse.frozen}}) -> {y} {{
      %y = fuse.contract "mk,nk->mn" %x, %w : {x}, {w} -> {y}
      return %y : {y}
    }}"""
    return fusec.compile(text, threads=threads, openmp=True)


def median_seconds(call: Callable[[], Any]) -> float:
    samples = []
    for _ in range(CALLS):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def main() -> None:
    onednn: Any = torch.ops.mkldnn
    print(
        "| GFLOP/s | M x K x N | threads | fusec | oneDNN | ratio |\n|---|---|---:|---:|---:|---:|"
    )
    for name, (m, k, n) in SHAPES.items():
        x, w = torch.randn(m, k), torch.randn(n, k) / k**0.5
        for threads in (1, 2):
            torch.set_num_threads(threads)
            packed = onednn._reorder_linear_weight(w, m)
            ours = functools.partial(compile_linear(m, k, n, threads), x, w)
            theirs = functools.partial(onednn._linear_pointwise, x, packed, None, "none", [], "")
            torch.testing.assert_close(ours()[0], theirs(), rtol=1e-4, atol=1e-4)
            turns = [(median_seconds(ours), median_seconds(theirs)) for _ in range(TURNS)]
            a, b = (2 * m * k * n / min(seconds) / 1e9 for seconds in zip(*turns, strict=True))
            print(f"| {name} | {m} x {k} x {n} | {threads} | {a:.0f} | {b:.0f} | {a / b:.2f} |")


if __name__ == "__main__":
    main()
