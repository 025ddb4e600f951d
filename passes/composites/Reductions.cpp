// Statistics, softmax and the normalisations. Whatever is the same along a row is computed once per
// row, so that the passes over its elements only multiply and add.
#include "passes/composites/Expansion.h"

#include <cmath>
#include <limits>

using namespace mlir;

namespace fusec::composites {
namespace {

/// A tensor, by default the first operand, seen as rows: a row is what the reduced axes span.
class Rows {
public:
  Rows(Expansion &b, Value x, ArrayRef<int64_t> axes) : b(b), axes(axes), sizes(sizesOf(x)) {
    for (auto [axis, size] : llvm::enumerate(sizes))
      if (llvm::is_contained(axes, static_cast<int64_t>(axis)))
        length = length * size;
      else
        rowIndex.push_back(Expr::variable(axis));
  }
  explicit Rows(Expansion &b) : Rows(b, b.operand(0), b.axes()) {}

  Value sum(Value x) { return b.reduce(Combiner::Sum, x, axes); }
  Value max(Value x) { return b.reduce(Combiner::Max, x, axes); }

  /// The sum over `length - correction`.
  Value mean(Value x, double correction = 0) {
    Value total = sum(x);
    if (std::optional<int64_t> count = length.asConstant())
      return b.divide(total, std::max(static_cast<double>(*count) - correction, 0.0));
    Value count = b.convert(b.iota({}, length), elementTypeOf(x));
    if (correction != 0)
      count = b.maximum(b.subtract(count, correction), 0.0);
    return b.divide(total, b.broadcast(count, sizesOf(total)));
  }

  /// The mean from which to measure deviations. Where a row's elements lie near its first, their
  /// distances from that sum with less error than they do, and with none if all are equal.
  Value center(Value x) {
    Value origin = first(x);
    Value plain = mean(x);
    Value offset = mean(b.subtract(x, spread(origin)));
    Value isNear =
        b.less(b.make<math::AbsFOp>(offset), b.multiply(b.make<math::AbsFOp>(origin), 0.5));
    return b.select(isNear, b.add(origin, offset), plain);
  }

  /// Repeats each row's value along the row.
  Value spread(Value perRow) { return b.view(perRow, sizes, rowIndex); }

  /// Puts the reduced axes back, with size 1.
  Value keepAxes(Value perRow) {
    Exprs kept = sizes;
    for (int64_t axis : axes)
      kept[axis] = 1;
    return b.view(perRow, kept, rowIndex);
  }

private:
  /// Each row's first element, or 0 if it is empty.
  Value first(Value x) {
    Ranges ranges = rangesAround(b.getInsertionBlock()->getParentOp());
    Exprs none(sizes.size());
    Exprs spare = none;
    Exprs kept;
    Exprs map;
    for (auto [axis, size] : llvm::enumerate(sizes)) {
      bool isReduced = llvm::is_contained(axes, static_cast<int64_t>(axis));
      map.push_back(isReduced ? 0 : Expr::variable(kept.size()));
      if (!isReduced)
        kept.push_back(size);
      else if (!ranges.provesNonNegative(size - 1))
        spare[axis] = 1;
    }
    return b.view(padWith(b, x, none, spare, b.constant(b.getZeroAttr(elementTypeOf(x)))), kept,
                  map);
  }

