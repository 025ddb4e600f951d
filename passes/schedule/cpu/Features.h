// The parts of an instruction set that a CPU may have or lack.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fusec {

enum class Architecture : uint8_t { X86, AArch64 };

enum class Feature : uint8_t {
  Sse2,
  Sse3,
  Ssse3,
  Sse41,
  Sse42,
  Popcnt,
  Avx,
  Avx2,
  Fma,
  F16c,
  Bmi,
  Bmi2,
  Lzcnt,
  Movbe,
  Avx512f,
  Avx512bw,
  Avx512cd,
  Avx512dq,
  Avx512vl,
  AvxVnni,
  Avx512Vnni,
  Avx512Bf16,
  AmxTile,
  AmxInt8,
  AmxBf16,
  Neon,
  DotProd,
  I8mm,
  ArmBf16
};

class Features {
public:
  constexpr Features() = default;
  constexpr Features(std::initializer_list<Feature> features) {
    for (Feature feature : features)
      bits |= uint64_t{1} << static_cast<unsigned>(feature);
  }

  /// By LLVM's name for it, such as "avx2".
  static std::optional<Features> named(std::string_view name);
  /// All that this machine has.
  static Features ofHost();

  constexpr bool contains(Features other) const { return (other.bits & ~bits) == 0; }
  constexpr bool has(Feature feature) const { return contains({feature}); }
  /// As LLVM and a plan spell them.
  std::vector<std::string> names() const;

  constexpr Features operator|(Features other) const { return ofBits(bits | other.bits); }
  constexpr Features operator&(Features other) const { return ofBits(bits & other.bits); }
  constexpr Features operator-(Features other) const { return ofBits(bits & ~other.bits); }
  constexpr bool operator==(const Features &) const = default;

private:
  static constexpr Features ofBits(uint64_t bits) {
    Features features;
    features.bits = bits;
    return features;
  }

  uint64_t bits = 0;
};

/// The features that belong to no level. Only micro-kernels use them, so that other code runs on
/// every CPU of its level.
Features extensionsOf(Architecture architecture);
/// AVX-512, and the extensions of it.
Features avx512Features();

} // namespace fusec
