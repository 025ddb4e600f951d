"""The random ops: their distributions, and when their numbers repeat."""

import math

import fusec
import fusec.onnx_backend
import ml_dtypes
import numpy as np
import onnx
import onnx_support
import pytest
from onnx_support import parse

COUNT = 200_000
NOISE = (
    "(float[n] x) => (float[] a, float[] b) { a = RandomNormalLike(x) b = RandomUniformLike(x) }"
)


def compiled(text, *target, **options):
    return fusec.compile(parse(text, 22), *target, **options)


def assert_follows(samples, cdf):
    """Kolmogorov's test, which a true sample fails once in a million times."""
    shares = np.vectorize(cdf)(np.sort(samples.ravel()).astype(float))
    distance = np.abs(shares - np.linspace(0, 1, samples.size)).max()
    assert distance * math.sqrt(samples.size) < 2.7


def assert_unrelated(*rows):
    correlations = np.corrcoef([row.ravel() for row in rows]) - np.eye(len(rows))
    assert np.abs(correlations).max() * math.sqrt(rows[0].size) < 5


@pytest.mark.parametrize(("code", "dtype"), [(1, np.float32), (11, np.float64)])
def test_distributions(code, dtype):
    text = f"""() => (float[] a, float[] b) {{
        a = RandomNormal<shape = [400, 500], mean = 3.0, scale = 0.5, dtype = {code}>()
        b = RandomUniform<shape = [400, 500], low = -2.0, high = 6.0, dtype = {code}>() }}"""
    a, b = compiled(text, seed=1)()
    assert (a.dtype, a.shape) == (b.dtype, b.shape) == (dtype, (400, 500))
    assert_follows(a, lambda x: (1 + math.erf((x - 3) / 0.5 / math.sqrt(2))) / 2)
    assert_follows(b, lambda x: (x + 2) / 8)
    assert 4 < np.abs(a - 3).max() / 0.5 < 6
    assert_unrelated(a, b, np.roll(a, 1), np.roll(b, 1), np.roll(b, 1, axis=0))
    assert (np.unique(b).size == b.size) == (dtype == np.float64)


@pytest.mark.parametrize(("code", "dtype"), [(10, np.float16), (16, ml_dtypes.bfloat16)])
def test_rounding_does_not_reach_the_upper_bound(code, dtype):
    text = f"() => (float[] y) {{ y = RandomUniform<shape = [{COUNT}], dtype = {code}>() }}"
    (y,) = compiled(text)()
    assert y.dtype == dtype
    assert 0 <= y.min() < 0.01 and 0.99 < y.max() < 1


def test_a_range_may_be_longer_than_the_largest_float():
    text = "() => (float[] y) { y = RandomUniform<shape = [9999], low = -3e38, high = 3e38>() }"
    assert_follows(compiled(text, seed=2)()[0], lambda x: x / 6e38 + 0.5)


def test_each_call_node_and_program_has_its_own_numbers():
    text = """(float[n] x) => (float[] a, float[] b) {
        a = RandomNormalLike(x) b = RandomNormalLike(x) }"""
    x = np.zeros(5000, np.float32)
    one, other = compiled(text), compiled(text)
    assert len({y.tobytes() for y in (*one(x), *one(x), *other(x))}) == 6
    one, other = compiled(text, seed=0), compiled(text, seed=1)
    assert_unrelated(*one(x), *one(x), *other(x), *other(x))


def test_a_seed_repeats_the_calls_on_any_target():
    x = np.zeros(70_001, np.float32)

    def calls(*target, **options):
        program = compiled(NOISE, *target, seed=2**64 - 1, **options)
        return np.array([program(x), program(x)])

    expected = calls(threads=1)
    np.testing.assert_array_equal(calls(threads=3, fuse=False), expected)
    simulated = calls("cuda-sim")
    np.testing.assert_array_equal(simulated[:, 1], expected[:, 1])
    np.testing.assert_allclose(simulated, expected, atol=1e-5)
    backend = fusec.onnx_backend.prepare(onnx.load_from_string(parse(NOISE, 22)), seed=2**64 - 1)
    np.testing.assert_array_equal(backend.run([x]), expected[0])


def test_a_recompile_does_not_start_the_sequence_again():
    text = "(float[n] x, float[m] z) => (float[] y) { s = Add(x, z) y = RandomUniformLike(s) }"
    x = np.zeros(9, np.float32)
    steady, changing = compiled(text, seed=5), compiled(text, seed=5)
    expected = [steady(x, x)[0], steady(x, x)[0]]
    np.testing.assert_array_equal([changing(x, x)[0], changing(x, x[:1])[0]], expected)


