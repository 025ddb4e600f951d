"""`interpolate` and its gradients, one axis at a time.

Which pixels a result takes depends on how its position rounds, and a pixel with the weight 0 still
passes on its NaN. So positions are worked out in eager's types and order, with eager's shortcuts.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._sympy.functions import FloorDiv

from fusec.torch_backend.builder import Builder, Value, indices, replaced, wide
from fusec.torch_backend.lowerings.elementwise import ADD, MULTIPLY, SUBTRACT, compute
from fusec.torch_backend.lowerings.registry import aten, lowers
from fusec.torch_backend.sizes import Size, at_least_zero, size_of, symbols_of

# Up to this height plus width of a result, eager takes its kernel for channels-last images.
_SMALL_IMAGE = 128


def _triangle(b: Builder, distance: Value) -> Value:
    height = compute(b, SUBTRACT, b.like(distance, 1), b.apply("math.absf", distance))
    return b.apply("arith.maximumf", height, 0)


def cubic(b: Builder, distance: Value, a: float = -0.5) -> Value:
    """Keys' filter, over four pixels."""
    distance = b.apply("math.absf", distance)

    def polynomial(*coefficients: float) -> Value:
        total = b.like(distance, coefficients[0])
        for coefficient in coefficients[1:]:
            total = compute(b, ADD, compute(b, MULTIPLY, total, distance), coefficient)
        return total

    far = polynomial(a, -5 * a, 8 * a, -4 * a)
    far = b.select(b.compare("ge", distance, 2), b.like(far, 0), far)
    return b.select(b.compare("lt", distance, 1), polynomial(a + 2, -a - 3, 0, 1), far)


def _lanczos(b: Builder, distance: Value) -> Value:
    angles = [compute(b, MULTIPLY, distance, math.pi / lobes) for lobes in (1, 3)]
    height = compute(
        b, MULTIPLY, *(b.apply("arith.divf", b.apply("math.sin", t), t) for t in angles)
    )
    height = b.select(b.compare("ne", distance, 0), height, 1)
    return b.select(b.compare("lt", b.apply("math.absf", distance), 3), height, 0)


# By how many pixels each spans.
_WINDOWS: dict[int, Callable[[Builder, Value], Value]] = {2: _triangle, 4: cubic, 6: _lanczos}


class _Taps(NamedTuple):
    """A row for each place of the result along one axis, and a column for each pixel in it."""

    pixel: Value
    weight: Value | None = None
    is_used: Value | None = None


