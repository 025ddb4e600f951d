// The softmax of attention, where a mask may hide a whole row.
#include "passes/composites/Expansion.h"

#include <limits>

using namespace mlir;

namespace fusec::composites {
namespace {

/// A row of nothing but -inf gives zeros, and 0 as its logsumexp, which is the second result.
Values safeSoftmax(Expansion &b) {
  Value x = b.wideOperand(0);
  Axes axes = b.axes();
  Exprs sizes = sizesOf(x);
  Exprs rowIndex = identityIndex(sizes.size());
  for (int64_t axis : llvm::reverse(axes))
    rowIndex.erase(rowIndex.begin() + axis);

  Value peak = b.reduce(Combiner::Max, x, axes);
  Value shift = b.select(b.equal(peak, -std::numeric_limits<double>::infinity()), 0.0, peak);
  Value weights = b.make<math::ExpOp>(b.subtract(x, b.view(shift, sizes, rowIndex)));
  Value sum = b.reduce(Combiner::Sum, weights, axes);
  Value total = b.select(b.equal(sum, 0.0), 1.0, sum);
  Value shares = b.narrow(b.multiply(weights, b.view(b.divide(1.0, total), sizes, rowIndex)));
  if (b.resultCount() == 2)
    return {shares, b.narrow(b.add(b.make<math::LogOp>(total), shift))};
  return {shares};
}

constexpr Composite kComposites[] = {{"safe_softmax", 1, 1, safeSoftmax}};

} // namespace

ArrayRef<Composite> attentionComposites() { return kComposites; }

} // namespace fusec::composites
