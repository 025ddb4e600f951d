#include "passes/schedule/cpu/Target.h"

#include "llvm/ADT/StringExtras.h"

#include <array>

namespace fusec {
namespace {

using enum Feature;

constexpr Features kV1 = {Sse2};
constexpr Features kV2 = kV1 | Features{Sse3, Ssse3, Sse41, Sse42, Popcnt};
constexpr Features kV3 = kV2 | Features{Avx, Avx2, Fma, F16c, Bmi, Bmi2, Lzcnt, Movbe};
constexpr Features kV4 = kV3 | Features{Avx512f, Avx512bw, Avx512cd, Avx512dq, Avx512vl};

constexpr Tuning kAvx512Tuning = {
    .fastGather = true,
    // With two vectors a tile has more rows than there are registers for their addresses. Its
    // panels stream from the L2 cache, since shallow ones would add to the sums too often.
    .tileVectors = 4,
    .panelBytes = 64 << 10,
    // Narrow tiles stay in the first-level cache, but cut up the streams to and from memory. That
    // pays where each shifted load spans two cache lines, and does not on an AVX2 Zen 3.
    .stencilLineBytes = 2 << 10,
    .stencilTileBytes = 48 << 10};

constexpr auto kLevels = std::to_array<Target>({
    {"x86-64", Architecture::X86, kV1},
    {"x86-64-v2", Architecture::X86, kV2},
    {"x86-64-v3", Architecture::X86, kV3},
    {"x86-64-v4", Architecture::X86, kV4, kAvx512Tuning},
    {"aarch64", Architecture::AArch64, {Neon}},
});

} // namespace

unsigned Target::vectorBytes() const {
  if (features.has(Avx512f))
    return 64;
  return features.has(Avx2) ? 32 : 16;
}

unsigned Target::vectorRegisters() const {
  return features.has(Avx512f) || features.has(Neon) ? 32 : 16;
}

MathFeatures Target::math() const {
  bool isArm = features.has(Neon);
  return {.fusedMultiplyAdd = isArm || features.has(Fma),
          .rounding = isArm || features.has(Sse41),
          .halfConversion = isArm || features.has(F16c),
          .keepsPayloads = true};
}

std::string Target::spelling() const {
  std::string text = name.str();
  for (const std::string &extension : (features - levelFeatures()).names())
    text += "+" + extension;
  return text;
}

bool runsOn(const Target &code, const Target &machine) {
  return code.architecture == machine.architecture && machine.features.contains(code.features);
}

std::optional<Target> findTarget(llvm::StringRef spelling) {
  llvm::SmallVector<llvm::StringRef> parts;
  spelling.split(parts, '+');
  const auto *level = std::ranges::find(kLevels, parts.front(), &Target::name);
  if (level == kLevels.end())
    return std::nullopt;
  Target target = *level;
  for (llvm::StringRef name : llvm::drop_begin(parts)) {
    std::optional<Features> extension = Features::named(name);
    if (!extension || !extensionsOf(target.architecture).contains(*extension))
      return std::nullopt;
    target.features = target.features | *extension;
  }
  return target;
}

std::string describeUnknownTarget(llvm::StringRef spelling) {
  std::string advice = "use native";
  for (const Target &level : kLevels)
    advice += ", " + level.name.str();
  if (std::optional<Target> level = findTarget(spelling.split('+').first))
    advice = level->name.str() + " takes the extensions " +
             llvm::join(extensionsOf(level->architecture).names(), ", ");
  return "unknown CPU '" + spelling.str() + "'; " + advice;
}

Target baselineOf(Architecture architecture) {
  std::optional<Target> lowest;
  for (const Target &level : kLevels)
    if (level.architecture == architecture && (!lowest || runsOn(level, *lowest)))
      lowest = level;
  return *lowest;
}

Target targetWith(Architecture architecture, Features features) {
  Target best = baselineOf(architecture);
  for (const Target &level : kLevels)
    if (features.contains(level.features) && runsOn(best, level))
      best = level;
  best.features = best.features | (features & extensionsOf(architecture));
  return best;
}

} // namespace fusec
