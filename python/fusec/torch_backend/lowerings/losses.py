"""The losses whose decompositions let bad targets pass, count in a narrow type or spread a NaN."""

from __future__ import annotations

import torch

from fusec.torch_backend.builder import Builder, Value, indices, replaced
from fusec.torch_backend.lowerings.elementwise import MULTIPLY, SUBTRACT, compute
from fusec.torch_backend.lowerings.registry import aten, lowers
from fusec.torch_backend.sizes import Size

NO_REDUCTION, MEAN, SUM = range(3)


def _classes(b: Builder, x: Value, target: Value) -> Value:
    return b.cast(target if x.rank > 1 else b.reshape(target, ()), torch.int64)


@lowers(aten.nll_loss_forward, aten.nll_loss2d_forward)
def negative_log_likelihood(
    b: Builder, x: Value, target: Value, weight: Value | None, reduction: int, ignored: Size
) -> list[Value]:
    axis = min(1, x.rank - 1)
    samples = replaced(x.shape, axis)
    operands = [x, b.broadcast(_classes(b, x, target), samples)]
    if weight is not None:
        operands.append(b.broadcast(weight, (x.shape[axis],)))
    loss, total = b.composite_all(
        "nll_loss",
        operands,
        [(x.dtype, samples if reduction == NO_REDUCTION else ()), (x.dtype, ())],
        ignore=ignored if isinstance(ignored, int) else b.sizes([ignored]),
        reduction=f'"{("none", "mean", "sum")[reduction]}"',
    )
    return [loss, b.operand(0, x.dtype) if reduction == NO_REDUCTION and x.rank > 1 else total]


@lowers(aten.nll_loss_backward, aten.nll_loss2d_backward)
def negative_log_likelihood_backward(
    b: Builder,
    gradient: Value,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignored: Size,
    total: Value,
) -> Value:
    classes = _classes(b, x, target)
    counts = b.compare("ne", classes, ignored)
    classes = b.select(counts, classes, 0)
    slope = b.broadcast(b.apply("arith.negf", b.widen(gradient)), classes.shape)
    if reduction == MEAN:
        slope = b.apply("arith.divf", slope, total)
    if weight is not None:
        slope = compute(b, MULTIPLY, slope, b.gather(weight, [classes]))
    axis = min(1, classes.rank)
    classes, slope = (
        b.view(value, b.shape, replaced(indices(x.rank), axis))
        for value in (classes, b.select(counts, slope, 0))
    )
    return b.select(b.compare("eq", b.iota(b.shape, f"d{axis}"), classes), slope, 0)


@lowers(aten.binary_cross_entropy)
def binary_cross_entropy(
    b: Builder, x: Value, target: Value, weight: Value | None = None, reduction: int = MEAN
) -> Value:
    x, target = b.widen(x), b.widen(b.reshape(target, x.shape))
    lowest, highest = (b.apply(op, x, target) for op in ("arith.minimumf", "arith.maximumf"))
    is_valid = b.apply("arith.andi", b.compare("ge", lowest, 0), b.compare("le", highest, 1))
    x = b.checked(x, is_valid, "inputs and targets must be between 0 and 1")
    no, yes = (
        compute(b, MULTIPLY, b.apply("arith.maximumf", logarithm, -100), share)
        for logarithm, share in (
            (b.apply("math.log1p", b.apply("arith.negf", x)), compute(b, SUBTRACT, target, 1)),
            (b.apply("math.log", x), target),
        )
    )
    losses = compute(b, SUBTRACT, no, yes)
    if weight is not None:
        losses = compute(b, MULTIPLY, losses, weight)
    axes = [] if reduction == NO_REDUCTION else list(range(x.rank))
    if reduction == MEAN:
        return b.composite_all("mean", [losses], [(losses.dtype, ())], axes=axes)[0]
    return b.reduce("sum", losses, axes)
