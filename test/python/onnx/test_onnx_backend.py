"""fusec.onnx_backend, beyond what ONNX's own runner asks of it."""

from types import SimpleNamespace

import fusec
import numpy as np
import onnx
import pytest
from fusec import onnx_backend
from onnx import helper
from onnx_support import parse


def test_backend_takes_inputs_in_any_form():
    text = "g (float[2] x) => (float[2] y, float[2] z) { y = Neg(x) z = Add(x, x) }"
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 20]>' + text)
    prepared = onnx_backend.prepare(model, threads=1)
    x = np.float32([1, 2])
    for inputs in (x, [x], {"x": x}):
        outputs = prepared.run(inputs)
        assert (outputs[0].tolist(), outputs["z"].tolist()) == ([-1, -2], [2, 4])
    with pytest.raises(ValueError, match="'CUDA' is not supported"):
        onnx_backend.prepare(model, "CUDA")
    with pytest.raises(TypeError, match="pass them to prepare"):
        prepared.run(x, threads=1)


def test_backend_runs_one_node():
    x = np.arange(6, dtype=np.float32)
    reshape = helper.make_node("Reshape", ["x", "shape"], ["y"])
    assert onnx_backend.run_node(reshape, [x, np.int64([-1, 2])]).y.shape == (3, 2)
    clip = helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert onnx_backend.run_node(clip, [x, np.float32(2)])[0].tolist() == [0, 1, 2, 2, 2, 2]
    old = helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert onnx_backend.run_node(old, {"x": x}, opset_version=11)[0].shape == (1, 6)


def test_backend_knows_the_importers_newest_opset():
    text = "(float[1] x) => (float[1] y) { y = Neg(x) }"
    fusec.compile(parse(text, onnx_backend.NEWEST_OPSET))
    with pytest.raises(
        fusec.Error, match=rf"convert_version\(model, {onnx_backend.NEWEST_OPSET}\)"
    ):
        fusec.compile(parse(text, onnx_backend.NEWEST_OPSET + 1))


def test_backend_takes_a_later_opset_for_ops_that_onnx_has_not_changed(monkeypatch):
    """As under an onnx that is one opset ahead, and has changed Abs in it."""
    later = onnx_backend.NEWEST_OPSET + 1
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: later)
    monkeypatch.setattr(
        onnx.defs,
        "get_schema",
        lambda op, opset: SimpleNamespace(since_version=later if op == "Abs" else 13),
    )

    def run(op, opset):
        text = f"""(float[1] x, bool c) => (float[1] y) {{ y = If(c) <
            then_branch = a () => (float[1] r) {{ r = {op}(x) }},
            else_branch = b () => (float[1] r) {{ r = Relu(x) }}> }}"""
        model = onnx.load_from_string(parse(text, opset))
        return onnx_backend.run_model(model, [np.float32([2]), np.array(True)]).y.tolist()

    assert run("Neg", later) == [-2]
    for op, opset in ("Abs", later), ("Neg", later + 1):
        with pytest.raises(fusec.Error, match=f"opset {opset} is newer"):
            run(op, opset)
