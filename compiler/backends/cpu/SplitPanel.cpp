#include "compiler/backends/cpu/SplitPanel.h"

using namespace mlir;

namespace fusec {

constexpr int64_t kGroup = 4;

SplitPanel::SplitPanel(CodeBuilder &builder, Value panel, Value depth, unsigned lanes,
                       unsigned vectors, Value room, int64_t panelBytes)
    : builder(builder), depth(depth), room(room), vectorBytes(kGroup * lanes), vectors(vectors),
      panelBytes(panelBytes) {
  Type pair = builder.getI16Type();
  auto number = [&](int64_t value) {
    return builder.constant(builder.getIntegerAttr(pair, value));
  };
  auto split = [&](Value k, unsigned vector, Value used) {
    Value offset = builder.add(builder.mul(k, builder.index(int64_t{lanes} * vectors)),
                               builder.index(vector * vectorBytes));
    auto within = [&](Value base) { return builder.address(base, builder.getI8Type(), offset); };
    Value both = builder.load(within(panel), pair, vectorBytes / 2);
    Value even = builder.join<LLVM::AShrOp>(builder.join<LLVM::ShlOp>(both, number(8)), number(8));
    Value sum = builder.add(even, builder.join<LLVM::AShrOp>(both, number(8)));
    Value isLarge =
        builder.any(builder.less(number(128), builder.max(sum, builder.sub(number(0), sum))));
    // Without a branch, which would be hard to predict: the next rest overwrites an empty one.
    Value odd = builder.mul(builder.make<LLVM::ZExtOp>(pair, isLarge), number(-256));
    Value rest = builder.join<LLVM::AndOp>(both, odd);
    builder.store(builder.join<LLVM::XOrOp>(both, rest), within(room));
    builder.store(rest, inRests(vector, used));
    builder.store(k, inRests(vector, used, vectorBytes));
    return builder.add(used,
                       builder.select(isLarge, builder.index(recordBytes()), builder.index(0)));
  };
  usedBytes = builder.loop(builder.index(0), depth, builder.index(kGroup),
                           Values(vectors, builder.index(0)), [&](Value k, Values used) {
                             for (unsigned vector = 0; vector < vectors; ++vector)
                               used[vector] = split(k, vector, used[vector]);
                             return used;
                           });
}

Value SplitPanel::inRests(unsigned vector, Value offset, int64_t more) const {
  int64_t start = panelBytes + 2 * panelBytes / vectors * vector;
  return builder.address(room, builder.getI8Type(),
                         builder.add(offset, builder.index(start + more)));
}

Value SplitPanel::pays() const {
  // Widening to i16 takes half as long again as the instruction does.
  constexpr int64_t kMostPercent = 40;
  Value total = builder.index(0);
  for (Value used : usedBytes)
    total = builder.add(total, used);
  return builder.less(builder.mul(total, builder.index(100 * kGroup)),
                      builder.mul(depth, builder.index(kMostPercent * vectors * recordBytes())));
}

Values SplitPanel::forEachRest(unsigned vector, const Values &carried,
                               function_ref<Values(Value, Value, const Values &)> body) const {
  return builder.loop(builder.index(0), usedBytes[vector], builder.index(recordBytes()), carried,
                      [&](Value offset, const Values &soFar) {
                        Value k = builder.load(inRests(vector, offset, vectorBytes),
                                               builder.getI64Type(), 1);
                        return body(k, inRests(vector, offset), soFar);
                      });
}

} // namespace fusec
