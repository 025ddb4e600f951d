#!/usr/bin/env python3
"""Time ONNX's sampling and random ops on one thread, beside ONNX Runtime."""

import os
import timeit
from collections.abc import Iterator

# Before it is imported, or ONNX Runtime reports its use to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import fusec
import numpy as np
import numpy.typing as npt
import onnx
import onnxruntime

Array = npt.NDArray[np.generic]
RANDOM = np.random.default_rng(0)
CONSTANTS: dict[str, Array] = {
    "weights": RANDOM.standard_normal((128, 128, 3, 3), np.float32) / 30,
    "image": np.array([56, 56]),
    "block": np.array([3, 3]),
}


def normal(*sizes: int, scale: float = 1) -> Array:
    return np.asarray(RANDOM.normal(0, scale, sizes), np.float32)


def cases() -> Iterator[tuple[str, str, list[Array]]]:
    """A name, a node that reads the inputs a, b and c, and those."""
    features = [normal(1, 32, 64, 64), normal(1, 64, 64, 2, scale=0.5)]
    yield "GridSample, 32 x 64 x 64", "GridSample(a, b)", features
    yield "The same, cubic", 'GridSample<mode = "cubic">(a, b)', features
    line = np.linspace(-1, 1, 512)
    flow = np.stack(np.meshgrid(line, line), -1) + RANDOM.normal(0, 0.01, (1, 512, 512, 2))
    picture = [normal(1, 3, 512, 512), flow.astype(np.float32)]
    yield "GridSample, 3 x 512 x 512", "GridSample(a, b)", picture

    starts = RANDOM.uniform(0, 50, (300, 2))
    boxes = np.hstack([starts, starts + RANDOM.uniform(4, 28, (300, 2))]).astype(np.float32)
    regions = [normal(1, 256, 64, 80), boxes, np.zeros(300, np.int64)]
    align = "RoiAlign<output_height = 7, output_width = 7, sampling_ratio = {}>(a, b, c)"
    yield "RoiAlign, 300 regions of 256 channels, 2 samples", align.format(2), regions
    yield "The same, a sample for each pixel", align.format(0), regions
    pool = "MaxRoiPool<pooled_shape = [7, 7]>(a, b)"
    yield "MaxRoiPool of the same", pool, [regions[0], np.pad(boxes, [(0, 0), (1, 0)])]

    moved = [normal(1, 128, 64, 64), normal(1, 18, 64, 64), normal(1, 9, 64, 64)]
    deform = "DeformConv<pads = [1, 1, 1, 1]>(a, weights, b, , c)"
    yield "DeformConv 3 x 3, 128 x 64 x 64", deform, moved
    fold = "Col2Im<pads = [1, 1, 1, 1], strides = [2, 2]>(a, image, block)"
    yield "Col2Im 3 x 3 with stride 2, 192 x 56 x 56", fold, [normal(1, 192 * 9, 28 * 28)]
    yield "RandomUniform, a million", "RandomUniformLike(a)", [normal(1000, 1000)]
    yield "RandomNormal, a million", "RandomNormalLike(a)", [normal(1000, 1000)]


def measure(name: str, node: str, arrays: list[Array]) -> None:
    inputs = dict(zip("abc", arrays, strict=False))
    ports = ", ".join(
        f"{x.dtype.name.removesuffix('32')}{list(x.shape)} {key}" for key, x in inputs.items()
    )
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> op ({ports}) => (float[] y) {{ y = {node} }}'
    )
    for key, value in CONSTANTS.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, key))
    program = fusec.compile(model.SerializeToString(), threads=1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    if not node.startswith("Random"):
        np.testing.assert_allclose(program(*arrays), session.run(None, inputs), atol=1e-4)

    calls = (lambda: program(*arrays), lambda: session.run(None, inputs))
    rounds = [[min(timeit.repeat(call, number=1, repeat=2)) for call in calls] for _ in range(5)]
    ours, theirs = np.min(rounds, axis=0) * 1e3
    print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f} |", flush=True)


def main() -> None:
    print("| Op | fusec, ms | ONNX Runtime, ms | Speed-up |\n|---|---:|---:|---:|")
    for case in cases():
        measure(*case)


if __name__ == "__main__":
    main()
