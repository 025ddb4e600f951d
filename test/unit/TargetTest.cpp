#include "compiler/backends/common/Backend.h"
#include "compiler/backends/cpu/Codegen.h"
#include "runtime/execution/CodeTable.h"
#include "runtime/plan/Faults.h"
#include "runtime/support/Error.h"

#include "llvm/AsmParser/Parser.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/SourceMgr.h"
#include <gtest/gtest.h>

#include <numeric>
#include <set>

namespace fusec {
namespace {

Target named(llvm::StringRef spelling) { return findTarget(spelling).value(); }

TEST(Targets, RunWhereAllTheirFeaturesAre) {
  EXPECT_TRUE(runsOn(named("x86-64-v2"), named("x86-64-v4")));
  EXPECT_FALSE(runsOn(named("x86-64-v4"), named("x86-64-v3")));
  EXPECT_FALSE(runsOn(named("x86-64"), named("aarch64")));
  // Neither of these is above the other.
  EXPECT_FALSE(runsOn(named("x86-64-v3+avxvnni"), named("x86-64-v4")));
  EXPECT_FALSE(runsOn(named("x86-64-v4"), named("x86-64-v3+avxvnni")));
  EXPECT_TRUE(runsOn(baselineOf(hostTarget().architecture), hostTarget()));
}

TEST(Targets, AreSpelledAsALevelAndExtensions) {
  for (const char *text : {"x86-64", "x86-64-v4+avx512vnni+amx-tile", "aarch64+dotprod+i8mm"})
    EXPECT_EQ(named(text).spelling(), text);
  for (const char *text : {"", "+avxvnni", "x86-64+", "x86-64+avx2", "x86-64+i8mm", "x86-64+z80"})
    EXPECT_FALSE(findTarget(text)) << text;
  EXPECT_EQ(named(hostTarget().spelling()).features, hostTarget().features);
}

TEST(Targets, FallToTheLevelThatIsLeftWithoutAFeature) {
  Features rich = named("x86-64-v4+avxvnni+avx512vnni+avx512bf16").features;
  Target lesser = targetWith(Architecture::X86, rich - avx512Features());
  EXPECT_EQ(lesser.spelling(), "x86-64-v3+avxvnni");
  EXPECT_EQ(lesser.vectorBytes(), 32U);
  EXPECT_FALSE(lesser.tuning.fastGather);
  EXPECT_EQ(
      targetWith(Architecture::X86, lesser.levelFeatures() - Features{Feature::Fma}).spelling(),
      "x86-64-v2");
}

TEST(Targets, HaveCacheKeysOfTheirOwn) {
  std::set<std::string> keys;
  for (const Options &options : std::initializer_list<Options>{
           {.cpu = "x86-64-v3", .crossCompile = true},
           {.cpu = "x86-64-v4", .crossCompile = true},
           {.cpu = "x86-64-v4+avx512vnni", .crossCompile = true},
           {.cpu = "x86-64-v4+avx512vnni", .crossCompile = true, .portableMicroKernels = true}})
    EXPECT_TRUE(keys.insert(createCpuBackend(options)->cacheKey()).second) << options.cpu;
}

Code link(llvm::StringRef text) {
  llvm::LLVMContext context;
  llvm::SMDiagnostic error;
  return compileModule(*llvm::parseAssemblyString(text, error, context), "f", hostTarget());
}

TEST(Images, BringTheirOwnMemcpyAndMemset) {
  Code code = link(R"(
    declare ptr @memcpy(ptr, ptr, i64)
    declare ptr @memset(ptr, i32, i64)
    define i32 @f(ptr %buffers, ptr %sizes, i64 %begin, i64 %count, ptr %to) {
      %from = load ptr, ptr %buffers
      %start = call ptr @memcpy(ptr %to, ptr %from, i64 %count)
      %rest = getelementptr i8, ptr %start, i64 512
      call ptr @memset(ptr %rest, i32 263, i64 %count)
      ret i32 0
    })");
  CodeTable table(std::span(&code, 1), nullptr);
  table.load({0});
  std::vector<uint8_t> source(512);
  std::iota(source.begin(), source.end(), 1);
  void *from = source.data();
  for (int64_t count = 0; count < 300; ++count) {
    std::vector<uint8_t> actual(1024, 0xee);
    std::vector<uint8_t> expected = actual;
    std::copy_n(source.begin(), count, expected.begin() + 1);
    std::fill_n(expected.begin() + 513, count, 7);
    runKernel({}, table[0], &from, nullptr, 0, count, reinterpret_cast<std::byte *>(&actual[1]),
              {});
    ASSERT_EQ(actual, expected) << count;
  }
}

TEST(Images, CallNoLibrary) {
  EXPECT_THROW(link("declare void @abort() define void @f() { call void @abort() ret void }"),
               Error);
}

} // namespace
} // namespace fusec
