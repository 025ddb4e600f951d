"""Runs ONNX models through the `fusec` command, and through ONNX Runtime for comparison."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from suite import ROOT


class Refusal(Exception):
    """The command ended with status 1 and this message."""


def fusec(*arguments):
    command = [ROOT / "build" / "bin" / "fusec", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode == 1:
        raise Refusal(result.stderr)
    assert result.returncode == 0, f"status {result.returncode}: {result.stderr}"
    return result.stdout


def run(model, inputs):
    """The outputs of the model file for a dictionary of arrays."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flags = []
        for index, (key, array) in enumerate(inputs.items()):
            np.save(folder / f"{index}.npy", array)
            flags += ["--input", f"{key}={folder / f'{index}.npy'}"]
        fusec("run", model, *flags, "--output", folder / "out")
        count = len(list((folder / "out").iterdir()))
        return [np.load(folder / "out" / f"{index}.npy") for index in range(count)]


def parse(text, opset=20):
    """The bytes of a model, given the text that follows its graph's name."""
    header = f'<ir_version: 10, opset_import: ["": {opset}]> graph '
    return onnx.parser.parse_model(header + text).SerializeToString()


def run_reference(model, inputs):
    """`model` is a path or bytes."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options).run(None, inputs)


def assert_same(actual, expected, rtol=0.0, atol=0.0):
    """Types and shapes must be equal. The tolerances apply to floats alone."""
    for got, want in zip(actual, expected, strict=True):
        want = np.asarray(want)
        # A .npy file has no name for bf16.
        got = got.view(want.dtype) if got.dtype.kind == "V" else got
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
        else:
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol)


def assert_matches_reference(model, inputs, rtol=1e-5, atol=1e-6):
    assert_same(run(model, inputs), run_reference(model, inputs), rtol, atol)
