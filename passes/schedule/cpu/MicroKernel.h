// The inner kernels of matmuls. Packing, scheduling and emission all take theirs from here.
#pragma once

#include "dialects/fuse/Schedules.h"
#include "passes/schedule/cpu/Target.h"
#include "passes/stages/Stages.h"

namespace fusec {

/// As MLIR's element types, but for the sign of an integer that is widened.
enum class ElementType : uint8_t { I1, I8, U8, I16, I32, I64, F16, BF16, F32, F64 };

/// The sums that stay in registers while the depth is swept.
struct RegisterTile {
  int64_t rows;
  /// In each row.
  unsigned vectors;
};

/// One step adds `depthGroup` products to each sum of a tile. So the elements of a group of depth
/// lie together: a panel of the second operand is [K / depthGroup, columns, depthGroup], and a row
/// of the first is contiguous along K. Zeros fill the last group.
struct MicroKernel {
  /// What a schedule calls it.
  llvm::StringRef name;
  /// What it multiplies, in either order, and what it sums in.
  ElementType lhs;
  ElementType rhs;
  ElementType sum;
  unsigned depthGroup = 1;
  /// A target offers it if it has these. Code that may not use them all, as on a lesser machine
  /// than the schedules are for, runs portable code over the same layout.
  Features needs;
  /// The LLVM intrinsic `(sums, lhs, rhs) -> sums` for one vector of sums. Without one, the
  /// portable code is the only code.
  llvm::StringRef intrinsic;

  /// These follow from the target's registers.
  unsigned lanes = 0;
  RegisterTile wideTile;
  RegisterTile narrowTile;

  /// The tile for a result with so many columns. A packed panel is as wide.
  RegisterTile tileFor(const Expr &columns) const;
  /// The node whose values it multiplies for operand `side` of a kernel's contraction.
  NodeId operandIn(const StagedKernel &kernel, unsigned side) const;
  /// If the groups of an operand can be read where they lie, the length of its runs along K.
  std::optional<Expr> runInPlace(const StagedKernel &kernel, NodeId operand) const;
};

/// The best that the target offers for the op's types. Without one for narrow operands, they are
/// widened to the accumulator's type as they are packed.
MicroKernel selectMicroKernel(const Target &target, ContractOp contract);
/// The same for a kernel's contraction.
MicroKernel selectMicroKernel(const Target &target, const StagedKernel &kernel);
/// The one that a schedule names, with the schedule's lanes and tile.
MicroKernel microKernelOf(CpuMatmulAttr schedule);

} // namespace fusec