class _Axis:
    """One whose `size` pixels become `count`."""

    def __init__(self, b: Builder, axis: int, size: Size, count: Size, scale: float | None) -> None:
        self.b, self.axis, self.size, self.count = b, axis, size, count
        self.scale = scale if scale and scale > 0 else None

    def grows_by(self, factor: int) -> Value:
        return self.b.compare("eq", self.b.operand(self.count, torch.int64), self.size * factor)

    def step(self, dtype: torch.dtype, corners: bool = False) -> Value:
        """From one place of the result to the next, in pixels."""
        b = self.b
        if self.scale and not corners:
            return b.operand(1 / self.scale, dtype)
        gaps = b.operand(self.count - int(corners), dtype)
        step = b.apply("arith.divf", b.operand(self.size - int(corners), dtype), gaps)
        return b.select(b.compare("gt", gaps, 0), step, 0)

    def table(self, index: str, width: Size = 1, dtype: torch.dtype = torch.int64) -> Value:
        return self.b.cast(self.b.iota((self.count, width), index), dtype)

    def position(self, dtype: torch.dtype, corners: bool = False, width: Size = 1) -> Value:
        b, places, step = self.b, self.table("d0", width, dtype), self.step(dtype, corners)
        if corners:
            return compute(b, MULTIPLY, places, step)
        return b.apply("math.fma", compute(b, ADD, places, 0.5), step, -0.5)

    def inside(self, index: Value) -> Value:
        return self.b.apply("arith.minsi", self.b.apply("arith.maxsi", index, 0), self.size - 1)

    def pixel_at(self, position: Value) -> Value:
        floor = self.b.apply("math.floor", self.b.cast(position, torch.float32))
        return self.b.apply("arith.minsi", self.b.cast(floor, torch.int64), self.size - 1)

    def nearest(self, is_exact: bool, is_simple: Value) -> _Taps:
        """Eager's simple kernel works in float32, and has shortcuts. The other has not."""
        b, dtype = self.b, torch.promote_types(self.b.dtype, torch.float32)
        for factor in (1, 2, 4, 8):
            if self.count == self.size * factor and self.scale in (None, factor):
                return _Taps(self.table(f"d0 floordiv {factor}"))
        places, step = self.table("d0", dtype=torch.float32), self.step(torch.float32)
        if is_exact:
            simple = self.pixel_at(compute(b, MULTIPLY, compute(b, ADD, places, 0.5), step))
            position = b.apply("arith.maximumf", self.position(dtype), 0)
            general = compute(b, ADD, b.cast(position, torch.float64), 0.5)
        else:
            simple = self.pixel_at(compute(b, MULTIPLY, places, step))
            for factor in (1, 2):
                simple = b.select(
                    self.grows_by(factor), self.table(f"d0 floordiv {factor}"), simple
                )
            general = compute(b, MULTIPLY, b.cast(places, dtype), self.step(dtype))
        return _Taps(b.select(is_simple, simple, self.pixel_at(general)))

    def neighbours(self, dtype: torch.dtype, corners: bool, width: int) -> _Taps:
        b, position = self.b, self.position(dtype, corners, width)
        if width == 2:
            position = b.apply("arith.maximumf", position, 0)
        pixel = self.pixel_at(position)
        fraction = b.apply("arith.maximumf", compute(b, SUBTRACT, position, pixel), 0)
        fraction = b.apply("arith.minimumf", fraction, 1)
        offset = self.table(f"d1 - {width // 2 - 1}", width)
        if width == 2:
            rest = compute(b, SUBTRACT, b.like(fraction, 1), fraction)
            weight = b.select(b.compare("eq", offset, 0), rest, fraction)
        else:
            weight = cubic(b, compute(b, SUBTRACT, fraction, offset), -0.75)
        return _Taps(self.inside(compute(b, ADD, pixel, offset)), weight)

    def antialiased(self, dtype: torch.dtype, corners: bool, width: int) -> _Taps:
        """The filter is stretched over all pixels that fall into one place."""
        b, step = self.b, self.step(dtype, corners)
        if self.scale and not corners:
            longest: Size = math.ceil(1 / self.scale)
        else:
            gaps = at_least_zero(self.count - int(corners) - 1) + 1
            longest = size_of(FloorDiv(self.size - 1, gaps) + 1)
        columns = size_of(width * longest + 1)
        stretch = b.apply("arith.maximumf", step, 1)
        centre = compute(b, MULTIPLY, compute(b, ADD, self.table("d0", columns, dtype), 0.5), step)

        def edge(side: float) -> Value:
            reach = compute(b, ADD, centre, compute(b, MULTIPLY, stretch, side * width / 2))
            return b.cast(compute(b, ADD, b.cast(reach, torch.float64), 0.5), torch.int64)

        index = compute(b, ADD, b.apply("arith.maxsi", edge(-1), 0), self.table("d1", columns))
        is_used = b.compare("lt", index, b.apply("arith.minsi", edge(1), self.size))
        distance = compute(b, ADD, compute(b, SUBTRACT, b.cast(index, dtype), centre), 0.5)
        distance = compute(b, MULTIPLY, distance, b.apply("arith.divf", b.like(step, 1), stretch))
        weight = b.select(is_used, _WINDOWS[width](b, distance), 0)
        total = b.view(b.reduce("sum", weight, [1]), weight.shape, ["d0"])
        weight = b.select(b.compare("ne", total, 0), b.apply("arith.divf", weight, total), weight)
        return _Taps(self.inside(index), weight, is_used)

    def unless(self, is_kept: Value, taps: _Taps) -> _Taps:
        """Where the axis keeps its size, each pixel may keep its value, whatever the scale."""
        if not symbols_of(self.size, self.count) and self.size != self.count:
            return taps
        b, width = self.b, taps.pixel.shape[1]
        is_first = b.compare("eq", self.table("d1", width), 0)
        return _Taps(
            b.select(is_kept, self.table("d0", width), taps.pixel),
            taps.weight and b.select(is_kept, b.like(taps.weight, is_first), taps.weight),
            taps.is_used and b.select(is_kept, is_first, taps.is_used),
        )

    def _place(self, image: Value, taps: _Taps) -> list[Value]:
        """Of each term in the image. The terms of one result lie along a last axis."""
        shape = (*replaced(image.shape, self.axis, self.count), taps.pixel.shape[1])
        place = [self.b.iota(shape, variable) for variable in indices(image.rank)]
        place[self.axis] = self._spread(taps.pixel, place[0])
        return place

    def _spread(self, table: Value, terms: Value) -> Value:
        return self.b.view(table, terms.shape, [f"d{self.axis}", f"d{terms.rank - 1}"])

    def _weighed(self, terms: Value, taps: _Taps) -> Value:
        b = self.b
        if taps.weight:
            weight = self._spread(taps.weight, terms)
            terms = compute(b, MULTIPLY, b.cast(terms, weight.dtype), weight)
        return b.select(self._spread(taps.is_used, terms), terms, 0) if taps.is_used else terms

    def resample(self, x: Value, taps: _Taps) -> Value:
        terms = self._weighed(self.b.gather(x, self._place(x, taps)), taps)
        return self.b.reduce("sum", terms, [x.rank])

    def resample_bytes(self, x: Value, taps: _Taps, weight: Value) -> Value:
        """With weights of 16 bits, scaled as far as the greatest allows, and rounded to bytes."""
        b, width = self.b, weight.shape[1]
        peak = weight
        if taps.is_used is None:
            # Taps beyond the border are the border's pixel, and are added up before they round.
            shape = (self.count, width, width)
            own, other = (b.view(taps.pixel, shape, ["d0", column]) for column in ("d1", "d2"))
            is_earlier = b.compare("le", b.iota(shape, "d2"), b.iota(shape, "d1"))
            counts = b.apply("arith.andi", b.compare("eq", own, other), is_earlier)
            peak = b.reduce("sum", b.select(counts, b.view(weight, shape, ["d0", "d2"]), 0), [2])
            following = b.view(taps.pixel, weight.shape, ["d0", f"min(d1 + 1, {width - 1})"])
            is_last = b.compare("eq", self.table("d1", width), width - 1)
            ends = b.apply("arith.ori", b.compare("ne", following, taps.pixel), is_last)
            weight = b.select(ends, peak, 0)
        units = b.apply("arith.shli", b.operand(2, torch.int64, (22,)), b.iota((22,), "d0"))
        peaks = compute(b, MULTIPLY, b.cast(units, peak.dtype), b.reduce("max", peak, [0, 1]))
        bits = b.reduce("sum", b.cast(b.compare("lt", peaks, 2**15 - 0.5), torch.int32), [0])
        unit = b.apply("arith.shli", b.like(bits, 1), bits)
        weight = b.cast(b.apply("math.round", compute(b, MULTIPLY, weight, unit)), torch.int32)
        total = self.resample(x, taps._replace(weight=weight))
        total = b.apply(
            "arith.shrsi", compute(b, ADD, total, b.apply("arith.shrsi", unit, 1)), bits
        )
        return b.cast(b.apply("arith.minsi", b.apply("arith.maxsi", total, 0), 255), torch.uint8)

    def distribute(self, gradient: Value, taps: _Taps) -> Value:
        b = self.b
        zeros = b.operand(0, gradient.dtype, replaced(gradient.shape, self.axis, self.size))
        place = self._place(zeros, taps)
        terms = b.view(gradient, place[0].shape, indices(gradient.rank))
        return b.scatter(zeros, place, self._weighed(terms, taps), "sum")


