"""Quantised models compute on their integers, and give the bits that NumPy gives."""

import itertools

import fusec
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

NAMES = {np.uint8: "uint8", np.int8: "int8"}
SIGNS = list(itertools.product(NAMES, repeat=2))
# They ask for mixed signs, for no fused multiply-add, for any signs, and for equal signs.
CPUS = ["native", "x86-64", "x86-64-v4+avx512vnni+amx-tile+amx-int8", "aarch64+dotprod"]


def compile_text(text, weights, **options):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> graph {text}')
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return fusec.compile(model.SerializeToString(), **options)


def levels(dtype, *shape, seed=0):
    """Random, with many of the two extremes."""
    info = np.iinfo(dtype)
    wide = np.random.default_rng(seed).integers(info.min - 60, info.max + 61, shape)
    return wide.clip(info.min, info.max).astype(dtype)


def quantize(x, scale, zero):
    info = np.iinfo(zero.dtype)
    with np.errstate(all="ignore"):
        level = np.rint(x / scale) + np.float32(zero)
    return np.nan_to_num(level.clip(info.min, info.max), nan=0).astype(zero.dtype)


def near_ties(scale):
    """The floats around each point at which the level changes, and the special ones."""
    with np.errstate(all="ignore"):
        ties = np.float32(scale * (np.arange(-260, 260) + 0.5)).view(np.int32)
    near = (ties[:, None] + np.arange(-3, 4, dtype=np.int32)).view(np.float32).ravel()
    return np.append(near, np.float32([0, -0.0, 1e-45, 3e38, -3e38, np.inf, -np.inf, np.nan]))


def steps(x, zero):
    return x.astype(np.int64) - zero


def kernels(program):
    return program.explain()["kernels"]


def multiplies_bytes(program):
    """Whether each matmul reads its first operand and its packed weights as bytes."""
    matmuls = [kernel for kernel in kernels(program) if kernel["kind"] == "matmul"]
    counts = [sum(x["type"].startswith("i8") for x in each["operands"]) for each in matmuls]
    return bool(counts) and min(counts) >= 2


def convolve(x, w, group=1, strides=(1, 1), pads=(0, 0, 0, 0), dilations=(1, 1)):
    x = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    span = [(size - 1) * step + 1 for size, step in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, span, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    windows = windows.reshape(len(x), group, -1, *windows.shape[2:])
    sums = np.einsum("ngchwij,gmcij->ngmhw", windows, w.reshape(group, -1, *w.shape[1:]))
    return sums.reshape(len(x), len(w), *sums.shape[3:])


def attributes(options):
    listed = {key: list(x) if isinstance(x, tuple) else x for key, x in options.items()}
    return ", ".join(f"{key} = {value}" for key, value in listed.items())


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("left", "right"), SIGNS)
def test_a_matmul_with_zero_points_for_rows_and_columns(left, right, cpu):
    a, b = levels(left, 37, 67), levels(right, 67, 21, seed=1)
    za, zb = levels(left, 37, seed=2), levels(right, 21, seed=3)
    sa, sb = np.float32(np.linspace(0.01, 0.3, 37)), np.float32(np.linspace(0.2, 0.7, 21))
    program = compile_text(
        f"""({NAMES[left]}[37, 67] a, {NAMES[left]}[37] za) => (float[37, 21] y) {{
          x = DequantizeLinear<axis = 0>(a, sa, za)
          w = DequantizeLinear<axis = 1>(b, sb, zb)
          y = MatMul(x, w)
        }}""",
        {"b": b, "zb": zb, "sa": sa, "sb": sb},
        cpu=cpu,
    )
    sums = steps(a, za[:, None]) @ steps(b, zb)
    assert multiplies_bytes(program)
    np.testing.assert_array_equal(program(a, za)[0], np.float32(sums) * (sa[:, None] * sb))
    program.verify(a, za)


@pytest.mark.parametrize(("left", "right"), SIGNS)
def test_integer_matmuls_of_two_inputs_at_any_size(left, right):
    program = compile_text(
        f"""({NAMES[left]}[2, m, k] a, {NAMES[right]}[2, k, n] b, {NAMES[left]} za,
             {NAMES[right]} zb) => (int32[2, m, n] y) {{ y = MatMulInteger(a, b, za, zb) }}""",
        {},
    )
    za, zb = left(np.iinfo(left).min), right(np.iinfo(right).max)
    for m, k, n in [(19, 131, 70), (5, 0, 6), (0, 5, 6), (7, 1, 9)]:
        a, b = levels(left, 2, m, k), levels(right, 2, k, n, seed=1)
        (y,) = program(a, b, np.array(za), np.array(zb))
        np.testing.assert_array_equal(y, steps(a, za) @ steps(b, zb))


