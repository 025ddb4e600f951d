"""`grid_sample`. PyTorch's decomposition reads a corner's NaN for every place outside the image."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

import torch

from fusec.torch_backend.builder import Builder, Operand, Value
from fusec.torch_backend.lowerings.elementwise import ADD, MULTIPLY, SUBTRACT, compute
from fusec.torch_backend.lowerings.registry import aten, lowers
from fusec.torch_backend.lowerings.resampling import cubic
from fusec.torch_backend.sizes import Size

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


class _Tap(NamedTuple):
    pixel: Value
    is_inside: Value
    weight: Operand


class _Axis(NamedTuple):
    b: Builder
    size: Size
    padding: int
    corners: bool

    def _padded(self, position: Value) -> Value:
        b = self.b
        if self.padding == _REFLECTION:
            low = 0 if self.corners else -0.5
            period = b.like(position, 2 * (self.size - int(self.corners)))
            distance = b.apply("math.absf", compute(b, SUBTRACT, position, low))
            rest = b.apply("arith.remf", distance, period)
            nearer = b.apply("arith.minimumf", rest, compute(b, SUBTRACT, period, rest))
            position = compute(b, ADD, nearer, low)
        if self.padding == _ZEROS:
            return position
        return b.apply("arith.minnumf", b.apply("arith.maxnumf", position, 0), self.size - 1)

    def _tap(self, pixel: Value, weight: Operand) -> _Tap:
        b = self.b
        is_inside = b.apply(
            "arith.andi", b.compare("ge", pixel, 0), b.compare("lt", pixel, self.size)
        )
        return _Tap(b.cast(b.select(is_inside, pixel, 0), torch.int64), is_inside, weight)

    def taps(self, coordinate: Value, mode: int) -> list[_Tap]:
        """-1 and 1 are the two ends of the axis."""
        b = self.b
        half = compute(b, MULTIPLY, b.like(coordinate, self.size - int(self.corners)), 0.5)
        shift = 0 if self.corners else -0.5
        position = b.apply("math.fma", compute(b, ADD, coordinate, 1), half, shift)
        if mode != _CUBIC:
            position = self._padded(position)
        if mode == _NEAREST:
            return [self._tap(b.apply("math.roundeven", position), 1)]
        pixel = b.apply("math.floor", position)
        fraction = compute(b, SUBTRACT, position, pixel)
        if mode == _LINEAR:
            rest = compute(b, SUBTRACT, b.like(fraction, 1), fraction)
            return [self._tap(pixel, rest), self._tap(compute(b, ADD, pixel, 1), fraction)]
        return [
            self._tap(
                self._padded(compute(b, ADD, pixel, offset)),
                cubic(b, compute(b, SUBTRACT, fraction, offset), -0.75),
            )
            for offset in (-1, 0, 1, 2)
        ]


@lowers(aten.grid_sampler_2d.default)
def grid_sample(b: Builder, x: Value, grid: Value, mode: int, padding: int, corners: bool) -> Value:
    rows, columns = (
        _Axis(b, size, padding, corners).taps(
            b.widen(b.view(grid, b.shape, ["d0", "d2", "d3", entry])), mode
        )
        for size, entry in zip(x.shape[2:], "10", strict=True)
    )
    plane = [b.iota(b.shape, "d0"), b.iota(b.shape, "d1")]
    terms = []
    for row, column in itertools.product(rows, columns):
        pixels = b.widen(b.gather(x, [*plane, row.pixel, column.pixel]))
        pixels = b.select(b.apply("arith.andi", row.is_inside, column.is_inside), pixels, 0)
        weight = compute(b, MULTIPLY, b.like(pixels, row.weight), column.weight)
        terms.append(compute(b, MULTIPLY, pixels, weight))
    return functools.reduce(functools.partial(compute, b, ADD), terms)
