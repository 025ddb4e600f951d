#include "runtime/support/CpuFeatures.h"

#ifdef __x86_64__

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace fusec {
namespace {

/// The words of CPUID's answers that hold our features.
enum Word : uint8_t {
  Leaf1Ecx,
  Leaf1Edx,
  Leaf7Ebx,
  Leaf7Ecx,
  Leaf7Edx,
  Leaf7Sub1Eax,
  ExtendedEcx,
  ExtendedEdx,
  WordCount
};

/// The bits of XCR0 for the registers that the operating system must save on a task switch.
constexpr uint32_t ymmState = 0x06;
constexpr uint32_t zmmState = 0xe6;
constexpr uint32_t tileState = 0x60000;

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
    // Extensions. GCC and Clang have different names for the bits of AMX.
    {"avxvnni", Leaf7Sub1Eax, bit_AVXVNNI, ymmState},
    {"avx512vnni", Leaf7Ecx, bit_AVX512VNNI, zmmState},
    {"avx512bf16", Leaf7Sub1Eax, bit_AVX512BF16, zmmState},
    {"amx-bf16", Leaf7Edx, 1U << 22, tileState},
    {"amx-tile", Leaf7Edx, 1U << 24, tileState},
    {"amx-int8", Leaf7Edx, 1U << 25, tileState},
});

std::bitset<features.size()> detectFeatures() {
  std::array<uint32_t, WordCount> words{};
  uint32_t unused = 0;
  __get_cpuid(1, &unused, &unused, &words[Leaf1Ecx], &words[Leaf1Edx]);
  uint32_t lastSubleaf = 0;
  __get_cpuid_count(7, 0, &lastSubleaf, &words[Leaf7Ebx], &words[Leaf7Ecx], &words[Leaf7Edx]);
  if (lastSubleaf >= 1)
    __get_cpuid_count(7, 1, &words[Leaf7Sub1Eax], &unused, &unused, &unused);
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

/// Null unless the host has it.
const Feature *findOnHost(std::string_view name) {
  // In a virtual machine each CPUID traps, at a cost of many microseconds.
  static const auto supported = detectFeatures();
  const auto *found = std::ranges::find(features, name, &Feature::name);
  return found != features.end() && supported[found - features.begin()] ? found : nullptr;
}

/// Holds for all threads, and after `fork`. Linux refuses if a signal stack is too small.
bool requestTiles() {
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which the headers of older kernels lack.
  constexpr int kRequestPermission = 0x1023;
  constexpr long kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

} // namespace

bool hostHas(std::string_view feature) { return findOnHost(feature) != nullptr; }

bool hostSupports(std::string_view feature) {
  const Feature *found = findOnHost(feature);
  return found && (found->state != tileState || requestTiles());
}

} // namespace fusec

#else

#ifdef __aarch64__

#include <array>

#include <sys/auxv.h>

bool fusec::hostHas(std::string_view feature) {
  struct Capability {
    std::string_view name;
    unsigned long word;
    unsigned bit;
  };
  // The bits of Linux's <asm/hwcap.h>, whose older versions lack some.
  constexpr auto capabilities = std::to_array<Capability>({
      {"neon", AT_HWCAP, 1},
      {"dotprod", AT_HWCAP, 20},
      {"sve", AT_HWCAP, 22},
      {"sve2", AT_HWCAP2, 1},
      {"i8mm", AT_HWCAP2, 13},
      {"bf16", AT_HWCAP2, 14},
  });
  for (const Capability &capability : capabilities)
    if (capability.name == feature)
      return (getauxval(capability.word) >> capability.bit & 1) != 0;
  return false;
}

#else

bool fusec::hostHas(std::string_view) { return false; }

#endif

bool fusec::hostSupports(std::string_view feature) { return hostHas(feature); }

#endif
