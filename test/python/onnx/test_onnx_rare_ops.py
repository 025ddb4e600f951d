"""What ONNX's node tests leave out of its newest ops, and the ops and forms that they lack."""

import fusec
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_support import assert_same, parse, run_reference

RANDOM = np.random.default_rng(0)
needs_opset_29 = pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="onnx is too old")
on_each_target = pytest.mark.parametrize("target", ["cpu", "cuda-sim"])


def normal(*sizes):
    return RANDOM.standard_normal(sizes, np.float32)


def in_domain(domain, text):
    header = f'<ir_version: 10, opset_import: ["": 21, "{domain}": 1]> graph '
    return onnx.parser.parse_model(header + text).SerializeToString()


@on_each_target
@pytest.mark.parametrize("transposed", [0, 1])
def test_grouped_matmul(transposed, target):
    weights, bias = normal(5, 40, 70), normal(5, 70)
    text = f"""(float[m, 40] x, int32[m, s] choices) => (float[] y) {{
        y = GroupedMatMul<transB = {transposed}>(x, w, choices, b) }}"""
    model = onnx.load_from_string(parse(text, 29))
    stored = weights.swapaxes(1, 2) if transposed else weights
    model.graph.initializer.extend(map(numpy_helper.from_array, (stored, bias), "wb"))
    program = fusec.compile(model.SerializeToString(), target)
    for rows, count in (50, 2), (1, 1), (0, 2), (3, 0):
        x, choices = normal(rows, 40), RANDOM.choice(np.int32([0, 1, 1, 4]), (rows, count))
        expected = np.einsum("mk,mskn->msn", x, weights[choices]) + bias[choices]
        assert_same(program(x, choices), [expected], atol=1e-4)
    for wrong in -1, 5:
        with pytest.raises(fusec.Error, match=f"index {wrong} is out of range"):
            program(normal(1, 40), np.int32([[0, wrong]]))


FLEX = """(float[b, 4, t, 8] q, float[b, 2, s, 8] k, float[b, 2, s, 6] v, float[4, 1, 1] slopes)
    => (float[] y) { y = ai.onnx.preview.FlexAttention<
        score_mod = a (float[b, 4, t, s] x) => (float[] z) { u = Tanh(x) z = Mul(u, slopes) },
        prob_mod = b (float[b, 4, t, s] p) => (float[] r) { r = Mul(p, p) }>(q, k, v) }"""


@on_each_target
def test_flex_attention_with_graphs_that_read_an_input(target):
    program = fusec.compile(in_domain("ai.onnx.preview", FLEX), target)
    for t, s in (5, 33), (1, 1):
        q, k, v, slopes = (
            normal(2, 4, t, 8),
            normal(2, 2, s, 8),
            normal(2, 2, s, 6),
            normal(4, 1, 1),
        )
        weights = np.exp(np.tanh(q @ k.repeat(2, 1).swapaxes(2, 3) / 8**0.5) * slopes)
        expected = (weights / weights.sum(3, keepdims=True)) ** 2 @ v.repeat(2, 1)
        assert_same(program(q, k, v, slopes), [expected], atol=1e-5)


def test_flex_attention_never_stores_all_its_scores():
    dims = {"b": 1, "t": 4096, "s": 4096}
    report = fusec.dry_run(in_domain("ai.onnx.preview", FLEX), dims=dims, threads=1)
    assert report["allocated_bytes"] < 4096 * 4096 * 4


@needs_opset_29
@on_each_target
def test_a_causal_convolution_gives_the_same_in_chunks(target):
    text = """(float[n, 6, t] x, float[6, 1, 3] w, float[6] b, float[n, 6, 4] past)
        => (float[] y, float[] state) {
        y, state = CausalConvWithState<dilation = 2, activation = "silu">(x, w, b, past) }"""
    model = parse(text, 29)
    inputs = {"x": normal(2, 6, 20), "w": normal(6, 1, 3), "b": normal(6), "past": normal(2, 6, 4)}
    program, pieces, state = fusec.compile(model, target), [], inputs["past"]
    for chunk in np.split(inputs["x"], [1, 1, 4], axis=2):
        y, state = program(**inputs | {"x": chunk, "past": state})
        pieces.append(y)
    expected = ReferenceEvaluator(model).run(None, inputs)
    assert_same([np.concatenate(pieces, 2), state], expected, atol=1e-5)


def test_adam_counts_its_steps():
    text = """(float r, int64 t, float[n] x, float[n] g, float[n] v, float[n] h)
        => (float[] a, float[] b, float[] c) { a, b, c = ai.onnx.preview.training.Adam<
            norm_coefficient = 0.1, norm_coefficient_post = 0.01>(r, t, x, g, v, h) }"""
    model = in_domain("ai.onnx.preview.training", text)
    program = fusec.compile(model)
    for step in 0, 1, 70:
        inputs = dict(zip("xgv", normal(3, 50), strict=True), h=normal(50) ** 2)
        inputs |= {"r": np.array(0.1, np.float32), "t": np.array(step)}
        expected = map(np.float32, ReferenceEvaluator(model).run(None, inputs))
        assert_same(program(**inputs), list(expected), atol=1e-5)


