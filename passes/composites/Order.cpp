// Formulas that depend on the order of the elements along an axis.
#include "passes/common/SortLimits.h"
#include "passes/composites/Expansion.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec::composites {
namespace {

/// `result[p] = x[p]`, but for the index along `axis`, which is `positions[p]`.
Value takeAlong(GraphBuilder &b, Value x, int64_t axis, Value positions) {
  Exprs sizes = sizesOf(positions);
  SmallVector<Value> indices;
  for (int64_t each : llvm::seq<int64_t>(std::ssize(sizes)))
    indices.push_back(each == axis ? positions : b.iota(sizes, Expr::variable(each)));
  return b.gather(x, indices, /*wrap=*/false);
}

/// False comes before true.
bool isUnsigned(Expansion &b) {
  Type element = elementTypeOf(b.operand(0));
  return isa<IntegerType>(element) && (b.flag("unsigned") || element.isInteger(1));
}

Values topK(Expansion &b) {
  using enum Condition::Relation;
  Value x = b.operand(0);
  int64_t axis = b.axis();
  Expr length = sizesOf(x)[axis];
  std::optional<Expr> k = b.size("k");
  if (!k)
    fail("needs the option 'k', as in {{k = 5}}");
  for (const Condition &bound : {Condition{0, LessOrEqual, *k}, {*k, LessOrEqual, length}})
    b.demand(bound, "\"top_k\"", "needs a k from 0 to the size of its axis");
  b.demand({length, Less, kLongestSort}, "\"top_k\"",
           "needs an axis of fewer than 2^31 - 1 elements");
  // Saved graphs have this hint, which the sort does not need.
  b.flag("short_rows");
  Value positions = b.sort(x, axis, *k, !b.flag("smallest"), isUnsigned(b));
  return {takeAlong(b, x, axis, positions), positions};
}

constexpr Composite kComposites[] = {{"top_k", 1, 1, topK}};

} // namespace

ArrayRef<Composite> orderComposites() { return kComposites; }

} // namespace fusec::composites
