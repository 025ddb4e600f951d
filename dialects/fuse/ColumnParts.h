#pragma once

#include "dialects/expr/Expr.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace fusec {

/// On a `fuse.contract`, as `array<i64: count, width>`: its last axis holds so many parts, such as
/// the gates of a recurrent cell, which take turns in short runs. The sums for one position of all
/// parts are then near each other, and one epilogue may read them all. It changes no result.
constexpr llvm::StringLiteral kColumnPartsAttr = "fuse.column_parts";

struct ColumnParts {
  static constexpr int64_t kRun = 16;
  static constexpr int64_t kMostParts = 4;
  int64_t count;
  int64_t width;

  /// The columns that hold one run of each part.
  int64_t round() const { return count * kRun; }
  /// The last runs are filled up.
  int64_t columns() const { return llvm::divideCeilSigned(width, kRun) * round(); }
  Expr columnOf(const Expr &part, const Expr &position) const {
    return floorDiv(position, kRun) * round() + part * kRun + mod(position, kRun);
  }

  static std::optional<ColumnParts> of(mlir::Operation *contract) {
    auto numbers = contract->getAttrOfType<mlir::DenseI64ArrayAttr>(kColumnPartsAttr);
    if (!numbers || numbers.size() != 2)
      return std::nullopt;
    return ColumnParts{numbers[0], numbers[1]};
  }
};

} // namespace fusec
