#!/usr/bin/env python3
"""Export a MindSpore network, compile it with fusec, and call it from MindSpore as one operator.

Needs `pip install mindspore`, and `fusec` and `cc` on the PATH. Fails if the results differ.
"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn, ops

WIDTH = 384
BATCHES = (1, 64, 1024)


class Block(nn.Cell):  # type: ignore[misc]
    """A transformer's feed-forward block."""

    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Dense(WIDTH, 4 * WIDTH)
        self.activation = nn.GELU()
        self.down = nn.Dense(4 * WIDTH, WIDTH)
        self.norm = nn.LayerNorm((WIDTH,))

    def construct(self, x: Any) -> Any:
        return self.norm(x + self.down(self.activation(self.up(x))))


class Compiled(nn.Cell):  # type: ignore[misc]
    """A network whose output has the shape and type of its input, as one operator."""

    def __init__(self, operator: Path) -> None:
        super().__init__()
        self.operator = ops.Custom(
            f"{operator}:Run", out_shape=lambda x: x, out_dtype=lambda x: x, func_type="aot"
        )

    def construct(self, x: Any) -> Any:
        return self.operator(x)


def build_operator(network: Any, folder: Path) -> Path:
    model, library, operator = folder / "net.onnx", folder / "net.so", folder / "net_op.so"
    example = ms.Tensor(np.zeros((2, WIDTH), np.float32))
    axes = {"x": {0: "batch"}}
    ms.onnx.export(network, example, file_name=str(model), input_names=["x"], dynamic_axes=axes)
    subprocess.run(["fusec", "compile", model, "--emit=shared", "-o", library], check=True)
    shim = Path(__file__).with_name("shim.c")
    flags = ["-shared", "-fPIC", "-O2", "-pthread", "-DMODEL=net", "-include", f"{folder}/net.h"]
    subprocess.run(["cc", *flags, shim, library, "-o", operator], check=True)
    return operator


def median_seconds(network: Any, x: Any) -> float:
    samples: list[float] = []
    end = time.perf_counter() + 0.3
    while len(samples) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        network(x).asnumpy()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def main() -> None:
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_device("CPU")
    ms.set_seed(0)
    network = Block()
    with tempfile.TemporaryDirectory() as folder:
        compiled = Compiled(build_operator(network, Path(folder)))
        print("| batch | MindSpore, ms | with fusec, ms | speed-up | largest difference |")
        print("|---:|---:|---:|---:|---:|")
        for batch in BATCHES:
            x = ms.Tensor(np.random.default_rng(0).standard_normal((batch, WIDTH), np.float32))
            want, got = network(x).asnumpy(), compiled(x).asnumpy()
            np.testing.assert_allclose(got, want, atol=1e-4)
            rounds = [(median_seconds(network, x), median_seconds(compiled, x)) for _ in range(3)]
            theirs, ours = np.min(rounds, axis=0)
            print(
                f"| {batch} | {theirs * 1e3:.2f} | {ours * 1e3:.2f} | {theirs / ours:.2f} "
                f"| {np.abs(got - want).max():.1e} |"
            )


if __name__ == "__main__":
    main()
