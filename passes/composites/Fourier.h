// The discrete Fourier transform. Complex numbers are tensors of [rows, parts, length], where part
// 0 is the real one. With one part, they are real.
#pragma once

#include "passes/composites/Expansion.h"

namespace fusec::composites {

/// `cos(2 pi turns / period + quarters pi / 2)` at each index, in f64. The angle is reduced in
/// integers, so it loses no bit, and a multiple of a right angle gives exactly 0, 1 or -1.
mlir::Value cosineOfTurns(Expansion &b, llvm::ArrayRef<Expr> sizes, const Expr &turns,
                          const Expr &period, const Expr &quarters = 0);

struct Transform {
  /// The input may be shorter, and then goes on with zeros.
  Expr length;
  /// How many results are wanted, from the first on, and how many parts of each.
  Expr kept;
  int64_t parts = 2;
  /// That of the exponent.
  int64_t sign = -1;
};

/// Without any scale.
mlir::Value fourierTransform(Expansion &b, mlir::Value x, const Transform &transform);

} // namespace fusec::composites
