// Apart from the runtime's other tests, which are also built without LLVM.
#include "runtime/support/CpuFeatures.h"

#include "passes/schedule/cpu/Features.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"
#include <gtest/gtest.h>

namespace fusec {
namespace {

TEST(RuntimeCpuFeatures, AgreeWithLlvm) {
  llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  for (const char *name :
       {"64bit",   "cmov",     "cx8",      "fxsr",     "mmx",     "sse",    "sse2",  "crc32",
        "cx16",    "sahf",     "popcnt",   "sse3",     "sse4.1",  "sse4.2", "ssse3", "avx",
        "avx2",    "bmi",      "bmi2",     "f16c",     "fma",     "lzcnt",  "movbe", "xsave",
        "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"})
    EXPECT_EQ(hostSupports(name), host.lookup(name)) << name;
}

TEST(RuntimeCpuFeatures, KnowTheExtensions) {
  llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  for (Architecture architecture : {Architecture::X86, Architecture::AArch64})
    for (const std::string &name : extensionsOf(architecture).names())
      EXPECT_EQ(hostHas(name), host.lookup(name)) << name;
  EXPECT_FALSE(hostHas("abacus"));
  EXPECT_FALSE(hostSupports("abacus"));
}

} // namespace
} // namespace fusec
