// Finds that a matmul's operand is a cheap function of small integers, whichever front end wrote
// it.
#pragma once

#include "dialects/fuse/Fuse.h"

namespace fusec {

/// The element of `tensor` that an element of the operand needs. Variables are the operand's axes.
struct Access {
  mlir::Value tensor;
  Exprs index;
};

/// Integers, with how to read them and their inclusive bounds.
struct IntegerAccess : Access {
  bool isUnsigned = false;
  int64_t least = 0;
  int64_t greatest = 0;
};

/// An operand as `levels - zero`, converted to floats, and then put through `steps`. All but the
/// levels is the same throughout each block of depth.
struct Dequantization {
  /// A cast, or arithmetic with a table.
  struct Step {
    mlir::Operation *op;
    /// The operand of `op` that takes the result of the step before.
    unsigned side = 0;
    Access table;
  };

  /// Their bounds are at most 255 apart.
  IntegerAccess levels;
  /// A constant if its bounds are equal, and it may then have no tensor.
  IntegerAccess zero;
  /// The difference is exact in f32. It is rounded to this type, if there is one.
  mlir::Type rounding;
  llvm::SmallVector<Step, 2> steps;
};

/// The depth is axis `depthAxis` of `operand`.
std::optional<Dequantization> findDequantization(mlir::Value operand, unsigned depthAxis,
                                                 const Ranges &symbols);

/// The longest blocks along `axis` in which a tensor does not change, as `blockAlong` gives them.
std::optional<int64_t> blockOf(const Access &access, unsigned axis, const Ranges &domain);

/// The same element, in the tensor behind any views.
Access throughViews(Access access, const Ranges &domain);

} // namespace fusec
