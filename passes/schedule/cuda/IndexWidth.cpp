// Sums and products may wrap on the way to an offset that fits. Only what is compared or divided
// must have its true value.
#include "passes/schedule/cuda/IndexWidth.h"

#include <set>

namespace fusec::gpu {

Exprs narrowIndexMargins(const StagedKernel &kernel) {
  // The rest of the range is for threads beyond the end, and for partial results.
  constexpr int64_t kLimit = int64_t{1} << 30;
  constexpr size_t kMostBounds = 64;
  const Ranges &ranges = kernel.ranges;
  std::set<Expr, ExprLess> bounds;
  auto addExact = [&](const Expr &expr) {
    Ranges::Interval interval = ranges.interval(expr);
    for (const Expr &bound : {interval.upper, -interval.lower})
      if (!ranges.provesNonNegative(kLimit - bound))
        bounds.insert(bound);
  };
  auto addOperands = [&](const Expr &expr) {
    expr.walk([&](const Atom &atom) {
      if (atom.isBinary()) {
        addExact(atom.lhs);
        addExact(atom.rhs);
      }
    });
  };
  auto addWhole = [&](const Expr &expr) {
    addExact(expr);
    addOperands(expr);
  };

  for (mlir::Value buffer : kernel.buffers)
    addWhole(product(sizesOf(buffer)));
  addExact(product(kernel.extents(0, kernel.outerCount)));
  addExact(kernel.rowLength());
  llvm::for_each(kernel.extents(0, ranges.variableCount()), addWhole);
  llvm::for_each(kernel.accesses(), addOperands);
  for (const Node &node : kernel.nodes) {
    llvm::for_each(node.predicate, addWhole);
    if (node.kind == Node::Kind::Choose)
      addWhole(node.expr);
  }

  if (bounds.size() > kMostBounds || llvm::any_of(bounds, std::mem_fn(&Expr::overflowed)))
    return {-1};
  Exprs largest;
  for (const Expr &bound : bounds) {
    auto covers = [&](const Expr &a, const Expr &b) { return ranges.provesNonNegative(a - b); };
    if (llvm::any_of(largest, [&](const Expr &other) { return covers(other, bound); }))
      continue;
    llvm::erase_if(largest, [&](const Expr &other) { return covers(bound, other); });
    largest.push_back(bound);
  }
  return llvm::map_to_vector<4>(largest, [&](const Expr &bound) { return kLimit - bound; });
}

} // namespace fusec::gpu
