#include "compiler/backends/common/SortItems.h"

using namespace mlir;

namespace fusec::items {
namespace {

constexpr int64_t kPositionBits = 32;

Value word(CodeBuilder &builder, int64_t value) {
  return builder.constant(builder.getI64IntegerAttr(value));
}

} // namespace

Values pack(CodeBuilder &builder, Value key, Value position) {
  unsigned lanes = CodeBuilder::lanesOf(position);
  key = builder.splat(key, lanes);
  if (elementTypeOf(key).isInteger(64))
    return {key, position};
  Value wide = builder.make<LLVM::ZExtOp>(position.getType(), key);
  return {builder.join<LLVM::OrOp>(builder.join<LLVM::ShlOp>(wide, word(builder, kPositionBits)),
                                   position)};
}

Value keyOf(CodeBuilder &builder, const Values &item) {
  if (item.size() == 2)
    return item.front();
  return builder.make<LLVM::TruncOp>(
      CodeBuilder::typeWithLanes(builder.getI32Type(), CodeBuilder::lanesOf(item.front())),
      builder.join<LLVM::LShrOp>(item.front(), word(builder, kPositionBits)));
}

Value positionOf(CodeBuilder &builder, const Values &item) {
  return item.size() == 2 ? item.back()
                          : builder.join<LLVM::AndOp>(item.front(), word(builder, UINT32_MAX));
}

Value keyOrLast(CodeBuilder &builder, Value isInRow, Value key) {
  if (!isInRow)
    return key;
  Type type = elementTypeOf(key);
  return builder.select(isInRow, key,
                        builder.constant(builder.getIntegerAttr(
                            type, APInt::getSignedMaxValue(type.getIntOrFloatBitWidth()))));
}

Value precedes(CodeBuilder &builder, const Values &a, const Values &b) {
  Value isLess = builder.less(a.front(), b.front());
  if (a.size() == 1)
    return isLess;
  Value ties = builder.compare(LLVM::ICmpPredicate::eq, a.front(), b.front());
  return builder.join<LLVM::OrOp>(isLess, builder.both(ties, builder.less(a.back(), b.back())));
}

void order(CodeBuilder &builder, Values &low, Values &high) {
  if (low.size() == 1) {
    Value least = builder.min(low.front(), high.front());
    high.front() = builder.max(low.front(), high.front());
    low.front() = least;
    return;
  }
  Value isInOrder = precedes(builder, low, high);
  for (auto [a, b] : llvm::zip_equal(low, high)) {
    Value least = builder.select(isInOrder, a, b);
    b = builder.select(isInOrder, b, a);
    a = least;
  }
}

Value bisect(CodeBuilder &builder, Value begin, Value end, function_ref<Value(Value)> isBefore) {
  return builder
      .loopWhile(
          {begin, end}, [&](const Values &range) { return builder.less(range[0], range[1]); },
          [&](const Values &range) {
            Value middle =
                builder.make<LLVM::LShrOp>(builder.add(range[0], range[1]), builder.index(1));
            Value goesUp = isBefore(middle);
            return Values{builder.select(goesUp, builder.add(middle, builder.index(1)), range[0]),
                          builder.select(goesUp, range[1], middle)};
          })
      .front();
}

} // namespace fusec::items
