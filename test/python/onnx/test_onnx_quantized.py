"""Quantised ops, and small models as ONNX Runtime's own tools quantise them."""

import fusec
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_graph_builder import FLOAT4, FLOAT8, POWERS, SMALL_INTEGERS, flipped
from onnx_support import assert_same, run_reference
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType


def parse(text, opset=21, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> graph '
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items()
    )
    return model


def run(model, **inputs):
    return fusec.compile(model.SerializeToString())(**inputs)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def levels(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape, dtype)


def test_dynamic_quantization_has_the_levels_of_onnx_runtime():
    model = parse("(float[n] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }", 11)
    program = fusec.compile(model.SerializeToString())
    x = normal(70_001)
    for given in x, abs(x) + 1, -abs(x) - 1, x[:1], x[:9] * 0, x[:0], x * 1e-30, np.arange(511) / 2:
        inputs = {"x": np.float32(given)}
        assert_same(program(**inputs), run_reference(model.SerializeToString(), inputs))


@pytest.mark.parametrize(
    ("a", "of_a", "b", "of_b"),
    [
        ((5, 67), (5,), (67, 19), (19,)),
        ((2, 5, 9), (2, 5, 1), (2, 9, 3), (2, 1, 3)),
        ((3, 1, 5, 9), (1,), (2, 9, 3), (3,)),
        ((9,), (), (2, 9, 3), (2, 1, 3)),
        ((4, 9), (4,), (9,), ()),
        ((4, 0), (), (0, 3), (3,)),
    ],
)
@pytest.mark.parametrize("types", [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_zero_points_of_rows_and_columns(types, a, of_a, b, of_b):
    x, zx, w, zw = (
        levels(types[0], *a),
        levels(types[0], *of_a),
        levels(types[1], *b),
        levels(types[1], *of_b),
    )
    text = f"({x.dtype}{list(a)} x) => (y) {{ y = MatMulInteger(x, w, zx, zw) }}"
    want = (x.astype(np.int32) - (zx[:, None] if zx.ndim == 1 else zx)) @ (w.astype(np.int32) - zw)
    assert_same(run(parse(text, w=w, zx=zx, zw=zw), x=x), [want])


def test_the_scales_of_an_integer_product_come_in_either_order():
    x, w, columns = levels(np.uint8, 4, 9), levels(np.int8, 9, 3), normal(3)
    text = """(uint8[4, 9] x) => (y, z) {
        y = com.microsoft.MatMulIntegerToFloat(x, w, one, each)
        z = com.microsoft.MatMulIntegerToFloat(x, w, each, one) }"""
    want = np.float32(x.astype(int) @ w) * (columns * np.float32(0.3))
    assert_same(run(parse(text, w=w, one=np.float32(0.3), each=columns), x=x), [want, want])


def test_a_quantized_softmax_is_along_the_last_axis_by_default():
    text = (
        "(uint8[2, 3, 4] x) => (y) { y = com.microsoft.QLinearSoftmax<opset = 11>(x, s, z, t, z) }"
    )
    model = parse(text, s=np.float32(0.02), t=np.float32(1 / 256), z=np.uint8(0))
    x = levels(np.uint8, 2, 3, 4)
    assert_same(run(model, x=x), run_reference(model.SerializeToString(), {"x": x}))


def test_a_quantized_average_does_not_count_the_room_of_ceil_mode():
    text = """(uint8[1, 1, 3] x) => (y) {
        y = com.microsoft.QLinearAveragePool<kernel_shape = [2], strides = [2], ceil_mode = 1,
                                             count_include_pad = 1>(x, s, "", s) }"""
    (y,) = run(parse(text, s=np.float32(1)), x=np.uint8([[[2, 4, 10]]]))
    assert y.tolist() == [[[3, 10]]]


def test_floats_of_8_bits_are_multiplied():
    text = "(float8e4m3fn[3, 5] x) => (y) { y = QLinearMatMul(x, s, zx, w, s, zw, s, zx) }"
    x, w = normal(3, 5).astype(FLOAT8[0]), normal(5, 4).astype(FLOAT8[2])
    model = parse(text, w=w, s=np.float32(0.5), zx=np.zeros((), x.dtype), zw=np.ones((), w.dtype))
    want = (x.astype(float) @ (w.astype(float) - 1) / 2).astype(x.dtype)
    assert_same(run(model, x=x), [want])


def test_blocks_with_powers_of_two_as_scales():
    text = """(float[3, 64] x) => (y) {
        q = QuantizeLinear<block_size = 32, output_dtype = 23>(x, s)
        y = DequantizeLinear<block_size = 32, output_dtype = 1>(q, s) }"""
    x, s = normal(3, 64), np.float32(2) ** np.arange(-3, 3).reshape(3, 2)
    each = np.float32(s.repeat(32, 1))
    want = (x / each).astype(FLOAT4).astype(np.float32) * each
    assert_same(run(parse(text, 25, s=s.astype(POWERS)), x=x), [want])


@pytest.mark.parametrize(("block", "shape"), [(16, (90, 3)), (0, (90, 1)), (16, (1, 3))])
@pytest.mark.parametrize("dtype", [FLOAT4, FLOAT8[0]], ids=str)
def test_a_table_of_small_floats(dtype, block, shape):
    text = f"""(int32[n] i) => (y) {{
        y = com.microsoft.GatherBlockQuantized<block_size = {block}>(w, i, s) }}"""
    w, s, i = normal(90, 48).astype(dtype), normal(*shape), np.int32([3, -1, 0])
    want = w.astype(np.float32) * s.repeat(block or 48, 1)
    assert_same(run(parse(text, 25, w=w, s=s), i=i), [want[i]])


@pytest.mark.parametrize("width", [64, 63])
@pytest.mark.parametrize("dtype", [np.dtype(np.int8), SMALL_INTEGERS[0]], ids=str)
def test_a_table_is_not_dequantized_whole(dtype, width):
    text = "(int64[2] i) => (y) { t = DequantizeLinear<axis = 0>(w, s) y = Gather(t, i) }"
    w, s, i = levels(np.int8, 2000, width).astype(dtype), normal(2000), np.array([1999, 5])
    program = fusec.compile(parse(text, w=w, s=s).SerializeToString())
    assert_same(program(i), [(w.astype(np.float32) * s[:, None])[i]])
    assert program.dry_run(i)["allocated_bytes"] < w.size / 10


def test_a_gather_reports_an_index_out_of_a_dequantized_table():
    text = "(int64[n] i) => (y) { t = DequantizeLinear<axis = 0>(w, s) y = Gather(t, i) }"
    w, s = levels(np.int8, 300, 40), normal(300)
    program = fusec.compile(parse(text, w=w, s=s).SerializeToString())
    assert_same(program(np.array([299, -300, 7])), [(w * s[:, None])[[299, 0, 7]]])
    with pytest.raises(fusec.Error, match="out of range"):
        program(np.array([300]))


# Whole models


def image_model():
    """It has each op for which the quantiser writes a QLinear op."""
    text = """(float[n, 3, 12, 12] x) => (float[n, 10] y) {
        c1 = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        r = Relu(c1)
        m = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
        c2 = Conv<pads = [1, 1, 1, 1], group = 16>(m, w2)
        gate = Sigmoid(c2)
        gated = Mul(c2, gate)
        sum = Add(gated, m)
        leaky = LeakyRelu<alpha = 0.1>(sum)
        chosen = Where(mask, leaky, m)
        both = Concat<axis = 1>(chosen, c2)
        mean = AveragePool<kernel_shape = [3, 3]>(both)
        pooled = GlobalAveragePool(mean)
        flat = Flatten(pooled)
        hidden = Gemm<transB = 1>(flat, w3, b3)
        scores = MatMul(hidden, w4)
        y = Softmax(scores) }"""
    shapes = {
        "w1": (16, 3, 3, 3),
        "b1": (16,),
        "w2": (16, 1, 3, 3),
        "w3": (24, 32),
        "b3": (24,),
        "w4": (24, 10),
    }
    weights = {name: normal(*shape) / 4 for name, shape in shapes.items()}
    return parse(text, mask=normal(6, 6) > 0, **weights), lambda seed: {
        "x": normal(3, 3, 12, 12, seed=seed)
    }


def text_model():
    text = """(int64[n, t] ids) => (float[n, t, 24] y) {
        x = Gather(table, ids)
        h = MatMul(x, w1)
        biased = Add(h, b1)
        r = Relu(biased)
        y = MatMul(r, w2) }"""
    model = parse(
        text, table=normal(200, 64), w1=normal(64, 80) / 8, b1=normal(80), w2=normal(80, 24) / 8
    )
    return model, lambda seed: {"ids": np.random.default_rng(seed).integers(0, 200, (2, 9))}


class Samples(quantization.CalibrationDataReader):
    def __init__(self, draw):
        self.rest = map(draw, range(4))

    def get_next(self):
        return next(self.rest, None)


def assert_nodes_match(model, inputs):
    """Each node gets fusec's own operands, so that a level at a tie does not spread."""
    values = {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}
    (whole,) = run(model, **inputs)
    final = model.graph.output[0].name
    names = [name for node in model.graph.node for name in node.output]
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    values |= inputs | dict(zip(names, run(model, **inputs), strict=True))
    for node in model.graph.node:
        for name, want in zip(node.output, reference(model, node, values), strict=True):
            got = values[name]
            assert (got.dtype, got.shape) == (want.dtype, want.shape), node
            if got.dtype.kind == "f":
                np.testing.assert_allclose(got, want, 1e-5, 1e-5 * abs(want).max(), err_msg=name)
            elif node.op_type in ROUNDED_OTHERWISE:
                assert abs(got.astype(int) - want).max() <= 1, node
                assert (got != want).mean() < 0.02, node
            else:
                np.testing.assert_array_equal(got, want, name)
    # With nothing but the result stored, other kernels run. They may round a tie the other way,
    # and one level of a score moves a probability by over 1%.
    np.testing.assert_allclose(whole, values[final], atol=0.05 * abs(whole).max())


# ONNX Runtime has no formula for these, and at a tie its own may give the level beside ours.
ROUNDED_OTHERWISE = {
    f"QLinear{op}"
    for op in ("Add", "Mul", "Sigmoid", "Softmax", "AveragePool", "GlobalAveragePool")
}
PRODUCTS = {"ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul", "QGemm"}


def reference(model, node, values):
    """ONNX Runtime's results for one node."""
    given = {name: np.asarray(values[name]) for name in node.input if name}
    # Only u8 is multiplied exactly on every CPU.
    flips = node.op_type in PRODUCTS
    weights = [
        numpy_helper.from_array(flipped(v) if flips and v.dtype == np.int8 else v, k)
        for k, v in given.items()
    ]
    ports = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = onnx.helper.make_graph([node], "node", [], ports, weights)
    alone = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=10)
    results = run_reference(alone.SerializeToString(), {})
    return [flipped(results[0])] if flips and values[node.output[0]].dtype == np.int8 else results


def ops_of(model):
    return {node.op_type for node in model.graph.node}


U8, I8 = QuantType.QUInt8, QuantType.QInt8


@pytest.mark.parametrize(("weights", "per_channel"), [(U8, False), (I8, True)])
@pytest.mark.parametrize("make", [image_model, text_model])
def test_dynamic_quantization(tmp_path, make, weights, per_channel):
    model, draw = make()
    path = tmp_path / "model.onnx"
    quantization.quantize_dynamic(model, path, weight_type=weights, per_channel=per_channel)
    assert {"DynamicQuantizeLinear", "MatMulInteger"} <= ops_of(onnx.load(path))
    assert_nodes_match(onnx.load(path), draw(9))


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        (QuantFormat.QOperator, U8, U8, False),
        (QuantFormat.QOperator, U8, I8, True),
        (QuantFormat.QOperator, I8, I8, False),
        (QuantFormat.QDQ, U8, I8, False),
        (QuantFormat.QDQ, I8, I8, True),
        (QuantFormat.QDQ, QuantType.QUInt16, QuantType.QInt16, True),
        (QuantFormat.QDQ, U8, QuantType.QInt4, True),
    ],
    ids=str,
)
@pytest.mark.parametrize("make", [image_model, text_model])
def test_static_quantization(tmp_path, make, form, activations, weights, per_channel):
    model, draw = make()
    path = tmp_path / "model.onnx"
    quantization.quantize_static(
        model,
        path,
        Samples(draw),
        form,
        per_channel=per_channel,
        activation_type=activations,
        extra_options={"ForceQuantizeNoInputCheck": True},
        weight_type=weights,
    )
    if form == QuantFormat.QOperator and make is image_model:
        assert ROUNDED_OTHERWISE | {"QGemm", "QLinearConv", "QLinearConcat"} <= ops_of(
            onnx.load(path)
        )
    assert_nodes_match(onnx.load(path), draw(9))


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator], ids=str)
def test_weights_of_4_bits(form, symmetric):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model, draw = text_model()
    ops = ("MatMul",) if form == QuantFormat.QDQ else ("MatMul", "Gather")
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=symmetric, quant_format=form, op_types_to_quantize=ops
    )
    quantizer.process()
    model = quantizer.model.model
    assert {"DequantizeLinear", "GatherBlockQuantized"} & ops_of(model)
    want = run_reference(model.SerializeToString(), draw(0))
    assert_same(run(model, **draw(0)), want, 1e-5, 1e-5)
