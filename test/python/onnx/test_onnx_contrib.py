"""The ops of com.microsoft that its optimizers write, against ONNX Runtime."""

import fusec
import numpy as np
import pytest
from onnx_contrib import NUMBERS, assert_close, check, normal, reference, run

FLOATS = [np.float32, np.float16]


def integers(end, *sizes, dtype=np.int32, start=0):
    return NUMBERS.integers(start, end, sizes).astype(dtype)


def masks(queries, keys):
    """Each form, for a batch of 2."""
    return {
        "ends": np.int32([keys, 2]),
        "ends and starts": np.int32([keys - 1, keys, 0, 2]),
        "keys": np.int32([np.arange(keys) != 1, np.arange(keys) < 3]),
        "pairs": integers(2, 2, queries, keys) | (np.arange(keys) == 0),
    }


def projection(dtype=np.float32, width=72):
    return [
        normal(2, 5, 16, dtype=dtype),
        normal(16, width, dtype=dtype) / 4,
        normal(width, dtype=dtype),
    ]


@pytest.mark.parametrize("form", masks(1, 1))
@pytest.mark.parametrize("past", [0, 4])
def test_attention_masks(form, past):
    inputs = [*projection(), masks(5, 5 + past)[form], normal(2, 2, 3, past, 8) if past else None]
    settings = {"num_heads": 3, "unidirectional": int(past > 0), "symbolic": 0 if past else 2}
    check("Attention", inputs, outputs=1 + (past > 0), constants=[1, 2], **settings)


@pytest.mark.parametrize("dtype", FLOATS)
def test_attention_with_bias_and_narrow_values(dtype):
    inputs = [*projection(dtype, 60), masks(5, 5)["keys"], None, normal(1, 3, 5, 5, dtype=dtype)]
    settings = {"qkv_hidden_sizes": [24, 24, 12], "scale": 0.2, "mask_filter_value": -2.0}
    check("Attention", inputs, num_heads=3, **settings)


def test_attention_masks_that_only_gpus_take():
    inputs, whole = projection(), integers(2, 2, 1, 9, 9) | (np.arange(9) == 0)
    for mask, same in [
        (whole, whole[:, 0, :5, :5].copy()),
        (np.int32([5, 2, 0, 5, 10, 0, 5, 7]), np.int32([5, 2])),
    ]:
        actual = run("Attention", [*inputs, mask.astype(np.int32)], num_heads=3)
        assert_close(actual, reference("Attention", [*inputs, same.astype(np.int32)], num_heads=3))


@pytest.mark.parametrize("form", [None, "ends", "keys", "pairs"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_cross_attention(form, dtype):
    sizes = [(2, 4, 24), (2, 7, 24), (2, 7, 12), (60,)]
    inputs = [normal(*each, dtype=dtype) for each in sizes]
    inputs += [masks(4, 7).get(form), normal(2, 1, 4, 7, dtype=dtype) if form == "keys" else None]
    check("MultiHeadAttention", inputs, num_heads=3, symbolic=2 * (dtype == np.float32))


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (3, 3), (1, 3), (2, 4)])
def test_multi_head_attention_with_a_past(queries, keys):
    inputs = [normal(2, queries, 24), normal(2, keys, 24), normal(2, keys, 24), normal(72)]
    inputs += [masks(queries, 5 + keys)["keys"], None, normal(2, 3, 5, 8), normal(2, 3, 5, 8)]
    check("MultiHeadAttention", inputs, outputs=3, num_heads=3, unidirectional=1, symbolic=3)


def test_multi_head_attention_to_cached_keys():
    inputs = [normal(2, 4, 24), normal(2, 3, 7, 8), normal(2, 3, 7, 8), normal(72)]
    check("MultiHeadAttention", inputs, num_heads=3, scale=0.5)


def test_multi_head_attention_gives_its_scores():
    inputs = [normal(2, 4, 24), normal(2, 6, 24), normal(2, 6, 24), None, None, normal(1, 3, 4, 6)]
    check("MultiHeadAttention", inputs, outputs=4, num_heads=3)


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_multi_head_attention(packed):
    """ONNX Runtime takes these only on GPUs."""
    parts, bias = [normal(2, 4, 24) for _ in "qkv"], normal(72)
    stacked = np.stack([x.reshape(2, 4, 3, 8) for x in parts[-packed:]], 3)
    inputs = [stacked, None] if packed == 3 else [parts[0], stacked]
    actual = run("MultiHeadAttention", [*inputs, None, bias], num_heads=3)
    assert_close(actual, reference("MultiHeadAttention", [*parts, bias], num_heads=3))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("simplified", [False, True])