@pytest.mark.parametrize(
    "node",
    [
        "Affine<alpha = 2.0, beta = -1.0>(x)",
        "Crop<border = [1, 2, 3, 0]>(x)",
        "Crop<border = [1, 2, 0, 0], scale = [2, 4]>(x)",
        "DynamicSlice(x, starts, ends, axes)",
        "ImageScaler<scale = 0.5, bias = [1.0, 2.0, 3.0]>(x)",
        "ParametricSoftplus<alpha = 2.0, beta = 0.5>(x)",
        "Scale<scale = 3.0>(x)",
        "ScaledTanh<alpha = 2.0, beta = 0.5>(x)",
    ],
)
def test_ops_that_onnx_has_dropped(node):
    text = f"""(float[n, 3, h, w] x) => (float[?, ?, ?, ?] y)
        <int64[1] starts = {{1}}, int64[1] ends = {{-2}}, int64[1] axes = {{3}}> {{ y = {node} }}"""
    model, x = parse(text, 9), normal(2, 3, 5, 7)
    assert_same(fusec.compile(model)(x), run_reference(model, {"x": x}), atol=1e-5)


def with_sparse_tensors(indices, sizes=(2, 50)):
    def sparse(name):
        values = numpy_helper.from_array(np.float32([5, 7]), name)
        return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), sizes)

    model = onnx.load_from_string(parse("(float x) => (float[] y) { y = Sum(x, w, c) }"))
    model.graph.sparse_initializer.append(sparse("w"))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["c"], sparse_value=sparse("")))
    return model.SerializeToString()


@pytest.mark.parametrize("indices", [[3, 99], [[0, 3], [1, 49]]])
def test_sparse_tensors(indices):
    expected = np.ones((2, 50), np.float32)
    expected[[0, 1], [3, 49]] = 11, 15
    assert_same(fusec.compile(with_sparse_tensors(indices))(np.array(1, np.float32)), [expected])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([3, 100],), "index 100, outside"),
        (([[0, 3], [0, -1]],), "index -1, outside"),
        (([3],), "has 1 indices, but its sizes need 2"),
        (([3, 4], [2**20, 2**20]), "over 4 GB"),
    ],
)
def test_bad_sparse_tensors(arguments, message):
    with pytest.raises(fusec.Error, match=message):
        fusec.compile(with_sparse_tensors(*arguments))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_resize_of_integers_rounds_and_saturates(dtype, mode):
    text = f"""({dtype}[1, 2, h, w] x) => ({dtype}[] y) <float[4] scales = {{1, 1, 2, 0.5}}> {{
        y = Resize<mode = "{mode}">(x, , scales) }}"""
    x = RANDOM.integers(0, 2**32, (1, 2, 7, 10)).astype(dtype)
    (exact,) = ReferenceEvaluator(parse(text)).run(None, {"x": np.float64(x)})
    expected = np.clip(exact.round(), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    assert_same(fusec.compile(parse(text))(x), [expected])


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolutions_over_four_axes(op):
    text = f"""(float[n, 3, 5, 4, 3, w] x, float[3, 3, 2, 3, 1, 2] k) => (float[] y) {{
        y = {op}<strides = [2, 1, 1, 2], pads = [1, 0, 0, 1, 0, 1, 0, 0]>(x, k) }}"""
    inputs = {"x": normal(2, 3, 5, 4, 3, 7), "k": normal(3, 3, 2, 3, 1, 2)}
    assert_same(fusec.compile(parse(text))(**inputs), run_reference(parse(text), inputs), atol=1e-4)


def test_special_values_of_floats_of_8_bits():
    text = """(float[5] x) => (bool[] nan, bool[] inf) {
        small = Cast<to = 19, saturate = 0>(x) nan = IsNaN(small) inf = IsInf(small) }"""
    nan, inf = fusec.compile(parse(text))(np.float32([0, np.nan, -np.inf, 1e9, 57344]))
    assert (nan.nonzero()[0].tolist(), inf.nonzero()[0].tolist()) == ([1], [2, 3])


def test_max_unpool_back_to_an_odd_size():
    text = """(float[n, 2, h, w] x) => (float[] y) { size = Shape(x)
        top, at = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(top, at, size) }"""
    program = fusec.compile(parse(text))
    for x in normal(2, 2, 5, 7), normal(1, 2, 4, 3):
        assert_same(program(x), run_reference(parse(text), {"x": x}))
