#include "runtime/execution/Executable.h"
#include "test/unit/runtime/PlanBuilder.h"

#include <gtest/gtest.h>

namespace fusec::runtime_test {
namespace {

using Op = SizeOp::Kind;
using Kind = Mismatch::Kind;

Tensor shaped(int64_t size, int64_t stride = 1) { return {DType::I64, {size}, {stride}}; }

int64_t evaluate(Op op, int64_t left, int64_t right) {
  PlanBuilder b;
  b.input("x");
  SizeId result = b.size(op, b.constant(left), b.constant(right));
  return Executable(b.plan, {}, 1).sizesFor({{shaped(3)}})[result];
}

void expectMismatch(const Plan &plan, const std::vector<Tensor> &inputs, Kind kind,
                    const std::string &message) {
  Executable executable(plan, {}, 1);
  std::optional<Mismatch> checked = executable.check(inputs);
  ASSERT_TRUE(checked);
  EXPECT_EQ(checked->kind, kind);
  EXPECT_EQ(checked->message, message);
  EXPECT_EQ(std::get<Mismatch>(executable.run(inputs)).message, message);
}

TEST(RuntimeSizes, DivisionRoundsDown) {
  for (int64_t a = -7; a <= 7; ++a) {
    for (int64_t b : {-3, -1, 1, 2, 3}) {
      int64_t remainder = evaluate(Op::Mod, a, b);
      EXPECT_EQ(evaluate(Op::FloorDiv, a, b) * b + remainder, a);
      EXPECT_TRUE(remainder * b >= 0 && std::abs(remainder) < std::abs(b)) << a << " mod " << b;
    }
  }
}

TEST(RuntimeSizes, NeverTrap) {
  EXPECT_EQ(evaluate(Op::FloorDiv, 5, 0), 0);
  EXPECT_EQ(evaluate(Op::Mod, 5, 0), 0);
  EXPECT_EQ(evaluate(Op::Mod, INT64_MIN, -1), 0);
  EXPECT_EQ(evaluate(Op::Min, INT64_MIN, 2), INT64_MIN);
  EXPECT_EQ(evaluate(Op::Max, INT64_MIN, 2), 2);
  EXPECT_ERROR(evaluate(Op::FloorDiv, INT64_MIN, -1), "overflow 64 bits for the inputs i64[3]");
  EXPECT_ERROR(evaluate(Op::Add, INT64_MAX, 1), "overflow");
  EXPECT_ERROR(evaluate(Op::Mul, INT64_MAX, 2), "overflow");
}

TEST(RuntimeSignature, ExplainsAWrongCountTypeOrRank) {
  Plan plan = addTwice().plan;
  expectMismatch(plan, {shaped(3)}, Kind::Signature,
                 "the model takes 2 inputs, but got 1; pass 'x', 'y'");
  expectMismatch(plan, {shaped(3), {DType::I32, {3}, {1}}}, Kind::Signature,
                 "input 'y' must be i64[n], but is i32[3]; convert it to i64");
  expectMismatch(plan, {{DType::I64}, shaped(3)}, Kind::Signature,
                 "input 'x' must be i64[n], but is i64[]; reshape it to rank 1");
  expectMismatch(plan, {shaped(-3), shaped(-3)}, Kind::Signature,
                 "input 'x' must be i64[n], but is i64[-3]; no size may be negative");
  expectMismatch(plan, {{DType::I64, {3}}, shaped(3)}, Kind::Signature,
                 "input 'x' must be i64[n], but is i64[3]; give it one stride per axis");
}

TEST(RuntimeSignature, SaysWhereAnExpectedSizeComesFrom) {
  PlanBuilder b = addTwice();
  b.plan.inputs[1].sizes = {b.size(Op::Add, b.n, b.one)};
  b.plan.inputs[1].sizeNames = {"n + 1"};
  expectMismatch(b.plan, {shaped(3), shaped(3)}, Kind::Signature,
                 "input 'y' must be i64[n + 1], but is i64[3]; give axis 0 the size 4, which "
                 "'n + 1' has from axis 0 of input 'x'");
  b.plan.inputs[1].sizes = {b.constant(384)};
  b.plan.inputs[1].sizeNames = {"384"};
  expectMismatch(b.plan, {shaped(3), shaped(3)}, Kind::Signature,
                 "input 'y' must be i64[384], but is i64[3]; give axis 0 the size 384");
}

TEST(RuntimeSignature, ChecksOnlyTheStridesThatMatter) {
  PlanBuilder b = addTwice();
  b.plan.inputs[0].strides = {b.size(Op::InputStride, 0, 0)};
  expectMismatch(b.plan, {shaped(3), shaped(3, 2)}, Kind::Strides,
                 "input 'y' has the strides [2], but the compiled code needs stride 1 on axis 0; "
                 "pass a copy that is laid out so");
  Executable executable(b.plan, {}, 1);
  EXPECT_FALSE(executable.check({{shaped(3, -5), shaped(3)}}));
  EXPECT_FALSE(executable.check({{shaped(1), shaped(1, 2)}}));
  EXPECT_FALSE(executable.check({{shaped(0), shaped(0, 2)}}));
}

TEST(RuntimeSignature, ReportsAFailedGuard) {
  PlanBuilder b = addTwice();
  b.plan.guards = {{b.size(Op::Add, b.n, b.constant(-2)), "n is at least 2"}};
  expectMismatch(b.plan, {shaped(1), shaped(1)}, Kind::Guard, "n is at least 2");
  EXPECT_FALSE(Executable(b.plan, {}, 1).check({{shaped(2), shaped(2)}}));
}

TEST(RuntimeSignature, ChecksAgainAfterAGoodCall) {
  Executable executable(addTwice().plan, {}, 1);
  for (const Tensor &bad : {shaped(3), shaped(2, 2), Tensor{DType::F64, {2}, {1}}}) {
    EXPECT_EQ(call(executable, {{1, 2}, {3, 4}}), (Values{7, 10}));
    EXPECT_TRUE(executable.check({{bad, shaped(2)}}));
    EXPECT_TRUE(std::holds_alternative<Mismatch>(executable.run({{bad, shaped(2)}})));
  }
}

} // namespace
} // namespace fusec::runtime_test
