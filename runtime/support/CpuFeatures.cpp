#include "runtime/support/CpuFeatures.h"

#ifdef __x86_64__

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>

#include <cpuid.h>

namespace fusec {
namespace {

/// The words of CPUID's answers that hold our features.
enum Word : uint8_t { Leaf1Ecx, Leaf1Edx, Leaf7Ebx, ExtendedEcx, ExtendedEdx, WordCount };

/// The bits of XCR0 for the registers that the operating system must save on a task switch.
constexpr uint32_t ymmState = 0x06;
constexpr uint32_t zmmState = 0xe6;

struct Feature {
  std::string_view name;
  Word word;
  uint32_t bit;
  uint32_t state = 0;
};

constexpr auto features = std::to_array<Feature>({
    // x86-64
    {"64bit", ExtendedEdx, bit_LM},
    {"cmov", Leaf1Edx, bit_CMOV},
    {"cx8", Leaf1Edx, bit_CMPXCHG8B},
    {"fxsr", Leaf1Edx, bit_FXSAVE},
    {"mmx", Leaf1Edx, bit_MMX},
    {"sse", Leaf1Edx, bit_SSE},
    {"sse2", Leaf1Edx, bit_SSE2},
    // x86-64-v2
    {"crc32", Leaf1Ecx, bit_SSE4_2},
    {"cx16", Leaf1Ecx, bit_CMPXCHG16B},
    {"popcnt", Leaf1Ecx, bit_POPCNT},
    {"sahf", ExtendedEcx, bit_LAHF_LM},
    {"sse3", Leaf1Ecx, bit_SSE3},
    {"sse4.1", Leaf1Ecx, bit_SSE4_1},
    {"sse4.2", Leaf1Ecx, bit_SSE4_2},
    {"ssse3", Leaf1Ecx, bit_SSSE3},
    // x86-64-v3
    {"avx", Leaf1Ecx, bit_AVX, ymmState},
    {"avx2", Leaf7Ebx, bit_AVX2, ymmState},
    {"bmi", Leaf7Ebx, bit_BMI},
    {"bmi2", Leaf7Ebx, bit_BMI2},
    {"f16c", Leaf1Ecx, bit_F16C, ymmState},
    {"fma", Leaf1Ecx, bit_FMA, ymmState},
    {"lzcnt", ExtendedEcx, bit_LZCNT},
    {"movbe", Leaf1Ecx, bit_MOVBE},
    {"xsave", Leaf1Ecx, bit_XSAVE, ymmState},
    // x86-64-v4
    {"avx512bw", Leaf7Ebx, bit_AVX512BW, zmmState},
    {"avx512cd", Leaf7Ebx, bit_AVX512CD, zmmState},
    {"avx512dq", Leaf7Ebx, bit_AVX512DQ, zmmState},
    {"avx512f", Leaf7Ebx, bit_AVX512F, zmmState},
    {"avx512vl", Leaf7Ebx, bit_AVX512VL, zmmState},
});

std::bitset<features.size()> detectFeatures() {
  std::array<uint32_t, WordCount> words{};
  uint32_t unused = 0;
  __get_cpuid(1, &unused, &unused, &words[Leaf1Ecx], &words[Leaf1Edx]);
  __get_cpuid_count(7, 0, &unused, &words[Leaf7Ebx], &unused, &unused);
  __get_cpuid(0x80000001, &unused, &unused, &words[ExtendedEcx], &words[ExtendedEdx]);
  uint32_t savedState = 0;
  if (words[Leaf1Ecx] & bit_OSXSAVE)
    asm volatile("xgetbv" : "=a"(savedState), "=d"(unused) : "c"(0));

  std::bitset<features.size()> supported;
  for (size_t i = 0; i < features.size(); ++i)
    supported[i] = (words[features[i].word] & features[i].bit) != 0 &&
                   (savedState & features[i].state) == features[i].state;
  return supported;
}

} // namespace

bool hostSupports(std::string_view llvmFeatureName) {
  // In a virtual machine each CPUID traps, at a cost of many microseconds.
  static const auto supported = detectFeatures();
  const auto *found = std::ranges::find(features, llvmFeatureName, &Feature::name);
  return found != features.end() && supported[found - features.begin()];
}

} // namespace fusec

#elif defined(__aarch64__)

// Linux's ABI for AArch64 requires it.
bool fusec::hostSupports(std::string_view llvmFeatureName) { return llvmFeatureName == "neon"; }

#else

bool fusec::hostSupports(std::string_view) { return false; }

#endif
