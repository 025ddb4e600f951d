"""Composites at the values where a careless formula goes wrong. PyTorch in f64 is the reference."""

import re

import fusec
import numpy as np
import pytest
import torch
from onnx_support import assert_same, run
from suite import ROOT

F = torch.nn.functional
INF = float("inf")
NAN = float("nan")
ELEMENTS = {"float16": "f16", "float32": "f32", "int32": "i32", "int64": "i64"}
ELEMENTS |= {"bool": "i1", "int8": "i8"}


def tensor_type(array):
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{ELEMENTS[array.dtype.name]}>"


def check(folder, name, options, reference, *operands, rtol=2e-6, atol=1e-37):
    """An operand that is a number becomes a constant."""
    like = operands[0]
    wide = [
        torch.tensor(x, dtype=torch.float64 if like.dtype.kind == "f" else None) for x in operands
    ]
    expected = reference(*wide).numpy()
    if expected.dtype.kind == "f":
        with np.errstate(over="ignore"):
            expected = expected.astype(like.dtype)

    kind, result = tensor_type(like), tensor_type(expected)
    inputs = {f"x{i}": x for i, x in enumerate(operands) if isinstance(x, np.ndarray)}
    arguments = ", ".join(f'%{key}: {kind} {{fuse.name = "{key}"}}' for key in inputs)
    names = [f"%x{i}" for i in range(len(operands))]
    constants = "".join(
        f"%x{i} = arith.constant dense<{x}> : {kind}\n"
        for i, x in enumerate(operands)
        if f"x{i}" not in inputs
    )
    (folder / "graph.mlir").write_text(f"""
        func.func @main({arguments}) -> {result} {{
          {constants}
          %y = fuse.composite "{name}"({", ".join(names)}) {options}
              : ({", ".join([kind] * len(names))}) -> {result}
          return %y : {result}
        }}""")
    [actual] = run(folder / "graph.mlir", inputs)
    assert_same([actual], [expected], rtol, atol)
    return actual, expected


def floats(*values):
    return np.array(values, np.float32)


ACTIVATIONS = [
    ("sigmoid", "", torch.sigmoid),
    ("silu", "", F.silu),
    ("gelu", "", F.gelu),
    ("gelu", '{approximate = "tanh"}', lambda x: F.gelu(x, approximate="tanh")),
    ("softplus", "", F.softplus),
    ("mish", "", F.mish),
    ("elu", "{alpha = 2.0}", lambda x: F.elu(x, 2.0)),
    ("leaky_relu", "", F.leaky_relu),
    ("hard_sigmoid", "", F.hardsigmoid),
    ("hard_swish", "", F.hardswish),
]


@pytest.mark.parametrize(("name", "options", "reference"), ACTIVATIONS)
def test_activations_saturate(name, options, reference, tmp_path):
    positive = floats(0, 1e-3, 0.3, 2, 11, 45, 90, 1e4, 1e20, 3e38, NAN)
    x = np.concatenate([positive, -positive])
    check(tmp_path, name, options, reference, x, atol=1e-7)


@pytest.mark.parametrize("exponent", [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, -1.0, -2.0, 0.5, -0.5, 1.5])
def test_constant_powers_keep_the_special_values(exponent, tmp_path):
    base = floats(-2.5, -1, -0.0, 0, 1, 1.5, 3e19, 1e-20, INF, -INF, NAN)
    actual, expected = check(tmp_path, "pow", "", torch.pow, base, exponent, atol=2e-45)
    numbers = ~np.isnan(expected)
    assert (np.signbit(actual) == np.signbit(expected))[numbers].all()


def test_integer_powers_wrap_and_truncate(tmp_path):
    base, exponent = np.meshgrid(np.int32([-3, -1, 1, 0, 7]), np.int32([0, 1, 5, 40, -1, -2]))
    check(tmp_path, "pow", "", torch.pow, base, exponent)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_remainder_has_the_sign_of_the_divisor(dtype, tmp_path):
    a, b = np.meshgrid(np.array([13, -13, 12, -12, 0], dtype), np.array([4, -4, 5, -1], dtype))
    check(tmp_path, "remainder", "", torch.remainder, a, b)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp", "argmax", "argmin"])
def test_rows_with_infinities_ties_and_nan(name, tmp_path):
    x = floats([-INF, -INF, -INF], [-INF, 1, 1], [1e30, 0, 0], [2, INF, 1], [5, NAN, NAN])
    options = "{axis = 1}" if name.startswith("arg") else "{axes = array<i64: 1>}"
    check(tmp_path, name, options, lambda x: getattr(torch, name)(x, 1), x)


