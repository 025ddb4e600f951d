"""ONNX's own node tests, driven by its own runner. Each passes, or is a known refusal."""

import copy
import functools
import random
import re
import warnings
from pathlib import Path

import fusec
import numpy as np
import onnx
import onnx.backend.test
import onnx.backend.test.loader
import pytest
from fusec import onnx_backend
from onnx import numpy_helper
from suite import FULL, ROOT

HERE = Path(__file__).parent
with warnings.catch_warnings(action="ignore"):
    CASES = {case.name: case for case in onnx.backend.test.loader.load_model_tests(kind="node")}
NAMES = sorted(CASES)
pytestmark = pytest.mark.skipif(
    onnx.defs.onnx_opset_version() < onnx_backend.NEWEST_OPSET,
    reason="an older onnx has other node tests, some with results that it has since corrected",
)
REFUSALS = [
    line.split(maxsplit=1)
    for line in (HERE / "onnx_refused_nodes.txt").read_text().splitlines()
    if line and not line.startswith("#")
]


def known_refusal(name):
    return next((text for names, text in REFUSALS if re.fullmatch(f"test_({names})", name)), None)


DISPUTED = (
    # These spell log(1 + x) for an x that the sum rounds away, yet expect about x.
    r"test_logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?"
    # These expect 1.9e-7, the rounding error of NumPy's FFT in f32, where the answer is 0.
    r"|test_dft_inverse(_opset19)?"
    # This counts the room that ceil_mode adds as padding. ONNX Runtime and onnx 1.21 do not.
    r"|test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)
# These expect the very numbers that NumPy drew.
DRAWN = r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)"
PASSING = [n for n in NAMES if not known_refusal(n) and not re.fullmatch(f"{DISPUTED}|{DRAWN}", n)]


def arrays_of(name):
    """The inputs of a case, and its expected outputs."""
    return [
        [
            numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
            for x in side
        ]
        for side in CASES[name].data_sets[0]
    ]


@functools.cache
def runner():
    with warnings.catch_warnings(action="ignore"):
        suites = onnx.backend.test.BackendTest(onnx_backend).test_cases
    return suites["OnnxBackendNodeModelTest"]


def check_some_draw(name):
    inputs, expected = arrays_of(name)
    actual = onnx_backend.run_model(CASES[name].model, inputs, seed=0)
    assert [(y.dtype, y.shape) for y in actual] == [(y.dtype, y.shape) for y in expected]
    kept = actual[0] != 0
    assert 0 < kept.mean() < 1
    value = inputs[0] / (1 - inputs[1]) if "dropout" in name else 1
    np.testing.assert_allclose(actual[0], kept * value, rtol=1e-6)
    for mask in actual[1:]:
        np.testing.assert_array_equal(mask, kept)


@pytest.mark.parametrize("name", NAMES)
def test_node(name):
    case = runner()(f"{name}_cpu")
    if text := known_refusal(name):
        with pytest.raises(fusec.Error, match=text):
            case.debug()
    elif re.fullmatch(DRAWN, name):
        check_some_draw(name)
    elif name not in PASSING:
        with pytest.raises(AssertionError, match="Not equal to tolerance"):
            case.debug()
    else:
        case.debug()


def test_nearly_all_required_cases_pass():
    required = (HERE / "onnx_required_nodes.txt").read_text().split()
    assert len(set(required) & set(PASSING)) >= 1050


def test_nearly_all_cases_on_tensors_of_numbers_pass():
    def has_only_numbers(graph):
        types = [port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)]
        return not {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING} & set(types)

    cases = {name for name in NAMES if has_only_numbers(CASES[name].model.graph)}
    assert len(cases & set(PASSING)) >= 0.97 * len(cases) > 2000


def test_all_quantised_cases_pass():
    pattern = r"test_(\w*quantizelinear|qlinear|(conv|matmul)integer|cast.*(FLOAT[48]|INT[24])).*"
    cases = {name for name in NAMES if re.fullmatch(pattern, name)}
    assert len(cases) >= 150
    assert cases <= set(PASSING)


@pytest.mark.parametrize("name", PASSING if FULL else sorted(random.Random(0).sample(PASSING, 100)))
def test_node_with_symbolic_sizes(name):
    """The importer has to assume, and then correct itself."""
    model = copy.deepcopy(CASES[name].model)
    for port in model.graph.input[:1]:
        for axis, dimension in enumerate(port.type.tensor_type.shape.dim):
            dimension.dim_param = f"size{axis}"
    inputs, expected = arrays_of(name)
    actual = onnx_backend.run_model(model, inputs)
    onnx.backend.test.BackendTest.assert_similar_outputs(expected, actual, rtol=1e-3, atol=1e-6)


def test_docs_list_the_ops_that_pass():
    table = (ROOT / "docs" / "onnx.md").read_text().split("## Ops")[1].split("\n## ")[0]
    used = {node.op_type for name in PASSING for node in CASES[name].model.graph.node}
    assert used <= set(re.findall(r"\w+", table))
