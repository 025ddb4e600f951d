"""Convolutions over long signals, and transposed ones of every geometry."""

import fusec
import numpy as np
import pytest
from host_support import onnx_model
from onnx_support import assert_same, run_reference


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_matches(program, model, x):
    wanted = run_reference(model, {"x": x})
    assert_same(program(x), wanted, rtol=1e-4, atol=1e-5 * abs(wanted[0]).max())


def kernel_names(program):
    return [kernel["name"] for kernel in program.explain()["kernels"]]


def transposed(channels, weights, settings):
    places = ",".join("dhw"[: len(weights) - 2])
    groups = int(settings.partition("group = ")[2] or 1)
    return onnx_model(
        f"(float[n,{channels},{places}] x) => (float[] y)"
        f"{{ y = ConvTranspose<{settings}>(x, k, bias) }}",
        k=normal(*weights, seed=1),
        bias=normal(weights[1] * groups, seed=2),
    )


TRANSPOSED = [
    ((16, 8, 16), "strides = [8], pads = [4,4]"),
    ((8, 1, 25), "strides = [10]"),
    ((4, 5, 2), "strides = [5], pads = [1,0], output_padding = [3]"),
    ((4, 3, 5), "strides = [3], dilations = [2], pads = [5,1]"),
    ((4, 3, 4), "strides = [6], dilations = [4], pads = [3,2], group = 2"),
    ((6, 1, 3), "strides = [2], pads = [1,1], output_padding = [1], group = 6"),
    ((4, 2, 7), "strides = [2], pads = [6,0]"),
    ((8, 16, 3, 3), "strides = [2,2], pads = [1,1,1,1], output_padding = [1,1]"),
    ((4, 2, 2, 3, 1), "strides = [2,2,2], dilations = [2,1,1], group = 2"),
]


@pytest.mark.parametrize(
    ("weights", "settings", "target"),
    [(*case, "cpu") for case in TRANSPOSED] + [(*TRANSPOSED[4], "cuda-sim")],
)
def test_transposed(weights, settings, target):
    model = transposed(weights[0], weights, settings)
    program = fusec.compile(model, target)
    for places in ([1, 1, 1], [37, 3, 2]):
        assert_matches(program, model, normal(2, weights[0], *places[: len(weights) - 2]))


def test_a_transposed_convolution_spreads_an_infinity_only_under_its_window():
    model = transposed(4, (4, 3, 5), "strides = [3]")
    x = normal(1, 4, 9)
    x[0, 2, 4] = np.inf
    (y,) = fusec.compile(model)(x)
    assert np.flatnonzero(~np.isfinite(y).all((0, 1))).tolist() == [12, 13, 14, 15, 16]


@pytest.mark.parametrize(
    ("weights", "settings"),
    [
        ((32, 32, 7), "pads = [36,36], dilations = [12]"),
        ((70, 22, 12), "pads = [3,3], strides = [6]"),
        ((20, 16, 3), "pads = [4,0], strides = [2], dilations = [2], group = 2"),
        ((40, 256, 2), "pads = [1,0]"),
    ],
)
def test_windows_slide_over_their_prologue(weights, settings):
    channels = weights[1] * (2 if "group" in settings else 1)
    model = onnx_model(
        f"(float[b,{channels},n] x) => (float[] y) {{ a = Sin(x) y = Conv<{settings}>(a, k) }}",
        k=normal(*weights, seed=1),
    )
    program = fusec.compile(model)
    assert "sliding windows" in program.text("explain")
    for batch, length in [(3, 7), (1, 33 * 6), (2, 1501)]:
        assert_matches(program, model, normal(batch, channels, length))


def test_a_residual_block_stores_neither_padding_nor_activations():
    layers = " ".join(
        f"a{i} = LeakyRelu(x{i}) c{i} = Conv<pads = [{d},{d}], dilations = [{d}]>(a{i}, k{i})"
        f" x{i + 1} = Add(c{i}, x{i})"
        for i, d in enumerate([1, 3, 5])
    )
    weights = {f"k{i}": normal(32, 32, 3, seed=i) / 10 for i in range(3)}
    model = onnx_model(
        f"""(float[b,n,32] x) => (float[] y) {{
            x0 = Transpose<perm = [0,2,1]>(x) {layers} y = Transpose<perm = [0,2,1]>(x3) }}""",
        **weights,
    )
    program = fusec.compile(model)
    assert_matches(program, model, normal(2, 300, 32))
    results = []
    with fusec.hook(lambda launch: (results.append(len(launch.outputs)), launch.run())):
        program(normal(2, 300, 32))
    assert results == [1, 1, 1]


@pytest.mark.parametrize("outputs", [1, 3])
def test_few_outputs_take_no_matmul(outputs):
    model = onnx_model(
        "(float[b,32,n] x) => (float[] y) { c = Conv<pads = [3,3]>(x, k) y = Tanh(c) }",
        k=normal(outputs, 32, 7, seed=1) / 15,
    )
    program = fusec.compile(model)
    assert not any(name.startswith("matmul") for name in kernel_names(program))
    assert_matches(program, model, normal(2, 32, 101))


@pytest.mark.parametrize(
    ("channels", "window", "dilation"), [(512, 3, 2), (128, 7, 3), (128, 11, 1)]
)
def test_winograd_along_one_axis_reads_only_each_window(channels, window, dilation):
    reach = (window - 1) * dilation
    model = onnx_model(
        f"(float[3,{channels},n] x) => (float[] y)"
        f"{{ y = Conv<pads = [{reach},0], dilations = [{dilation}]>(x, k) }}",
        k=normal(channels, channels, window, seed=1) / 30,
    )
    program = fusec.compile(model)
    assert "outliers" in kernel_names(program)
    x = normal(3, channels, 101)
    assert_matches(program, model, x)
    (before,) = program(x)
    for place, value in [(48, 2), (49, np.nan), (50, np.inf), (51, 1e20)]:
        changed = x.copy()
        changed[1, 5, place] = value
        (after,) = program(changed)
        reached = np.flatnonzero((after != before).any((0, 1)))
        assert reached.tolist() == list(range(place, place + reach + 1, dilation))
        (wanted,) = run_reference(model, {"x": changed})
        np.testing.assert_allclose(after, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("batch", "length", "dilation", "pays"),
    [(1, "n", 512, False), (1, 200, 512, False), (128, 1, 1, False), (1, 2048, 512, True)],
)
def test_winograd_needs_a_signal_that_fills_its_tiles(batch, length, dilation, pays):
    model = onnx_model(
        f"(float[{batch},256,{length}] x) => (float[] y)"
        f"{{ y = Conv<pads = [{2 * dilation},0], dilations = [{dilation}]>(x, k) }}",
        k=normal(256, 256, 3),
    )
    assert ("outliers" in kernel_names(fusec.compile(model))) == pays
