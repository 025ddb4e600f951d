// The code for one step of a micro-kernel.
#pragma once

#include "compiler/backends/cpu/Position.h"
#include "passes/schedule/cpu/MicroKernel.h"

namespace fusec {

/// Operands come as words. A word is one group of depth: the element itself, or the bits of several
/// as one integer, the first lowest.
class MicroKernelOps {
public:
  /// `rowSide` says which operand of the kernel's contraction gives the rows of a tile.
  MicroKernelOps(const KernelArguments &arguments, const MicroKernel &micro, unsigned rowSide);

  mlir::Type wordType() const;
  /// A vector of whole groups, as words.
  mlir::Value toWords(mlir::Value elements) const;
  /// One vector for each depth of a group, as one vector in which each group lies together.
  mlir::Value interleave(const Values &depths) const;

  /// Adds to each sum the products of the two words in its lane.
  mlir::Value multiplyAdd(mlir::Value row, mlir::Value columns, mlir::Value sums) const;

private:
  mlir::Value callIntrinsic(mlir::Value row, mlir::Value columns, mlir::Value sums) const;
  /// Element `depth` of each word of operand `side`, in the type of the sums.
  mlir::Value widened(unsigned side, mlir::Value words, unsigned depth) const;

  CodeBuilder &builder;
  const StagedKernel &kernel;
  const Node &contraction;
  MicroKernel micro;
  unsigned rowSide;
  mlir::Type element;
  bool isNative;
};

} // namespace fusec