@pytest.mark.parametrize(
    ("sizes", "skip", "vectors"),
    [((2, 3, 20), (2, 3, 20), 3), ((2, 3, 20), (3, 20), 1), ((5, 33), (5, 33), 2)],
)
def test_skip_norms(sizes, skip, vectors, simplified, dtype):
    op = "SkipSimplifiedLayerNormalization" if simplified else "SkipLayerNormalization"
    shapes = [sizes, skip, *[sizes[-1:]] * min(vectors, 3 - simplified)]
    epsilon = {"epsilon": 0.125} if vectors == 2 else {}
    check(op, [normal(*each, dtype=dtype) for each in shapes], outputs=[0, 3], **epsilon)


def test_statistics_of_skip_norms():
    inputs = [normal(2, 3, 20), normal(2, 3, 20), normal(20)]
    total = inputs[0] + inputs[1]
    mean = total.mean(-1, keepdims=True)
    for op, center in [
        ("SkipLayerNormalization", mean),
        ("SkipSimplifiedLayerNormalization", 0 * mean),
    ]:
        inverse = ((total - center) ** 2).mean(-1, keepdims=True) ** -0.5
        assert_close(run(op, inputs, outputs=[1, 2]), [center, inverse])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_norm(axis, dtype):
    inputs = [normal(2, 3, 20, dtype=dtype), normal(*(2, 3, 20)[axis:], dtype=dtype)]
    check("SimplifiedLayerNormalization", inputs, outputs=2, domain="", axis=axis, epsilon=0.01)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("whole", [False, True])
def test_embed_layer_norm(whole, dtype):
    tables = [normal(*sizes, dtype=dtype) for sizes in [(30, 12), (9, 12), (2, 12), (12,), (12,)]]
    mask = np.int32([[1] * 5, [1, 1, 0, 0, 0]])
    inputs = [integers(30, 2, 5), integers(2, 2, 5), *tables, mask, integers(9, 1, 5)]
    if not whole:
        inputs[1] = inputs[4] = inputs[7] = inputs[8] = None
    weights = [index for index in range(2, 7) if inputs[index] is not None]
    check("EmbedLayerNormalization", inputs, outputs=2 + whole, constants=weights, symbolic=2)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "has_bias", "attributes"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_gelus(op, has_bias, attributes, dtype):
    inputs = [normal(3, 21, dtype=dtype) * 3, *[normal(21, dtype=dtype)] * has_bias]
    check(op, inputs, **attributes)


@pytest.mark.parametrize(
    ("left", "right", "attributes"),
    [
        ((2, 4, 3), (4, 5), {"transA": 1, "alpha": 0.25}),
        ((3, 2, 6, 4), (5, 2, 6, 4), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ((4, 2, 3), (2, 4, 5), {"transBatchA": 1, "transA": 1}),
        ((4,), (2, 5, 4), {"transA": 1, "transB": 1}),
    ],
)
def test_fused_matmul(left, right, attributes):
    check("FusedMatMul", [normal(*left), normal(*right)], **attributes)


def test_transpose_matmul():
    check("TransposeMatMul", [normal(2, 3, 4), normal(2, 5, 4)], transB=1, alpha=2.0)


ACTIVATIONS = {
    "Relu": {},
    "Tanh": {},
    "Sigmoid": {},
    "LeakyRelu": {"alpha": 0.3},
    "HardSigmoid": {"alpha": 0.3, "beta": 0.4},
}
ONLY_OF_GEMM = {
    "Elu": {"alpha": 0.7},
    "Selu": {"alpha": 1.2, "gamma": 0.8},
    "Softplus": {},
    "Softsign": {},
    "ThresholdedRelu": {"alpha": 0.5},
}


@pytest.mark.parametrize(("name", "numbers"), (ACTIVATIONS | ONLY_OF_GEMM).items())
def test_fused_gemm(name, numbers):
    attributes = {f"activation_{key}": number for key, number in numbers.items()}
    inputs = [normal(3, 4), normal(5, 4), normal(5)]
    check("FusedGemm", inputs, activation=name, transB=1, alpha=0.5, beta=2.0, **attributes)


@pytest.mark.parametrize(
    ("name", "numbers"), [*ACTIVATIONS.items(), ("Clip", {"min": -0.5, "max": 2.0})]
)
def test_fused_conv(name, numbers):
    inputs = [normal(2, 4, 7, 6), normal(6, 2, 3, 3) / 4, normal(6) if numbers else None]
    inputs += [normal(2, 6, 4, 6) if name in ("Relu", "Clip") else None]
    attributes = {"group": 2, "strides": [2, 1], "pads": [1, 1, 1, 1], "activation": name}
    attributes |= {"activation_params": list(numbers.values())} if numbers else {}
    check("FusedConv", inputs, constants=[1], **attributes)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("scales", "zeros"), [((), ()), ((72,), (72,)), ((72,), ()), ((), None)])
