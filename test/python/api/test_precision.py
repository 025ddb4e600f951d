"""bf16 operands with f32 sums: in bf16 models, and in f32 models under `precision="bf16"`."""

import re

import fusec
import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from onnx_support import fusec as command
from onnx_support import parse
from torch.nn import functional

BF16 = ml_dtypes.bfloat16
# This machine need not have these: it then runs other code over the same layouts.
WITH_DOTS = ["x86-64-v4+avx512bf16", "x86-64-v4+avx512bf16+amx-tile+amx-bf16"]
PLACES = [{}, {"cpu": "x86-64-v3"}, *({"cpu": cpu} for cpu in WITH_DOTS), {"target": "cuda-sim"}]


def data(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def rounded(x):
    return torch.from_numpy(np.asarray(x, np.float32)).bfloat16().double()


def with_weights(text, **weights):
    model = onnx.load_from_string(parse(text, opset=23))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model.SerializeToString()


W = data(75, 40)
LAYER = with_weights("(float[n, 75] x) => (float[n, 40] y) { y = MatMul(x, w) }", w=W)


def convolutions(name="float", dtype=np.float32):
    return with_weights(
        f"""({name}[1, 32, 12, 12] x) => ({name}[1, 32, 12, 12] y) {{
            a = Conv<pads = [1, 1, 1, 1]>(x, w)
            b = Relu(a)
            y = Conv<pads = [1, 1, 1, 1]>(b, w)
        }}""",
        w=(data(32, 32, 3, 3) / 16).astype(dtype),
    )


def attention(name="float"):
    heads = f"{name}[1, 2, n, 32]"
    text = f"({heads} x) => ({heads} y) {{ t = Tanh(x) y = Attention<is_causal = 1>(x, t, x) }}"
    return parse(text, opset=23)


def operand_types(program):
    return re.findall(r"fuse\.contract [^:]*: tensor<[\dx?]*(\w+)", program.text("fused"))


@pytest.mark.parametrize("place", PLACES)
def test_a_matmul_rounds_both_operands(place):
    x = data(21, 75)
    [y] = fusec.compile(LAYER, precision="bf16", **place)(x)
    np.testing.assert_allclose(y, rounded(x) @ rounded(W), rtol=0, atol=2e-5)


def test_it_is_not_the_default_nor_mixed_up_in_the_cache():
    x = data(21, 75)
    fusec.compile(LAYER, precision="bf16")(x)
    np.testing.assert_allclose(fusec.compile(LAYER)(x)[0], x.astype(float) @ W, rtol=0, atol=2e-5)


@pytest.mark.parametrize("place", PLACES)
def test_a_convolution_rounds_both_operands(place):
    x, w = data(2, 32, 12, 12), data(40, 32, 3, 3)
    text = "(float[2, 32, 12, 12] x) => (float[] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    [y] = fusec.compile(with_weights(text, w=w), precision="bf16", **place)(x)
    want = functional.conv2d(rounded(x), rounded(w), padding=1)
    np.testing.assert_allclose(y, want, rtol=0, atol=1e-4)


MODELS = {
    "f32 convolutions": (convolutions(), "bf16", data(1, 32, 12, 12)),
    "bf16 convolutions": (convolutions("bfloat16", BF16), "f32", data(1, 32, 12, 12, dtype=BF16)),
    "f32 attention": (attention(), "bf16", data(1, 2, 37, 32)),
    "bf16 attention": (attention("bfloat16"), "f32", data(1, 2, 37, 32, dtype=BF16)),
}


@pytest.mark.parametrize("cpu", WITH_DOTS)
@pytest.mark.parametrize("name", MODELS)
def test_contractions_take_bf16(name, cpu):
    model, precision, x = MODELS[name]
    program = fusec.compile(model, cpu=cpu, precision=precision)
    assert operand_types(program) == ["bf16", "bf16"]
    assert program.verify(x)["precision"] == precision


def test_activations_between_convolutions_are_stored_as_bf16():
    kernels = fusec.compile(convolutions(), cpu=WITH_DOTS[0], precision="bf16").explain()["kernels"]
    types = [result["type"] for kernel in kernels for result in kernel["results"]]
    assert all(name.startswith("bf16") for name in types[:-1]), types
    assert len(types) > 1


@pytest.mark.parametrize("cpu", ["native", "x86-64", WITH_DOTS[1]])
@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("bfloat16", BF16)])
def test_large_narrow_weights_stay_narrow(name, dtype, cpu):
    text = f"({name}[n, 999] x) => ({name}[n, 1100] y) {{ t = Tanh(x) y = MatMul(t, w) }}"
    program = fusec.compile(with_weights(text, w=data(999, 1100, dtype=dtype)), cpu=cpu)
    [packing] = program.explain()["init"]
    assert re.match(r"b?f16", packing["results"][0]["type"])
    for rows in (1, 7):
        assert program.verify(data(rows, 999, dtype=dtype))["passed"]


