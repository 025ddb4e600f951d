"""GroupQueryAttention and RotaryEmbedding of com.microsoft, against ONNX Runtime."""

import fusec
import numpy as np
import onnx
import pytest
from onnx_contrib import angles, assert_close, check, model_of, normal, run
from onnx_support import run_reference

HEADS, SHARED, FEATURES = 6, 2, 32
OP = "GroupQueryAttention"
COUNTS = {"num_heads": HEADS, "kv_num_heads": SHARED}

# The new positions, the room in the past, and each sequence's length with the new positions.
STEPS = {
    "prompt": (5, 0, [5]),
    "padded prompts": (7, 0, [7, 2, 5]),
    "later prompt": (3, 6, [9]),
    "token": (1, 20, [21]),
    "ragged tokens": (1, 8, [4, 9, 1]),
    "prompts into a buffer": (4, 12, [4, 3]),
    "tokens into a buffer": (1, 12, [7, 3]),
}


def inputs_of(step, packed=False, dtype=np.float32):
    new, room, lengths = STEPS[step]
    batch = len(lengths)
    parts = [normal(batch, new, h * FEATURES, dtype=dtype) for h in (HEADS, SHARED, SHARED)]
    if packed:
        parts = [np.concatenate(parts, 2), None, None]
    past = [normal(batch, SHARED, room, FEATURES, dtype=dtype) for _ in "kv"]
    return [*parts, *past, np.int32(lengths) - 1, np.int32(max(lengths))]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("packed", [False, True])
