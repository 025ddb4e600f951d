#include "compiler/backends/cpu/PairwiseSums.h"

#include "dialects/fuse/Fuse.h"

using namespace mlir;

namespace fusec {

PairwiseSums::PairwiseSums(CodeBuilder &builder, const Values &like) : builder(builder) {
  // More chunks than this would take days to sum.
  constexpr int64_t kLevels = 44;
  for (Value sum : like)
    levels.push_back(builder.allocate(sum.getType(), kLevels));
}

Value PairwiseSums::slot(size_t tree, Value level, Value like) {
  Value offset = builder.mul(level, builder.index(CodeBuilder::lanesOf(like)));
  return builder.address(levels[tree], elementTypeOf(like), offset);
}

Values PairwiseSums::addLevel(Value level, Values sums) {
  for (auto [tree, sum] : llvm::enumerate(sums)) {
    Value earlier =
        builder.load(slot(tree, level, sum), elementTypeOf(sum), CodeBuilder::lanesOf(sum));
    sum = builder.make<arith::AddFOp>(earlier, sum);
  }
  return sums;
}

void PairwiseSums::push(Value count, Values sums) {
  Value carries = builder.make<LLVM::CountTrailingZerosOp>(
      builder.getI64Type(), builder.add(count, builder.index(1)), false);
  sums = builder.loop(
      builder.index(0), carries, builder.index(1), sums,
      [&](Value level, Values current) { return addLevel(level, std::move(current)); });
  for (auto [tree, sum] : llvm::enumerate(sums))
    builder.store(sum, slot(tree, carries, sum));
}

Values PairwiseSums::total(Value count, const Values &rest) {
  Value depth =
      builder.sub(builder.index(64),
                  builder.make<LLVM::CountLeadingZerosOp>(builder.getI64Type(), count, false));
  return builder.loop(
      builder.index(0), depth, builder.index(1), rest, [&](Value level, Values current) {
        Value isSet = builder.make<LLVM::TruncOp>(builder.getI1Type(),
                                                  builder.make<LLVM::LShrOp>(count, level));
        return builder.branch(
            isSet, [&] { return addLevel(level, current); }, [&] { return current; });
      });
}

} // namespace fusec
