"""Narrow floats, the edges of each type's range, and NaN that must stay where it is."""

import fusec
import ml_dtypes
import numpy as np
import pytest
from onnx_support import assert_same, parse, run_reference


def normal(*sizes):
    return np.random.default_rng(sum(sizes)).standard_normal(sizes, np.float32)


def run(text, *inputs, opset=21):
    return fusec.compile(parse(text, opset))(*inputs)


def check(text, opset=21, rtol=1e-5, atol=1e-6, **inputs):
    expected = run_reference(parse(text, opset), inputs)
    assert_same(run(text, *inputs.values(), opset=opset), expected, rtol, atol)
    return expected


def test_f16_decoder_block_takes_activations_whose_squares_overflow():
    text = """(float16[n, 32] x, float16[32, 32] w) => (float16[n, 32] y)
        <float two = {2}, float tiny = {1e-5}, int64[1] last = {-1}> {
        p = Cast<to = 10>(two) e = Cast<to = 10>(tiny)
        s = Pow(x, p) m = ReduceMean(s, last) v = Add(m, e) r = Sqrt(v) u = Div(x, r)
        g = MatMul(u, w) a = Sigmoid(g) y = Mul(g, a) }"""
    x = np.float16(normal(3, 32) * 50)
    x[:, 5] = [400, -3000, 60000]
    (y,) = check(text, rtol=2e-3, atol=1e-3, x=x, w=np.float16(normal(32, 32) / 4))
    assert abs(y).max(1).min() > 0.5


@pytest.mark.parametrize(
    "between",
    [
        "b = Identity(a)",
        "b = Transpose(a)",
        "b = Concat<axis = 0>(a, a)",
        "b = Cast<to = 10>(a)",
        "w = Cast<to = 1>(a) n = Neg(w) p = Abs(n) b = Cast<to = 10>(p)",
    ],
)
def test_f16_stays_in_f32_between_ops(between):
    text = f"(float16[1, 2] x) => (float16[?, ?] y) {{ a = Mul(x, x) {between} y = Sqrt(b) }}"
    (y,) = run(text, np.float16([[300, 1e-4]]))
    assert set(y.flat) == {300, np.float16(1e-4)}


def test_bf16_stays_in_f32_between_ops():
    text = "(bfloat16[1] x, bfloat16[1] big) => (bfloat16[1] y) { s = Add(x, big) y = Sub(s, big) }"
    (y,) = run(text, *np.array([[1], [1024]], ml_dtypes.bfloat16))
    assert y.astype(float).tolist() == [1]


@pytest.mark.parametrize("between", ["b = Identity(a)", "b = Transpose(a)"])
def test_a_cast_to_f16_and_back_rounds(between):
    text = f"(float[2] x) => (float[2] y) {{ a = Cast<to = 10>(x) {between} y = Cast<to = 1>(b) }}"
    assert run(text, np.float32([1.0001, 1e5]))[0].tolist() == [1, np.inf]


def test_outputs_bits_and_infinities_are_those_of_the_declared_type():
    text = """(float16[2] x) => (float16[2] a, uint16[2] bits, bool[2] over, float16[2] y) {
        a = Mul(x, x) bits = BitCast<to = 4>(a) over = IsInf(a) y = Sqrt(a) }"""
    a, bits, over, y = run(text, np.float16([300, 1.001]), opset=26)
    assert a.tobytes() == bits.tobytes() == np.float16([np.inf, 1.002]).tobytes()
    assert (over.tolist(), y[0]) == ([True, False], 300)


def test_rounded_and_unrounded_f16_meet():
    text = """(float16[2] x, int64[1] i) => (float16[4] j, float16[2] s, float16[3] p)
        <int64[2] pads = {1, 0}, int64[1] zero = {0}, int64[1] one = {1}> {
        a = Mul(x, x) j = Concat<axis = 0>(x, a) u = Slice(a, zero, one)
        s = ScatterElements(x, i, u) f = Squeeze(u) p = Pad(x, pads, f) }"""
    check(text, x=np.float16([3, 5]), i=np.int64([1]))


