// When a thread may access several neighbouring elements with one instruction. A GPU faults on a
// vector that is not aligned, so the scheduler guards what the emitter then takes for granted.
#pragma once

#include "passes/stages/Stages.h"

namespace fusec::gpu {

/// `count` points along `axis`, from a multiple of `count`.
struct Lanes {
  unsigned axis = 0;
  unsigned count = 1;
};

struct LanePattern {
  enum class Kind : uint8_t {
    Same,      ///< All lanes agree.
    Vector,    ///< The lanes are one aligned run of memory.
    Unaligned, ///< They are a run, but may start anywhere or be cut by a predicate.
    Scattered
  };
  Kind kind;
  /// The sizes that must be multiples of the number of lanes for `kind` to be true.
  Exprs multiples;
};

LanePattern patternOfAccess(const StagedKernel &kernel, const Expr &offset,
                            llvm::ArrayRef<Expr> predicate, Lanes lanes);
/// `Same` if the margin has one sign in all the lanes.
LanePattern patternOfMargin(const StagedKernel &kernel, const Expr &margin, Lanes lanes);

/// The step from lane to lane, unless data or a division decides it.
std::optional<Expr> laneStride(const StagedKernel &kernel, const Expr &expr, Lanes lanes);

} // namespace fusec::gpu