def test_a_nodes_own_seed_fixes_its_sequence_alone():
    text = """() => (float[] own, float[] other, float[] free) {
        own = RandomNormal<shape = [999], seed = 7.0>()
        other = RandomNormal<shape = [999], seed = 7.0>() free = RandomNormal<shape = [999]>() }"""
    first, second = (np.array([p(), p()]) for p in (compiled(text, seed=3), compiled(text)))
    np.testing.assert_array_equal(first[:, :2], second[:, :2])
    assert not np.array_equal(first[:, 2], second[:, 2])
    assert_unrelated(*first.reshape(6, -1), compiled(text.replace("7.0", "8.0"))()[0])


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("own", ["", ", seed = 1.0"])
def test_each_step_of_nested_loops_has_its_own_numbers(own, target):
    text = f"""(int64 count) => (float[] all) {{
        all = Loop(count, ) <body = outer (int64 i, bool a) => (bool b, float[] rows) {{
            b = Identity(a)
            rows = Loop(count, ) <body = inner (int64 j, bool c) => (bool d, float[] row) {{
                d = Identity(c) row = RandomUniform<shape = [500]{own}>() }}> }}> }}"""
    program = compiled(text, target, seed=4)
    assert_unrelated(*np.reshape([program(np.array(3)), program(np.array(3))], (18, 500)))


def test_the_command_and_artifacts_take_a_seed(tmp_path):
    model = tmp_path / "noise.onnx"
    model.write_bytes(parse(NOISE, 22))
    onnx_support.fusec("compile", model, "--emit=object", "-o", tmp_path / "noise.o")
    onnx_support.fusec("run", model, "--dim=n=50", "--seed=9", "-o", tmp_path / "out")
    onnx_support.fusec("verify", model, "--dim=n=50")
    x = np.zeros(50, np.float32)
    expected = fusec.compile(model, seed=9)(x)[1]
    np.testing.assert_array_equal(np.load(tmp_path / "out" / "1.npy"), expected)
    np.testing.assert_array_equal(fusec.load(tmp_path / "noise.o", seed=9)(x)[1], expected)
    assert not np.array_equal(fusec.load(tmp_path / "noise.o")(x)[1], expected)


def test_noise_fuses_with_its_readers():
    text = "(float[n] x) => (float[] y) { r = RandomNormalLike(x) s = Mul(r, x) y = Tanh(s) }"
    assert len(compiled(text).explain(np.zeros(999, np.float32))["kernels"]) == 1


def test_bernoulli():
    text = (
        "(float[n, 4] p) => (float[] a, bool[] b) { a = Bernoulli(p) b = Bernoulli<dtype = 9>(p) }"
    )
    shares = np.float32([0, 0.1, 0.7, 1])
    a, b = compiled(text, seed=6)(np.tile(shares, (COUNT, 1)))
    assert (a.dtype, b.dtype) == (np.float32, bool)
    for y in a, b:
        np.testing.assert_allclose(y.mean(0, float)[1:3], shares[1:3], atol=0.005)
        assert not y[:, 0].any() and y[:, 3].all()


@pytest.mark.parametrize(("classes", "target"), [("c", "cpu"), ("6", "cpu"), ("c", "cuda-sim")])
def test_multinomial(classes, target):
    text = f"(float[n, {classes}] x) => (int32[] y) {{ y = Multinomial<sample_size = 50000>(x) }}"
    shares = np.array(
        [[0, 0.5, 0.1, 0, 0.4, 0], [0.2, 0.1, 0.1, 0.1, 0.1, 0.4], [1, 0, 0, 0, 0, 0]]
    )
    with np.errstate(divide="ignore"):
        logits = np.float32(np.log(shares) + np.array([[1000], [-1000], [0]]))
    program = compiled(text, target, seed=7)
    (y,) = program(logits)
    assert (y.dtype, y.shape) == (np.int32, (3, 50000))
    counts = np.array([np.bincount(row, minlength=6) for row in y])
    np.testing.assert_allclose(counts / 50000, shares, atol=0.01)
    assert not counts[shares == 0].any()
    (y,) = program(np.float32([[np.nan] * 6, [-np.inf] * 6, [0, 0, np.inf, 0, 0, 0]]))
    assert y.min() >= 0 and y.max() < 6 and (y[2] == 2).all()


def test_dropout_follows_its_inputs_without_a_recompile():
    text = """(float[n] x, float ratio, bool training) => (float[] y, bool[] kept) {
        y, kept = Dropout(x, ratio, training) }"""
    program = compiled(text, seed=8)
    x = np.random.default_rng(0).standard_normal(COUNT, np.float32)
    for ratio, training, dropped in (0.25, True, 0.25), (0.25, False, 0), (0, True, 0):
        y, kept = program(x, np.array(ratio, np.float32), np.array(training))
        assert abs(1 - kept.mean() - dropped) <= dropped / 50
        np.testing.assert_allclose(y, x * kept / (1 - dropped), rtol=1e-6)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("RandomNormal<shape = [2, -1]>()", "has a negative entry"),
        ("RandomUniform()", "'shape' is missing"),
        ("RandomUniformLike<dtype = 6>(x)", "must be f16, bf16, f32 or f64"),
        ("Multinomial<sample_size = 0>(x)", "must be positive"),
        ("Multinomial<dtype = 1>(x)", "must be i32 or i64"),
        ("Dropout(x, one, yes)", "less than 1"),
    ],
)
def test_bad_nodes(node, message):
    with pytest.raises(fusec.Error, match=message):
        compiled(
            f"(float[2, 3] x) => (float[] y) <float one = {{1}}, bool yes = {{1}}> {{ y = {node} }}"
        )


def test_a_bad_seed():
    with pytest.raises((ValueError, fusec.Error), match="seed"):
        compiled(NOISE, seed=-1)
