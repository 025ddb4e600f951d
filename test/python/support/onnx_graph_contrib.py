"""Steps of random ONNX graphs that use the float ops of com.microsoft.

Attention in bf16 and a cache of f16 are left out: they round values within the node, which the
trials of its operands would not show.
"""

import numpy as np
from onnx_graph_builder import BF16, CONTRIB, F32, F64, I32, I64, need
from onnx_graph_ops import is_filled, size


def is_tame(*values):
    """ONNX Runtime's fused kernels take short cuts that are right only for moderate numbers."""
    return all(
        v.is_float and v.dtype != F64 and v.everywhere(lambda a: abs(a) < 30) for v in values
    )


def tame(g, dims, dtype):
    value = g.tensor(dims, dtype)
    need(is_tame(value))
    return value


def maybe(g, dims, dtype):
    return tame(g, dims, dtype) if g.chance() else None


def below(g, dims, ends, dtype=I32):
    """An input of integers from 0 up to the end for each call."""
    return g.input(dims, dtype, lambda call, shape: g.numbers.integers(0, ends[call], shape))


def as_sequences(g, x, width):
    """Something of the sizes [batch, positions, width] that is made from `x`."""
    need(is_filled(x) and is_tame(x))
    if x.rank > 3:
        x = g.add("Flatten", x, axis=x.rank - 1, moves=True)
    if x.rank < 3:
        x = g.add("Add", x, tame(g, [g.dim() for _ in range(3 - x.rank)] + x.dims, x.dtype))
    need(max(x.dims[1]) < 100)
    weights = g.numbers.standard_normal((size(x.dims[2]), width)) / size(x.dims[2]) ** 0.5
    return g.add("MatMul", x, g.constant(weights, x.dtype), floor=1)


def gelu(g, x):
    need(x.rank > 0 and is_filled(x) and is_tame(x))
    op = g.choice(["Gelu", "BiasGelu", "FastGelu", "QuickGelu"])
    has_bias = op == "BiasGelu" or (op == "FastGelu" and g.chance())
    g.add(op, x, *[tame(g, x.dims[-1:], x.dtype)] * has_bias, domain=CONTRIB, floor=1)


def fused_product(g, x):
    need(x.rank in (2, 3, 4) and is_filled(x) and is_tame(x))
    swaps = g.randint(0, 1)
    inner = [x.dims[-1], g.dim()][:: 1 - 2 * swaps]
    settings = {"transB": swaps, "alpha": g.choice([1.0, 0.125]), "domain": CONTRIB, "floor": 1}
    if x.rank == 2:
        activation = g.choice(["Relu", "Tanh", "Softsign"])
        g.add("FusedGemm", x, tame(g, inner, x.dtype), activation=activation, **settings)
    else:
        g.add("FusedMatMul", x, tame(g, x.dims[:-2] + inner, x.dtype), **settings)


