"""Dropout and `bernoulli`."""

from __future__ import annotations

import math

import torch

from fusec.torch_backend.builder import SEED, Builder, Operand, Value
from fusec.torch_backend.fallbacks import Unsupported
from fusec.torch_backend.lowerings.reductions import constant
from fusec.torch_backend.lowerings.registry import aten, lowers
from fusec.torch_backend.sizes import size_of


@lowers(aten.bernoulli.p)
def bernoulli(b: Builder, x: Value, p: Operand, *, generator: None = None) -> Value:
    if generator is not None:
        raise Unsupported("it has a generator of its own")
    # All ops of a graph share a seed, and each has a stream of its own.
    stream = list(b.node.graph.nodes).index(b.node)
    counters = b.reshape(b.iota((size_of(math.prod(x.shape)),), "d0"), x.shape)
    result = (torch.float32, x.shape)
    uniform = b.composite_all("random_uniform", [counters, SEED], [result], stream=stream)[0]
    return b.compare("lt", uniform, p)


@lowers(aten.native_dropout)
def dropout(b: Builder, x: Value, p: Operand, train: bool | None) -> list[Value]:
    if train is False:
        return [x, b.operand(True, torch.bool)]
    share = 1 - constant(p)
    keep = bernoulli(b, x, share)
    # A product, as in eager: a dropped infinity or NaN gives NaN.
    masked = b.apply("arith.mulf", b.widen(x), keep)
    return [b.apply("arith.mulf", masked, 1 / share if share else 0), keep]