@pytest.mark.parametrize(("depth", "fits"), [(65_793, True), (65_794, False)])
def test_a_sum_that_could_overflow_stays_in_floats(depth, fits):
    a, b = np.full((2, depth), 255, np.uint8), np.full((depth, 2), -128, np.int8)
    program = compile_text(
        f"""(uint8[2, {depth}] a, int8[{depth}, 2] b) => (float[2, 2] y) {{
          x = DequantizeLinear(a, one)
          w = DequantizeLinear(b, one)
          y = MatMul(x, w)
        }}""",
        {"one": np.float32(1)},
    )
    (y,) = program(a, b)
    (ops,) = (kernel["ops"] for kernel in kernels(program) if kernel["kind"] == "matmul")
    assert (ops[-1] != "contract") == fits
    np.testing.assert_allclose(y, np.full((2, 2), -255.0 * 128 * depth), 1e-7 if fits else 1e-3)


def test_a_scale_along_the_depth_stays_with_its_terms():
    a, b = levels(np.uint8, 9, 16), levels(np.int8, 16, 12, seed=1)
    scales = np.float32(2.0 ** (np.arange(16) % 3))
    program = compile_text(
        """(uint8[9, 16] a) => (float[9, 12] y) {
          x = DequantizeLinear<axis = 1>(a, scales)
          w = DequantizeLinear(b, one)
          y = MatMul(x, w)
        }""",
        {"b": b, "scales": scales, "one": np.float32(1)},
    )
    np.testing.assert_array_equal(program(a)[0], (a * scales) @ b)


CONVOLUTIONS = {
    "image": (3, (20, 3, 7, 7), {"strides": (2, 2), "pads": (3, 3, 3, 3)}),
    "grey": (1, (17, 1, 3, 5), {"pads": (0, 2, 1, 0)}),
    "winograd's": (32, (32, 32, 3, 3), {"pads": (1, 1, 1, 1)}),
    "pointwise": (13, (19, 13, 1, 1), {"strides": (2, 1)}),
    "grouped": (10, (14, 5, 3, 2), {"group": 2, "dilations": (1, 2), "pads": (1, 0, 2, 1)}),
    "wide depthwise": (40, (40, 1, 5, 5), {"group": 40, "pads": (2, 2, 2, 2)}),
    "depthwise": (19, (19, 1, 3, 3), {"group": 19, "pads": (1, 1, 1, 1)}),
    "multiplier": (6, (12, 1, 3, 3), {"group": 6, "strides": (2, 2), "pads": (0, 0, 1, 1)}),
}


