#include "passes/schedule/cpu/Features.h"

#include "runtime/support/CpuFeatures.h"

#include <array>

namespace fusec {
namespace {

using enum Feature;

constexpr auto kNames = std::to_array<std::pair<Feature, std::string_view>>({
    {Sse2, "sse2"},
    {Sse3, "sse3"},
    {Ssse3, "ssse3"},
    {Sse41, "sse4.1"},
    {Sse42, "sse4.2"},
    {Popcnt, "popcnt"},
    {Avx, "avx"},
    {Avx2, "avx2"},
    {Fma, "fma"},
    {F16c, "f16c"},
    {Bmi, "bmi"},
    {Bmi2, "bmi2"},
    {Lzcnt, "lzcnt"},
    {Movbe, "movbe"},
    {Avx512f, "avx512f"},
    {Avx512bw, "avx512bw"},
    {Avx512cd, "avx512cd"},
    {Avx512dq, "avx512dq"},
    {Avx512vl, "avx512vl"},
    {AvxVnni, "avxvnni"},
    {Avx512Vnni, "avx512vnni"},
    {Avx512Bf16, "avx512bf16"},
    {AmxTile, "amx-tile"},
    {AmxInt8, "amx-int8"},
    {AmxBf16, "amx-bf16"},
    {Neon, "neon"},
    {DotProd, "dotprod"},
    {I8mm, "i8mm"},
    {ArmBf16, "bf16"},
});

} // namespace

std::optional<Features> Features::named(std::string_view name) {
  for (auto [feature, spelling] : kNames)
    if (spelling == name)
      return Features{feature};
  return std::nullopt;
}

Features Features::ofHost() {
  Features features;
  for (auto [feature, name] : kNames)
    if (hostHas(name))
      features = features | Features{feature};
  return features;
}

std::vector<std::string> Features::names() const {
  std::vector<std::string> result;
  for (auto [feature, name] : kNames)
    if (has(feature))
      result.emplace_back(name);
  return result;
}

Features extensionsOf(Architecture architecture) {
  if (architecture == Architecture::AArch64)
    return {DotProd, I8mm, ArmBf16};
  return {AvxVnni, Avx512Vnni, Avx512Bf16, AmxTile, AmxInt8, AmxBf16};
}

Features avx512Features() {
  return {Avx512f, Avx512bw, Avx512cd, Avx512dq, Avx512vl, Avx512Vnni, Avx512Bf16};
}

} // namespace fusec
