#!/usr/bin/env python3
"""Time matmuls beside oneDNN, both with weights packed in advance.

The two take turns in one process, on the same OpenMP threads. A figure is the best turn's median.
To compare on a lesser instruction set, limit both:

    ONEDNN_MAX_CPU_ISA=AVX2 bench/matmul.py --type int8 --cpu x86-64-v3
"""

from __future__ import annotations

import argparse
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

Call = Callable[[], Any]
Compile = Callable[[str], fusec.Program]


def float_calls(dtype: torch.dtype, compile: Compile, m: int, k: int, n: int) -> tuple[Call, Call]:
    element = "f32" if dtype == torch.float32 else "bf16"
    x, w, y = (f"tensor<{rows}x{columns}x{element}>" for rows, columns in ((m, k), (n, k), (m, n)))
    program = compile(f"""func.func @main(%x: {x}, %w: {w} {{fuse.frozen}}) -> {y} {{
      %y = fuse.contract "mk,nk->mn" %x, %w : {x}, {w} -> {y}
      return %y : {y}
    }}""")
    data, weights = torch.randn(m, k).to(dtype), (torch.randn(n, k) / k**0.5).to(dtype)
    onednn: Any = torch.ops.mkldnn
    packed = onednn._reorder_linear_weight(weights, m)
    return (
        lambda: program(data, weights)[0],
        lambda: onednn._linear_pointwise(data, packed, None, "none", [], ""),
    )


def int8_calls(are_uniform: bool, compile: Compile, m: int, k: int, n: int) -> tuple[Call, Call]:
    """Unsigned activations, signed weights over their whole range, and f32 results scaled by
    column.
    """
    x, w, s = f"tensor<{m}x{k}xi8>", f"tensor<{n}x{k}xi8>", f"tensor<{n}xf32>"
    sums, y = f"tensor<{m}x{n}xi32>", f"tensor<{m}x{n}xf32>"
    program = compile(f"""
    func.func @main(%x: {x}, %w: {w} {{fuse.frozen}}, %s: {s} {{fuse.frozen}}) -> {y} {{
      %sums = fuse.contract "mk,nk->mn" unsigned %x, %w : {x}, {w} -> {sums}
      %real = arith.sitofp %sums : {sums} to {y}
      %scales = fuse.view %s (i, j) -> (j) : {s} -> {y}
      %y = arith.mulf %real, %scales : {y}
      return %y : {y}
    }}""")
    # Without VNNI, oneDNN's sums saturate on larger activations.
    data = torch.randint(0, 128, (m, k), dtype=torch.uint8)
    real = torch.rand(n, k) - 0.5 if are_uniform else torch.randn(n, k)
    weights = (real * 127 / real.abs().amax(1, keepdim=True)).round().to(torch.int8)
    scales, zeros = torch.rand(n) / k / 127, torch.zeros(n, dtype=torch.int64)
    onednn: Any = torch.ops.onednn
    operands = data, 1.0, 0, onednn.qlinear_prepack(weights, [m, k]), scales, zeros, None
    signless = data.view(torch.int8)
    return (
        lambda: program(signless, weights, scales)[0],
        lambda: onednn.qlinear_pointwise(*operands, 1.0, 0, torch.float32, "none", [], ""),
    )


TYPES: dict[str, Callable[[Compile, int, int, int], tuple[Call, Call]]] = {
    "f32": functools.partial(float_calls, torch.float32),
    "bf16": functools.partial(float_calls, torch.bfloat16),
    "int8": functools.partial(int8_calls, False),
    "int8-uniform": functools.partial(int8_calls, True),
}


def median_seconds(call: Call) -> float:
    samples = []
    for _ in range(CALLS):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--type", choices=TYPES, default="f32", help="weights are normal but for int8-uniform"
    )
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    tolerance = 2e-2 if args.type == "bf16" else 1e-4
    print("| Gop/s | M x K x N | threads | fusec | oneDNN | ratio |\n|---|---|---:|---:|---:|---:|")
    for name, (m, k, n) in SHAPES.items():
        for threads in args.threads:
            torch.set_num_threads(threads)
            compile = functools.partial(fusec.compile, cpu=args.cpu, threads=threads, openmp=True)
            ours, theirs = TYPES[args.type](compile, m, k, n)
            torch.testing.assert_close(ours(), theirs(), rtol=tolerance, atol=tolerance)
            turns = [(median_seconds(ours), median_seconds(theirs)) for _ in range(TURNS)]
            a, b = (2 * m * k * n / min(seconds) / 1e9 for seconds in zip(*turns, strict=True))
            print(f"| {name} | {m} x {k} x {n} | {threads} | {a:.0f} | {b:.0f} | {a / b:.2f} |")


if __name__ == "__main__":
    main()
