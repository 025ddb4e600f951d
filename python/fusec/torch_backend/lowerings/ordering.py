"""Sorting, and the ops that pick elements by their rank."""

from __future__ import annotations

import functools
import math

import torch

from fusec.torch_backend.builder import Builder, Value, replaced
from fusec.torch_backend.fallbacks import BetterInPyTorch
from fusec.torch_backend.lowerings.indexing import along_axis, at_least_1d
from fusec.torch_backend.lowerings.registry import aten, axis_of, lowers
from fusec.torch_backend.sizes import Size, size_of


def _positions(b: Builder, x: Value, axis: int, count: Size, *, descending: bool = False) -> Value:
    flags = "descending " * descending + "unsigned " * (x.dtype in (torch.bool, torch.uint8))
    text = f"fuse.sort {flags}{b.names(x)} [{axis}] : {b.types(x)} ->"
    return b.emit(text, torch.int64, replaced(x.shape, axis, count))


def _with_values(b: Builder, x: Value, axis: int, positions: Value) -> list[Value]:
    values = b.gather(x, along_axis(b, axis, positions))
    return [b.reshape(values, b.shape), b.reshape(positions, b.shape)]


@lowers(aten.sort.default, aten.sort.stable)
def sort(
    b: Builder, x: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> list[Value]:
    x, axis = at_least_1d(b, x), axis_of(x, dim)
    return _with_values(b, x, axis, _positions(b, x, axis, x.shape[axis], descending=descending))


@lowers(aten.topk.default)
def topk(
    b: Builder, x: Value, k: Size, dim: int = -1, largest: bool = True, _sorted: bool = True
) -> list[Value]:
    if x.rank == 0:
        k = 1
    x, axis = at_least_1d(b, x), axis_of(x, dim)
    return _with_values(b, x, axis, _positions(b, x, axis, k, descending=largest))


@lowers(aten.kthvalue.default)
def kthvalue(b: Builder, x: Value, k: Size, dim: int = -1, _keep: bool = False) -> list[Value]:
    x, axis = at_least_1d(b, x), axis_of(x, dim)
    return _with_values(b, x, axis, b.slice(_positions(b, x, axis, k), axis, k - 1, 1))


def _median(skips_nan: bool, b: Builder, x: Value, dim: int, _keep: bool = False) -> list[Value]:
    """Of two in the middle, the lower. NaN sorts last, so the first follows all the numbers."""
    x, axis = at_least_1d(b, x), axis_of(x, dim)
    length = x.shape[axis]
    b.require_elements(length)
    middle = size_of((length - 1) // 2)
    order = _positions(b, x, axis, middle + 1)
    position = b.slice(order, axis, middle, 1)
    if not x.dtype.is_floating_point:
        return _with_values(b, x, axis, position)

    is_nan = b.compare("ne", x, x)
    if skips_nan:
        count = b.reshape(b.reduce("sum", b.cast(is_nan, torch.int32), [axis]), position.shape)
        last = b.apply("arith.subi", b.like(position, length - 1), count)
        rank = b.select(b.compare("ge", last, 0), b.apply("arith.shrsi", last, 1), middle)
        position = b.gather(order, along_axis(b, axis, rank))
    else:
        places = b.select(is_nan, b.cast(b.iota(x.shape, f"d{axis}"), torch.int32), length)
        first = b.like(position, b.reshape(b.reduce("min", places, [axis]), position.shape))
        position = b.select(b.compare("lt", first, length), first, position)
    return _with_values(b, x, axis, position)


def _median_of_all(skips_nan: bool, b: Builder, x: Value) -> Value:
    count = size_of(math.prod(x.shape))
    if not b.symbols.is_at_least(count, 1):
        raise BetterInPyTorch("its tensor may be empty")
    return _median(skips_nan, b, b.reshape(x, (count,)), 0)[0]


for _op, _skips_nan in ((aten.median, False), (aten.nanmedian, True)):
    lowers(_op.dim)(functools.partial(_median, _skips_nan))
    lowers(_op.default)(functools.partial(_median_of_all, _skips_nan))