def test_f16_table_is_not_widened_for_a_gather():
    text = (
        """(float16[100, 8] t, int64[n] i) => (float16[n, 8] y) { r = Gather(t, i) y = Neg(r) }"""
    )
    assert "100x8xf32" not in fusec.compile(parse(text)).text("fused")


def test_f16_gemm_rounds_after_alpha_and_the_bias():
    text = """(float16[1, 2] a, float16[2, 1] b, float16[1] c) => (float16[1, 1] y) {
        y = Gemm<alpha = 0.5, beta = 2.0>(a, b, c) }"""
    (y,) = run(text, np.float16([[400, 400]]), np.float16([[400], [100]]), np.float16([-40000]))
    assert y.tolist() == [[20000]]


def test_f16_is_quantized_in_f32():
    text = """(float16[1] x, float16 s) => (int16[1] q) <int16 z = {0}> {
        q = QuantizeLinear(x, s, z) }"""
    assert run(text, np.float16([1001]), np.array(0.09375, np.float16))[0].tolist() == [10677]


@pytest.mark.parametrize("scale", [1e-42, 1e-25, 1e25, 7e37])
@pytest.mark.parametrize(("p", "unit"), [(1, [3 / 7, -4 / 7]), (2, [0.6, -0.8])])
def test_lp_normalization_at_any_scale(p, unit, scale):
    text = f"(float[2, 2] x) => (float[2, 2] y) {{ y = LpNormalization<p = {p}>(x) }}"
    x = np.float32([[3, -4], [0, 0]]) * np.float32(scale)
    assert_same(run(text, x), [np.float32([unit, [0, 0]])], rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize(
    ("node", "p"),
    [
        ("ReduceL2", 2),
        ("GlobalLpPool", 2),
        ("GlobalLpPool<p = 7>", 7),
        ("LpPool<kernel_shape = [2]>", 2),
        ("LpPool<kernel_shape = [2], p = 3>", 3),
    ],
)
def test_a_norm_that_fits_is_finite(node, p, scale):
    (y,) = run(
        f"(float[1, 1, 2] x) => (float[] y) {{ y = {node}(x) }}", np.float32([[[3, -4]]]) * scale
    )
    np.testing.assert_allclose(y.item(), (3**p + 4**p) ** (1 / p) * scale, rtol=1e-6)


@pytest.mark.parametrize(
    "node",
    [
        "y = MeanVarianceNormalization(x)",
        "a = Constant<value_ints = [2, 3]>() m = ReduceMean(x, a) y = Sub(x, m)",
        "m = GlobalAveragePool(x) y = Sub(x, m)",
        "y = InstanceNormalization<epsilon = 1e-12>(x, one, zero)",
        "y = GroupNormalization<epsilon = 1e-12, num_groups = 3>(x, one, zero)",
        "y, m, v = BatchNormalization<epsilon = 1e-12, training_mode = 1>(x, one, zero, zero, one)",
    ],
)
def test_constant_channels_normalise_to_zero(node):
    text = f"""(float[n, 3, 9, 37] x) => (float[] y)
        <float[3] one = {{1, 1, 1}}, float[3] zero = {{0, 0, 0}}> {{ {node} }}"""
    x = np.ones((2, 3, 9, 37), np.float32) * np.float32([0.1, 777.77, -3e7 / 7])[:, None, None]
    assert not run(text, x)[0].any()


def test_mean_variance_normalization_where_the_variance_overflows():
    text = "(float[2] x) => (float[2] y) { y = MeanVarianceNormalization<axes = [0]>(x) }"
    assert_same(run(text, np.float32([3e25, -1e25])), [np.float32([1, -1])], rtol=1e-6)


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize(
    "settings",
    [
        'mode = "linear"',
        'mode = "linear", antialias = 1',
        'mode = "linear", coordinate_transformation_mode = "align_corners"',
        'mode = "cubic", cubic_coeff_a = -0.6',
    ],
)
def test_resize_leaves_an_axis_alone_that_turns_out_to_keep_its_size(settings, special):
    text = f"""(float[n, w] x, bool[m, v] like) => (float[m, v] y) {{
        sizes = Shape(like) y = Resize<{settings}>(x, , , sizes) }}"""
    x = np.ones((7001, 4), np.float32)
    x[1::2] = special
    (y,) = run(text, x, np.zeros((7001, 6), bool))
    np.testing.assert_allclose(y[::2], 1, rtol=1e-5)
    assert not np.isfinite(y[1::2]).any()


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_keeps_an_element_that_it_samples_exactly(mode):
    text = f"""(float[5] x) => (float[10] y) <float[1] s = {{2}}> {{
        y = Resize<mode = "{mode}", coordinate_transformation_mode = "asymmetric">(x, , s) }}"""
    x = np.float32([1, np.nan, 3, -np.inf, 5])
    np.testing.assert_array_equal(run(text, x)[0][::2], x)


@pytest.mark.parametrize("outputs", [1, 16])
def test_a_weight_of_a_transposed_convolution_reaches_only_its_own_places(outputs):
    text = f"""(float[1, 1, 5] x, float[1, {outputs}, 3] w) => (float[] y) {{
        y = ConvTranspose<strides = [2]>(x, w) }}"""
    w = normal(1, outputs, 3)
    w[0, 0, 0] = np.inf
    (y,) = check(text, x=normal(1, 1, 5), w=w)
    assert np.isinf(y).sum() == 5


def test_gemm_does_not_read_a_bias_without_weight():
    text = "(float[1, 1] a, float[1] c) => (float[1, 1] y) { y = Gemm<beta = 0.0>(a, a, c) }"
    assert run(text, np.float32([[3]]), np.float32([np.nan]))[0].tolist() == [[9]]


@pytest.mark.parametrize(
    ("opset", "node", "name"),
    [
        (10, "Clip<max = 1.0>(x)", "float"),
        (10, "Clip(x)", "float16"),
        (13, "Clip(x, low)", "float"),
        (13, "Clip(x)", "double"),
        (13, "Clip(x)", "float16"),
    ],
)
def test_clip_defaults_to_the_finite_range(opset, node, name):
    text = f"({name}[4] x) => ({name}[4] y) <float low = {{-1}}> {{ y = {node} }}"
    dtype = {"float": np.float32, "double": np.float64, "float16": np.float16}[name]
    check(text, opset, x=np.array([-np.inf, 0.5, np.nan, np.inf], dtype))


@pytest.mark.parametrize("name", ["float", "double"])
def test_a_power_keeps_the_parity_of_any_integer(name):
    text = f"({name}[2, 1] x, int64[4] n) => ({name}[2, 4] y) {{ y = Pow(x, n) }}"
    x = np.array([[-1], [-3]], np.float32 if name == "float" else np.float64)
    (y,) = run(text, x, np.int64([2**25 + 1, 2**62 + 1, 2**62, -(2**60) - 1]))
    assert y.tolist() == [[-1, -1, 1, -1], [-np.inf, -np.inf, np.inf, 0]]
    assert np.signbit(y[1, 3])


def test_scattered_mean_of_integers_does_not_wrap():
    text = """(int64[2] x, int64[3] i, int64[3] u) => (int64[2] y) {
        y = ScatterElements<reduction = "mean">(x, i, u) }"""
    top = 2**63 - 1
    (y,) = run(
        text, np.int64([top, -3]), np.int64([0, 0, -1]), np.int64([top, top - 1, 0]), opset=29
    )
    assert y.tolist() == [top - 1, -2]
