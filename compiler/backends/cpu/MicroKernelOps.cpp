#include "compiler/backends/cpu/MicroKernelOps.h"

#include "compiler/backends/common/NodeOps.h"

using namespace mlir;

namespace fusec {

MicroKernelOps::MicroKernelOps(const KernelArguments &arguments, const MicroKernel &micro,
                               unsigned rowSide)
    : builder(arguments.builder), kernel(arguments.kernel),
      contraction(kernel.nodes[*kernel.contraction]), micro(micro), rowSide(rowSide),
      element(kernel.nodes[micro.operandIn(kernel, 0)].type),
      isNative(!micro.intrinsic.empty() && arguments.target.features.contains(micro.needs)) {}

Type MicroKernelOps::wordType() const {
  if (micro.depthGroup == 1)
    return element;
  return builder.getIntegerType(micro.depthGroup * element.getIntOrFloatBitWidth());
}

Value MicroKernelOps::toWords(Value elements) const {
  if (micro.depthGroup == 1)
    return elements;
  unsigned count = CodeBuilder::lanesOf(elements) / micro.depthGroup;
  return builder.make<LLVM::BitcastOp>(CodeBuilder::typeWithLanes(wordType(), count), elements);
}

Value MicroKernelOps::interleave(const Values &depths) const {
  Value all = builder.concatenate(depths);
  if (depths.size() == 1)
    return all;
  unsigned width = CodeBuilder::lanesOf(depths.front());
  SmallVector<int32_t> lanes;
  for (unsigned column = 0; column < width; ++column)
    for (unsigned depth = 0; depth < depths.size(); ++depth)
      lanes.push_back(static_cast<int32_t>(depth * width + column));
  return builder.shuffle(all, all, lanes);
}

Value MicroKernelOps::multiplyAdd(Value row, Value columns, Value sums) const {
  if (isNative)
    return callIntrinsic(row, columns, sums);
  for (unsigned depth = 0; depth < micro.depthGroup; ++depth) {
    Value a = widened(rowSide, row, depth);
    Value b = widened(1 - rowSide, columns, depth);
    sums = isa<FloatType>(contraction.type) ? builder.make<LLVM::FMulAddOp>(a, b, sums)
                                            : builder.add(builder.mul(a, b), sums);
  }
  return sums;
}

Value MicroKernelOps::callIntrinsic(Value row, Value columns, Value sums) const {
  std::array factors = {row, columns};
  if (kernel.nodes[contraction.operands[rowSide]].zeroExtends != (micro.lhs == ElementType::U8))
    std::swap(factors[0], factors[1]);
  Type groups = CodeBuilder::typeWithLanes(element, micro.lanes * micro.depthGroup);
  Values parts;
  for (unsigned lane = 0; lane < CodeBuilder::lanesOf(sums); lane += micro.lanes) {
    Values operands = {builder.slice(sums, lane, micro.lanes)};
    for (Value words : factors)
      operands.push_back(
          builder.make<LLVM::BitcastOp>(groups, builder.slice(words, lane, micro.lanes)));
    parts.push_back(LLVM::CallIntrinsicOp::create(builder, operands.front().getType(),
                                                  builder.getStringAttr(micro.intrinsic), operands)
                        .getResult(0));
  }
  return builder.concatenate(parts);
}

Value MicroKernelOps::widened(unsigned side, Value words, unsigned depth) const {
  if (element == contraction.type)
    return words;
  unsigned bits = element.getIntOrFloatBitWidth();
  unsigned lanes = CodeBuilder::lanesOf(words);
  Value shifted = builder.join<LLVM::LShrOp>(
      words, builder.constant(builder.getIntegerAttr(wordType(), depth * bits)));
  Value low = builder.make<LLVM::TruncOp>(
      CodeBuilder::typeWithLanes(builder.getIntegerType(bits), lanes), shifted);
  Value narrow = builder.make<arith::BitcastOp>(CodeBuilder::typeWithLanes(element, lanes), low);
  return emitArithmetic(builder, kernel.nodes[contraction.operands[side]], {narrow});
}

} // namespace fusec
