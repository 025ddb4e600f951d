// Compiled programs as a whole: plans, layouts, updates in place and long sums.
#include "compiler/driver/Program.h"
#include "runtime/plan/PlanFormat.h"
#include "runtime/plan/Steps.h"
#include "runtime/support/Error.h"

#include <gtest/gtest.h>

#include <numeric>

namespace fusec {
namespace {

using Floats = std::vector<float>;

Program compileText(llvm::StringRef text, Options options = {}) {
  options.verifySteps = true;
  return {readModel(llvm::MemoryBuffer::getMemBufferCopy(text, "test.mlir")), "test.mlir", options};
}

template <typename T>
Tensor borrow(std::vector<T> &values, const std::vector<int64_t> &sizes) {
  return {std::is_same_v<T, float> ? DType::F32 : DType::I64, sizes, rowMajorStrides(sizes),
          values.data()};
}

Floats valuesOf(const Tensor &tensor) {
  Tensor dense = tensor.rowMajor();
  const auto *first = static_cast<const float *>(dense.data);
  return {first, first + dense.elementCount()};
}

Floats counting(size_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 1.0F);
  return values;
}

size_t copiesIn(const Program &program) {
  return countSteps<Copy>(program.general().executable().plan(), mainBlock);
}

constexpr llvm::StringLiteral kRowSums = R"(
  func.func @f(%x: tensor<?x?xf32>) -> tensor<?xf32> {
    %s = fuse.reduce sum %x [1] : tensor<?x?xf32> -> tensor<?xf32>
    return %s : tensor<?xf32>
  })";

TEST(Program, ASerialisedPlanRunsEveryVariantWithoutTheCompiler) {
  std::vector<uint8_t> bytes = serialize(compileText(kRowSums).general().completePlan());
  Executable loaded(deserializePlan(bytes), {}, 0);
  for (auto [rows, length] : {std::pair<int64_t, int64_t>(100, 2), {3, 100}, {0, 5}, {2, 0}}) {
    Floats ones(rows * length, 1);
    auto outputs = std::get<std::vector<Tensor>>(loaded.run({{borrow(ones, {rows, length})}}));
    EXPECT_EQ(valuesOf(outputs[0]), Floats(rows, static_cast<float>(length)));
  }
}

TEST(Program, LongSumsDoNotDrift) {
  Program program = compileText(kRowSums);
  constexpr int64_t kLength = 3'000'001;
  Floats tenths(3 * kLength, 0.1F);
  Tensor rows = borrow(tenths, {3, kLength});
  Tensor columns = {DType::F32, {3, kLength}, {1, 3}, tenths.data()};
  for (const Tensor &input : {rows, columns})
    for (float sum : valuesOf(program.run({{input}})[0]))
      EXPECT_NEAR(sum, kLength * double{0.1F}, kLength * 0.1 * 2e-6);
}

TEST(Program, OneCompilationServesALayoutAtEverySize) {
  Program program = compileText(kRowSums);
  Floats values = counting(12);
  auto strided = [&](std::vector<int64_t> sizes, std::vector<int64_t> strides, int64_t first = 0) {
    return std::vector<Tensor>{
        {DType::F32, std::move(sizes), std::move(strides), values.data() + first}};
  };
  EXPECT_EQ(valuesOf(program.run(strided({2, 3}, {1, 2}))[0]), Floats({9, 12}));
  EXPECT_EQ(valuesOf(program.run(strided({2, 2}, {5, 1}))[0]), Floats({3, 13}));
  EXPECT_EQ(valuesOf(program.run(strided({2, 3}, {0, 1}))[0]), Floats({6, 6}));
  EXPECT_EQ(valuesOf(program.run(strided({2, 3}, {-3, 1}, 3))[0]), Floats({15, 6}));
  EXPECT_EQ(program.compilationFor(strided({2, 3}, {1, 2})).get(),
            program.compilationFor(strided({3, 4}, {1, 3})).get());
  EXPECT_EQ(program.compilationFor(strided({2, 2}, {5, 1})).get(),
            program.compilationFor(strided({3, 3}, {4, 1})).get());
  EXPECT_EQ(program.compilationFor(strided({3, 4}, {4, 1})).get(), &program.general());
}

TEST(Program, EqualKernelsShareCodeAndDeadBuffersShareMemory) {
  std::string text = "func.func @f(%v0: tensor<1024xf32>) -> tensor<1024xf32> {\n";
  for (int i = 1; i <= 10; ++i)
    text += fmt::format("%v{} = math.exp %v{} : tensor<1024xf32>\n", i, i - 1);
  Program program = compileText(text + "return %v10 : tensor<1024xf32> }", {.fuse = false});
  const Executable &executable = program.general().executable();
  EXPECT_EQ(executable.plan().main().steps.size(), 10U);
  EXPECT_EQ(executable.plan().code.size(), 1U);
  Floats input(1024);
  EXPECT_EQ(executable.sizesFor({{borrow(input, {1024})}})[executable.plan().main().arenaBytes],
            2 * 4096);
}

