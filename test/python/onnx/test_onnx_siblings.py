"""Matmuls of one input, which merge whatever the format of their weights."""

import fusec
import ml_dtypes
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


def nibbles(name, width, random):
    """As ONNX Runtime's quantiser writes QDQ: neighbouring columns share a byte."""
    weights = {"w": random.integers(-8, 8, (DEPTH, width)).astype(ml_dtypes.int4)}
    weights["s"] = np.float32(random.uniform(0.1, 0.2, (4, width)))
    nodes = f"{name}f = DequantizeLinear<axis = 0, block_size = 16>({{w}}, {{s}})"
    return f"{nodes}  {{y}} = MatMul(x, {name}f)", weights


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
    text = f"(float[n, {DEPTH}] x) => (float[n, m] y) {{ {body} }}"
    model = onnx.load_from_string(parse(text, opset=21))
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


@pytest.mark.parametrize(("widths", "count"), [((64, 34, 32), 1), ((33, 32, 34), 2)])
def test_siblings_of_packed_columns_merge_at_whole_bytes(widths, count):
    check(siblings([nibbles] * 3, widths), count)


@pytest.mark.parametrize(("kind", "heads"), [("float", 1), ("float16", 2)])
def test_values_that_go_to_a_tied_cache_merge(kind, heads):
    ports = f"{kind}[b, n, 32] x, {kind}[b, {heads}, p, 8] past"
    text = f"""({ports}) => ({kind}[] y, {kind}[] present)
    <int64[4] split = {{0, 0, {heads}, 8}}> {{
        q = MatMul(x, wq)  v = MatMul(x, wv)  y = Softmax(q)
        v4 = Reshape(v, split)  vt = Transpose<perm = [0, 2, 1, 3]>(v4)
        present = Concat<axis = 2>(past, vt)
    }}"""
    random, dtype = np.random.default_rng(0), np.float32 if kind == "float" else np.float16
    sizes = {"wq": (32, 48), "wv": (32, 8 * heads), "x": (2, 3, 32), "past": (2, heads, 4, 8)}
    feed = {name: random.normal(0, 0.3, own).astype(dtype) for name, own in sizes.items()}
    model = onnx.load_from_string(parse(text))
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(feed.pop(n), n) for n in ("wq", "wv")
    )
    program = fusec.compile(model.SerializeToString(), tie={"present": "past"})
    assert matmuls(program) == 1
    assert_same(program(**feed), run_reference(model.SerializeToString(), feed), 2e-3, 1e-3)


def test_unlike_siblings_stay_apart():
    check(siblings([four_bits, dequantized, four_bits], (32, 32, 32)), 2)


def test_the_switch():
    model = siblings([gemm] * 3, (32, 32, 32))
    assert matmuls(fusec.compile(model, disable="sibling-matmul")) == 3
    assert "\n  siblings node " in fusec.compile(model).text("explain")
