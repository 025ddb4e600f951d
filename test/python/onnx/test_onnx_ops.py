"""What ONNX's node tests leave out: symbolic and larger sizes, ties, and mixes of attributes."""

import itertools

import fusec
import fusec.onnx_backend
import numpy as np
import onnx
import pytest
from onnx_support import assert_same, parse, run_reference


def normal(*sizes):
    return np.random.default_rng(sum(sizes)).standard_normal(sizes, np.float32)


def check(text, *calls, opset=20, atol=1e-5):
    model = parse(text, opset)
    program = fusec.compile(model)
    for inputs in calls:
        assert_same(program(**inputs), run_reference(model, inputs), rtol=1e-5, atol=atol)


def images(channels=3):
    return [{"x": normal(2, channels, 9, 20)}, {"x": normal(1, channels, 6, 7)}]


WINDOWS = [
    "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]",
    "kernel_shape = [2, 3], strides = [2, 3], pads = [1, 1, 1, 2], ceil_mode = 1",
    "kernel_shape = [2,2], strides = [1,3], dilations = [3,2], pads = [1,1,0,1], ceil_mode = 1",
    'kernel_shape = [3, 4], strides = [2, 3], auto_pad = "SAME_LOWER"',
]


@pytest.mark.parametrize("window", WINDOWS)
def test_pools(window):
    text = f"""(float[n, 3, h, w] x) => (float[] a, int64[] i, int64[] j, float[] b, float[] c) {{
        rounded = Round(x) a, i = MaxPool<{window}>(rounded)
        unused, j = MaxPool<{window}, storage_order = 1>(x)
        b = AveragePool<{window}>(x) c = AveragePool<{window}, count_include_pad = 1>(x) }}"""
    check(text, *images())


def test_norm_pools():
    text = """(float[n, 3, h, w] x) => (float[] a, float[] b) {
        a = LpPool<kernel_shape = [2, 3], pads = [1, 0, 0, 1], p = 3>(x) b = GlobalLpPool(x) }"""
    check(text, *images())


def test_max_pool_never_picks_padding():
    text = """(float[1, 1, 3] x) => (float[] y, int64[] i) {
        y, i = MaxPool<kernel_shape = [2], pads = [1, 1]>(x) }"""
    y, indices = fusec.compile(parse(text))(np.float32([[[-np.inf, -np.inf, np.nan]]]))
    np.testing.assert_array_equal(y[0, 0], [-np.inf, -np.inf, np.nan, np.nan])
    assert indices.tolist() == [[[0, 0, 2, 2]]]


@pytest.mark.parametrize(
    ("node", "weights"),
    [
        ('Conv<strides = [2, 3], auto_pad = "SAME_UPPER">', (6, 4, 3, 2)),
        ("Conv<group = 2, dilations = [2, 1], pads = [1, 0, 2, 1]>", (6, 2, 3, 3)),
        (
            "ConvTranspose<strides = [2, 3], pads = [1, 0, 1, 2], output_padding = [1, 2]>",
            (4, 6, 3, 3),
        ),
        ('ConvTranspose<group = 2, strides = [2, 2], auto_pad = "SAME_LOWER">', (4, 3, 3, 4)),
    ],
)
def test_convolutions(node, weights):
    text = f"""(float[n, 4, h, w] x, float{list(weights)} k, float[6] b) => (float[] y) {{
        y = {node}(x, k, b) }}"""
    check(text, *(image | {"k": normal(*weights), "b": normal(6)} for image in images(4)))


MODES = [
    'mode = "nearest"',
    'mode = "nearest", nearest_mode = "floor"',
    'mode = "linear"',
    'mode = "cubic", exclude_outside = 1',
]
TRANSFORMS = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]


@pytest.mark.parametrize(("mode", "transform"), list(itertools.product(MODES, TRANSFORMS)))
def test_resize(mode, transform):
    resize = f'Resize<{mode}, coordinate_transformation_mode = "{transform}">'
    text = f"""(float[n, 3, h, w] x) => (float[] a, float[] b)
        <float[4] scales = {{1, 1, 2, 0.7}}, int64[2] area = {{14, 5}}> {{
        lead = Shape<end = 2>(x) sizes = Concat<axis = 0>(lead, area)
        a = {resize}(x, , scales) b = {resize}(x, , , sizes) }}"""
    check(text, *images(), atol=5e-5)


def test_antialias_with_symbolic_sizes():
    text = """(float[n, 3, h, w] x) => (float[] y) <int64[2] sizes = {4, 3}> {
        y = Resize<mode = "linear", antialias = 1, exclude_outside = 1,
                   axes = [2, 3]>(x, , , sizes) }"""
    check(text, *images())


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_of_opset_10(mode):
    text = f"""(float[n, 3, h, w] x) => (float[] y) <float[4] scales = {{1, 1, 1.5, 0.75}}> {{
        y = Resize<mode = "{mode}">(x, scales) }}"""
    check(text, *images(), opset=10)


