"""A NaN, an infinity or a huge value reaches only the results that depend on it."""

import fusec
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from host_support import onnx_model
from onnx_support import parse

TARGETS = ["cpu", "cuda-sim", "opencl"]
CONV = "(float[n,32,h,w] x) => (float[] y) { y = Conv<pads = [1,1,1,1]>(x, k) }"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def assert_convolves(x, k):
    """Each result is as good as a plain sum of its own terms, but for a small factor."""

    def conv(x, k):
        return F.conv2d(torch.tensor(x).double(), torch.tensor(k).double(), padding=1).numpy()

    program = fusec.compile(onnx_model(CONV, k=k))
    assert "outliers" in [kernel["name"] for kernel in program.explain()["kernels"]]
    (y,) = program(x)
    wanted = conv(x, k)
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(y[~finite], wanted[~finite])
    assert (abs(y[finite] - wanted[finite]) <= 1e-5 * conv(abs(x), abs(k))[finite]).all()


def masked_weights():
    """As in PixelCNN, a result does not depend on the pixels that follow it."""
    k = normal(40, 32, 3, 3, seed=1)
    k[:, :, 2], k[:, :, 1, 2] = 0, 0
    return k


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 1e37, -1e9, 1e5])
@pytest.mark.parametrize("place", [(0, 3, 7, 8), (1, 31, 0, 0), (1, 0, 16, 18)])
def test_an_outlier_in_a_convolution(place, value):
    x = normal(2, 32, 17, 19)
    x[place] = value
    assert_convolves(x, masked_weights() if np.isfinite(value) else abs(normal(40, 32, 3, 3)))


def test_a_region_of_huge_pixels_in_a_convolution():
    x = normal(1, 32, 16, 16)
    x[:, :, 9:] = -9.99e8
    assert_convolves(x, masked_weights())


def test_a_lone_pixel_gives_exact_zeros_where_its_weights_are_zero():
    x = np.zeros((1, 32, 16, 16), np.float32)
    x[0, :, 5, 6] = 1e9 * normal(32)
    assert_convolves(x, masked_weights())


def test_outliers_among_their_like():
    x = normal(3, 32, 16, 16)
    x[0] = 0
    x[0, 3, 7, 7:9] = x[1, 3] = 1e9
    rows, columns = np.indices((16, 16))
    x[2, (16 * rows + columns) % 32, rows, columns] = 1e9
    k = masked_weights()
    k[:, 1:, 0], k[:, :, 1, 1] = 0, 0
    assert_convolves(x, k)


@pytest.mark.parametrize("count", [1, 20])
def test_huge_weights_in_a_convolution(count):
    x, k = normal(1, 32, 16, 16), normal(40, 32, 3, 3)
    x[0, 5, ::2], k[:count, 5, 0, 0] = 0, 1e9
    assert_convolves(x, k)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 9, 1), (1, 70, 33), (37, 300, 5), (70, 45, 66)]
)
@pytest.mark.parametrize("result", ["mn", "nm"])
def test_a_contraction_that_skips_zeros(result, rows, depth, columns, target):
    a, b = normal(rows, depth), normal(depth, columns, seed=1)
    a[::2, 3], a[:, 5] = 0, -0.0
    b[3, 0], b[5] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        wanted = np.where(a[..., None] == 0, 0, np.float64(a)[..., None] * b).sum(1)
    wanted = wanted if result == "mn" else wanted.T
    left, right, out = (f"tensor<{m.shape[0]}x{m.shape[1]}xf32>" for m in (a, b, wanted))
    text = f"""func.func @main(%a: {left}, %b: {right}) -> {out} {{
      %y = fuse.contract "mk,kn->{result}" %a, %b {{fuse.skip_zeros}} : {left}, {right} -> {out}
      return %y : {out}
    }}"""
    program = fusec.compile(text, target=target)
    np.testing.assert_allclose(program(a, b)[0], wanted, rtol=1e-4, atol=1e-4)
    assert program.verify(a, b)["passed"]


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("length", [9, 300])
def test_causal_attention_in_pytorch_ignores_the_future(length, value):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    q, k, v = (torch.tensor(normal(2, 3, length, 16, seed=seed)) for seed in range(3))
    wanted = attend(q, k, v)[:, :, :-2]
    k[:, :, -2], v[:, :, -2] = value, value
    torch.compiler.reset()
    y = torch.compile(attend, backend="fusec")(q, k, v)
    torch.testing.assert_close(y[:, :, :-2], wanted, rtol=1e-4, atol=1e-5)
    assert not y[:, :, -2:].isfinite().any()


AHEAD = np.arange(12) - np.arange(12)[:, None]


@pytest.mark.parametrize(
    ("settings", "visible"),
    [
        ("<is_causal = 1>(q, k, v)", AHEAD <= 0),
        ("(q, k, v, mask)", AHEAD % 3 == 0),
        ("(q, k, v, added)", AHEAD % 3 == 0),
        ("<left_window_size = 2, right_window_size = 1>(q, k, v)", (AHEAD >= -2) & (AHEAD <= 1)),
        ("<left_window_size = 3, is_causal = 1>(q, k, v)", (AHEAD >= -3) & (AHEAD <= 0)),
    ],
)
def test_onnx_attention_ignores_hidden_keys(settings, visible):
    ports = "float[1,4,12,8] q, float[1,2,12,8] k, float[1,2,12,8] v, bool[12,12] mask"
    nodes = f"ones = Cast<to = 1>(mask) added = Log(ones) y = Attention{settings}"
    model = parse(f"({ports}) => (float[] y) {{ {nodes} }}", opset=25)
    q, k, v = normal(1, 4, 12, 8), normal(1, 2, 12, 8, seed=1), normal(1, 2, 12, 8, seed=2)
    wanted = F.scaled_dot_product_attention(*map(torch.tensor, (q, k, v, visible)), enable_gqa=True)
    wanted[:, :, visible[:, 7]] = np.nan
    k[:, :, 7], v[:, :, 7] = np.nan, np.nan
    (y,) = fusec.compile(model)(q, k, v, visible)
    np.testing.assert_allclose(y, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_onnx_attention_gives_the_scores_of_each_stage(mode):
    ports = "float[1,2,4,8] q, float[1,2,6,8] k, float[4,6] mask"
    node = f"y, , , s = Attention<softcap = 2.0, qk_matmul_output_mode = {mode}>(q, k, k, mask)"
    q, k, mask = normal(1, 2, 4, 8), normal(1, 2, 6, 8, seed=1), normal(4, 6)
    scores = q @ k.swapaxes(2, 3) / np.sqrt(8)
    capped = 2 * np.tanh(scores / 2)
    (got,) = fusec.compile(parse(f"({ports}) => (float[] s) {{ {node} }}", opset=23))(q, k, mask)
    np.testing.assert_allclose(got, [scores, capped, capped + mask][mode], rtol=1e-4, atol=1e-5)