  Expansion &b;
  Axes axes;
  Exprs sizes;
  Exprs rowIndex;
  Expr length = 1;
};

Values softmax(Expansion &b) {
  Value x = b.wideOperand(0);
  Rows rows(b);
  Value weights = b.make<math::ExpOp>(b.subtract(x, rows.spread(rows.max(x))));
  return {b.narrow(b.multiply(weights, rows.spread(b.divide(1.0, rows.sum(weights)))))};
}

/// `log(sum(exp(shifted)))`, with the peak's term of 1 kept out of the sum.
Value logOfTotalNearOne(Expansion &b, Rows &rows, Value shifted) {
  Value isPeak = b.equal(shifted, 0.0);
  Value zero = b.constantLike(shifted, 0);
  Value otherPeaks = b.subtract(rows.sum(b.select(isPeak, 1.0, zero)), 1.0);
  Value rest = rows.sum(b.select(isPeak, zero, b.make<math::ExpOp>(shifted)));
  return b.make<math::Log1pOp>(b.add(otherPeaks, rest));
}

Values logSoftmax(Expansion &b) {
  Value x = b.wideOperand(0);
  Rows rows(b);
  Value shifted = b.subtract(x, rows.spread(rows.max(x)));
  Value logTotal = b.flag("precise_peak")
                       ? logOfTotalNearOne(b, rows, shifted)
                       : b.make<math::LogOp>(rows.sum(b.make<math::ExpOp>(shifted)));
  return {b.narrow(b.subtract(shifted, rows.spread(logTotal)))};
}

Values logSumExp(Expansion &b) {
  Value x = b.wideOperand(0);
  Rows rows(b);
  Value peak = rows.max(x);
  // Shifting by an infinite peak would turn an infinite result into NaN.
  Value isInfinite = b.equal(b.make<math::AbsFOp>(peak), std::numeric_limits<double>::infinity());
  Value shift = b.select(isInfinite, 0.0, peak);
  Value total = rows.sum(b.make<math::ExpOp>(b.subtract(x, rows.spread(shift))));
  return {b.narrow(b.add(b.make<math::LogOp>(total), shift))};
}

/// Perhaps after views and casts.
bool isSubtracted(Value value) {
  return llvm::any_of(value.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (isa<ViewOp, arith::ExtFOp, arith::TruncFOp>(user))
      return isSubtracted(user->getResult(0));
    return isa<arith::SubFOp>(user) && use.getOperandNumber() == 1;
  });
}

Values mean(Expansion &b) {
  Value x = b.wideOperand(0);
  Rows rows(b);
  return {b.narrow(isSubtracted(b.result(0)) ? rows.center(x) : rows.mean(x))};
}

Values variance(Expansion &b) {
  Value x = b.wideOperand(0);
  Rows rows(b);
  Value centered = b.subtract(x, rows.spread(rows.center(x)));
  double correction = b.number("correction", 0);
  Value plain = rows.mean(b.multiply(centered, centered), correction);
  if (elementTypeOf(b.operand(0)).isF16())
    return {b.narrow(plain)};
  // The sum of the squares may overflow where their mean does not.
  Value scaled = rows.mean(b.multiply(b.multiply(centered, 0x1p-64), centered), correction);
  return {b.narrow(b.select(b.equal(plain, std::numeric_limits<double>::infinity()),
                            b.multiply(scaled, 0x1p64), plain))};
}

/// Where the squares overflow or vanish, a power of two brings them into range.
Value rootOfSquares(Expansion &b, Rows &rows, Value x) {
  Value plain = rows.sum(b.multiply(x, x));
  if (elementTypeOf(b.operand(0)).isF16())
    return b.make<math::SqrtOp>(plain);
  bool isDouble = elementTypeOf(x).isF64();
  double step = isDouble ? 0x1p600 : 0x1p90;
  Value scale =
      b.select(b.less(plain, isDouble ? 0x1p-512 : 0x1p-64), step, b.constantLike(plain, 1));
  scale = b.select(b.equal(plain, std::numeric_limits<double>::infinity()), 1 / step, scale);
  Value scaled = b.multiply(x, rows.spread(scale));
  return b.divide(b.make<math::SqrtOp>(rows.sum(b.multiply(scaled, scaled))), scale);
}

Values l2Norm(Expansion &b) {
  Value x = b.wideOperand(0);
  return {b.narrow(normAlong(b, x, b.axes(), 2))};
}

Values pNorm(Expansion &b) {
  Value x = b.wideOperand(0);
  Axes axes = b.axes();
  return {b.narrow(normAlong(b, x, axes, b.number("p")))};
}

Value inverseDeviation(Expansion &b, Value variance) {
  return b.make<math::RsqrtOp>(b.add(variance, b.number("epsilon")));
}

/// Multiplies by operand `first` and adds the next, as far as they are there.
Value scaleAndShift(Expansion &b, Value x, size_t first) {
  if (b.operandCount() > first)
    x = b.multiply(x, b.wideOperand(first));
  if (b.operandCount() > first + 1)
    x = b.add(x, b.wideOperand(first + 1));
  return b.narrow(x);
}

Values layerNorm(Expansion &b) {
  Value x = b.wideOperand(0);
  Rows rows(b);
  Value mean = rows.center(x);
  Value centered = b.subtract(x, rows.spread(mean));
  Value inverse = inverseDeviation(b, rows.mean(b.multiply(centered, centered)));
  Value y = scaleAndShift(b, b.multiply(centered, rows.spread(inverse)), 1);
  if (b.resultCount() == 3)
    return {y, rows.keepAxes(mean), rows.keepAxes(inverse)};
  return {y};
}

Values rmsNorm(Expansion &b) {
  Value x = b.wideOperand(0);
  Rows rows(b);
  Value inverse = inverseDeviation(b, rows.mean(b.multiply(x, x)));
  Value y = scaleAndShift(b, b.multiply(x, rows.spread(inverse)), 1);
  if (b.resultCount() == 2)
    return {y, rows.keepAxes(inverse)};
  return {y};
}

Values batchNorm(Expansion &b) {
  Value x = b.wideOperand(0);
  Value centered = b.subtract(x, b.wideOperand(1));
  // The root is taken before broadcasting: once per channel.
  Value inverse = inverseDeviation(b, b.wideOperandAsGiven(2));
  return {scaleAndShift(b, b.multiply(centered, b.broadcast(inverse, sizesOf(x))), 3)};
}

template <Combiner Signed, Combiner Unsigned>
Values indexOfExtreme(Expansion &b) {
  Value x = b.operand(0);
  int64_t axis = b.axis();
  bool isFloat = isa<FloatType>(elementTypeOf(x));
  bool isUnsigned = !isFloat && (b.flag("unsigned") || elementTypeOf(x).isInteger(1));
  Value extreme = Rows(b, x, axis).spread(b.reduce(isUnsigned ? Unsigned : Signed, x, axis));

  Value isExtreme;
  if (isFloat) {
    // With a NaN in the row the extreme is NaN, which equals nothing.
    Value isNan = b.make<arith::CmpFOp>(arith::CmpFPredicate::UNO, x, x);
    isExtreme = b.make<arith::OrIOp>(b.equal(x, extreme), isNan);
  } else {
    isExtreme = b.make<arith::CmpIOp>(arith::CmpIPredicate::eq, x, extreme);
  }
  Combiner pick = b.flag("last") ? Combiner::Max : Combiner::Min;
  Exprs sizes = sizesOf(x);
  Value index = b.iota(sizes, Expr::variable(axis));
  Value never = b.constant(identityOf(pick, b.getI64Type()), sizes);
  return {b.reduce(pick, b.select(isExtreme, index, never), axis)};
}

constexpr Composite kComposites[] = {
    {"argmax", 1, 1, indexOfExtreme<Combiner::Max, Combiner::UnsignedMax>},
    {"argmin", 1, 1, indexOfExtreme<Combiner::Min, Combiner::UnsignedMin>},
    {"batch_norm", 3, 5, batchNorm},
    {"l2_norm", 1, 1, l2Norm},
    {"layer_norm", 1, 3, layerNorm},
    {"log_softmax", 1, 1, logSoftmax},
    {"logsumexp", 1, 1, logSumExp},
    {"mean", 1, 1, mean},
    {"p_norm", 1, 1, pNorm},
    {"rms_norm", 1, 2, rmsNorm},
    {"softmax", 1, 1, softmax},
    {"variance", 1, 1, variance},
};

} // namespace

