#pragma once

#include "passes/common/Passes.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <cstdint>

namespace fusec {

enum class Architecture : uint8_t { X86, AArch64 };

/// What scheduling needs to know of a CPU. Plain data, so any host can schedule for any target.
struct Target {
  llvm::StringRef name;
  Architecture architecture;
  unsigned vectorBytes;
  unsigned vectorRegisters;
  MathFeatures math;
  /// The features that this level adds to those before it in its architecture, as LLVM spells them.
  llvm::ArrayRef<llvm::StringRef> addedFeatures;
  /// Whether the gather instruction beats a load for each lane.
  bool fastGather = false;
  /// The vectors in a row of a matmul's register tile, and the bytes of a panel that it runs over.
  unsigned tileVectors = 2;
  int64_t panelBytes = 24 << 10;
  /// A kernel that moves more than this leaves nothing in the cache for the next one.
  int64_t cacheBytes = int64_t{32} << 20;
};

/// The x86-64 levels, lowest first, then AArch64.
llvm::ArrayRef<Target> cpuTargets();
/// Null for an unknown name.
const Target *findTarget(llvm::StringRef name);

} // namespace fusec
