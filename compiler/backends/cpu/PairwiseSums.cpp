#include "compiler/backends/cpu/PairwiseSums.h"

using namespace mlir;

namespace fusec {

PairwiseSums::PairwiseSums(CodeBuilder &builder, ArrayRef<const Reducer *> reducers,
                           const Values &like)
    : builder(builder), reducers(reducers) {
  // More chunks than this would take days to sum.
  constexpr int64_t kLevels = 44;
  for (Value sum : like)
    levels.push_back(builder.allocate(sum.getType(), kLevels));
}

Value PairwiseSums::slot(size_t field, Value level, Value like) {
  Value offset = builder.mul(level, builder.index(CodeBuilder::lanesOf(like)));
  return builder.address(levels[field], elementTypeOf(like), offset);
}

Values PairwiseSums::addLevel(Value level, const Values &sums) {
  Values merged;
  for (const Reducer *reducer : reducers) {
    Reducer::State later(ArrayRef(sums).slice(merged.size(), reducer->fields().size()));
    Reducer::State earlier;
    for (auto [i, like] : llvm::enumerate(later))
      earlier.push_back(builder.load(slot(merged.size() + i, level, like), elementTypeOf(like),
                                     CodeBuilder::lanesOf(like)));
    merged.append(reducer->merge(earlier, later));
  }
  return merged;
}

void PairwiseSums::push(Value count, Values sums) {
  Value carries = builder.make<LLVM::CountTrailingZerosOp>(
      builder.getI64Type(), builder.add(count, builder.index(1)), false);
  sums = builder.loop(builder.index(0), carries, builder.index(1), sums,
                      [&](Value level, const Values &current) { return addLevel(level, current); });
  for (auto [field, sum] : llvm::enumerate(sums))
    builder.store(sum, slot(field, carries, sum));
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
