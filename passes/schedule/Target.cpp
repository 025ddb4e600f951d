#include "passes/schedule/Target.h"

#include <array>

namespace fusec {

llvm::ArrayRef<Target> cpuTargets() {
  using Features = llvm::StringRef[]; // NOLINT(modernize-avoid-c-arrays)
  static constexpr Features kV2 = {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"};
  static constexpr Features kV3 = {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"};
  static constexpr Features kV4 = {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"};
  constexpr MathFeatures kAll = {
      .fusedMultiplyAdd = true, .rounding = true, .halfConversion = true, .keepsPayloads = true};
  static const std::array<Target, 4> kTargets = {
      {{"x86-64", 16, 16, {.keepsPayloads = true}, {}},
       {"x86-64-v2", 16, 16, {.rounding = true, .keepsPayloads = true}, kV2},
       {"x86-64-v3", 32, 16, kAll, kV3},
       {"x86-64-v4", 64, 32, kAll, kV4, true}}};
  return kTargets;
}

const Target *findTarget(llvm::StringRef name) {
  for (const Target &target : cpuTargets())
    if (target.name == name)
      return &target;
  return nullptr;
}

} // namespace fusec
