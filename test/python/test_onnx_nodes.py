"""ONNX's own node tests, driven by its own runner. Each passes, or is a known refusal."""

import functools
import random
import re
import warnings
from pathlib import Path

import fusec
import numpy as np
import onnx
import onnx.backend.test
import pytest
from fusec import onnx_backend
from onnx import helper, numpy_helper
from onnx_support import FULL

HERE = Path(__file__).parent
DATA = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
NAMES = sorted(path.name for path in DATA.iterdir())
REFUSALS = [
    line.split(maxsplit=1)
    for line in (HERE / "onnx_refused_nodes.txt").read_text().splitlines()
    if line and not line.startswith("#")
]


def known_refusal(name):
    return next((text for names, text in REFUSALS if re.fullmatch(f"test_({names})", name)), None)


PASSING = [name for name in NAMES if not known_refusal(name)]


@functools.cache
def runner():
    with warnings.catch_warnings(action="ignore"):
        suites = onnx.backend.test.BackendTest(onnx_backend).test_cases
    return suites["OnnxBackendNodeModelTest"]


@pytest.mark.parametrize("name", NAMES)
def test_node(name):
    case = runner()(f"{name}_cpu")
    if text := known_refusal(name):
        with pytest.raises(fusec.Error, match=text):
            case.debug()
    else:
        case.debug()


def test_nearly_all_required_cases_pass():
    required = (HERE / "onnx_required_nodes.txt").read_text().split()
    assert len(set(required) & set(PASSING)) >= 1050


@pytest.mark.parametrize("name", PASSING if FULL else sorted(random.Random(0).sample(PASSING, 100)))
def test_node_with_symbolic_sizes(name):
    """The importer has to assume, and then correct itself."""
    model = onnx.load(DATA / name / "model.onnx")
    for port in model.graph.input[:1]:
        for axis, dimension in enumerate(port.type.tensor_type.shape.dim):
            dimension.dim_param = f"size{axis}"

    def load(prefix, ports):
        paths = (DATA / name / "test_data_set_0" / f"{prefix}_{i}.pb" for i in range(len(ports)))
        return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]

    actual = onnx_backend.run_model(model, load("input", model.graph.input))
    expected = load("output", model.graph.output)
    onnx.backend.test.BackendTest.assert_similar_outputs(expected, actual, rtol=1e-3, atol=1e-6)


def test_docs_list_the_ops_that_pass():
    table = (HERE.parents[1] / "docs" / "onnx.md").read_text().split("## Ops")[1].split("\n## ")[0]
    models = (onnx.load(DATA / name / "model.onnx") for name in PASSING)
    used = {node.op_type for model in models for node in model.graph.node}
    assert used <= set(re.findall(r"\w+", table))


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