def top(dtype, k, largest=1, axis=-1):
    name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    return f"""({name.lower()}[m, n] x) => ({name.lower()}[] y, int64[] i) <int64[1] k = {{{k}}}> {{
        y, i = TopK<largest = {largest}, axis = {axis}>(x, k) }}"""


@pytest.mark.parametrize(
    ("dtype", "k", "largest", "axis"),
    [("f4", 7, 1, 1), ("f4", 1, 0, 0), ("f8", 5, 0, 0), ("i4", 7, 0, 1), ("i8", 0, 1, 1)],
)
def test_top_k_breaks_ties_by_index(dtype, k, largest, axis):
    arrays = ((3 * normal(*sizes)).round().astype(dtype) for sizes in [(9, 1000), (300, 7)])
    check(top(dtype, k, largest, axis), *({"x": x} for x in arrays), atol=0)


@pytest.mark.parametrize(("largest", "order"), [(1, [1, 5, 3, 0, 2]), (0, [4, 0, 2, 3, 1])])
def test_top_k_takes_nan_as_the_greatest(largest, order):
    x = np.float32([[0.0, np.nan, -0.0, np.inf, -np.inf, -np.nan]])
    y, indices = fusec.compile(parse(top("f4", 5, largest)))(x)
    assert indices.tolist() == [order]
    assert y.tobytes() == x[:, order].tobytes()


def test_batch_normalization_of_a_list():
    text = """(float[n] x) => (float[n] y)
        <float[1] s = {3}, float[1] b = {-1}, float[1] m = {2}, float[1] v = {0.25}> {
        y = BatchNormalization(x, s, b, m, v) }"""
    check(text, {"x": normal(7)})


def test_a_set_of_axes_may_name_one_twice():
    text = """(float[2, 3] x) => (float[2] y) <int64[2] axes = {1, -1}> {
        sums = ReduceSum(x, axes) y = Squeeze(sums, axes) }"""
    check(text, {"x": normal(2, 3)})


def test_split_by_a_long_list():
    lengths = [1 + i * i % 3 for i in range(100)]
    pieces = ", ".join(f"y{i}" for i in range(100))
    text = f"""(float[n] x) => (float[] y99) <int64[100] lengths = {{{str(lengths)[1:-1]}}}> {{
        {pieces} = Split(x, lengths) }}"""
    check(text, {"x": normal(sum(lengths))})


def test_cumulative_sums():
    text = """(float[m, n] x) => (float[] a, float[] b) <int64 down = {0}, int64 along = {-1}> {
        a = CumSum<exclusive = 1, reverse = 1>(x, along) b = CumSum<exclusive = 1>(x, down) }"""
    check(text, {"x": normal(5, 70)}, {"x": normal(1, 1)}, {"x": normal(3, 0)})


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scatter_with_repeated_and_negative_indices(reduction):
    text = f"""(float[m, 5] x, int64[k, 1] i, float[k, 5] u) => (float[] y) {{
        y = ScatterND<reduction = "{reduction}">(x, i, u) }}"""
    check(text, {"x": normal(4, 5), "i": np.int64([[1], [-1], [1], [3]]), "u": normal(4, 5) + 1})


def test_quantization_rounds_to_even_and_saturates():
    text = """(float[n] x) => (int8[] q, float[] y) <float s = {0.5}, int8 z = {-3}> {
        q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"""
    check(text, {"x": np.float32([*np.arange(-70, 70, 0.25), 1e20, -np.inf])}, atol=0)


QUERIES, KEYS = np.ogrid[:3, :5]
LENGTHS = np.int64([4, 2])
NOT_THE_FIRST_QUERY = (QUERIES > 0) & (KEYS != 1)


@pytest.mark.parametrize(
    ("opset", "causal", "more", "visible"),
    [
        (23, 1, {}, KEYS <= QUERIES),
        (23, 0, {"mask": NOT_THE_FIRST_QUERY}, NOT_THE_FIRST_QUERY),
        (23, 0, {"mask": np.float32(np.where(KEYS < 2, 0, -1e9))}, KEYS < 2),
        (23, 0, {"mask": QUERIES != 1}, QUERIES != 1),
        (24, 0, {"mask": QUERIES != 1}, (QUERIES != 1) & (KEYS == 0)),
        (24, 1, {"lengths": LENGTHS}, LENGTHS.reshape(2, 1, 1, 1) - 3 + QUERIES >= KEYS),
    ],
)
def test_capped_attention_gives_hidden_keys_no_weight(
    opset: int, causal: int, more: dict[str, np.ndarray], visible: np.ndarray
) -> None:
    q, k, v = normal(2, 2, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 6)
    names = ["q", "k", "v", *(["", "", ""] if "lengths" in more else []), *more]
    node = onnx.helper.make_node("Attention", names, ["y"], softcap=2.0, is_causal=causal)
    actual = fusec.onnx_backend.run_node(node, [q, k, v, *more.values()], opset_version=opset)
    weights = np.exp(2 * np.tanh(q @ k.swapaxes(2, 3) / 4)) * visible
    expected = weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-30)
    assert_same(actual, [expected], rtol=1e-5, atol=1e-5)