def test_variance_survives_a_large_mean(tmp_path):
    x = np.random.default_rng(0).normal(1e4, 1, (5, 1031)).astype(np.float32)
    options = "{axes = array<i64: 1>, correction = 1}"
    check(tmp_path, "variance", options, lambda x: x.var(1), x, rtol=1e-3)


@pytest.mark.parametrize("length", [1, 7, 1000])
def test_a_row_of_equal_values_has_no_deviation(length, tmp_path):
    x = floats(0, 0.1, -1234.567, 1e6 / 3, 7.7e9, 3e38, 1e-40)[:, None].repeat(length, 1)
    check(tmp_path, "variance", "{axes = array<i64: 1>}", lambda x: 0 * x[:, 0], x, atol=0)
    options = "{axes = array<i64: 1>, epsilon = 1.0e-12}"
    check(tmp_path, "layer_norm", options, torch.zeros_like, x, atol=0)


def test_an_outlier_in_front_does_not_move_the_mean(tmp_path):
    x = np.random.default_rng(0).normal(0, 1, (3, 1031)).astype(np.float32)
    x[:, 0] = [1e4, -1e9, INF]
    options = "{axes = array<i64: 1>, epsilon = 1.0e-5}"
    check(tmp_path, "layer_norm", options, lambda x: F.layer_norm(x, [1031]), x, rtol=1e-5)


def test_a_variance_that_fits_its_type_is_finite(tmp_path):
    x = np.random.default_rng(0).normal(0, 1, (3, 1000)).astype(np.float32)
    x[0, 5], x[1], x[2] = 3e19, 1e18 * x[1], 1e-18 * x[2]
    options = "{axes = array<i64: 1>, correction = 1}"
    check(tmp_path, "variance", options, lambda x: x.var(1), x, rtol=1e-5, atol=0)


def test_a_norm_that_fits_its_type_is_accurate(tmp_path):
    scales = floats(0, 1e-37, 1e-25, 1e-10, 1, 1e19, 1e25, 5e37, INF, NAN)
    x = scales[:, None] * floats(3, -4, 1e-3)
    check(tmp_path, "l2_norm", "{axes = array<i64: 1>}", lambda x: x.norm(dim=1), x, atol=0)


def test_half_precision_norm_computes_in_f32(tmp_path):
    # The squares overflow f16.
    x = np.random.default_rng(0).normal(0, 1000, (3, 67)).astype(np.float16)
    options = "{axes = array<i64: 1>, epsilon = 1.0e-5}"
    check(tmp_path, "rms_norm", options, lambda x: F.rms_norm(x, [67], eps=1e-5), x, rtol=1e-3)


def assert_gives(name, options, operands, expected, rtol=1e-5):
    """For operands and results of any sizes and types, given as arrays or tensors."""
    operands, expected = ([np.asarray(x) for x in group] for group in (operands, expected))
    names = [f"%x{i}" for i in range(len(operands))]
    types = [tensor_type(x) for x in operands]
    results = ", ".join(map(tensor_type, expected))
    values = ", ".join(f"%y{i}" for i in range(len(expected)))
    program = fusec.compile(f"""
        func.func @main({", ".join(map("{}: {}".format, names, types))}) -> ({results}) {{
          {values} = fuse.composite "{name}"({", ".join(names)}) {{{options}}}
              : ({", ".join(types)}) -> ({results})
          return {values} : {results}
        }}""")
    assert_same(program(*operands), expected, rtol, atol=rtol)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


QUERY, KEY = torch.arange(3)[:, None], torch.arange(7)


@pytest.mark.parametrize(
    ("options", "extra", "visible"),
    [
        ("causal, past = 4", [], KEY <= QUERY + 4),
        ("causal, repeat_keys", [], KEY <= QUERY),
        ("left = 1, right = 2, past = 1", [], (KEY >= QUERY) & (KEY <= QUERY + 3)),
        ("visible = 5", [KEY != 1], (KEY < 5) & (KEY != 1)),
        ("infinity_hides", [(KEY != 2).float().log()], KEY != 2),
        ("causal", [KEY != 0, torch.tensor([5])], (KEY <= QUERY + 2) & (KEY != 0)),
    ],
)
def test_attention_ignores_the_keys_that_it_hides(options, extra, visible):
    q, k, v = normal(1, 4, 3, 8), normal(1, 2, 7, 8, seed=1), normal(1, 2, 7, 5, seed=2)
    visible = visible.expand(3, 7)
    scores = (q @ k.repeat_interleave(2, 1).mT * 0.5).masked_fill(~visible, -INF)
    expected = [scores.softmax(3) @ v.repeat_interleave(2, 1), scores.logsumexp(3)]
    k[:, :, ~visible.any(0)] = v[:, :, ~visible.any(0)] = NAN
    assert_gives("attention", options, [q, k, v, np.float32(0.5), *extra], expected)