def _axes(b: Builder, sizes: Sequence[Size], counts: Sequence[Size], scales: Any) -> list[_Axis]:
    scales = [*scales, None, None, None]
    return [_Axis(b, i, sizes[i], counts[i], scales[i - 2]) for i in range(2, len(sizes))]


def _takes_simple_kernel(b: Builder, x: Any) -> Value:
    example = x.node.meta["val"]
    if example.device.type != "cpu" or x.rank == 3:
        return b.operand(False, torch.bool)
    order = [axis for axis in b.symbols.dense_order(example) or () if x.shape[axis] != 1]
    is_last = order == [axis for axis in (0, *range(2, x.rank), 1) if x.shape[axis] != 1]
    is_simple = b.compare("gt", b.operand(x.shape[1] if is_last else 0, torch.int64), 3)
    if x.rank == 5:
        return is_simple
    outline = b.operand(size_of(sum(b.shape[2:])), torch.int64)
    return b.apply("arith.ori", is_simple, b.compare("le", outline, _SMALL_IMAGE))


def _nearest(is_exact: bool, b: Builder, x: Value, _counts: Any, *scales: Any) -> Value:
    is_simple = _takes_simple_kernel(b, x)
    place = [b.iota(b.shape, "d0"), b.iota(b.shape, "d1")]
    for axis in _axes(b, x.shape, b.shape, scales):
        place.append(
            b.view(axis.nearest(is_exact, is_simple).pixel, b.shape, [f"d{axis.axis}", "0"])
        )
    return b.gather(x, place)


