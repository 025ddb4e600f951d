// Formulas that score predictions against class labels.
#include "passes/composites/Expansion.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec::composites {
namespace {

/// The second result is the sum of the weights that count.
Values negativeLogLikelihood(Expansion &b) {
  Exprs sizes = sizesOf(b.operand(0));
  if (sizes.empty() || !isa<FloatType>(elementTypeOf(b.operand(0))))
    fail("needs floats in operand 0, with an axis of classes");
  if (!elementTypeOf(b.operand(1)).isInteger(64))
    fail("needs labels of i64 in operand 1; convert it first");
  size_t classAxis = sizes.size() > 1 ? 1 : 0;
  Expr classes = sizes[classAxis];
  sizes.erase(sizes.begin() + classAxis);
  b.checkHasSizes(1, sizes);

  // A choice and not a product with 0, since the score of an ignored label may be infinite.
  Value counts;
  if (std::optional<Expr> ignored = b.size("ignore")) {
    Value label = ignored->asConstant()
                      ? b.constant(b.getI64IntegerAttr(ignored->constantTerm()), sizes)
                      : b.iota(sizes, *ignored);
    counts = b.make<arith::CmpIOp>(arith::CmpIPredicate::ne, b.operand(1), label);
  }
  auto ifCounted = [&](Value value) { return counts ? b.select(counts, value, 0.0) : value; };
  Value labels = ifCounted(b.operand(1));

  SmallVector<Value> place;
  for (const Expr &index : identityIndex(sizes.size()))
    place.push_back(b.iota(sizes, index));
  place.insert(place.begin() + classAxis, labels);
  // Only what is gathered is widened.
  Value losses = b.make<arith::NegFOp>(b.widen(b.gather(b.operand(0), place, /*wrap=*/false)));
  Value weights = b.constantLike(losses, 1);
  if (b.operandCount() > 2) {
    b.checkHasSizes(2, classes);
    if (!isa<FloatType>(elementTypeOf(b.operand(2))))
      fail("needs floats in operand 2; convert it first");
    weights = b.convert(b.gather(b.operand(2), labels, /*wrap=*/false), elementTypeOf(losses));
    losses = b.multiply(losses, weights);
  }
  losses = ifCounted(losses);

  StringRef reduction = b.choice("reduction", {"mean", "sum", "none"});
  auto axes = llvm::to_vector(llvm::seq<int64_t>(std::ssize(sizes)));
  if (reduction != "none")
    losses = b.reduce(Combiner::Sum, losses, axes);
  Value total = b.reduce(Combiner::Sum, ifCounted(weights), axes);
  Value loss = b.narrow(reduction == "mean" ? b.divide(losses, total) : losses);
  if (b.resultCount() == 2)
    return {loss, b.narrow(total)};
  return {loss};
}

constexpr Composite kComposites[] = {{"nll_loss", 2, 3, negativeLogLikelihood}};

} // namespace

ArrayRef<Composite> lossComposites() { return kComposites; }

} // namespace fusec::composites