TEST(Program, AnElementwiseUpdateNeedsNoCopy) {
  Program program = compileText(R"(
    func.func @f(%x: tensor<?xf32>, %y: tensor<?xf32>) -> (tensor<?xf32> {fuse.into = 0}) {
      %sum = arith.addf %x, %y : tensor<?xf32>
      return %sum : tensor<?xf32>
    })");
  Floats x = {1, 2, 3};
  Floats y = {10, 20, 30};
  EXPECT_EQ(program.run({{borrow(x, {3}), borrow(y, {3})}})[0].data, x.data());
  EXPECT_EQ(x, Floats({11, 22, 33}));
  EXPECT_EQ(copiesIn(program), 0U);
  EXPECT_THROW(program.run({{borrow(x, {3}), borrow(x, {3})}}), Error);
  EXPECT_THROW(program.run({{Tensor{DType::F32, {3}, {-1}, &x.back()}, borrow(y, {3})}}), Error);
}

TEST(Program, AnUpdateThatReadsOtherElementsIsCopied) {
  Program program = compileText(R"(
    func.func @f(%x: tensor<100xf32>, %y: tensor<100xf32>)
        -> (tensor<100xf32> {fuse.into = 0}, tensor<100xf32> {fuse.into = 1}, tensor<100xf32>) {
      %flipped = fuse.view %y (i) -> (99 - i) : tensor<100xf32> -> tensor<100xf32>
      return %y, %flipped, %x : tensor<100xf32>, tensor<100xf32>, tensor<100xf32>
    })");
  Floats x(100, -1);
  Floats y = counting(100);
  std::vector<Tensor> outputs = program.run({{borrow(x, {100}), borrow(y, {100})}});
  EXPECT_EQ(x, counting(100));
  EXPECT_EQ(Floats(y.rbegin(), y.rend()), counting(100));
  EXPECT_EQ(valuesOf(outputs[2]), Floats(100, -1));
}

TEST(Program, AScatterIntoAnArgumentTouchesOnlyItsUpdates) {
  Program program = compileText(R"(
    func.func @f(%cache: tensor<4x2xf32>, %at: tensor<3xi64>, %new: tensor<3x2xf32>)
        -> (tensor<4x2xf32> {fuse.into = 0}) {
      %rows = fuse.view %at (i, j) -> (i) : tensor<3xi64> -> tensor<3x2xi64>
      %columns = fuse.iota (i, j) -> (j) : tensor<3x2xi64>
      %updated = fuse.scatter wrap %cache[%rows, %columns], %new
          : tensor<4x2xf32>[tensor<3x2xi64>, tensor<3x2xi64>], tensor<3x2xf32>
      return %updated : tensor<4x2xf32>
    })");
  Floats cache(8, -1);
  std::vector<int64_t> at = {1, -1, 1};
  Floats updates = counting(6);
  program.run({{borrow(cache, {4, 2}), borrow(at, {3}), borrow(updates, {3, 2})}});
  EXPECT_EQ(cache, Floats({-1, -1, 5, 6, -1, -1, 3, 4}));
  EXPECT_EQ(copiesIn(program), 0U);
}

TEST(Program, ALoopUpdatesItsStateInPlaceEvenInABranch) {
  Program program = compileText(R"(
    !state = tensor<100xf32>
    func.func @f(%start: !state, %at: tensor<6xi64>, %one: tensor<f32>) -> !state {
      %last = fuse.loop "t" to 6 (%start : !state) -> !state {
      ^bb0(%state: !state):
        %place = fuse.view %at () -> (t) : tensor<6xi64> -> tensor<i64>
        %odd = arith.trunci %place : tensor<i64> to tensor<i1>
        %next = fuse.if %odd -> !state {
          %added = fuse.scatter sum %state[%place], %one : !state[tensor<i64>], tensor<f32>
          fuse.yield %added : !state
        } else {
          fuse.yield %state : !state
        }
        fuse.yield %next : !state
      }
      return %last : !state
    })");
  Floats start(100);
  std::vector<int64_t> at = {1, 2, 3, 1, 0, 1};
  Floats one{1};
  Floats expected(100);
  expected[1] = 3;
  expected[3] = 1;
  EXPECT_EQ(valuesOf(program.run({{borrow(start, {100}), borrow(at, {6}), borrow(one, {})}})[0]),
            expected);
  EXPECT_EQ(start, Floats(100));
  // That of the caller's start, before the loop.
  EXPECT_EQ(copiesIn(program), 1U);
  EXPECT_TRUE(std::ranges::any_of(program.general().executable().plan().main().steps,
                                  [](const Step &s) { return std::holds_alternative<Copy>(s); }));
}

} // namespace
} // namespace fusec