@pytest.mark.parametrize(("flag", "index"), [("last_nan = false", 0), ("last_nan", 1)])
def test_max_pool_picks_the_first_peak_and_either_nan(flag, index):
    x = floats(NAN, NAN, 3, 3, -INF)[None, None]
    options = f"""{flag}, window = array<i64: 2>, strides = #fuse.sizes<2>,
        before = #fuse.sizes<0>, sizes = #fuse.sizes<3>"""
    assert_gives("max_pool", options, [x], [x[..., ::2], [[[index, 2, 4]]]])


def test_sums_and_norms_of_windows():
    options = "window = array<i64: 2>, before = #fuse.sizes<1>, after = #fuse.sizes<0>"
    assert_gives("sum_pool", options, [[[[3, -4, 2**60]]]], [[[[3, -1, 2**60 - 4]]]])
    x, norms = floats(3e30, -4e30, 0)[None, None], floats(3e30, 5e30, 4e30)[None, None]
    assert_gives("norm_pool", f"{options}, p = 2", [x], [norms])


@pytest.mark.parametrize("p", [0.0, 1.0, 2.0, 3.0, -2.0, 0.5])
def test_p_norms_at_any_scale(p):
    x = normal(3, 5) * torch.tensor([[1e-30], [1], [1e30]])
    expected = torch.linalg.vector_norm(x.double(), p, 1).float()
    assert_gives("p_norm", f"axes = array<i64: 1>, p = {p}", [x], [expected])


def test_log_softmax_can_keep_a_probability_near_one(tmp_path):
    options = "{axes = array<i64: 0>, precise_peak}"
    check(tmp_path, "log_softmax", options, lambda x: x.log_softmax(0), floats(0, -18))


@pytest.mark.parametrize(("length", "k"), [(6, 1), (6, 4), (200, 7)])
@pytest.mark.parametrize("flags", ["smallest", "unsigned"])
def test_top_k_is_a_stable_sort(length, k, flags):
    x = np.random.default_rng(0).integers(-3, 3, (length, 2), dtype=np.int8)
    order = np.argsort(x if flags == "smallest" else ~x.view(np.uint8), 0, kind="stable")[:k]
    assert_gives(
        "top_k", f"axis = 0, k = {k}, {flags}", [x], [np.take_along_axis(x, order, 0), order]
    )


def test_unpack_takes_the_low_bits_first():
    packed = np.uint8([[0x8F, 0x27]]).view(np.int8)
    assert_gives("unpack", "bits = 4", [packed], [np.int8([[-1, -8, 7]])])
    assert_gives("unpack", "bits = 4, unsigned", [packed], [np.int8([[15, 8, 7, 2]])])
    assert_gives("unpack", "bits = 2", [packed], [np.int8([[-1, -1, 0, -2, -1, 1, -2, 0]])])


def test_quantize_blocks_scales_to_the_greatest_magnitude():
    expected = [np.int8([2, -127, 0, 0, 127]), floats(2, 0, 0.5)]
    assert_gives("quantize_blocks", "block_size = 2", [floats(5, -254, 0, 0, 63.5)], expected)


def test_quantization_by_blocks():
    options = "axis = 0, block_size = 2"
    scales, zeros = floats(2, 0.5, 1), np.int8([0, 10, -1])
    levels = np.int8([0, 2, 127, 8, -128])
    assert_gives("quantize", options, [floats(1, 3, 99, -1, -INF), scales, zeros], [levels])
    assert_gives("dequantize", options, [levels, scales, zeros], [floats(0, 4, 58.5, -1, -127)])
    assert_gives("dequantize", "unsigned", [np.int8([-1]), np.float32(2)], [floats(510)])


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_nll_loss_ignores_a_label(reduction):
    x, labels, weights = normal(3, 4), torch.tensor([2, -1, 0]), normal(4).abs()
    loss = F.nll_loss(x, labels, weights, ignore_index=-1, reduction=reduction)
    x[1] = -INF
    options = f'ignore = -1, reduction = "{reduction}"'
    assert_gives("nll_loss", options, [x, labels, weights], [loss, weights[0] + weights[2]])


def test_the_page_has_a_working_example_and_every_composite():
    page = (ROOT / "docs" / "composites.md").read_text()
    model = re.search(r"```mlir\n(.*?)```", page, re.S)[1]
    assert len(fusec.compile(model).explain()["kernels"]) == 1
    with pytest.raises(fusec.Error, match="use one of") as refusal:
        fusec.compile(model.replace("softmax", "softmin"))
    names = re.search(r"use one of: ([\w, ]+)", str(refusal.value))[1].split(", ")
    assert [name for name in names if f"`{name}`" not in page] == []