Value normAlong(Expansion &b, Value x, ArrayRef<int64_t> axes, double p) {
  Rows rows(b, x, axes);
  if (p == 2)
    return rootOfSquares(b, rows, x);
  Value magnitudes = b.make<math::AbsFOp>(x);
  if (p == 0)
    return rows.sum(b.convert(b.convert(magnitudes, b.getI1Type()), elementTypeOf(x)));
  if (p == 1)
    return rows.sum(magnitudes);
  Value extreme = b.reduce(p > 0 ? Combiner::Max : Combiner::Min, magnitudes, axes);
  if (std::isinf(p))
    return extreme;

  // In units of the term that counts most, no power overflows.
  Value isUnit = b.make<arith::AndIOp>(b.less(0.0, extreme),
                                       b.less(extreme, std::numeric_limits<double>::infinity()));
  Value unit = b.select(isUnit, extreme, 1.0);
  auto raise = [&](Value base, double exponent) {
    return b.call("pow", {base, b.constantLike(base, exponent)}, base.getType()).front();
  };
  Value total = rows.sum(raise(b.divide(magnitudes, rows.spread(unit)), p));
  return b.multiply(raise(total, 1 / p), unit);
}

ArrayRef<Composite> reductionComposites() { return kComposites; }

} // namespace fusec::composites