@pytest.mark.parametrize("autocast", [False, True])
def test_pytorch_hands_over_bf16(autocast):
    def block(x, w, filters):
        x = functional.linear(functional.conv2d(x, filters, padding=1), w, w[0])
        return functional.scaled_dot_product_attention(x, x, x)

    inputs = [torch.randn(*shape) / 4 for shape in [(1, 32, 16, 16), (16, 16), (32, 32, 3, 3)]]
    inputs = [torch.nn.Parameter(x if autocast else x.bfloat16()) for x in inputs]
    torch.compiler.reset()
    fast = torch.compile(block, backend="fusec", options={"cpu": WITH_DOTS[0], "freeze": True})
    with torch.no_grad(), torch.autocast("cpu", enabled=autocast), fusec.record() as calls:
        torch.testing.assert_close(fast(*inputs), block(*inputs), rtol=0.05, atol=0.1)
    assert operand_types(calls[0].program) == ["bf16"] * 4


def test_the_option_of_the_backend():
    x, w = data(21, 75), torch.from_numpy(W)
    torch.compiler.reset()
    fast = torch.compile(lambda x: x @ w, backend="fusec", options={"precision": "bf16"})
    np.testing.assert_allclose(fast(torch.from_numpy(x)), rounded(x) @ rounded(W), atol=2e-5)


def test_positions_are_not_rounded():
    text = """(int64[n, 1] positions, float[1, 8] rates) => (float[n, 8] angles) {
        real = Cast<to = 1>(positions)
        angles = MatMul(real, rates)
    }"""
    positions, rates = np.arange(1000, 1020)[:, None], data(1, 8)
    [angles] = fusec.compile(parse(text), precision="bf16")(positions, rates)
    np.testing.assert_array_equal(angles, positions.astype(np.float32) * rates)


@pytest.mark.parametrize("cpu", ["native", *WITH_DOTS])
def test_verify_lets_a_contraction_flush_subnormals(cpu):
    x = data(21, 75) * np.float32(1e-38)
    assert fusec.compile(LAYER, cpu=cpu, precision="bf16").verify(x)["passed"]


def test_commands_and_artifacts(tmp_path):
    model, artifact = tmp_path / "layer.onnx", tmp_path / "layer.o"
    model.write_bytes(LAYER)
    assert "on the model with rounded operands" in command("verify", model, "--precision=bf16")
    explained = command("explain", model, "--precision=bf16", "--cpu", WITH_DOTS[0])
    assert "precision: bf16" in explained
    assert re.search(r"micro-kernel \w*bf16", explained)
    command("compile", model, "--precision=bf16", "--emit=object", "-o", artifact)
    x = data(21, 75)
    np.testing.assert_allclose(fusec.load(artifact)(x)[0], rounded(x) @ rounded(W), atol=2e-5)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--cpu", WITH_DOTS[0]], "100% of the time, so --precision=bf16 should pay"),
        (["--cpu=x86-64-v3"], "no bf16 instructions, so --precision=bf16 would not pay"),
        (["--cpu=x86-64-v3", "--precision=bf16"], "speeds up no arithmetic"),
    ],
)
def test_bench_says_whether_it_pays(tmp_path, flags, advice):
    (tmp_path / "layer.onnx").write_bytes(LAYER)
    assert advice in command("bench", tmp_path / "layer.onnx", "--seconds=0.001", *flags)


def test_an_unknown_precision():
    with pytest.raises(ValueError, match="unknown precision 'half'; use f32 or bf16"):
        fusec.compile(LAYER, precision="half")