@pytest.mark.parametrize(("left", "right"), SIGNS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_between_quantisations(name, left, right):
    """Powers of two keep every float exact, so there is one right level, even at a tie."""
    channels, shape, options = CONVOLUTIONS[name]
    batch, count = ("n", 2) if left == right else (1, 1)
    x, w = levels(left, count, channels, 13, 14), levels(right, *shape, seed=1)
    zx, zy, zw = left(101), left(37), levels(right, len(w), seed=2)
    sw = np.float32(2.0 ** -(np.arange(len(w)) % 3))
    bias = np.float32(np.arange(len(w)) * 64 - 500)
    program = compile_text(
        f"""({NAMES[left]}[{batch}, {channels}, 13, 14] q) => ({NAMES[left]}[?, ?, ?, ?] y) {{
          x = DequantizeLinear(q, sx, zx)
          w = DequantizeLinear<axis = 0>(k, sw, zw)
          sums = Conv<{attributes(options)}>(x, w, bias)
          positive = Relu(sums)
          y = QuantizeLinear(positive, sy, zy)
        }}""",
        {"k": w, "sx": np.float32(0.5), "zx": zx, "sw": sw, "zw": zw, "bias": bias}
        | {"sy": np.float32(512), "zy": zy},
    )
    sums = convolve(steps(x, zx), steps(w, zw[:, None, None, None]), **options)
    real = np.maximum(sums * 0.5 * sw[:, None, None] + bias[:, None, None], 0)
    np.testing.assert_array_equal(program(x)[0], quantize(real, 512, zy))
    (main,) = (each for each in kernels(program) if "fma" in each["ops"] or "mulf" in each["ops"])
    assert main["ops"].index("sitofp") > main["ops"].index(
        "contract" if w.shape[1] > 1 or name == "grey" else "reduce"
    )
    assert all(result["type"].startswith("i8") for result in main["results"])


@pytest.mark.parametrize("side", [3, 4])
def test_a_transposed_convolution(side):
    x, w = levels(np.uint8, 1, 8, 5, 6), levels(np.int8, 8, 7, side, side, seed=1)
    scales = np.float32(2.0 ** -np.arange(7))
    program = compile_text(
        """(uint8[1, 8, 5, 6] q) => (float[1, 7, ?, ?] y) {
          x = DequantizeLinear(q, one, zero)
          w = DequantizeLinear<axis = 1>(k, scales)
          y = ConvTranspose<strides = [2, 2]>(x, w)
        }""",
        {"k": w, "one": np.float32(1), "zero": np.uint8(77), "scales": scales},
    )
    spread = np.zeros((1, 8, 9, 11), np.int64)
    spread[:, :, ::2, ::2] = steps(x, 77)
    sums = convolve(spread, w.swapaxes(0, 1)[:, :, ::-1, ::-1], pads=(side - 1,) * 4)
    assert multiplies_bytes(program)
    np.testing.assert_array_equal(program(x)[0], sums * scales[:, None, None])


@pytest.mark.parametrize("cpu", CPUS[:2])
@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(131), np.int8(-128), np.int8(3)])
def test_rounding_gives_the_levels_of_a_true_division(zero, cpu):
    scales = np.float32([0.1, 1 / 3, 0.0369, 2 - 2**-23, 1 + 2**-23, 0.25, 1, 7e-15, 1e-40, -0.3])
    outputs = ", ".join(f"{NAMES[zero.dtype.type]}[n] y{i}" for i in range(len(scales)))
    nodes = " ".join(f"y{i} = QuantizeLinear(x, s{i}, zero)" for i in range(len(scales)))
    weights = {f"s{i}": scale for i, scale in enumerate(scales)} | {"zero": zero}
    program = compile_text(f"(float[n] x) => ({outputs}) {{ {nodes} }}", weights, cpu=cpu)
    x = np.concatenate([near_ties(scale) for scale in scales])
    for y, scale in zip(program(x), scales, strict=True):
        np.testing.assert_array_equal(y, quantize(x, scale, zero))


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(131), np.int8(-128), np.int8(3)])
def test_so_does_rounding_by_scales_that_are_inputs(zero):
    name = NAMES[zero.dtype.type]
    program = compile_text(
        f"""(float[m, n] x, float[m] scales, {name}[m] zeros) => ({name}[m, n] y) {{
          y = QuantizeLinear<axis = 0>(x, scales, zeros)
        }}""",
        {},
    )
    random = np.random.default_rng(0).integers(0, 2**32, 300, np.uint32).view(np.float32)
    special = [0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 2**-60, 2**60, 3.4e38, 2 - 2**-23]
    scales = np.append(random, np.float32(special))
    x = np.stack([near_ties(scale) for scale in scales])
    (y,) = program(x, scales, np.full(len(scales), zero))
    np.testing.assert_array_equal(y, quantize(x, scales[:, None], zero))


@pytest.mark.parametrize("dtype", NAMES)
def test_pooling_and_moving_stay_on_the_integers(dtype):
    x, zero = levels(dtype, 1, 5, 9, 8), dtype(20)
    program = compile_text(
        f"""({NAMES[dtype]}[1, 5, 9, 8] q) => ({NAMES[dtype]}[1, 4, 5, 5] y) {{
          x = DequantizeLinear(q, scale, zero)
          pooled = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)
          turned = Transpose<perm = [0, 3, 2, 1]>(pooled)
          positive = Relu(turned)
          y = QuantizeLinear(positive, scale, zero)
        }}""",
        {"scale": np.float32(0.3), "zero": zero},
    )
    padded = np.pad(x[0], [(0, 0), (1, 1), (1, 1)], constant_values=np.iinfo(dtype).min)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
    np.testing.assert_array_equal(program(x)[0][0], np.maximum(windows.max((3, 4)).T, zero))
    assert not any("sitofp" in kernel["ops"] for kernel in kernels(program))


