"""Composites at the values where a careless formula goes wrong. PyTorch in f64 is the reference."""

import numpy as np
import pytest
import torch
from onnx_support import assert_same, run

F = torch.nn.functional
INF = float("inf")
NAN = float("nan")
ELEMENTS = {"float16": "f16", "float32": "f32", "int32": "i32", "int64": "i64"}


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
