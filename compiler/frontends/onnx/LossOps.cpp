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

/// `scores[i, labels[i, j], j]`.
Value scoresAt(NodeImporter &n, const Operand &scores, Value labels) {
  Exprs sizes = sizesOf(labels);
  SmallVector<Value> perAxis;
  for (const Expr &index : identityIndex(sizes.size()))
    perAxis.push_back(n.iota(sizes, index));
  perAxis.insert(perAxis.begin() + kClassAxis, labels);
  return n.gather(scores, perAxis, /*wrap=*/false);
}

Operand loss(NodeImporter &n, const Operand &scores) {
  Exprs sizes = scores.sizes();
  sizes.erase(sizes.begin() + kClassAxis);
  Value labels = n.cast(n.withSizes(n.input(1, SignedIntegers), sizes), DType::I64);

  // A choice and not a product with 0, since the score of an ignored label may be infinite.
  Value isIgnored;
  auto zeroIfIgnored = [&](Value value) {
    return isIgnored ? n.make<arith::SelectOp>(isIgnored, n.constantLike(value, 0), value) : value;
  };
  if (std::optional<int64_t> ignored = n.attribute<int64_t>("ignore_index"))
    isIgnored = n.make<arith::CmpIOp>(arith::CmpIPredicate::eq, labels,
                                      n.constant(n.getI64IntegerAttr(*ignored), sizes));
  labels = zeroIfIgnored(labels);

  Value losses = n.make<arith::NegFOp>(scoresAt(n, scores, labels));
  Value weights = n.constantLike(losses, 1);
  if (n.hasInput(2)) {
    Operand perClass = n.withSizes(n.inputLike(2, scores), scores.size(kClassAxis));
    weights = n.gather(perClass, labels, /*wrap=*/false);
    losses = n.make<arith::MulFOp>(losses, weights);
  }
  losses = zeroIfIgnored(losses);

  std::string reduction = n.choice("reduction", {"mean", "sum", "none"});
  Integers axes = axesBetween(0, std::ssize(sizes));
  if (reduction != "none")
    losses = n.reduce(Combiner::Sum, losses, axes);
  if (reduction == "mean")
    losses = n.make<arith::DivFOp>(losses, n.reduce(Combiner::Sum, zeroIfIgnored(weights), axes));
  return scores.with(losses);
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
