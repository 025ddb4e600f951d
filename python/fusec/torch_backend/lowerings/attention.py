"""Scaled dot-product attention."""

from __future__ import annotations

import torch

from fusec.torch_backend.builder import Builder, Operand, Value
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

    query = b.widen(query)
    batch, heads, queries, features = query.shape
    keys = key.shape[2]
    if scale is None:
        scale = b.apply("math.rsqrt", b.operand(features, torch.float64))
    operands = [
        query,
        b.broadcast(key, (batch, key.shape[1], keys, features)),
        b.broadcast(value, (batch, value.shape[1], keys, value.shape[3])),
        b.operand(scale, query.dtype),
    ]
    if attn_mask is not None:
        operands.append(b.operand(attn_mask, query.dtype, (batch, heads, queries, keys)))
    rows = (batch, heads, queries)
    results = [(query.dtype, (*rows, value.shape[3])), (query.dtype, rows)]
    return b.composite_all("attention", operands, results, causal=is_causal, repeat_keys=True)
