// Keeps a matmul's quantised weights small: their levels and scales are laid out, once, in the
// order that the kernel streams them, and are dequantised inside it.
//
//   Before:  %w = (float(%levels) - 8) * view(%scales)                    runs once, and is stored
//            %c = fuse.contract "mk,kn->mn" %a, %w
//   After:   %p = fuse.kernel "pack_0"(%levels)                           i32 [N/32, K/8, 32]
//            %s = fuse.kernel "pack_1"(%scales)                           f32 [N/32, K/block, 32]
//            %w = (float(view(%p) >> shift & 15) - 8) * view(%s)
//            %c = fuse.contract "mk,kn->mn" %a, %w {fuse.keep_packed = array<i64: 1>}
//
// The graph still says what it said, to the bit, so any schedule can run it. PackedMatmul.h reads
// this form back for the fast ones.
#pragma once

#include "dialects/fuse/GraphBuilder.h"
#include "passes/schedule/cpu/Target.h"

namespace fusec {

/// Serves the contractions of one block.
class LevelPacker {
public:
  /// `kernelCount` numbers the kernels that pack.
  LevelPacker(const Target &target, unsigned &kernelCount)
      : target(target), kernelCount(kernelCount) {}

  /// Rewrites a contraction whose second operand uses weights alone, if that is dequantised.
  /// `order` has that operand's axes as batch..., K, N.
  bool pack(ContractOp contract, llvm::ArrayRef<int64_t> order);

private:
  struct Panels {
    int64_t width = 0;
    llvm::SmallVector<mlir::Value> tensors;
  };

  const Target &target;
  unsigned &kernelCount;
  /// For each operand and order, since contractions may share one.
  llvm::DenseMap<std::pair<mlir::Value, mlir::Attribute>, Panels> stored;
};

} // namespace fusec
