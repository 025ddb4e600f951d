#include "compiler/frontends/onnx/Heads.h"

#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {

int64_t headCount(NodeImporter &n, StringRef attribute) {
  auto count = n.requiredAttribute<int64_t>(attribute);
  if (count < 1 || !llvm::isInt<32>(count))
    invalid("its {} is {}, which is no count of heads", attribute.str(), count);
  return count;
}

Operand splitHeads(NodeImporter &n, const Operand &x, const Expr &heads) {
  if (x.rank() != 3)
    invalid("an input has the sizes {}, where [batch, sequence, hidden] are needed",
            toString(x.sizes()));
  Expr features = n.divideEvenly(x.size(2), heads, "its heads do not divide the hidden size");
  return x.with(n.transpose(n.reshape(x, {x.size(0), x.size(1), heads, features}), {0, 2, 1, 3}));
}

Operand mergeHeads(NodeImporter &n, const Operand &x) {
  return x.with(n.reshape(n.transpose(x, {0, 2, 1, 3}),
                          {x.size(Batch), x.size(Position), x.size(Head) * x.size(Feature)}));
}

Value scoreScale(NodeImporter &n, const Operand &query, std::optional<float> scale) {
  if (scale)
    return n.constant(n.getFloatAttr(elementTypeOf(query), *scale));
  Value features = n.cast({n.iota({}, query.size(Feature)), DType::I64}, query.type);
  Value root = n.make<math::SqrtOp>(features);
  return n.evaluator().settle(n.make<arith::DivFOp>(n.constantLike(root, 1), root));
}

Value contribScoreScale(NodeImporter &n, const Operand &query) {
  std::optional<float> scale = n.attribute<float>("scale");
  return scoreScale(n, query, scale == 0.0F ? std::nullopt : scale);
}

Operands anglesAt(NodeImporter &n, size_t firstInput, const Operand &like,
                  const Operand &positions) {
  Operand cosines = n.inputLike(firstInput, like);
  if (cosines.rank() != 2)
    invalid("its cos_cache has the sizes {}, where [positions, pairs] are needed",
            toString(cosines.sizes()));
  Operand sines = n.withSizes(n.inputLike(firstInput + 1, like), cosines.sizes());
  return {take(n, cosines, 0, positions, /*wraps=*/false),
          take(n, sines, 0, positions, /*wraps=*/false)};
}

Operand rotated(NodeImporter &n, const Operand &x, ArrayRef<Operand> angles, bool isInterleaved) {
  Expr count = 2 * angles.front().size(2);
  n.sizes().demand(atMost(count, x.size(Feature)), fmt::format("cannot rotate {} of {} features",
                                                               count.str(), x.size(Feature).str()));
  Exprs sizes = {x.size(Batch), x.size(Position), angles.front().size(2)};
  Operands operands{x};
  for (const Operand &table : angles)
    operands.push_back(n.unsqueeze(n.withSizes(table, sizes), Head));
  return n.apply("rotate", operands, n.flagOption("interleaved", isInterleaved));
}

} // namespace fusec::onnx
