// The ops that turn floats into 8-bit levels, and the cheaper ways to the same levels.
#pragma once

#include "passes/quantization/IntegerProducts.h"

#include <optional>

namespace fusec::quantization {

/// `clamp(roundeven(real / scale) + zeroPoint, low, high)` from f32 to i8, where NaN gives 0.
struct Rounding {
  /// Recognises it from its last op.
  static std::optional<Rounding> endingIn(mlir::Operation *op);

  mlir::Value result() const { return ops.front()->getResult(0); }
  /// The zero point, if it is a constant.
  std::optional<double> knownZeroPoint() const;
  /// The level of a number that is not NaN. Requires a known zero point.
  double levelOf(double number) const;

  mlir::Value real;
  /// Positive, and far from the ends of f32's range. Any other division is part of `real`.
  float scale = 1;
  /// Null, or floats that are levels.
  mlir::Value zeroPoint;
  double low = 0;
  double high = 0;
  bool isUnsigned = false;
  /// From the result back to the op that reads `real`.
  llvm::SmallVector<mlir::Operation *> ops;
};

/// Where `real` only moves, or picks the extremes of, levels that were dequantised in the same
/// way: those steps on the integers. Otherwise null.
mlir::Value keepIntegers(const Rounding &rounding);

/// Where `real` rearranges what an elementwise op gives: the rounding before the view, so that the
/// op's kernel stores bytes in the order in which it makes them. Otherwise null.
mlir::Value roundBeforeView(const Rounding &rounding);

/// The same levels in few instructions. The scale joins that of a derived sum, which alone may
/// change a level.
mlir::Value roundCheaply(const Rounding &rounding, const ScaledSums &sums, bool fusedMultiplyAdd);
/// The same, less the zero point, and as floats.
mlir::Value roundToSteps(const Rounding &rounding, const ScaledSums &sums, bool fusedMultiplyAdd);

} // namespace fusec::quantization
