// Dot products within the 32-bit lanes of vectors, by the best instructions among `features`. With
// no features they are plain IR, which stands in for any of those instructions.
#pragma once

#include "compiler/backends/common/CodeBuilder.h"
#include "passes/schedule/cpu/Features.h"

namespace fusec {

/// The values that some bytes may have. They are signed if `low` is negative.
struct ByteRange {
  int low;
  int high;

  static constexpr ByteRange of(bool isUnsigned) {
    return isUnsigned ? ByteRange{0, UINT8_MAX} : ByteRange{INT8_MIN, INT8_MAX};
  }
};

/// Vectors of i32, with four bytes in each lane.
struct ByteWords {
  Values vectors;
  ByteRange range;
};

/// The extensions among `features` that `addByteProducts` may use.
Features byteProductFeatures(Features features);

/// Adds to each i32 sum the products of the bytes in its lane, for each vector of `a` with the same
/// one of `b`. The result is exact; narrow ranges and several vectors at once make it cheaper.
mlir::Value addByteProducts(CodeBuilder &builder, Features features, mlir::Value sums,
                            const ByteWords &a, const ByteWords &b);

/// Bytes 0 and 2 of each lane, or with `odd` 1 and 3, widened to a pair of i16.
mlir::Value bytesAsPairs(CodeBuilder &builder, mlir::Value words, bool odd, bool isUnsigned);
/// The sum of the two products of the i16 in each lane. Null if no instruction gives that.
mlir::Value multiplyPairs(CodeBuilder &builder, Features features, mlir::Value a, mlir::Value b);
/// Adds to each i32 sum the two products of the i16 in its lane.
mlir::Value addPairProducts(CodeBuilder &builder, Features features, mlir::Value sums,
                            mlir::Value a, mlir::Value b);

/// Adds to each f32 sum the two products of the bf16 in its lane. Subnormals may count as zero.
mlir::Value addBf16Products(CodeBuilder &builder, Features features, mlir::Value sums,
                            mlir::Value a, mlir::Value b);

/// Arm's matrix instruction. Each 16 bytes of `a` and of `b` are two rows of 8, and their four sums
/// get a0.b0, a0.b1, a1.b0 and a1.b1. If only one is unsigned, it must be `a`.
mlir::Value addByteMatrices(CodeBuilder &builder, Features features, mlir::Value sums,
                            mlir::Value a, bool aIsUnsigned, mlir::Value b, bool bIsUnsigned);

} // namespace fusec
