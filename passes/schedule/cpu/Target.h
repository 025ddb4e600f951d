#pragma once

#include "passes/common/Passes.h"
#include "passes/fusion/CostModel.h"
#include "passes/schedule/cpu/Features.h"

#include "llvm/ADT/StringRef.h"

#include <cstdint>

namespace fusec {

/// What makes code fast on a CPU. Nothing here decides where the code can run.
struct Tuning {
  /// LLVM's `tune-cpu`.
  llvm::StringRef cpu = "generic";
  /// Whether the gather instruction beats a load for each lane.
  bool fastGather = false;
  /// The vectors in a row of a matmul's register tile, and the bytes of a panel that it runs over.
  unsigned tileVectors = 2;
  int64_t panelBytes = 24 << 10;
  /// A kernel that moves more than this leaves nothing in the cache for the next one.
  int64_t cacheBytes = int64_t{32} << 20;
  /// The most bytes of one line of a stencil's tile, and of the live lines of all its stages.
  int64_t stencilLineBytes = 16 << 10;
  int64_t stencilTileBytes = 192 << 10;
  CostModel costs = kCpuCosts;
};

/// A CPU. Plain data, so any host can schedule for any target. Its features are those of a level,
/// such as x86-64-v3, and any extensions.
struct Target {
  /// That of its level, for messages.
  llvm::StringRef name;
  Architecture architecture;
  Features features;
  Tuning tuning;
  /// Micro-kernels are written in plain IR, in place of their instructions.
  bool hasStandIns = false;

  unsigned vectorBytes() const;
  unsigned vectorRegisters() const;
  MathFeatures math() const;
  /// Those that any kernel may use: all but the extensions.
  Features levelFeatures() const { return features - extensionsOf(architecture); }
  /// Those whose instructions a micro-kernel may ask for by name.
  Features microKernelFeatures() const { return hasStandIns ? Features() : features; }
  /// What `findTarget` reads: "x86-64-v4+avx512vnni".
  std::string spelling() const;
};

/// Whether code that may use every feature of `code` runs on `machine`.
bool runsOn(const Target &code, const Target &machine);

/// The name of a level, then any extensions, each after a `+`.
std::optional<Target> findTarget(llvm::StringRef spelling);
/// The message for a name that `findTarget` does not know.
std::string describeUnknownTarget(llvm::StringRef spelling);
/// The level that every CPU of an architecture has.
Target baselineOf(Architecture architecture);
/// The highest level among `features`, with the extensions among them.
Target targetWith(Architecture architecture, Features features);

} // namespace fusec
