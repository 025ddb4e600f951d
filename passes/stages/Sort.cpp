#include "passes/stages/Sort.h"

#include "passes/common/SortLimits.h"

using namespace mlir;

namespace fusec {

std::optional<Sort> Sort::of(const StagedKernel &kernel) {
  auto op = kernel.buffers.empty() ? nullptr : kernel.buffers.back().getDefiningOp<SortOp>();
  if (!op)
    return std::nullopt;
  bool isWide = byteWidthOf(elementTypeOf(op.getInput())) > 4;
  return Sort{.op = op,
              .store = kernel.stages.front().stores.front(),
              .axis = kernel.outerCount,
              .rows = product(kernel.extents(0, kernel.outerCount)),
              .length = kernel.rowLength(),
              .count = sizesOf(op.getResult())[op.getAxis()],
              .keyType = IntegerType::get(op.getContext(), isWide ? 64 : 32),
              .itemWords = isWide ? 2U : 1U};
}

Value Sort::keyOf(ImplicitLocOpBuilder &builder, Value element) const {
  auto vector = dyn_cast<VectorType>(element.getType());
  auto shaped = [&](Type scalar) -> Type { return vector ? vector.clone(scalar) : scalar; };
  auto constant = [&](const APInt &bits) -> Value {
    TypedAttr value = builder.getIntegerAttr(keyType, bits);
    if (vector)
      value = DenseElementsAttr::get(vector.clone(keyType), Attribute(value));
    return arith::ConstantOp::create(builder, value);
  };
  SortOp sort = op;
  unsigned keyWidth = keyType.getWidth();
  unsigned width = elementTypeOf(element).getIntOrFloatBitWidth();
  auto real = dyn_cast<FloatType>(elementTypeOf(element));

  Value key = element;
  if (real)
    key = arith::BitcastOp::create(builder, shaped(builder.getIntegerType(width)), key);
  if (width < keyWidth && sort.getIsUnsigned())
    key = arith::ExtUIOp::create(builder, shaped(keyType), key);
  else if (width < keyWidth)
    key = arith::ExtSIOp::create(builder, shaped(keyType), key);
  else if (sort.getIsUnsigned())
    key = arith::XOrIOp::create(builder, key, constant(APInt::getSignMask(keyWidth)));

  // Floats are compared by their bits, so subnormals keep their order in any mode of the processor.
  if (real) {
    using enum arith::CmpIPredicate;
    Value zero = constant(APInt::getZero(keyWidth));
    Value infinity =
        constant(APFloat::getInf(real.getFloatSemantics()).bitcastToAPInt().zext(keyWidth));
    Value magnitude =
        arith::AndIOp::create(builder, key, constant(APInt::getLowBitsSet(keyWidth, width - 1)));
    Value isNegative = arith::CmpIOp::create(builder, slt, key, zero);
    Value negated = arith::SubIOp::create(builder, zero, magnitude);
    Value number = arith::SelectOp::create(builder, isNegative, negated, magnitude);
    Value isNan = arith::CmpIOp::create(builder, sgt, magnitude, infinity);
    key = arith::SelectOp::create(builder, isNan, constant(APInt::getSignedMaxValue(keyWidth)),
                                  number);
  }
  if (sort.getDescending())
    key = arith::XOrIOp::create(builder, key, constant(APInt::getAllOnes(keyWidth)));
  return key;
}

unsigned countMergePasses(const StagedKernel &kernel, int64_t run, int64_t fanIn) {
  unsigned passes = 0;
  for (; run < kLongestSort && !kernel.ranges.provesNonNegative(run - kernel.rowLength());
       run *= fanIn)
    ++passes;
  return passes;
}

} // namespace fusec
