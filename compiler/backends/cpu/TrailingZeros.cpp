#include "compiler/backends/cpu/TrailingZeros.h"

using namespace mlir;

namespace fusec {

Value lengthWithoutTrailingZeros(CodeBuilder &builder, const Values &rows, Type element,
                                 unsigned lanes, Value length) {
  Type bits = builder.getIntegerType(element.getIntOrFloatBitWidth());
  auto shortened = [&](Value end) {
    Value start = builder.sub(end, builder.index(lanes));
    Value zero = builder.constant(builder.getZeroAttr(bits), lanes);
    Value all = zero;
    for (Value row : rows)
      all = builder.join<LLVM::OrOp>(
          all, builder.load(builder.address(row, element, start), bits, lanes));
    return builder.select(builder.any(builder.compare(LLVM::ICmpPredicate::ne, all, zero)), end,
                          start);
  };
  // After a vector that is not zero, the steps only count on.
  return builder
      .loop(builder.index(0), builder.sub(length, builder.index(lanes - 1)), builder.index(lanes),
            {length},
            [&](Value dropped, const Values &end) {
              return builder.branch(
                  builder.less(builder.sub(length, dropped), end.front()), [&] { return end; },
                  [&] { return Values{shortened(end.front())}; });
            })
      .front();
}

} // namespace fusec
