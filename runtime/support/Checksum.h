#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

namespace fusec {

/// A fuzzer cannot mend a checksum, and would never get past one.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool checksumsCount = false;
#else
constexpr bool checksumsCount = true;
#endif

/// Takes four words at a time, to keep up with memory. Each step is invertible, so no change to a
/// single word goes unseen. Artifacts store it, so it may never change.
inline uint64_t checksumOf(std::span<const uint8_t> bytes) {
  auto mix = [](uint64_t hash, uint64_t word) {
    return std::rotl((hash ^ word) * 0x9e3779b97f4a7c15, 29);
  };
  std::array<uint64_t, 4> lanes = {1, 2, 3, 4};
  for (; bytes.size() >= sizeof(lanes); bytes = bytes.subspan(sizeof(lanes))) {
    std::array<uint64_t, 4> words;
    std::memcpy(words.data(), bytes.data(), sizeof(words));
    std::ranges::transform(lanes, words, lanes.begin(), mix);
  }
  uint64_t hash = 0;
  for (uint64_t lane : lanes)
    hash = mix(hash, lane);
  for (uint8_t byte : bytes)
    hash = mix(hash, byte);
  return hash;
}

} // namespace fusec
