"""Scaled dot-product attention."""

from __future__ import annotations

import torch

from fusec.torch_backend.builder import Builder, Operand, Value, indices, wide
from fusec.torch_backend.fallbacks import Unsupported
from fusec.torch_backend.lowerings.registry import aten, lowers

# Up to here the scores, which the backward op stores whole, are no larger than a few activations.
_MOST_KEYS = 512


def _scale(b: Builder, query: Value, given: Operand) -> Value:
    if given is None:
        given = b.apply("math.rsqrt", b.operand(query.shape[3], torch.float64))
    return b.operand(given, wide(query.dtype))


@lowers(aten._scaled_dot_product_flash_attention_for_cpu)
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Value | None = None,
    scale: Operand = None,
) -> list[Value]:
    """Also gives the logsumexp, which PyTorch's backward op reads."""
    if dropout_p != 0:
        raise Unsupported("eager has no dropout in this op either")

    query = b.widen(query)
    batch, heads, queries, features = query.shape
    keys = key.shape[2]
    operands = [
        query,
        b.broadcast(key, (batch, key.shape[1], keys, features)),
        b.broadcast(value, (batch, value.shape[1], keys, value.shape[3])),
        _scale(b, query, scale),
    ]
    if attn_mask is not None:
        operands.append(b.operand(attn_mask, query.dtype, (batch, heads, queries, keys)))
    rows = (batch, heads, queries)
    results = [(query.dtype, (*rows, value.shape[3])), (query.dtype, rows)]
    return b.composite_all("attention", operands, results, causal=is_causal, repeat_keys=True)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def attention_gradients(
    b: Builder,
    gradient: Value,
    query: Value,
    key: Value,
    value: Value,
    result: Value,
    logsumexp: Value,
    _dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Value | None = None,
    scale: Operand = None,
) -> list[Value]:
    """As in eager, the weights and the scores' gradient are rounded before they are multiplied."""
    batch, heads, queries, _ = query.shape
    _, key_heads, keys, _ = key.shape
    if query.dtype != torch.bfloat16 or not b.symbols.is_at_least(_MOST_KEYS - keys, 0):
        raise Unsupported(f"fusec compiles it only in bfloat16, for up to {_MOST_KEYS} keys")
    if not isinstance(heads, int) or not isinstance(key_heads, int):
        raise Unsupported("its number of heads is symbolic")
    rows = (batch, key_heads, heads // key_heads, queries)
    pairs = (*rows, keys)

    def grouped(x: Value) -> Value:
        last = x.shape[3:]
        return b.reshape(b.broadcast(x, (batch, heads, queries, *last)), (*rows, *last))

    def per_row(x: Value) -> Value:
        return b.view(x, pairs, indices(len(rows)))

    def product(equation: str, x: Value, y: Value) -> Value:
        return b.contract(equation, b.widen(x), b.widen(y))

    factor = _scale(b, query, scale)
    query, gradient, result, logsumexp = map(grouped, (query, gradient, result, logsumexp))
    scores = b.apply("arith.mulf", product("bhgqf,bhkf->bhgqk", query, key), factor)
    if attn_mask is not None:
        mask = b.operand(attn_mask, scores.dtype, (batch, heads, queries, keys))
        scores = b.apply("arith.addf", scores, grouped(mask))
    weights = b.apply("math.exp", b.apply("arith.subf", scores, per_row(logsumexp)))
    if is_causal:
        weights = b.select(b.compare("le", b.iota(pairs, "d4"), b.iota(pairs, "d3")), weights, 0)
    means = b.reduce("sum", b.apply("arith.mulf", b.widen(gradient), result), [len(rows)])
    slopes = b.apply("arith.subf", product("bhgqf,bhkf->bhgqk", gradient, value), per_row(means))
    slopes = b.cast(b.apply("arith.mulf", weights, slopes), query.dtype)
    of_query = b.apply("arith.mulf", product("bhgqk,bhkf->bhgqf", slopes, key), factor)
    return [
        b.reshape(of_query, (batch, heads, queries, query.shape[-1])),
        b.apply("arith.mulf", product("bhgqk,bhgqf->bhkf", slopes, query), factor),
        product("bhgqk,bhgqf->bhkf", b.cast(weights, query.dtype), gradient),
    ]
