"""The ops of `quantized_decomposed`, which the export flows of PyTorch and torchao write."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed

from fusec.torch_backend.builder import Builder, Operand, Value, replaced, wide
from fusec.torch_backend.fallbacks import Unsupported
from fusec.torch_backend.lowerings.reductions import constant
from fusec.torch_backend.lowerings.registry import axis_of, lowers
from fusec.torch_backend.sizes import Shape, Size

quantized: Any = torch.ops.quantized_decomposed


def _single(b: Builder, operand: Operand, dtype: torch.dtype) -> Value:
    """A number, or a tensor of one element, with rank 0."""
    return b.operand(b.reshape(operand, ()) if isinstance(operand, Value) else operand, dtype)


def _along(b: Builder, x: Value, axis: int, *lists: Value) -> list[Value]:
    """Lists with an entry for each index of an axis, so that they broadcast to `x`."""
    axis = axis_of(x, axis)
    ones = (1,) * (x.rank - 1 - axis)
    return [b.reshape(each, (math.prod(each.shape), *ones)) for each in lists]


def _grouped(x: Value, group: Size) -> tuple[Size, Shape]:
    """The size of a group along the last axis, and the shape of what has an entry for each."""
    if not isinstance(group, int) or not isinstance(x.shape[-1], int):
        raise Unsupported("the size or number of its groups is symbolic")
    group = min(group, x.shape[-1])
    if group < 1 or x.shape[-1] % group:
        raise Unsupported(f"groups of {group} do not divide {x.shape[-1]} elements")
    return group, replaced(x.shape, x.rank - 1, x.shape[-1] // group)


def _clamp(b: Builder, x: Value, low: Operand, high: Operand) -> Value:
    low, high = (_single(b, end, x.dtype) for end in (low, high))
    return b.apply("arith.minimumf", b.apply("arith.maximumf", x, low), high)


def _to_levels(b: Builder, levels: Value, low: Operand, high: Operand) -> Value:
    if b.dtype.is_floating_point:
        raise Unsupported("it quantises to floats")
    limits = torch.iinfo(b.dtype)
    # The conversion saturates.
    if (low, high) != (limits.min, limits.max):
        levels = _clamp(b, levels, low, high)
    return b.convert("fptoui" if limits.min == 0 else "fptosi", b.widen(levels), b.dtype)


def _steps(b: Builder, x: Value, scales: Value) -> Value:
    """Eager multiplies by the reciprocal, where the composite "quantize" would divide."""
    reciprocals = b.apply("arith.divf", b.like(scales, 1), scales)
    x = b.cast(x, torch.promote_types(x.dtype, scales.dtype) if scales.rank else x.dtype)
    return b.apply("arith.mulf", x, reciprocals)


def _round_then_shift(b: Builder, x: Value, scales: Value, zero_points: Value) -> Value:
    return b.apply(
        "arith.addf", b.apply("math.roundeven", _steps(b, b.widen(x), scales)), zero_points
    )


def _shift_then_round(b: Builder, x: Value, scales: Value, zero_points: Value) -> Value:
    steps = _steps(b, x, scales)
    steps = b.cast(steps, torch.promote_types(steps.dtype, zero_points.dtype))
    return b.apply("math.roundeven", b.apply("arith.addf", steps, zero_points))


@lowers(quantized.quantize_per_tensor)
def quantize_per_tensor(
    b: Builder,
    x: Value,
    scale: Operand,
    zero_point: Operand,
    low: Operand,
    high: Operand,
    _dtype: Any,
) -> Value:
    scale, zero_point = _single(b, scale, torch.float64), _single(b, zero_point, wide(x.dtype))
    return _to_levels(b, _round_then_shift(b, x, scale, zero_point), low, high)


@lowers(quantized.quantize_per_channel)
def quantize_per_channel(
    b: Builder,
    x: Value,
    scales: Value,
    zero_points: Value,
    axis: int,
    low: int,
    high: int,
    _dtype: Any,
) -> Value:
    levels = _round_then_shift(b, x, *_along(b, x, axis, scales, zero_points))
    return _to_levels(b, levels, low, high)


@lowers(quantized.quantize_per_token)
def quantize_per_token(
    b: Builder, x: Value, scales: Value, zero_points: Value, low: int, high: int, _dtype: Any
) -> Value:
    return _to_levels(b, _shift_then_round(b, x, scales, zero_points), low, high)


@lowers(quantized.quantize_per_channel_group)
def quantize_per_group(
    b: Builder,
    x: Value,
    scales: Value,
    zero_points: Value,
    low: int,
    high: int,
    _dtype: Any,
    group: Size,
) -> Value:
    group, groups = _grouped(x, group)
    scales, zero_points = (b.reshape(each, (*groups, 1)) for each in (scales, zero_points))
    levels = _shift_then_round(b, b.reshape(x, (*groups, group)), scales, zero_points)
    return _to_levels(b, b.reshape(levels, x.shape), low, high)


def _as_levels(b: Builder, zero_points: Value, dtype: torch.dtype) -> Value:
    """The compiler sums in integers only if it can see that the zero points are as narrow."""
    if zero_points.dtype.itemsize <= dtype.itemsize:
        return zero_points
    narrow = b.cast(zero_points, dtype)
    fits = b.compare("eq", zero_points, narrow)
    return b.checked(narrow, fits, f"a zero point lies outside the range of {dtype}")


def _dequantize(b: Builder, x: Value, scales: Value, zero_points: Operand) -> Value:
    """As the composite "dequantize", for any scales and zero points that broadcast to `x`."""
    real = torch.float64 if b.dtype == torch.float64 else torch.float32
    is_tensor = isinstance(zero_points, Value)
    if x.dtype.is_floating_point or (is_tensor and zero_points.dtype.is_floating_point):
        steps, subtract = b.cast(x, real), "arith.subf"
    else:
        steps, subtract = b.cast(x, torch.int32), "arith.subi"
        zero_points = _as_levels(b, zero_points, x.dtype) if is_tensor else zero_points
    if zero_points:
        steps = b.apply(subtract, steps, zero_points)
    return b.apply("arith.mulf", b.cast(steps, real), scales)


@lowers(quantized.dequantize_per_tensor)
def dequantize_per_tensor(
    b: Builder, x: Value, scale: Operand, zero_point: Operand, *_range: Any
) -> Value:
    shift = zero_point if isinstance(zero_point, int) else _single(b, zero_point, torch.int64)
    return _dequantize(b, x, _single(b, scale, torch.float64), shift)


@lowers(quantized.dequantize_per_channel)
def dequantize_per_channel(
    b: Builder, x: Value, scales: Value, zero_points: Value | None, axis: int, *_range: Any
) -> Value:
    shifts = zero_points and _along(b, x, axis, zero_points)[0]
    return _dequantize(b, x, _along(b, x, axis, scales)[0], shifts)


@lowers(quantized.dequantize_per_token)
def dequantize_per_token(
    b: Builder, x: Value, scales: Value, zero_points: Value, *_range_and_types: Any
) -> Value:
    return _dequantize(b, x, scales, zero_points)


@lowers(quantized.dequantize_per_channel_group)
def dequantize_per_group(
    b: Builder,
    x: Value,
    scales: Value,
    zero_points: Value | None,
    _low: int,
    _high: int,
    _dtype: Any,
    group: Size,
    _output_dtype: Any,
) -> Value:
    group, groups = _grouped(x, group)
    shifts = zero_points and b.reshape(zero_points, (*groups, 1))
    grouped = b.reshape(x, (*groups, group))
    return b.reshape(_dequantize(b, grouped, b.reshape(scales, (*groups, 1)), shifts), x.shape)


@lowers(quantized.convert_element_type.no_fuse)
def convert(_b: Builder, x: Value, _dtype: Any) -> Value:
    return x


def _range_with_zero(b: Builder, x: Value) -> tuple[Value, Value]:
    b.require_elements(*x.shape)
    low, high = (b.widen(b.reduce(end, x, [*range(x.rank)])) for end in ("min", "max"))
    return b.apply("arith.minimumf", low, 0), b.apply("arith.maximumf", high, 0)


def _scale(b: Builder, span: Value, levels: float, eps: Operand, dtype: torch.dtype) -> Value:
    quotient = b.cast(b.apply("arith.divf", b.widen(b.cast(span, dtype)), levels), dtype)
    return b.apply("arith.maximumf", b.widen(quotient), constant(eps))


@lowers(quantized.choose_qparams.tensor)
def choose_affine(
    b: Builder, x: Value, low: int, high: int, eps: Operand, _dtype: Any
) -> list[Value]:
    least, most = _range_with_zero(b, x)
    scale = _scale(b, b.apply("arith.subf", most, least), high - low, eps, x.dtype)
    steps = b.apply("math.roundeven", b.apply("arith.divf", least, scale))
    zero_point = b.apply("arith.subf", b.like(steps, low), steps)
    return [scale, _clamp(b, zero_point, low, high)]


@lowers(quantized.choose_qparams_symmetric.tensor)
def choose_symmetric(
    b: Builder, x: Value, low: int, high: int, eps: Operand, dtype: Any
) -> list[Value]:
    least, most = _range_with_zero(b, x)
    peak = b.apply("arith.maximumf", b.apply("arith.negf", least), most)
    zero_point = b.operand(128 if dtype == torch.uint8 else 0, torch.int64)
    return [_scale(b, peak, (high - low) / 2, eps, x.dtype), zero_point]


def _choose_per_token(x: torch.Tensor, dtype: torch.dtype) -> Any:
    if dtype != torch.int8:
        return NotImplemented
    peak = x.abs().amax(-1, keepdim=True)
    scales = (peak.float() if x.dtype == torch.float16 else peak).clamp(min=1e-5) / 127
    return scales, torch.zeros_like(scales)


DECOMPOSITIONS = {
    quantized.choose_qparams_per_token.default: _choose_per_token,
    quantized.choose_qparams_per_token_asymmetric.default: (
        quantized._choose_qparams_per_token_asymmetric_impl.default.decompose
    ),
}