def test_attention_with_zero_points_is_a_chain_of_integer_products():
    text = """(uint8[3, 2, 200, 16] q, uint8[3, 2, 16, 200] k, uint8[3, 2, 200, 16] v)
              => (float[3, 2, 200, 16] y) {
      queries = DequantizeLinear(q, s, z)
      keys = DequantizeLinear(k, s, z)
      values = DequantizeLinear(v, s, z)
      scores = MatMul(queries, keys)
      shares = Softmax(scores)
      p = QuantizeLinear(shares, step)
      rounded = DequantizeLinear(p, step)
      y = MatMul(rounded, values)
    }"""
    weights = {"s": np.float32(2**-7), "z": np.uint8(119), "step": np.float32(2**-9)}
    q, v = levels(np.uint8, 3, 2, 200, 16), levels(np.uint8, 3, 2, 200, 16, seed=1)
    k = levels(np.uint8, 3, 2, 16, 200, seed=2)
    program = compile_text(text, weights)
    assert multiplies_bytes(program)
    assert sum(kernel["feeds_next"] for kernel in kernels(program)) == 2
    in_floats = compile_text(text, weights, disable="quantized")
    np.testing.assert_array_equal(program(q, k, v)[0], in_floats(q, k, v)[0])
    program.verify(q, k, v)


RESIDUAL = """({0}[1, 16, 9, 9] q) => ({0}[1, 16, 9, 9] y) {{
  x = DequantizeLinear(q, s, z)
  w1 = DequantizeLinear(k1, sw)
  w2 = DequantizeLinear(k2, sw)
  w3 = DequantizeLinear(k3, sw)
  a = Conv(x, w1)
  qa = QuantizeLinear(a, s, z)
  da = DequantizeLinear(qa, s, z)
  b = Conv<pads = [1, 1, 1, 1]>(da, w2)
  qb = QuantizeLinear(b, s, z)
  db = DequantizeLinear(qb, s, z)
  c = Conv(x, w3)
  qc = QuantizeLinear(c, s, z)
  dc = DequantizeLinear(qc, s, z)
  both = Add(db, dc)
  total = Add(both, da)
  y = QuantizeLinear(total, s, z)
}}"""


@pytest.mark.parametrize("dtype", NAMES)
def test_activations_stay_in_bytes_through_a_residual_block(dtype):
    shapes = {"k1": (16, 16, 1, 1), "k2": (16, 16, 3, 3), "k3": (16, 16, 1, 1)}
    weights = {name: levels(np.int8, *shape, seed=ord(name[1])) for name, shape in shapes.items()}
    weights |= {"s": np.float32(0.5), "z": dtype(90), "sw": np.float32(2**-10)}
    x = levels(dtype, 1, 16, 9, 9)
    program = compile_text(RESIDUAL.format(NAMES[dtype]), weights)
    in_floats = compile_text(RESIDUAL.format(NAMES[dtype]), weights, disable="quantized")
    np.testing.assert_array_equal(program(x)[0], in_floats(x)[0])
    assert multiplies_bytes(program)
    assert not multiplies_bytes(in_floats)
    for kernel in kernels(program):
        assert {result["type"][:2] for result in kernel["results"]} == {"i8"}
        assert kernel["kind"] == "matmul" or "addf" not in kernel["ops"]
        assert kernel["ops"].count("trunci") <= 1
    program.verify(x)


def test_the_range_of_a_dynamic_quantisation_comes_from_the_norm_before_it():
    x = np.random.default_rng(0).standard_normal((2, 9, 256), np.float32)
    program = compile_text(
        """(float[b, s, 256] x) => (float[b, s, 256] normal, uint8[b, s, 256] y, float scale,
                                    uint8 zero) {
          normal = LayerNormalization(x, ones)
          y, scale, zero = DynamicQuantizeLinear(normal)
        }""",
        {"ones": np.ones(256, np.float32)},
    )
    normal, y, scale, zero = program(x)
    assert scale == (normal.max() - normal.min()) / np.float32(255)
    np.testing.assert_array_equal(y, quantize(normal, scale, zero))
    norm, *_, last = kernels(program)
    assert [x["type"] for x in norm["results"]].count("f32[b, s]") == 2
    assert last["kind"] == "elementwise"
