"""The short cuts that the CPU takes in attention change no result."""

import platform

import fusec
import numpy as np
import pytest
from onnx_support import parse

CPUS = ["native", "x86-64"] if platform.machine() == "x86_64" else ["native"]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(
    ("name", "dtype", "least"), [("float", "f4", -125), ("double", "f8", -790)]
)
def test_exp_below_the_peak_has_the_bits_of_exp(name, dtype, least, cpu):
    model = parse(f"""({name}[3, n] x) => ({name}[] y) <int64[1] last = {{1}}> {{
        peak = ReduceMax(x, last) distance = Sub(x, peak) y = Exp(distance) }}""")
    x = np.tile(np.linspace(0, least, 200_001, dtype=dtype), (3, 1))
    x[0, 1:5] = -np.inf, -1e30, -1e-30, -0.0
    x[1, 7], x[2, 7] = np.inf, np.nan
    fused = fusec.compile(model, cpu=cpu)
    assert len(fused.explain()["kernels"]) == 1
    np.testing.assert_array_equal(fused(x), fusec.compile(model, cpu=cpu, fuse=False)(x))


def test_exp_below_a_replaced_peak_may_be_large():
    model = parse("""(float[1, n] x) => (float[] y) <int64[1] last = {1}, float zero = {0}> {
        peak = ReduceMax(x, last) huge = IsInf(peak) shift = Where(huge, zero, peak)
        distance = Sub(x, shift) y = Exp(distance) }""")
    x = np.float32([[np.inf, 85, 1] * 20])
    np.testing.assert_allclose(fusec.compile(model)(x)[0], np.exp(x), rtol=1e-6)


def test_softmax_in_bundles_and_without():
    program = fusec.compile(parse("(float[m, n] x) => (float[] y) { y = Softmax(x) }"))
    for length in (25, 256, 257, 2049):
        x = np.random.default_rng(length).standard_normal((19, length), np.float32)
        weights = np.exp(x.astype(float))
        np.testing.assert_allclose(program(x)[0], weights / weights.sum(1, keepdims=True), 1e-5)


def test_rows_that_end_in_zeros():
    left, right = "tensor<?x?xf32, #fuse.sizes<m, k>>", "tensor<?x40xf32, #fuse.sizes<k>>"
    result = "tensor<?x40xf32, #fuse.sizes<m>>"
    program = fusec.compile(
        f"""func.func @main(%a: {left}, %b: {right}) -> {result} {{
        %y = fuse.contract "mk,kn->mn" %a, %b {{fuse.skip_zeros}} : {left}, {right} -> {result}
        return %y : {result} }}""".encode()
    )
    numbers = np.random.default_rng(0)
    for rows, depth in [(1, 37), (7, 3), (70, 70), (200, 1100)]:
        a, b = (
            numbers.integers(1, 9, sizes).astype("f4") for sizes in [(rows, depth), (depth, 40)]
        )
        # Each row ends somewhere else, a few have a late term, and none uses the last.
        a *= np.arange(depth) < np.arange(rows)[:, None] * (depth - 1) // rows
        a[::23, -2] = 5
        expected = a @ b
        b[-1] = np.nan
        np.testing.assert_array_equal(program(a, b)[0], expected)
