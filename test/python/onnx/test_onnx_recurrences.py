"""LinearAttention, Det and LogCumSumExp against ONNX's reference and NumPy."""

import fusec
import numpy as np
import onnx
import onnx.reference
import onnx_contrib
import pytest
from onnx_contrib import NUMBERS, normal
from onnx_support import assert_same

TARGETS = ["cpu", "cuda-sim"]


def model_of(op, inputs, **settings):
    model, feed = onnx_contrib.model_of(op, inputs, domain="", **settings)
    model = onnx.load_from_string(model)
    model.opset_import[0].version = 29
    return model, feed


def compile_node(op, inputs, target="cpu", **settings):
    return fusec.compile(model_of(op, inputs, **settings)[0].SerializeToString(), target)


def attention(rule, tokens, heads=(4, 2, 2), decays=1):
    """The inputs and settings. Keys have the length 1, or the delta rule would diverge."""
    queries, keys, values = heads
    k = normal(2, tokens, keys, 8)
    k = (k / np.linalg.norm(k, axis=-1, keepdims=True)).reshape(2, tokens, keys * 8)
    decay = -abs(normal(2, tokens, values * decays)) / 4 if "gated" in rule else None
    beta = np.float32(NUMBERS.random((2, tokens, values))) if "delta" in rule else None
    inputs = [normal(2, tokens, queries * 8), k, normal(2, tokens, values * 20)]
    settings = {"update_rule": rule, "q_num_heads": queries, "kv_num_heads": keys, "outputs": 2}
    settings["v_num_heads"] = values * (values != keys)
    return [*inputs, normal(2, values, 8, 20), decay, beta], settings


def assert_attends(program, inputs, settings):
    model, feed = model_of("LinearAttention", inputs, **settings)
    with np.errstate(invalid="ignore"):
        expected = onnx.reference.ReferenceEvaluator(model).run(None, feed)
    assert_same(program(**feed), expected, 1e-4, 2e-5)


@pytest.mark.parametrize(
    ("rule", "heads", "decays", "target"),
    [
        ("gated_delta", (4, 2, 2), 1, "cpu"),
        ("gated_delta", (2, 2, 6), 1, "cuda-sim"),
        ("gated_delta", (2, 2, 2), 8, "cpu"),
        ("delta", (2, 2, 4), 1, "cpu"),
        ("gated", (1, 1, 1), 1, "cpu"),
        ("linear", (3, 1, 1), 1, "cpu"),
    ],
)
def test_linear_attention_of_any_length(rule, heads, decays, target):
    inputs, settings = attention(rule, 1, heads, decays)
    model, _ = model_of("LinearAttention", inputs, **settings)
    for port in model.graph.input:
        if port.name != "x3":
            port.type.tensor_type.shape.dim[1].dim_param = "tokens"
    program = fusec.compile(model.SerializeToString(), target)
    for tokens in (1, 0, 17, 32, 75, 90):
        assert_attends(program, *attention(rule, tokens, heads, decays))


def test_hard_cases_within_a_chunk():
    inputs, settings = attention("gated_delta", 64, (2, 2, 2))
    program = compile_node("LinearAttention", inputs, **settings)
    _, keys, values, _, decay, beta = inputs
    # Equal keys make the tokens depend on each other most, and a decay of -inf forgets all.
    keys[0], beta[0], decay[0] = keys[0, 0], 1, 0
    decay[1, 5], decay[1, 9] = -np.inf, -300
    # No earlier token may see these.
    values[0, 40, 3], keys[1, 50, 0] = np.nan, np.nan
    assert_attends(program, inputs, settings)


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({}, {"q_num_heads": 3}, "3 heads of queries are no positive multiple"),
        ({}, {"kv_num_heads": 0}, "no positive multiple of its 0 heads"),
        ({}, {"v_num_heads": 4}, "'v_num_heads' is 4"),
        ({}, {"update_rule": "gated"}, "takes no input 'beta'"),
        ({4: None}, {}, "needs the input 'decay'"),
        ({2: normal(2, 3, 41)}, {}, "41 features, which 2 heads do not divide"),
        ({3: normal(2, 2, 8, 8)}, {}, r"where \[2, 2, 8, 20\] are needed"),
    ],
)
def test_invalid_linear_attention(changes, settings, message):
    inputs, valid = attention("gated_delta", 3)
    inputs = [changes.get(index, x) for index, x in enumerate(inputs)]
    with pytest.raises(fusec.Error, match=message):
        compile_node("LinearAttention", inputs, **valid | settings)


@pytest.mark.parametrize("target", TARGETS)
def test_determinants_of_any_size(target):
    program = compile_node("Det", [np.zeros((1, 1, 1))], target, symbolic=3)
    for side in (0, 1, 2, 5, 33):
        x = normal(3, side, side, dtype=np.float64)
        assert_same(program(x), [np.linalg.det(x)], 1e-10)
    singular, swaps = np.ones((4, 4)), np.eye(4)[[1, 2, 3, 0]]
    unknown = np.diag([1, 1, np.nan, 1])
    assert_same(program(np.stack([singular, swaps, unknown])), [np.array([0, -1, np.nan])])
    with pytest.raises(fusec.Error, match="must hold square matrices"):
        program(np.zeros((1, 2, 3)))


@pytest.mark.parametrize("side", [1, 3, 6])
def test_a_determinant_that_fits_is_finite(side):
    x = normal(2, 5, side, side)
    x[0] *= np.float32([1e30, 1e30, 1e-30, 1e-30, 1, 1])[:side] ** (1 if side == 6 else 0.75)
    expected = np.float32(np.linalg.det(np.float64(x)))
    assert_same(compile_node("Det", [x])(x), [expected], 1e-3)


@pytest.mark.parametrize("target", TARGETS)
def test_log_cum_sum_exp(target):
    program = compile_node("LogCumSumExp", [normal(1, 1)], target, symbolic=2, axis=-1)
    inf = np.inf
    hard = [[-inf, -inf, 3, -inf], [-1e4, -9999, 1e4, 0], [1, inf, inf, 2], [0, np.nan, inf, 1]]
    for x in (np.float32([*hard, [0, -20, -21, -1]]), normal(3, 300) * 30, normal(2, 0)):
        with np.errstate(invalid="ignore"):
            expected = np.float32(np.logaddexp.accumulate(np.float64(x), -1))
        assert_same(program(x), [expected], 1e-5)