def test_quantized_attention(scales, zeros, dtype):
    # Without VNNI, ONNX Runtime's products saturate with larger signed weights.
    start = -60 if dtype == np.int8 else 0
    inputs = [
        integers(256, 2, 5, 16, dtype=np.uint8),
        integers(60, 16, 72, start=start, dtype=dtype),
    ]
    inputs += [normal(72), np.float32(0.01), np.float32(abs(normal(*scales)) / 500 + 0.001)]
    inputs += [masks(5, 8)["keys"], np.uint8(120)]
    inputs += [None if zeros is None else integers(30, *zeros, start=20, dtype=dtype)]
    inputs += [normal(2, 2, 3, 3, 8)]
    check("QAttention", inputs, outputs=2, constants=[1, 2, 4], num_heads=3, unidirectional=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("has_segments", [False, True])
def test_quantized_embed_layer_norm(has_segments, dtype):
    shapes = [(30, 12), (9, 12), (2, 12), (12,), (12,)]
    inputs = [integers(30, 2, 5), integers(2, 2, 5)]
    inputs += [integers(256, *sizes, dtype=dtype) for sizes in shapes]
    inputs += [np.int32([[1] * 5, [1, 1, 0, 0, 0]])]
    inputs += [np.float32(0.01 * (i + 1)) for i in range(5)] + [dtype(9 * i) for i in range(5)]
    for index in [] if has_segments else [1, 4, 10, 15]:
        inputs[index] = None
    check("QEmbedLayerNormalization", inputs, outputs=2, constants=[2, 3])


EMBEDDING = [None, normal(30, 12), normal(4, 12), None, normal(12), normal(12)]
THREE = {"num_heads": 3}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Attention", projection(), {"num_heads": 5}, "heads do not divide"),
        ("Attention", projection(width=70), THREE, "not in three parts"),
        ("Attention", projection(), {"qkv_hidden_sizes": [24, 48], **THREE}, "not three sizes"),
        ("Attention", projection(), {"do_rotary": 1, **THREE}, "do_rotary is not supported"),
        ("Attention", [*projection(), np.int32([1, 2, 3])], THREE, "mask of rank 1 must have"),
        ("Attention", [*projection(), integers(2, 2, 4)], THREE, "do not broadcast"),
        ("Attention", [*projection(), None, normal(2, 3, 4, 8)], THREE, "past has rank 4"),
        ("MultiHeadAttention", [normal(1, 2, 6)] * 3 + [normal(17)], THREE, "bias must be as"),
        ("MultiHeadAttention", [normal(2, 6)] * 3, THREE, r"\[batch, sequence, hidden\]"),
        ("SkipLayerNormalization", [normal(2, 6)] * 2 + [normal(5)], {}, r"where \[6\] are"),
        ("BiasGelu", [normal(2, 6), normal(2)], {}, r"where \[6\] are"),
        ("EmbedLayerNormalization", [np.int32([[-1]]), *EMBEDDING], {}, "out of range"),
        ("EmbedLayerNormalization", [np.int32([[0] * 5]), *EMBEDDING], {}, "out of range"),
        ("FusedMatMul", [normal(2, 2)] * 2, {"transBatchB": 1}, "needs an input of rank 3"),
        ("FusedGemm", [normal(2, 2)] * 2, {"activation": "Exp"}, "must be one of"),
        ("FusedConv", [normal(1, 1, 2)] * 2, {"activation": "Clip"}, "activation_params lack"),
        ("Tokenizer", [normal(2)], {}, "unsupported ops: com.microsoft.Tokenizer"),
    ],
)
def test_refusals(op, inputs, attributes, message):
    with pytest.raises(fusec.Error, match=message) as refusal:
        run(op, inputs, **attributes)
    assert "layer" in str(refusal.value)
