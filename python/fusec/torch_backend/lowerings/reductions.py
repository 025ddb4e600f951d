"""Sums, extremes, statistics and matrix products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from fusec.torch_backend.builder import Builder, Operand, Value, replaced, wide
from fusec.torch_backend.fallbacks import Unsupported
from fusec.torch_backend.lowerings.elementwise import ADD, MULTIPLY, compute
from fusec.torch_backend.lowerings.registry import aten, axes_of, axis_of, lowers, prims
from fusec.torch_backend.sizes import size_of

Dims: TypeAlias = int | Sequence[int] | None


def _reduce(combiner: str, b: Builder, x: Value, dim: Dims = None, _keep: bool = False) -> Value:
    axes = axes_of(x, dim)
    if combiner in ("max", "min"):
        b.require_elements(*(x.shape[axis] for axis in axes))
    return b.reshape(b.reduce(combiner, b.cast(x, b.dtype), axes), b.shape)


for _combiner, _ops in {
    "sum": (aten.sum.default, aten.sum.dim_IntList, prims.sum),
    "product": (aten.prod.default, aten.prod.dim_int, prims.prod),
    "max": (aten.amax, aten.max.default, prims.amax),
    "min": (aten.amin, aten.min.default, prims.amin),
}.items():
    lowers(*_ops)(functools.partial(_reduce, _combiner))


def _truth(combiner: str, b: Builder, x: Value, dim: Dims = None, _keep: bool = False) -> Value:
    axes = [] if dim == [] else axes_of(x, dim)
    return b.reshape(b.reduce(combiner, b.cast(x, torch.bool), axes), b.shape)


lowers(aten.any.default, aten.any.dim, aten.any.dims)(functools.partial(_truth, "max"))
lowers(aten.all.default, aten.all.dim, aten.all.dims)(functools.partial(_truth, "min"))


def _index_of(name: str, b: Builder, x: Value, dim: Dims = None, _keep: bool = False) -> Value:
    if not isinstance(dim, int) or x.rank == 0:
        x, dim = b.reshape(x, (size_of(math.prod(x.shape)),)), 0
    axis = axis_of(x, dim)
    b.require_elements(x.shape[axis])
    options = {"unsigned": True} if x.dtype == torch.uint8 else {}
    result = (torch.int64, replaced(x.shape, axis))
    return b.reshape(b.composite_all(f"arg{name}", [x], [result], axis=axis, **options)[0], b.shape)


def _extreme(name: str, b: Builder, x: Value, dim: int, _keep: bool = False) -> list[Value]:
    return [_reduce(name, b, x, dim), _index_of(name, b, x, dim)]


for _name in ("max", "min"):
    lowers(getattr(aten, f"arg{_name}"))(functools.partial(_index_of, _name))
    lowers(getattr(aten, _name).dim)(functools.partial(_extreme, _name))


def _statistic(name: str, b: Builder, x: Value, dim: Dims, **options: Any) -> Value:
    """In the wide type, so that what follows rounds once."""
    axes = axes_of(x, dim)
    x = b.cast(x, wide(b.dtype))
    kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return b.reshape(
        b.composite_all(name, [x], [(x.dtype, kept)], axes=axes, **options)[0], b.shape
    )


@lowers(aten.mean.default, aten.mean.dim)
def mean(b: Builder, x: Value, dim: Dims = None, _keep: bool = False) -> Value:
    return _statistic("mean", b, x, dim)


@lowers(aten.logsumexp.default)
def logsumexp(b: Builder, x: Value, dim: Dims, _keep: bool = False) -> Value:
    return _statistic("logsumexp", b, x, dim)


def constant(number: Operand) -> float:
    if not isinstance(number, int | float):
        raise Unsupported("one of its settings is only known at run time")
    return float(number)


@lowers(aten.linalg_vector_norm)
def norm(b: Builder, x: Value, order: Operand = 2, dim: Dims = None, _keep: bool = False) -> Value:
    order = constant(order)
    if order < 0 or order == math.inf:
        b.require_elements(*(x.shape[axis] for axis in axes_of(x, dim)))
    return _statistic("p_norm", b, x, dim, p=order)


@lowers(aten.var.correction, prims.var)
def variance(
    b: Builder, x: Value, dim: Dims = None, correction: Operand = None, keepdim: bool = False
) -> Value:
    correction = 1 if correction is None else correction
    return _statistic("variance", b, x, dim, correction=constant(correction))


def _centre(b: Builder, x: Value, dim: Dims) -> Value:
    """The mean with its axes kept. Unlike a sum over a count, it is exact for constant data."""
    axes = axes_of(x, dim)
    x = b.cast(x, wide(b.dtype))
    statistic = (x.dtype, tuple(1 if axis in axes else n for axis, n in enumerate(x.shape)))
    results = [(x.dtype, x.shape), statistic, statistic]
    return b.composite_all("layer_norm", [x], results, axes=axes, epsilon=0.0)[1]


@lowers(aten.std.correction)
def deviation(
    b: Builder, x: Value, dim: Dims = None, correction: Operand = None, keepdim: bool = False
) -> Value:
    """By way of a norm, as it may fit the type where the variance does not."""
    centred = b.apply("arith.subf", b.cast(x, wide(b.dtype)), _centre(b, x, dim))
    count = b.operand(size_of(math.prod(x.shape[axis] for axis in axes_of(x, dim))), centred.dtype)
    freedom = b.apply("arith.subf", count, 1 if correction is None else correction)
    root = b.apply("math.sqrt", b.apply("arith.maximumf", freedom, 0))
    return b.apply("arith.divf", _statistic("l2_norm", b, centred, dim), root)


def _with_mean(
    spread: Callable[..., Value], b: Builder, x: Value, dim: Dims = None, **keywords: Any
) -> list[Value]:
    return [spread(b, x, dim, **keywords), b.reshape(_centre(b, x, dim), b.shape)]


lowers(aten.var_mean.correction)(functools.partial(_with_mean, variance))
lowers(aten.std_mean.correction)(functools.partial(_with_mean, deviation))


def _softmax(name: str, b: Builder, x: Value, dim: int, _widening: Any = None) -> Value:
    return b.composite(name, b.cast(x, b.dtype), axes=axes_of(x, dim))


for _name in ("softmax", "log_softmax", "safe_softmax"):
    lowers(getattr(aten, f"_{_name}"))(functools.partial(_softmax, _name))


def _scan(combiner: str, b: Builder, x: Value, dim: int) -> Value:
    x = b.cast(x, b.dtype)
    if x.rank == 0:
        return x
    op = f"fuse.scan {b.combiner(combiner, x.dtype)}"
    return b.emit(f"{op} {b.names(x)} [{axis_of(x, dim)}] :", x.dtype, x.shape)


lowers(aten.cumsum.default)(functools.partial(_scan, "sum"))
lowers(aten.cumprod.default)(functools.partial(_scan, "product"))


def _product(equation: str, b: Builder, x: Value, y: Value) -> Value:
    return b.contract(equation, x, y)


def _scaled(b: Builder, term: Value, factor: Operand) -> Value:
    """A factor of 0 leaves the term out, even where that is NaN."""
    product = term if factor == 1 else compute(b, MULTIPLY, term, factor)
    if isinstance(factor, int | float):
        return product
    return b.select(b.compare("ne", b.operand(factor, term.dtype), 0), product, 0)


def _add_product(
    equation: str, b: Builder, z: Value, x: Value, y: Value, *, beta: Any = 1, alpha: Any = 1
) -> Value:
    terms = []
    if alpha != 0:
        terms.append(_scaled(b, b.contract(equation, b.widen(x), b.widen(y)), alpha))
    if beta != 0:
        terms.append(_scaled(b, b.cast(z, wide(b.dtype)), beta))
    if len(terms) == 2:
        return compute(b, ADD, *terms)
    return terms[0] if terms else b.operand(0, b.dtype)


for _equation, _plain, _adding in (
    ("k,k->", [aten.dot, aten.vdot], []),
    ("mk,k->m", [aten.mv], [aten.addmv]),
    ("mk,kn->mn", [aten.mm.default], [aten.addmm.default]),
    ("bmk,bkn->bmn", [aten.bmm.default], [aten.baddbmm.default]),
    ("bmk,bkn->mn", [], [aten.addbmm]),
):
    lowers(*_plain)(functools.partial(_product, _equation))
    lowers(*_adding)(functools.partial(_add_product, _equation))
