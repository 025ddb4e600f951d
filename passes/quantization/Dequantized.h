// Recognises a tensor as 8-bit integers in disguise: `(levels - zeroPoint) * scales`, seen through
// views and through padding with zeros.
#pragma once

#include "dialects/fuse/GraphBuilder.h"

#include <optional>

namespace fusec::quantization {

/// A tensor that repeats a smaller one: element `i` is `source[map(i)]`.
struct Spread {
  mlir::Value source;
  Exprs map;

  /// Looks through a view, if `value` is one.
  static Spread of(mlir::Value value);
  bool variesAlong(unsigned axis) const;
  /// The same elements where variable `i` of the map is `index[i]`, as a tensor of `sizes`.
  mlir::Value build(GraphBuilder &builder, llvm::ArrayRef<Expr> sizes,
                    llvm::ArrayRef<Expr> index) const;
  bool operator==(const Spread &) const = default;
};

struct Scale {
  Spread factor;
  bool divides = false;
  bool operator==(const Scale &) const = default;
};

struct Dequantized {
  /// Of i8, with the tensor's sizes. Padding holds the zero point.
  mlir::Value levels;
  bool isUnsigned = false;
  /// Of i32, and absent where it is known to be 0.
  std::optional<Spread> zeroPoint;
  /// Whether the zero point is known to be one of the levels.
  bool zeroPointFits = true;
  /// None for a tensor of integers.
  llvm::SmallVector<Scale, 1> scales;

  /// Whether the zero point or a scale does.
  bool variesAlong(unsigned axis) const;
  /// A bound on `|levels - zeroPoint|`. Requires `zeroPointFits`.
  int64_t largestStep() const;
};

/// Builds the levels at the builder's place, and may leave dead ops there. With `flipsSign` they
/// are read with the other sign: the top bit is flipped where they are made, and the zero point
/// moves by 128.
std::optional<Dequantized> matchDequantized(GraphBuilder &builder, mlir::Value value,
                                            bool flipsSign = false);

/// Whether each element, of wide integers or floats, is known to be a value of u8, or of i8.
bool holdsLevels(mlir::Value value, bool isUnsigned);

/// Lets those that widen an integer whose flipped form exists read that, so only one is stored.
void shareFlippedLevels(mlir::Block &block);

/// The one value of a constant or of a view of one, as a number. Integers are read as signed.
std::optional<double> uniformValue(mlir::Value value);

/// Whether `view` has each element of its source exactly once.
bool isPermutation(ViewOp view);

} // namespace fusec::quantization
