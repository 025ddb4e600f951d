"""Matmuls of one input, which merge whatever the format of their weights."""

import fusec
import numpy as np
import onnx
import pytest
from onnx_support import assert_same, parse, run_reference

DEPTH = 64


def plain(name, width, random):
    weights = {"w": random.standard_normal((DEPTH, width), np.float32)}
    return "{y} = MatMul(x, {w})", weights


def gemm(name, width, random):
    weights = {"w": random.standard_normal((width, DEPTH), np.float32)}
    weights["b"] = random.standard_normal(width, np.float32)
    return "{y} = Gemm<transB = 1>(x, {w}, {b})", weights


def dequantized(name, width, random):
    weights = {"w": random.integers(0, 256, (DEPTH, width), np.uint8)}
    weights |= {
        "s": np.float32(random.uniform(0.01, 0.02)),
        "z": np.uint8(random.integers(99, 150)),
    }
    return f"{name}f = DequantizeLinear({{w}}, {{s}}, {{z}})  {{y}} = MatMul(x, {name}f)", weights


def dynamic(name, width, random):
    # ONNX Runtime's sums saturate on AVX2 for larger weights.
    weights = {"w": random.integers(-60, 60, (DEPTH, width), np.int8)}
    weights |= {"s": np.float32(random.uniform(0.01, 0.02))}
    weights |= {"b": random.standard_normal(width, np.float32)}
    nodes = f"""{name}i = MatMulInteger(levels, {{w}}, zero)  {name}f = Cast<to = 1>({name}i)
        {name}t = Mul(scale, {{s}})  {name}m = Mul({name}f, {name}t)  {{y}} = Add({name}m, {{b}})"""
    return nodes, weights


def four_bits(name, width, random):
    weights = {"w": random.integers(0, 256, (width, 4, 8), np.uint8)}
    weights["s"] = np.float32(random.uniform(0.1, 0.2, width * 4))
    weights["z"] = random.integers(0, 256, width * 2, np.uint8)
    options = f"K = {DEPTH}, N = {width}, bits = 4, block_size = 16"
    return f"{{y}} = com.microsoft.MatMulNBits<{options}>(x, {{w}}, {{s}}, {{z}})", weights


def siblings(forms, widths):
    random = np.random.default_rng(0)
    nodes, stored = ["levels, scale, zero = DynamicQuantizeLinear(x)"], {}
    for name, form, width in zip("qkv", forms, widths, strict=True):
        text, weights = form(name, width, random)
        nodes.append(text.format(y=name, **{key: name + key for key in weights}))
        stored |= {name + key: np.asarray(value) for key, value in weights.items()}
    body = "\n".join([*nodes, "y = Concat<axis = 1>(v, q, k)"])
    model = onnx.load_from_string(parse(f"(float[n, {DEPTH}] x) => (float[n, m] y) {{ {body} }}"))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in stored.items())
    return model.SerializeToString()


def matmuls(program):
    return sum("contract" in kernel["ops"] for kernel in program.explain()["kernels"])


def check(model, count):
    program = fusec.compile(model)
    assert matmuls(program) == count
    for rows in (1, 9):
        x = np.random.default_rng(rows).standard_normal((rows, DEPTH), np.float32)
        assert_same(program(x), run_reference(model, {"x": x}), 1e-4, 1e-4)
    assert program.verify(x)["passed"]


@pytest.mark.parametrize("widths", [(64, 32, 32), (17, 70, 3)], ids=["even", "odd"])
@pytest.mark.parametrize("form", [plain, gemm, dequantized, dynamic, four_bits])
def test_like_siblings_merge(form, widths):
    check(siblings([form] * 3, widths), 1)


def test_unlike_siblings_stay_apart():
    check(siblings([four_bits, dequantized, four_bits], (32, 32, 32)), 2)


def test_the_switch():
    model = siblings([gemm] * 3, (32, 32, 32))
    assert matmuls(fusec.compile(model, disable="sibling-matmul")) == 3
    assert "\n  siblings node " in fusec.compile(model).text("explain")