def _nearest_backward(
    is_exact: bool, b: Builder, gradient: Value, _counts: Any, _sizes: Any, *scales: Any
) -> Value:
    is_simple = b.operand(b.result.device.type == "cpu", torch.bool)
    gradient = b.widen(gradient)
    for axis in _axes(b, b.shape, gradient.shape, scales):
        gradient = axis.distribute(gradient, axis.nearest(is_exact, is_simple))
    return gradient


class _Filter(NamedTuple):
    width: int
    antialias: bool = False

    def taps(self, axis: _Axis, dtype: torch.dtype, corners: bool) -> _Taps:
        make = axis.antialiased if self.antialias else axis.neighbours
        return make(wide(dtype) if dtype.is_floating_point else torch.float64, corners, self.width)

    def forward(self, b: Builder, x: Value, _counts: Any, corners: bool, *scales: Any) -> Value:
        for axis in reversed(_axes(b, x.shape, b.shape, scales)):
            taps = self.taps(axis, x.dtype, corners)
            if self.width == 2 or self.antialias or x.dtype == torch.uint8:
                taps = axis.unless(axis.grows_by(1), taps)
            if x.dtype == torch.uint8 and taps.weight:
                x = axis.resample_bytes(x, taps, taps.weight)
            else:
                x = axis.resample(x, taps)
        return x

    def backward(
        self, b: Builder, gradient: Value, _counts: Any, _sizes: Any, corners: bool, *scales: Any
    ) -> Value:
        """Eager's shortcuts are others here than in the forward pass."""
        gradient, axes = b.widen(gradient), _axes(b, b.shape, gradient.shape, scales)
        for axis in axes:
            taps = self.taps(axis, gradient.dtype, corners)
            if not self.antialias:
                kept = [other.grows_by(1) for other in ([axis] if self.width == 2 else axes)]
                taps = axis.unless(b.apply("arith.andi", kept[0], kept[-1]), taps)
            gradient = axis.distribute(gradient, taps)
        return gradient


_FILTERS = {
    "upsample_linear1d": _Filter(2),
    "upsample_bilinear2d": _Filter(2),
    "upsample_trilinear3d": _Filter(2),
    "upsample_bicubic2d": _Filter(4),
    "_upsample_bilinear2d_aa": _Filter(2, antialias=True),
    "_upsample_bicubic2d_aa": _Filter(4, antialias=True),
}
# PyTorch 2.10 lacks it.
if hasattr(aten, "_upsample_lanczos2d_aa"):
    _FILTERS["_upsample_lanczos2d_aa"] = _Filter(6, antialias=True)
_IS_EXACT = {
    f"{name}{rank}d": is_exact
    for name, is_exact in (("upsample_nearest", False), ("_upsample_nearest_exact", True))
    for rank in (1, 2, 3)
}
RESAMPLINGS = [getattr(aten, name) for name in (*_FILTERS, *_IS_EXACT)]

for _name, _filter in _FILTERS.items():
    lowers(getattr(aten, _name).default)(_filter.forward)
    lowers(getattr(aten, f"{_name}_backward").default)(_filter.backward)
for _name, _is_exact in _IS_EXACT.items():
    lowers(getattr(aten, _name).default)(functools.partial(_nearest, _is_exact))
    lowers(getattr(aten, f"{_name}_backward").default)(
        functools.partial(_nearest_backward, _is_exact)
    )
