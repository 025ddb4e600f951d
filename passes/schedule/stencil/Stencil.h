// A kernel as a chain of stencils: stages over the same axes, each of which reads the ones before
// it at constant shifts.
//
//   stage 1:  b[d0, d1] = x[d0*n + d1] + x[d0*n + d1 + 1]      halo [2, 0]
//   stage 0:  y[d0*m + d1] = b[d0, d1] + b[d0 + 2, d1]
//
// A stage is computed wherever a later one might read it, which under a pad is outside its tensor.
// Such values are never used. So nothing in a stencil may fault, and a back end must ignore the
// predicates of loads and keep them within their buffers.
#pragma once

#include "dialects/fuse/Schedules.h"
#include "passes/schedule/cpu/Target.h"
#include "passes/stages/Lowering.h"

#include <map>

namespace fusec {

/// An amount for each axis of a stencil. None is negative.
using Shift = llvm::SmallVector<int64_t, 4>;

struct StencilStage {
  struct Read {
    unsigned stage;
    Shift shift;
  };

  /// Its `rowStores` give the kernel's results in stage 0, and the one value of any other stage.
  StagedKernel body;
  /// The loads that read another stage. The rest read operands of the kernel.
  std::map<NodeId, Read> reads;
  /// How far beyond the end of a tile of the results it is needed.
  Shift halo;

  mlir::Type type() const { return body.nodes[body.rowStores.front().value].type; }
};

struct Stencil {
  /// The results are contiguous along the last.
  Exprs extents;
  /// The kernel's operands, then its results.
  llvm::SmallVector<mlir::Value> buffers;
  /// Each comes before those that it reads.
  std::vector<StencilStage> stages;

  unsigned lastAxis() const { return extents.size() - 1; }
  /// The greatest of any stage.
  int64_t halo(unsigned axis) const;
  /// The size symbols that its code reads, sorted.
  std::vector<std::string> symbols() const;
  Expr bytesMoved() const;
  Expr operationCount() const;
};

/// Whether every op of the kernel may be part of a stencil.
bool suitsStencil(KernelOp kernel);
std::optional<Stencil> lowerToStencil(KernelOp kernel);

StencilAttr scheduleStencil(const Stencil &stencil, const Target &target,
                            mlir::MLIRContext *context);
/// As estimateCycles, with the overlap of tiles.
double estimateCycles(const Stencil &stencil, StencilAttr schedule, const CostModel &costs);
/// What a stencil must beat: one of its kernels without Halide.
double estimateNativeCycles(const StagedKernel &kernel, const Target &target);

/// A task is a tile of the results. It slides along the outermost axis that has a halo, so that
/// only a few lines of each stage exist at a time, in scratch.
struct StencilLayout {
  StencilLayout(const Stencil &stencil, StencilAttr schedule);

  /// The axes that a tile spans, innermost first: the last, then those with a halo. A task has one
  /// point of each other axis.
  llvm::SmallVector<unsigned> tiledAxes;
  /// The tiles along each axis. They are evened out, so that the last is not a sliver.
  Exprs tileCounts;
  /// For each stage after stage 0, its room in scratch along each tiled axis. Along the one that
  /// slides, that is a power of two which is always enough, and Halide may take less.
  std::vector<std::vector<int64_t>> storage;
  int64_t scratchBytes = 0;
};

} // namespace fusec