def fused_conv(g, x):
    need(x.rank == 4 and is_filled(x) and is_tame(x))
    outputs, side = g.fixed(g.choice([1, 5, 16])), g.choice([1, 3])
    weights = tame(g, [*outputs, x.dims[1], *g.fixed(side, side)], x.dtype)
    bias, skip = maybe(g, outputs, x.dtype), maybe(g, [x.dims[0], *outputs, *x.dims[2:]], x.dtype)
    settings = {"activation": g.choice(["Relu", "Sigmoid"]), "pads": [side // 2] * 4}
    g.add("FusedConv", x, weights, bias, skip, domain=CONTRIB, floor=4, **settings)


def skip_norm(g, x):
    need(x.rank in (2, 3) and is_filled(x) and is_tame(x))
    skip, scale = tame(g, x.dims, x.dtype), tame(g, x.dims[-1:], x.dtype)
    op = g.choice(["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
    rest = [maybe(g, x.dims[-1:], x.dtype) for _ in range(1 if "Simplified" in op else 2)]
    g.add(op, x, skip, scale, *rest, epsilon=0.25, domain=CONTRIB, floor=4)


def simplified_norm(g, x):
    need(x.rank > 0 and is_filled(x) and is_tame(x))
    g.add("SimplifiedLayerNormalization", x, tame(g, x.dims[-1:], x.dtype), epsilon=0.01, floor=0)


def embedding(g, x):
    x = as_sequences(g, x, g.choice([3, 16, 40]))
    tokens, width = x.dims[:2], size(x.dims[2])
    shapes = [(11, width), (max(tokens[1]), width), (width,), (width,)]
    words, places, *affine = (g.constant(g.numbers.standard_normal(s), x.dtype) for s in shapes)
    ids = below(g, tokens, [11] * g.call_count)
    inputs = [ids, None, words, places, None, *affine]
    y = g.add("EmbedLayerNormalization", *inputs, epsilon=0.25, outputs=2, domain=CONTRIB, floor=8)
    g.add("Add", x, y)


def key_mask(g, batch, queries, keys):
    """Every query keeps a key, or the mask's large number would swallow its scores."""
    dims = g.choice([None, [batch], [batch, keys], [batch, queries, keys]])

    def make(call, shape):
        if len(shape) == 1:
            return g.numbers.integers(1, keys[call] + 1, shape)
        return g.numbers.integers(0, 2, shape) | (np.arange(keys[call]) == 0)

    return dims and g.input(dims, I32, make)


def self_attention(g, x):
    need(x.dtype != BF16)
    x = as_sequences(g, x, g.choice([3, 16]))
    batch, positions, depth = x.dims
    heads = g.randint(1, 3)
    width = 3 * heads * g.choice([1, 4, 20])
    shape = (size(depth), width)
    weights = g.constant(g.numbers.standard_normal(shape) / size(depth) ** 0.5, x.dtype)
    inputs = [
        x,
        weights,
        tame(g, g.fixed(width), x.dtype),
        key_mask(g, batch, positions, positions),
    ]
    settings = {"num_heads": heads, "unidirectional": g.randint(0, 1)}
    g.add("Attention", *inputs, domain=CONTRIB, floor=1, **settings)


def multi_head_attention(g, x):
    need(x.dtype != BF16)
    heads, features = g.randint(1, 3), g.choice([1, 4, 20])
    query, keys = as_sequences(g, x, heads * features), g.dim()
    batch, queries, width = query.dims
    key, value = (tame(g, [batch, keys, width], x.dtype) for _ in "kv")
    inputs = [query, key, value, maybe(g, g.fixed(3 * size(width)), x.dtype)]
    inputs += [key_mask(g, batch, queries, keys)]
    inputs += [maybe(g, [batch, *g.fixed(heads), queries, keys], x.dtype)]
    g.add("MultiHeadAttention", *inputs, num_heads=heads, domain=CONTRIB, floor=1)


def angle_tables(g, rows, pairs, dtype):
    angles = g.numbers.uniform(0, 6, (rows, pairs))
    return g.constant(np.cos(angles), dtype), g.constant(np.sin(angles), dtype)


def rotary_embedding(g, x):
    need(x.rank == 4 and is_filled(x) and is_tame(x) and size(x.dims[3]) % 2 == 0)
    rows = max(x.dims[2]) + 3
    positions = below(g, [x.dims[0], x.dims[2]], [rows] * g.call_count, I64)
    tables = angle_tables(g, rows, size(x.dims[3]) // 2, x.dtype)
    settings = {"interleaved": g.randint(0, 1), "domain": CONTRIB, "floor": 0}
    g.add("RotaryEmbedding", x, positions, *tables, **settings)


def group_query_attention(g, x):
    need(x.dtype == F32)
    shared, group, features = g.randint(1, 2), g.randint(1, 3), g.choice([16, 32])
    packed = as_sequences(g, x, shared * (group + 2) * features)
    batch, new, _ = packed.dims
    # ONNX Runtime continues only a single sequence by several positions.
    may_continue = all(b == 1 or n == 1 for b, n in zip(batch, new, strict=True))
    totals = np.add(new, g.dim(0) if may_continue else 0)
    rooms = tuple(map(int, totals + g.choice([np.negative(new), 0, 5])))
    past = [tame(g, [batch, *g.fixed(shared), rooms, *g.fixed(features)], x.dtype) for _ in "kv"]

    def last_keys(call, shape):
        least = 0 if new[call] == 1 else totals[call] - 1
        return g.numbers.integers(least, totals[call], shape)

    lengths = g.input([batch], I32, last_keys), g.input([], I32, lambda call, _: totals[call])
    settings = {
        "num_heads": shared * group,
        "kv_num_heads": shared,
        "softcap": g.choice([0.0, 2.0]),
    }
    settings |= {"local_window_size": g.choice([-1, -1, 3]), "smooth_softmax": g.randint(0, 1)}
    tables = angle_tables(g, max(totals), 8, x.dtype) if g.chance() else ()
    settings |= {"do_rotary": int(bool(tables)), "rotary_interleaved": g.randint(0, 1)}
    inputs = [packed, None, None, *past, *lengths, *tables]
    g.add("GroupQueryAttention", *inputs, outputs=3, domain=CONTRIB, floor=1, **settings)


STEPS = [
    gelu,
    fused_product,
    fused_conv,
    skip_norm,
    simplified_norm,
    embedding,
    self_attention,
    multi_head_attention,
    rotary_embedding,
    group_query_attention,
]
