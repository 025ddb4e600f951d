// The schedules of a matmul over packed levels, and the tasks and memory that follow from one.
#pragma once

#include "dialects/fuse/Schedules.h"
#include "passes/schedule/common/Needs.h"
#include "passes/schedule/cpu/PackedMatmul.h"

namespace fusec {

/// What a schedule's `micro` says of its products.
constexpr llvm::StringLiteral kFloatProducts = "f32";
constexpr llvm::StringLiteral kByteProducts = "bytes";

/// Guarded variants, which may leave the largest sizes to the schedules of any matmul. There are
/// none for another kind of kernel.
llvm::SmallVector<ScheduleAttr>
schedulePackedMatmul(const StagedKernel &kernel, const Target &target, mlir::MLIRContext *context);

/// The first operand is copied into tiles, so that the kernel reads it through one pointer. With
/// `keep` a first phase does that for all tasks; otherwise each thread does it in its scratch.
///
/// A tile has a record for each step of depth: [tileRows, step] elements, and for bytes then a
/// `RowField` of 32 bits for each row. Only the first record of a block has those filled in.
struct PackedLayout {
  enum class RowField : uint8_t { Sum, Scale, Zero, Count };

  PackedLayout(const StagedKernel &kernel, const PackedMatmul &packed,
               CpuPackedMatmulAttr schedule);

  int64_t offsetOf(RowField field) const {
    return tileRows * (step * elementBytes + 4 * static_cast<int64_t>(field));
  }

  int64_t tileRows;
  int64_t step;
  /// K, in whole steps.
  int64_t depth;
  int64_t elementBytes;
  int64_t recordBytes;
  int64_t tileBytes;
  /// In each batch.
  Expr tileCount;

  Expr blockRows;
  int64_t blockColumns;
  /// Whole blocks of scales.
  int64_t blockDepth;
  /// Batch, blocks of rows, blocks of columns.
  Exprs taskCounts;

  /// In scratch: the tiles of rows, or with `keep` the unpacked panel, and then the sums. These are
  /// those of one tile, unless the depth has several blocks.
  int64_t operandOffset;
  int64_t sumsOffset;
  int64_t end;
};

Needs needsOf(const StagedKernel &kernel, CpuPackedMatmulAttr schedule);

} // namespace fusec
