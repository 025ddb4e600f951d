#!/usr/bin/env python3
"""How near decoding comes to the rate at which this machine reads memory.

Times the matmuls of a decoder, each a MatMulNBits on one row, beside a C loop that reads as many
bytes as their levels and scales take. The default sizes are those of SmolLM2-135M.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import fusec
import numpy as np
from onnx import TensorProto, helper, numpy_helper

BLOCK = 32
ROUNDS = 51


def make_model(shapes: list[tuple[int, int]], bits: int, level: int) -> tuple[bytes, int]:
    """Matmuls that each read the last one's result, and the bytes of their weights."""
    random = np.random.default_rng(0)
    nodes = []
    weights: dict[str, np.ndarray] = {}
    for index, (depth, columns) in enumerate(shapes):
        blocks = (columns, depth // BLOCK)
        levels = random.integers(256, size=(*blocks, BLOCK * bits // 8), dtype=np.uint8)
        scales = random.normal(0, (12 / depth) ** 0.5 / 2**bits, blocks).astype(np.float32)
        weights |= {f"levels{index}": levels, f"scales{index}": scales}
        nodes.append(
            helper.make_node(
                "MatMulNBits",
                [f"x{index}", f"levels{index}", f"scales{index}"],
                [f"x{index + 1}"],
                domain="com.microsoft",
                K=depth,
                N=columns,
                bits=bits,
                block_size=BLOCK,
                accuracy_level=level,
            )
        )
    graph = helper.make_graph(
        nodes,
        "decoder",
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, ["rows", shapes[0][0]])],
        [helper.make_tensor_value_info(f"x{len(shapes)}", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return model.SerializeToString(), sum(value.nbytes for value in weights.values())


def median_seconds(program: fusec.Program, x: np.ndarray) -> float:
    samples = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        program(x)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=576)
    parser.add_argument("--hidden", type=int, default=1536)
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--vocabulary", type=int, default=49152)
    parser.add_argument("--bits", type=int, nargs="+", default=[4, 8])
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    square, up, down = (args.width,) * 2, (args.width, args.hidden), (args.hidden, args.width)
    shapes = [square, square, up, down] * args.layers + [up, down] * (args.layers // 2)
    shapes.append((args.width, args.vocabulary))
    x = np.random.default_rng(0).standard_normal((1, args.width), np.float32)

    with tempfile.TemporaryDirectory() as folder:
        reader = Path(folder, "read_rate")
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O2", "-march=native", "-pthread", source, "-o", reader], check=True)
        print("| bits | activations | MB | ms | GB/s | plain reads, GB/s | share |")
        print("|---:|---|---:|---:|---:|---:|---:|")
        for bits in args.bits:
            for level, activations in (0, "f32"), (4, "int8"):
                model, size = make_model(shapes, bits, level)
                seconds = median_seconds(
                    fusec.compile(model, cpu=args.cpu, threads=args.threads), x
                )
                plain = float(subprocess.check_output([reader, str(size), str(args.threads)]))
                figures = f"{size / 1e6:.0f} | {seconds * 1e3:.2f} | {size / seconds / 1e9:.1f}"
                share = f"{plain / 1e9:.1f} | {size / seconds / plain:.0%}"
                print(f"| {bits} | {activations} | {figures} | {share} |", flush=True)


if __name__ == "__main__":
    main()
