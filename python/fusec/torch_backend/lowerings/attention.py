"""Scaled dot-product attention."""

from __future__ import annotations

import math

import torch

from fusec.torch_backend.builder import Builder, Operand, Value, indices, replaced
from fusec.torch_backend.fallbacks import Unsupported
from fusec.torch_backend.lowerings.registry import aten, lowers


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

    def per_query_head(x: Value) -> Value:
        heads = query.shape[1]
        if x.shape[1] != heads:
            head = f"d1 floordiv ({b.text(heads)} floordiv {b.text(x.shape[1])})"
            x = b.view(x, replaced(x.shape, 1, heads), replaced(indices(4), 1, head))
        return b.widen(x)

    scores = b.contract("bhqd,bhkd->bhqk", b.widen(query), per_query_head(key))
    if scale is None:
        scale = b.apply("math.rsqrt", b.operand(query.shape[3], torch.float64))
    scores = b.apply("arith.mulf", scores, scale)
    if attn_mask is not None:
        scores = b.apply("arith.addf", scores, attn_mask)
    if is_causal:
        is_seen = b.compare("le", b.iota(scores.shape, "d3"), b.iota(scores.shape, "d2"))
        scores = b.select(is_seen, scores, -math.inf)
    results = [(scores.dtype, scores.shape), (scores.dtype, scores.shape[:3])]
    weights, logsumexp = b.composite_all("safe_softmax", [scores], results, axes=[3])
    mixed = b.contract("bhqk,bhkd->bhqd", weights, per_query_head(value), skip_zeros=is_causal)
    return [mixed, logsumexp]
