#include "passes/schedule/cpu/Target.h"

#include <array>

namespace fusec {

llvm::ArrayRef<Target> cpuTargets() {
  using Features = llvm::StringRef[]; // NOLINT(modernize-avoid-c-arrays)
  static constexpr Features kV1 = {"sse2"};
  static constexpr Features kV2 = {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"};
  static constexpr Features kV3 = {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"};
  static constexpr Features kV4 = {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"};
  static constexpr Features kArmV8 = {"neon"};
  constexpr MathFeatures kAll = {
      .fusedMultiplyAdd = true, .rounding = true, .halfConversion = true, .keepsPayloads = true};
  using enum Architecture;
  static const std::array<Target, 5> kTargets = {
      {{"x86-64", X86, 16, 16, {.keepsPayloads = true}, kV1},
       {"x86-64-v2", X86, 16, 16, {.rounding = true, .keepsPayloads = true}, kV2},
       {"x86-64-v3", X86, 32, 16, kAll, kV3},
       // With two vectors a tile has more rows than there are registers for their addresses. Its
       // panels stream from the L2 cache, since shallow ones would add to the sums too often.
       {"x86-64-v4", X86, 64, 32, kAll, kV4, true, 4, 64 << 10},
       {"aarch64", AArch64, 16, 32, kAll, kArmV8}}};
  return kTargets;
}

const Target *findTarget(llvm::StringRef name) {
  for (const Target &target : cpuTargets())
    if (target.name == name)
      return &target;
  return nullptr;
}

} // namespace fusec