def test_steps(step, packed):
    inputs = inputs_of(step, packed) + angles(32, FEATURES // 2)
    check(OP, inputs, outputs=3, symbolic=3 * packed, do_rotary=1, **COUNTS)


@pytest.mark.parametrize("step", ["padded prompts", "later prompt", "tokens into a buffer"])
@pytest.mark.parametrize(
    "attributes",
    [
        {"local_window_size": 3, "scale": 0.3},
        {"softcap": 1.5, "smooth_softmax": 1},
        {"causal": 0},
        {"do_rotary": 1, "rotary_interleaved": 1},
    ],
    ids=" ".join,
)
def test_attributes(step, attributes):
    tables = angles(32, 8) if "do_rotary" in attributes else []
    check(OP, inputs_of(step) + tables, outputs=3, **attributes, **COUNTS)


@pytest.mark.parametrize("step", ["padded prompts", "later prompt", "ragged tokens"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_positions_bias_and_sinks(step, dtype):
    new, _, lengths = STEPS[step]
    positions = np.arange(len(lengths) * new).reshape(-1, new) * 5 % 11 + 2
    bias = normal(*((1, HEADS) if new == 1 else (len(lengths), 1)), new, max(lengths), dtype=dtype)
    inputs = inputs_of(step, dtype=dtype) + angles(32, 8, dtype)
    inputs += [positions, bias, normal(HEADS, dtype=dtype)]
    check(OP, inputs, outputs=3, do_rotary=1, softcap=2.0, **COUNTS)


@pytest.mark.parametrize("stage", [1, 2])
def test_scores(stage):
    check(OP, inputs_of("later prompt"), outputs=4, qk_output=stage, **COUNTS)


@pytest.mark.parametrize("step", ["prompt", "later prompt"])
def test_more_positions_than_tokens(step):
    inputs = [*inputs_of(step), *angles(32, 16), np.int64([[3, 9, 1, 2, 5, 6, 7]])]
    check(OP, inputs, outputs=3, do_rotary=1, **COUNTS)


def test_no_new_positions():
    *parts, keys, values, _, _ = inputs_of("token")
    inputs = [*(x[:, :0] for x in parts), keys, values, np.int32([19]), np.int32(20)]
    expected = [parts[0][:, :0], keys, values]
    assert_close(run(OP, inputs, outputs=3, symbolic=3, **COUNTS), expected)


def test_no_past():
    inputs = inputs_of("padded prompts")
    inputs[3:5] = None, None
    check(OP, inputs, outputs=3, **COUNTS)


def test_cache_of_another_layer():
    query, key, value, *rest = inputs_of("tokens into a buffer")
    inputs = [query, key[:, :0], value[:, :0], *rest, *angles(32, 16)]
    check(OP, inputs, outputs=3, do_rotary=1, **COUNTS)


def test_norms_of_heads():
    """ONNX Runtime has these only on GPUs."""
    query, key, *rest = inputs_of("later prompt") + angles(32, 16)
    scales = [normal(FEATURES), normal(FEATURES)]

    def normalized(x, scale):
        heads = x.reshape(-1, FEATURES)
        return (heads * scale / np.sqrt((heads**2).mean(1, keepdims=True) + 0.25)).reshape(x.shape)

    settings = {"outputs": 3, "do_rotary": 1, **COUNTS}
    actual = run(OP, [query, key, *rest, *[None] * 5, *scales], qk_norm_epsilon=0.25, **settings)
    plain = model_of(OP, [*map(normalized, (query, key), scales), *rest], **settings)
    assert_close(actual, run_reference(*plain))


def test_unused_rows_of_a_buffer_reach_no_result():
    inputs = inputs_of("tokens into a buffer")
    expected = run(OP, inputs, **COUNTS)
    for past in inputs[3:5]:
        past[0, :, 6:] = past[1, :, 2:] = np.nan
    np.testing.assert_array_equal(run(OP, inputs, **COUNTS), expected)


def decoder(total):
    """As ONNX Runtime GenAI's builder writes it, with the lengths taken from a mask."""
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        layer (float[b, s, 320] qkv, int64[b, t] mask, float[b, 2, p, 32] k, float[b, 2, p, 32] v)
            => (float[] y, float[] keys, float[] values)
        <int64 one = {{1}}, int64[1] ones = {{1}}> {{
            counts = ReduceSum(mask, ones) last = Sub(counts, ones) lengths = Cast<to = 6>(last)
            {total} total = Cast<to = 6>(longest)
            y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 6, kv_num_heads = 2>(
                qkv, "", "", k, v, lengths, total) }}""").SerializeToString()


@pytest.mark.parametrize(
    ("total", "room"),
    [
        ("shape = Shape(mask) longest = Gather(shape, one)", 0),
        ("shape = Shape(mask) longest = Gather(shape, one)", 16),
        ("longest = ReduceMax<keepdims = 0>(counts)", 16),
    ],
)
def test_generation(total, room):
    model = decoder(total)
    program = fusec.compile(model)
    cache, length = [np.zeros((1, SHARED, room, FEATURES), np.float32)] * 2, 0
    for new in (5, 1, 1, 3, 1):
        length += new
        feed = {"qkv": normal(1, new, 320), "mask": np.ones((1, length), np.int64)}
        feed |= dict(zip("kv", cache, strict=True))
        _, *cache = results = program(**feed)
        assert_close(results, run_reference(model, feed))


@pytest.mark.parametrize(("index", "wrong"), [(5, [-1]), (5, [21]), (3, (1, SHARED, 9, FEATURES))])
def test_lengths_that_the_cache_lacks_are_errors(index, wrong):
    inputs = inputs_of("token")
    inputs[index] = np.int32(wrong) if index == 5 else normal(*wrong)
    inputs[4] = inputs[3]
    with pytest.raises(fusec.Error, match=r"layer.*out of range|out of range.*layer"):
        run(OP, inputs, **COUNTS)


@pytest.mark.parametrize(
    ("changes", "attributes", "message"),
    [
        ({}, {"kv_num_heads": 4}, "4 key heads do not divide its 6"),
        ({}, {"num_heads": 0}, "num_heads is 0"),
        ({}, {"local_window_size": 0}, "local_window_size is 0"),
        ({}, {"k_quant_type": "PER_TENSOR"}, "quantised cache is not supported"),
        ({}, {"do_rotary": 1}, "input 7 is missing"),
        ({4: None}, {}, "only one of past_key and past_value"),
        ({4: normal(1, SHARED, 19, FEATURES)}, {}, r"sizes \[1, 2, 19, 32\]"),
        ({5: np.int32([3, 4])}, {}, "seqlens_k must have an element for each"),
        ({10: normal(1, 1, 1, 20)}, {}, r"attention_bias has the sizes .* must cover"),
        ({6: np.int32(0)}, {}, "total_sequence_length is less"),
    ],
)
def test_refusals(changes, attributes, message):
    inputs = [changes.get(index, x) for index, x in enumerate(inputs_of("token") + [None] * 4)]
    with pytest.raises(fusec.Error, match=f"node 'layer'.*{message}"):
        run(OP, inputs, **COUNTS | attributes)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("sizes", "positions", "pairs", "dtype", "attributes"),
    [
        ((2, 3, 24), [4], 4, np.float32, {}),
        ((2, 3, 3, 8), [[0, 5, 2], [9, 9, 1]], 4, np.float16, {}),
        ((1, 2, 24), [[7, 3]], 3, np.float32, {"num_heads": 2, "rotary_embedding_dim": 6}),
    ],
)
def test_rotary_embedding(sizes, positions, pairs, dtype, attributes, interleaved):
    inputs = [normal(*sizes, dtype=dtype), np.int64(positions), *angles(10, pairs, dtype)]
    check("RotaryEmbedding", inputs, constants=[2, 3], interleaved=interleaved, **attributes)


@pytest.mark.parametrize("position", [-1, 10])
def test_position_without_angles_is_an_error(position):
    with pytest.raises(fusec.Error, match="out of range"):
        run("RotaryEmbedding", [normal(1, 1, 8), np.int64([[position]]), *angles(10, 4)])
