// The code of a micro-kernel: what it does to one tile of sums.
#pragma once

#include "compiler/backends/cpu/DotProducts.h"
#include "passes/schedule/cpu/MicroKernel.h"

#include <memory>

namespace fusec {

/// What a micro-kernel multiplies, with the instructions that it may use.
struct TileOperands {
  MicroKernel micro;
  Features features;
  mlir::Type element;
  mlir::Type sum;
  /// For bytes: those that give the rows of a tile, and those of the panel.
  ByteRange rows;
  ByteRange columns;
  /// As in TileScratch.
  int64_t lhsStride;
  int64_t planeBytes;
  int64_t sumsStride;

  unsigned width() const { return micro.wideTile.vectors * micro.lanes; }
  /// One group of depth: the element itself, or the bits of several as one integer.
  mlir::Type wordType() const;
};

/// A tile's sums in memory. If `accumulates` holds, they have the products of earlier depths.
struct TileSums {
  mlir::Value corner;
  mlir::Value accumulates;
};

/// Emits the parts of the loop over depth. The state is what that loop carries.
class MicroKernelOps {
public:
  MicroKernelOps(CodeBuilder &builder, const TileOperands &operands)
      : builder(builder), operands(operands) {}
  virtual ~MicroKernelOps() = default;

  int64_t depthStep() const { return operands.micro.depthStep(); }

  /// How often the depth is swept.
  virtual int64_t sweeps() const { return 1; }

  /// Called once in a function, around all its tiles.
  virtual void enter() {}
  virtual void leave() {}

  virtual Values start(int64_t rows, const TileSums &sums);
  /// `rows` has the address of the step's first element in each row, and `line` that in the panel.
  virtual Values step(int64_t sweep, const Values &rows, mlir::Value line, Values state) = 0;
  virtual void finish(int64_t rows, const Values &state, const TileSums &sums);

protected:
  CodeBuilder &builder;
  TileOperands operands;
};

/// Which operand's zeros leave a sum as it is, even where they meet a NaN.
enum class SkippedZeros : uint8_t { None, OfRows, OfColumns };

std::unique_ptr<MicroKernelOps> createMicroKernelOps(CodeBuilder &builder,
                                                     const TileOperands &operands,
                                                     SkippedZeros skipped = SkippedZeros::None);

/// Adds to each sum the products of the two groups in its lane.
mlir::Value multiplyGroups(CodeBuilder &builder, const TileOperands &operands, mlir::Value sums,
                           mlir::Value row, mlir::Value columns);

} // namespace fusec
