// ONNX ops that score predictions against class labels.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

constexpr int64_t kClassAxis = 1;

Operand scoresInput(NodeImporter &n) {
  Operand scores = n.input(0, Floats);
  if (scores.rank() <= kClassAxis)
    invalid("its input has rank {}, and so no axis of classes", scores.rank());
  return scores;
}

Operand loss(NodeImporter &n, const Operand &scores) {
  Exprs sizes = scores.sizes();
  sizes.erase(sizes.begin() + kClassAxis);
  SmallVector<Value> operands{scores,
                              n.cast(n.withSizes(n.input(1, SignedIntegers), sizes), DType::I64)};
  NamedAttrList options;
  if (std::optional<int64_t> ignored = n.attribute<int64_t>("ignore_index"))
    options.set("ignore", n.getI64IntegerAttr(*ignored));
  if (n.hasInput(2))
    operands.push_back(n.withSizes(n.inputLike(2, scores), scores.size(kClassAxis)));
  std::string reduction = n.choice("reduction", {"mean", "sum", "none"});
  options.append(n.option("reduction", reduction));
  Type result = tensorType(reduction == "none" ? sizes : Exprs(), elementTypeOf(scores));
  return scores.with(n.composite("nll_loss", operands, result, options));
}

void negativeLogLikelihoodLoss(NodeImporter &n) { n.output(loss(n, scoresInput(n))); }

void softmaxCrossEntropyLoss(NodeImporter &n) {
  Operand scores = logProbabilities(n, scoresInput(n), kClassAxis);
  n.output(loss(n, scores));
  n.output(scores);
}

constexpr OpImporter kOps[] = {
    {"NegativeLogLikelihoodLoss", negativeLogLikelihoodLoss},
    {"SoftmaxCrossEntropyLoss", softmaxCrossEntropyLoss},
};

} // namespace

ArrayRef<OpImporter> lossOps() { return kOps; }

} // namespace fusec::onnx
