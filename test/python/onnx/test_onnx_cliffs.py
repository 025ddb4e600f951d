"""Graphs whose plain translation would do far too much work. These tests count it."""

import fusec
import numpy as np
import pytest
from host_support import onnx_model
from onnx_support import assert_same, run_reference


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def checked(model, **inputs):
    program = fusec.compile(model)
    assert_same(program(**inputs), run_reference(model, inputs), rtol=1e-4, atol=1e-3)
    return program


def operations(program, *inputs):
    return sum(kernel["operations"] for kernel in program.dry_run(*inputs)["kernels"])


def chain(length, node, **constants):
    nodes = " ".join(f"t{i + 1} = {node.format(f't{i}')}" for i in range(length))
    text = f"(float[2,8] t0, float[2,1] x) => (float[2,?] t{length}) {{ {nodes} }}"
    return checked(onnx_model(text, **constants), t0=normal(2, 8), x=normal(2, 1, seed=1))


def test_a_chain_of_concats_becomes_a_few_wide_ones():
    assert chain(100, "Concat<axis = 1>({}, x)").text("fused").count("fuse.concat") == 2


def test_a_chain_of_pads_becomes_one():
    program = chain(300, "Pad({}, pads)", pads=np.int64([0, 1, 0, 2]))
    assert program.text("fused").count("fuse.concat") == 1


@pytest.mark.parametrize(
    ("equation", "products"),
    [("ij,kl,jk->il", 2 * 20**3), ("ij,jk,k->i", 2 * 20**2), ("i,j,ij->", 20**2 + 20)],
)
def test_einsum_multiplies_the_cheapest_pair_first(equation, products):
    terms = equation.partition("->")[0].split(",")
    inputs = {
        name: normal(*[20] * len(term), seed=seed)
        for seed, (name, term) in enumerate(zip("abc", terms, strict=True))
    }
    ports = ", ".join(f"float{list(x.shape)} {name}" for name, x in inputs.items())
    model = onnx_model(
        f'({ports}) => (float[] y) {{ y = Einsum<equation = "{equation}">(a, b, c) }}'
    )
    assert operations(checked(model, **inputs), *inputs.values()) <= 2 * products


def test_weights_on_the_left_of_a_batch_store_whole_vectors():
    model = onnx_model("(float[b,3,n] x) => (float[] y) { y = MatMul(w, x) }", w=normal(1, 20, 3))
    assert "llvm.masked.scatter" not in checked(model, x=normal(2, 3, 77)).text("llvm")


@pytest.mark.parametrize(
    ("node", "weights"),
    [
        ("Conv<strides = [2,2], pads = [1,1,1,1]>", (16, 32, 3, 3)),
        ("ConvTranspose<strides = [2,2], pads = [1,1,1,1]>", (32, 16, 3, 3)),
    ],
)
def test_images_change_their_layout_in_blocks(node, weights):
    model = onnx_model(
        f"(float[1,32,37,35] x) => (float[] y) {{ y = {node}(x, w) }}", w=normal(*weights)
    )
    program = checked(model, x=normal(1, 32, 37, 35))
    assert "llvm.masked.scatter" not in program.text("llvm")
    assert "1 x 16 lanes, tile 12x" in fusec.compile(model, cpu="x86-64-v4").text("explain")


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_wide_windows_are_pooled_one_axis_at_a_time(op):
    settings = "kernel_shape = [13,11], pads = [6,2,5,6], strides = [1,2], ceil_mode = 1"
    x = normal(2, 3, 20, 23)
    program = checked(
        onnx_model(f"(float[2,3,20,23] x) => (float[] y) {{ y = {op}<{settings}>(x) }}"), x=x
    )
    assert operations(program, x) < 60 * program(x)[0].size


def test_a_norm_over_a_long_signal_reads_back_what_it_stored():
    model = onnx_model(
        """(float[n,40] a, float[n,40] b, float[n,40] c) => (float[] s, float[] y) {
            s = Sum(a, b, c) m = ReduceMean(s, axes) d = Sub(s, m) q = Mul(d, d)
            v = ReduceMean(q, axes) y = Div(d, v) }""",
        axes=np.int64([0]),
    )
    for rows in (7, 20000):
        checked(model, **{name: normal(rows, 40, seed=seed) for seed, name in enumerate("abc")})
