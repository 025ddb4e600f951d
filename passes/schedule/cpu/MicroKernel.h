// The inner kernels of matmuls. Packing, scheduling and emission all take theirs from here.
#pragma once

#include "dialects/fuse/Schedules.h"
#include "passes/schedule/cpu/Target.h"
#include "passes/stages/Stages.h"

namespace fusec {

/// As MLIR's element types. `U8` is an unsigned operand beside a signed one, in either order, and
/// `I8` stands for bytes of any signs.
enum class ElementType : uint8_t { I1, I8, U8, I16, I32, I64, F16, BF16, F32, F64 };

/// The sums that stay in registers while the depth is swept.
struct RegisterTile {
  int64_t rows;
  /// In each row.
  unsigned vectors;
};

/// Each sum of a tile gains `depthGroup` products at once. So the elements of a group of depth lie
/// together: a panel of the second operand is [K / depthGroup, columns, depthGroup], and a row of
/// the first is contiguous along K. Zeros fill the last step.
struct MicroKernel {
  enum class Form : uint8_t {
    Lanes,    ///< Each lane multiplies its own group by a group of the row.
    Pairs,    ///< The same on bytes that are widened to i16, those of the rows in advance.
    Matrices, ///< Arm's instruction for two rows by two columns.
    Tiles     ///< AMX, whose registers hold 16 rows of 16 groups.
  };

  /// What a schedule calls it.
  llvm::StringRef name;
  /// What it multiplies, and what it sums in.
  ElementType operands;
  ElementType sum;
  unsigned depthGroup = 1;
  /// A target offers it if it has these. Code that may not use them all, as on a lesser machine
  /// than the schedules are for, runs other instructions over the same layout.
  Features needs;
  Form form = Form::Lanes;

  /// These follow from the target's registers.
  unsigned lanes = 0;
  RegisterTile wideTile;
  RegisterTile narrowTile;

  /// The depth that one step of the inner loop takes.
  int64_t depthStep() const { return int64_t{depthGroup} * (form == Form::Tiles ? 16 : 1); }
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
