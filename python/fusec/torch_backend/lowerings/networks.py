"""Normalisation, convolution and pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._sympy.functions import FloorDiv

from fusec.torch_backend.builder import Builder, Operand, Value, indices, replaced, wide
from fusec.torch_backend.fallbacks import Unsupported
from fusec.torch_backend.lowerings.elementwise import divide
from fusec.torch_backend.lowerings.reductions import constant
from fusec.torch_backend.lowerings.registry import aten, lowers
from fusec.torch_backend.sizes import Size, size_of, symbols_of


def _affine(b: Builder, x: Value, weight: Value | None, bias: Value | None) -> list[Value]:
    """The last operands of a normalisation."""
    if bias is None:
        return [weight] if weight else []
    return [weight or b.operand(1, x.dtype), bias]


@lowers(aten.native_layer_norm)
def layer_norm(
    b: Builder,
    x: Value,
    sizes: Sequence[Size],
    weight: Value | None,
    bias: Value | None,
    epsilon: Operand,
) -> list[Value]:
    first = x.rank - len(sizes)
    affine = [b.broadcast(operand, x.shape) for operand in _affine(b, x, weight, bias)]
    statistic = (wide(x.dtype), x.shape[:first] + (1,) * len(sizes))
    return b.composite_all(
        "layer_norm",
        [x, *affine],
        [(x.dtype, x.shape), statistic, statistic],
        axes=list(range(first, x.rank)),
        epsilon=constant(epsilon),
    )


@lowers(aten.native_group_norm.default)
def group_norm(
    b: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    _batch: Size,
    _channels: Size,
    _places: Size,
    groups: Size,
    epsilon: Operand,
) -> list[Value]:
    group = (groups, size_of(FloorDiv(x.shape[1], groups)))
    grouped = b.reshape(x, (x.shape[0], *group, *x.shape[2:]))
    channels = (*group, *[1] * (x.rank - 2))
    weight, bias = (operand and b.reshape(operand, channels) for operand in (weight, bias))
    y, *statistics = layer_norm(b, grouped, grouped.shape[2:], weight, bias, epsilon)
    return [b.reshape(y, x.shape), *(b.reshape(s, grouped.shape[:2]) for s in statistics)]


@lowers(aten._native_batch_norm_legit_no_training)
def batch_norm(
    b: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: Operand,
    epsilon: Operand,
) -> list[Value]:
    channels = (x.shape[1], *[1] * (x.rank - 2))
    operands = [
        b.reshape(operand, channels) if operand.rank else operand
        for operand in (mean, variance, *_affine(b, x, weight, bias))
    ]
    unused = b.operand(0, x.dtype)
    return [b.composite("batch_norm", x, *operands, epsilon=constant(epsilon)), unused, unused]


@lowers(aten.convolution.default)
def convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
) -> Value:
    rank = x.rank - 2
    stride, padding, dilation, output_padding = (
        [*item] * (rank // len(item)) for item in (stride, padding, dilation, output_padding)
    )
    if not all(isinstance(number, int) for number in (*stride, *dilation, groups)):
        raise Unsupported("its stride, dilation or number of groups is symbolic")
    places, after = [], []
    for size, window, step, pad, gap, extra in zip(
        x.shape[2:], weight.shape[2:], stride, padding, dilation, output_padding, strict=True
    ):
        span = gap * (window - 1) + 1
        if not transposed:
            places.append(size_of(FloorDiv(size + 2 * pad - span, step) + 1))
        elif step == 1 or (gap == 1 and window % step == 0):
            places.append(size_of((size - 1) * step + span - 2 * pad + extra))
        else:
            raise Unsupported("it is faster in PyTorch, as its stride does not divide its window")
        after.append(size_of(pad - extra) if transposed else pad)
    channels = size_of(weight.shape[1] * groups) if transposed else weight.shape[0]
    return b.composite_all(
        "conv_transpose" if transposed else "conv",
        [x, weight, *([bias] if bias else [])],
        [(x.dtype, (x.shape[0], channels, *places))],
        strides=stride,
        dilations=dilation,
        groups=groups,
        before=b.sizes(padding),
        after=b.sizes(after),
    )[0]


class _Windows:
    """The windows of a pooling op over the last `rank` axes."""

    def __init__(self, b: Builder, rank: int, *settings: Any) -> None:
        self.b, self.rank = b, rank
        kernel, stride, padding, dilation = (
            [item] * rank if isinstance(item, int) else list(item) * (rank // max(len(item), 1))
            for item in settings
        )
        self.kernel, self.stride = kernel, stride or kernel
        self.padding, self.dilation = padding, dilation

    def pool(self, name: str, x: Value, *dtypes: torch.dtype, **options: Any) -> list[Value]:
        """A result for each of `dtypes`. The batch and the channels of `x` may be missing."""
        b, counts = self.b, self.b.shape[-self.rank :]
        others = x.shape[: -self.rank]
        leading = (1,) * (2 - len(others)) + others
        settings = {
            "window": b.sizes(self.kernel),
            "strides": b.sizes(self.stride),
            "dilations": b.sizes(self.dilation),
            "before": b.sizes(self.padding),
            # Tracing has counted the windows, with or without ceil_mode.
            "sizes": b.sizes(counts),
        }
        results = b.composite_all(
            name,
            [b.reshape(x, leading + x.shape[-self.rank :])],
            [(dtype, leading + counts) for dtype in dtypes],
            **settings | options,
        )
        return [b.reshape(result, others + counts) for result in results]


def _max_pool(
    rank: int,
    b: Builder,
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    _ceil_mode: bool = False,
) -> list[Value]:
    windows = _Windows(b, rank, kernel, stride, padding, dilation)
    options = {"unsigned": True} if x.dtype == torch.uint8 else {}
    return windows.pool("max_pool", x, x.dtype, torch.int64, last_nan=True, **options)


def _average_pool(
    rank: int,
    b: Builder,
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: Operand = None,
) -> Value:
    windows = _Windows(b, rank, kernel, stride, padding, 1)
    [totals] = windows.pool("sum_pool", b.widen(x), wide(x.dtype))
    if divisor is None and count_include_pad and not ceil_mode:
        divisor = math.prod(windows.kernel)
    elif divisor is None:
        ones = b.operand(1, totals.dtype, x.shape[-rank:])
        ones = b.pad(ones, windows.padding, windows.padding, count_include_pad, "constant")
        [divisor] = windows.pool("sum_pool", ones, ones.dtype, before=b.sizes([0] * rank))
    if not x.dtype.is_floating_point:
        return divide(b, totals, divisor, rounding_mode="trunc")
    return b.apply("arith.divf", totals, divisor)


for _rank in (2, 3):
    lowers(getattr(aten, f"max_pool{_rank}d_with_indices"))(functools.partial(_max_pool, _rank))
    lowers(getattr(aten, f"avg_pool{_rank}d"))(functools.partial(_average_pool, _rank))


@lowers(aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d)
def adaptive_average_pool(b: Builder, x: Value, counts: Sequence[Size]) -> Value:
    """One axis at a time; a window has the longest length, and a mask cuts it to its own."""
    x = b.widen(x)
    for axis in range(x.rank - len(counts), x.rank):
        size, count = x.shape[axis], b.shape[axis]
        start = f"(d{axis} * {b.text(size)}) floordiv {b.text(count)}"
        length = f"((d{axis} + 1) * {b.text(size)}) ceildiv {b.text(count)} - {start}"
        is_static = not symbols_of(size, count)
        longest = size // count + 2 * (size % count != 0) if is_static else None
        pooled = replaced(x.shape, axis, count)
        shape = (*pooled, longest or size_of(FloorDiv(size, count) + 2))
        position = f"min({start} + d{x.rank}, {b.text(size - 1)})"
        terms = b.view(x, shape, replaced(indices(x.rank), axis, position))
        is_inside = b.compare("lt", b.iota(shape, f"d{x.rank}"), b.iota(shape, length))
        totals = b.reduce("sum", b.select(is_inside, terms, 0), [x.rank])
        x = b.apply("arith.divf", totals, b.iota(pooled, length))
    return x
