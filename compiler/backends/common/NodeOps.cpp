#include "compiler/backends/common/NodeOps.h"

#include "dialects/fuse/GraphBuilder.h"
#include "dialects/fuse/SkipZeros.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec {

Value emitArithmetic(CodeBuilder &builder, const Node &node, Values operands) {
  unsigned lanes = 1;
  for (Value operand : operands)
    lanes = std::max(lanes, CodeBuilder::lanesOf(operand));
  for (Value &operand : operands)
    operand = builder.splat(operand, lanes);
  Type type = CodeBuilder::typeWithLanes(node.type, lanes);
  switch (node.kind) {
  case Node::Kind::Constant:
    return builder.constant(node.constant);
  case Node::Kind::Gathered:
    return operands.front();
  case Node::Kind::Combine:
    return createCombine(builder, node.combiner, operands[0], operands[1]);
  case Node::Kind::Convert:
    return createConvert(builder, operands.front(), type, node.zeroExtends);
  default:
    assert(node.kind == Node::Kind::Compute);
  }
  OperationState state(builder.getLoc(), node.op->getName());
  state.addOperands(operands);
  for (Type result : node.op->getResultTypes())
    state.addTypes(CodeBuilder::typeWithLanes(getElementTypeOrSelf(result), lanes));
  state.propertiesAttr = node.op->getPropertiesAsAttribute();
  return builder.create(state)->getResult(node.slot);
}

Value multiplyAdd(CodeBuilder &builder, const Node &contraction, Value a, Value b, Value sum) {
  if (!isa<FloatType>(contraction.type))
    return builder.add(builder.mul(a, b), sum);
  Value after = builder.make<math::FmaOp>(a, b, sum);
  return skipsZeros(contraction.op) ? builder.select(isZero(builder, a), sum, after) : after;
}

Value isZero(CodeBuilder &builder, Value value) {
  Value zero =
      builder.constant(builder.getZeroAttr(elementTypeOf(value)), CodeBuilder::lanesOf(value));
  return builder.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, value, zero);
}

Value emitBinaryAtom(CodeBuilder &builder, const Atom &atom, const Ranges &ranges, Value lhs,
                     Value rhs) {
  if (atom.kind == Atom::Kind::Min || atom.kind == Atom::Kind::Max)
    return atom.kind == Atom::Kind::Min ? builder.min(lhs, rhs) : builder.max(lhs, rhs);
  Type type = elementTypeOf(lhs);
  auto number = [&](int64_t value) {
    return builder.constant(builder.getIntegerAttr(type, value));
  };
  // The size of an empty tensor must not trap, although nothing uses the quotient.
  Value divisor = builder.max(rhs, number(1));
  Value quotient;
  if (ranges.provesNonNegative(atom.lhs)) {
    quotient = builder.join<LLVM::UDivOp>(lhs, divisor);
  } else {
    // For x < 0, floor(x / d) is ~(~x / d).
    Value sign = builder.join<LLVM::AShrOp>(lhs, number(type.getIntOrFloatBitWidth() - 1));
    Value magnitude = builder.join<LLVM::UDivOp>(builder.join<LLVM::XOrOp>(lhs, sign), divisor);
    quotient = builder.join<LLVM::XOrOp>(magnitude, sign);
  }
  return atom.kind == Atom::Kind::Mod ? builder.sub(lhs, builder.mul(quotient, divisor)) : quotient;
}

void failForOverflowingIndex() {
  fail("an index expression does not fit in 64 bits; use smaller numbers in fuse.iota and "
       "fuse.view, and arith ops for what may wrap");
}

} // namespace fusec
